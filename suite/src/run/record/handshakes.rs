//! Detects observed traffic in which a client never got through to its server.
//!
//! Refusing `initialize` breaks no rule by itself, but such traffic tests nothing and must not pass.

use std::collections::{BTreeMap, HashMap};

use crate::judge::Observation;
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Role, json};
use crate::tracking::{Answer, Outcome, ProtocolEvent};
use crate::transcript::import::SERVER_NAME;
use crate::transcript::{ConnectionId, EventKind, TestedRoles};

const MAX_FAILURES: usize = 10;

#[derive(Debug, Default)]
pub(crate) struct HandshakeMonitor {
    /// The open connections between two other programs.
    connections: HashMap<ConnectionId, ConnectionState>,
    /// By server name, the latest failed handshake that no result has followed.
    failures: BTreeMap<String, String>,
    has_observed_connection: bool,
    has_reply: bool,
}

#[derive(Debug, Default)]
struct ConnectionState {
    server_name: String,
    has_result: bool,
}

impl HandshakeMonitor {
    /// Call this before the judge gets the event.
    pub(crate) fn observe_event(&mut self, connection: ConnectionId, kind: &EventKind) {
        match kind {
            EventKind::Open(opening) if opening.tested == TestedRoles::Both => {
                self.has_observed_connection = true;
                self.connections.entry(connection).or_default();
            }
            EventKind::Note { name, value } if name == SERVER_NAME => {
                if let Some(state) = self.connections.get_mut(&connection) {
                    state.server_name = value.as_str().unwrap_or_default().to_owned();
                }
            }
            EventKind::Close => drop(self.connections.remove(&connection)),
            _ => {}
        }
    }

    pub(crate) fn observe_outcomes(&mut self, connection: ConnectionId, observed: &Observation) {
        for protocol_event in &observed.protocol_events {
            match protocol_event {
                ProtocolEvent::Message(sent) => {
                    self.has_reply |= sent.from == Role::Server && sent.kind() == Kind::Response;
                }
                ProtocolEvent::Outcome(outcome)
                    if outcome.call.from == Role::Client
                        && outcome.call.kind() == Kind::Request =>
                {
                    self.observe_outcome(connection, outcome);
                }
                _ => {}
            }
        }
    }

    /// One sentence for each server whose last handshake failed.
    pub(crate) fn list_failures(&self) -> Vec<String> {
        let failures = self.failures.iter().map(|(name, failure)| {
            let server = match name.is_empty() {
                true => "the server".to_owned(),
                false => json::truncate_preview(name),
            };
            format!("no session with {server} was established: {failure}")
        });
        failures.collect()
    }

    /// Whether there was observed traffic, and no reply of the server in it.
    pub(crate) fn lacks_replies(&self) -> bool {
        self.has_observed_connection && !self.has_reply
    }

    fn observe_outcome(&mut self, connection: ConnectionId, outcome: &Outcome) {
        let Some(state) = self.connections.get_mut(&connection) else {
            return;
        };
        if outcome.result().is_some() {
            state.has_result = true;
            self.failures.remove(&state.server_name);
            return;
        }
        let is_handshake = matches!(outcome.method(), "initialize" | "server/discover");
        let is_refused = matches!(outcome.answer, Answer::Reply(_) | Answer::Ended);
        if is_handshake && is_refused && !state.has_result && self.failures.len() < MAX_FAILURES {
            let failure = format!("{} got {}", outcome.method(), outcome.describe());
            self.failures.insert(state.server_name.clone(), failure);
        }
    }
}
