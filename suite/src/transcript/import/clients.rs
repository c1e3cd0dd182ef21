//! Assigns the HTTP requests to one endpoint to the clients that sent them.

use foldhash::{HashMap, HashSet};
use serde_json::json;

use super::JOINED_LATE;
use super::envelope::Envelope;
use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::jsonrpc::Id;
use crate::protocol::{Revision, header};
use crate::transcript::{ConnectionId, EventKind};

#[derive(Debug, Default)]
pub struct ClientRouter {
    by_session: HashMap<String, ConnectionId>,
    /// The client of the latest handshake. Requests without a session id are attributed to it.
    latest: Option<ConnectionId>,
    /// Stateless clients are indistinguishable, so they count as one until two use the same id
    /// concurrently.
    stateless: Vec<(ConnectionId, HashSet<Id>)>,
}

/// The connection that one exchange belongs to.
#[derive(Debug)]
pub struct Route {
    pub connection: ConnectionId,
    id: Option<Id>,
}

impl ClientRouter {
    /// `open` is called for a new client, with the initial note of its connection.
    pub fn route(
        &mut self,
        request: &HttpRequest,
        open: impl FnOnce(Option<EventKind>) -> ConnectionId,
    ) -> Route {
        let envelope = Envelope::parse_first(&request.body);
        let (session, version) = (
            request.headers.get(header::SESSION),
            request.headers.get(header::VERSION),
        );
        let is_handshake = envelope.method() == "initialize";
        let joined_late_note = || {
            Some(EventKind::Note {
                name: JOINED_LATE.to_owned(),
                value: json!({"session": session, "version": version}),
            })
        };
        let is_stateless = || {
            version
                .and_then(Revision::from_date)
                .is_some_and(Revision::is_stateless)
                || envelope.is_stateless()
        };
        let connection = match session {
            _ if is_handshake => *self.latest.insert(open(None)),
            Some(session) => *self
                .by_session
                .entry(session.to_owned())
                .or_insert_with(|| open(joined_late_note())),
            None if is_stateless() => {
                return self.route_stateless(envelope.id(), || open(joined_late_note()));
            }
            None => *self.latest.get_or_insert_with(|| open(joined_late_note())),
        };
        Route {
            connection,
            id: None,
        }
    }

    pub fn record_head(&mut self, route: &Route, head: &HttpHead) {
        if let Some(session) = head.headers.get(header::SESSION) {
            self.by_session
                .entry(session.to_owned())
                .or_insert(route.connection);
        }
    }

    pub fn record_end(&mut self, route: &Route) {
        let client = self
            .stateless
            .iter_mut()
            .find(|(connection, _)| *connection == route.connection);
        if let (Some((_, pending_ids)), Some(id)) = (client, &route.id) {
            pending_ids.remove(id);
        }
    }

    /// Forgets the clients whose connections are closed. Returns whether any client is left.
    pub(super) fn retain_open(&mut self, is_open: impl Fn(ConnectionId) -> bool) -> bool {
        self.by_session.retain(|_, connection| is_open(*connection));
        self.latest.take_if(|connection| !is_open(*connection));
        self.stateless
            .retain(|(connection, _)| is_open(*connection));
        self.latest.is_some() || !self.by_session.is_empty() || !self.stateless.is_empty()
    }

    fn route_stateless(&mut self, id: Option<Id>, open: impl FnOnce() -> ConnectionId) -> Route {
        let available = self
            .stateless
            .iter_mut()
            .find(|(_, ids)| id.as_ref().is_none_or(|id| !ids.contains(id)));
        let (connection, ids) = match available {
            Some(client) => client,
            None => self.stateless.push_mut((open(), HashSet::default())),
        };
        ids.extend(id.clone());
        Route {
            connection: *connection,
            id,
        }
    }
}

impl From<ConnectionId> for Route {
    fn from(connection: ConnectionId) -> Self {
        Self {
            connection,
            id: None,
        }
    }
}
