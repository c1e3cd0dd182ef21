//! The requirements on the side that requests or receives a task.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::{get_capabilities, get_related_task_id};
use crate::judge::{Check, Context, Finding};
use crate::protocol::{Revisions, Role, json, method, task};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::{ConnectionId, Event, EventKind};

const MAX_TRACKED_ENTRIES: usize = 128;
/// The number of consecutive `input_required` statuses after which `tasks/result` is overdue.
const MAX_INPUT_REQUIRED_POLLS: u32 = 3;
/// A task counts as abandoned after three poll intervals plus this duration without activity.
const GRACE_PERIOD_MS: u64 = 150;
const DEFAULT_POLL_INTERVAL_MS: u64 = 5000;

/// Tracks the tasks that one side has requested, on every connection.
pub struct Requestor {
    checks: &'static RequestorChecks,
    tasks: HashMap<ConnectionId, VecDeque<RequestedTask>>,
    /// The latest cursors that `tasks/list` returned.
    cursors: VecDeque<Value>,
}

/// The check for each requirement on a task's requestor.
pub struct RequestorChecks {
    pub requestor: Role,
    pub asks_if_declared: &'static Check,
    pub polling: &'static Check,
    pub methods: &'static Check,
}

struct RequestedTask {
    id: Value,
    call: Arc<TrackedMessage>,
    /// The last message that contained its state.
    last_update: Arc<TrackedMessage>,
    interval_ms: Option<u64>,
    /// The last poll, unless a later event justifies an immediate new poll.
    last_poll: Option<Arc<TrackedMessage>>,
    input_required_count: u32,
    /// It has ended or been cancelled, or its result has been requested.
    is_settled: bool,
    /// The input keys that it has requested, and those that were answered.
    requested_keys: HashSet<String>,
    answered_keys: HashSet<String>,
}

impl Requestor {
    pub fn new(checks: &'static RequestorChecks) -> Self {
        Self {
            checks,
            tasks: HashMap::default(),
            cursors: VecDeque::new(),
        }
    }

    /// Processes a message from either side.
    pub fn on_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let (checks, name, params) = (
            self.checks,
            tracked.message.method(),
            tracked.message.params(),
        );
        if tracked.from == checks.requestor
            && tracked.is_valid()
            && tracked.revision.has(Revisions::CORE_TASKS)
        {
            judge_core_message(context, checks, &self.cursors, tracked);
        }
        let Some(tasks) = self.tasks.get_mut(&context.connection.id) else {
            return;
        };
        let is_referenced = |task: &&mut RequestedTask| match name {
            "notifications/cancelled" => task.call.message.value["id"] == params["requestId"],
            _ => task.id == params["taskId"] || get_related_task_id(params) == Some(&task.id),
        };
        match tasks.iter_mut().find(is_referenced) {
            Some(task) if tracked.from == checks.requestor => {
                task.judge_message(context, checks, tracked)
            }
            Some(task) if name == task::wire_names(tracked.revision).notification => {
                task.update_state(params, tracked)
            }
            Some(task) => task.last_poll = None,
            None => {}
        }
    }

    /// Processes the outcome of a call from the requestor.
    pub fn on_outcome(&mut self, context: &Context<'_>, outcome: &Outcome) {
        let (call, Some(reply)) = (&outcome.call, outcome.reply()) else {
            return;
        };
        let result = reply.result();
        if let Some(cursor) = result
            .filter(|_| outcome.method() == "tasks/list")
            .and_then(|page| page.get("nextCursor"))
        {
            self.cursors.truncate(MAX_TRACKED_ENTRIES);
            self.cursors.push_front(cursor.clone());
        }
        if let Some(snapshot) =
            result.and_then(|result| task::find_created_task(reply.revision, result))
        {
            let tasks = self.tasks.entry(context.connection.id).or_default();
            tasks.truncate(MAX_TRACKED_ENTRIES);
            return tasks
                .push_front_mut(RequestedTask::new(snapshot, call, reply))
                .update_state(snapshot, reply);
        }
        let mut tasks = self
            .tasks
            .get_mut(&context.connection.id)
            .into_iter()
            .flatten();
        let Some(task) = tasks.find(|task| task.id == call.message.params()["taskId"]) else {
            return;
        };
        match (outcome.method(), result) {
            ("tasks/get", Some(snapshot)) => {
                task.update_state(snapshot, reply);
                task.last_poll = (snapshot["status"] == "working").then(|| call.clone());
            }
            ("tasks/get", None) => task.is_settled = true,
            ("tasks/update", Some(_)) => task.answered_keys.extend(get_input_keys(call).cloned()),
            _ => task.last_poll = None,
        }
    }

    pub fn on_event(&mut self, context: &mut Context<'_>, event: &Event) {
        if !matches!(event.kind, EventKind::Close) {
            return;
        }
        for task in self.tasks.remove(&event.connection).into_iter().flatten() {
            let idle_ms = event.at.saturating_sub(task.last_update.event.at) / 1000;
            let interval_ms = task.interval_ms.unwrap_or(DEFAULT_POLL_INTERVAL_MS);
            // A stateless task may be polled on any other connection.
            let is_core = !task.call.revision.is_stateless();
            if is_core
                && !task.is_settled
                && idle_ms
                    > interval_ms
                        .saturating_mul(3)
                        .saturating_add(GRACE_PERIOD_MS)
            {
                let message = format!(
                    "the task for {} was neither followed to its end nor cancelled",
                    task.call.describe()
                );
                let finding = Finding::new(self.checks.polling, "abandoned", message);
                context.report(finding.with_evidence([&task.call.event, &task.last_update.event]));
            }
        }
    }
}

