//! Tasks: the core tasks of 2025-11-25, which the client requests, and the stateless era's
//! extension tasks, which the server creates at its discretion. A tool's `execution.taskSupport`
//! controls both.

mod execution;
mod request;
mod store;

use std::sync::Arc;

use futures_util::future;
use serde_json::{Value, json};
use uuid::Uuid;

pub(super) use self::execution::start_task;
pub(super) use self::request::send_request;
use self::store::TaskOutcome;
pub(super) use self::store::{Store, Task};
use super::call::{Call, HandlerError, HandlerResult};
use super::catalog::Item;
use crate::protocol::method::TASKS_EXTENSION_ID;
use crate::protocol::{Revisions, Transport, code, json, task};

const PAGE_SIZE: usize = 5;

/// Adds tasks to `capabilities`, in the format of the call's revision.
pub(super) fn add_capabilities(call: &Call, mut capabilities: Value) -> Value {
    if call.revision.is_stateless() {
        capabilities["extensions"][TASKS_EXTENSION_ID] = json!({});
    } else if call.revision.has(Revisions::CORE_TASKS) {
        capabilities["tasks"] = json!({"cancel": {}, "requests": {"tools": {"call": {}}}});
        if is_client_identifiable(call) {
            capabilities["tasks"]["list"] = json!({});
        }
    }
    capabilities
}

/// Whether a call to `tool` should run as a task.
pub(super) fn should_run_as_task(call: &Call, tool: &Item) -> Result<bool, HandlerError> {
    let (is_supported, is_required) = (
        task::is_supported_by(&tool.definition),
        task::is_required_by(&tool.definition),
    );
    let reject = |reason| Err(HandlerError::error(code::METHOD_NOT_FOUND, reason));
    if call.revision.is_stateless() {
        match require_extension(call) {
            Err(missing) if is_required => Err(missing),
            declared => Ok(is_supported && declared.is_ok()),
        }
    } else if call.revision.has(Revisions::CORE_TASKS) {
        match call.params().get("task") {
            Some(_) if !is_supported => reject("this tool cannot run as a task"),
            None if is_required => reject("this tool runs only as a task"),
            task_param => Ok(task_param.is_some()),
        }
    } else if is_required {
        Err(HandlerError::Failed(
            "this needs a revision that has tasks".into(),
        ))
    } else {
        Ok(false)
    }
}

/// Handles the `tasks/` methods.
pub(super) async fn handle_request(call: &Call) -> HandlerResult {
    let method = call.request.method();
    if method == "tasks/list" {
        return list_tasks(call);
    }
    if call.revision.is_stateless() {
        require_extension(call)?;
    }
    let task = call
        .server()
        .tasks
        .find(call, call.string_param("taskId"))?;
    match method {
        "tasks/get" => Ok(task.snapshot()),
        "tasks/result" => wait_for_result(call, &task).await,
        "tasks/cancel" => cancel_task(call, &task),
        _ => {
            let responses = call.params()["inputResponses"].as_object();
            for (key, response) in responses.into_iter().flatten() {
                task.record_input_response(key, response);
            }
            Ok(json!({}))
        }
    }
}

/// Returns the tasks that a `subscriptions/listen` names and may access, or `None` if it has no
/// task filter.
pub(super) fn find_subscribed_tasks(call: &Call) -> Result<Option<Vec<Arc<Task>>>, HandlerError> {
    let Some(ids) = call.params()["notifications"].get(task::FILTER) else {
        return Ok(None);
    };
    require_extension(call)?;
    let find = |id: &Value| call.server().tasks.find(call, id.as_str()?).ok();
    Ok(Some(json::items(ids).iter().filter_map(find).collect()))
}

/// Calls `send` with the notification params for each change to `tasks`. Never returns.
pub(super) async fn report_changes(tasks: &[Arc<Task>], send: impl Fn(Value)) {
    let report = async |task: &Arc<Task>| {
        let mut states = task.state.subscribe();
        send(task.snapshot());
        while states.changed().await.is_ok() {
            send(task.snapshot());
        }
    };
    future::join_all(tasks.iter().map(report)).await;
    future::pending().await
}

/// Whether the caller can be distinguished from other clients, so that it can own tasks.
fn is_client_identifiable(call: &Call) -> bool {
    let is_anonymous =
        call.sink.context.transport == Transport::Http && !call.server().options.sessions;
    !call.revision.is_stateless() && !is_anonymous
}

fn require_extension(call: &Call) -> Result<(), HandlerError> {
    if task::has_extension(&call.client_capabilities()) {
        return Ok(());
    }
    let data = json!({"requiredCapabilities": {"extensions": {TASKS_EXTENSION_ID: {}}}});
    let message = "this needs a client that supports tasks";
    Err(HandlerError::error_with_data(
        code::MISSING_CAPABILITY,
        message,
        data,
    ))
}

/// A cursor is the last task id of the previous page.
fn list_tasks(call: &Call) -> HandlerResult {
    let cursor = call.params()["cursor"].as_str();
    if cursor.is_some_and(|cursor| Uuid::try_parse(cursor).is_err()) {
        return Err(HandlerError::invalid_params("unknown cursor"));
    }
    let tasks = (call.server().tasks).list_after(call, cursor.unwrap_or_default(), PAGE_SIZE + 1);
    let snapshots: Value = tasks
        .iter()
        .take(PAGE_SIZE)
        .map(|task| task.snapshot())
        .collect();
    let mut page = json!({"tasks": snapshots});
    if tasks.len() > PAGE_SIZE {
        page["nextCursor"] = snapshots[PAGE_SIZE - 1]["taskId"].clone();
    }
    Ok(page)
}

async fn wait_for_result(call: &Call, task: &Task) -> HandlerResult {
    let outcome = tokio::select! {
        biased;
        outcome = task.wait_for_outcome() => outcome,
        outcome = relay_input_requests(call, task) => outcome,
    };
    match outcome {
        TaskOutcome::Result(result) => Ok(task.add_related_meta(result)),
        TaskOutcome::Error(error) => Err(HandlerError::Rpc(error)),
        TaskOutcome::Cancelled => Err(HandlerError::invalid_params("the task was cancelled")),
    }
}

/// The requests of a core task are sent on the stream of the pending `tasks/result`.
async fn relay_input_requests(call: &Call, task: &Task) -> TaskOutcome {
    loop {
        let (key, request) = task
            .wait_until(|state| state.input_requests.clone().into_iter().next())
            .await;
        let method = request["method"].as_str().unwrap_or_default();
        let params = task.add_related_meta(request["params"].clone());
        let Some(response) = call.session.send_request(&call.sink, method, params).await else {
            task.finish(TaskOutcome::Cancelled);
            return task.wait_for_outcome().await;
        };
        task.record_input_response(&key, &response.value["result"]);
    }
}

fn cancel_task(call: &Call, task: &Task) -> HandlerResult {
    match task.finish(TaskOutcome::Cancelled) {
        _ if call.revision.is_stateless() => Ok(json!({})),
        true => Ok(task.snapshot()),
        false => Err(HandlerError::invalid_params("the task has already ended")),
    }
}
