//! Events, vectors and reports are unchanged by writing and reading.

use mcp_proctor::internal::protocol::{Role, Transport};
use mcp_proctor::internal::report::{Scored, Scoring};
use mcp_proctor::internal::transcript::{
    ConnectionId, ConnectionInfo, Event, EventKind, ExchangeId, TestedRoles, file, import,
};
use mcp_proctor::internal::vector::{self, template};
use mcp_proctor::protocol::Payload;
use mcp_proctor::protocol::http::{Headers, HttpHead};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::json;

use super::{generate_json, generate_report};

fn generate_event_kind() -> impl Strategy<Value = EventKind> {
    let payload = || {
        prop_oneof![
            vec(any::<u8>(), 0..8).prop_map(Payload),
            "(?s).{0,8}".prop_map(Payload::from),
        ]
    };
    let exchange = ExchangeId(1);
    prop_oneof![
        (select(vec![Role::Client, Role::Server]), payload())
            .prop_map(|(from, data)| EventKind::Line { from, data }),
        payload().prop_map(move |data| EventKind::HttpBody { exchange, data }),
        (100..600_u16, vec(("[aA]", ".{0,4}"), 0..3)).prop_map(move |(status, headers)| {
            let head = HttpHead {
                status,
                headers: Headers(headers),
            };
            EventKind::HttpHead { exchange, head }
        }),
        "(?s).{0,8}".prop_map(|text| EventKind::Stderr { text }),
        any::<(Option<i32>, Option<i32>)>()
            .prop_map(|(code, signal)| EventKind::Exit { code, signal }),
        any::<u64>().prop_map(|waited_ms| EventKind::Timeout { waited_ms }),
        generate_json().prop_map(|value| EventKind::Note {
            name: "note".to_owned(),
            value
        }),
    ]
}

proptest! {
    #![proptest_config(super::build_config())]

    #[test]
    fn events_round_trip_through_transcript_file(kinds in vec(generate_event_kind(), 0..8)) {
        let open = EventKind::Open(ConnectionInfo {
            transport: Transport::Stdio,
            tested: TestedRoles::Server,
            revision: None,
            endpoint: None,
            remote: false,
        });
        let kinds = [open].into_iter().chain(kinds).chain([EventKind::Close]);
        let events: Vec<_> = (0..)
            .zip(kinds)
            .map(|(at, kind)| Event { at, connection: ConnectionId(1), kind })
            .collect();
        let (bytes, mut reloaded) = (file::to_bytes("target", &events).unwrap(), Vec::new());
        let imported = import::read(bytes.as_slice(), &mut |event| reloaded.push(event));
        prop_assert!(imported.problems.is_empty());
        prop_assert_eq!(reloaded, events);
    }

    #[test]
    fn request_round_trips_through_vector_file(
        value in generate_json(),
        text in "(\\$|\\$\\{|\\}|a|\"){0,6}",
    ) {
        let request = json!({"method": "ping", "params": {"value": value, "text": text}});
        let step = json!({"request": template::literal(&request)});
        let file = json!({"format": 1, "vectors": [{"name": "test", "steps": [step]}]});
        let parsed = vector::parse(&file.to_string()).unwrap();
        let reloaded = vector::parse(&serde_json::to_string(&parsed).unwrap()).unwrap();
        let stored = reloaded.vectors[0].steps[0].request.as_ref().unwrap();
        prop_assert_eq!(template::fill(stored, &json!({})), Ok(request));
    }

    #[test]
    fn report_round_trips_through_json(report in generate_report(), strict in any::<bool>()) {
        let scored = Scoring { strict, ..Scoring::default() }.score(report);
        let reloaded: Scored = serde_json::from_str(&serde_json::to_string(&scored).unwrap()).unwrap();
        prop_assert_eq!((reloaded.verdict, reloaded.strict), (scored.verdict, strict));
        prop_assert_eq!(reloaded.report, scored.report);
    }
}
