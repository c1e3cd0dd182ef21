//! The tasks that a server runs. Most of the logic is in [`crate::judge::rules::tasks`].

use std::collections::VecDeque;
use std::sync::Arc;

use super::tasks_extension::TasksExtension;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::require_error;
use crate::judge::rules::tasks::{
    Requestor, RequestorChecks, TaskChecks, TaskReceiver, may_have_credentials,
};
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::{Revisions, Role, Transport, code, json, task};
use crate::tracking::{Exchange, Outcome, TrackedMessage};
use crate::transcript::{Event, EventKind, TestedRoles};

/// A section of the 2025-11-25 tasks page.
macro_rules! core {
    ($anchor:literal) => {
        concat!("basic/utilities/tasks#", $anchor)
    };
}

/// A section of the tasks extension, which is published separately.
macro_rules! extension {
    ($anchor:literal) => {
        concat!("https://github.com/modelcontextprotocol/ext-tasks/blob/HEAD/specification/2026-07-28/tasks.md#", $anchor)
    };
}

const SKIP_NO_TASK: &str = "no call became a task";
const SKIP_NO_TASK_REQUESTED: &str = "the server asked the client for no task";
const SKIP_NO_FAILURE: &str = "no task failed";

const fn define_core_check(
    id: &'static str,
    level: Level,
    spec: &'static str,
    summary: &'static str,
) -> Check {
    Check::server(id, level, spec, summary)
        .with_revisions(Revisions::CORE_TASKS)
        .with_skip_reason(SKIP_NO_TASK)
}

const fn define_extension_check(
    id: &'static str,
    level: Level,
    spec: &'static str,
    summary: &'static str,
) -> Check {
    define_core_check(id, level, spec, summary).with_revisions(Revisions::STATELESS)
}

