//! The negotiated state of one connection.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::{Defect, Exchange, TrackedMessage};
use crate::protocol::jsonrpc::{Kind, Message};
use crate::protocol::{Era, Revision, Role, Transport, meta};
use crate::transcript::{ConnectionId, ConnectionInfo, Event, ExchangeId};

#[derive(Debug)]
pub struct Connection {
    pub id: ConnectionId,
    pub opening: ConnectionInfo,
    /// The revision currently in use.
    pub revision: Revision,
    /// The revision that `initialize` negotiated.
    pub negotiated: Option<Revision>,
    /// The client has sent `notifications/initialized`.
    pub initialized: bool,
    /// The start of the connection was not observed, so a missing earlier message is not a
    /// violation.
    pub joined_late: bool,
    /// From `initialize`. A stateless request carries its own.
    pub client_capabilities: Value,
    pub session: Option<Session>,
    /// The client has closed the server's stdin.
    pub input_closed: bool,
    /// The HTTP exchanges that have not ended.
    pub exchanges: HashMap<ExchangeId, Exchange>,
    /// The client's last few messages, oldest first.
    pub recent_inputs: VecDeque<Arc<TrackedMessage>>,
    /// The last few `Stderr` events.
    pub stderr: VecDeque<Arc<Event>>,
    /// The server is known to support the stateless era.
    pub(super) supports_stateless: bool,
    pub(super) tried_stateless: bool,
    pub(super) tried_handshake: bool,
    /// The server has accepted a second `initialize`, or one in a process that started with
    /// stateless requests. Its state is then unspecified.
    pub(super) had_irregular_handshake: bool,
}

#[derive(Clone, Debug)]
pub struct Session {
    pub id: String,
    /// The server accepted a DELETE for it, or has answered 404 to it.
    pub ended: bool,
    /// A request after `initialize` got a result in it.
    pub(super) was_used: bool,
}

const MAX_RECENT_ITEMS: usize = 4;
const IDLE_THRESHOLD_MICROSECONDS: u64 = 200_000;

impl Connection {
    pub fn transport(&self) -> Transport {
        self.opening.transport
    }

    /// What the client declared for a request, in either era.
    pub fn capabilities_for<'a>(&'a self, request: &'a TrackedMessage) -> &'a Value {
        match request.revision.era() {
            Era::Handshake => &self.client_capabilities,
            Era::Stateless => &request.message.params()["_meta"][meta::CLIENT_CAPABILITIES],
        }
    }

    /// Whether the harness is the client, as opposed to a passive observer.
    pub fn is_harness_client(&self) -> bool {
        self.opening.revision.is_some()
    }

    /// The event of the client's latest message.
    pub fn last_input(&self) -> Option<&Arc<Event>> {
        self.recent_inputs.back().map(|input| &input.event)
    }

    /// Whether the client has sent nothing for `IDLE_THRESHOLD_MICROSECONDS` before `now` (in
    /// microseconds).
    pub fn is_idle(&self, now: u64) -> bool {
        self.recent_inputs
            .back()
            .is_none_or(|input| now.saturating_sub(input.event.at) > IDLE_THRESHOLD_MICROSECONDS)
    }

    /// Whether a stdio process has received both eras, so that its unsolicited messages may be of
    /// either.
    pub fn mixes_eras(&self) -> bool {
        self.transport() == Transport::Stdio
            && self.tried_handshake
            && self.tried_stateless
            && self.supports_stateless
    }

    pub(super) fn new(id: ConnectionId, opening: ConnectionInfo) -> Self {
        Self {
            id,
            revision: opening.revision.unwrap_or(Era::Handshake.newest()),
            supports_stateless: opening.revision.is_some_and(Revision::is_stateless),
            opening,
            negotiated: None,
            initialized: false,
            joined_late: false,
            client_capabilities: Value::Null,
            session: None,
            input_closed: false,
            exchanges: HashMap::default(),
            recent_inputs: VecDeque::new(),
            stderr: VecDeque::new(),
            tried_stateless: false,
            tried_handshake: false,
            had_irregular_handshake: false,
        }
    }

    /// Returns the revision under which `call` from the client is interpreted.
    pub(super) fn resolve_revision(&self, call: &Message) -> Revision {
        let resolve_in_era = |version: &Value, era: Era| {
            let known = version.as_str().and_then(Revision::from_date);
            known
                .filter(|known| known.era() == era)
                .unwrap_or(era.newest())
        };
        match call.meta(meta::PROTOCOL_VERSION) {
            Some(version) => resolve_in_era(version, Era::Stateless),
            None if call.method() == "initialize" => {
                resolve_in_era(&call.params()["protocolVersion"], Era::Handshake)
            }
            None if call.kind == Kind::Request => self.negotiated.unwrap_or(self.revision),
            None => self.revision,
        }
    }

    pub(super) fn record_input(&mut self, tracked: &Arc<TrackedMessage>) {
        push_bounded(&mut self.recent_inputs, tracked.clone());
        match (tracked.kind(), tracked.message.method()) {
            (Kind::Request, method) => {
                let stateless = tracked.message.meta(meta::PROTOCOL_VERSION).is_some();
                self.tried_stateless |= stateless;
                self.tried_handshake |=
                    !stateless && !tracked.defects.iter().any(Defect::obscures_id);
                if method == "initialize" && self.negotiated.is_none() {
                    self.client_capabilities = tracked.message.params()["capabilities"].clone();
                }
                if method != "initialize" || self.opening.revision.is_none() {
                    self.revision = tracked.revision;
                }
            }
            (Kind::Notification, method) => {
                self.initialized |= method == "notifications/initialized";
                // The specification does not say which era a server must choose if the first
                // message is a notification.
                self.tried_handshake |= self.is_harness_client() && !self.tried_stateless;
            }
            _ => {}
        }
    }

    pub(super) fn record_result(&mut self, reply: &TrackedMessage, call: &TrackedMessage) {
        if reply.from != Role::Server {
            return;
        }
        self.supports_stateless |= reply.revision.is_stateless();
        if call.message.method() == "initialize" && !reply.revision.is_stateless() {
            let is_second = call
                .defects
                .iter()
                .any(|defect| matches!(defect, Defect::SecondInitialize));
            let is_late = self.tried_stateless
                && self.is_harness_client()
                && self.transport() == Transport::Stdio;
            self.had_irregular_handshake = is_second || is_late;
            self.negotiated = Some(reply.revision);
            self.revision = reply.revision;
            self.client_capabilities = call.message.params()["capabilities"].clone();
        }
    }

    /// `note_value` is the value of the `JOINED_LATE` note.
    pub(super) fn mark_joined_late(&mut self, note_value: &Value) {
        self.joined_late = true;
        self.session = note_value["session"].as_str().map(|id| Session {
            id: id.to_owned(),
            ended: false,
            was_used: true,
        });
        self.revision = note_value["version"]
            .as_str()
            .and_then(Revision::from_date)
            .unwrap_or(self.revision);
    }

    pub(super) fn record_stderr(&mut self, event: &Arc<Event>) {
        push_bounded(&mut self.stderr, event.clone());
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, item: T) {
    if queue.len() == MAX_RECENT_ITEMS {
        queue.pop_front();
    }
    queue.push_back(item);
}
