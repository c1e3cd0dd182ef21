//! The server requirements specific to the tasks extension. The checks are declared in `tasks`.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::tasks::{
    ACKNOWLEDGMENT, INPUT_KEYS, NEEDS_EXTENSION, NOTIFICATIONS, SILENT, STALE_INPUT,
};
use crate::judge::rules::common::rejection::find_error_mismatch;
use crate::judge::rules::tasks::{TaskTable, is_same_operation, may_use_tasks};
use crate::judge::{Context, Finding};
use crate::protocol::{Role, code, json, meta, task};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::{ConnectionId, Event, EventKind};

const MAX_TRACKED_ENTRIES: usize = 256;

#[derive(Default)]
pub(super) struct TasksExtension(HashMap<ConnectionId, ExtensionState>);

/// Both queues are ordered newest first.
#[derive(Default)]
struct ExtensionState {
    acknowledgments: VecDeque<Arc<TrackedMessage>>,
    inputs: VecDeque<TaskInputRequest>,
}

/// One of a task's requests for input.
struct TaskInputRequest {
    task: Value,
    key: String,
    /// The first `tasks/get` response that contained it.
    first_reply: Arc<TrackedMessage>,
    /// The time of the first later response that no longer contained it.
    closed_at: Option<u64>,
}

impl TasksExtension {
    pub(super) fn on_message(
        &mut self,
        context: &mut Context<'_>,
        table: &TaskTable,
        tracked: &Arc<TrackedMessage>,
    ) {
        let state = self.0.entry(context.connection.id).or_default();
        match tracked.message.method() {
            "notifications/subscriptions/acknowledged" => {
                judge_accepted_subscription(context, tracked);
                state.acknowledgments.truncate(MAX_TRACKED_ENTRIES);
                state.acknowledgments.push_front(tracked.clone());
            }
            "notifications/tasks" if tracked.is_valid() => {
                state.judge_notification(context, tracked)
            }
            "notifications/progress" | "notifications/message" => {
                state.judge_progress_or_log(context, table, tracked)
            }
            _ => {}
        }
    }

    /// Processes the outcome of a valid call.
    pub(super) fn on_outcome(
        &mut self,
        context: &mut Context<'_>,
        table: &mut TaskTable,
        outcome: &Outcome,
    ) {
        let Some(reply) = outcome.reply() else { return };
        if !may_use_tasks(context, &outcome.call) {
            return judge_undeclared(context, table, outcome);
        }
        let state = self.0.entry(context.connection.id).or_default();
        match outcome.method() {
            "tasks/get" if reply.is_valid() && reply.result().is_some() => {
                state.judge_inputs(context, &outcome.call, reply);
                if table
                    .find_by_params(&outcome.call)
                    .is_some_and(|task| task.terminal_event.is_some())
                {
                    context.pass(&SILENT);
                }
            }
            "tasks/update" | "tasks/cancel" => state.judge_acknowledgment(context, table, outcome),
            _ => {}
        }
    }

    pub(super) fn on_event(&mut self, event: &Event) {
        if matches!(event.kind, EventKind::Close) {
            self.0.remove(&event.connection);
        }
    }
}

impl ExtensionState {
    /// The acknowledgment of the subscription that a notification belongs to.
    fn find_acknowledgment(&self, tracked: &TrackedMessage) -> Option<&Arc<TrackedMessage>> {
        let id = tracked.message.meta(meta::SUBSCRIPTION_ID)?;
        let has_same_id = |acknowledgment: &&Arc<TrackedMessage>| {
            acknowledgment.message.meta(meta::SUBSCRIPTION_ID) == Some(id)
        };
        self.acknowledgments.iter().find(has_same_id)
    }

    fn judge_notification(&self, context: &mut Context<'_>, tracked: &TrackedMessage) {
        let Some(acknowledgment) = self.find_acknowledgment(tracked) else {
            return;
        };
        let id = &tracked.message.params()["taskId"];
        let finding = (!get_filtered_task_ids(acknowledgment).contains(id)).then(|| {
            let message = format!(
                "a subscription was told of the task {}, which it does not cover",
                json::format_truncated(id)
            );
            Finding::new(&NOTIFICATIONS, "other-task", message)
                .at_pointer("/params/taskId")
                .with_evidence([&acknowledgment.event])
        });
        context.judge(&NOTIFICATIONS, finding);
    }

