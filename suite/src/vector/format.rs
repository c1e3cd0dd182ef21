//! The file format of server vectors.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::common_fields::with_common_fields;
use super::{InterleavedMessage, Recorded};
use crate::protocol::{Payload, Revision, Revisions, Transport};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct VectorFile {
    /// For editors.
    #[serde(rename = "$schema", default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    pub format: u32,
    pub vectors: Vec<Vector>,
}

with_common_fields! {
    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct Vector {
        #[serde(default, skip_serializing_if = "is_default")]
        pub needs: Needs,
        /// The vector runs once for each combination of these variables' values.
        #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
        pub each: BTreeMap<String, Values>,
        /// A pattern that the variables must match.
        #[serde(rename = "where", default, skip_serializing_if = "Option::is_none")]
        pub filter: Option<Value>,
        /// The most combinations to run.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub limit: Option<usize>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub connection: Start,
        /// It changes nothing that other connections see, so it may be played beside other vectors that
        /// call its `tool`.
        #[serde(default, skip_serializing_if = "is_default")]
        pub overlaps: bool,
        /// What the client declares, in place of sampling, elicitation and roots.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub capabilities: Option<Value>,
        /// By method, the result to give when the server asks for something.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        pub answers: Map<String, Value>,
        /// Marks a recording.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub recorded: Option<Recorded>,
        pub steps: Vec<Step>,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(extend("pattern" = "^(handshake|stateless|[0-9]{4}-[0-9]{2}-[0-9]{2})$"))]
pub struct Scope(pub Revisions);

/// What the server must offer for the vector to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Needs {
    /// JSON Pointers into the server's capabilities.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,
    /// Listed, and allowed to be called.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tools: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub prompts: Vec<String>,
    /// URIs or URI templates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a list of values, or a source such as \"tools\", \"resources\" or \"prompts\""
)]
pub enum Values {
    From(Source),
    Listed(Vec<Value>),
}

/// Values taken from what the server offers.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// Each tool that may be called: `name`, `arguments`, `fullArguments`, `definition`.
    Tools,
    /// Each such tool with arguments that are invalid in one way: `name`, `arguments`.
    BadArguments,
    /// Each such tool that may run as a task, with the server's `tasks` capability too.
    TaskTools,
    /// `uri`.
    Resources,
    /// `uriTemplate`, and a `uri` that it stands for.
    Templates,
    /// A `uri` that the server does not have.
    MissingResources,
    /// `name`, `arguments`, `fullArguments`.
    Prompts,
    /// Each prompt with one required argument left out: `name`, `arguments`.
    IncompletePrompts,
    /// Each argument of a prompt or template: `ref`, `argument`.
    Completions,
    /// Those that are the only one needed, for a template with the text `before` and `after` it.
    SoleArguments,
    /// Each list that the server declares: `method`.
    Lists,
    /// A valid request for each method that the server declares: `method`, `params`.
    Calls,
    /// Those requests, each with one member missing or of the wrong type.
    BadCalls,
    /// A request for each method whose capability the server does not declare.
    UndeclaredCalls,
    /// Each use of `Mcp-Name` or an `Mcp-Param` header: `call`, `header`, `value`, `base64`.
    Mirrors,
    /// Each of the `supportedVersions` of `server/discover`.
    Versions,
}

/// The connection that a vector starts on.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Start {
    /// One that other vectors use before and after.
    #[default]
    Shared,
    /// One that other vectors may have used, and that none uses after.
    Last,
    /// A new one, after the handshake.
    Fresh,
    /// A new one on which nothing has been sent.
    Bare,
}

/// One action, with what to expect of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub struct Step {
    /// Send a request. `jsonrpc`, `id` and the era's `_meta` are filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Value>,
    /// Send a notification. `jsonrpc` is filled in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Value>,
    /// Send this JSON with nothing filled in.
    #[serde(
        skip_serializing_if = "Option::is_none",
        deserialize_with = "deserialize_nullable"
    )]
    pub message: Option<Value>,
    /// Send these bytes as one line or body.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw: Option<Payload>,
    /// Send an HTTP request that has no body, and wait for its head.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http: Option<HttpCall>,
    /// Wait for the answer to the step of this name.
    #[serde(rename = "await", skip_serializing_if = "Option::is_none")]
    pub await_step: Option<String>,
    /// Cancel the step of this name, in the way of the era and transport.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancel: Option<String>,
    /// Close the HTTP response of the step of this name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disconnect: Option<String>,
    /// Wait for a request or notification that matches this pattern.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receive: Option<Value>,
    /// Follow the task with this id until it ends, giving it the input that it asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll: Option<Value>,
    /// Only listen, for this many milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<u64>,
    /// Go on with a new connection: `fresh` or `bare`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reconnect: Option<Start>,
    /// Read every list that the server declares, to its last page.
    #[serde(skip_serializing_if = "is_default")]
    pub inventory: bool,
    /// Close the server's stdin and wait for it to exit.
    #[serde(skip_serializing_if = "is_default")]
    pub shutdown: bool,

    /// Names the step and goes on without waiting. The name is then a variable with its `id`.
    #[serde(rename = "as", skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// For `request`: `_meta` keys to set or, with `null`, to leave out. `false` leaves out `_meta`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub meta: Option<Value>,
    /// HTTP headers to set or, with `null`, to leave out.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, Option<String>>,
    /// What the server sent while it worked on the request, with the results to give it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub meanwhile: Vec<InterleavedMessage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<Expected>,
    /// The check that `expect` or `receive` counts for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// Variables to set, each from a JSON Pointer into the answer.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub capture: BTreeMap<String, String>,
    /// `false` takes `input_required` as the answer, where we would retry with the input.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<bool>,
    /// For `receive`: go on when no such message comes.
    #[serde(skip_serializing_if = "is_default")]
    pub optional: bool,
    /// For `receive` and `await`: how many milliseconds to wait, in place of the timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<u64>,
    /// For `reconnect`: what the client declares in the new handshake.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Repeat>,
    /// A pattern for the variables. The step is left out unless they match.
    #[serde(rename = "if", skip_serializing_if = "Option::is_none")]
    pub condition: Option<Value>,
}

