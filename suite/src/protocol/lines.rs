//! Stdio framing: one message per line.

use super::MAX_MESSAGE_BYTES;

/// Splits a byte stream at line feeds, however it is chunked.
#[derive(Debug, Default)]
pub struct LineSplitter {
    partial: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message is longer than {} MiB", MAX_MESSAGE_BYTES >> 20)]
pub struct TooLong;

impl LineSplitter {
    /// Passes each complete line to `emit`, without its line feed.
    pub fn push(&mut self, mut chunk: &[u8], mut emit: impl FnMut(Vec<u8>)) -> Result<(), TooLong> {
        while let Some(end) = memchr::memchr(b'\n', chunk) {
            self.partial.extend_from_slice(&chunk[..end]);
            emit(std::mem::take(&mut self.partial));
            chunk = &chunk[end + 1..];
        }
        if self.partial.len() + chunk.len() > MAX_MESSAGE_BYTES {
            self.partial = Vec::new();
            return Err(TooLong);
        }
        self.partial.extend_from_slice(chunk);
        Ok(())
    }

    /// Takes the bytes received since the last line feed.
    pub fn take_remainder(&mut self) -> Option<Vec<u8>> {
        Some(std::mem::take(&mut self.partial)).filter(|rest| !rest.is_empty())
    }
}
