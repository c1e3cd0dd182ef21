//! The judge accepts any events in any order, and its verdicts are deterministic.

#![no_main]

use mcp_proctor::generate::Choices;
use mcp_proctor::generate::damage;
use mcp_proctor::internal::generate::messages::MessageGenerator;
use mcp_proctor::internal::judge::Judge;
use mcp_proctor::internal::protocol::http::{EVENT_STREAM, Headers, HttpHead, HttpRequest, JSON};
use mcp_proctor::internal::protocol::sse::SseEvent;
use mcp_proctor::internal::protocol::{Payload, Revision, Role, Transport};
use mcp_proctor::internal::transcript::{
    ConnectionId, ConnectionInfo, Event, EventKind, ExchangeId, Redactor, TestedRoles,
};
use mcp_proctor::judge::CheckResult;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let events = generate_transcript(&mut Choices::from_bytes(bytes));
    let results = judge_events(&events);
    assert_eq!(results, judge_events(&events));
    for step in results.iter().flat_map(|result| &result.evidence) {
        assert!(
            step.mark
                .clone()
                .is_none_or(|mark| step.text.get(mark).is_some())
        );
    }
});

fn judge_events(events: &[EventKind]) -> Vec<CheckResult> {
    let mut judge = Judge::default();
    for (kind, at) in events.iter().cloned().zip(0..) {
        judge.observe(Event {
            at: at * 1000,
            connection: ConnectionId(1),
            kind,
        });
    }
    judge.collect_results(&Redactor::default())
}

fn generate_transcript(choices: &mut Choices) -> Vec<EventKind> {
    let (revision, transport) = (
        choices.one_of(Revision::ALL),
        choices.one_of(Transport::ALL),
    );
    let mut events = vec![EventKind::Open(ConnectionInfo {
        tested: choices.one_of([TestedRoles::Server, TestedRoles::Client, TestedRoles::Both]),
        revision: choices.one_of([Some(revision), None]),
        ..ConnectionInfo::observed(transport, None)
    })];
    for _ in 0..choices.below(24) {
        events.push(match choices.below(16) {
            0..=12 if transport == Transport::Stdio => {
                let from = choices.one_of([Role::Client, Role::Server]);
                EventKind::Line {
                    from,
                    data: generate_message(from, revision, choices),
                }
            }
            0..=12 => generate_http_event(revision, choices),
            13 => EventKind::Quiet,
            14 => EventKind::Timeout { waited_ms: 1 },
            _ => EventKind::Exit {
                code: Some(1),
                signal: None,
            },
        });
    }
    events.push(EventKind::Close);
    events
}

fn generate_http_event(revision: Revision, choices: &mut Choices) -> EventKind {
    let exchange = ExchangeId(choices.below(4) as u32);
    match choices.below(5) {
        0 => {
            let request = HttpRequest {
                method: choices.one_of(["POST", "POST", "GET", "DELETE"]).to_owned(),
                url: "http://127.0.0.1/mcp".to_owned(),
                headers: generate_headers(choices),
                body: generate_message(Role::Client, revision, choices),
            };
            EventKind::HttpRequest { exchange, request }
        }
        1 => {
            let status = choices.one_of([200, 202, 400, 401, 403, 404, 405, 429, 500]);
            EventKind::HttpHead {
                exchange,
                head: HttpHead {
                    status,
                    headers: generate_headers(choices),
                },
            }
        }
        2 => EventKind::HttpBody {
            exchange,
            data: generate_message(Role::Server, revision, choices),
        },
        3 => {
            let id = choices
                .one_of([None, Some(""), Some("1")])
                .map(str::to_owned);
            let block = SseEvent {
                id,
                ..SseEvent::with_data(generate_message(Role::Server, revision, choices))
            };
            EventKind::Sse { exchange, block }
        }
        _ => EventKind::HttpEnd {
            exchange,
            by: choices.one_of([Role::Server, Role::Client]),
            error: None,
        },
    }
}

fn generate_headers(choices: &mut Choices) -> Headers {
    let mut headers = Headers::from_iter([("Content-Type", choices.one_of([JSON, EVENT_STREAM]))]);
    for _ in 0..choices.below(4) {
        let (name, value) = damage::header(choices);
        headers.set(name, value.unwrap_or_default());
    }
    headers
}

/// Uses only three ids, so that responses often match requests.
fn generate_message(from: Role, revision: Revision, choices: &mut Choices) -> Payload {
    let mut message = MessageGenerator::for_sender(from, revision).generate_message(choices);
    if let Some(id) = message.get_mut("id") {
        *id = choices.below(3).into();
    }
    match choices.below(12) {
        10 => (&damage::envelope(message, choices)).into(),
        11 => damage::bytes(&message, choices),
        _ => (&message).into(),
    }
}
