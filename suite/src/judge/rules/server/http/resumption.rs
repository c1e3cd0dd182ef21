//! Event ids and stream resumption.

use std::sync::Arc;

use foldhash::HashMap;

use super::{ExchangeWithHead, HANDSHAKE_SENDING, STREAMABLE, WITH_SESSIONS};
use crate::judge::check::checks;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Revisions, Role, header};
use crate::tracking::{Exchange, TrackedMessage};
use crate::transcript::{Event, ExchangeId};

const RESUMPTION_SPEC: &str = "basic/transports#resumability-and-redelivery";
const SKIP_NO_EVENT_IDS: &str = "the server's events have no ids, so its streams cannot be resumed";
const MAX_TRACKED_EVENT_IDS: usize = 4096;
const MAX_RETAINED_EVENT_BYTES: usize = 1024;

checks! {
    UNIQUE = Check::server("http/event-id-unique", Level::Must, RESUMPTION_SPEC, "Uses no event id twice in a session.")
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE)
        .with_skip_reason(SKIP_NO_EVENT_IDS);
    REPLAY = Check::server("http/replay", Level::Must, RESUMPTION_SPEC, "Replays only the later messages of the stream that Last-Event-ID names.")
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE)
        .with_skip_reason("the server replayed nothing");
    PRIMING = Check::server("http/priming-event", Level::Should, HANDSHAKE_SENDING, "Begins a resumable stream with an event that has an id and empty data.")
        .with_revisions(Revisions::SSE_POLLING)
        .with_transports(STREAMABLE)
        .with_skip_reason(SKIP_NO_EVENT_IDS);
    EARLY_CLOSE = Check::server("http/early-close", Level::Should, HANDSHAKE_SENDING, "Does not close a stream before the response or, since 2025-11-25, sends `retry` first.")
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE)
        .with_skip_reason("the server closed no stream before its response");
}

pub(crate) type ResumptionRule = PerConnection<ResumptionState>;

#[derive(Default)]
pub(crate) struct ResumptionState {
    session: Option<String>,
    /// Where each event id was first seen.
    ids: HashMap<String, EventPosition>,
    /// The open exchanges that have received an event, and whether one of their events had `retry`.
    has_retry: HashMap<ExchangeId, bool>,
}

#[derive(Clone)]
struct EventPosition {
    /// The exchange that opened the stream.
    stream: ExchangeId,
    index: usize,
    /// Kept as evidence, unless it is large.
    event: Option<Arc<Event>>,
}

impl Rule for ResumptionState {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let response = tracked
            .exchange
            .and_then(|id| context.connection.exchanges.get(&id))
            .and_then(ExchangeWithHead::from_exchange);
        let Some(stream) = response else {
            return;
        };
        if let Some((cursor, call_exchange)) = self
            .find_resume_position(&stream)
            .zip(tracked.call().and_then(|call| call.exchange))
        {
            context.judge(
                &REPLAY,
                (call_exchange != cursor.stream).then(|| build_foreign_replay_finding(&stream)),
            );
        }
    }

    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &Exchange) {
        let has_retry = self.has_retry.remove(&exchange.id);
        let is_waiting = context.pending_calls(Role::Client).any(|open| {
            open.call.exchange == Some(exchange.id)
                && open.call.requires_response()
                && open.cancellation.is_none()
        });
        if has_retry.is_none() || !is_waiting || exchange.ended_by() != Some(Role::Server) {
            return;
        }
        let finding = match context.revision.has(Revisions::SSE_POLLING) {
            true => (has_retry == Some(false)).then(|| {
                Finding::new(
                    &EARLY_CLOSE,
                    "no-retry",
                    "a stream was closed before its response, with no `retry` field",
                )
            }),
            false => Some(Finding::new(
                &EARLY_CLOSE,
                "closed",
                "a stream was closed before its response",
            )),
        };
        context.judge(&EARLY_CLOSE, finding);
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        let Some((stream, block)) = ExchangeWithHead::from_sse_event(context, event)
            .filter(|_| !context.revision.is_stateless())
        else {
            return;
        };
        let is_first = !self.has_retry.contains_key(&stream.exchange.id);
        *self.has_retry.entry(stream.exchange.id).or_default() |= block.retry.is_some();
        let Some(id) = block.id.as_ref().filter(|id| !id.is_empty()) else {
            return;
        };
        // Until `initialize` is answered, a server cannot know that the client accepts empty
        // events.
        if is_first
            && stream.has_method("POST")
            && stream.has_only_defects(&[])
            && context.connection.initialized
        {
            judge_priming_event(context, &stream, block);
        }
        self.record_event_id(context, &stream, event, id, block);
    }
}

impl ResumptionState {
    /// Returns the position of the `Last-Event-ID` from which `stream` resumes.
    fn find_resume_position(&self, stream: &ExchangeWithHead<'_>) -> Option<EventPosition> {
        let id = stream
            .request
            .headers
            .get(header::LAST_EVENT_ID)
            .filter(|_| stream.has_method("GET"))?;
        self.ids.get(id).cloned()
    }

    fn record_event_id(
        &mut self,
        context: &mut Context<'_>,
        stream: &ExchangeWithHead<'_>,
        event: &Arc<Event>,
        id: &str,
        block: &SseEvent,
    ) {
        let session = stream
            .head
            .headers
            .get(header::SESSION)
            .or(stream.request.headers.get(header::SESSION));
        if self.session.as_deref() != session || self.ids.len() >= MAX_TRACKED_EVENT_IDS {
            self.session = session.map(str::to_owned);
            self.ids.clear();
        }
        let is_resumed = stream.exchange.is_resumption();
        if let Some(previous) = self.ids.get(id) {
            match self.find_resume_position(stream) {
                Some(cursor) if previous.stream != cursor.stream => {
                    context.report(build_foreign_replay_finding(stream))
                }
                Some(cursor) if previous.index <= cursor.index && block.message().is_some() => {
                    let message = "a message from before Last-Event-ID was replayed";
                    context.report(
                        stream
                            .build_finding(&REPLAY, "already-seen", message)
                            .into_warning(),
                    );
                }
                Some(_) => context.pass(&REPLAY),
                None if is_resumed => {}
                None => context.report(
                    stream
                        .build_finding(
                            &UNIQUE,
                            "repeated",
                            "an event id was used before in this session",
                        )
                        .with_evidence(&previous.event),
                ),
            }
            return;
        }
        let origin = match self.find_resume_position(stream) {
            Some(cursor) => cursor.stream,
            None if is_resumed => return,
            None => stream.exchange.id,
        };
        if !self.ids.is_empty() {
            context.pass(&UNIQUE);
        }
        let index = self.ids.len();
        let is_small = block
            .data
            .as_ref()
            .is_none_or(|data| data.len() <= MAX_RETAINED_EVENT_BYTES);
        let event = is_small.then(|| event.clone());
        self.ids.insert(
            id.to_owned(),
            EventPosition {
                stream: origin,
                index,
                event,
            },
        );
    }
}

/// Event ids are optional, and a stream without them needs no priming event.
fn judge_priming_event(context: &mut Context<'_>, stream: &ExchangeWithHead<'_>, first: &SseEvent) {
    let is_message = first.message().is_some();
    let finding = is_message.then(|| {
        stream.build_finding(
            &PRIMING,
            "missing",
            "a resumable stream began with a message, not with a priming event",
        )
    });
    context.judge(&PRIMING, finding);
}

fn build_foreign_replay_finding(stream: &ExchangeWithHead<'_>) -> Finding {
    stream.build_finding(
        &REPLAY,
        "other-stream",
        "an event of another stream was replayed",
    )
}
