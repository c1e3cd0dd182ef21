//! The requests and notifications that a core task sends, and their related-task metadata.

use std::sync::Arc;

use serde_json::Value;

use super::{Task, TaskChecks, TaskTable, get_related_task_id, results, states};
use crate::judge::{Context, Finding};
use crate::protocol::{Transport, task};
use crate::tracking::{Outcome, TrackedMessage};

/// Over HTTP, the maximum delay of a notification relative to a response on another stream.
const MAX_STREAM_SKEW_MICROSECONDS: u64 = 1_000_000;

pub(super) fn judge_message(
    context: &mut Context<'_>,
    table: &mut TaskTable,
    tracked: &Arc<TrackedMessage>,
) {
    let (checks, name, params) = (
        table.checks,
        tracked.message.method(),
        tracked.message.params(),
    );
    if table.tasks.is_empty() || !tracked.is_valid() {
        return;
    }
    if name == task::wire_names(tracked.revision).notification {
        judge_untagged(context, checks, name, params, "/params");
        if let Some(task) = table.find_by_params(tracked) {
            states::judge_snapshot(context, task, params, tracked, "/params");
            if tracked.revision.is_stateless() {
                results::judge_inlined_result(context, task, params, tracked, "/params");
            }
        }
    } else if !tracked.revision.is_stateless() {
        match name {
            "notifications/progress" => judge_progress(context, table, tracked),
            "elicitation/create" | "sampling/createMessage" => {
                judge_request(context, table, tracked)
            }
            _ => {}
        }
    }
}

/// Reports related-task metadata in a message that already contains its task's id.
pub(super) fn judge_untagged(
    context: &mut Context<'_>,
    checks: &TaskChecks,
    name: &str,
    object: &Value,
    pointer: &str,
) {
    let finding = get_related_task_id(object).map(|_| {
        let message = format!(
            "{name} has {} in its _meta, which it does not need",
            task::RELATED_TASK_KEY
        );
        Finding::new(checks.no_redundant_tag, name, message).at_pointer(format!("{pointer}/_meta"))
    });
    context.judge(checks.no_redundant_tag, finding);
}

/// Judges the status in a `poll` that was sent and answered while a request from `task` was
/// pending.
pub(super) fn judge_input_status(
    context: &mut Context<'_>,
    task: &Task,
    poll: &Outcome,
    snapshot: &Value,
) {
    let is_awaited = |open: &&Outcome| {
        let belongs_to_task =
            get_related_task_id(open.call.message.params()).is_some_and(|id| *id == task.id);
        belongs_to_task
            && open.call.requires_response()
            && open.cancellation.is_none()
            && open.call.event.at < poll.call.event.at
    };
    let Some(open) = context.pending_calls(task.checks.receiver).find(is_awaited) else {
        return;
    };
    let finding = (snapshot["status"] == "working").then(|| {
        let message = format!(
            "{} is working while it waits for the answer to {}",
            task.describe(),
            open.method()
        );
        Finding::new(task.checks.input_status, "working", message)
            .with_expected("\"input_required\"")
            .at_pointer("/result/status")
            .with_evidence([&open.call.event])
    });
    context.judge(task.checks.input_status, finding);
}

fn judge_progress(context: &mut Context<'_>, table: &TaskTable, tracked: &TrackedMessage) {
    let check = table.checks.progress;
    let token = &tracked.message.params()["progressToken"];
    let is_reused = |open: &Outcome| open.call.message.meta("progressToken") == Some(token);
    if context.pending_calls(tracked.from.other()).any(is_reused) {
        return;
    }
    let tagged = get_related_task_id(tracked.message.params())
        .and_then(|id| table.tasks().find(|task| *id == task.id));
    let Some(task) = tagged.or_else(|| table.find_by_progress_token(tracked)) else {
        return;
    };
    let tolerance = match context.connection.transport() {
        Transport::Http => MAX_STREAM_SKEW_MICROSECONDS,
        _ => 0,
    };
    let finding = if task.progress_token() != Some(token) {
        let message = format!(
            "{} reported progress under a token that its request did not give",
            task.describe()
        );
        Some(
            Finding::new(check, "other-token", message)
                .at_pointer("/params/progressToken")
                .with_evidence([&task.call.event]),
        )
    } else {
        let end = task
            .terminal_event
            .as_ref()
            .filter(|end| end.at + tolerance <= context.now());
        end.map(|end| {
            let message = format!(
                "{} reported progress after it was {}",
                task.describe(),
                task.status
            );
            Finding::new(check, "progress-after-end", message).with_evidence([end])
        })
    };
    context.judge(check, finding);
    judge_tagged(context, task, tracked);
}

/// A request belongs to a task if nothing else is running that could have sent it.
fn judge_request(context: &mut Context<'_>, table: &TaskTable, tracked: &TrackedMessage) {
    let pending_calls = || {
        context
            .pending_calls(tracked.from.other())
            .filter(|pending_call| pending_call.call.requires_response())
    };
    let is_active = |task: &&Task| {
        let is_awaited = |pending_call: &Outcome| {
            pending_call.method() == "tasks/result"
                && pending_call.call.message.params()["taskId"] == task.id
        };
        task.terminal_event.is_none()
            && (task.status == "input_required" || pending_calls().any(is_awaited))
    };
    let tagged = get_related_task_id(tracked.message.params())
        .and_then(|id| table.tasks().find(|task| *id == task.id));
    let has_no_other_source =
        pending_calls().all(|call| call.method().starts_with("tasks/") || call.method() == "ping");
    if let Some(task) = tagged.or_else(|| {
        table
            .tasks()
            .find(is_active)
            .filter(|_| has_no_other_source)
    }) {
        judge_tagged(context, task, tracked);
    }
}

fn judge_tagged(context: &mut Context<'_>, task: &Task, tracked: &TrackedMessage) {
    let (check, name) = (task.checks.related_task, tracked.message.method());
    let finding = get_related_task_id(tracked.message.params())
        .is_none_or(|id| *id != task.id)
        .then(|| {
            let message = format!(
                "{name} from {} does not name it in {}",
                task.describe(),
                task::RELATED_TASK_KEY
            );
            Finding::new(check, format!("untagged {name}"), message)
                .at_pointer("/params")
                .with_evidence([&task.creation_reply.event])
        });
    context.judge(check, finding);
}
