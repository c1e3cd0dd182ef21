//! The event stream that an importer writes to.

use foldhash::HashMap;
use serde_json::{Value, json};

use super::{NOT_CAPTURED, SERVER_NAME};
use crate::protocol::Role;
use crate::transcript::{ConnectionId, ConnectionInfo, Event, EventKind};

/// Logs seldom record the end of a session, and the judge holds state for each open one.
const MAX_OPEN_CONNECTIONS: usize = 4096;

/// Assigns connection ids and timestamps.
pub(super) struct Output<'a> {
    sink: &'a mut dyn FnMut(Event),
    at: u64,
    connection_count: u32,
    /// The timestamp of each open connection's latest event.
    last_event_times: HashMap<ConnectionId, u64>,
    /// How many messages the file mentions without their full content.
    pub uncaptured_count: usize,
    /// How many replies were judged against an inferred request.
    pub inferred_count: usize,
    /// Whether a connection was closed for `MAX_OPEN_CONNECTIONS`.
    pub has_evicted: bool,
    /// How many connections began without a handshake after that.
    pub rejoined_count: usize,
}

impl<'a> Output<'a> {
    pub(super) fn new(sink: &'a mut dyn FnMut(Event)) -> Self {
        Self {
            sink,
            at: 0,
            connection_count: 0,
            last_event_times: HashMap::default(),
            uncaptured_count: 0,
            inferred_count: 0,
            has_evicted: false,
            rejoined_count: 0,
        }
    }

    /// `server_name` is empty if the file has none.
    pub(super) fn open(&mut self, opening: ConnectionInfo, server_name: &str) -> ConnectionId {
        self.connection_count += 1;
        let connection = ConnectionId(self.connection_count);
        self.emit(connection, EventKind::Open(opening));
        if !server_name.is_empty() {
            self.emit_note(connection, SERVER_NAME, server_name.into());
        }
        connection
    }

    /// The times in other programs' files are not those of the wire, so only the order is kept.
    pub(super) fn emit(&mut self, connection: ConnectionId, kind: EventKind) {
        self.at += 1;
        match kind {
            EventKind::Close => self.last_event_times.remove(&connection),
            _ => self.last_event_times.insert(connection, self.at),
        };
        (self.sink)(Event {
            at: self.at,
            connection,
            kind,
        });
    }

    pub(super) fn emit_note(&mut self, connection: ConnectionId, name: &str, value: Value) {
        let name = name.to_owned();
        self.emit(connection, EventKind::Note { name, value });
    }

    /// Reports an uncaptured message. `reply_id` is as described for [`NOT_CAPTURED`].
    pub(super) fn emit_gap(
        &mut self,
        connection: ConnectionId,
        from: Role,
        reply_id: Option<Value>,
    ) {
        let mut value = json!({"from": from});
        if let Some(id) = reply_id {
            value["replyId"] = id;
        }
        self.emit_note(connection, NOT_CAPTURED, value);
    }

    pub(super) fn is_open(&self, connection: ConnectionId) -> bool {
        self.last_event_times.contains_key(&connection)
    }

    /// The open connections, least recently used first.
    pub(super) fn list_open(&self) -> Vec<ConnectionId> {
        let mut connections: Vec<_> = self.last_event_times.keys().copied().collect();
        connections.sort_by_cached_key(|connection| self.last_event_times[connection]);
        connections
    }

    /// The connections that the caller must close: over the limit, the least recently used quarter.
    pub(super) fn select_evictions(&mut self) -> Vec<ConnectionId> {
        if self.last_event_times.len() <= MAX_OPEN_CONNECTIONS {
            return Vec::new();
        }
        self.has_evicted = true;
        let mut connections = self.list_open();
        connections.truncate(MAX_OPEN_CONNECTIONS / 4);
        connections
    }

    /// Sentences for the report, on what was not judged.
    pub(super) fn format_notes(&self) -> Vec<String> {
        let notes = [
            (
                self.uncaptured_count,
                "messages not judged (truncated, no body, or a reply without its request)",
            ),
            (
                self.inferred_count,
                "replies judged against an inferred request",
            ),
            (
                self.rejoined_count,
                "sessions judged without their handshake, because too many were open at once",
            ),
        ];
        let notes = notes.into_iter().filter(|(count, _)| *count > 0);
        notes
            .map(|(count, text)| format!("{text}: {count}"))
            .collect()
    }
}
