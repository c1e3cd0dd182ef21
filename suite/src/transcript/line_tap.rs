//! Converts one direction of a stdio connection to events.

use super::EventKind;
use crate::protocol::Role;
use crate::protocol::lines::LineSplitter;

/// Converts the bytes that one role writes to `Line`, `Limit` and `Unterminated` events.
#[derive(Debug)]
pub struct LineTap {
    from: Role,
    splitter: LineSplitter,
    is_skipping: bool,
}

impl LineTap {
    pub fn new(from: Role) -> Self {
        Self {
            from,
            splitter: LineSplitter::default(),
            is_skipping: false,
        }
    }

    /// Returns a `Line` event for each line of `bytes`, a complete write without its final line feed.
    pub fn split_lines(from: Role, bytes: &[u8]) -> impl Iterator<Item = EventKind> {
        let lines = bytes.split(|&byte| byte == b'\n');
        lines.map(move |line| EventKind::Line {
            from,
            data: line.to_vec().into(),
        })
    }

    /// Emits a `Line` event for each line that `chunk` completes. If an incomplete line exceeds
    /// `MAX_MESSAGE_BYTES`, emits one `Limit` event and discards that line up to its line feed.
    pub fn push_chunk(&mut self, mut chunk: &[u8], mut emit: impl FnMut(EventKind)) {
        if self.is_skipping {
            let Some(line_end) = memchr::memchr(b'\n', chunk) else {
                return;
            };
            chunk = &chunk[line_end + 1..];
        }
        let from = self.from;
        let result = self.splitter.push(chunk, |line| {
            let data = line.into();
            emit(EventKind::Line { from, data });
        });
        self.is_skipping = result.is_err();
        if let Err(limit) = result {
            let what = limit.to_string();
            emit(EventKind::Limit { what });
        }
    }

    /// Whether the current line exceeded `MAX_MESSAGE_BYTES` and is being discarded.
    pub fn is_skipping(&self) -> bool {
        self.is_skipping
    }

    /// Returns the `Unterminated` event for the bytes after the last line feed, if there are any.
    pub fn take_unterminated(&mut self) -> Option<EventKind> {
        Some(EventKind::Unterminated {
            from: self.from,
            data: self.splitter.take_remainder()?.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::protocol::MAX_MESSAGE_BYTES;
    use crate::transcript::test_support::{build_seeded_config, generate_chunks};

    const FROM: Role = Role::Server;

    fn collect_events(chunks: &[impl AsRef<[u8]>]) -> Vec<EventKind> {
        let (mut tap, mut events) = (LineTap::new(FROM), Vec::new());
        for chunk in chunks {
            tap.push_chunk(chunk.as_ref(), |event| events.push(event));
        }
        events.extend(tap.take_unterminated());
        events
    }

    fn build_line(text: &str) -> EventKind {
        EventKind::Line {
            from: FROM,
            data: text.into(),
        }
    }

    fn generate_stream() -> impl Strategy<Value = Vec<u8>> {
        vec(select(b"\n\n\r{}a \xff".to_vec()), 0..48)
    }

    #[test]
    fn lines_keep_carriage_returns_and_remainder_is_unterminated() {
        let unterminated = EventKind::Unterminated {
            from: FROM,
            data: "rest".into(),
        };
        assert_eq!(
            collect_events(&["a", "b\r\n\nre", "st"]),
            [build_line("ab\r"), build_line(""), unterminated]
        );
    }

    #[test]
    fn oversized_line_emits_one_limit_and_is_discarded() {
        let oversized = vec![0; MAX_MESSAGE_BYTES + 1];
        let events = collect_events(&[&b"first\n"[..], &oversized, b"more", b"end\nnext\n"]);
        let limit = EventKind::Limit {
            what: "a message is longer than 64 MiB".to_owned(),
        };
        assert_eq!(events, [build_line("first"), limit, build_line("next")]);
    }

    proptest! {
        #![proptest_config(build_seeded_config())]

        #[test]
        fn events_do_not_depend_on_chunking(chunks in generate_chunks(generate_stream())) {
            prop_assert_eq!(collect_events(&chunks), collect_events(&[chunks.concat()]));
        }

        #[test]
        fn split_lines_matches_a_terminated_stream(bytes in generate_stream()) {
            let events: Vec<_> = LineTap::split_lines(FROM, &bytes).collect();
            prop_assert_eq!(events, collect_events(&[&bytes[..], b"\n"]));
        }
    }
}
