//! Whether a launched client has chosen the HTTP+SSE transport.
//!
//! A GET does not show that, because a Streamable HTTP client may open one at any time.

use crate::judge::Context;
use crate::protocol::Transport;
use crate::tracking::TrackedMessage;
use crate::transcript::{Event, EventKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TransportChoice {
    Undecided,
    /// It has sent `initialize` by Streamable HTTP, before any GET.
    SentInitialize,
    /// That request was refused.
    Refused,
    /// It has sent a GET after the refusal, as the fallback prescribes.
    OpenedFallbackStream,
    /// It has sent a GET before any refusal, so that was the optional stream of Streamable HTTP.
    OpenedOptionalStream,
    HttpSse,
}

impl TransportChoice {
    /// `transport` is the one that the client was launched for.
    pub(super) fn new(transport: Transport) -> Self {
        match transport {
            Transport::Sse => Self::HttpSse,
            _ => Self::Undecided,
        }
    }

    pub(super) fn observe_message(&mut self, context: &Context<'_>, sent: &TrackedMessage) {
        let EventKind::HttpRequest { request, .. } = &sent.event.kind else {
            return;
        };
        let endpoint = context.connection.opening.endpoint.as_deref();
        let is_other_url = endpoint.is_some_and(|endpoint| !request.url.starts_with(endpoint));
        *self = match *self {
            _ if is_other_url && context.connection.transport() == Transport::Sse => Self::HttpSse,
            Self::OpenedFallbackStream => Self::HttpSse,
            Self::Undecided if sent.message.method() == "initialize" => Self::SentInitialize,
            unchanged => unchanged,
        };
    }

    pub(super) fn observe_event(&mut self, event: &Event) {
        let is_get = matches!(&event.kind, EventKind::HttpRequest { request, .. } if request.method == "GET");
        let is_refusal = matches!(&event.kind, EventKind::HttpHead { head, .. } if matches!(head.status, 400 | 404 | 405));
        *self = match *self {
            Self::SentInitialize if is_refusal => Self::Refused,
            Self::Refused if is_get => Self::OpenedFallbackStream,
            Self::Undecided | Self::SentInitialize if is_get => Self::OpenedOptionalStream,
            unchanged => unchanged,
        };
    }
}