const fn define_shared_check(
    id: &'static str,
    level: Level,
    specs: [&'static str; 2],
    summary: &'static str,
) -> Check {
    define_core_check(id, level, specs[1], summary)
        .with_handshake_spec(specs[0])
        .with_revisions(task::REVISIONS)
}

checks! {
    DECLARED = define_core_check("tasks/declared", Must, core!("capabilities"), "Runs a request as a task only if it declares tasks for that method.");
    IGNORED = define_core_check("tasks/ignored-if-undeclared", Must, core!("task-support-and-handling"), "Ignores the task member of a request for which it declares no tasks.")
        .with_skip_reason(super::SKIP_NO_CALLABLE_TOOL);
    ONLY_ON_REQUEST = define_shared_check("tasks/only-on-request", Must, [core!("creating-tasks"), extension!("capability-negotiation")], "Hands back a task only to a tool call that asks for one, or that declares the extension.");
    FORBIDDEN_TOOL = define_core_check("tasks/forbidden-tool", Should, core!("tool-level-negotiation"), "Meets a task call to a tool without task support with -32601.")
        .with_skip_reason("the server declares no tasks for tools");
    REQUIRED_TOOL = define_core_check("tasks/required-tool", Must, core!("tool-level-negotiation"), "Meets a plain call to a tool that requires a task with -32601.")
        .with_skip_reason("no tool that may be called requires a task");
    TASK_RETURNED = define_core_check("tasks/handed-back", Must, core!("result-retrieval"), "Answers a task call that it accepts with the task, and not with the outcome.");
    STARTS_WORKING = define_core_check("tasks/starts-working", Must, core!("task-status-lifecycle"), "A new task has the status working.");
    UNIQUE_IDS = define_core_check("tasks/unique-ids", Must, core!("task-id-requirements"), "No two tasks have the same id.");
    UNGUESSABLE_IDS = define_shared_check("tasks/unguessable-ids", Must, [core!("task-isolation-and-access-control"), extension!("security-considerations")], "A task's id cannot be guessed from that of another.");
    TIMESTAMPS = define_shared_check("tasks/timestamps", Must, [core!("ttl-and-resource-management"), extension!("tasks")], "A task's createdAt and lastUpdatedAt are ISO 8601 times, and the first never changes.");
    TERMINAL_IS_FINAL = define_shared_check("tasks/terminal-is-final", Must, [core!("task-status-lifecycle"), extension!("task-status")], "A task that is completed, failed or cancelled stays so.");
    RETRIEVABLE = define_shared_check("tasks/retrievable", Must, [core!("ttl-and-resource-management"), extension!("task-creation")], "A task can be fetched from when it is handed back until its time to live is over.");
    NAMED_TASK = define_shared_check("tasks/named-task", Must, [core!("associating-task-related-messages"), extension!("task-polling")], "Answers about the task that taskId names, whatever _meta says.");
    UNKNOWN_TASK = define_shared_check("tasks/unknown-task", Must, [core!("protocol-errors"), extension!("protocol-errors")], "Meets an unknown task id with -32602.");
    FAILED_STATUS = define_shared_check("tasks/failed-status", Must, [core!("task-execution-errors"), extension!("task-execution-errors")], "A tool's isError result makes a core task failed, and a task of the extension completed.");
    FAILURE_MESSAGE = define_shared_check("tasks/failure-message", Should, [core!("task-execution-errors"), extension!("task-execution-errors")], "A failed task has a statusMessage.")
        .with_skip_reason(SKIP_NO_FAILURE);
    INPUT_STATUS = define_core_check("tasks/input-status", Should, core!("input-required-status"), "A task that waits for the client has the status input_required.")
        .with_skip_reason("no task asked for input");
    RESULT = define_shared_check("tasks/result", Must, [core!("result-retrieval"), extension!("task-execution-errors")], "A task ends with what the plain call would have got, and keeps it.");
    RESULT_BLOCKS = define_core_check("tasks/result-blocks", Must, core!("result-retrieval"), "Answers tasks/result only once the task has ended.");
    RELATED_TASK = define_core_check("tasks/related-task", Must, core!("associating-task-related-messages"), "A task's result, requests and progress name it in _meta.");
    NO_REDUNDANT_TAG = define_core_check("tasks/no-redundant-related-task", Should, core!("associating-task-related-messages"), "A message that holds a task's id does not name it in _meta too.");
    PROGRESS = define_core_check("tasks/progress", Must, "basic/utilities/progress#behavior-requirements", "A task reports progress under its request's token, and not after its end.")
        .with_skip_reason("no task reported progress");
    CANCEL = define_core_check("tasks/cancel", Must, core!("task-cancellation"), "Makes a task cancelled before it answers tasks/cancel.")
        .with_skip_reason("no task was cancelled");
    CANCEL_TERMINAL = define_core_check("tasks/cancel-terminal", Must, core!("task-cancellation"), "Meets the cancellation of a task that has ended with -32602.")
        .with_skip_reason("no task was cancelled");
    LIST = define_core_check("tasks/list", Must, core!("task-listing"), "Lists every task that can be fetched.")
        .with_skip_reason("no task was listed");
    LIST_CURSOR = define_core_check("tasks/list-cursor", Must, core!("protocol-errors"), "Meets an invalid tasks/list cursor with -32602.");
    PRIVATE_LIST = define_core_check("tasks/private-list", Should, core!("task-isolation-and-access-control"), "Does not list one anonymous client's tasks to another.")
        .with_transports(&[Transport::Http]).with_skip_reason("no task was listed without credentials");
    PLAIN_POLLS = define_core_check("tasks/plain-polls", Should, core!("input-required-status"), "Answers tasks/get as JSON, unless it has more to send.")
        .with_transports(&[Transport::Http]);
    ASKS_IF_DECLARED = define_core_check("tasks/asks-if-declared", Should, core!("capability-negotiation"), "Asks the client for a task only if the client declares tasks for that method.")
        .with_skip_reason(SKIP_NO_TASK_REQUESTED);
    POLLING = define_core_check("tasks/polling", Should, core!("getting-tasks"), "Follows a task of the client's to its end, no faster than it asks.")
        .with_skip_reason(SKIP_NO_TASK_REQUESTED);
    METHODS = define_core_check("tasks/requestor-methods", Must, "basic/utilities/cancellation#behavior-requirements", "Manages a task of the client's through the tasks methods alone, and by its taskId.")
        .with_skip_reason(SKIP_NO_TASK_REQUESTED);
    NEEDS_EXTENSION = define_extension_check("tasks/needs-extension", Must, extension!("protocol-errors"), "Meets task requests from a client that lacks the extension with -32021, which names it.");
    ACKNOWLEDGMENT = define_extension_check("tasks/acknowledgment", Must, extension!("task-cancellation"), "Acknowledges an update or a cancellation with an empty result.");
    STALE_INPUT = define_extension_check("tasks/stale-input", Should, extension!("task-update-requests"), "Ignores input under a key that is not open.");
    INPUT_KEYS = define_extension_check("tasks/input-keys", Must, extension!("task-update-requests"), "A task that needs input says which, and never uses a key for a second request.")
        .with_skip_reason("no task asked for input");
    NOTIFICATIONS = define_extension_check("tasks/notifications", Must, extension!("task-status-notifications"), "Notifies a subscription only of the tasks that it acknowledged.")
        .with_skip_reason("the server sent no task notification");
    SILENT = define_extension_check("tasks/no-progress-or-logs", Must, extension!("task-status-notifications"), "A task sends no progress and no log messages.");
}

static RECEIVER_CHECKS: TaskChecks = TaskChecks {
    receiver: Role::Server,
    declared: &DECLARED,
    ignored_if_undeclared: &IGNORED,
    only_on_request: &ONLY_ON_REQUEST,
    task_returned: &TASK_RETURNED,
    starts_working: &STARTS_WORKING,
    unique_ids: &UNIQUE_IDS,
    unguessable_ids: &UNGUESSABLE_IDS,
    timestamps: &TIMESTAMPS,
    terminal_is_final: &TERMINAL_IS_FINAL,
    retrievable: &RETRIEVABLE,
    named_task: &NAMED_TASK,
    unknown_task: &UNKNOWN_TASK,
    failed_status: &FAILED_STATUS,
    failure_message: &FAILURE_MESSAGE,
    input_status: &INPUT_STATUS,
    result: &RESULT,
    result_blocks: &RESULT_BLOCKS,
    related_task: &RELATED_TASK,
    no_redundant_tag: &NO_REDUNDANT_TAG,
    progress: &PROGRESS,
    cancel: &CANCEL,
    cancel_terminal: &CANCEL_TERMINAL,
    list: &LIST,
    list_cursor: &LIST_CURSOR,
};

static REQUESTOR_CHECKS: RequestorChecks = RequestorChecks {
    requestor: Role::Server,
    asks_if_declared: &ASKS_IF_DECLARED,
    polling: &POLLING,
    methods: &METHODS,
};

const MAX_ANONYMOUS_TASKS: usize = 32;

pub(super) struct TasksRule {
    receiver: TaskReceiver,
    requestor: Requestor,
    extension: TasksExtension,
    /// The latest replies that gave a core task to a client without credentials.
    anonymous_tasks: VecDeque<Arc<TrackedMessage>>,
}

impl Default for TasksRule {
    fn default() -> Self {
        Self {
            receiver: TaskReceiver::new(&RECEIVER_CHECKS),
            requestor: Requestor::new(&REQUESTOR_CHECKS),
            extension: TasksExtension::default(),
            anonymous_tasks: VecDeque::new(),
        }
    }
}

impl Rule for TasksRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.receiver.on_message(context, tracked);
        self.requestor.on_message(context, tracked);
    }

    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        self.requestor.on_outcome(context, outcome);
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.receiver.on_message(context, tracked);
        self.requestor.on_message(context, tracked);
        if tracked.revision.is_stateless() {
            self.extension
                .on_message(context, self.receiver.get_table(context), tracked);
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        self.receiver.on_outcome(context, outcome);
        if !outcome.was_valid() {
            return;
        }
        if context.revision.is_stateless() {
            self.extension
                .on_outcome(context, self.receiver.get_table(context), outcome);
        } else if context.revision.has(Revisions::CORE_TASKS) {
            judge_tool_support(context, outcome);
            self.judge_privacy(context, outcome);
        }
    }

    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &Exchange) {
        let is_poll = matches!(&exchange.calls[..], [call] if call.message.method() == "tasks/get" && call.is_valid());
        if !is_poll || exchange.reply_count != 1 {
            return;
        }
        let has_message = |event: &&Arc<Event>| matches!(&event.kind, EventKind::Sse { block, .. } if block.data.as_ref().is_some_and(|data| !data.is_empty()));
        let finding = (exchange.events.iter().filter(has_message).count() == 1).then(|| {
            let message = "tasks/get got an event stream that held nothing but its answer";
            Finding::new(&PLAIN_POLLS, "stream", message)
                .with_expected("application/json")
                .at_header("Content-Type")
        });
        context.judge(&PLAIN_POLLS, finding);
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        self.receiver.on_event(event);
        self.requestor.on_event(context, event);
        self.extension.on_event(event);
    }
}