impl RequestedTask {
    fn new(snapshot: &Value, call: &Arc<TrackedMessage>, reply: &Arc<TrackedMessage>) -> Self {
        Self {
            id: snapshot["taskId"].clone(),
            call: call.clone(),
            last_update: reply.clone(),
            interval_ms: None,
            last_poll: None,
            input_required_count: 0,
            is_settled: false,
            requested_keys: HashSet::default(),
            answered_keys: HashSet::default(),
        }
    }

    fn update_state(&mut self, snapshot: &Value, tracked: &Arc<TrackedMessage>) {
        self.last_update = tracked.clone();
        self.last_poll = None;
        self.interval_ms = snapshot[task::wire_names(tracked.revision).poll_interval].as_u64();
        self.is_settled |= snapshot["status"].as_str().is_some_and(task::is_terminal);
        self.input_required_count = if snapshot["status"] == "input_required" {
            self.input_required_count + 1
        } else {
            0
        };
        let requests = snapshot["inputRequests"].as_object().into_iter().flatten();
        self.requested_keys
            .extend(requests.map(|(key, _)| key.clone()));
    }

    fn judge_message(
        &mut self,
        context: &mut Context<'_>,
        checks: &RequestorChecks,
        tracked: &TrackedMessage,
    ) {
        match tracked.message.method() {
            "notifications/cancelled" => {
                self.is_settled = true;
                let message = "a task was cancelled with notifications/cancelled";
                let finding = Finding::new(checks.methods, "cancelled-request", message);
                // The cancellation of a non-task request may have raced with the response that
                // created the task.
                let may_have_raced = tracked.revision.is_stateless()
                    && self
                        .last_update
                        .call()
                        .is_some_and(|call| call.serial == self.call.serial);
                if !may_have_raced {
                    context.report(
                        finding
                            .with_expected("tasks/cancel")
                            .with_evidence([&self.call.event]),
                    );
                }
                return;
            }
            "tasks/get" => self.judge_poll(context, checks.polling, tracked),
            "tasks/update" => self.judge_update(context, checks, tracked),
            "tasks/result" | "tasks/cancel" => self.is_settled = true,
            _ => return,
        }
        context.pass(checks.methods);
    }

