//! Framing, JSON and headers.

use mcp_proctor::internal::protocol::json::{self, Ambiguity};
use mcp_proctor::internal::protocol::jsonrpc::{EnvelopeDefect, Frame, Id};
use mcp_proctor::internal::protocol::lines::LineSplitter;
use mcp_proctor::internal::protocol::sse::{SseDecoder, SseEvent};
use mcp_proctor::internal::protocol::{header, meta};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn decode_events(stream: &[u8], chunk: usize) -> Vec<SseEvent> {
    let (mut decoder, mut events) = (SseDecoder::default(), Vec::new());
    for chunk in stream.chunks(chunk) {
        decoder.push(chunk, |event| events.push(event)).unwrap();
    }
    events
}

fn find_flaw(text: &str) -> Option<EnvelopeDefect> {
    match Frame::parse(text.as_bytes()) {
        Frame::Single(message) => message.defect,
        other => panic!("{other:?}"),
    }
}

#[test]
fn sse_decoder_accepts_every_legal_encoding() {
    let stream = "\u{feff}: comment\r\nid: 1\rretry: 50\nretry: soon\ndata\n\nevent:message\ndata:{\r\ndata:  }\nother: x\r\n\r\ndata: cut off";
    let priming_event = SseEvent {
        id: Some("1".into()),
        retry: Some(50),
        ..SseEvent::with_data("")
    };
    let message = SseEvent {
        name: Some("message".into()),
        ..SseEvent::with_data("{\n }")
    };
    assert_eq!(
        (priming_event.message(), message.message().is_some()),
        (None, true)
    );
    for chunk in [1, 2, 1000] {
        assert_eq!(
            decode_events(stream.as_bytes(), chunk),
            [priming_event.clone(), message.clone()]
        );
    }
}

#[test]
fn legal_json_beyond_parser_limits_has_no_flaw() {
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for edge_case in [deep.as_str(), "1e999", r#""\ud800""#] {
        let text = format!(r#"{{"jsonrpc":"2.0","id":5,"result":{{"a":{edge_case}}}}}"#);
        let Frame::Single(message) = Frame::parse(text.as_bytes()) else {
            panic!()
        };
        assert_eq!(
            (message.id(), message.defect, message.is_fully_parsed()),
            (Some(Id::Integer(5)), None, false)
        );
    }
}

#[test]
fn duplicate_key_is_detected_at_any_depth() {
    let document = json::parse(br#"{"a":[{"name":1,"n\u0061me":2}]}"#).unwrap();
    assert_eq!(
        document.ambiguity,
        Some(Ambiguity::DuplicateKey("name".into()))
    );
}

#[test]
fn object_of_any_size_keeps_key_order_and_last_duplicate() {
    for member_count in 1..20 {
        let members = String::from_iter((0..member_count).rev().map(|n| format!(r#","k{n}":{n}"#)));
        let document = json::parse(format!(r#"{{"a":0{members},"a":1}}"#).as_bytes()).unwrap();
        assert_eq!(document.value.to_string(), format!(r#"{{"a":1{members}}}"#));
        assert_eq!(
            document.ambiguity,
            Some(Ambiguity::DuplicateKey("a".into()))
        );
    }
}

#[test]
fn written_frame_equals_parsed_frame() {
    let numbers = "[0,-0.0,1.0,1e300,5e-324,18446744073709551615,-9223372036854775808]";
    let message = format!(r#"{{"id":1.0,"method":"\u0000\u2028😀","params":{{"a":{numbers}}}}}"#);
    let mut value: serde_json::Value = serde_json::from_str(&message).unwrap();
    let mut nested = serde_json::json!([]);
    for _ in 0..140 {
        for source in [&value, &nested] {
            let bytes = source.to_string().into_bytes();
            let (written, parsed) = (
                Frame::from_serialized(&bytes, source.clone()),
                Frame::parse(&bytes),
            );
            assert_eq!(format!("{written:?}"), format!("{parsed:?}"));
        }
        (value, nested) = (vec![value].into(), vec![nested].into());
    }
}

#[test]
fn only_error_response_may_omit_id() {
    let error = r#""error":{"code":-32700,"message":""}"#;
    assert_eq!(find_flaw(&format!(r#"{{"jsonrpc":"2.0",{error}}}"#)), None);
    assert_eq!(
        find_flaw(&format!(r#"{{"jsonrpc":"2.0","id":null,{error}}}"#)),
        None
    );
    assert_eq!(
        find_flaw(r#"{"jsonrpc":"2.0","id":null,"result":{}}"#),
        Some(EnvelopeDefect::NullId)
    );
    assert_eq!(
        find_flaw(r#"{"jsonrpc":"2.0","id":1.5,"method":"a"}"#),
        Some(EnvelopeDefect::BadId)
    );
}

#[test]
fn pointer_locates_value_or_nearest_ancestor() {
    let text = r#" {"a/b": [1, {"c" : "é"}]}"#;
    let text_at = |pointer| &text[json::locate(text, pointer).unwrap()];
    assert_eq!(
        (text_at("/a~1b/1/c"), text_at("/a~1b/1/missing")),
        (r#""é""#, r#"{"c" : "é"}"#)
    );
}

#[test]
fn meta_keys_are_validated_against_grammar() {
    for legal in ["a", "", "com.example/", "com.ex-ample2/a_b.c-d"] {
        assert_eq!(meta::find_key_problem(legal), None, "{legal}");
    }
    for illegal in ["_a", "a b", "/a", "2a.b/c", "a-/b", "a/b/c", "a..b/c"] {
        assert!(meta::find_key_problem(illegal).is_some(), "{illegal}");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn header_encoding_round_trips(text in "(?s)(=\\?base64\\?)?.{0,12}(\\?=)?") {
        let encoded = header::encode(&text);
        prop_assert!(encoded.trim() == encoded && encoded.bytes().all(|byte| (0x20..0x7f).contains(&byte)));
        prop_assert_eq!(header::decode(&encoded), Some(text));
    }

    #[test]
    fn sse_event_round_trips_with_any_chunk_size(data in "[a {}:\n]{0,20}", chunk in 1..9_usize) {
        let event = SseEvent::with_data(data);
        prop_assert_eq!(decode_events(&event.encode(), chunk), [event]);
    }

    #[test]
    fn lines_round_trip_with_any_chunk_size(text in "[ab\r\n]{0,30}", chunk in 1..9_usize) {
        let (mut splitter, mut lines) = (LineSplitter::default(), Vec::new());
        for chunk in text.as_bytes().chunks(chunk) {
            splitter.push(chunk, |line| lines.push(line)).unwrap();
        }
        lines.push(splitter.take_remainder().unwrap_or_default());
        prop_assert_eq!(lines.join(&b'\n'), text.into_bytes());
    }
}