impl TasksRule {
    /// Two connections are known to be two sessions only if the harness is the client.
    fn judge_privacy(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let is_harness_client = context.connection.opening.tested == TestedRoles::Server;
        let (Some(reply), Some(result)) = (outcome.reply(), outcome.result()) else {
            return;
        };
        let is_creation = task::find_created_task(reply.revision, result).is_some();
        if !(is_creation || outcome.method() == "tasks/list")
            || !is_harness_client
            || may_have_credentials(&outcome.call)
        {
            return;
        }
        if is_creation {
            self.anonymous_tasks.truncate(MAX_ANONYMOUS_TASKS);
            return self.anonymous_tasks.push_front(reply.clone());
        }
        let is_foreign =
            |created: &&Arc<TrackedMessage>| created.event.connection != context.connection.id;
        let mut foreign = self.anonymous_tasks.iter().filter(is_foreign).peekable();
        if foreign.peek().is_none() {
            return;
        }
        let is_listed = |created: &&Arc<TrackedMessage>| {
            let task = &created.message.value["result"]["task"];
            let is_same = |listed: &serde_json::Value| {
                ["taskId", "createdAt"]
                    .iter()
                    .all(|key| listed[key] == task[key])
            };
            json::items(&result["tasks"]).iter().any(is_same)
        };
        let finding = foreign.find(is_listed).map(|created| {
            let message = "tasks/list shows a client without credentials the task of another";
            Finding::new(&PRIVATE_LIST, "foreign-task", message)
                .with_expected("only its own tasks, or no tasks.list capability")
                .at_pointer("/result/tasks")
                .with_evidence([&created.event])
        });
        context.judge(&PRIVATE_LIST, finding);
    }
}

fn judge_tool_support(context: &mut Context<'_>, outcome: &Outcome) {
    let (call, catalog) = (&outcome.call, context.catalog);
    let is_offered = outcome.method() == "tools/call"
        && catalog.declares(task::wire_names(call.revision).capability);
    let Some(tool) = call
        .subject()
        .filter(|_| is_offered)
        .and_then(|name| catalog.find_tool(name))
    else {
        return;
    };
    let name = json::truncate_preview(&tool.key);
    match call.message.params().get("task") {
        Some(_) if !task::is_supported_by(&tool.definition) => {
            let description = format!("a task call to {name}, which has no task support,");
            require_error(
                context,
                &FORBIDDEN_TOOL,
                outcome,
                &[code::METHOD_NOT_FOUND],
                &description,
            );
        }
        // The page's list of errors allows -32600 wherever a task is required.
        None if task::is_required_by(&tool.definition) => {
            let description = format!("a plain call to {name}, which requires a task,");
            let codes = [code::METHOD_NOT_FOUND, code::INVALID_REQUEST];
            require_error(context, &REQUIRED_TOOL, outcome, &codes, &description);
        }
        _ => {}
    }
}
