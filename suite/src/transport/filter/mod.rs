//! Filters outgoing bytes, so that only tools that the user permits can run.

mod detection;
mod permissions;

use std::sync::{Arc, Mutex};

use serde::de::IgnoredAny;
use serde_json::Value;

use self::detection::{DetectedCalls, SideEffectKind};
use self::permissions::Permissions;
use crate::protocol::http::HttpRequest;
use crate::protocol::{Payload, Revision, method};
use crate::util::sync::lock;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolPolicy {
    /// Globs for the tools that the user allows, whatever their annotations say.
    pub allow: Vec<String>,
    /// Treats the server as a fixture server, whatever it lists.
    pub fixtures: bool,
    /// Fuzzing makes thousands of calls, so it requires an explicit `openWorldHint: false`.
    pub is_fuzzing: bool,
}

/// Clones share their state.
#[derive(Clone, Debug)]
pub struct ToolCallFilter {
    permissions: Arc<Mutex<Permissions>>,
    allows_all: bool,
}

/// The reason why a message was not sent.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SendError {
    #[error("it could call the tool {0:?}, which needs --allow-tool")]
    Tool(String),
    #[error("it could change the task {0:?}, which this run did not create")]
    Task(String),
    #[error("{0}")]
    Unsendable(String),
}

/// When a request that may have reached the server can be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    /// After a dropped connection, or a 502, 503 or 504.
    Always,
    /// Only after a 502, 503 or 504: it calls a tool that is marked read-only.
    AfterGatewayError,
    /// It may write.
    Never,
}

/// Incomplete JSON from earlier lines, which a parser that reads across lines would continue.
#[derive(Clone, Debug, Default)]
pub struct PartialJson(Vec<u8>);

impl ToolCallFilter {
    pub fn new(policy: ToolPolicy) -> Self {
        Self {
            permissions: Arc::new(Mutex::new(Permissions::new(policy))),
            allows_all: false,
        }
    }

    /// A filter that permits everything, for proxying a host's own traffic.
    pub fn allow_all() -> Self {
        Self {
            allows_all: true,
            ..Self::new(ToolPolicy::default())
        }
    }

    /// Registers a page of `tools/list`. If a tool is listed twice, the stricter annotations apply.
    pub fn register_tools(&self, revision: Revision, tools: &[Value]) {
        let mut permissions = lock(&self.permissions);
        tools
            .iter()
            .for_each(|tool| permissions.register_tool(revision, tool));
    }

    pub fn allows(&self, name: &str) -> bool {
        self.allows_all || lock(&self.permissions).allows(name)
    }

    /// Whether the user explicitly allows the tool `name`, so that its elicitations may be
    /// accepted.
    pub fn allows_by_name(&self, name: &str) -> bool {
        lock(&self.permissions).allows_by_name(name)
    }

    /// Whether any allowed tool could modify state that persists beyond its process.
    pub fn allows_writes(&self) -> bool {
        lock(&self.permissions).allows_writes()
    }

    pub fn fixtures_allowed(&self) -> bool {
        lock(&self.permissions).fixtures_allowed()
    }

    /// The listed tools that may not be called, by name.
    pub fn blocked_tool_names(&self) -> Vec<String> {
        lock(&self.permissions).blocked_tool_names()
    }

    /// The `--allow-tool` globs that match no listed tool.
    pub fn unmatched_globs(&self) -> Vec<String> {
        lock(&self.permissions).unmatched_globs()
    }

    /// Registers a task that this run created, and may therefore cancel or update.
    pub fn register_own_task(&self, id: &str) {
        lock(&self.permissions).register_own_task(id);
    }

    /// Checks whether `bytes` may be sent as a separate line or body.
    pub fn check_bytes(&self, bytes: &[u8]) -> Result<(), SendError> {
        self.check_detected_calls(&DetectedCalls::from_bytes(bytes))
    }