/// One pattern for the answer, `"silence"`, or a list of those that are legal.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Expected {
    AnyOf(Vec<Value>),
    One(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum HttpCall {
    Get,
    Delete,
}

/// Sends a request again until its answer matches. The vector ends if it never does.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    pub until: Value,
    pub times: u32,
    /// Milliseconds between tries.
    #[serde(default)]
    pub every: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Action<'a> {
    Request(&'a Value),
    Notify(&'a Value),
    Message(&'a Value),
    Raw(&'a Payload),
    Http(HttpCall),
    Await(&'a str),
    Cancel(&'a str),
    Disconnect(&'a str),
    Receive(&'a Value),
    Poll(&'a Value),
    Pause(u64),
    Reconnect(Start),
    Inventory,
    Shutdown,
}

impl VectorFile {
    pub const FORMAT: u32 = 1;

    pub fn new(vectors: Vec<Vector>) -> Self {
        Self {
            schema: None,
            format: Self::FORMAT,
            vectors,
        }
    }
}

impl Vector {
    /// The handshake fixes a session's capabilities, so a vector with its own `capabilities` needs
    /// a new session.
    pub fn connection_for(&self, revision: Revision) -> Start {
        match self.capabilities.is_some() && !revision.is_stateless() {
            true => self.connection.max(Start::Fresh),
            false => self.connection,
        }
    }

    /// The checks that it names, for itself or for a step.
    pub fn named_checks(&self) -> impl Iterator<Item = &str> {
        self.checks
            .iter()
            .chain(self.steps.iter().filter_map(|step| step.check.as_ref()))
            .map(String::as_str)
    }
}

impl Step {
    /// The tool that it calls, if it is a call to one.
    pub fn tool(&self) -> Option<&str> {
        let request = self
            .request
            .as_ref()
            .filter(|request| request["method"] == "tools/call")?;
        request["params"]["name"].as_str()
    }

    /// Returns `None` unless the step has exactly one action.
    pub fn action(&self) -> Option<Action<'_>> {
        let mut actions = [
            self.request.as_ref().map(Action::Request),
            self.notify.as_ref().map(Action::Notify),
            self.message.as_ref().map(Action::Message),
            self.raw.as_ref().map(Action::Raw),
            self.http.map(Action::Http),
            self.await_step.as_deref().map(Action::Await),
            self.cancel.as_deref().map(Action::Cancel),
            self.disconnect.as_deref().map(Action::Disconnect),
            self.receive.as_ref().map(Action::Receive),
            self.poll.as_ref().map(Action::Poll),
            self.pause.map(Action::Pause),
            self.reconnect.map(Action::Reconnect),
            self.inventory.then_some(Action::Inventory),
            self.shutdown.then_some(Action::Shutdown),
        ]
        .into_iter()
        .flatten();
        actions.next().filter(|_| actions.next().is_none())
    }
}

impl Expected {
    pub fn patterns(&self) -> &[Value] {
        match self {
            Self::AnyOf(patterns) => patterns,
            Self::One(pattern) => std::slice::from_ref(pattern),
        }
    }
}

impl From<Revision> for Scope {
    fn from(revision: Revision) -> Self {
        Self(Revisions::only(revision))
    }
}

impl TryFrom<String> for Scope {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        match name.as_str() {
            "handshake" => Ok(Self(Revisions::HANDSHAKE)),
            "stateless" => Ok(Self(Revisions::STATELESS)),
            date => date
                .parse::<Revision>()
                .map(Self::from)
                .map_err(|error| format!("{error}, \"handshake\" and \"stateless\"")),
        }
    }
}

impl From<Scope> for String {
    fn from(scope: Scope) -> Self {
        match scope.0 {
            Revisions::HANDSHAKE => "handshake".to_owned(),
            revisions => revisions.to_string(),
        }
    }
}

/// Deserializes `null` as `Some(Value::Null)`, since it is a message like any other.
fn deserialize_nullable<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Value>, D::Error> {
    Value::deserialize(deserializer).map(Some)
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
