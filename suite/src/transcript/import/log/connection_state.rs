//! Tracks one connection of a log, to infer the sender of each message.

use foldhash::{HashMap, HashSet};

use super::excerpt::{Excerpt, ExcerptKind};
use super::line::Label;
use crate::protocol::jsonrpc::Id;
use crate::protocol::method::METHODS;
use crate::protocol::{Revisions, Role};
use crate::transcript::ConnectionId;
use crate::transcript::import::envelope::Envelope;

pub(super) struct ConnectionState {
    pub connection: ConnectionId,
    pub has_handshake: bool,
    /// The number of responses that may belong to requests on unreadable lines.
    pub lost_request_count: usize,
    /// The senders and ids of open requests whose content the log lacks.
    uncaptured_requests: HashSet<(usize, Id)>,
    /// The id of the first request, if the log began after the connection did.
    first_request_id: Option<Id>,
    peers: [PeerState; 2],
    /// The sender inferred for each of the log's direction labels.
    directions: HashMap<String, Role>,
    request_count: u64,
}

#[derive(Default)]
struct PeerState {
    /// Each pending request's sequence number and progress token.
    pending_requests: HashMap<Id, (u64, Option<Id>)>,
    last_id: Option<Id>,
}

/// Bounds memory use on a log whose responses are missing.
const MAX_TRACKED_ENTRIES: usize = 4096;

impl ConnectionState {
    pub(super) fn new(connection: ConnectionId, first_request_id: Option<Id>) -> Self {
        Self {
            connection,
            has_handshake: false,
            lost_request_count: 0,
            uncaptured_requests: HashSet::default(),
            first_request_id,
            peers: Default::default(),
            directions: HashMap::default(),
            request_count: 0,
        }
    }

    pub(super) fn awaits_server(&self) -> bool {
        !self.peer(Role::Client).pending_requests.is_empty()
    }

    pub(super) fn infer_sender(&mut self, message: &Envelope<'_>, label: &Label) -> Role {
        if let Some(sender) = label
            .sender
            .or_else(|| self.directions.get(&label.direction).copied())
        {
            return sender;
        }
        let Some(sender) = self.determine_sender(message) else {
            return self.guess_sender(message);
        };
        if !label.direction.is_empty() && self.directions.len() < MAX_TRACKED_ENTRIES {
            self.directions.insert(label.direction.clone(), sender);
        }
        sender
    }

    /// Records `message`. Returns `false` for a response to a request that is missing from the log.
    pub(super) fn track_message(&mut self, message: &Envelope<'_>, sender: Role) -> bool {
        let Some(id) = message.id() else { return true };
        if !message.is_call() {
            let requester = sender.other() as usize;
            if self.peers[requester].pending_requests.remove(&id).is_some() {
                return true;
            }
            return !self.attribute_to_missing_request(requester, id);
        }
        self.request_count += 1;
        let peer = &mut self.peers[sender as usize];
        if peer.pending_requests.len() == MAX_TRACKED_ENTRIES {
            let min_sequence_number = self.request_count - MAX_TRACKED_ENTRIES as u64 / 2;
            peer.pending_requests
                .retain(|_, (sequence_number, _)| *sequence_number >= min_sequence_number);
        }
        peer.pending_requests
            .insert(id.clone(), (self.request_count, message.progress_token()));
        peer.last_id = Some(id);
        true
    }

    /// Takes note of a message from `sender` of which only `excerpt` is known.
    pub(super) fn follow_excerpt(&mut self, excerpt: &Excerpt, sender: Role) {
        match (excerpt.kind, Id::from_value(&excerpt.id)) {
            (ExcerptKind::Reply, Some(id)) => {
                let requester = sender.other() as usize;
                self.peers[requester].pending_requests.remove(&id);
                self.uncaptured_requests.remove(&(requester, id));
            }
            (ExcerptKind::Reply, None) | (ExcerptKind::Notification, _) => {}
            (_, Some(id)) if self.uncaptured_requests.len() < MAX_TRACKED_ENTRIES => {
                self.uncaptured_requests.insert((sender as usize, id));
            }
            _ => self.lost_request_count += 1,
        }
    }

    fn attribute_to_missing_request(&mut self, requester: usize, id: Id) -> bool {
        let is_earlier = matches!((&id, &self.first_request_id), (Id::Integer(id), Some(Id::Integer(first))) if id < first)
            || self.uncaptured_requests.remove(&(requester, id));
        let is_lost = !is_earlier && self.lost_request_count > 0;
        self.lost_request_count -= usize::from(is_lost);
        is_earlier || is_lost
    }

    fn determine_sender(&self, message: &Envelope<'_>) -> Option<Role> {
        if !message.is_call() {
            let id = message.id()?;
            return self
                .find_unique_role(|peer| peer.pending_requests.contains_key(&id))
                .map(Role::other);
        }
        let name = message.method();
        let method = METHODS.iter().find(|method| method.name == name)?;
        match (method.from_client, method.from_server) {
            (_, Revisions::NONE) => Some(Role::Client),
            (Revisions::NONE, _) => Some(Role::Server),
            _ => None,
        }
    }

    fn guess_sender(&self, message: &Envelope<'_>) -> Role {
        let id = message.id();
        let sequence_number = |role| {
            self.peer(role)
                .pending_requests
                .get(id.as_ref()?)
                .map(|(sequence_number, _)| *sequence_number)
        };
        match &*message.method() {
            // If both peers have a pending request with this id, the later one is nested in the
            // earlier one.
            _ if !message.is_call()
                && sequence_number(Role::Server) > sequence_number(Role::Client) =>
            {
                Role::Client
            }
            _ if !message.is_call() => Role::Server,
            "notifications/progress" => {
                let token = message.progress_token();
                self.find_unique_role(|peer| {
                    peer.pending_requests
                        .values()
                        .any(|(_, pending_token)| *pending_token == token)
                })
                .map_or(Role::Server, Role::other)
            }
            "notifications/cancelled" => {
                let cancelled = Id::from_value(&message.params()["requestId"]);
                cancelled
                    .and_then(|id| {
                        self.find_unique_role(|peer| peer.pending_requests.contains_key(&id))
                    })
                    .unwrap_or(Role::Client)
            }
            "notifications/tasks/status" => Role::Server,
            "ping" if !self.continues_client_ids(id.as_ref()) => Role::Server,
            _ => Role::Client,
        }
    }

    fn continues_client_ids(&self, id: Option<&Id>) -> bool {
        match (&self.peer(Role::Client).last_id, id) {
            (Some(Id::Integer(last)), Some(Id::Integer(id))) => id > last,
            (last, id) => last.is_none() || last.as_ref() != id,
        }
    }

    /// Returns the role whose state satisfies `predicate`, if exactly one does.
    fn find_unique_role(&self, predicate: impl Fn(&PeerState) -> bool) -> Option<Role> {
        match self.peers.each_ref().map(predicate) {
            [true, false] => Some(Role::Client),
            [false, true] => Some(Role::Server),
            _ => None,
        }
    }

    fn peer(&self, role: Role) -> &PeerState {
        &self.peers[role as usize]
    }
}
