//! Sorts entries by their start time, in bounded memory.
//!
//! mitmproxy writes an entry when its response ends, so a stream follows the replies to the
//! requests that it carried.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::entry::Capture;

const MAX_BUFFERED_BYTES: usize = 32 << 20;

#[derive(Default)]
pub(super) struct ReorderBuffer {
    /// By start time, and then by index in the file.
    captures: BTreeMap<(Timestamp, u64), Capture>,
    byte_count: usize,
    entry_count: u64,
    /// An entry without a start time gets that of the previous one.
    previous_start: Timestamp,
}

impl ReorderBuffer {
    pub(super) fn push(&mut self, capture: Capture) {
        self.previous_start = capture.started_at.unwrap_or(self.previous_start);
        self.byte_count += capture.byte_count;
        self.entry_count += 1;
        let key = (self.previous_start, self.entry_count);
        self.captures.insert(key, capture);
    }

    /// Removes the earliest entry.
    pub(super) fn pop(&mut self) -> Option<Capture> {
        let (_, capture) = self.captures.pop_first()?;
        self.byte_count -= capture.byte_count;
        Some(capture)
    }

    /// Removes the earliest entry if the buffer is over its limit.
    pub(super) fn pop_excess(&mut self) -> Option<Capture> {
        (self.byte_count > MAX_BUFFERED_BYTES).then(|| self.pop())?
    }
}
