//! Tracks HTTP exchanges from the request to the end of the response.

use std::sync::Arc;

use serde_json::Value;

use super::{EventProcessor, MAX_RETAINED_EVENTS, Tracker};
use crate::protocol::http::HttpRequest;
use crate::protocol::jsonrpc::{Frame, Kind, Message};
use crate::protocol::{Revisions, Role, Transport};
use crate::tracking::{Answer, Defect, Exchange, Outcome, ProtocolEvent, TrackedMessage, http};
use crate::transcript::{EventKind, ExchangeId};

impl EventProcessor<'_> {
    pub(super) fn handle_http_request(&mut self, id: ExchangeId, request: &HttpRequest) {
        let connection = &mut self.tracker.connection;
        let is_mcp = http::is_mcp_request(connection, request);
        let defects = if is_mcp && request.method != "POST" {
            http::find_defects(connection, self.catalog, request, None)
        } else {
            Vec::new()
        };
        let events = vec![self.event.clone()];
        let revision = connection.revision;
        connection.exchanges.insert(
            id,
            Exchange {
                id,
                revision,
                is_mcp,
                defects,
                calls: Vec::new(),
                reply_count: 0,
                events,
                last_event_id: None,
            },
        );
        if is_mcp && request.method == "POST" {
            self.handle_frame(
                Role::Client,
                Frame::parse(&request.body),
                request.body.len(),
                Some(id),
            );
        } else if let Some(expectation) = self.tracker.expectation.take() {
            let mut placeholder =
                self.classify_message(Role::Client, Message::new(Value::Null), Some(id), None);
            placeholder.defects = vec![Defect::Unverified];
            self.tracker.pending[Role::Client as usize]
                .add(Arc::new(placeholder), Some(expectation));
        }
    }

    pub(super) fn handle_http_head(&mut self, id: ExchangeId) {
        self.retain_event(id);
        let Tracker {
            connection,
            pending,
            ..
        } = &mut *self.tracker;
        let Some(exchange) = connection.exchanges.get(&id) else {
            return;
        };
        if let Some(head) = exchange.head() {
            http::update_session_from_head(&mut connection.session, exchange, head);
        }
        let pending = &mut pending[Role::Client as usize];
        let is_placeholder =
            |open: &&Outcome| exchange.calls.is_empty() && open.call.exchange == Some(id);
        let placeholder = pending
            .calls()
            .find(is_placeholder)
            .map(|open| open.call.serial);
        for serial in exchange
            .calls
            .iter()
            .map(|call| call.serial)
            .chain(placeholder)
        {
            if let Some(open) = pending.get_mut(serial) {
                open.head = Some(self.event.clone());
            }
        }
        if let Some(serial) = placeholder {
            self.settle(Role::Client, serial, Answer::Ended);
        }
    }

    pub(super) fn handle_http_body(&mut self, id: ExchangeId, data: &[u8]) {
        let transport = self.tracker.connection.transport();
        let Some(exchange) = self.retain_event(id).filter(|exchange| exchange.is_mcp) else {
            return;
        };
        let must_be_reply = transport == Transport::Http
            && exchange.head().is_some_and(|head| head.status == 200)
            && exchange.calls.iter().any(|call| call.requires_response());
        let frame = Frame::parse(data);
        let is_json_rpc = |message: &Message| message.value.get("jsonrpc").is_some();
        let looks_like_reply = match &frame {
            Frame::Single(message) => is_json_rpc(message),
            Frame::Batch(messages) => messages.iter().any(is_json_rpc),
            Frame::Unparsable(_) => false,
        };
        // An error status may come with any body.
        if must_be_reply || looks_like_reply {
            self.handle_frame(Role::Server, frame, data.len(), Some(id));
        }
    }

    pub(super) fn handle_http_end(&mut self, id: ExchangeId, by: Role) {
        let connection = &mut self.tracker.connection;
        let Some(mut exchange) = connection.exchanges.remove(&id) else {
            return;
        };
        let body = exchange
            .events
            .last()
            .filter(|last| matches!(last.kind, EventKind::HttpBody { .. }))
            .cloned();
        exchange.events.push(self.event.clone());
        let is_accepted = exchange.head().is_some_and(|head| head.is_success());
        let is_resumable =
            exchange.last_event_id.is_some() && exchange.revision.has(Revisions::HANDSHAKE);
        // Over HTTP+SSE, every response arrives later on the single event stream.
        let is_legacy = connection.transport() == Transport::Sse;
        let may_be_answered_later = |call: &TrackedMessage| {
            is_accepted && (is_legacy || (is_resumable && call.kind() == Kind::Request))
        };
        if is_legacy && by == Role::Server && exchange.announces_endpoint() {
            self.settle_all(&Answer::Ended, |_| true);
        }
        for call in exchange
            .calls
            .iter()
            .filter(|call| !may_be_answered_later(call))
        {
            if let Some(open) = self.tracker.pending[Role::Client as usize].get_mut(call.serial) {
                open.end_event = body.clone();
            }
            self.settle(
                Role::Client,
                call.serial,
                if by == Role::Client {
                    Answer::Abandoned
                } else {
                    Answer::Ended
                },
            );
        }
        self.protocol_events
            .push(ProtocolEvent::Exchange(Arc::new(exchange)));
    }

    /// Adds the event to its exchange's evidence.
    pub(super) fn retain_event(&mut self, id: ExchangeId) -> Option<&mut Exchange> {
        let exchange = self.tracker.connection.exchanges.get_mut(&id)?;
        if exchange.events.len() < MAX_RETAINED_EVENTS {
            exchange.events.push(self.event.clone());
        }
        Some(exchange)
    }
}
