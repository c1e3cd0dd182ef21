//! Sessions and resumable streams of a handshake-era client over HTTP.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::HTTP;
use super::launch::is_launch;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::http::HttpRequest;
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revision, Revisions, Role, header};
use crate::tracking::{Exchange, HttpDefect};
use crate::transcript::{Event, EventKind, ExchangeId};

const REVISIONS: Revisions = Revisions::HANDSHAKE.and(Revisions::STREAMABLE_HTTP);
const SESSIONS_SPEC: &str = "basic/transports#session-management";
const SKIP_NO_INTERRUPTED_STREAM: &str = "the client made no call whose stream could be broken off";
/// In a recording, a request within this time after a 404 may have been sent before the 404
/// arrived.
const MAX_IN_FLIGHT_MICROSECONDS: u64 = 1_000_000;

checks! {
    SESSION_ID = Check::client("client/session-id", Must, SESSIONS_SPEC, "Sends the session's id with every later request.")
        .with_revisions(REVISIONS)
        .with_transports(HTTP);
    SESSION_EXPIRY = Check::client("client/session-expiry", Must, SESSIONS_SPEC, "Initializes anew when its session gets 404.")
        .with_revisions(REVISIONS)
        .with_transports(HTTP);
    SESSION_DELETE = Check::client("client/session-delete", Should, SESSIONS_SPEC, "Ends its session with DELETE before it leaves.")
        .with_revisions(REVISIONS)
        .with_transports(HTTP);
    RESUME = Check::client("client/resume", Should, "basic/transports#resumability-and-redelivery", "Resumes a broken stream with GET and Last-Event-ID.")
        .with_revisions(REVISIONS)
        .with_transports(HTTP)
        .with_skip_reason(SKIP_NO_INTERRUPTED_STREAM);
    RETRY_DELAY = Check::client("client/retry-delay", Must, "basic/transports#sending-messages-to-the-server", "Waits as long as retry says before it reconnects.")
        .with_revisions(Revisions::only(Revision::Nov2025))
        .with_transports(HTTP)
        .with_skip_reason(SKIP_NO_INTERRUPTED_STREAM);
}

#[derive(Default)]
pub(super) struct SessionsRule {
    is_launched: bool,
    /// Every session id that the server issued.
    issued_ids: HashSet<String>,
    /// The response head that started the session, until the client sends DELETE.
    active_session_head: Option<Arc<Event>>,
    expiry: Option<SessionExpiry>,
    /// For each open stream, the last event that had a `retry`, and its value.
    retries: HashMap<ExchangeId, (Arc<Event>, u64)>,
    /// Keyed by last event id.
    interrupted: HashMap<String, InterruptedStream>,
}

/// A 404 for the session, to which the client has not yet reacted.
struct SessionExpiry {
    evidence: Vec<Arc<Event>>,
    at: u64,
    reuse: Option<Arc<Event>>,
}

/// A stream that the server closed before its response.
struct InterruptedStream {
    evidence: Vec<Arc<Event>>,
    at: u64,
    retry: Option<(Arc<Event>, u64)>,
}

impl Rule for SessionsRule {
    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &Exchange) {
        let retry = self.retries.remove(&exchange.id);
        let by_server = exchange.events.last().is_some_and(|end| {
            matches!(
                end.kind,
                EventKind::HttpEnd {
                    by: Role::Server,
                    ..
                }
            )
        });
        let lacks_response = exchange.reply_count == 0
            && exchange
                .calls
                .iter()
                .any(|call| call.kind() == Kind::Request);
        if let Some(id) = exchange
            .last_event_id
            .clone()
            .filter(|_| by_server && lacks_response)
        {
            self.interrupted.insert(
                id,
                InterruptedStream {
                    evidence: exchange.events.clone(),
                    at: context.now(),
                    retry,
                },
            );
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        self.is_launched |= is_launch(event);
        let find_exchange = |id| {
            context
                .connection
                .exchanges
                .get(id)
                .filter(|exchange| exchange.is_mcp)
        };
        match &event.kind {
            EventKind::HttpRequest { exchange, request } => {
                let Some(exchange) = find_exchange(exchange) else {
                    return;
                };
                self.judge_session(context, event, exchange, request);
                self.judge_resumption(context, request);
            }
            EventKind::HttpHead { exchange, head } => {
                let Some((exchange, session)) =
                    find_exchange(exchange).zip(context.connection.session.as_ref())
                else {
                    return;
                };
                if self.issued_ids.insert(session.id.clone()) {
                    self.active_session_head = Some(event.clone());
                }
                if head.status == 404 && session.ended && self.active_session_head.take().is_some()
                {
                    self.expiry = Some(SessionExpiry {
                        evidence: exchange.events.clone(),
                        at: event.at,
                        reuse: None,
                    });
                }
            }
            EventKind::Sse { exchange, block } => self
                .retries
                .extend(block.retry.map(|ms| (*exchange, (event.clone(), ms)))),
            EventKind::Exit { .. } | EventKind::Timeout { .. } if self.is_launched => {
                self.judge_exit(context, event)
            }
            EventKind::Close => self.judge_expiry(context),
            _ => {}
        }
    }
}

