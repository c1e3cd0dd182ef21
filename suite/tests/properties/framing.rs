//! Line and SSE framing.

use mcp_proctor::internal::protocol::lines::LineSplitter;
use mcp_proctor::internal::protocol::sse::{SseDecoder, SseEvent};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

fn decode_events(stream: &[u8], chunk_size: usize) -> Vec<SseEvent> {
    let (mut decoder, mut events) = (SseDecoder::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        decoder.push(chunk, |event| events.push(event)).unwrap();
    }
    events
}

fn generate_event() -> impl Strategy<Value = SseEvent> {
    let text = || option::of("[a: é]{0,4}");
    let fields = (text(), text(), any::<Option<u64>>(), "[a: é\n]{0,8}");
    fields.prop_map(|(name, id, retry, data)| SseEvent {
        name,
        id,
        retry,
        data: Some(data.into()),
    })
}

proptest! {
    #![proptest_config(super::build_config())]

    #[test]
    fn line_splitter_emits_only_terminated_lines(
        bytes in vec(prop_oneof![Just(b'\n'), Just(b'\r'), any::<u8>()], 0..40),
        chunk_size in 1..9_usize,
    ) {
        let (mut splitter, mut lines) = (LineSplitter::default(), Vec::new());
        for chunk in bytes.chunks(chunk_size) {
            splitter.push(chunk, |line| lines.push(line)).unwrap();
        }
        let mut expected: Vec<_> = bytes.split(|&byte| byte == b'\n').map(Vec::from).collect();
        let remainder = expected.pop().filter(|remainder| !remainder.is_empty());
        prop_assert_eq!(lines, expected);
        prop_assert_eq!(splitter.take_remainder(), remainder);
    }

    #[test]
    fn sse_decoding_is_independent_of_chunk_size(
        stream in "\u{feff}?((data|id|event|retry|)(: ?)?[a1é]{0,2}(\r|\n|\r\n){1,2}){0,8}",
        chunk_size in 1..9_usize,
    ) {
        let stream = stream.as_bytes();
        prop_assert_eq!(decode_events(stream, chunk_size), decode_events(stream, usize::MAX));
    }

    #[test]
    fn sse_events_round_trip_with_any_line_ending(
        events in vec(generate_event(), 0..4),
        line_ending in "\r|\n|\r\n",
        chunk_size in 1..9_usize,
    ) {
        let stream = String::from_utf8(events.iter().flat_map(SseEvent::encode).collect()).unwrap();
        let stream = stream.replace('\n', &line_ending);
        prop_assert_eq!(decode_events(stream.as_bytes(), chunk_size), events);
    }
}
