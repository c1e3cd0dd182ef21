//! The last bytes of a process's output.

use tokio::io::{AsyncRead, AsyncReadExt};

const MAX_TAIL_BYTES: usize = 8 << 10;

#[derive(Debug, Default)]
pub(crate) struct OutputTail {
    bytes: Vec<u8>,
    is_truncated: bool,
}

impl OutputTail {
    /// Reads once, and returns whether `pipe` is still open. Cancel-safe.
    pub(crate) async fn read(&mut self, pipe: &mut (impl AsyncRead + Unpin)) -> bool {
        self.bytes.reserve(MAX_TAIL_BYTES);
        let is_open = matches!(pipe.read_buf(&mut self.bytes).await, Ok(1..));
        if let Some(excess @ 1..) = self.bytes.len().checked_sub(MAX_TAIL_BYTES) {
            self.bytes.drain(..excess);
            self.is_truncated = true;
        }
        is_open
    }

    /// Reads until the pipe closes. Cancel-safe.
    pub(crate) async fn read_to_end(&mut self, pipe: &mut (impl AsyncRead + Unpin)) {
        while self.read(pipe).await {}
    }

    /// Takes the lines that are complete.
    pub(crate) fn take_lines(&mut self) -> Option<String> {
        self.take_until(memchr::memrchr(b'\n', &self.bytes)? + 1)
    }

    pub(crate) fn take(&mut self) -> Option<String> {
        self.take_until(self.bytes.len())
    }

    fn take_until(&mut self, end: usize) -> Option<String> {
        let taken: Vec<u8> = self.bytes.drain(..end).collect();
        let text = String::from_utf8_lossy(&taken);
        if std::mem::take(&mut self.is_truncated) {
            // Drop the truncated first word: it may be part of a secret that the redactor would not
            // recognize.
            let rest = text.trim_start_matches(|c: char| !c.is_whitespace());
            return Some(format!("…{rest}"));
        }
        Some(text.into_owned()).filter(|text| !text.is_empty())
    }
}