    fn judge_progress_or_log(
        &self,
        context: &mut Context<'_>,
        table: &TaskTable,
        tracked: &TrackedMessage,
    ) {
        let (name, token) = (
            tracked.message.method(),
            tracked.message.params().get(meta::PROGRESS_TOKEN),
        );
        let has_token = |open: &Outcome| open.call.message.meta(meta::PROGRESS_TOKEN) == token;
        let by_token = table
            .find_by_progress_token(tracked)
            .filter(|_| !context.pending_calls(Role::Client).any(has_token));
        let by_stream = self
            .find_acknowledgment(tracked)
            .filter(|acknowledgment| !get_filtered_task_ids(acknowledgment).is_empty());
        if let Some(origin) = by_token.map(|task| &task.creation_reply).or(by_stream) {
            let finding = Finding::new(&SILENT, name, format!("a task sent {name}"));
            context.report(
                finding
                    .with_expected("a statusMessage on the task")
                    .with_evidence([&origin.event]),
            );
        }
    }

    fn judge_inputs(
        &mut self,
        context: &mut Context<'_>,
        poll: &TrackedMessage,
        reply: &Arc<TrackedMessage>,
    ) {
        let snapshot = &reply.message.value["result"];
        let (id, input_requests) = (&snapshot["taskId"], &snapshot["inputRequests"]);
        if snapshot["status"] == "input_required"
            && !self.inputs.iter().any(|input| input.task == *id)
        {
            let finding = input_requests
                .as_object()
                .is_none_or(|input_requests| input_requests.is_empty())
                .then(|| {
                    Finding::new(
                        &INPUT_KEYS,
                        "none",
                        "a task needs input, but its inputRequests is empty",
                    )
                    .at_pointer("/result/inputRequests")
                });
            context.judge(&INPUT_KEYS, finding);
        }
        for input in self.inputs.iter_mut().filter(|input| input.task == *id) {
            match input_requests.get(&input.key) {
                Some(request) => context.judge(&INPUT_KEYS, input.find_key_reuse(poll, request)),
                None if input.first_reply.event.at < poll.event.at => {
                    input.closed_at = input.closed_at.or(Some(reply.event.at))
                }
                None => {}
            }
        }
        for key in input_requests
            .as_object()
            .into_iter()
            .flat_map(|input_requests| input_requests.keys())
            .take(MAX_TRACKED_ENTRIES)
        {
            if self.find_input(id, key).is_none() {
                self.inputs.truncate(MAX_TRACKED_ENTRIES);
                self.inputs.push_front(TaskInputRequest {
                    task: id.clone(),
                    key: key.clone(),
                    first_reply: reply.clone(),
                    closed_at: None,
                });
            }
        }
    }

    fn find_input(&self, task: &Value, key: &str) -> Option<&TaskInputRequest> {
        self.inputs
            .iter()
            .find(|input| input.task == *task && input.key == key)
    }

    fn judge_acknowledgment(
        &self,
        context: &mut Context<'_>,
        table: &mut TaskTable,
        outcome: &Outcome,
    ) {
        let (name, params) = (outcome.method(), outcome.call.message.params());
        let Some(task) = table.find_by_params(&outcome.call) else {
            return;
        };
        let is_stale = |key: &String| {
            self.find_input(&params["taskId"], key)
                .is_none_or(|input| input.closed_at.is_some())
        };
        let responses = params["inputResponses"].as_object();
        let has_only_stale =
            responses.is_some_and(|entries| !entries.is_empty() && entries.keys().all(is_stale));
        let Some(result) = outcome.result() else {
            let actual = outcome.describe();
            // A response to an open input request may be rejected for its content.
            let finding = match name {
                "tasks/cancel" => Finding::new(
                    &ACKNOWLEDGMENT,
                    "cancel-refused",
                    format!("tasks/cancel got {actual}, although the task had not ended"),
                ),
                _ if has_only_stale => Finding::new(
                    &STALE_INPUT,
                    "update-refused",
                    format!("tasks/update with a key that is not open got {actual}"),
                ),
                _ => return,
            };
            return task.report_if_running(finding.with_expected("an empty result"), outcome);
        };
        if has_only_stale {
            context.pass(&STALE_INPUT);
        }
        // Any result may have vendor-specific members.
        let member = ["taskId", "status", "task"]
            .into_iter()
            .find(|member| result.get(member).is_some());
        let finding = member.map(|member| {
            Finding::new(
                &ACKNOWLEDGMENT,
                name,
                format!("the answer to {name} holds {member}"),
            )
            .with_expected("an empty result")
            .at_pointer(format!("/result/{member}"))
        });
        context.judge(&ACKNOWLEDGMENT, finding);
    }
}

