//! The HTTP transports: requirements on a server's statuses, headers and streams.

pub(super) mod annotations;
pub(super) mod events;
pub(super) mod headers;
pub(super) mod origin;
pub(super) mod resumption;
pub(super) mod sessions;
pub(super) mod statuses;
pub(super) mod streams;

use std::sync::Arc;

use crate::judge::{Check, Context, Finding};
use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Revisions, Transport};
use crate::tracking::{Exchange, HttpDefect};
use crate::transcript::{Event, EventKind};

const STREAMABLE: &[Transport] = &[Transport::Http];
const ANY_HTTP: &[Transport] = &[Transport::Http, Transport::Sse];

/// Streamable HTTP with sessions, a GET stream and event ids.
const WITH_SESSIONS: Revisions = Revisions::STREAMABLE_HTTP.and(Revisions::HANDSHAKE);
const HANDSHAKE_SENDING: &str = "basic/transports#sending-messages-to-the-server";

/// An exchange with the MCP endpoint whose response head has arrived. A stream may never end, so
/// most verdicts are recorded at this point.
struct ExchangeWithHead<'a> {
    exchange: &'a Exchange,
    request: &'a HttpRequest,
    head: &'a HttpHead,
}

impl<'a> ExchangeWithHead<'a> {
    /// `None` unless `event` is the head of a response.
    fn from_head_event(context: &Context<'a>, event: &Arc<Event>) -> Option<Self> {
        let EventKind::HttpHead { exchange, .. } = &event.kind else {
            return None;
        };
        Self::from_exchange(context.connection.exchanges.get(exchange)?)
    }

    /// `None` unless `event` is a block of an event stream.
    fn from_sse_event<'e>(context: &Context<'a>, event: &'e Event) -> Option<(Self, &'e SseEvent)> {
        let EventKind::Sse { exchange, block } = &event.kind else {
            return None;
        };
        Some((
            Self::from_exchange(context.connection.exchanges.get(exchange)?)?,
            block,
        ))
    }

    fn from_exchange(exchange: &'a Exchange) -> Option<Self> {
        let (request, head) = (exchange.request()?, exchange.head()?);
        exchange.is_mcp.then_some(Self {
            exchange,
            request,
            head,
        })
    }

    fn has_method(&self, method: &str) -> bool {
        self.request.method == method
    }

    /// Whether the request had exactly `defects`, and the status is attributable to them.
    fn has_only_defects(&self, defects: &[HttpDefect]) -> bool {
        let mut calls = self.exchange.calls.iter();
        self.exchange.defects == defects
            && calls.all(|call| call.defects.len() == defects.len())
            && !self.head.is_transport_rejection()
    }

    /// Whether the status may only mean that the session has expired. The harness's own sessions
    /// are too short-lived to expire.
    fn may_have_expired(&self, context: &Context<'_>) -> bool {
        self.head.status == 404
            && context.connection.session.is_some()
            && !context.connection.is_harness_client()
    }

    /// Returns a finding unless the status is in `allowed_statuses`.
    fn find_status_violation(
        &self,
        allowed_statuses: &[u16],
        check: &'static Check,
        cause: &str,
        request_description: &str,
    ) -> Option<Finding> {
        let expected = Vec::from_iter(allowed_statuses.iter().map(u16::to_string)).join(" or ");
        (!allowed_statuses.contains(&self.head.status)).then(|| {
            self.build_status_finding(check, cause, request_description)
                .with_expected(format!("HTTP {expected}"))
        })
    }

    fn build_status_finding(
        &self,
        check: &'static Check,
        cause: &str,
        request_description: &str,
    ) -> Finding {
        self.build_finding(
            check,
            cause,
            format!("{request_description} got HTTP {}", self.head.status),
        )
        .at_status()
    }

    fn build_finding(
        &self,
        check: &'static Check,
        cause: &str,
        message: impl Into<String>,
    ) -> Finding {
        Finding::new(check, cause, message).with_evidence(self.exchange.events.iter().take(2))
    }
}
