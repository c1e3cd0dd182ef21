//! The tracked state of the tasks of one connection.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;

use super::{TaskChecks, is_internal_error};
use crate::judge::Finding;
use crate::protocol::{json, task};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::Event;

/// Older tasks are evicted to bound memory.
const MAX_TRACKED_TASKS: usize = 128;

pub struct TaskTable {
    pub(super) checks: &'static TaskChecks,
    /// Oldest first.
    pub(super) tasks: VecDeque<Task>,
    /// The latest call whose `task` member should have been ignored, but which got an error.
    pub(super) rejected_call: Option<Outcome>,
    /// The current cursor of the `tasks/list` traversal: `null` for the first page.
    pub(super) cursor: Option<Value>,
}

pub struct Task {
    pub id: String,
    /// The request that it runs.
    pub call: Arc<TrackedMessage>,
    /// The response that created it.
    pub creation_reply: Arc<TrackedMessage>,
    /// As last seen.
    pub status: String,
    /// The first message that had a terminal status. `status` does not change afterwards.
    pub terminal_event: Option<Arc<Event>>,
    pub(super) checks: &'static TaskChecks,
    /// In milliseconds; `None` for unlimited.
    pub(super) ttl: Option<u64>,
    /// Cancellation was requested, after which the task may be deleted.
    pub(super) may_be_deleted: bool,
    /// The current `tasks/list` traversal has not returned it yet.
    pub(super) is_unlisted: bool,
    /// The first message that gave its result or error.
    pub(super) outcome: Option<Arc<TrackedMessage>>,
    /// Findings to report if a later poll shows that the task had not ended.
    pub(super) findings_if_running: Vec<DeferredFinding>,
    /// A finding to report if a later poll shows that the task still exists.
    pub(super) finding_if_exists: Option<DeferredFinding>,
}

/// A finding that a later `tasks/get` must confirm.
pub(super) struct DeferredFinding {
    pub finding: Finding,
    pub since: u64,
}

impl TaskTable {
    pub fn find(&mut self, id: &Value) -> Option<&mut Task> {
        self.tasks.iter_mut().rev().find(|task| *id == task.id)
    }

    /// The task that a request or notification names in its params.
    pub fn find_by_params(&mut self, tracked: &TrackedMessage) -> Option<&mut Task> {
        self.find(&tracked.message.params()["taskId"])
    }

    /// Newest first.
    pub fn tasks(&self) -> impl Iterator<Item = &Task> {
        self.tasks.iter().rev()
    }

    /// The task whose request has the progress token of `progress`.
    pub fn find_by_progress_token(&self, progress: &TrackedMessage) -> Option<&Task> {
        let token = progress.message.params().get("progressToken")?;
        self.tasks()
            .find(|task| task.progress_token() == Some(token))
    }

    pub(super) fn new(checks: &'static TaskChecks) -> Self {
        Self {
            checks,
            tasks: VecDeque::new(),
            rejected_call: None,
            cursor: None,
        }
    }

    pub(super) fn add(
        &mut self,
        id: &str,
        call: &Arc<TrackedMessage>,
        reply: &Arc<TrackedMessage>,
    ) -> &mut Task {
        if self.tasks.len() == MAX_TRACKED_TASKS {
            self.tasks.pop_front();
        }
        self.tasks.push_back_mut(Task {
            id: id.to_owned(),
            call: call.clone(),
            creation_reply: reply.clone(),
            status: String::new(),
            terminal_event: None,
            checks: self.checks,
            ttl: None,
            may_be_deleted: false,
            is_unlisted: false,
            outcome: None,
            findings_if_running: Vec::new(),
            finding_if_exists: None,
        })
    }
}

impl Task {
    /// Describes the task for use in a finding's message.
    pub fn describe(&self) -> String {
        let subject = self.call.subject().unwrap_or(self.call.message.method());
        format!("the task for {}", json::truncate_preview(subject))
    }

    /// The message with the terminal status, if it arrived before `request` was sent.
    pub fn ended_before(&self, request: &TrackedMessage) -> Option<&Arc<Event>> {
        self.terminal_event
            .as_ref()
            .filter(|end| end.at < request.event.at)
    }

    /// Defers `finding` until a later `tasks/get` shows that the task had not ended.
    pub fn report_if_running(&mut self, finding: Finding, outcome: &Outcome) {
        self.findings_if_running
            .retain(|deferred| deferred.finding.cause != finding.cause);
        self.findings_if_running
            .extend(DeferredFinding::from_outcome(
                finding.warn_if(is_internal_error(outcome)),
                outcome,
            ));
    }

    pub(super) fn progress_token(&self) -> Option<&Value> {
        self.call
            .message
            .meta(crate::protocol::meta::PROGRESS_TOKEN)
    }

    /// The task object in the response that created it.
    pub(super) fn initial_snapshot(&self) -> Option<&Value> {
        task::find_created_task(self.creation_reply.revision, self.creation_reply.result()?)
    }

    /// Whether its `ttl` may have expired by `now`, in microseconds.
    pub(super) fn may_have_expired(&self, now: u64) -> bool {
        let age_ms = now.saturating_sub(self.call.event.at) / 1000;
        self.ttl.is_some_and(|ttl| age_ms + 1 >= ttl)
    }

    pub(super) fn must_exist(&self, now: u64) -> bool {
        !self.may_be_deleted && self.status != "cancelled" && !self.may_have_expired(now)
    }
}

impl DeferredFinding {
    pub(super) fn from_outcome(finding: Finding, outcome: &Outcome) -> Option<Self> {
        let reply = &outcome.reply()?.event;
        Some(Self {
            finding: finding.with_evidence([&outcome.call.event, reply]),
            since: reply.at,
        })
    }
}
