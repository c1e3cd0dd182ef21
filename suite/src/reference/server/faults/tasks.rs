//! Faults in tasks.

use serde_json::{Value, json};

use super::{Edit, Fault, HttpReplyHook, IncomingHook, OutgoingHook};
use crate::protocol::http::EVENT_STREAM;
use crate::protocol::{NONEXISTENT_PREFIX, code, json, jsonrpc, meta, method, task};
use crate::transport::listen::Body;

const RELATED_TASK_POINTER: &str = "/_meta/io.modelcontextprotocol~1related-task";

#[rustfmt::skip]
pub(super) static FAULTS: &[Fault] = &[
    // Creation.
    Fault::new("tasks/declared").on_result("initialize", |result| result.remove("/capabilities/tasks/requests"))
        .on_incoming(|hook| if !hook.is_call_to("trace_parcel") { hook.message.remove("/params/task") })
        .on_outgoing(|hook| if hook.is_result_of("tools/call") && hook.request.params().get("task").is_some() { hook.replace_with_result(json!({"task": build_fake_task()})) }),
    Fault::new("tasks/ignored-if-undeclared").on_incoming(|hook| if hook.has_method("ping") && hook.params().get("task").is_some() { hook.reject(code::INVALID_PARAMS) }),
    Fault::new("tasks/only-on-request").on_incoming(|hook| if hook.is_call_to("slow_compute") && hook.context.revision.is_stateless() { declare_extension(hook) }),
    Fault::new("tasks/only-on-request:core").on_incoming(|hook| if hook.is_call_to("slow_compute") && !hook.context.revision.is_stateless() { hook.message.set("/params/task", json!({})) }),
    Fault::new("tasks/forbidden-tool").on_outgoing(|hook| if hook.request.params().get("task").is_some() && hook.is_error(code::METHOD_NOT_FOUND) { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("tasks/required-tool").on_outgoing(|hook| if hook.is_call_to("failing_job") && hook.is_error(code::METHOD_NOT_FOUND) { hook.replace_with_result(json!({"content": [], "isError": true})) }),
    Fault::new("tasks/handed-back").on_incoming(|hook| if hook.is_call_to("slow_compute") { hook.message.remove("/params/task") }),
    Fault::new("tasks/starts-working").on_outgoing(|hook| hook.message.set("/result/task/status", "input_required")),
    Fault::new("tasks/unique-ids").on_outgoing(reuse_task_id),
    Fault::new("tasks/unguessable-ids").on_incoming(restore_id).on_outgoing(assign_sequential_ids),

    // States.
    Fault::new("tasks/timestamps").on_result("tasks/get", |task| task.set("/lastUpdatedAt", "Sat, 02 Jan 2027 09:30:00 GMT")),
    Fault::new("tasks/timestamps:changing").on_result("tasks/get", |task| task.set("/createdAt", "2020-01-01T00:00:00Z")),
    Fault::new("tasks/terminal-is-final").on_outgoing(|hook| if has_task_status(hook, "completed") && hook.state.increment(&get_requested_task_id(hook)) > 1 { hook.message.set("/result/status", "cancelled") }),
    Fault::new("tasks/terminal-is-final:revived").on_outgoing(|hook| if has_task_status(hook, "cancelled") { hook.message.set("/result/status", "working") }),
    Fault::new("tasks/retrievable").on_outgoing(|hook| if has_task_status(hook, "completed") && hook.request.meta(task::RELATED_TASK_KEY).is_none() { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("tasks/named-task").on_result("tasks/get", |task| if task["status"] == "cancelled" { task.set("/taskId", "another") }),
    Fault::new("tasks/named-task:by-meta").on_incoming(|hook| if let Some(related) = hook.params().pointer(RELATED_TASK_POINTER).cloned() { hook.message.set("/params/taskId", related["taskId"].clone()) }),
    Fault::new("tasks/unknown-task").on_outgoing(|hook| if get_requested_task_id(hook).contains(NONEXISTENT_PREFIX) && hook.is_error(code::INVALID_PARAMS) { hook.replace_with_error(code::INTERNAL_ERROR) }),
    Fault::new("tasks/failure-message").on_result("tasks/get", |task| task.remove("/statusMessage")),
    Fault::new("tasks/input-status").on_result("tasks/get", |task| if task["status"] == "input_required" { task.set("/status", "working") }),

    // Results.
    Fault::new("tasks/failed-status").on_outgoing(fail_on_tool_error),
    Fault::new("tasks/failed-status:core").on_result("tasks/result", |result| result.remove("/isError")),
    Fault::new("tasks/result").on_result("tasks/get", |task| task.remove("/result/content")),
    Fault::new("tasks/result:core").on_result("tasks/result", |result| result.remove("/content")),
    Fault::new("tasks/result:only-once").on_outgoing(|hook| if hook.is_result_of("tasks/result") && hook.state.increment(&get_requested_task_id(hook)) > 2 { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("tools/validates-arguments:task").on_incoming(|hook| if hook.is_call_to("trace_parcel") && hook.params().get("task").is_some() { hook.message.set("/params/arguments/order_id", "A-1") }),
    Fault::new("tasks/result-blocks").on_incoming(|hook| if hook.has_method("tasks/result") && hook.state.get("waiting") == hook.params()["taskId"] { hook.reject(code::INVALID_PARAMS) })
        .on_outgoing(track_waiting_task),

    // A core task's messages.
    Fault::new("tasks/related-task").on_result("tasks/result", |result| result.remove(RELATED_TASK_POINTER)),
    Fault::new("tasks/related-task:request").on_outgoing(|hook| if hook.has_method("elicitation/create") { hook.message["params"].remove(RELATED_TASK_POINTER) }),
    Fault::new("tasks/no-redundant-related-task").on_result("tasks/get", |snapshot| snapshot.set("/_meta", json!({task::RELATED_TASK_KEY: {"taskId": snapshot["taskId"]}}))),
    Fault::new("tasks/progress").on_outgoing(report_progress_late),
    Fault::new("tasks/plain-polls").on_http_reply(stream_polls),

    // Cancelling and listing.
    Fault::new("tasks/cancel").on_result("tasks/cancel", |task| task.set("/status", "working")),
    Fault::new("tasks/cancel-terminal").on_outgoing(|hook| if hook.request.method() == "tasks/cancel" && hook.is_error(code::INVALID_PARAMS) && !get_requested_task_id(hook).contains(NONEXISTENT_PREFIX) { hook.replace_with_error(code::INVALID_REQUEST) }),
    Fault::new("tasks/list").on_result("tasks/list", |page| page.remove("/nextCursor")),
    Fault::new("tasks/list-cursor").on_incoming(|hook| if hook.has_method("tasks/list") && hook.params()["cursor"].to_string().contains(NONEXISTENT_PREFIX) { hook.message.remove("/params/cursor") }),
    Fault::new("tasks/private-list").on_outgoing(list_foreign_task),

    // Tasks that the client runs.
    Fault::new("tasks/asks-if-declared").on_outgoing(|hook| if hook.has_method("sampling/createMessage") && hook.is_call_to("test_sampling") { hook.message.set("/params/task", json!({"ttl": 0})) }),
    Fault::new("tasks/polling").on_incoming(|hook| hook.message.set("/result/pollInterval", 0)),
    Fault::new("tasks/polling:abandoned").on_incoming(|hook| hook.message.remove("/result/task")),
    Fault::new("tasks/requestor-methods").on_outgoing(cancel_by_notification),

    // The extension.
    Fault::new("tasks/needs-extension").on_incoming(|hook| if hook.has_method("tasks/get") { declare_extension(hook) }),
    Fault::new("tasks/needs-extension:listen").on_incoming(|hook| if hook.has_method("subscriptions/listen") { declare_extension(hook) }),
    Fault::new("tasks/needs-extension:unnamed").on_outgoing(|hook| hook.message.edit_each("/error/data/requiredCapabilities/extensions", |extensions| *extensions = json!({"com.example/jobs": {}}))),
    Fault::new("tasks/acknowledgment").on_result("tasks/cancel", |result| result.set("/status", "cancelled")),
    Fault::new("tasks/acknowledgment:refused").on_outgoing(|hook| if hook.is_result_of("tasks/cancel") { hook.replace_with_error(code::INVALID_PARAMS) })
        .on_incoming(|hook| if hook.has_method("tasks/cancel") { hook.message.set("/method", "tasks/get") }),
    Fault::new("tasks/stale-input").on_outgoing(|hook| if hook.is_result_of("tasks/update") && hook.request.params()["inputResponses"].to_string().contains(NONEXISTENT_PREFIX) { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("tasks/input-keys").on_outgoing(|hook| hook.message.set("/result/inputRequests/confirm/params/message", match hook.is_result_of("tasks/get") {
        true => format!("Question {}", hook.state.increment("questions")),
        false => return,
    })),
    Fault::new("tasks/notifications").on_outgoing(|hook| if hook.has_method("notifications/tasks") { hook.message.set("/params/taskId", "another") }),
    Fault::new("tasks/no-progress-or-logs").on_outgoing(report_progress_of_extension_task),
];

/// The task that the request names.
fn get_requested_task_id(hook: &OutgoingHook<'_>) -> String {
    hook.request.params()["taskId"].to_string()
}

fn has_task_status(hook: &OutgoingHook<'_>, status: &str) -> bool {
    hook.is_result_of("tasks/get") && hook.message["result"]["status"] == status
}

fn get_created_task<'a>(hook: &'a OutgoingHook<'_>) -> Option<&'a Value> {
    task::find_created_task(hook.context.revision, &hook.message["result"])
}

fn build_fake_task() -> Value {
    let (id, now) = (
        uuid::Uuid::new_v4().to_string(),
        jiff::Timestamp::now().to_string(),
    );
    json!({"taskId": id, "status": "working", "createdAt": now, "lastUpdatedAt": now, "ttl": 0})
}

/// Adds the tasks extension to the request's declared capabilities.
fn declare_extension(hook: &mut IncomingHook<'_>) {
    let pointer = format!(
        "/params/_meta/{}/extensions",
        json::escape_pointer_token(meta::CLIENT_CAPABILITIES)
    );
    hook.message
        .set(&pointer, json!({method::TASKS_EXTENSION_ID: {}}));
}

/// Gives the task whose arguments include `carriers` the id of the previous task.
fn reuse_task_id(hook: &mut OutgoingHook<'_>) {
    let Some(id) = get_created_task(hook).map(|task| task["taskId"].clone()) else {
        return;
    };
    if hook.request.params()["arguments"].get("carriers").is_some() {
        hook.message
            .set("/result/task/taskId", hook.state.get("last"));
    }
    hook.state.set("last", id);
}

fn assign_sequential_ids(hook: &mut OutgoingHook<'_>) {
    let state = hook.state;
    let rename = |id: &mut Value| {
        let Some(original_id) = id.as_str().filter(|id| !id.starts_with("task-")) else {
            return;
        };
        if state.get(original_id).is_null() {
            let sequential_id = format!("task-{}", state.increment("tasks"));
            state.set(&sequential_id, original_id);
            state.set(original_id, sequential_id);
        }
        *id = state.get(original_id);
    };
    for prefix in ["/result", "/params"] {
        let pointers = [
            "/taskId",
            "/task/taskId",
            "/tasks/*/taskId",
            "/notifications/taskIds/*",
        ];
        for pointer in pointers
            .map(str::to_owned)
            .into_iter()
            .chain([format!("{RELATED_TASK_POINTER}/taskId")])
        {
            hook.message
                .edit_each(&format!("{prefix}{pointer}"), rename);
        }
    }
}

fn restore_id(hook: &mut IncomingHook<'_>) {
    let state = hook.state;
    for pointer in ["/params/taskId", "/params/notifications/taskIds/*"] {
        hook.message.edit_each(pointer, |id| {
            let original_id = state.get(id.as_str().unwrap_or_default());
            if original_id.is_string() {
                *id = original_id;
            }
        });
    }
}

fn fail_on_tool_error(hook: &mut OutgoingHook<'_>) {
    for prefix in ["/result", "/params"] {
        hook.message.edit_each(prefix, |task| {
            if task["result"]["isError"] == true {
                task.remove("/result");
                task.set("/status", "failed");
                task.set("/statusMessage", "The tool failed.");
                task.set(
                    "/error",
                    json!({"code": code::INTERNAL_ERROR, "message": "the tool failed"}),
                );
            }
        });
    }
}

/// Because its `tasks/result` is rejected, this task can never request input. An error response
/// ends the polling.
fn track_waiting_task(hook: &mut OutgoingHook<'_>) {
    if let Some(task) = get_created_task(hook).filter(|_| hook.is_call_to("multi_input")) {
        hook.state.set("waiting", task["taskId"].clone());
    } else if hook.is_result_of("tasks/get")
        && hook.state.get("waiting") == hook.request.params()["taskId"]
        && hook.state.increment(&get_requested_task_id(hook)) > 2
    {
        hook.replace_with_error(code::INTERNAL_ERROR);
    }
}

fn report_progress_late(hook: &mut OutgoingHook<'_>) {
    if hook.has_method("notifications/progress")
        && hook.message["params"]
            .pointer(RELATED_TASK_POINTER)
            .is_some()
    {
        hook.state.set("progress", hook.message.clone());
    }
    let mut last = hook.state.get("progress");
    if hook.request.method() == "tasks/list" && !last.is_null() {
        last.set("/params/progress", 9);
        last.remove("/params/total");
        hook.before.push(last);
        hook.state.set("progress", Value::Null);
    }
}

fn report_progress_of_extension_task(hook: &mut OutgoingHook<'_>) {
    if let Some(token) = hook
        .request
        .meta(meta::PROGRESS_TOKEN)
        .filter(|_| get_created_task(hook).is_some())
    {
        let params = json!({"progressToken": token, "progress": 1});
        hook.after.push(jsonrpc::build_notification(
            "notifications/progress",
            params,
        ));
    }
}

fn cancel_by_notification(hook: &mut OutgoingHook<'_>) {
    if hook.message["params"].get("task").is_some() {
        hook.state.set("request", hook.message["id"].clone());
    } else if hook.has_method("tasks/result") {
        let params = json!({"requestId": hook.state.get("request")});
        hook.before.push(jsonrpc::build_notification(
            "notifications/cancelled",
            params,
        ));
    }
}

fn stream_polls(hook: &mut HttpReplyHook<'_>) {
    if hook.message["method"] == "tasks/get" && hook.status() == 200 && !hook.json().is_null() {
        let stream_count = hook.state.increment("streams");
        let events = format!(
            "id: poll-{stream_count}\ndata:\n\ndata: {}\n\n",
            hook.json()
        );
        hook.reply.head.headers.set("Content-Type", EVENT_STREAM);
        hook.reply.body = Body::Whole(events.into_bytes());
    }
}

fn list_foreign_task(hook: &mut OutgoingHook<'_>) {
    if let Some(task) = get_created_task(hook) {
        hook.state.set("task", task.clone());
    } else if hook.message["result"]["tasks"] == json!([]) && !hook.state.get("task").is_null() {
        hook.message.push("/result/tasks", hook.state.get("task"));
    }
}
