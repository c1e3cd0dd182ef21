//! Task creation: when a request becomes a task, and the id that it gets.

use std::sync::Arc;

use serde_json::Value;

use super::{
    TaskTable, get_capabilities, is_same_operation, may_have_credentials, may_use_tasks, states,
};
use crate::judge::{Context, Finding};
use crate::protocol::schema::Violation;
use crate::protocol::{json, method, task};
use crate::tracking::{Defect, Outcome, TrackedMessage};

/// Ids that differ in at most this many characters come from a counter or a clock.
const MAX_SEQUENTIAL_DIFFERENCE: usize = 6;
/// Ids that differ in at most this many characters have too little entropy.
const MAX_LOW_ENTROPY_DIFFERENCE: usize = 10;

pub(super) fn judge_creation(
    context: &mut Context<'_>,
    table: &mut TaskTable,
    outcome: &Outcome,
    reply: &Arc<TrackedMessage>,
) {
    let call = &outcome.call;
    let created = reply
        .result()
        .and_then(|result| task::find_created_task(reply.revision, result));
    match created {
        Some(snapshot) => {
            judge_permission(context, table, call);
            judge_new_task(context, table, call, reply, snapshot);
        }
        None if outcome.was_valid() && !reply.revision.is_stateless() => {
            judge_non_task_answer(context, table, outcome);
        }
        None if is_declared(context, table, call) == Some(false) => {
            judge_malformed_task(context, table, outcome);
        }
        None => {}
    }
}

