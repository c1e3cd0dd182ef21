//! A conformance client on rmcp, without OAuth. `scenarios.json` says what each scenario does.

use std::{env, error::Error, sync::LazyLock, time::Duration};

use rmcp::{
    ClientHandler, ErrorData, RoleClient,
    model::*,
    service::{
        ClientLifecycleMode, ClientServiceExt, PeerRequestOptions, RequestContext, RunningService,
        Subscription,
    },
    transport::{StreamableHttpClientTransport, TokioChildProcess},
};
use serde::Serialize;
use serde_json::{Value, from_value, json};

type ClientResult<T = ()> = Result<T, Box<dyn Error>>;
type Connection = RunningService<RoleClient, Client>;

static SCENARIO_TABLE: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../scenarios.json")).expect("scenarios.json is JSON")
});

#[tokio::main(flavor = "current_thread")]
async fn main() -> ClientResult {
    let name = env::var("MCP_CONFORMANCE_SCENARIO").unwrap_or_default();
    let scenario = SCENARIO_TABLE["scenarios"]
        .get(&name)
        .ok_or(format!("unknown scenario: {name}"))?;
    let client = connect(&env::args().skip(1).collect::<Vec<_>>()).await?;
    let outcome = run_scenario(&client, scenario).await;
    client.cancel().await?;
    outcome
}

async fn connect(arguments: &[String]) -> ClientResult<Connection> {
    let revision = env::var("MCP_CONFORMANCE_PROTOCOL_VERSION");
    let lifecycle =
        if revision.is_ok_and(|date| date.as_str() < ProtocolVersion::NO_INITIALIZE.as_str()) {
            ClientLifecycleMode::Initialize
        } else {
            ClientLifecycleMode::Auto {
                preferred_versions: vec![ProtocolVersion::LATEST],
                legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
            }
        };
    match arguments {
        [.., url] if url.starts_with("http://") => {
            let transport = StreamableHttpClientTransport::from_uri(url.as_str());
            Ok(Client.serve_with_lifecycle(transport, lifecycle).await?)
        }
        [program, arguments @ ..] => {
            let mut command = tokio::process::Command::new(program);
            command.args(arguments);
            Ok(Client
                .serve_with_lifecycle(TokioChildProcess::new(command)?, lifecycle)
                .await?)
        }
        [] => Err("usage: rmcp-client URL | COMMAND...".into()),
    }
}

async fn run_scenario(client: &Connection, scenario: &Value) -> ClientResult {
    let context: Value =
        serde_json::from_str(&env::var("MCP_CONFORMANCE_CONTEXT").unwrap_or("{}".into()))?;
    if let Some(steps) = context["steps"].as_array() {
        let mut subscriptions = Vec::new();
        for step in steps {
            let method = step["method"].as_str().unwrap_or_default();
            report_outcome(method, execute_step(client, step, &mut subscriptions).await).ok();
        }
        return Ok(());
    }
    let tools = report_outcome("tools/list", client.list_all_tools().await)?;
    for call in build_tool_calls(scenario, &context, &tools)? {
        print_json(&report_outcome("tools/call", client.call_tool(call).await)?);
    }
    if scenario["browse"] == true {
        for resource in client.list_all_resources().await? {
            print_json(
                &client
                    .read_resource(ReadResourceRequestParams::new(resource.uri))
                    .await?,
            );
        }
        for prompt in client.list_all_prompts().await? {
            print_json(
                &client
                    .get_prompt(GetPromptRequestParams::new(prompt.name))
                    .await?,
            );
        }
    }
    Ok(())
}

