//! The file format of client vectors.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::judge::Check;
use crate::judge::rules::client;
use crate::judge::rules::client::launch::Expect;
use crate::protocol::{Payload, Revision, Role, Transport};
use crate::vector::common_fields::with_common_fields;
use crate::vector::format::is_default;
use crate::vector::{Scope, VectorFile};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClientFile {
    /// For editors.
    #[serde(rename = "$schema", default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    pub format: u32,
    pub role: Role,
    pub vectors: Vec<ClientVector>,
}

with_common_fields! {
    /// One launch of a client.
    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    pub struct ClientVector {
        /// It tests nothing that depends on the revision, so the newest under test is enough.
        #[serde(default, skip_serializing_if = "is_default")]
        pub once: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub needs: Option<Need>,
        /// For `MCP_CONFORMANCE_SCENARIO`. By default `tools_call`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub scenario: Option<String>,
        /// For `MCP_CONFORMANCE_CONTEXT`.
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        pub context: Map<String, Value>,
        #[serde(default, skip_serializing_if = "is_default")]
        pub server: MockServerConfig,
        /// Legal ways to deliver every reply, each of which the client must accept.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub forms: Vec<Form>,
        /// The first reply that matches a request answers it. Any other request gets the default
        /// response.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub replies: Vec<Reply>,
        /// What holds from the start of the launch.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub expect: Vec<Expect>,
    }
}

/// What earlier launches must have shown for the vector to be launched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Need {
    /// The client reports its operations, and so may follow steps.
    Report,
    NoReport,
    /// It goes straight to `initialize`.
    NoProbe,
    /// It declares the capability at this JSON Pointer.
    Capability(String),
    /// It used a method in the launch of another vector.
    Request {
        method: String,
        vector: String,
    },
    /// A person drives it, under `--listen`.
    Person,
}

/// How the mock server differs from the default one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
#[schemars(rename = "Persona")]
pub struct MockServerConfig {
    /// Dates or eras. By default the revision under test and all before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub speaks: Vec<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capabilities: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tools: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Vec<Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prompts: Option<Vec<Value>>,
    /// Over HTTP, it has only the HTTP+SSE transport.
    #[serde(skip_serializing_if = "is_default")]
    pub old_transport: bool,
    /// On stdio, it ignores the end of its input and SIGTERM.
    #[serde(skip_serializing_if = "is_default")]
    pub lingers: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Reply {
    /// A pattern for the request, or just its method.
    pub on: Value,
    /// It answers one request, and no more.
    #[serde(default, skip_serializing_if = "is_default")]
    pub once: bool,
    /// Empty for no response.
    pub send: Vec<Action>,
    /// What holds from the first time that it answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub expect: Vec<Expect>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// The default response to the request.
    Usual,
    /// Answer with this result. What the revision adds to every result is filled in, and input
    /// requests that the client did not declare are left out.
    Result(Value),
    Error(Value),
    /// Send a request or notification, if the client declared what it needs. `jsonrpc` is filled
    /// in. The response waits until every request has been answered.
    Call(Value),
    /// Once all earlier requests are answered, send this one about the latest task that the client
    /// has started, if there is one. `taskId` is filled in.
    AboutTask(Value),
    /// Send a request on the stream that the client has opened with GET, if it has, and end that
    /// stream. Only a server that has this among its replies offers one.
    CallOnGet(Value),
    /// Send this JSON with nothing filled in.
    Message(Value),
    /// Send these bytes as one line, event or body.
    Raw(Payload),
    /// Send this notification on the client's subscription.
    Publish(Value),
    /// Wait this many milliseconds.
    Pause(u64),
    /// Wait until the client cancels the request.
    Hold,
    /// Give the HTTP response this status.
    Status(u16),
    /// Break the HTTP stream off with this `retry`, and go on when the client resumes it.
    Disconnect(u64),
    /// Answer 404, to this request and all later ones of its session.
    EndSession,
    /// End the server's process, on stdio, with this code.
    Exit(u8),
}

/// A legal way to deliver replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    /// As an event stream. The forms down to `bom` imply it.
    Sse,
    /// With `charset` in `Content-Type`.
    Charset,
    Comments,
    /// With no `event` field.
    Unnamed,
    /// With `id` and `retry` fields and, where the revision has it, a priming event.
    EventIds,
    /// With no space after a field's colon.
    NoSpace,
    /// With the data on several lines.
    Multiline,
    /// With fields of unknown names.
    UnknownFields,
    /// Among events of other types than `message`. MCP is silent on those, so failing is a warning.
    UnknownEvents,
    Crlf,
    /// With a carriage return alone at the end of each line.
    Cr,
    /// With a byte order mark at the start.
    Bom,
    /// In pieces that end inside characters and line ends.
    Chunks,
    /// As JSON, with `charset` in `Content-Type`.
    JsonCharset,
    /// From a server that gives no session id.
    NoSession,
    /// With each kind of content that the revision has in a tool's result. No requirement says that a
    /// client supports them all, so failing is a warning.
    AllContent,
    /// With white space, escapes, and members in another order.
    Spelling,
    UnknownMembers,
    /// After notifications that the client should ignore.
    Notifications,
    /// With a result of 256 KiB.
    Large,
    /// With every other reply delayed, so that replies to concurrent requests arrive out of order.
    Reordered,
    /// With error-like text on the server's stderr.
    Stderr,
}