/// Whether `request` is a GET that the client may have sent concurrently with `initialize`, and so
/// before it could know the session id or the negotiated version.
pub(super) fn may_precede_handshake(context: &Context<'_>, request: &HttpRequest) -> bool {
    request.method == "GET" && !context.connection.initialized && !context.connection.joined_late
}

impl SessionsRule {
    fn judge_session(
        &mut self,
        context: &mut Context<'_>,
        event: &Arc<Event>,
        exchange: &Exchange,
        request: &HttpRequest,
    ) {
        let session_header = request.headers.get(header::SESSION);
        let call = exchange
            .calls
            .first()
            .filter(|call| call.kind() == Kind::Request);
        if let Some(expiry) = &mut self.expiry {
            if call.is_some_and(|call| call.message.method() == "initialize")
                && session_header.is_none()
            {
                self.expiry = None;
                context.pass(&SESSION_EXPIRY);
            } else if call.is_some()
                && (self.is_launched || event.at > expiry.at + MAX_IN_FLIGHT_MICROSECONDS)
            {
                expiry.reuse.get_or_insert_with(|| event.clone());
            }
            return;
        }
        if context
            .connection
            .session
            .as_ref()
            .is_none_or(|session| session.ended)
        {
            return;
        }
        if request.method == "DELETE" {
            self.active_session_head = None;
            context.pass(&SESSION_DELETE);
        }
        let violation = match session_header {
            None if may_precede_handshake(context, request) => return,
            None if exchange.defects.contains(&HttpDefect::MissingSession) => {
                Some(("missing", "has no"))
            }
            None => return,
            Some(id) => (!self.issued_ids.contains(id)).then_some(("changed", "has another")),
        };
        let finding = violation.map(|(cause, description)| {
            let message = format!(
                "a {} in a session {description} {}",
                request.method,
                header::SESSION
            );
            Finding::new(&SESSION_ID, cause, message)
                .at_header(header::SESSION)
                .with_evidence(&self.active_session_head)
        });
        context.judge(&SESSION_ID, finding);
    }

    fn judge_resumption(&mut self, context: &mut Context<'_>, request: &HttpRequest) {
        let resumed = request
            .headers
            .get(header::LAST_EVENT_ID)
            .filter(|_| request.method == "GET");
        let Some(interrupted) = resumed.and_then(|id| self.interrupted.remove(id)) else {
            return;
        };
        context.pass(&RESUME);
        let Some((event, retry)) = interrupted.retry else {
            return;
        };
        let elapsed_ms = context.now().saturating_sub(interrupted.at) / 1000;
        // Allows 10% for timer granularity and for late observation of the stream's end.
        let finding = (elapsed_ms < retry - retry / 10).then(|| {
            Finding::new(
                &RETRY_DELAY,
                "too-soon",
                format!("reconnected after {elapsed_ms} ms, where retry is {retry}"),
            )
            .with_evidence([&event])
        });
        context.judge(&RETRY_DELAY, finding);
    }

    fn judge_exit(&mut self, context: &mut Context<'_>, event: &Event) {
        self.judge_expiry(context);
        // Earlier revisions only say how to resume, for a client that wishes to.
        let must_poll = context.revision.has(Revisions::SSE_POLLING);
        if let Some(interrupted) = std::mem::take(&mut self.interrupted)
            .into_values()
            .filter(|_| must_poll)
            .min_by_key(|interrupted| interrupted.at)
        {
            let message = format!(
                "did not resume with GET and {} a stream that ended before its response",
                header::LAST_EVENT_ID
            );
            context.report(
                Finding::new(&RESUME, "not-resumed", message).with_evidence(&interrupted.evidence),
            );
        }
        if let Some(head) = self
            .active_session_head
            .take()
            .filter(|_| matches!(event.kind, EventKind::Exit { code: Some(0), .. }))
        {
            context.report(
                Finding::new(
                    &SESSION_DELETE,
                    "left-open",
                    "left without a DELETE for its session",
                )
                .with_evidence([&head]),
            );
        }
    }

    fn judge_expiry(&mut self, context: &mut Context<'_>) {
        let Some(SessionExpiry {
            evidence, reuse, ..
        }) = self.expiry.take()
        else {
            return;
        };
        let finding = match &reuse {
            Some(_) => Finding::new(
                &SESSION_EXPIRY,
                "went-on",
                "went on after 404 for its session, and never initialized anew",
            )
            .at_header(header::SESSION),
            // Only a warning: a client that exits needs no session, although the specification
            // makes no exception.
            None if self.is_launched => Finding::new(
                &SESSION_EXPIRY,
                "gave-up",
                "gave up after 404 for its session, and did not initialize anew",
            )
            .into_warning(),
            None => return,
        };
        context.report(finding.with_evidence(evidence.iter().chain(&reuse)));
    }
}
