//! The client side of MCP, with no I/O and no clock. The engine's `Session` and
//! [`crate::generate::Exam`] send the messages that it builds.

mod headers;
pub(crate) mod immediate_tasks;
mod pagination;
mod requests;
mod responses;
mod resumption;
#[cfg(test)]
mod test_support;
pub(crate) mod wait;

use std::sync::Arc;

use serde_json::{Map, Value, json};

pub(crate) use self::headers::Handshake;
pub(crate) use self::pagination::Paginator;
pub(crate) use self::responses::Permissions;
pub(crate) use self::resumption::StreamResumer;
pub(crate) use self::wait::WaitPolicy;

use self::immediate_tasks::ImmediateTasks;
use crate::protocol::{Revision, Revisions};
use crate::tracking::TrackedMessage;
use crate::vector::InterleavedMessage;

/// The protocol state of a conforming client on one connection.
pub struct ClientCore {
    revision: Revision,
    /// Declared in the handshake or on each request, unless `overrides` has others.
    capabilities: Value,
    overrides: Overrides,
    request_count: u64,
    /// Whether every server request but `ping` gets "Method not found".
    handles_only_ping: bool,
    pending_requests: Vec<Arc<TrackedMessage>>,
    /// Server requests that the client runs as tasks.
    tasks: ImmediateTasks,
    /// Whether responses to task-related server requests are deferred.
    defers_task_requests: bool,
}

/// Temporary changes to the client's default behavior.
#[derive(Default)]
struct Overrides {
    capabilities: Option<Value>,
    /// Per method, the result for a server request. `null` produces an error response.
    results: Map<String, Value>,
    /// Results for server requests during the current step. They take precedence over `results`.
    interleaved_messages: Vec<InterleavedMessage>,
}

impl ClientCore {
    /// Returns a client that supports roots, sampling and, if `revision` has it, elicitation.
    pub fn new(revision: Revision) -> Self {
        let mut capabilities = json!({"roots": {"listChanged": true}, "sampling": {}});
        if revision.has(Revisions::ELICITATION) {
            capabilities["elicitation"] = json!({});
        }
        Self {
            revision,
            capabilities,
            overrides: Overrides::default(),
            request_count: 0,
            handles_only_ping: false,
            pending_requests: Vec::new(),
            tasks: ImmediateTasks::default(),
            defers_task_requests: false,
        }
    }

    /// Returns a client that declares no capabilities and handles only `ping`.
    pub fn without_capabilities(revision: Revision) -> Self {
        Self {
            capabilities: json!({}),
            handles_only_ping: true,
            ..Self::new(revision)
        }
    }

    /// Changes the revision of later messages. The capabilities stay as they were declared.
    pub fn set_revision(&mut self, revision: Revision) {
        self.revision = revision;
    }

    /// The capabilities that the client currently declares.
    pub fn capabilities(&self) -> &Value {
        self.overrides
            .capabilities
            .as_ref()
            .unwrap_or(&self.capabilities)
    }

    /// Adds the extension `id` to the default capabilities.
    pub fn declare_extension(&mut self, id: &str) {
        self.capabilities["extensions"][id] = json!({});
    }

    /// Copies the capabilities of `previous`, and its override of them, for a reconnection.
    pub fn inherit_capabilities(&mut self, previous: &Self) {
        self.capabilities.clone_from(&previous.capabilities);
        self.overrides
            .capabilities
            .clone_from(&previous.overrides.capabilities);
    }

    /// Declares `capabilities`, or the defaults if it is `None`. Returns the previous override.
    pub fn replace_capability_override(&mut self, capabilities: Option<Value>) -> Option<Value> {
        std::mem::replace(&mut self.overrides.capabilities, capabilities)
    }

    /// Responds with `result` to server requests for `method`, or with an error if it is `null`.
    pub fn override_result(&mut self, method: &str, result: Value) {
        self.overrides.results.insert(method.to_owned(), result);
    }

    /// Replaces all results of [`Self::override_result`] with `results`, keyed by method.
    pub fn set_result_overrides(&mut self, results: Map<String, Value>) {
        self.overrides.results = results;
    }

    /// Sets the recorded results for the server requests of one step.
    pub fn set_interleaved_messages(&mut self, messages: Vec<InterleavedMessage>) {
        self.overrides.interleaved_messages = messages;
    }

    /// Restores the default capabilities and responses.
    pub fn clear_overrides(&mut self) {
        self.overrides = Overrides::default();
    }
}
