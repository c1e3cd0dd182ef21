//! Renders events as evidence: redacted, with the offending range marked, and truncated.

use std::ops::Range;
use std::sync::Arc;

use super::finding::Mark;
use crate::model::{Evidence, Source};
use crate::protocol::http::Headers;
use crate::protocol::sse::SseEvent;
use crate::protocol::{Payload, Role, json};
use crate::transcript::{Event, EventKind, Redactor};

pub(super) const MAX_FINDING_EVIDENCE_BYTES: usize = 4000;
pub(super) const MAX_PASS_EVIDENCE_BYTES: usize = 400;
/// Evidence without a mark shows only the start of a message, so only this much of it is redacted.
const MAX_REDACTED_BYTES: usize = 4 * MAX_FINDING_EVIDENCE_BYTES;

/// Headers that every exchange has, and that no check is about.
const OMITTED_HEADERS: [&str; 8] = [
    "date",
    "server",
    "connection",
    "keep-alive",
    "content-length",
    "transfer-encoding",
    "user-agent",
    "vary",
];

/// Renders `events` as evidence without a mark.
pub(crate) fn render_unmarked(events: &[Arc<Event>], redactor: &Redactor) -> Vec<Evidence> {
    render_events(events, None, MAX_PASS_EVIDENCE_BYTES, redactor)
}

pub(super) fn render_events(
    events: &[Arc<Event>],
    mark: Option<&Mark>,
    max_bytes: usize,
    redactor: &Redactor,
) -> Vec<Evidence> {
    let mut pending_mark = mark;
    let mut rendered = Vec::new();
    // Iterates in reverse, so that `mark` is applied to the last matching event.
    for event in events.iter().rev() {
        let is_marked_in_body = matches!(pending_mark, Some(Mark::Json(..)));
        let prefix = clip_event(event).filter(|_| !is_marked_in_body);
        let redacted = redactor.redact_event(prefix.as_ref().unwrap_or(event));
        let Some((from, head, body)) = describe_event(&redacted.kind) else {
            continue;
        };
        let mark = pending_mark.and_then(|mark| locate_mark(mark, event, &head, &body));
        pending_mark = pending_mark.filter(|_| mark.is_none());
        rendered.push(truncate_evidence(
            Evidence {
                from,
                text: head + &body,
                mark,
            },
            max_bytes,
        ));
    }
    rendered.reverse();
    rendered
}

/// A large message cut to [`MAX_REDACTED_BYTES`], or `None` for any other event.
pub(crate) fn clip_event(event: &Event) -> Option<Event> {
    let clip = |data: &[u8]| Some(Payload(data.get(..MAX_REDACTED_BYTES)?.to_vec()));
    let kind = match &event.kind {
        EventKind::Line { from, data } => EventKind::Line {
            from: *from,
            data: clip(data)?,
        },
        EventKind::HttpBody { exchange, data } => EventKind::HttpBody {
            exchange: *exchange,
            data: clip(data)?,
        },
        EventKind::Sse { exchange, block } => EventKind::Sse {
            exchange: *exchange,
            block: SseEvent {
                data: Some(clip(block.data.as_ref()?)?),
                ..block.clone()
            },
        },
        _ => return None,
    };
    Some(Event { kind, ..*event })
}

