//! Converts the events of one connection into protocol events.

mod exchanges;

use std::sync::Arc;

use foldhash::HashSet;
use serde_json::Value;

use super::diagnose::DefectDetector;
use super::pending::PendingCalls;
use super::recovery::MessageRecovery;
use super::{
    Answer, Catalog, Connection, Defect, Exchange, Outcome, ProtocolEvent, Relation,
    TrackedMessage, http,
};
use crate::protocol::jsonrpc::{Frame, Id, Kind, Message};
use crate::protocol::{Revision, Role, Transport, code, json, method};
use crate::transcript::import::{JOINED_LATE, NOT_CAPTURED};
use crate::transcript::{
    ConnectionId, ConnectionInfo, Event, EventKind, ExchangeId, Expectation, TestedRoles,
};

/// The number of events of an HTTP exchange that are retained as evidence.
const MAX_RETAINED_EVENTS: usize = 8;
const MAX_TRACKED_EVENT_IDS: usize = 4096;

#[derive(Debug)]
pub(crate) struct Tracker {
    pub connection: Connection,
    /// The pending calls of the client and of the server, indexed by `Role`.
    pending: [PendingCalls; 2],
    recovery: [MessageRecovery; 2],
    expectation: Option<Arc<Expectation>>,
    serial: u64,
    event_ids: HashSet<(String, usize)>,
}

/// The state for processing one event.
struct EventProcessor<'a> {
    tracker: &'a mut Tracker,
    catalog: &'a mut Catalog,
    event: &'a Arc<Event>,
    protocol_events: Vec<ProtocolEvent>,
}

impl Tracker {
    pub(crate) fn new(id: ConnectionId, opening: ConnectionInfo) -> Self {
        let connection = Connection::new(id, opening);
        Self {
            connection,
            pending: Default::default(),
            recovery: Default::default(),
            expectation: None,
            serial: 0,
            event_ids: HashSet::default(),
        }
    }

    pub(crate) fn pending_calls(&self, from: Role) -> impl DoubleEndedIterator<Item = &Outcome> {
        self.pending[from as usize].calls()
    }

    pub(crate) fn forget_ids(&mut self, from: Role) {
        self.pending[from as usize].forget_settled();
    }

    pub(crate) fn forget_call(&mut self, from: Role, serial: u64) {
        self.pending[from as usize].settle(serial, Answer::Abandoned);
    }

    pub(crate) fn track_event(
        &mut self,
        event: &Arc<Event>,
        source: Option<Value>,
        catalog: &mut Catalog,
    ) -> Vec<ProtocolEvent> {
        let mut processor = EventProcessor {
            tracker: self,
            catalog,
            event,
            protocol_events: Vec::new(),
        };
        processor.run(source);
        processor.protocol_events
    }

    /// `length` distinguishes most events of a server that reuses its event ids.
    fn has_seen_event(&mut self, id: &str, length: usize) -> bool {
        if self.event_ids.len() == MAX_TRACKED_EVENT_IDS {
            self.event_ids.clear();
        }
        !self.event_ids.insert((id.to_owned(), length))
    }
}

