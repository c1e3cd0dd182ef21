//! Runs a tool as a task, with the same handler as a direct call.

use std::sync::{Arc, Mutex};

use serde_json::{Map, Value, json};
use tokio::sync::mpsc;

use super::store::{Task, TaskOutcome};
use crate::protocol::{code, jsonrpc, task};
use crate::reference::server::call::{self, Call, HandlerError, HandlerResult};
use crate::reference::server::catalog::Item;
use crate::reference::server::sink::MessageSink;
use crate::reference::server::{lock, methods};

pub(crate) async fn start_task(call: &Call, tool: &Item) -> HandlerResult {
    if let Some((key, build_request)) = tool.initial_input_request
        && call.revision.is_stateless()
    {
        call.request_input(key, build_request()).await?;
    }
    let Some(task) = call.server().tasks.add(call) else {
        let reason = "there are too many tasks; try again later";
        return Err(match call.revision.is_stateless() {
            true => HandlerError::Failed(reason.into()),
            false => HandlerError::error(code::INTERNAL_ERROR, reason),
        });
    };
    let mut snapshot = task.snapshot();
    tokio::spawn(run_task(detach_call(call, &task), task));
    if !call.revision.is_stateless() {
        return Ok(json!({"task": snapshot}));
    }
    snapshot["resultType"] = "task".into();
    Ok(snapshot)
}

impl Task {
    /// Returns the client's responses to `requests`, by key. Keys in `known_responses` are not
    /// requested again.
    pub(crate) async fn request_inputs(
        &self,
        mut requests: Map<String, Value>,
        known_responses: Map<String, Value>,
    ) -> Map<String, Value> {
        requests.retain(|key, _| !known_responses.contains_key(key));
        self.update(|state| {
            state.input_responses.extend(known_responses);
            state.input_requests = requests;
        });
        self.wait_until(|state| {
            (state.input_requests.is_empty()).then(|| state.input_responses.clone())
        })
        .await
    }

    /// The extension forbids progress and log notifications for a task.
    pub(crate) fn notify(&self, call: &Call, method: &str, params: Value) {
        if !self.revision.is_stateless() {
            let notification = jsonrpc::build_notification(method, self.add_related_meta(params));
            call.session.send_unsolicited(notification);
        }
    }

    /// Adds the related-task `_meta` member to params or a result.
    pub(super) fn add_related_meta(&self, mut object: Value) -> Value {
        object["_meta"][task::RELATED_TASK_KEY] = json!({"taskId": self.id});
        object
    }
}

/// Copies `call` without its stream, which must end once the task has been returned to the client.
fn detach_call(call: &Call, task: &Arc<Task>) -> Call {
    Call {
        session: call.session.clone(),
        revision: call.revision,
        request: call.request.clone(),
        sink: MessageSink {
            sender: mpsc::unbounded_channel().0,
            ..call.sink.clone()
        },
        input_responses: Mutex::new(lock(&call.input_responses).clone()),
        task: Some(task.clone()),
    }
}

async fn run_task(call: Call, task: Arc<Task>) {
    let outcome = tokio::select! {
        biased;
        _ = task.wait_for_outcome() => Err(HandlerError::Cancelled),
        () = tokio::time::sleep_until(task.expiry.into()) => {
            Err(HandlerError::error(code::INTERNAL_ERROR, "the task has expired"))
        }
        outcome = methods::run_tool(&call) => outcome,
    };
    task.finish(match outcome {
        Ok(result) => TaskOutcome::Result(call::add_stateless_fields(
            result,
            "tools/call",
            call.revision,
        )),
        Err(HandlerError::Rpc(error)) => TaskOutcome::Error(error),
        Err(_) => TaskOutcome::Cancelled,
    });
    if !call.revision.is_stateless() {
        let name = task::wire_names(call.revision).notification;
        call.session
            .send_unsolicited(jsonrpc::build_notification(name, task.snapshot()));
    }
}
