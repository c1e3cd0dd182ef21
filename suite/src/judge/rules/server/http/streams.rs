//! Event streams: which messages each may carry, and when it must end.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use super::{ExchangeWithHead, HANDSHAKE_SENDING, STREAMABLE, WITH_SESSIONS};
use crate::judge::check::checks;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::http::EVENT_STREAM;
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revisions, Role, Transport, json};
use crate::tracking::{Exchange, Outcome, TrackedMessage};
use crate::transcript::{Event, ExchangeId};

const RECEIVING_SPEC: &str = "basic/transports/streamable-http#receiving-messages";
const LISTENING_SPEC: &str = "basic/transports#listening-for-messages-from-the-server";
pub(super) const SKIP_NO_STREAM: &str = "the server answered no request with an event stream";
const SKIP_NO_PROGRESS: &str =
    "no tool that may be called (--allow-tool) sent progress while a GET stream was open";
const BUFFERING_HEADER: &str = "X-Accel-Buffering";
/// The product tokens of nginx and of the proxies that are built on it.
const NGINX_PRODUCTS: [&str; 6] = ["nginx", "openresty", "tengine", "angie", "kong", "apisix"];
const MAX_LINGER_MICROSECONDS: u64 = 1_000_000;
/// The maximum interval between two copies of one message.
const DUPLICATE_WINDOW_MICROSECONDS: u64 = 100_000;
const MAX_RECENT_MESSAGES: usize = 32;

checks! {
    ENDS = Check::server("http/stream-ends", Level::Should, RECEIVING_SPEC, "Ends a request's stream after the response.")
        .with_handshake_spec(HANDSHAKE_SENDING)
        .with_revisions(Revisions::STREAMABLE_HTTP)
        .with_transports(STREAMABLE)
        .with_skip_reason(SKIP_NO_STREAM);
    RELATED = Check::server("http/stream-related", Level::Must, RECEIVING_SPEC, "Sends on a request's stream only what belongs to that request.")
        .with_handshake_spec(HANDSHAKE_SENDING)
        .with_revisions(Revisions::STREAMABLE_HTTP)
        .with_transports(STREAMABLE)
        .with_skip_reason("no tool that may be called (--allow-tool) sent progress");
    UNBUFFERED = Check::server("http/stream-unbuffered", Level::Should, RECEIVING_SPEC, "Sends X-Accel-Buffering: no with an event stream.")
        .with_revisions(Revisions::STATELESS)
        .with_transports(STREAMABLE)
        .with_skip_reason(SKIP_NO_STREAM);
    GET_RESPONSES = Check::server("http/get-stream-responses", Level::Must, LISTENING_SPEC, "Sends no response on a GET stream, unless it resumes a request's stream.")
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE)
        .with_skip_reason("the server offers no GET stream");
    GET_UNRELATED = Check::server("http/get-stream-unrelated", Level::Should, LISTENING_SPEC, "Keeps a running request's messages off the GET stream.")
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE)
        .with_skip_reason(SKIP_NO_PROGRESS);
    BROADCAST = Check::server("http/no-broadcast", Level::Must, "basic/transports#multiple-connections", "Sends each message on one stream only.")
        .with_revisions(WITH_SESSIONS)
        .with_transports(STREAMABLE)
        .with_skip_reason(SKIP_NO_PROGRESS);
}

pub(crate) type StreamsRule = PerConnection<StreamState>;

#[derive(Default)]
pub(crate) struct StreamState {
    /// Open streams that have delivered their response, with the time of delivery.
    finished: HashMap<ExchangeId, u64>,
    /// The latest requests and notifications.
    recent: VecDeque<Arc<TrackedMessage>>,
    /// Progress on the GET stream, keyed by the serial of its call. It may still prove to be a
    /// broadcast.
    misrouted_progress: HashMap<u64, Arc<TrackedMessage>>,
}

impl Rule for StreamState {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let exchange = tracked
            .exchange
            .and_then(|id| context.connection.exchanges.get(&id));
        let Some(stream) = exchange
            .and_then(ExchangeWithHead::from_exchange)
            .filter(|stream| is_event_stream(stream) && !stream.exchange.is_resumption())
        else {
            return;
        };
        if context.connection.transport() != Transport::Http {
            return;
        }
        if tracked.kind() != Kind::Response {
            self.judge_stream_message(context, &stream, tracked);
        } else if stream.has_method("GET") {
            context.report(stream.build_finding(
                &GET_RESPONSES,
                "response",
                "a response came on the GET stream",
            ));
        } else if stream.exchange.reply_count
            >= stream
                .exchange
                .calls
                .iter()
                .filter(|call| call.kind() == Kind::Request)
                .count()
        {
            self.finished.insert(stream.exchange.id, context.now());
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if outcome
            .reply()
            .is_some_and(|reply| reply.exchange == outcome.call.exchange)
            && has_get_stream(context)
        {
            context.pass(&GET_RESPONSES);
        }
        if let Some(progress) = self.misrouted_progress.remove(&outcome.call.serial) {
            let finding = Finding::new(
                &GET_UNRELATED,
                "progress",
                "a running request's progress came on the GET stream",
            );
            context.report(finding.with_evidence([&progress.event]));
        }
    }

    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &Exchange) {
        let Some(replied_at) = self.finished.remove(&exchange.id) else {
            return;
        };
        if exchange.ended_by() == Some(Role::Server) {
            context.pass(&ENDS);
        } else if context.now().saturating_sub(replied_at) >= MAX_LINGER_MICROSECONDS {
            context.report(Finding::new(
                &ENDS,
                "left-open",
                "a stream was still open a second after its response",
            ));
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        if let Some(stream) = ExchangeWithHead::from_head_event(context, event)
            .filter(|stream| is_event_stream(stream) && stream.exchange.revision.is_stateless())
        {
            judge_buffering(context, &stream);
        }
    }
}

