//! The transcript notes that describe one launch of a client.
//!
//! The events of a launch are contiguous, from [`Note::Launch`] to [`Note::LaunchEnd`]. They span
//! several connections if the client starts several servers.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::protocol::Revision;
use crate::transcript::{Event, EventKind};

/// The control vector in which every response is normal.
pub const PLAIN: &str = "plain";
/// The control vector in which the client's call gets an error.
pub const REFUSAL: &str = "refusal";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "name", content = "value", rename_all = "kebab-case")]
pub enum Note {
    /// Follows the opening of every connection of a launch.
    Launch(Launch),
    /// An expectation for the server's next message.
    Expect(Box<Expect>),
    /// A line of the client's optional report.
    Operation(Operation),
    /// The client fetched this path, which appeared only inside a message.
    Fetch(String),
    /// How a stdio server that did not exit voluntarily was ended.
    ServerEnd(ServerEnd),
    LaunchEnd(()),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub vector: String,
    pub revision: Revision,
    /// Whether the client was given the same instructions as in the `PLAIN` launch.
    pub comparable: bool,
}

/// The expected reaction of a client to a reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Expect {
    pub client: Reaction,
    /// A pattern for the message, from either side, that ends the wait of `sends` or `never`. If it
    /// does not come the check is skipped. Without it the wait lasts until the client ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Value>,
    /// A client that is still waiting when the run stops it is not reported.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_wait: bool,
    /// Doing otherwise is only a warning, although the check can fail.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub warn: bool,
    /// It holds only if the client has used this method before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<String>,
    /// Tells the findings of the check apart. By default the vector's name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// What a client that does otherwise has done wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub otherwise: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Reaction {
    /// It goes on as it does after a plain reply.
    Accepts,
    /// It takes the reply for a failure.
    Rejects,
    /// It neither crashes nor hangs.
    Survives,
    /// It exits with 0.
    Finishes,
    /// It sends a message that matches this pattern.
    Sends(Value),
    /// It sends none that does.
    Never(Value),
}

/// The result of one operation, as the client reported it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub method: String,
    pub ok: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ServerEnd {
    Signalled,
    Killed,
    /// It outlived the client.
    LeftRunning,
}

impl Note {
    pub fn from_event(event: &Event) -> Option<Self> {
        let EventKind::Note { name, value } = &event.kind else {
            return None;
        };
        serde_json::from_value(json!({"name": name, "value": value})).ok()
    }
}

impl From<Note> for EventKind {
    fn from(note: Note) -> Self {
        let mut tagged = json!(note);
        Self::Note {
            name: tagged["name"].as_str().unwrap_or_default().to_owned(),
            value: tagged["value"].take(),
        }
    }
}

impl Expect {
    pub fn new(client: Reaction, check: &str) -> Self {
        Self {
            client,
            by: None,
            may_wait: false,
            warn: false,
            after: None,
            check: Some(check.to_owned()),
            cause: None,
            otherwise: None,
        }
    }
}

impl Operation {
    /// Parses a `line` of the client's standard output. `None` if it is not part of a report.
    pub fn from_line(line: &[u8]) -> Option<Self> {
        let report: Value = serde_json::from_slice(line).ok()?;
        serde_json::from_value(Some(report).filter(|report| report["mcpProctor"] == 1)?).ok()
    }
}

/// Whether `event` marks a launch by the harness, in which case all of the client's traffic was
/// observed.
pub(super) fn is_launch(event: &Event) -> bool {
    matches!(Note::from_event(event), Some(Note::Launch(_)))
}
