//! Assigns the messages of a log to connections, and emits their events.

use std::collections::BTreeMap;

use serde_json::Value;
use serde_json::value::RawValue;

use super::connection_state::ConnectionState;
use super::excerpt::Excerpt;
use super::line::Label;
use super::orphan::infer_request;
use crate::protocol::{Role, Transport};
use crate::transcript::import::envelope::Envelope;
use crate::transcript::import::{JOINED_LATE, Output};
use crate::transcript::{ConnectionId, ConnectionInfo, EventKind, TestedRoles};

pub(super) struct Router<'a, 'b> {
    output: &'a mut Output<'b>,
    /// By the name that the log has for each.
    conversations: BTreeMap<String, ConnectionState>,
}

impl<'a, 'b> Router<'a, 'b> {
    pub(super) fn new(output: &'a mut Output<'b>) -> Self {
        Self {
            output,
            conversations: BTreeMap::new(),
        }
    }

    /// `bytes` is one message or an array of them, and `messages` has their envelopes.
    pub(super) fn add(&mut self, bytes: &[u8], messages: &[Envelope<'_>], label: &Label) {
        let first = messages.first().copied().unwrap_or_default();
        // A batch has calls or replies, so an array with both is a list of messages.
        if messages
            .iter()
            .any(|other| other.is_call() != first.is_call())
            && label.sender.is_none()
            && let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(bytes)
        {
            for (item, message) in items.iter().zip(messages) {
                self.add(item.get().as_bytes(), &[*message], label);
            }
            return;
        }
        self.open_if_new(&first, label);
        let Some(conversation) = self.conversations.get_mut(&label.connection) else {
            return self.add_orphan(bytes, &first, label);
        };
        let from = conversation.infer_sender(&first, label);
        let orphan_count = messages
            .iter()
            .filter(|message| !conversation.track_message(message, from))
            .count();
        let connection = conversation.connection;
        match orphan_count {
            0 => self.emit_line(connection, from, bytes.to_vec()),
            _ => self.output.uncaptured_count += orphan_count,
        }
    }

    pub(super) fn add_excerpt(&mut self, excerpt: &Excerpt, label: &Label) {
        self.output.uncaptured_count += 1;
        if let Some(conversation) = self.conversations.get_mut(&label.connection) {
            emit_excerpt(self.output, conversation, excerpt, label.sender);
        }
    }

    /// For a message from the server of which nothing is known.
    pub(super) fn add_lost_reply(&mut self, label: &Label) {
        if let Some(conversation) = self.conversations.get(&label.connection) {
            let connection = conversation.connection;
            (self.output).emit_gap(connection, Role::Server, Some(Value::Null));
        }
    }

    /// For an unreadable line, which may have held any message of any connection.
    pub(super) fn add_lost_message(&mut self) {
        for conversation in self.conversations.values_mut() {
            emit_excerpt(self.output, conversation, &Excerpt::default(), None);
        }
    }

    pub(super) fn add_stderr(&mut self, text: &[u8], label: &Label) {
        if let Some(conversation) = self.conversations.get(&label.connection) {
            let text = String::from_utf8_lossy(text).into_owned();
            (self.output).emit(conversation.connection, EventKind::Stderr { text });
        }
    }

    pub(super) fn add_invalid_stdout(&mut self, line: Vec<u8>, label: &Label) {
        match self.conversations.get(&label.connection) {
            Some(conversation) => self.emit_line(conversation.connection, Role::Server, line),
            None => self.emit_fragment([(Role::Server, line)], label),
        }
    }

    /// An exit that is not known to be a crash counts only with a request open.
    pub(super) fn add_exit(&mut self, code: Option<i32>, is_crash: bool, label: &Label) {
        if let Some(conversation) = self.conversations.get(&label.connection)
            && (is_crash || conversation.awaits_server())
        {
            let exit = EventKind::Exit { code, signal: None };
            self.output.emit(conversation.connection, exit);
        }
        self.close(label);
    }

    pub(super) fn close(&mut self, label: &Label) {
        if let Some(conversation) = self.conversations.remove(&label.connection) {
            self.output.emit(conversation.connection, EventKind::Close);
        }
    }

    pub(super) fn close_all(&mut self) {
        for conversation in std::mem::take(&mut self.conversations).into_values() {
            self.output.emit(conversation.connection, EventKind::Close);
        }
    }

    /// A connection begins with a call. A host that restarts its server goes on in the same log.
    fn open_if_new(&mut self, first: &Envelope<'_>, label: &Label) {
        let method = first.method();
        let is_handshake = method == "initialize";
        let is_opener = is_handshake || method == "server/discover";
        match self.conversations.get_mut(&label.connection) {
            Some(known) if !(known.has_handshake && is_opener) => {
                return known.has_handshake |= is_handshake;
            }
            Some(_) => self.close(label),
            None if !first.is_call() => return,
            None => self.evict_idle(),
        }
        // The client of an evicted session must not be blamed for a missing handshake.
        let may_be_evicted = self.output.has_evicted && !is_opener && !first.is_stateless();
        self.output.rejoined_count += usize::from(may_be_evicted);
        let tested = match may_be_evicted {
            true => TestedRoles::Server,
            false => TestedRoles::Both,
        };
        let connection = self.open(tested, !is_opener, label);
        let mut conversation = ConnectionState::new(connection, first.id().filter(|_| !is_opener));
        conversation.has_handshake = is_handshake;
        self.conversations
            .insert(label.connection.clone(), conversation);
    }

    fn open(&mut self, tested: TestedRoles, is_late: bool, label: &Label) -> ConnectionId {
        let opening = ConnectionInfo {
            tested,
            ..ConnectionInfo::observed(Transport::Stdio, None)
        };
        let connection = self.output.open(opening, &label.connection);
        if is_late {
            self.output.emit_note(connection, JOINED_LATE, Value::Null);
        }
        connection
    }

    fn evict_idle(&mut self) {
        let evicted = self.output.select_evictions();
        for &connection in &evicted {
            self.output.emit(connection, EventKind::Close);
        }
        if !evicted.is_empty() {
            (self.conversations).retain(|_, known| self.output.is_open(known.connection));
        }
    }

    /// For a reply that precedes every call of its connection.
    fn add_orphan(&mut self, bytes: &[u8], reply: &Envelope<'_>, label: &Label) {
        let is_single = bytes.starts_with(b"{") && label.sender != Some(Role::Client);
        match infer_request(reply).filter(|_| is_single) {
            Some(request) => {
                self.output.inferred_count += 1;
                let request = (Role::Client, request.to_string().into_bytes());
                self.emit_fragment([request, (Role::Server, bytes.to_vec())], label);
            }
            None => self.output.uncaptured_count += 1,
        }
    }

    /// Emits `lines` as a connection of their own, on which only the server is judged.
    fn emit_fragment(&mut self, lines: impl IntoIterator<Item = (Role, Vec<u8>)>, label: &Label) {
        let connection = self.open(TestedRoles::Server, true, label);
        for (from, line) in lines {
            self.emit_line(connection, from, line);
        }
        self.output.emit(connection, EventKind::Close);
    }

    fn emit_line(&mut self, connection: ConnectionId, from: Role, line: Vec<u8>) {
        let data = line.into();
        self.output.emit(connection, EventKind::Line { from, data });
    }
}

/// With no `sender`, the message counts as uncaptured for both sides.
fn emit_excerpt(
    output: &mut Output<'_>,
    conversation: &mut ConnectionState,
    excerpt: &Excerpt,
    sender: Option<Role>,
) {
    for from in [Role::Client, Role::Server] {
        if sender.is_none_or(|sender| sender == from) {
            conversation.follow_excerpt(excerpt, from);
            let reply_id = excerpt.may_be_reply().then(|| excerpt.id.clone());
            output.emit_gap(conversation.connection, from, reply_id);
        }
    }
}
