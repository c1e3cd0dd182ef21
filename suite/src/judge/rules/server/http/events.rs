//! The names of server-sent events: `message`, and `judge_endpoint` in HTTP+SSE.

use std::sync::Arc;

use super::streams::SKIP_NO_STREAM;
use super::{ANY_HTTP, ExchangeWithHead};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Level, Rule};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Revisions, Transport, json};
use crate::transcript::Event;

const LEGACY_SSE_SPEC: &str =
    "https://modelcontextprotocol.io/specification/2024-11-05/basic/transports#http-with-sse";

checks! {
    EVENT_NAME = Check::server("http/event-name", Level::Should, LEGACY_SSE_SPEC, "Sends messages as `message` events, which are all that clients read.")
        .with_transports(ANY_HTTP)
        .with_skip_reason(SKIP_NO_STREAM);
    ENDPOINT = Check::server("http/sse-endpoint", Level::Must, LEGACY_SSE_SPEC, "Begins an HTTP+SSE stream with an `endpoint` event that holds a URI.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_transports(&[Transport::Sse]);
}

#[derive(Default)]
pub(crate) struct EventsRule;

impl Rule for EventsRule {
    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        if let Some((stream, block)) = ExchangeWithHead::from_sse_event(context, event) {
            judge_event_name(context, &stream, block);
            judge_endpoint(context, &stream, block);
        }
    }
}

fn judge_event_name(context: &mut Context<'_>, stream: &ExchangeWithHead<'_>, block: &SseEvent) {
    if block.message().is_some() {
        context.pass(&EVENT_NAME);
    } else if let (Some(name), Some(data)) = (&block.name, &block.data)
        && json::parse(data).is_ok_and(|parsed| {
            parsed.value.get("jsonrpc").is_some() && parsed.value["method"] != "ping"
        })
    {
        let message = format!(
            "a message came in an event named {:?}, which clients ignore",
            json::truncate_preview(name)
        );
        context.report(stream.build_finding(&EVENT_NAME, "other-name", message));
    }
}

fn judge_endpoint(context: &mut Context<'_>, stream: &ExchangeWithHead<'_>, block: &SseEvent) {
    if let Some(uri) = block.endpoint() {
        let is_uri = !uri.is_empty() && fluent_uri::UriRef::parse(uri.as_ref()).is_ok();
        context.judge(
            &ENDPOINT,
            (!is_uri).then(|| {
                stream.build_finding(
                    &ENDPOINT,
                    "not-a-uri",
                    "the endpoint event does not hold a URI",
                )
            }),
        );
    } else if block.message().is_some()
        && stream.has_method("GET")
        && context.connection.transport() == Transport::Sse
        && !stream.exchange.announces_endpoint()
    {
        context.report(
            stream
                .build_finding(
                    &ENDPOINT,
                    "not-first",
                    "a message came before the endpoint event",
                )
                .into_warning(),
        );
    }
}
