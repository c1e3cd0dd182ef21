//! Pairs HTTP exchanges with the transcript notes that annotate them.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use crate::judge::{Context, Rule};
use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::oauth::Challenge;
use crate::tracking::Exchange;
use crate::transcript::auth::Note;
use crate::transcript::{ConnectionId, Event, EventKind, ExchangeId};

/// An HTTP exchange that got a response, with its note.
pub(super) struct AnnotatedExchange<'a> {
    pub note: Option<Note>,
    pub request: &'a HttpRequest,
    pub head: &'a HttpHead,
    pub events: &'a [Arc<Event>],
}

pub(super) trait AnnotatedRule: Default + Send {
    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &AnnotatedExchange<'_>);

    /// Called for every event. `note` is set if the event is an authorization note.
    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>, note: Option<&Note>);
}

#[derive(Default)]
pub(super) struct AnnotationDispatcher<V> {
    rule: V,
    /// The note for each connection's next request.
    pending_notes: HashMap<ConnectionId, Note>,
    notes_by_exchange: HashMap<(ConnectionId, ExchangeId), Note>,
    latest_exchange: Option<(ConnectionId, ExchangeId)>,
}

/// Returns the JSON body of a response, or the JSON-RPC response on its stream, or `null`.
pub fn parse_reply<'a>(events: impl IntoIterator<Item = &'a EventKind>) -> Value {
    let parse = |data: &[u8]| serde_json::from_slice::<Value>(data).ok();
    let reply = events.into_iter().find_map(|event| match event {
        EventKind::HttpBody { data, .. } => parse(data),
        EventKind::Sse { block, .. } => {
            parse(block.message()?).filter(|message| message.get("method").is_none())
        }
        _ => None,
    });
    reply.unwrap_or_default()
}

impl AnnotatedExchange<'_> {
    pub(super) fn parse_reply(&self) -> Value {
        parse_reply(self.events.iter().map(|event| &event.kind))
    }

    /// The JSON object of a successful response.
    pub(super) fn parse_document(&self) -> Option<Value> {
        self.head
            .is_success()
            .then(|| self.parse_reply())
            .filter(Value::is_object)
    }

    /// The request's JSON body, or `null`.
    pub(super) fn parse_request_body(&self) -> Value {
        serde_json::from_slice(&self.request.body).unwrap_or_default()
    }

    pub(super) fn parse_challenge(&self) -> Challenge {
        Challenge::from_headers(&self.head.headers).unwrap_or_default()
    }
}

impl<V: AnnotatedRule> Rule for AnnotationDispatcher<V> {
    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &Exchange) {
        let note = self
            .notes_by_exchange
            .remove(&(context.connection.id, exchange.id));
        if let Some((request, head)) = exchange.request().zip(exchange.head()) {
            self.rule.on_exchange(
                context,
                &AnnotatedExchange {
                    note,
                    request,
                    head,
                    events: &exchange.events,
                },
            );
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        let note = Note::from_event(&event.kind);
        self.rule.on_event(context, event, note.as_ref());
        match (note, &event.kind) {
            (Some(note @ (Note::Login(_) | Note::Probe(_))), _) => {
                drop(self.pending_notes.insert(event.connection, note))
            }
            (Some(note @ Note::Sighting(_)), _) => self.notes_by_exchange.extend(
                self.latest_exchange
                    .map(|latest_exchange| (latest_exchange, note)),
            ),
            (_, EventKind::HttpRequest { exchange, .. }) => {
                self.latest_exchange = Some((event.connection, *exchange));
                self.notes_by_exchange.extend(
                    self.pending_notes
                        .remove(&event.connection)
                        .map(|note| ((event.connection, *exchange), note)),
                );
            }
            (_, EventKind::Close) => {
                self.pending_notes.remove(&event.connection);
                self.notes_by_exchange
                    .retain(|(connection, _), _| *connection != event.connection);
            }
            _ => {}
        }
    }
}
