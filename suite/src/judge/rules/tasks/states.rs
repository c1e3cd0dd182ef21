//! Judges each snapshot of a task: its timestamps, its status, and the deferred findings that it
//! confirms.

use std::sync::Arc;

use jiff::fmt::temporal::Pieces;
use serde_json::Value;

use super::Task;
use crate::judge::{Context, Finding};
use crate::protocol::{json, task};
use crate::tracking::TrackedMessage;

/// `snapshot` is the task object at the JSON Pointer `pointer` in `tracked`.
pub(super) fn judge_snapshot(
    context: &mut Context<'_>,
    task: &mut Task,
    snapshot: &Value,
    tracked: &Arc<TrackedMessage>,
    pointer: &str,
) {
    let Some(status) = snapshot["status"].as_str().filter(|_| tracked.is_valid()) else {
        return;
    };
    task.ttl = snapshot[task::wire_names(tracked.revision).ttl]
        .as_f64()
        .map(|ttl| ttl as u64);
    let finding = find_timestamp_violation(task, snapshot, pointer);
    context.judge(task.checks.timestamps, finding);
    let request = tracked
        .call()
        .filter(|_| tracked.message.result().is_some());
    if let Some(request) = request {
        resolve_deferred_findings(context, task, request, status, pointer);
    }
    let Some(ended) = &task.terminal_event else {
        status.clone_into(&mut task.status);
        task.terminal_event = task::is_terminal(status).then(|| tracked.event.clone());
        return;
    };
    let is_later = request.is_some_and(|request| task.ended_before(request).is_some());
    let has_expired = status == "failed" && task.may_have_expired(context.now());
    if (is_later || task::is_terminal(status)) && !has_expired {
        let finding = (status != task.status).then(|| {
            let message = format!("{} was {}, and then {status}", task.describe(), task.status);
            Finding::new(
                task.checks.terminal_is_final,
                format!("left-{}", task.status),
                message,
            )
            .at_pointer(format!("{pointer}/status"))
            .with_evidence([ended])
        });
        context.judge(task.checks.terminal_is_final, finding);
    }
}

fn find_timestamp_violation(task: &Task, snapshot: &Value, pointer: &str) -> Option<Finding> {
    let check = task.checks.timestamps;
    let invalid_member = ["createdAt", "lastUpdatedAt"]
        .into_iter()
        .find(|member| !is_timestamp(&snapshot[member]));
    if let Some(member) = invalid_member {
        let message = format!(
            "a task's {member} is {}",
            json::format_truncated(&snapshot[member])
        );
        let finding =
            Finding::new(check, member, message).at_pointer(format!("{pointer}/{member}"));
        return Some(finding.with_expected("an ISO 8601 time, such as 2026-01-31T09:30:00Z"));
    }
    let parse_timestamp = |time: &Value| time.as_str()?.parse::<jiff::Timestamp>().ok();
    let created = parse_timestamp(&snapshot["createdAt"])?;
    // A store may keep a timestamp with less precision than the first response had.
    let drift = created.duration_since(parse_timestamp(&task.initial_snapshot()?["createdAt"])?);
    if drift.abs().as_secs() >= 1 {
        let message = format!("the createdAt of {} changed", task.describe());
        let finding = Finding::new(check, "createdAt-changed", message);
        return Some(
            finding
                .at_pointer(format!("{pointer}/createdAt"))
                .with_evidence([&task.creation_reply.event]),
        );
    }
    (created
        .duration_since(parse_timestamp(&snapshot["lastUpdatedAt"])?)
        .as_secs()
        >= 1)
        .then(|| {
            let message = format!("{} was last updated before it was created", task.describe());
            Finding::new(check, "updated-before-created", message)
                .at_pointer(format!("{pointer}/lastUpdatedAt"))
                .into_warning()
        })
}

/// ISO 8601 allows a timestamp without an offset.
fn is_timestamp(value: &Value) -> bool {
    Pieces::parse(value.as_str().unwrap_or_default()).is_ok()
}

fn resolve_deferred_findings(
    context: &mut Context<'_>,
    task: &mut Task,
    request: &TrackedMessage,
    status: &str,
    pointer: &str,
) {
    let requested_at = request.event.at;
    for deferred in task
        .findings_if_running
        .extract_if(.., |deferred| deferred.since < requested_at)
    {
        if !task::is_terminal(status) {
            task.outcome = None;
            context.report(deferred.finding.at_pointer(format!("{pointer}/status")));
        } else if std::ptr::eq(deferred.finding.check, task.checks.result_blocks) {
            context.pass(deferred.finding.check);
        }
    }
    let is_fetched = request.message.method() == "tasks/get";
    if let Some(deferred) = task
        .finding_if_exists
        .take_if(|deferred| is_fetched && deferred.since < requested_at)
    {
        context.report(deferred.finding);
    }
}
