//! A client that requests tasks, receives one, or runs one for the server. Most of the logic is in
//! [`crate::judge::rules::tasks`].

use std::sync::Arc;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::tasks::{Requestor, RequestorChecks, TaskChecks, TaskReceiver};
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::method::has_capability;
use crate::protocol::{Revisions, Role, task};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::Event;

pub(super) const EXTENSION_SPEC: &str =
    "https://github.com/modelcontextprotocol/ext-tasks/blob/HEAD/specification/2026-07-28/tasks.md";
pub(super) const SKIP_NO_TASKS: &str = "the client does not declare the tasks extension";

const fn define_requestor_check(id: &'static str, level: Level, summary: &'static str) -> Check {
    Check::client(id, level, EXTENSION_SPEC, summary)
        .with_handshake_spec("basic/utilities/tasks#protocol-messages")
        .with_revisions(task::REVISIONS)
        .with_skip_reason("the client followed no task")
}

const fn define_receiver_check(
    id: &'static str,
    level: Level,
    spec: &'static str,
    summary: &'static str,
) -> Check {
    Check::client(id, level, spec, summary)
        .with_revisions(Revisions::CORE_TASKS)
        .with_skip_reason("the client runs no request as a task")
}

checks! {
    SUPPORT = Check::client("client/tasks-support", Must, "basic/utilities/tasks#tool-level-negotiation", "Calls a tool as a task, or not, as the server's capability and the tool say.")
        .with_revisions(Revisions::CORE_TASKS)
        .with_skip_reason("the client called no listed tool");
    FALLBACK = Check::client("client/extension-fallback", Must, "basic/versioning#extension-negotiation", "Keeps to the core protocol with a server that lacks the tasks extension.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason(SKIP_NO_TASKS);
    POLLING = define_requestor_check("client/tasks-polling", Should, "Follows a task to its end, no faster than asked, and answers each of its input requests once.");
    METHODS = define_requestor_check("client/tasks-methods", Must, "Manages a task through the tasks methods alone, with keys and cursors that it was given.");
    CREATION = define_receiver_check("client/tasks-creation", Must, "basic/utilities/tasks#creating-tasks", "Starts a task just where it declares tasks and is asked to: working, and with an id of its own that cannot be guessed.");
    STATES = define_receiver_check("client/tasks-states", Must, "basic/utilities/tasks#task-status-lifecycle", "Its tasks can be fetched, have ISO 8601 times, and keep a terminal status.");
    RESULTS = define_receiver_check("client/tasks-results", Must, "basic/utilities/tasks#result-retrieval", "Answers tasks/result once the task has ended, with its outcome, and names the task in its messages.");
    OPERATIONS = define_receiver_check("client/tasks-operations", Must, "basic/utilities/tasks#protocol-errors", "Cancels and lists its tasks, and meets an unknown id, a bad cursor or a late cancellation with -32602.");
    HINTS = define_receiver_check("client/tasks-hints", Should, "basic/utilities/tasks#behavior-requirements", "Its tasks say when they need input and why they failed, and do not repeat their id in _meta.");
}

static REQUESTOR_CHECKS: RequestorChecks = RequestorChecks {
    requestor: Role::Client,
    asks_if_declared: &SUPPORT,
    polling: &POLLING,
    methods: &METHODS,
};

static RECEIVER_CHECKS: TaskChecks = TaskChecks {
    receiver: Role::Client,
    declared: &CREATION,
    ignored_if_undeclared: &CREATION,
    only_on_request: &CREATION,
    task_returned: &CREATION,
    starts_working: &CREATION,
    unique_ids: &CREATION,
    unguessable_ids: &CREATION,
    timestamps: &STATES,
    terminal_is_final: &STATES,
    retrievable: &STATES,
    named_task: &STATES,
    unknown_task: &OPERATIONS,
    failed_status: &RESULTS,
    failure_message: &HINTS,
    input_status: &HINTS,
    result: &RESULTS,
    result_blocks: &RESULTS,
    related_task: &RESULTS,
    no_redundant_tag: &HINTS,
    progress: &RESULTS,
    cancel: &OPERATIONS,
    cancel_terminal: &OPERATIONS,
    list: &OPERATIONS,
    list_cursor: &OPERATIONS,
};

pub(super) struct TasksRule {
    requestor: Requestor,
    receiver: TaskReceiver,
    /// A server that returns a task supports the extension, regardless of its declared
    /// capabilities.
    has_received_task: bool,
}

impl Default for TasksRule {
    fn default() -> Self {
        Self {
            requestor: Requestor::new(&REQUESTOR_CHECKS),
            receiver: TaskReceiver::new(&RECEIVER_CHECKS),
            has_received_task: false,
        }
    }
}

impl Rule for TasksRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if let Some(name) = tracked
            .subject()
            .filter(|_| tracked.message.method() == "tools/call")
        {
            judge_augmentation(context, tracked, name);
        }
        if !self.has_received_task {
            judge_fallback(context, tracked);
        }
        self.requestor.on_message(context, tracked);
        self.receiver.on_message(context, tracked);
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.has_received_task |= tracked.message.value["result"].get("taskId").is_some();
        self.requestor.on_message(context, tracked);
        self.receiver.on_message(context, tracked);
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        self.requestor.on_outcome(context, outcome);
    }

    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        self.receiver.on_outcome(context, outcome);
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        self.requestor.on_event(context, event);
        self.receiver.on_event(event);
    }
}

fn judge_fallback(context: &mut Context<'_>, tracked: &TrackedMessage) {
    let (catalog, extension) = (
        context.catalog,
        task::wire_names(tracked.revision).capability,
    );
    let Some(method) = tracked
        .method
        .filter(|_| catalog.capabilities.is_some() && !catalog.declares(extension))
    else {
        return;
    };
    if method.capability == Some(extension) {
        let message = format!(
            "sent {} to a server that lacks the tasks extension",
            method.name
        );
        context.report(Finding::new(&FALLBACK, "tasks", message).at_pointer("/method"));
    } else if has_capability(context.connection.capabilities_for(tracked), extension) {
        context.pass(&FALLBACK);
    }
}

fn judge_augmentation(context: &mut Context<'_>, tracked: &TrackedMessage, name: &str) {
    let catalog = context.catalog;
    let Some(tool) = catalog
        .find_tool(name)
        .filter(|_| catalog.capabilities.is_some())
    else {
        return;
    };
    let is_offered = catalog.declares(task::wire_names(tracked.revision).capability);
    let violation = if tracked.message.params()["task"].is_object() {
        (!is_offered || !task::is_supported_by(&tool.definition))
            .then_some(("forbidden", "called a tool as a task that must not be"))
    } else {
        (is_offered && task::is_required_by(&tool.definition)).then_some((
            "required",
            "called a tool plainly that must be called as a task",
        ))
    };
    let finding = violation
        .map(|(cause, message)| Finding::new(&SUPPORT, cause, message).at_pointer("/params/task"));
    context.judge(&SUPPORT, finding);
}