    /// Lets a request through, and says when it may be sent a second time.
    pub fn check_request(&self, request: &HttpRequest) -> Result<Resend, SendError> {
        let reading = DetectedCalls::from_request(request);
        self.check_detected_calls(&reading)?;
        if reading.is_empty() && !has_custom_method(&request.body) {
            return Ok(Resend::Always);
        }
        let permissions = lock(&self.permissions);
        let is_read_only = |(effect, name): &(SideEffectKind, String)| {
            *effect == SideEffectKind::CallTool && permissions.is_read_only(name)
        };
        Ok(
            match !reading.targets.is_empty() && reading.targets.iter().all(is_read_only) {
                false => Resend::Never,
                // A new connection for each call would slow the fuzzer down.
                true if permissions.is_fuzzing() => Resend::Always,
                true => Resend::AfterGatewayError,
            },
        )
    }

    /// Checks `message` and returns its line. The line is parsed only if it continues
    /// `partial_json`.
    pub(super) fn check_message(
        &self,
        message: &Value,
        partial_json: &mut PartialJson,
    ) -> Result<Vec<u8>, SendError> {
        let line = Payload::from(message).0;
        match partial_json.0.is_empty() {
            true => self.check_detected_calls(&DetectedCalls::from_message(message))?,
            false => self.check_lines(&line, partial_json)?,
        }
        Ok(line)
    }

    /// Checks each line alone, and as the continuation of those before it.
    pub(super) fn check_lines(
        &self,
        bytes: &[u8],
        partial_json: &mut PartialJson,
    ) -> Result<(), SendError> {
        let mut pending = partial_json.0.clone();
        for line in bytes.split(|&byte| byte == b'\n') {
            self.check_bytes(line)?;
            if !pending.is_empty() {
                pending.extend_from_slice(line);
                let (complete, rest) = split_values(&pending);
                self.check_bytes(if rest.is_empty() { complete } else { &pending })?;
                pending = rest.to_vec();
            }
            if pending.is_empty() {
                pending = split_values(line).1.to_vec();
            }
        }
        partial_json.0 = pending;
        Ok(())
    }

    fn check_detected_calls(&self, detected: &DetectedCalls) -> Result<(), SendError> {
        if self.allows_all || detected.is_empty() {
            return Ok(());
        }
        let permissions = lock(&self.permissions);
        let blocked = detected.targets.iter().find(|(effect, name)| match effect {
            SideEffectKind::CallTool => !name.is_empty() && !permissions.allows(name),
            SideEffectKind::ChangeTask => !name.is_empty() && !permissions.may_change_task(name),
        });
        match blocked {
            Some((SideEffectKind::CallTool, name)) => Err(SendError::Tool(name.clone())),
            Some((SideEffectKind::ChangeTask, id)) => Err(SendError::Task(id.clone())),
            None => match detected
                .candidate_names
                .iter()
                .find(|word| permissions.is_blocked(word))
            {
                Some(name) => Err(SendError::Tool(name.clone())),
                None => Ok(()),
            },
        }
    }
}

/// Whether the body names a method that neither MCP nor we define, and whose effect is unknown.
fn has_custom_method(body: &[u8]) -> bool {
    #[derive(serde::Deserialize)]
    struct Call {
        method: String,
    }
    serde_json::from_slice(body).is_ok_and(|Call { method }| {
        method::find_in_any_revision(&method).is_none() && !method.contains(method::RESERVED_PREFIX)
    })
}

/// Splits `bytes` into its leading complete JSON values and the incomplete value that follows, if
/// any.
fn split_values(bytes: &[u8]) -> (&[u8], &[u8]) {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter::<IgnoredAny>();
    let error = values.find_map(Result::err);
    let (complete, rest) = bytes.split_at(values.byte_offset());
    let is_incomplete = error.is_some_and(|error| error.is_eof());
    (complete, if is_incomplete { rest } else { &[] })
}
