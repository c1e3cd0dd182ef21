//! Decoded events are independent of the chunk size, and round-trip through encoding.

#![no_main]

use mcp_proctor::internal::protocol::sse::{SseDecoder, SseEvent};

fn decode(stream: &[u8], chunk_size: usize) -> Vec<SseEvent> {
    let (mut decoder, mut events) = (SseDecoder::default(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        let result = decoder.push(chunk, |event| events.push(event));
        result.expect("the input is far below the limit");
    }
    events
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let events = decode(stream, usize::MAX);
    for chunk_size in [1, 2, 7] {
        assert_eq!(decode(stream, chunk_size), events);
    }
    let encoded: Vec<u8> = events.iter().flat_map(SseEvent::encode).collect();
    assert_eq!(decode(&encoded, usize::MAX), events);
});
