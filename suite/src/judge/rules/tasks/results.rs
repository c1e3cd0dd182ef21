//! The final result of a task: fetched by `tasks/result`, or inlined in `tasks/get`.

use std::sync::Arc;

use serde_json::Value;

use super::{Task, get_related_task_id, is_internal_error};
use crate::judge::rules::common::tool_results::judge_success;
use crate::judge::{Context, Finding};
use crate::protocol::{json, schema, task};
use crate::tracking::{Outcome, TrackedMessage};

pub(super) fn judge_fetched_result(
    context: &mut Context<'_>,
    task: &mut Task,
    outcome: &Outcome,
    reply: &Arc<TrackedMessage>,
) {
    let checks = task.checks;
    let has_ended = task.ended_before(&outcome.call).is_some();
    // The receiver may itself have failed while it waited.
    if !has_ended && !is_internal_error(outcome) {
        let message = format!(
            "tasks/result got {} before the task had ended",
            outcome.describe()
        );
        task.report_if_running(
            Finding::new(checks.result_blocks, "early-result", message),
            outcome,
        );
        // Later responses are compared with this one, unless it proves to be premature.
        task.outcome.get_or_insert_with(|| reply.clone());
    }
    if let Some(result) = reply.result() {
        let finding = (get_related_task_id(result).is_none_or(|id| *id != task.id)).then(|| {
            let message = format!(
                "the answer to tasks/result does not name its task in {}",
                task::RELATED_TASK_KEY
            );
            Finding::new(checks.related_task, "untagged-result", message)
                .at_pointer("/result/_meta")
        });
        context.judge(checks.related_task, finding);
    }
    // A cancelled request has no outcome that its answer could be compared with.
    if !has_ended || !task.must_exist(context.now()) {
        return;
    }
    if let Some(finding) = find_contradiction(task, outcome, reply) {
        return context.report(finding);
    }
    if let Some(result) = reply.result() {
        judge_result_schema(context, task, result, "/result");
        let has_failed = result["isError"] == true;
        let finding = (has_failed != (task.status == "failed")).then(|| {
            let message = format!(
                "{} is {}, but tasks/result got {}",
                task.describe(),
                task.status,
                outcome.describe()
            );
            Finding::new(
                checks.failed_status,
                format!("wrongly-{}", task.status),
                message,
            )
            .with_evidence(&task.terminal_event)
            .into_warning()
        });
        context.judge(checks.failed_status, finding);
    }
    task.outcome.get_or_insert_with(|| reply.clone());
}

/// `snapshot` is the task object at the JSON Pointer `pointer_prefix` in `tracked`.
pub(super) fn judge_inlined_result(
    context: &mut Context<'_>,
    task: &mut Task,
    snapshot: &Value,
    tracked: &Arc<TrackedMessage>,
    pointer_prefix: &str,
) {
    let is_misplaced = match snapshot["status"].as_str() {
        Some("completed") => {
            judge_result_schema(
                context,
                task,
                &snapshot["result"],
                &format!("{pointer_prefix}/result"),
            );
            snapshot["error"].is_object()
        }
        Some("failed") => snapshot["result"].is_object(),
        _ => return,
    };
    let finding = is_misplaced.then(|| {
        let message = format!(
            "{} is {}, but holds both a result and an error",
            task.describe(),
            snapshot["status"]
        );
        Finding::new(task.checks.failed_status, "result-and-error", message)
            .with_expected(
                "completed with a result, even one with isError, or failed with a JSON-RPC error",
            )
            .at_pointer(format!("{pointer_prefix}/status"))
    });
    context.judge(task.checks.failed_status, finding);
    if snapshot["status"] == task.status && !context.has_finding() {
        context.judge(task.checks.result, find_outcome_change(task, tracked));
        task.outcome.get_or_insert_with(|| tracked.clone());
    }
}

/// Returns a finding if a `tasks/result` response contradicts the task's status or an earlier
/// response.
fn find_contradiction(task: &Task, outcome: &Outcome, reply: &TrackedMessage) -> Option<Finding> {
    let check = task.checks.result;
    if task.status == "completed" && reply.message.is_error() {
        let message = format!(
            "{} is completed, but tasks/result got {}",
            task.describe(),
            outcome.describe()
        );
        let finding = Finding::new(check, "no-result", message).with_expected("its result");
        return Some(
            finding
                .at_pointer("/error")
                .with_evidence(&task.terminal_event),
        );
    }
    find_outcome_change(task, reply)
}

/// Returns a finding if `tracked` has a different outcome than the first one recorded.
fn find_outcome_change(task: &Task, tracked: &TrackedMessage) -> Option<Finding> {
    let earlier = task.outcome.as_ref()?;
    (!json::json_eq(&normalize_outcome(earlier), &normalize_outcome(tracked))).then(|| {
        let message = format!("{} was given two different outcomes", task.describe());
        Finding::new(task.checks.result, "outcome-changed", message).with_evidence([&earlier.event])
    })
}

/// Returns a task's result and error code, without the `_meta` and `resultType` of the enclosing
/// message.
fn normalize_outcome(tracked: &TrackedMessage) -> Value {
    let container = match tracked.revision.is_stateless() {
        true => tracked.result().unwrap_or(tracked.message.params()),
        false => &tracked.message.value,
    };
    let mut result = container["result"].as_object().cloned().unwrap_or_default();
    result.retain(|key, _| key != "_meta" && key != "resultType");
    Value::from_iter([result.into(), container["error"]["code"].clone()])
}

/// `result` must be valid for the method of the task's request.
fn judge_result_schema(
    context: &mut Context<'_>,
    task: &Task,
    result: &Value,
    pointer_prefix: &str,
) {
    let method = task.call.message.method();
    let violations = schema::validate_result(context.revision, method, result);
    // The extension's own examples leave `resultType` out of an inlined result.
    let violation = violations
        .iter()
        .find(|candidate| candidate.pointer != "/resultType");
    let finding = violation.map(|violation| {
        let pointer = format!("{pointer_prefix}{}", violation.pointer);
        let message = format!(
            "the result of {} is no {method} result: {}: {}",
            task.describe(),
            json::format_path(&pointer),
            violation.message
        );
        Finding::new(
            task.checks.result,
            json::format_path_without_indices(&pointer),
            message,
        )
        .at_pointer(pointer)
    });
    context.judge(task.checks.result, finding);
    if violation.is_none() && task.status == "completed" {
        judge_success(context, &task.call, result, pointer_prefix);
    }
}