impl StreamState {
    /// Judges a request or notification from the server on `stream`.
    fn judge_stream_message(
        &mut self,
        context: &mut Context<'_>,
        stream: &ExchangeWithHead<'_>,
        tracked: &Arc<TrackedMessage>,
    ) {
        let method = tracked.message.method();
        let is_progress = method == "notifications/progress";
        if let Some(call) = tracked
            .call()
            .filter(|call| is_change_notification(method) && is_read_only(call))
        {
            let message = format!("{method} came on the stream of {}", call.message.method());
            context.report(
                Finding::new(&RELATED, "unrelated", message)
                    .warn_if(!context.revision.is_stateless()),
            );
        }
        if self.is_broadcast(context, stream, tracked) || !is_progress {
            return;
        }
        let token = &tracked.message.params()["progressToken"];
        let has_token = |call: &TrackedMessage| {
            call.message
                .meta("progressToken")
                .is_some_and(|call_token| json::json_eq(call_token, token))
        };
        if stream.exchange.calls.iter().any(|call| has_token(call)) {
            context.pass(&RELATED);
            if has_get_stream(context) {
                context.pass(&GET_UNRELATED);
                context.pass(&BROADCAST);
            }
        } else if let Some(owner) = context
            .pending_calls(Role::Client)
            .find(|open| has_token(&open.call))
            // A task may report on any stream, so its progress may precede the response that
            // creates it.
            .filter(|owner| !owner.call.requests_task())
        {
            if stream.has_method("GET") {
                self.misrouted_progress
                    .insert(owner.call.serial, tracked.clone());
            } else {
                let finding = Finding::new(
                    &RELATED,
                    "other-request",
                    "one request's progress came on the stream of another",
                );
                context.report(
                    finding
                        .with_evidence([&owner.call.event])
                        .warn_if(!context.revision.is_stateless()),
                );
            }
        }
    }

    /// Ids and tokens may be reused once their call has ended, so both streams must have been open
    /// at the same time.
    fn is_broadcast(
        &mut self,
        context: &mut Context<'_>,
        stream: &ExchangeWithHead<'_>,
        tracked: &Arc<TrackedMessage>,
    ) -> bool {
        if context.revision.is_stateless() {
            return false;
        }
        let started_at = stream
            .exchange
            .events
            .first()
            .map_or(0, |request| request.at);
        // Two calls may log the same message, each on its own stream.
        let may_recur =
            tracked.kind() != Kind::Request && tracked.message.method() != "notifications/progress";
        let is_duplicate = |earlier: &&Arc<TrackedMessage>| {
            let is_simultaneous = earlier.call().and(tracked.call()).is_none()
                && tracked.event.at <= earlier.event.at + DUPLICATE_WINDOW_MICROSECONDS;
            earlier.exchange != tracked.exchange
                && earlier.event.at >= started_at
                && (is_simultaneous || !may_recur)
                && earlier.message.value == tracked.message.value
        };
        let Some(duplicate) = self.recent.iter().find(is_duplicate) else {
            self.recent.push_front(tracked.clone());
            self.recent.truncate(MAX_RECENT_MESSAGES);
            return false;
        };
        // Without a session, each POST may number its own requests from the start.
        if context.connection.session.is_some() || tracked.kind() != Kind::Request {
            let finding = Finding::new(
                &BROADCAST,
                "broadcast",
                "the same message came on two streams",
            );
            context.report(finding.with_evidence([&duplicate.event]).warn_if(may_recur));
            self.misrouted_progress.clear();
        }
        true
    }
}

fn judge_buffering(context: &mut Context<'_>, stream: &ExchangeWithHead<'_>) {
    if stream
        .head
        .headers
        .get(BUFFERING_HEADER)
        .is_some_and(|value| value.eq_ignore_ascii_case("no"))
    {
        context.pass(&UNBUFFERED);
    } else if context.connection.opening.remote {
        context.skip(
            &UNBUFFERED,
            "a proxy in front of a remote server removes that header",
        );
    } else if is_behind_nginx(stream) {
        context.skip(
            &UNBUFFERED,
            "nginx removes that header from the responses that it proxies",
        );
    } else {
        context.report(
            stream
                .build_finding(
                    &UNBUFFERED,
                    "missing",
                    "an event stream lacks X-Accel-Buffering: no",
                )
                .at_status(),
        );
    }
}

fn is_behind_nginx(stream: &ExchangeWithHead<'_>) -> bool {
    let headers = &stream.head.headers;
    headers
        .all("Server")
        .chain(headers.all("Via"))
        .any(|value| {
            let value = value.to_ascii_lowercase();
            NGINX_PRODUCTS.iter().any(|product| value.contains(product))
        })
}

fn is_event_stream(response: &ExchangeWithHead<'_>) -> bool {
    response.head.is_success() && response.head.headers.is_type(EVENT_STREAM)
}

fn has_get_stream(context: &Context<'_>) -> bool {
    let allows_get_stream = !context.revision.is_stateless();
    let mut open = context
        .connection
        .exchanges
        .values()
        .filter_map(ExchangeWithHead::from_exchange);
    allows_get_stream
        && open.any(|open| {
            open.has_method("GET") && is_event_stream(&open) && !open.exchange.is_resumption()
        })
}

fn is_change_notification(method: &str) -> bool {
    method.ends_with("/list_changed") || method == "notifications/resources/updated"
}

/// Whether `call` has no side effects.
fn is_read_only(call: &TrackedMessage) -> bool {
    call.method.is_some_and(|method| {
        method.list.is_some() || matches!(method.name, "ping" | "server/discover")
    })
}
