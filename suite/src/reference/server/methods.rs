//! The handler of each method.

use serde_json::{Value, json};

use super::call::{Call, HandlerError, HandlerResult};
use super::catalog::{Item, PaginatedList};
use super::content;
use super::{input, lifecycle, subscriptions, tasks};
use crate::protocol::{Revisions, json, meta};

pub(super) async fn handle_request(call: &Call) -> HandlerResult {
    let method = lifecycle::validate_request(call)?;
    if method.may_require_input && call.revision.is_stateless() {
        input::restore_state(call)?;
    }
    let catalog = &call.server().catalog;
    Ok(match (method.name, method.list) {
        ("initialize", _) => lifecycle::initialize(call)?,
        ("server/discover", _) => lifecycle::discover(call),
        ("ping", _) => json!({}),
        ("tools/list", Some(list)) => catalog.tools.get_page(call, list)?,
        ("resources/list", Some(list)) => catalog.resources.get_page(call, list)?,
        ("resources/templates/list", Some(list)) => catalog.templates.get_page(call, list)?,
        ("prompts/list", Some(list)) => catalog.prompts.get_page(call, list)?,
        ("tools/call", _) => call_tool(call).await?,
        ("resources/read", _) => require_resource(call)?.run(call).await?,
        ("prompts/get", _) => get_prompt(call).await?,
        ("completion/complete", _) => complete(call)?,
        ("logging/setLevel", _) => set_log_level(call),
        ("resources/subscribe", _) => {
            require_resource(call).map(|_| subscriptions::subscribe(call))?
        }
        ("resources/unsubscribe", _) => subscriptions::unsubscribe(call),
        ("subscriptions/listen", _) => subscriptions::listen(call).await?,
        (name, _) if name.starts_with("tasks/") => tasks::handle_request(call).await?,
        (name, _) => return Err(HandlerError::unknown_method(name)),
    })
}

/// An unknown tool is a protocol error. An error that a model could correct is an `isError` result.
async fn call_tool(call: &Call) -> HandlerResult {
    let tool = require_item(
        &call.server().catalog.tools,
        "tool",
        call.string_param("name"),
    )?;
    let outcome = match tasks::should_run_as_task(call, tool) {
        Ok(true) => tasks::start_task(call, tool).await,
        Ok(false) => return run_tool(call).await,
        Err(error) => Err(error),
    };
    into_tool_result(call, outcome)
}

/// Executes a tool, for a direct call or for a task.
pub(super) async fn run_tool(call: &Call) -> HandlerResult {
    let tool = require_item(
        &call.server().catalog.tools,
        "tool",
        call.string_param("name"),
    )?;
    let no_arguments = json!({});
    let outcome = match tool
        .find_argument_violation(call.params().get("arguments").unwrap_or(&no_arguments))
    {
        None => tool.run(call).await,
        Some(problem) if call.revision.has(Revisions::ARGUMENT_ERRORS_IN_RESULT) => Err(
            HandlerError::Failed(format!("invalid arguments: {problem}")),
        ),
        Some(problem) => Err(HandlerError::invalid_params(problem)),
    };
    into_tool_result(call, outcome)
}

fn into_tool_result(call: &Call, outcome: HandlerResult) -> HandlerResult {
    match outcome {
        Err(HandlerError::Failed(reason)) => {
            Ok(json!({"content": [content::text(reason)], "isError": true}))
        }
        other => other.map(|result| content::adapt_to_revision(result, call.revision)),
    }
}

fn require_resource(call: &Call) -> Result<&Item, HandlerError> {
    let found = call
        .server()
        .catalog
        .find_resource(call.string_param("uri"));
    found.ok_or_else(|| HandlerError::missing_resource(call))
}

async fn get_prompt(call: &Call) -> HandlerResult {
    let prompt = require_item(
        &call.server().catalog.prompts,
        "prompt",
        call.string_param("name"),
    )?;
    match prompt.find_missing_argument(call) {
        Some(name) => Err(HandlerError::invalid_params(format!(
            "missing argument {name}"
        ))),
        None => prompt.run(call).await,
    }
}

fn complete(call: &Call) -> HandlerResult {
    let catalog = &call.server().catalog;
    let get_string = |pointer| {
        let member = call.params().pointer(pointer);
        member.and_then(Value::as_str).unwrap_or_default()
    };
    let item = if get_string("/ref/type") == "ref/prompt" {
        require_item(&catalog.prompts, "prompt", get_string("/ref/name"))?
    } else {
        let template = catalog
            .templates
            .find("uriTemplate", get_string("/ref/uri"));
        template
            .or_else(|| catalog.find_resource(get_string("/ref/uri")))
            .ok_or_else(|| HandlerError::invalid_params("unknown resource template"))?
    };
    let values: Vec<_> = (item.suggestions.iter())
        .filter(|(argument, _)| *argument == get_string("/argument/name"))
        .flat_map(|(_, values)| values)
        .filter(|value| value.starts_with(get_string("/argument/value")))
        .collect();
    Ok(json!({"completion": {"values": values, "total": values.len(), "hasMore": false}}))
}

fn set_log_level(call: &Call) -> Value {
    call.session.state().log_level = meta::severity_index(call.string_param("level"));
    json!({})
}

fn require_item<'a>(
    list: &'a PaginatedList,
    kind: &str,
    name: &str,
) -> Result<&'a Item, HandlerError> {
    let unknown_item =
        || HandlerError::invalid_params(format!("unknown {kind} {}", json::truncate_preview(name)));
    list.find("name", name).ok_or_else(unknown_item)
}