/// Returns the source, the text that precedes the message, and the message.
fn describe_event(kind: &EventKind) -> Option<(Source, String, String)> {
    let source = |role: &Role| match role {
        Role::Client => Source::Client,
        Role::Server => Source::Server,
    };
    let harness_note = |text: String| (Source::Harness, text, String::new());
    Some(match kind {
        EventKind::Line { from, data } | EventKind::Unterminated { from, data } => {
            (source(from), String::new(), data.text().into())
        }
        EventKind::HttpRequest { request, .. } => {
            let separator = if request.body.is_empty() { "" } else { "\n\n" };
            (
                Source::Client,
                format!(
                    "{} {}{}{separator}",
                    request.method,
                    request.url,
                    format_headers(&request.headers)
                ),
                request.body.text().into(),
            )
        }
        EventKind::HttpHead { head, .. } => (
            Source::Server,
            format!("HTTP {}{}", head.status, format_headers(&head.headers)),
            String::new(),
        ),
        EventKind::HttpBody { data, .. } => (Source::Server, String::new(), data.text().into()),
        EventKind::Sse { block, .. } => {
            let fields = [
                ("event", block.name.clone().filter(|name| name != "message")),
                ("id", block.id.clone()),
                ("retry", block.retry.map(|ms| ms.to_string())),
            ];
            let head: String = fields
                .into_iter()
                .filter_map(|(name, value)| Some(format!("{name}: {}\n", value?)))
                .collect();
            (
                Source::Server,
                head + "data: ",
                block
                    .data
                    .as_ref()
                    .map(|data| data.text().into())
                    .unwrap_or_default(),
            )
        }
        EventKind::Stderr { text } => (Source::Stderr, take_last_lines(text), String::new()),
        EventKind::HttpEnd {
            error: Some(error), ..
        } => harness_note(format!("the exchange broke off: {error}")),
        EventKind::HttpEnd {
            by: Role::Client, ..
        } => harness_note("the client closed the stream".to_owned()),
        EventKind::Eof { from } => harness_note(format!("the {from} closed its end of stdio")),
        EventKind::Exit {
            code: Some(code), ..
        } => harness_note(format!("the process exited with code {code}")),
        EventKind::Exit {
            signal: Some(signal),
            ..
        } => harness_note(format!("the process was ended by signal {signal}")),
        EventKind::Exit { .. } => harness_note("the process ended".to_owned()),
        EventKind::Quiet => {
            harness_note("no reply, although a later request was answered".to_owned())
        }
        EventKind::Timeout { waited_ms } => harness_note(format!(
            "still waiting after {:.1} s",
            *waited_ms as f64 / 1000.0
        )),
        EventKind::Limit { what } => harness_note(what.clone()),
        _ => return None,
    })
}

fn format_headers(headers: &Headers) -> String {
    let relevant_headers = headers.0.iter().filter(|(name, _)| {
        !OMITTED_HEADERS
            .iter()
            .any(|omitted| name.eq_ignore_ascii_case(omitted))
    });
    relevant_headers
        .map(|(name, value)| format!("\n{name}: {value}"))
        .collect()
}

/// Returns the last 8 lines of `text`, where a stack trace states the error.
fn take_last_lines(text: &str) -> String {
    let text = text.trim_end();
    let start = text
        .rmatch_indices('\n')
        .nth(7)
        .map_or(0, |(offset, _)| offset + 1);
    text[start..].to_owned()
}

fn locate_mark(mark: &Mark, event: &Arc<Event>, head: &str, body: &str) -> Option<Range<usize>> {
    match mark {
        Mark::Json(_, Some(subject)) if !Arc::ptr_eq(subject, event) => None,
        Mark::Json(pointer, _) => {
            let span = json::locate(body, pointer).unwrap_or(0..body.len());
            (!span.is_empty()).then(|| head.len() + span.start..head.len() + span.end)
        }
        Mark::Status => matches!(event.kind, EventKind::HttpHead { .. })
            .then_some("HTTP ".len().."HTTP 200".len()),
        Mark::Header(name) => {
            let start = head
                .to_ascii_lowercase()
                .find(&format!("\n{}:", name.to_ascii_lowercase()))?
                + 1;
            Some(
                start
                    ..head[start..]
                        .find('\n')
                        .map_or(head.len(), |length| start + length),
            )
        }
    }
}

fn truncate_evidence(mut evidence: Evidence, max_bytes: usize) -> Evidence {
    let text = &evidence.text;
    if text.len() <= max_bytes {
        return evidence;
    }
    let start = text.floor_char_boundary(
        evidence
            .mark
            .as_ref()
            .map_or(0, |mark| mark.start.saturating_sub(max_bytes / 2)),
    );
    let end = text.floor_char_boundary(start + max_bytes);
    let (prefix, suffix) = (
        if start > 0 { "…" } else { "" },
        if end < text.len() { "…" } else { "" },
    );
    let shift = |offset: usize| offset.clamp(start, end) - start + prefix.len();
    evidence.mark = evidence.mark.map(|mark| shift(mark.start)..shift(mark.end));
    evidence.text = format!("{prefix}{}{suffix}", &text[start..end]);
    evidence
}
