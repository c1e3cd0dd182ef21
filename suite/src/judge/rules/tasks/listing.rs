//! `tasks/list`.

use std::sync::Arc;

use serde_json::Value;

use super::table::DeferredFinding;
use super::{TaskTable, is_internal_error, messages, states};
use crate::judge::rules::common::rejection::require_error;
use crate::judge::{Check, Context, Finding};
use crate::protocol::{NONEXISTENT_PREFIX, code, json};
use crate::tracking::{Outcome, TrackedMessage};

/// A request for the first page starts a traversal, which must return every task that exists at
/// that time.
pub(super) fn begin_traversal(table: &mut TaskTable, request: &TrackedMessage) {
    if request.message.params()["cursor"].is_null() {
        table.cursor = Some(Value::Null);
        table
            .tasks
            .iter_mut()
            .for_each(|task| task.is_unlisted = true);
    }
}

pub(super) fn judge_page(
    context: &mut Context<'_>,
    table: &mut TaskTable,
    outcome: &Outcome,
    reply: &Arc<TrackedMessage>,
) {
    let (checks, cursor) = (table.checks, &outcome.call.message.params()["cursor"]);
    if cursor
        .as_str()
        .is_some_and(|text| text.contains(NONEXISTENT_PREFIX))
    {
        let description = "tasks/list with an invalid cursor";
        return require_error(
            context,
            checks.list_cursor,
            outcome,
            &[code::INVALID_PARAMS],
            description,
        );
    }
    let is_in_traversal = table.cursor.as_ref() == Some(cursor);
    if let Some(finding) = find_pagination_failure(checks.list, outcome).filter(|_| is_in_traversal)
    {
        return context.report(finding);
    }
    let Some(page) = reply.result().filter(|_| reply.is_valid()) else {
        return;
    };
    messages::judge_untagged(context, checks, "tasks/list", page, "/result");
    for (index, snapshot) in json::items(&page["tasks"]).iter().enumerate() {
        if let Some(task) = table.find(&snapshot["taskId"]) {
            task.is_unlisted = false;
            context.pass(checks.list);
            states::judge_snapshot(
                context,
                task,
                snapshot,
                reply,
                &format!("/result/tasks/{index}"),
            );
        }
    }
    if !is_in_traversal {
        return;
    }
    table.cursor = page
        .get("nextCursor")
        .filter(|next| next.is_string())
        .cloned();
    if table.cursor.is_none() {
        for task in table.tasks.iter_mut().filter(|task| task.is_unlisted) {
            let message = format!(
                "{} can be fetched, but no page of tasks/list has it",
                task.describe()
            );
            task.finding_if_exists = DeferredFinding::from_outcome(
                Finding::new(checks.list, "unlisted", message),
                outcome,
            );
        }
    }
}

/// Returns a finding if the traversal cannot continue after `outcome`.
fn find_pagination_failure(check: &'static Check, outcome: &Outcome) -> Option<Finding> {
    let cursor = &outcome.call.message.params()["cursor"];
    let Some(code) = outcome.error_code() else {
        return (cursor.is_string() && outcome.result()?["nextCursor"] == *cursor).then(|| {
            let message =
                "tasks/list gave back the cursor that it was sent, so the list never ends";
            Finding::new(check, "circle", message)
                .at_pointer("/result/nextCursor")
                .into_warning()
        });
    };
    let (cause, description) = match cursor {
        Value::Null => ("not-served", "tasks.list is declared, but tasks/list"),
        _ => ("rejected", "tasks/list with the cursor that was just given"),
    };
    // Other error codes may indicate rate limiting.
    code::JSON_RPC.contains(&code).then(|| {
        Finding::new(check, cause, format!("{description} got error {code}"))
            .at_pointer("/error")
            .warn_if(is_internal_error(outcome))
    })
}
