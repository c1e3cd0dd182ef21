//! The tasks extension on rmcp, over stdio.

use std::{error::Error, time::Duration};

use rmcp::{
    ErrorData, RoleServer, ServerHandler, ServiceExt,
    model::*,
    service::RequestContext,
    task_manager::{TaskContext, TaskExit, TaskManager, TaskOptions},
};
use serde_json::json;

const TOOLS: [(&str, &str); 3] = [
    ("report", "Write a report."),
    ("welcome", "Ask for the user's name and greet them."),
    ("give_up", "End in a tool error."),
];

struct TaskServer(TaskManager);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let service = TaskServer(TaskManager::new())
        .serve(rmcp::transport::stdio())
        .await?;
    service.waiting().await?;
    Ok(())
}

impl ServerHandler for TaskServer {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder().enable_tools().enable_tasks();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("tasks", "1.0.0"))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = TOOLS.map(|(name, description)| {
            Tool::new(name, description, object(json!({"type": "object"})))
                .with_annotations(ToolAnnotations::new().read_only(true).open_world(false))
        });
        Ok(ListToolsResult::with_all_items(tools.into()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Some((name, _)) = TOOLS.into_iter().find(|(name, _)| *name == request.name) else {
            return Err(ErrorData::invalid_params("No such tool", None));
        };
        if !context
            .client_capabilities()
            .is_some_and(|capabilities| capabilities.supports_tasks())
        {
            let required_capabilities = ClientCapabilities::builder().enable_tasks().build();
            return Err(ErrorData::missing_required_client_capability(
                required_capabilities,
            ));
        }
        let options = TaskOptions::new().with_poll_interval_ms(50);
        let task = self
            .0
            .spawn(options, move |task| Box::pin(run_task(name, task)));
        Ok(CallToolResponse::Task(CreateTaskResult::new(task)))
    }

    async fn get_task(
        &self,
        request: GetTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetTaskResult, ErrorData> {
        Ok(GetTaskResult::new(self.0.get_task(&request.task_id)?))
    }

    async fn update_task(
        &self,
        request: UpdateTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.0
            .update_task(&request.task_id, request.input_responses)
    }

    async fn cancel_task(
        &self,
        request: CancelTaskParams,
        _: RequestContext<RoleServer>,
    ) -> Result<(), ErrorData> {
        self.0.cancel_task(&request.task_id)
    }
}

async fn run_task(tool: &str, task: TaskContext) -> Result<CallToolResult, TaskExit> {
    tokio::select! {
        () = task.cancelled() => return Err(TaskExit::Cancelled),
        () = tokio::time::sleep(Duration::from_millis(100)) => {}
    }
    let text_content = |text: String| vec![ContentBlock::text(text)];
    Ok(match tool {
        "welcome" => {
            let form = ElicitRequestParams::FormElicitationParams {
                meta: None,
                message: "What is your name?".into(),
                requested_schema: ElicitationSchema::builder()
                    .required_string("name")
                    .build_unchecked(),
            };
            let request = InputRequest::Elicitation(ElicitRequest::new(form));
            let response = task.request_input("name", request).await?;
            let name = response["content"]["name"].as_str().unwrap_or("stranger");
            CallToolResult::success(text_content(format!("Hello, {name}.")))
        }
        "give_up" => CallToolResult::error(text_content("The archive is offline.".into())),
        _ => CallToolResult::success(text_content("Two tickets are open.".into())),
    })
}
