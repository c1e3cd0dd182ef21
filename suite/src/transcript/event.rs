//! The events of a transcript.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Payload, Revision, Role, Transport};

/// On stdio a connection is one process. Over HTTP it is one client, with at most one session.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ConnectionId(pub u32);

/// One HTTP request and its response, numbered within a connection.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ExchangeId(pub u32);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Microseconds since the run began.
    pub at: u64,
    pub connection: ConnectionId,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum EventKind {
    /// The first event of every connection.
    Open(ConnectionInfo),
    /// A line on stdio, without its line feed.
    Line {
        from: Role,
        data: Payload,
    },
    /// Bytes on stdio that no line feed ever followed.
    Unterminated {
        from: Role,
        data: Payload,
    },
    /// One side closed its end of stdio.
    Eof {
        from: Role,
    },
    HttpRequest {
        exchange: ExchangeId,
        #[serde(flatten)]
        request: HttpRequest,
    },
    HttpHead {
        exchange: ExchangeId,
        #[serde(flatten)]
        head: HttpHead,
    },
    /// The complete body of a response that is not an event stream. An empty body is omitted.
    HttpBody {
        exchange: ExchangeId,
        data: Payload,
    },
    Sse {
        exchange: ExchangeId,
        #[serde(flatten)]
        block: SseEvent,
    },
    /// The last event of every exchange. If `by` is the client, it stopped reading the response.
    HttpEnd {
        exchange: ExchangeId,
        by: Role,
        /// The error that aborted the exchange, if any.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        error: Option<String>,
    },
    Stderr {
        text: String,
    },
    /// The target's process exited without being stopped by the harness.
    Exit {
        code: Option<i32>,
        signal: Option<i32>,
    },
    /// A sentinel request was answered and the grace period has elapsed, so earlier messages
    /// without a response will get none.
    Quiet,
    /// The harness timed out waiting for all pending responses of the target.
    Timeout {
        waited_ms: u64,
    },
    /// A harness limit was reached. Pending requests are not judged.
    Limit {
        what: String,
    },
    /// The response that a vector expects to the next message of the harness.
    Expect(Expectation),
    /// A request or notification that a vector has waited for, and that should have arrived by now.
    ExpectMessage(Expectation),
    /// Why a check could not be exercised.
    Skip {
        check: String,
        reason: String,
    },
    /// A fact about the test that is not on the wire, for the rule that handles `name`.
    Note {
        name: String,
        value: Value,
    },
    /// The last event of every connection.
    Close,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConnectionInfo {
    pub transport: Transport,
    pub tested: TestedRoles,
    /// The revision under test, by which results are grouped. `None` for passively observed
    /// traffic, where it is derived from the messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The URL of the MCP endpoint, where the connection also carries other HTTP traffic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// Whether the server is on another machine.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub remote: bool,
}

/// The roles that are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TestedRoles {
    Client,
    Server,
    Both,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Expectation {
    pub check: String,
    pub cause: String,
    /// Patterns for the valid responses.
    pub any_of: Vec<Value>,
    /// If true, an `input_required` result is not the final response: the request will be retried
    /// with input.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub after_input: bool,
}

impl ConnectionInfo {
    /// For traffic between two other programs.
    pub fn observed(transport: Transport, url: Option<&url::Url>) -> Self {
        Self {
            transport,
            tested: TestedRoles::Both,
            revision: None,
            endpoint: None,
            remote: url.is_some_and(|url| !crate::protocol::http::is_loopback(url)),
        }
    }
}

impl TestedRoles {
    pub fn includes(self, role: Role) -> bool {
        matches!(
            (self, role),
            (Self::Both, _) | (Self::Client, Role::Client) | (Self::Server, Role::Server)
        )
    }
}

impl EventKind {
    /// Estimates the memory use of the event in bytes.
    pub fn estimate_size(&self) -> usize {
        let payload_bytes = match self {
            Self::Line { data, .. } | Self::HttpBody { data, .. } => data.len(),
            Self::Sse { block, .. } => {
                let fields = [&block.name, &block.id].into_iter().flatten();
                let data = block.data.as_ref().map_or(0, |data| data.len());
                fields.map(String::len).sum::<usize>() + data
            }
            _ => 0,
        };
        size_of::<Event>() + payload_bytes
    }
}