async fn execute_step(
    client: &Connection,
    step: &Value,
    subscriptions: &mut Vec<Subscription>,
) -> ClientResult {
    let mut params = step["params"].clone();
    if let Some(timeout_ms) = step["timeoutMs"].as_u64() {
        let request = from_value(json!({ "method": step["method"], "params": params }))?;
        let options = PeerRequestOptions::with_timeout(Duration::from_millis(timeout_ms));
        client
            .send_request_with_option(request, options)
            .await?
            .await_response()
            .await?;
        return Ok(());
    }
    match step["method"].as_str().unwrap_or_default() {
        "tools/list" => print_json(&client.list_all_tools().await?),
        "tools/call" => print_json(&client.call_tool(from_value(params)?).await?),
        "resources/read" => print_json(&client.read_resource(from_value(params)?).await?),
        "prompts/list" => print_json(&client.list_all_prompts().await?),
        "prompts/get" => print_json(&client.get_prompt(from_value(params)?).await?),
        "completion/complete" => print_json(&client.complete(from_value(params)?).await?),
        "subscriptions/listen" => subscriptions.push(
            client
                .listen(from_value(params["notifications"].take())?)
                .await?,
        ),
        _ => return Err(format!("unknown step: {step}").into()),
    }
    Ok(())
}

/// Reports to the runner whether `method` succeeded, and returns `outcome`.
fn report_outcome<T, E>(method: &str, outcome: Result<T, E>) -> Result<T, E> {
    print_json(&json!({ "mcpProctor": 1, "method": method, "ok": outcome.is_ok() }));
    outcome
}

fn build_tool_calls(
    scenario: &Value,
    context: &Value,
    tools: &[Tool],
) -> ClientResult<Vec<CallToolRequestParams>> {
    let explicit_calls = context["toolCalls"]
        .as_array()
        .or(scenario["calls"].as_array());
    let explicit_calls = explicit_calls.into_iter().flatten().map(|call| {
        let arguments = match tools.iter().find(|tool| call["schemaOf"] == *tool.name) {
            Some(tool) => json!({ "schema": tool.input_schema }),
            None => call.get("arguments").cloned().unwrap_or(json!({})),
        };
        json!({ "name": call["name"], "arguments": arguments })
    });
    let listed_tool_count = match scenario["listed"].as_str() {
        Some("all") => tools.len(),
        Some(_) => 1,
        None => 0,
    };
    let listed = tools.iter().take(listed_tool_count);
    let listed = listed
        .map(|tool| json!({ "name": tool.name, "arguments": build_arguments(&json!(tool.input_schema)) }));
    Ok(from_value(explicit_calls.chain(listed).collect())?)
}

/// Builds an object from each property's default, or from a sample value if it is required and has
/// no default.
fn build_arguments(schema: &Value) -> Value {
    let is_required = |name: &str| {
        schema["required"]
            .as_array()
            .is_some_and(|names| names.contains(&json!(name)))
    };
    let properties = schema["properties"].as_object().into_iter().flatten();
    let values = properties.filter_map(|(name, field)| {
        let pointer = field["$ref"].as_str().and_then(|uri| uri.strip_prefix('#'));
        let field = pointer
            .and_then(|pointer| schema.pointer(pointer))
            .unwrap_or(field);
        let sample = field["enum"].get(0).or(field["type"]
            .as_str()
            .map(|kind| &SCENARIO_TABLE["samples"][kind]));
        let value = field
            .get("default")
            .or(sample.filter(|_| is_required(name)))?;
        Some((name.clone(), value.clone()))
    });
    Value::Object(values.collect())
}

fn print_json(result: &impl Serialize) {
    println!("{}", json!(result));
}

struct Client;

impl ClientHandler for Client {
    fn get_info(&self) -> ClientConfig {
        let capabilities = ClientCapabilities::builder().enable_elicitation().build();
        ClientConfig::new(
            capabilities,
            Implementation::new("helpdesk-client", "1.0.0"),
        )
        .with_protocol_version(ProtocolVersion::LATEST_WITH_INITIALIZE)
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        Ok(match request {
            ElicitRequestParams::FormElicitationParams {
                requested_schema, ..
            } => ElicitResult::new(ElicitationAction::Accept)
                .with_content(build_arguments(&json!(requested_schema))),
            _ => ElicitResult::new(ElicitationAction::Decline),
        })
    }
}
