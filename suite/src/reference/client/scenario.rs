//! The client's operations in each conformance scenario.

use std::time::Duration;

use anyhow::bail;
use serde_json::{Value, json};

use super::session::Client;
use super::{Options, RequestError, handlers};
use crate::protocol::{json, method};

/// Connects, runs the scenario and disconnects. Reports each operation on standard output.
pub async fn run(options: &Options) -> anyhow::Result<()> {
    let mut client = Client::new(options).await?;
    let outcome = run_scenario(&mut client, options).await;
    client.connection.close().await;
    outcome
}

async fn run_scenario(client: &mut Client, options: &Options) -> anyhow::Result<()> {
    client.connect().await?;
    if let Some(steps) = options.context["steps"].as_array() {
        run_steps(client, steps).await;
        return Ok(());
    }
    let tools = list_items(client, "tools/list").await?;
    match options.scenario.as_deref() {
        Some("initialize" | "json-schema-ref-no-deref") => {}
        Some("tools_call" | "request-metadata") => {
            if client.tools.contains_key("add_numbers") {
                call_tool(client, &json!("add_numbers"), json!({"a": 5, "b": 3})).await?;
            }
        }
        Some("http-custom-headers") => {
            for params in json::items(&options.context["toolCalls"]) {
                run_and_report(client, "tools/call", params).await?;
            }
        }
        Some("json-schema-2020-12-preservation") => {
            let schema_tool = tools
                .iter()
                .find(|tool| tool["name"] == "json_schema_2020_12_tool");
            let arguments = json!({"schema": schema_tool.map(|tool| &tool["inputSchema"])});
            call_tool(client, &json!("json_schema_echo"), arguments).await?;
        }
        Some(
            "elicitation-sep1034-client-defaults"
            | "sse-retry"
            | "sep-2322-client-request-state"
            | "http-invalid-tool-headers",
        ) => call_all_tools(client, &tools).await?,
        Some("http-standard-headers") | None => {
            call_all_tools(client, &tools).await?;
            read_resources_and_prompts(client).await?;
        }
        Some(name) if name.starts_with("auth/") => call_all_tools(client, &tools).await?,
        Some(unknown) => bail!("unknown scenario {unknown:?}"),
    }
    Ok(())
}

/// Runs the `steps` supplied by the runner, and continues after a failed step.
async fn run_steps(client: &mut Client, steps: &[Value]) {
    for step in steps {
        let method = step["method"].as_str().unwrap_or_default();
        let params = step["params"].as_object().cloned().unwrap_or_default();
        client.timeout = step["timeoutMs"].as_u64().map(Duration::from_millis);
        if let Err(error) = run_and_report(client, method, &params.into()).await {
            anstream::eprintln!("{method}: {error}");
        }
    }
}

async fn call_all_tools(client: &mut Client, tools: &[Value]) -> Result<(), RequestError> {
    for tool in tools {
        call_tool(
            client,
            &tool["name"],
            handlers::build_minimal_object(&tool["inputSchema"]),
        )
        .await?;
    }
    Ok(())
}

async fn read_resources_and_prompts(client: &mut Client) -> Result<(), RequestError> {
    for resource in list_items(client, "resources/list").await? {
        run_and_report(client, "resources/read", &json!({"uri": resource["uri"]})).await?;
    }
    for prompt in list_items(client, "prompts/list").await? {
        let names = json::items(&prompt["arguments"]).iter();
        let arguments: Value = names
            .filter_map(|argument| Some((argument["name"].as_str()?, "example")))
            .collect();
        let params = json!({"name": prompt["name"], "arguments": arguments});
        run_and_report(client, "prompts/get", &params).await?;
    }
    Ok(())
}

async fn call_tool(
    client: &mut Client,
    name: &Value,
    arguments: Value,
) -> Result<Value, RequestError> {
    let params = json!({"name": name, "arguments": arguments});
    run_and_report(client, "tools/call", &params).await
}

/// Returns an empty list if the server lacks the capability for `method`.
async fn list_items(client: &mut Client, method: &str) -> Result<Vec<Value>, RequestError> {
    if method::find_in_any_revision(method)
        .is_some_and(|definition| !client.is_supported(definition))
    {
        return Ok(Vec::new());
    }
    let items = run_and_report(client, method, &json!({})).await?;
    Ok(json::items(&items).to_vec())
}

async fn run_and_report(
    client: &mut Client,
    method: &str,
    params: &Value,
) -> Result<Value, RequestError> {
    let outcome = client.run_operation(method, params).await;
    let report = json!({"mcpProctor": 1, "method": method, "ok": outcome.is_ok()});
    anstream::println!("{report}");
    outcome
}