impl TaskInputRequest {
    fn find_key_reuse(&self, poll: &TrackedMessage, request: &Value) -> Option<Finding> {
        let first = &self.first_reply.message.value["result"]["inputRequests"][&self.key];
        let usage = if !json::json_eq(first, request) {
            "for two different requests"
        } else if self
            .closed_at
            .is_some_and(|closed_at| closed_at < poll.event.at)
        {
            "again after it had been closed"
        } else {
            return None;
        };
        let message = format!(
            "a task used the input key {} {usage}",
            json::truncate_preview(&self.key)
        );
        let finding =
            Finding::new(&INPUT_KEYS, "reused", message).with_evidence([&self.first_reply.event]);
        Some(finding.at_pointer(format!(
            "/result/inputRequests/{}",
            json::escape_pointer_token(&self.key)
        )))
    }
}

/// The tasks in the filter of a `subscriptions/listen`, or of its acknowledgment.
fn get_filtered_task_ids(tracked: &TrackedMessage) -> &[Value] {
    json::items(&tracked.message.params()["notifications"][task::FILTER])
}

fn is_offered(context: &Context<'_>) -> bool {
    context
        .catalog
        .declares(task::wire_names(context.revision).capability)
}

fn judge_accepted_subscription(context: &mut Context<'_>, acknowledgment: &TrackedMessage) {
    let id = acknowledgment.message.meta(meta::SUBSCRIPTION_ID);
    let mut open = context.pending_calls(Role::Client).map(|open| &open.call);
    if let Some(listen) = open.find(|call| call.message.value.get("id") == id)
        && is_offered(context)
        && listen.is_valid()
        && !get_filtered_task_ids(listen).is_empty()
        && !may_use_tasks(context, listen)
    {
        let message =
            "subscriptions/listen for a task was accepted from a client that lacks the extension";
        let finding = Finding::new(&NEEDS_EXTENSION, "listen-accepted", message);
        context.report(
            finding
                .with_expected("error -32021")
                .with_evidence([&listen.event]),
        );
    }
}

/// Judges the outcome of a call from a client that does not declare the extension.
fn judge_undeclared(context: &mut Context<'_>, table: &mut TaskTable, outcome: &Outcome) {
    let (call, name, actual) = (&outcome.call, outcome.method(), outcome.error_code());
    let is_known = |id: &Value| table.tasks().any(|task| *id == task.id);
    let refers_to_known_task = is_known(&call.message.params()["taskId"])
        || get_filtered_task_ids(call).iter().any(is_known);
    let requires_error = match name {
        // The server may have detected the unknown id first.
        _ if actual == Some(code::INVALID_PARAMS) && !refers_to_known_task => false,
        "tasks/get" | "tasks/update" | "tasks/cancel" => true,
        "subscriptions/listen" => {
            !get_filtered_task_ids(call).is_empty()
                && actual.is_some()
                && actual != Some(code::METHOD_NOT_FOUND)
        }
        // The tool may run without a task, and then fail with its own error.
        "tools/call" => {
            let has_succeeded = |task: &crate::judge::rules::tasks::Task| {
                task.status == "completed" && is_same_operation(&task.call, call)
            };
            actual.is_some_and(|code| code != code::INTERNAL_ERROR)
                && table.tasks().any(has_succeeded)
        }
        _ => false,
    };
    if !requires_error || !is_offered(context) {
        return;
    }
    let description = format!("{name} from a client that lacks the tasks extension");
    let finding = find_error_mismatch(
        &NEEDS_EXTENSION,
        outcome,
        &[code::MISSING_CAPABILITY],
        &description,
    );
    let finding = finding.or_else(|| {
        let reply = outcome
            .reply()
            .filter(|reply| reply.is_valid() && actual.is_some())?;
        let required = &reply.message.value["error"]["data"]["requiredCapabilities"];
        // A tool may report a different missing capability first.
        let requires_other_capability = name == "tools/call"
            && required.as_object().is_some_and(|capabilities| {
                capabilities.iter().any(|(key, value)| {
                    key != "extensions" || value.as_object().is_some_and(|ids| !ids.is_empty())
                })
            });
        (!task::has_extension(required) && !requires_other_capability).then(|| {
            Finding::new(
                &NEEDS_EXTENSION,
                "unnamed",
                format!("{description} got -32021 that does not name it"),
            )
            .at_pointer("/error/data")
        })
    });
    context.judge(&NEEDS_EXTENSION, finding);
}