    fn judge_poll(
        &mut self,
        context: &mut Context<'_>,
        check: &'static Check,
        poll: &TrackedMessage,
    ) {
        if !poll.revision.is_stateless()
            && !self.is_settled
            && self.input_required_count >= MAX_INPUT_REQUIRED_POLLS
        {
            let message =
                "a task that needs input is polled again and again, and tasks/result is never sent";
            context.report(
                Finding::new(check, "no-result-request", message)
                    .with_evidence([&self.last_update.event]),
            );
        }
        let (Some(previous), Some(interval)) = (self.last_poll.take(), self.interval_ms) else {
            return;
        };
        let elapsed_ms = context.now().saturating_sub(previous.event.at) / 1000;
        // Allows half the interval, because the previous poll of a fixed-rate requestor may have
        // been delayed.
        let finding = (elapsed_ms < interval / 2).then(|| {
            let message = format!(
                "a task was polled again after {elapsed_ms} ms, although it asks for {interval}"
            );
            Finding::new(check, "too-fast", message)
                .with_evidence([&previous.event, &self.last_update.event])
        });
        context.judge(check, finding);
    }

    fn judge_update(
        &mut self,
        context: &mut Context<'_>,
        checks: &RequestorChecks,
        update: &TrackedMessage,
    ) {
        self.last_poll = None;
        for key in get_input_keys(update) {
            let (check, cause, reason) = match (
                self.requested_keys.contains(key),
                self.answered_keys.contains(key),
            ) {
                (false, _) => (checks.methods, "unasked-input", "the task never asked for"),
                (true, true) => (checks.polling, "answered-twice", "was answered before"),
                (true, false) => continue,
            };
            let message = format!(
                "tasks/update has input for {}, which {reason}",
                json::truncate_preview(key)
            );
            context.report(
                Finding::new(check, cause, message)
                    .at_pointer("/params/inputResponses")
                    .with_evidence([&self.last_update.event]),
            );
        }
    }
}

/// Judges a valid 2025-11-25 message, whether or not its task is tracked.
fn judge_core_message(
    context: &mut Context<'_>,
    checks: &RequestorChecks,
    cursors: &VecDeque<Value>,
    tracked: &TrackedMessage,
) {
    let (name, params) = (tracked.message.method(), tracked.message.params());
    // A tool call is judged against the tool's own `taskSupport`.
    if params.get("task").is_some()
        && name != "tools/call"
        && let Some(capabilities) = get_capabilities(context, checks.requestor.other())
    {
        let pointer = task::augmentation_capability(name);
        let finding = (!method::has_capability(capabilities, &pointer)).then(|| {
            let message = format!(
                "{name} asks for a task, but its receiver does not declare {}",
                json::format_path(&pointer)
            );
            Finding::new(checks.asks_if_declared, "undeclared-task", message)
                .at_pointer("/params/task")
                .into_warning()
        });
        context.judge(checks.asks_if_declared, finding);
    }
    if name == "tasks/list"
        && let Some(cursor) = params.get("cursor")
        && !context.connection.joined_late
    {
        let finding = (!cursors.contains(cursor)).then(|| {
            let message = format!(
                "tasks/list has the cursor {}, which was never given out",
                json::format_truncated(cursor)
            );
            Finding::new(checks.methods, "altered-cursor", message).at_pointer("/params/cursor")
        });
        context.judge(checks.methods, finding);
    }
    if name.starts_with("tasks/") && get_related_task_id(params).is_some() {
        let message = format!(
            "{name} has {} in its _meta, which it does not need",
            task::RELATED_TASK_KEY
        );
        context.report(
            Finding::new(checks.methods, "redundant-tag", message)
                .at_pointer("/params/_meta")
                .into_warning(),
        );
    }
}

fn get_input_keys(update: &TrackedMessage) -> impl Iterator<Item = &String> {
    let responses = update.message.params()["inputResponses"].as_object();
    responses.into_iter().flat_map(|responses| responses.keys())
}
