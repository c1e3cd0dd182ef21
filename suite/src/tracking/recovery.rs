//! Recovers messages from a stdout that contains other output, so that one stray `print` produces
//! one finding and not also a missing response.

use serde_json::value::RawValue;

/// Recovery is best-effort and stops at these limits.
const MAX_BUFFERED_BYTES: usize = 1 << 20;
const MAX_PARSE_ATTEMPTS: usize = 16;

#[derive(Debug, Default)]
pub(super) struct MessageRecovery {
    buffer: Vec<u8>,
}

impl MessageRecovery {
    /// Consumes a `line` that is not a message, and returns the messages that it contains or
    /// completes.
    pub(super) fn push(&mut self, line: &[u8]) -> Vec<Vec<u8>> {
        if self.buffer.len() > MAX_BUFFERED_BYTES {
            self.buffer.clear();
        }
        self.buffer
            .extend_from_slice(String::from_utf8_lossy(line).as_bytes());
        // Indented JSON ends in the first column; trying sooner would take quadratic time.
        if line.starts_with(b" ") && self.buffer.len() > line.len() {
            return Vec::new();
        }
        let buffer = std::mem::take(&mut self.buffer);
        let mut rest = buffer.as_slice();
        let mut messages = Vec::new();
        for _ in 0..MAX_PARSE_ATTEMPTS {
            let Some(start) = memchr::memchr(b'{', rest) else {
                break;
            };
            rest = &rest[start..];
            match serde_json::Deserializer::from_slice(rest)
                .into_iter::<&RawValue>()
                .next()
            {
                Some(Ok(value)) => {
                    messages.extend(
                        value
                            .get()
                            .contains("\"jsonrpc\"")
                            .then(|| value.get().into()),
                    );
                    rest = &rest[value.get().len()..];
                }
                Some(Err(error)) if error.is_eof() => {
                    self.buffer = rest.to_vec();
                    break;
                }
                _ => rest = &rest[1..],
            }
        }
        messages
    }
}
