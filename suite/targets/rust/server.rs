//! The help desk on rmcp: stdio, or Streamable HTTP with `--port PORT`.

use std::{error::Error, net::Ipv4Addr, sync::Arc, time::Duration};

use rmcp::{
    ErrorData, Json, RoleServer, ServerHandler, ServiceExt,
    handler::server::{tool::InputResponses, wrapper::Parameters},
    model::*,
    prompt, prompt_handler, prompt_router,
    service::RequestContext,
    tool, tool_handler, tool_router,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::local::LocalSessionManager,
    },
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

const TICKETS: [(i64, &str); 2] = [
    (7, "The printer on floor 2 is offline."),
    (42, "Invoices arrive twice."),
];
const POLICY_URI: &str = "helpdesk://policy";
const ARTICLE_URI_PREFIX: &str = "helpdesk://articles/";
const NAME_PROMPT: &str = "What is your name?";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => {
            let service = HelpDesk.serve(rmcp::transport::stdio()).await?;
            service.waiting().await?;
            Ok(())
        }
        [option, port] if option == "--port" => serve_http(port.parse()?).await,
        _ => Err("usage: rmcp-server [--port PORT]".into()),
    }
}

async fn serve_http(port: u16) -> Result<(), Box<dyn Error>> {
    let origins = ["127.0.0.1", "localhost"].map(|host| format!("http://{host}:{port}"));
    let service = StreamableHttpService::new(
        || Ok(HelpDesk),
        Arc::new(LocalSessionManager::default()),
        StreamableHttpServerConfig::default().with_allowed_origins(origins),
    );
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    Ok(axum::serve(listener, axum::Router::new().nest_service("/mcp", service)).await?)
}

#[derive(Clone)]
struct HelpDesk;

#[derive(Deserialize, JsonSchema)]
struct TicketQuery {
    ticket_id: i64,
}

#[derive(Deserialize, JsonSchema)]
struct SummaryRequest {
    ticket_id: String,
}

#[derive(Deserialize, JsonSchema)]
struct NewTask {
    title: String,
    priority: Priority,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Priority {
    Low,
    Medium,
    High,
}

#[derive(Deserialize, JsonSchema)]
#[serde(default)]
struct Count {
    #[schemars(range(min = 1, max = 20))]
    steps: u8,
}

impl Default for Count {
    fn default() -> Self {
        Self { steps: 6 }
    }
}

#[derive(Serialize, JsonSchema)]
struct Stats {
    open: usize,
    ids: Vec<i64>,
}

#[derive(Serialize, JsonSchema)]
struct Moment {
    time: String,
    epoch_ms: i64,
    id: String,
}

#[tool_router]
impl HelpDesk {
    /// Read a ticket.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    fn get_ticket(&self, Parameters(query): Parameters<TicketQuery>) -> Result<String, String> {
        match TICKETS.iter().find(|(id, _)| *id == query.ticket_id) {
            Some((id, text)) => Ok(format!("Ticket {id}: {text}")),
            None => Err(format!("No ticket {}.", query.ticket_id)),
        }
    }

