//! Converts one HTTP exchange to events.

use super::{EventKind, ExchangeId};
use crate::protocol::http::{EVENT_STREAM, HttpHead, HttpRequest};
use crate::protocol::lines::TooLong;
use crate::protocol::sse::{SseDecoder, SseEvent};
use crate::protocol::{MAX_MESSAGE_BYTES, Role};

/// Builds the events of one exchange: request, head, body or server-sent events, and end.
///
/// A response body that arrives in chunks goes through [`Self::push_chunk`] and
/// [`Self::take_body`]. One that is already complete goes to [`Self::build_body_event`].
#[derive(Debug)]
pub struct ExchangeTap {
    exchange: ExchangeId,
    body: BodyState,
}

#[derive(Debug)]
enum BodyState {
    Buffering(Vec<u8>),
    Streaming(SseDecoder),
    /// `MAX_MESSAGE_BYTES` was exceeded, and further chunks are discarded.
    Overflowed,
}

impl ExchangeTap {
    pub fn new(exchange: ExchangeId) -> Self {
        Self {
            exchange,
            body: BodyState::Buffering(Vec::new()),
        }
    }

    pub fn build_request_event(&self, request: HttpRequest) -> EventKind {
        let exchange = self.exchange;
        EventKind::HttpRequest { exchange, request }
    }

    /// Returns the event for `head`, whose `Content-Type` selects how chunks are decoded.
    pub fn begin_response(&mut self, head: HttpHead) -> EventKind {
        if head.headers.is_type(EVENT_STREAM) {
            self.body = BodyState::Streaming(SseDecoder::default());
        }
        let exchange = self.exchange;
        EventKind::HttpHead { exchange, head }
    }

    /// Emits the server-sent events that `chunk` completes, or buffers it if the response is not an
    /// event stream. Fails once, when more than `MAX_MESSAGE_BYTES` would remain buffered, and
    /// discards all later chunks.
    pub fn push_chunk(
        &mut self,
        chunk: &[u8],
        mut emit: impl FnMut(EventKind),
    ) -> Result<(), TooLong> {
        let exchange = self.exchange;
        let result = match &mut self.body {
            BodyState::Streaming(decoder) => {
                decoder.push(chunk, |block| emit(EventKind::Sse { exchange, block }))
            }
            BodyState::Buffering(bytes) if bytes.len() + chunk.len() > MAX_MESSAGE_BYTES => {
                Err(TooLong)
            }
            BodyState::Buffering(bytes) => {
                bytes.extend_from_slice(chunk);
                Ok(())
            }
            BodyState::Overflowed => Ok(()),
        };
        result.inspect_err(|_| self.body = BodyState::Overflowed)
    }

    /// Whether the event stream has data that lacks its terminating blank line.
    pub fn has_partial_event(&self) -> bool {
        matches!(&self.body, BodyState::Streaming(decoder) if decoder.has_partial_event())
    }

    /// Returns the event for the buffered chunks. `None` for an empty body or an event stream.
    pub fn take_body(&mut self) -> Option<EventKind> {
        let BodyState::Buffering(bytes) = &mut self.body else {
            return None;
        };
        let bytes = std::mem::take(bytes);
        self.build_body_event(bytes)
    }

    /// Returns the event for a complete body, unless `bytes` is empty.
    pub fn build_body_event(&self, bytes: Vec<u8>) -> Option<EventKind> {
        (!bytes.is_empty()).then(|| EventKind::HttpBody {
            exchange: self.exchange,
            data: bytes.into(),
        })
    }

    /// Returns the event for a `block` that is already decoded.
    pub fn build_sse_event(&self, block: SseEvent) -> EventKind {
        let exchange = self.exchange;
        EventKind::Sse { exchange, block }
    }

    pub fn build_end_event(&self, by: Role, error: Option<String>) -> EventKind {
        EventKind::HttpEnd {
            exchange: self.exchange,
            by,
            error,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::protocol::http::{Headers, JSON};
    use crate::transcript::test_support::{build_seeded_config, generate_chunks};

    const EXCHANGE: ExchangeId = ExchangeId(7);

    fn create_tap(content_type: &str) -> ExchangeTap {
        let mut headers = Headers::default();
        headers.set("Content-Type", content_type);
        let mut tap = ExchangeTap::new(EXCHANGE);
        tap.begin_response(HttpHead {
            status: 200,
            headers,
        });
        tap
    }

    /// Returns the body's events, and whether it ends in a partial server-sent event.
    fn decode_body(content_type: &str, chunks: &[impl AsRef<[u8]>]) -> (Vec<EventKind>, bool) {
        let (mut tap, mut events) = (create_tap(content_type), Vec::new());
        for chunk in chunks {
            tap.push_chunk(chunk.as_ref(), |event| events.push(event))
                .unwrap();
        }
        events.extend(tap.take_body());
        (events, tap.has_partial_event())
    }

    fn generate_stream() -> impl Strategy<Value = Vec<u8>> {
        let tokens = vec![
            "data: ", "data", "id: 1", "event: e", "retry: 5", ":", "é", "\u{feff}", "\n", "\n\n",
            "\r", "\r\n",
        ];
        vec(select(tokens), 0..24).prop_map(|tokens| tokens.concat().into_bytes())
    }

    #[test]
    fn json_chunks_become_one_body_event() {
        let expected = EventKind::HttpBody {
            exchange: EXCHANGE,
            data: "{}".into(),
        };
        assert_eq!(decode_body(JSON, &["{", "}"]), (vec![expected], false));
    }

    #[test]
    fn empty_body_has_no_event() {
        assert_eq!(decode_body(JSON, &[""]), (Vec::new(), false));
    }

    #[test]
    fn stream_emits_complete_events_and_reports_partial_event() {
        let expected = EventKind::Sse {
            exchange: EXCHANGE,
            block: SseEvent::with_data("a"),
        };
        assert_eq!(
            decode_body(
                "text/event-stream; charset=utf-8",
                &["data: a\n", "\ndata: b\n"]
            ),
            (vec![expected], true)
        );
    }

    #[test]
    fn oversized_body_fails_once_and_later_chunks_are_discarded() {
        let (mut tap, mut events) = (create_tap(JSON), Vec::new());
        let oversized = vec![0; MAX_MESSAGE_BYTES];
        let results = [&b"{"[..], &oversized, b"}"]
            .map(|chunk| tap.push_chunk(chunk, |event| events.push(event)));
        events.extend(tap.take_body());
        assert_eq!(results, [Ok(()), Err(TooLong), Ok(())]);
        assert_eq!(events, []);
    }

    proptest! {
        #![proptest_config(build_seeded_config())]

        #[test]
        fn events_do_not_depend_on_chunking(
            content_type in select(vec![EVENT_STREAM, JSON]),
            chunks in generate_chunks(generate_stream()),
        ) {
            let expected = decode_body(content_type, &[chunks.concat()]);
            prop_assert_eq!(decode_body(content_type, &chunks), expected);
        }

        #[test]
        fn encoded_blocks_round_trip(data in vec(vec(select(b"a: \n\xff".to_vec()), 0..8), 0..4)) {
            let blocks = data.into_iter().map(SseEvent::with_data);
            let chunks: Vec<_> = blocks.clone().map(|block| block.encode()).collect();
            let tap = ExchangeTap::new(EXCHANGE);
            let expected: Vec<_> = blocks.map(|block| tap.build_sse_event(block)).collect();
            prop_assert_eq!(decode_body(EVENT_STREAM, &chunks), (expected, false));
        }
    }
}
