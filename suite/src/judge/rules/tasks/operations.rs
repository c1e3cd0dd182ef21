//! The methods that operate on one task.

use std::sync::Arc;

use serde_json::Value;

use super::{Task, TaskChecks, TaskTable, get_related_task_id, messages, results, states};
use crate::judge::rules::common::rejection::{find_error_mismatch, require_error};
use crate::judge::{Context, Finding};
use crate::protocol::{NONEXISTENT_PREFIX, code, json};
use crate::tracking::{Outcome, TrackedMessage};

pub(super) fn judge_operation(
    context: &mut Context<'_>,
    table: &mut TaskTable,
    outcome: &Outcome,
    reply: &Arc<TrackedMessage>,
) {
    let checks = table.checks;
    let Some(task) = table.find_by_params(&outcome.call) else {
        return judge_unknown_task(context, checks, outcome);
    };
    let is_core = !reply.revision.is_stateless();
    match outcome.method() {
        "tasks/get" => judge_get(context, task, outcome, reply),
        "tasks/result" => results::judge_fetched_result(context, task, outcome, reply),
        "tasks/cancel" if is_core => judge_cancel(context, task, outcome, reply),
        _ => {}
    }
}

/// Only an id that contains `NONEXISTENT_PREFIX` is certain to be unknown.
fn judge_unknown_task(context: &mut Context<'_>, checks: &TaskChecks, outcome: &Outcome) {
    let (name, id) = (outcome.method(), &outcome.call.message.params()["taskId"]);
    if !id
        .as_str()
        .is_some_and(|id| id.contains(NONEXISTENT_PREFIX))
    {
        return;
    }
    let description = format!("{name} for an unknown task");
    let is_should = context.revision.is_stateless() && name != "tasks/get";
    let finding = find_error_mismatch(
        checks.unknown_task,
        outcome,
        &[code::INVALID_PARAMS],
        &description,
    );
    context.judge(
        checks.unknown_task,
        finding.map(|finding| finding.warn_if(is_should)),
    );
}

fn judge_get(
    context: &mut Context<'_>,
    task: &mut Task,
    outcome: &Outcome,
    reply: &Arc<TrackedMessage>,
) {
    let Some(snapshot) = reply.final_result() else {
        return judge_not_found(context, task, outcome);
    };
    if !judge_task_id(context, task, outcome, snapshot) {
        return;
    }
    context.pass(task.checks.retrievable);
    states::judge_snapshot(context, task, snapshot, reply, "/result");
    if !reply.is_valid() {
        return;
    }
    if snapshot["status"] == "failed" {
        let finding = snapshot.get("statusMessage").is_none().then(|| {
            let message = format!("{} failed, and has no statusMessage", task.describe());
            Finding::new(task.checks.failure_message, "no-message", message).at_pointer("/result")
        });
        context.judge(task.checks.failure_message, finding);
    }
    if reply.revision.is_stateless() {
        results::judge_inlined_result(context, task, snapshot, reply, "/result");
    } else {
        messages::judge_untagged(context, task.checks, "tasks/get", snapshot, "/result");
        messages::judge_input_status(context, task, outcome, snapshot);
    }
}

/// Errors other than `INVALID_PARAMS` and `METHOD_NOT_FOUND` may indicate rate limiting.
fn judge_not_found(context: &mut Context<'_>, task: &Task, outcome: &Outcome) {
    let is_missing = matches!(
        outcome.error_code(),
        Some(code::INVALID_PARAMS | code::METHOD_NOT_FOUND)
    );
    if !is_missing || !task.must_exist(context.now()) {
        return;
    }
    let (description, actual) = (task.describe(), outcome.describe());
    let finding = if get_related_task_id(outcome.call.message.params())
        .is_some_and(|related_id| *related_id != task.id)
    {
        let message =
            format!("tasks/get for {description} got {actual} when its _meta named another task");
        Finding::new(task.checks.named_task, "went-by-meta", message)
    } else {
        let message =
            format!("tasks/get for {description} got {actual}, before its time to live was over");
        Finding::new(task.checks.retrievable, "not-found", message)
    };
    context.report(
        finding
            .with_expected("the task")
            .at_pointer("/error")
            .with_evidence([&task.creation_reply.event]),
    );
}

/// Judges whether `snapshot` has the id of the requested `task`, and returns true if so.
fn judge_task_id(
    context: &mut Context<'_>,
    task: &Task,
    outcome: &Outcome,
    snapshot: &Value,
) -> bool {
    let Some(id) = snapshot["taskId"].as_str() else {
        return false;
    };
    let finding = (id != task.id).then(|| {
        let (name, requested_id) = (outcome.method(), json::truncate_preview(&task.id));
        let message = format!(
            "{name} for {requested_id} returned the task {}",
            json::truncate_preview(id)
        );
        Finding::new(task.checks.named_task, "other-task", message).at_pointer("/result/taskId")
    });
    context.judge(task.checks.named_task, finding);
    id == task.id
}

fn judge_cancel(
    context: &mut Context<'_>,
    task: &mut Task,
    outcome: &Outcome,
    reply: &Arc<TrackedMessage>,
) {
    let checks = task.checks;
    if task.ended_before(&outcome.call).is_some() {
        let description = format!("tasks/cancel for a task that was already {}", task.status);
        return require_error(
            context,
            checks.cancel_terminal,
            outcome,
            &[code::INVALID_PARAMS],
            &description,
        );
    }
    let Some(snapshot) = reply.result() else {
        let message = format!(
            "tasks/cancel got {}, although the task had not ended",
            outcome.describe()
        );
        return task.report_if_running(
            Finding::new(checks.cancel, "cancel-refused", message),
            outcome,
        );
    };
    if !reply.is_valid() || !judge_task_id(context, task, outcome, snapshot) {
        return;
    }
    let finding = (snapshot["status"] != "cancelled").then(|| {
        let message = format!(
            "tasks/cancel succeeded, but the status is {}",
            snapshot["status"]
        );
        Finding::new(checks.cancel, "not-cancelled", message)
            .with_expected("\"cancelled\", or error -32602 if the task had ended")
            .at_pointer("/result/status")
    });
    context.judge(checks.cancel, finding);
    states::judge_snapshot(context, task, snapshot, reply, "/result");
    messages::judge_untagged(context, checks, "tasks/cancel", snapshot, "/result");
}