    /// Count, 50 ms a step, reporting progress.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn count_slowly(
        &self,
        Parameters(Count { steps }): Parameters<Count>,
        context: RequestContext<RoleServer>,
    ) -> Result<String, String> {
        // The SDK enforces an argument's type, but not the rest of its schema.
        if !(1..=20).contains(&steps) {
            return Err("steps must be from 1 to 20".into());
        }
        for step in 1..=steps {
            let delay = tokio::time::sleep(Duration::from_millis(50));
            context
                .ct
                .run_until_cancelled(delay)
                .await
                .ok_or("Cancelled.")?;
            if let Some(token) = context.meta.get_progress_token() {
                let progress =
                    ProgressNotificationParam::new(token, step.into()).with_total(steps.into());
                let send_result = context.peer.notify_progress(progress).await;
                send_result.map_err(|error| error.to_string())?;
            }
        }
        Ok(format!("Counted to {steps}."))
    }

    /// Ask for the user's name and greet them.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    async fn greet(
        &self,
        InputResponses(responses): InputResponses,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let form = build_name_form(&context)?;
        let content = if context
            .protocol_version()
            .is_none_or(|version| version.has_initialize())
        {
            let response = context.peer.create_elicitation(form).await;
            response.ok().and_then(|response| response.content)
        } else if let Some(response) = responses.as_ref().and_then(|by_key| by_key.get("visitor")) {
            response.get("content").cloned()
        } else {
            let request = InputRequest::Elicitation(ElicitRequest::new(form));
            let requests = [("visitor".to_owned(), request)].into();
            return Ok(InputRequiredResult::from_input_requests(requests).into());
        };
        let content = content.unwrap_or_default();
        let greeting = format!("Hello, {}.", content["name"].as_str().unwrap_or("stranger"));
        Ok(CallToolResult::success(vec![ContentBlock::text(greeting)]).into())
    }

    /// Add a task to the notes.
    #[tool(
        name = "add-task",
        annotations(read_only_hint = false, destructive_hint = false)
    )]
    fn add_task(&self, Parameters(task): Parameters<NewTask>) -> String {
        let priority = format!("{:?}", task.priority).to_lowercase();
        format!("Added {priority}-priority task: {}", task.title)
    }

    /// Count the open tickets.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    fn ticket_stats(&self) -> Json<Stats> {
        Json(Stats {
            open: TICKETS.len(),
            ids: TICKETS.map(|(id, _)| id).into(),
        })
    }

    /// Tell the time, with a fresh random id.
    #[tool(annotations(read_only_hint = true, open_world_hint = false))]
    fn now(&self) -> Json<Moment> {
        let time = jiff::Timestamp::now();
        Json(Moment {
            time: time.to_string(),
            epoch_ms: time.as_millisecond(),
            id: uuid::Uuid::new_v4().to_string(),
        })
    }
}

#[prompt_router]
impl HelpDesk {
    /// Ask for a summary of a ticket.
    #[prompt]
    async fn summarize_ticket(
        &self,
        Parameters(request): Parameters<SummaryRequest>,
    ) -> Vec<PromptMessage> {
        let text = format!("Summarize ticket {} in one sentence.", request.ticket_id);
        vec![PromptMessage::new_text(Role::User, text)]
    }
}

#[tool_handler]
#[prompt_handler]
impl ServerHandler for HelpDesk {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_resources()
            .enable_prompts();
        ServerConfig::new(capabilities.build())
            .with_server_info(Implementation::new("helpdesk", "1.0.0"))
    }

    async fn list_resources(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        let policy = Resource::new(POLICY_URI, "policy").with_mime_type("text/plain");
        Ok(ListResourcesResult::with_all_items(vec![policy]))
    }

    async fn list_resource_templates(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        let articles = ResourceTemplate::new(format!("{ARTICLE_URI_PREFIX}{{topic}}"), "article");
        Ok(ListResourceTemplatesResult::with_all_items(vec![articles]))
    }

    async fn read_resource(
        &self,
        ReadResourceRequestParams { uri, .. }: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let text = match uri.strip_prefix(ARTICLE_URI_PREFIX) {
            Some(topic) => format!("Help on {topic}: turn it off and on again."),
            None if uri == POLICY_URI => "Answer every ticket within one working day.".into(),
            None => {
                return Err(ErrorData::resource_not_found(
                    "No such resource",
                    Some(json!({ "uri": uri })),
                ));
            }
        };
        let contents = ResourceContents::text(text, uri).with_mime_type("text/plain");
        Ok(ReadResourceResult::new(vec![contents]).into())
    }
}

/// Builds the elicitation form of `greet`. Fails if the client does not support form elicitation.
fn build_name_form(context: &RequestContext<RoleServer>) -> Result<ElicitRequestParams, ErrorData> {
    let declared = context
        .client_capabilities()
        .and_then(|capabilities| capabilities.elicitation);
    if !declared.is_some_and(|modes| modes.form.is_some() || modes.url.is_none()) {
        let required_capabilities = ClientCapabilities::builder().enable_elicitation().build();
        return Err(ErrorData::missing_required_client_capability(
            required_capabilities,
        ));
    }
    Ok(ElicitRequestParams::FormElicitationParams {
        meta: None,
        message: NAME_PROMPT.into(),
        requested_schema: ElicitationSchema::builder()
            .required_string("name")
            .build_unchecked(),
    })
}