impl ClientFile {
    pub fn new(vectors: Vec<ClientVector>) -> Self {
        Self {
            schema: None,
            format: VectorFile::FORMAT,
            role: Role::Client,
            vectors,
        }
    }
}

impl ClientVector {
    pub const DEFAULT_SCENARIO: &str = "tools_call";

    /// Its own expectations and those of its replies.
    pub fn expectations(&self) -> impl Iterator<Item = &Expect> {
        self.expect
            .iter()
            .chain(self.replies.iter().flat_map(|reply| &reply.expect))
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.replies.iter().flat_map(|reply| &reply.send)
    }

    pub fn may_wait(&self) -> bool {
        self.expectations().any(|expect| expect.may_wait)
    }

    pub fn named_checks(&self) -> impl Iterator<Item = &str> {
        let expected = self
            .expectations()
            .filter_map(|expect| expect.check.as_ref());
        self.checks
            .iter()
            .chain(expected)
            .map(String::as_str)
            .chain(self.forms.iter().map(|form| form.check().id))
    }
}

impl Form {
    /// The forms that the fuzzer combines.
    pub const FUZZED: [Self; 18] = [
        Self::Sse,
        Self::Charset,
        Self::Comments,
        Self::Unnamed,
        Self::EventIds,
        Self::NoSpace,
        Self::Multiline,
        Self::UnknownFields,
        Self::Crlf,
        Self::Cr,
        Self::Bom,
        Self::Chunks,
        Self::Spelling,
        Self::UnknownMembers,
        Self::Notifications,
        Self::Large,
        Self::Reordered,
        Self::Stderr,
    ];

    pub fn is_supported_by(self, transport: Transport) -> bool {
        match self {
            Self::JsonCharset | Self::NoSession => transport == Transport::Http,
            _ => self.check().transports.contains(&transport),
        }
    }

    pub fn check(self) -> &'static Check {
        match self {
            Self::Stderr => &client::STDERR,
            _ if self.is_event_stream_form() => &client::EVENT_STREAM,
            _ => &client::LEGAL_MESSAGES,
        }
    }

    pub fn is_event_stream_form(self) -> bool {
        self as u8 <= Self::Bom as u8
    }

    /// Completes "did not get through replies …".
    pub fn describe(self) -> &'static str {
        match self {
            Self::Sse => "sent as event streams",
            Self::Charset => "whose Content-Type has a charset",
            Self::Comments => "with comment lines in the stream",
            Self::Unnamed => "in events that have no event field",
            Self::EventIds => "in events with id and retry fields",
            Self::NoSpace => "in events with no space after the colon",
            Self::Multiline => "whose data takes several lines",
            Self::UnknownFields => "in events with fields of unknown names",
            Self::UnknownEvents => "among events of another type than message",
            Self::JsonCharset => "of JSON whose Content-Type has a charset",
            Self::NoSession => "from a server that gives no session id",
            Self::AllContent => "with every kind of content block",
            Self::Crlf => "in streams whose lines end with CR LF",
            Self::Cr => "in streams whose lines end with CR alone",
            Self::Bom => "in streams that start with a byte order mark",
            Self::Chunks => "that arrive in pieces",
            Self::Spelling => "with white space, escapes and members in another order",
            Self::UnknownMembers => "with unknown members in their results",
            Self::Notifications => "that follow notifications which it should ignore",
            Self::Large => "of 256 KiB",
            Self::Reordered => "that arrive out of order",
            Self::Stderr => "from a server that writes to stderr",
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(json!(self).as_str().unwrap_or_default())
    }
}