/// Whether a schema violation is in the `task` member of a request's params.
pub fn is_in_task_member(violation: &Violation) -> bool {
    let rest = violation.pointer.strip_prefix("/params/task");
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A receiver that declares no tasks for a method must ignore `task`, even a malformed one. An error
/// gives no finding, because the request also violates the schema.
fn judge_malformed_task(context: &mut Context<'_>, table: &TaskTable, outcome: &Outcome) {
    if let Some(Defect::Schema(violations)) = outcome.sole_defect()
        && violations.iter().all(is_in_task_member)
        && outcome.result().is_some()
    {
        context.pass(table.checks.ignored_if_undeclared);
    }
}

/// `None` if the receiver's capabilities were not seen.
fn is_declared(context: &Context<'_>, table: &TaskTable, call: &TrackedMessage) -> Option<bool> {
    let pointer = task::augmentation_capability(call.message.method());
    get_capabilities(context, table.checks.receiver)
        .map(|capabilities| method::has_capability(capabilities, &pointer))
}

fn judge_permission(context: &mut Context<'_>, table: &TaskTable, call: &TrackedMessage) {
    let (checks, name) = (table.checks, json::truncate_preview(call.message.method()));
    let is_stateless = call.revision.is_stateless();
    let violation = if !is_stateless {
        (!call.requests_task()).then_some(("not-asked", "it did not ask for one"))
    } else if name != "tools/call" {
        Some(("wrong-method", "only tools/call may get one"))
    } else {
        (!may_use_tasks(context, call))
            .then_some(("no-extension", "it did not declare the extension"))
    };
    let finding = violation.map(|(cause, reason)| {
        let message = format!("{name} got a task, although {reason}");
        Finding::new(checks.only_on_request, cause, message).at_pointer("/result")
    });
    context.judge(checks.only_on_request, finding);
    if let Some(is_declared) = is_declared(context, table, call).filter(|_| !is_stateless) {
        let finding = (!is_declared).then(|| {
            let capability = json::format_path(&task::augmentation_capability(&name));
            let message = format!("{name} ran as a task, but {capability} is not declared");
            Finding::new(checks.declared, "undeclared", message).at_pointer("/result/task")
        });
        context.judge(checks.declared, finding);
    }
}

fn judge_new_task(
    context: &mut Context<'_>,
    table: &mut TaskTable,
    call: &Arc<TrackedMessage>,
    reply: &Arc<TrackedMessage>,
    snapshot: &Value,
) {
    let Some(id) = snapshot["taskId"].as_str() else {
        return;
    };
    let (checks, is_core) = (table.checks, !reply.revision.is_stateless());
    let pointer = if is_core { "/result/task" } else { "/result" };
    context.pass(checks.task_returned);
    if let Some(status) = snapshot["status"]
        .as_str()
        .filter(|_| is_core && reply.is_valid())
    {
        let finding = (status != "working").then(|| {
            Finding::new(
                checks.starts_working,
                "first-status",
                format!("a new task is {status}"),
            )
            .with_expected("\"working\"")
            .at_pointer("/result/task/status")
        });
        context.judge(checks.starts_working, finding);
    }
    let now = context.now();
    if let Some(duplicate) = table.find(&snapshot["taskId"]) {
        // The extension does not forbid answering a repeated call with the same task.
        if is_core && duplicate.must_exist(now) {
            let message = format!("two tasks have the id {}", json::truncate_preview(id));
            let finding = Finding::new(checks.unique_ids, "repeated-id", message);
            context.report(
                finding
                    .at_pointer("/result/task/taskId")
                    .with_evidence([&duplicate.creation_reply.event]),
            );
        }
        // Later responses cannot be attributed to either task, so tracking stops.
        return table.tasks.retain(|task| task.id != id);
    }
    if let Some(previous) = table.tasks().next() {
        context.pass(checks.unique_ids);
        // A core task that is bound to its creator's credentials needs no secret id.
        if !is_core || !may_have_credentials(call) {
            let finding = find_guessable_id(table, &previous.id, id);
            let finding = finding.map(|finding| {
                finding
                    .at_pointer(format!("{pointer}/taskId"))
                    .with_evidence([&previous.creation_reply.event])
            });
            context.judge(checks.unguessable_ids, finding);
        }
    }
    states::judge_snapshot(
        context,
        table.add(id, call, reply),
        snapshot,
        reply,
        pointer,
    );
}

fn find_guessable_id(table: &TaskTable, previous: &str, id: &str) -> Option<Finding> {
    let (previous_bytes, current_bytes) = (previous.as_bytes(), id.as_bytes());
    let is_same = |(left, right): &(&u8, &u8)| left == right;
    let prefix_length = previous_bytes
        .iter()
        .zip(current_bytes)
        .take_while(is_same)
        .count();
    let suffix_length = previous_bytes
        .iter()
        .rev()
        .zip(current_bytes.iter().rev())
        .take_while(is_same)
        .count();
    let differing_count = previous_bytes
        .len()
        .max(current_bytes.len())
        .saturating_sub(prefix_length + suffix_length);
    (differing_count <= MAX_LOW_ENTROPY_DIFFERENCE).then(|| {
        let (previous, id) = (json::truncate_preview(previous), json::truncate_preview(id));
        let message = format!("the task id {id} can be guessed from the one before, {previous}");
        Finding::new(table.checks.unguessable_ids, "guessable-id", message)
            .with_expected("a random id, such as a version 4 UUID")
            .warn_if(differing_count > MAX_SEQUENTIAL_DIFFERENCE)
    })
}

/// Judges the answer to a valid 2025-11-25 request that created no task.
fn judge_non_task_answer(context: &mut Context<'_>, table: &mut TaskTable, outcome: &Outcome) {
    let (checks, call) = (table.checks, &outcome.call);
    let has_succeeded = outcome
        .result()
        .is_some_and(|result| result["isError"] != true);
    if !call.requests_task() {
        // The error is attributable to `task` only if the same call succeeds without it.
        let is_same_call =
            |rejected: &mut Outcome| has_succeeded && is_same_operation(&rejected.call, call);
        if let Some(rejected) = table.rejected_call.take_if(is_same_call) {
            context.report(build_not_ignored_finding(table, &rejected));
        }
        return;
    }
    match is_declared(context, table, call) {
        Some(false) if has_succeeded => context.pass(checks.ignored_if_undeclared),
        Some(false) if outcome.error_code().is_some() => {
            table.rejected_call = Some(outcome.clone())
        }
        Some(true) if has_succeeded && !context.has_finding() && may_be_task(context, call) => {
            let message = format!(
                "{} was asked for as a task, but got its outcome",
                call.describe()
            );
            let finding = Finding::new(checks.task_returned, "outcome", message);
            context.report(
                finding
                    .with_expected("a result that holds the new task")
                    .at_pointer("/result"),
            );
        }
        _ => {}
    }
}

fn may_be_task(context: &Context<'_>, call: &TrackedMessage) -> bool {
    let tool = call
        .subject()
        .and_then(|name| context.catalog.find_tool(name));
    call.message.method() != "tools/call"
        || tool.is_some_and(|tool| task::is_supported_by(&tool.definition))
}

fn build_not_ignored_finding(table: &TaskTable, rejected: &Outcome) -> Finding {
    let message = format!(
        "{} got {} with a task member and a result without one, although tasks are not declared for it",
        rejected.call.describe(),
        rejected.describe()
    );
    Finding::new(table.checks.ignored_if_undeclared, "refused", message)
        .with_expected("the same result, with task ignored")
        .with_evidence([&rejected.call.event])
        .with_evidence(rejected.reply().map(|reply| &reply.event))
}
