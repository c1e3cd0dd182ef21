//! Tasks, in both forms: the core ones of 2025-11-25, and the extension of the stateless era.

use serde_json::Value;

use super::method::{TASKS_EXTENSION, TASKS_EXTENSION_ID};
use super::{Revision, Revisions};

/// The revisions that have either form.
pub const REVISIONS: Revisions = Revisions::ANY_TASKS;

/// The `_meta` key by which a message names the core task that it belongs to.
pub const RELATED_TASK_KEY: &str = "io.modelcontextprotocol/related-task";

/// The member of a `subscriptions/listen` filter that lists tasks.
pub const FILTER: &str = "taskIds";

/// The wire names that differ between core tasks and the extension.
#[derive(Clone, Copy, Debug)]
pub struct WireNames {
    pub ttl: &'static str,
    pub poll_interval: &'static str,
    pub notification: &'static str,
    /// The JSON Pointer of the capability to run a tool call as a task.
    pub capability: &'static str,
}

pub fn wire_names(revision: Revision) -> WireNames {
    if revision.is_stateless() {
        WireNames {
            ttl: "ttlMs",
            poll_interval: "pollIntervalMs",
            notification: "notifications/tasks",
            capability: TASKS_EXTENSION,
        }
    } else {
        WireNames {
            ttl: "ttl",
            poll_interval: "pollInterval",
            notification: "notifications/tasks/status",
            capability: "/tasks/requests/tools/call",
        }
    }
}

pub fn is_terminal(status: &str) -> bool {
    matches!(status, "completed" | "failed" | "cancelled")
}

pub fn has_extension(capabilities: &Value) -> bool {
    capabilities["extensions"][TASKS_EXTENSION_ID].is_object()
}

/// Whether a tool's definition lets it be called as a core task.
pub fn is_supported_by(tool: &Value) -> bool {
    is_required_by(tool) || tool["execution"]["taskSupport"] == "optional"
}

pub fn is_required_by(tool: &Value) -> bool {
    tool["execution"]["taskSupport"] == "required"
}

/// Returns the task that `result` carries instead of a final result, if any.
pub fn find_created_task(revision: Revision, result: &Value) -> Option<&Value> {
    if revision.is_stateless() {
        (result["resultType"] == "task").then_some(result)
    } else {
        let task = result.get("task");
        task.filter(|task| revision.has(REVISIONS) && task.get("taskId").is_some())
    }
}

/// The JSON Pointer of the capability that lets a request be sent as a core task.
pub fn augmentation_capability(method: &str) -> String {
    format!("/tasks/requests/{method}")
}

/// Whether a receiver may ignore a violation at `pointer` in the params of `method`. An input
/// response whose key has no pending request must be ignored, whatever its shape.
pub fn is_ignorable_violation(method: &str, pointer: &str) -> bool {
    method == "tasks/update" && pointer.starts_with("/inputResponses/")
}
