//! The requirements for tasks. In 2025-11-25 either side may run a task, so the server and client
//! rules share this module, each with its own checks.
//!
//! A task can change while messages are in flight, so a response is compared with an earlier one
//! only if its request was sent after the earlier response arrived.

mod creation;
mod listing;
mod messages;
mod operations;
mod requestor;
mod results;
mod states;
mod table;

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

pub use self::creation::is_in_task_member;
pub use self::requestor::{Requestor, RequestorChecks};
pub use self::table::{Task, TaskTable};
use crate::judge::{Check, Context};
use crate::protocol::{Role, code, task};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::{ConnectionId, Event, EventKind};

/// The check for each requirement on a task's receiver.
pub struct TaskChecks {
    pub receiver: Role,
    pub declared: &'static Check,
    pub ignored_if_undeclared: &'static Check,
    pub only_on_request: &'static Check,
    pub task_returned: &'static Check,
    pub starts_working: &'static Check,
    pub unique_ids: &'static Check,
    pub unguessable_ids: &'static Check,
    pub timestamps: &'static Check,
    pub terminal_is_final: &'static Check,
    pub retrievable: &'static Check,
    pub named_task: &'static Check,
    pub unknown_task: &'static Check,
    pub failed_status: &'static Check,
    pub failure_message: &'static Check,
    pub input_status: &'static Check,
    pub result: &'static Check,
    pub result_blocks: &'static Check,
    pub related_task: &'static Check,
    pub no_redundant_tag: &'static Check,
    pub progress: &'static Check,
    pub cancel: &'static Check,
    pub cancel_terminal: &'static Check,
    pub list: &'static Check,
    pub list_cursor: &'static Check,
}

/// Tracks the tasks that one side runs, on every connection.
pub struct TaskReceiver {
    checks: &'static TaskChecks,
    tables: HashMap<ConnectionId, TaskTable>,
}

impl TaskReceiver {
    pub fn new(checks: &'static TaskChecks) -> Self {
        Self {
            checks,
            tables: HashMap::default(),
        }
    }

    pub fn get_table(&mut self, context: &Context<'_>) -> &mut TaskTable {
        let new = || TaskTable::new(self.checks);
        self.tables.entry(context.connection.id).or_insert_with(new)
    }

    /// Processes a message from either side.
    pub fn on_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let Some(table) = self.tables.get_mut(&context.connection.id) else {
            return;
        };
        if tracked.from == self.checks.receiver {
            return messages::judge_message(context, table, tracked);
        }
        match tracked.message.method() {
            "tasks/cancel" => table
                .find_by_params(tracked)
                .into_iter()
                .for_each(|task| task.may_be_deleted = true),
            "tasks/list" => listing::begin_traversal(table, tracked),
            _ => {}
        }
    }

    /// Processes the outcome of a call to the receiver.
    pub fn on_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let is_readable = |reply: &&Arc<TrackedMessage>| {
            reply.revision.has(task::REVISIONS)
                && outcome.is_conclusive()
                && !reply.is_era_ambiguous()
        };
        let Some(reply) = outcome.reply().filter(is_readable) else {
            return;
        };
        let table = self.get_table(context);
        creation::judge_creation(context, table, outcome, reply);
        if !outcome.method().starts_with("tasks/") || !outcome.was_valid() {
            return;
        }
        match outcome.method() {
            "tasks/list" => listing::judge_page(context, table, outcome, reply),
            _ if may_use_tasks(context, &outcome.call) => {
                operations::judge_operation(context, table, outcome, reply);
            }
            _ => {}
        }
    }

    pub fn on_event(&mut self, event: &Event) {
        if matches!(event.kind, EventKind::Close) {
            self.tables.remove(&event.connection);
        }
    }
}

/// A stateless request must declare the extension each time.
pub fn may_use_tasks(context: &Context<'_>, call: &TrackedMessage) -> bool {
    !call.revision.is_stateless() || task::has_extension(context.connection.capabilities_for(call))
}

/// The capabilities that `side` declared, if they were observed.
pub fn get_capabilities<'a>(context: &Context<'a>, side: Role) -> Option<&'a Value> {
    match side {
        Role::Server => context.catalog.capabilities.as_ref(),
        Role::Client => Some(&context.connection.client_capabilities)
            .filter(|capabilities| capabilities.is_object()),
    }
}

/// Whether an HTTP request has a header or a query that could identify its sender.
pub fn may_have_credentials(call: &TrackedMessage) -> bool {
    let EventKind::HttpRequest { request, .. } = &call.event.kind else {
        return false;
    };
    let is_non_credential_header = |name: &str| {
        let name = name.to_ascii_lowercase();
        let prefixes = [
            "mcp-",
            "accept",
            "content-",
            "host",
            "origin",
            "user-agent",
            "connection",
        ];
        prefixes.iter().any(|prefix| name.starts_with(prefix))
    };
    request.url.contains('?')
        || request
            .headers
            .0
            .iter()
            .any(|(name, _)| !is_non_credential_header(name))
}

/// Whether two calls have the same method, `name` and `arguments`.
pub fn is_same_operation(left: &TrackedMessage, right: &TrackedMessage) -> bool {
    let (left_params, right_params) = (left.message.params(), right.message.params());
    let is_same = |member: &str| left_params[member] == right_params[member];
    left.message.method() == right.message.method() && is_same("name") && is_same("arguments")
}

/// Any task operation may fail with an internal error, so callers downgrade that to a warning.
fn is_internal_error(outcome: &Outcome) -> bool {
    outcome.error_code() == Some(code::INTERNAL_ERROR)
}

/// Returns the related-task id in the `_meta` of params or a result.
fn get_related_task_id(object: &Value) -> Option<&Value> {
    Some(&object["_meta"].get(task::RELATED_TASK_KEY)?["taskId"])
}