impl EventProcessor<'_> {
    fn run(&mut self, source: Option<Value>) {
        let event = self.event;
        let connection = &mut self.tracker.connection;
        match &event.kind {
            EventKind::Line { from, data } => self.handle_line(*from, data, source),
            EventKind::Eof { from } => connection.input_closed |= *from == Role::Client,
            EventKind::HttpRequest { exchange, request } => {
                self.handle_http_request(*exchange, request)
            }
            EventKind::HttpHead { exchange, .. } => self.handle_http_head(*exchange),
            EventKind::HttpBody { exchange, data } => self.handle_http_body(*exchange, data),
            EventKind::Sse { exchange, block } => {
                let Some(open) = self.retain_event(*exchange) else {
                    return;
                };
                open.last_event_id = block.id.clone().or(open.last_event_id.take());
                let (is_mcp, is_resumption) = (open.is_mcp, open.is_resumption());
                let is_duplicate = block
                    .id
                    .as_ref()
                    .is_some_and(|id| self.tracker.has_seen_event(id, event.kind.estimate_size()));
                // A client drops what a resumed stream repeats.
                if let Some(data) = block
                    .message()
                    .filter(|_| is_mcp && !(is_resumption && is_duplicate))
                {
                    self.handle_frame(
                        Role::Server,
                        Frame::parse(data),
                        data.len(),
                        Some(*exchange),
                    );
                }
            }
            EventKind::HttpEnd { exchange, by, .. } => self.handle_http_end(*exchange, *by),
            EventKind::Stderr { .. } => connection.record_stderr(event),
            EventKind::Exit { .. } => self.settle_all(&Answer::ProcessExited, |_| true),
            EventKind::Quiet if connection.transport() == Transport::Http => {}
            EventKind::Quiet => self.settle_all(&Answer::NoResponse, |open| {
                open.cancellation.is_some() || !open.call.requires_response()
            }),
            EventKind::Timeout { .. } => self.settle_all(&Answer::NoResponse, |open| {
                open.method() != "subscriptions/listen"
            }),
            EventKind::Limit { .. } | EventKind::Close => {
                self.settle_all(&Answer::Abandoned, |_| true)
            }
            EventKind::Expect(expectation) => {
                self.tracker.expectation = Some(Arc::new(expectation.clone()))
            }
            EventKind::Note { name, value } if name == JOINED_LATE => {
                connection.mark_joined_late(value)
            }
            EventKind::Note { name, value } if name == NOT_CAPTURED => self.skip_uncaptured(value),
            EventKind::Note { name, value } => self.catalog.record_note(name, value),
            EventKind::Open(_)
            | EventKind::Unterminated { .. }
            | EventKind::ExpectMessage(_)
            | EventKind::Skip { .. } => {}
        }
    }

    /// After a message that a file lacks, nothing is concluded from what was not seen.
    fn skip_uncaptured(&mut self, note: &Value) {
        let connection = &mut self.tracker.connection;
        let is_from_client = note["from"] == "client";
        connection.joined_late = true;
        connection.initialized |= is_from_client && connection.negotiated.is_some();
        if let Some(id) = note.get("replyId") {
            self.settle_all(&Answer::Abandoned, |open| {
                (open.call.from == Role::Server) == is_from_client
                    && (id.is_null() || open.call.message.raw_id() == id)
            });
        }
    }

    fn handle_line(&mut self, from: Role, data: &[u8], source: Option<Value>) {
        let frame = match source {
            Some(source) => Frame::from_serialized(data, source),
            None => Frame::parse(data),
        };
        let is_unparsable = matches!(frame, Frame::Unparsable(_));
        let is_fragment = matches!(&frame, Frame::Single(message) if message.kind == Kind::Other);
        self.handle_frame(from, frame, data.len(), None);
        if (is_unparsable || is_fragment) && self.tracker.connection.opening.tested.includes(from) {
            let recovered = self.tracker.recovery[from as usize].push(data);
            for message in recovered
                .iter()
                .filter(|message| is_unparsable || message.len() > data.len())
            {
                self.handle_frame(from, Frame::parse(message), message.len(), None);
            }
        }
    }

    fn handle_frame(
        &mut self,
        from: Role,
        frame: Frame,
        size: usize,
        exchange: Option<ExchangeId>,
    ) {
        let mut record_malformed = |defect| {
            let tracked = self.classify_message(from, Message::new(Value::Null), exchange, None);
            self.record_message(tracked, vec![defect]);
        };
        let messages = match frame {
            Frame::Unparsable(error) => return record_malformed(Defect::Unparsable(error)),
            Frame::Batch(messages) if messages.is_empty() => {
                return record_malformed(Defect::EmptyBatch);
            }
            Frame::Batch(messages) => messages,
            Frame::Single(message) => {
                return self.handle_message(from, message, size, exchange, None);
            }
        };
        for (index, message) in messages.into_iter().enumerate() {
            self.handle_message(from, message, size, exchange, Some(index));
        }
    }

    fn handle_message(
        &mut self,
        from: Role,
        message: Message,
        size: usize,
        exchange: Option<ExchangeId>,
        batch_index: Option<usize>,
    ) {
        let tracked = self.classify_message(from, message, exchange, batch_index);
        let detector = DefectDetector {
            connection: &self.tracker.connection,
            catalog: self.catalog,
        };
        let mut defects = detector.find_defects(&tracked, size);
        if let Some(id) = tracked
            .message
            .id()
            .filter(|_| tracked.kind() == Kind::Request)
        {
            let sender_calls = &self.tracker.pending[from as usize];
            let in_session =
                !tracked.revision.is_stateless() && tracked.message.method() != "initialize";
            defects.extend(
                (sender_calls.is_pending(&id) || (in_session && sender_calls.was_used(&id)))
                    .then_some(Defect::ReusedId),
            );
        }
        self.record_message(tracked, defects);
    }

    /// Classifies `message`: determines its revision, its method and the call that it relates to.
    fn classify_message(
        &mut self,
        from: Role,
        message: Message,
        exchange: Option<ExchangeId>,
        batch_index: Option<usize>,
    ) -> TrackedMessage {
        let Tracker {
            connection,
            pending,
            serial,
            ..
        } = &mut *self.tracker;
        let http_exchange = exchange
            .and_then(|id| connection.exchanges.get(&id))
            .filter(|_| from == Role::Server);
        let exchange_calls = http_exchange.map_or(&[][..], |exchange| &exchange.calls);
        let is_reply = match message.kind {
            Kind::Response => ["jsonrpc", "id"]
                .iter()
                .any(|key| json::find(&message.value, key).is_some()),
            Kind::Other => message.id().is_some(),
            Kind::Request | Kind::Notification => false,
        };
        // A malformed message from the harness is test input, even if it resembles a response.
        let is_test_input =
            message.kind == Kind::Other && !connection.opening.tested.includes(from);
        let relation = match exchange_calls {
            // An error response to a GET or DELETE answers no call.
            [] if matches!(self.event.kind, EventKind::HttpBody { .. }) => Relation::None,
            _ if is_reply && !is_test_input => {
                match pending[from.other() as usize].match_response(&message, exchange_calls) {
                    Relation::Duplicate(call)
                        if http_exchange.is_some_and(Exchange::is_resumption) =>
                    {
                        Relation::Late(call)
                    }
                    relation => relation,
                }
            }
            [call] => Relation::OnStream(call.clone()),
            _ => Relation::None,
        };
        let revision = match &relation {
            Relation::Answers(call) | Relation::Late(call) | Relation::Duplicate(call) => {
                extract_offered_revision(call, &message).unwrap_or(call.revision)
            }
            Relation::OnStream(call) => call.revision,
            Relation::None if from == Role::Client => connection.resolve_revision(&message),
            Relation::None => connection.revision,
        };
        let method = method::find(message.method(), from, revision)
            .filter(|known| known.is_notification() == (message.kind == Kind::Notification));
        *serial += 1;
        TrackedMessage {
            serial: *serial,
            from,
            revision,
            message,
            method,
            defects: Vec::new(),
            relation,
            event: self.event.clone(),
            exchange,
            batch_index,
        }
    }

    fn record_message(&mut self, mut tracked: TrackedMessage, defects: Vec<Defect>) {
        tracked.defects = defects;
        if let EventKind::HttpRequest { exchange, request } = &self.event.kind {
            let http_defects = http::find_defects(
                &self.tracker.connection,
                self.catalog,
                request,
                Some(&tracked),
            );
            tracked
                .defects
                .extend(http_defects.iter().cloned().map(Defect::Http));
            self.tracker
                .connection
                .exchanges
                .entry(*exchange)
                .and_modify(|open| open.defects = http_defects);
        }
        let tracked = Arc::new(tracked);
        self.protocol_events
            .push(ProtocolEvent::Message(tracked.clone()));
        self.record_on_exchange(&tracked);
        if tracked.from == Role::Client {
            self.tracker.connection.record_input(&tracked);
        }
        match &tracked.relation {
            Relation::Answers(call) => {
                self.update_from_reply(&tracked, call);
                self.settle(call.from, call.serial, Answer::Reply(tracked.clone()));
            }
            Relation::Late(call) => self.update_from_reply(&tracked, call),
            Relation::Duplicate(_) => {}
            Relation::None | Relation::OnStream(_) => self.register_call(tracked),
        }
    }

    fn record_on_exchange(&mut self, tracked: &Arc<TrackedMessage>) {
        let Some(exchange) = tracked
            .exchange
            .and_then(|id| self.tracker.connection.exchanges.get_mut(&id))
        else {
            return;
        };
        match tracked.from {
            Role::Client => {
                exchange.revision = tracked.revision;
                exchange.calls.push(tracked.clone());
            }
            Role::Server => exchange.reply_count += usize::from(tracked.kind() == Kind::Response),
        }
    }

    fn update_from_reply(&mut self, reply: &TrackedMessage, call: &TrackedMessage) {
        if let Some(method) = call.method.filter(|method| {
            method.capability.is_some() && call.is_valid() && reply.from == Role::Server
        }) {
            match reply.message.error_code() == Some(code::METHOD_NOT_FOUND) {
                true => self.catalog.unimplemented_methods.insert(method.name),
                false => self.catalog.unimplemented_methods.remove(method.name),
            };
        }
        let Some(result) = reply.result() else { return };
        self.tracker.connection.record_result(reply, call);
        // Results in another revision do not update the catalog of the revision under test.
        let tested = self.tracker.connection.opening.revision;
        if reply.from == Role::Server && tested.is_none_or(|tested| tested == reply.revision) {
            self.catalog.record_result(call, result);
        }
    }

    fn register_call(&mut self, tracked: Arc<TrackedMessage>) {
        let Tracker {
            connection,
            pending,
            expectation,
            ..
        } = &mut *self.tracker;
        let sender_calls = &mut pending[tracked.from as usize];
        let method = tracked.message.method();
        if method == "notifications/cancelled"
            && let Some(open) = Id::from_value(&tracked.message.params()["requestId"])
                .and_then(|id| sender_calls.find_by_id_mut(&id))
        {
            open.cancellation = Some(tracked.clone());
        }
        if let Some(feature) = method
            .strip_prefix("notifications/")
            .and_then(|rest| rest.strip_suffix("/list_changed"))
        {
            self.catalog.record_list_change(feature);
        }
        // Requests are always tracked. Other messages are tracked only if the tested side receives
        // them, because the harness is not judged.
        let tested = connection.opening.tested;
        if tracked.kind() == Kind::Request
            || (tested.includes(tracked.from.other())
                && (tracked.kind() != Kind::Response || expectation.is_some()))
        {
            let expectation = expectation.take_if(|_| !tested.includes(tracked.from));
            sender_calls.add(tracked, expectation);
        }
    }

    fn settle(&mut self, from: Role, serial: u64, answer: Answer) {
        let is_reply = matches!(answer, Answer::Reply(_));
        if let Some(mut outcome) = self.tracker.pending[from as usize].settle(serial, answer) {
            outcome.end_event = outcome
                .end_event
                .or_else(|| (!is_reply).then(|| self.event.clone()));
            let connection = &self.tracker.connection;
            let is_ours =
                connection.is_harness_client() && connection.opening.tested == TestedRoles::Server;
            if is_ours && outcome.has_blocking_status() {
                outcome.answer = Answer::Abandoned;
            }
            http::update_session_from_outcome(&mut self.tracker.connection, &mut outcome);
            self.protocol_events.push(ProtocolEvent::Outcome(outcome));
        }
    }

    /// Settles the pending calls to the tested side that match `predicate`. Calls to the harness
    /// are unaffected.
    fn settle_all(&mut self, answer: &Answer, predicate: impl Fn(&Outcome) -> bool) {
        for from in [Role::Client, Role::Server] {
            if self
                .tracker
                .connection
                .opening
                .tested
                .includes(from.other())
            {
                let serials: Vec<_> = self
                    .tracker
                    .pending_calls(from)
                    .filter(|open| predicate(open))
                    .map(|open| open.call.serial)
                    .collect();
                for serial in serials {
                    self.settle(from, serial, answer.clone());
                }
            }
        }
    }
}

/// The handshake revision that a server answers `initialize` with.
fn extract_offered_revision(call: &TrackedMessage, reply: &Message) -> Option<Revision> {
    (call.message.method() == "initialize" && !call.revision.is_stateless()).then_some(())?;
    Revision::from_date(reply.result()?["protocolVersion"].as_str()?)
        .filter(|offered| !offered.is_stateless())
}
