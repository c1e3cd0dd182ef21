//! Server-sent events, decoded according to the HTML standard but preserving each event's bytes.

use serde::{Deserialize, Serialize};

use super::lines::TooLong;
use super::{MAX_MESSAGE_BYTES, Payload};

/// The fields of one block. Unlike in a browser, a block without data is also reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SseEvent {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Payload>,
}

#[derive(Debug, Default)]
pub struct SseDecoder {
    line: Vec<u8>,
    event: SseEvent,
    after_carriage_return: bool,
    past_first_line: bool,
}

impl SseEvent {
    pub fn with_data(data: impl Into<Payload>) -> Self {
        Self {
            data: Some(data.into()),
            ..Self::default()
        }
    }

    /// The data, if a client would treat it as a JSON-RPC message.
    pub fn message(&self) -> Option<&Payload> {
        let is_message = matches!(self.name.as_deref(), None | Some("" | "message"));
        self.data
            .as_ref()
            .filter(|data| is_message && !data.trim_ascii().is_empty())
    }

    /// The POST URL in an `endpoint` event of the HTTP+SSE transport.
    pub fn endpoint(&self) -> Option<std::borrow::Cow<'_, str>> {
        let data = self
            .data
            .as_ref()
            .filter(|_| self.name.as_deref() == Some("endpoint"));
        data.map(Payload::text)
    }

    pub fn encode(&self) -> Vec<u8> {
        let retry = self.retry.map(|ms| ms.to_string());
        let metadata_fields = [("event", &self.name), ("id", &self.id), ("retry", &retry)];
        let metadata_fields = metadata_fields
            .into_iter()
            .filter_map(|(field, value)| Some((field, value.as_ref()?.as_bytes())));
        let data = self
            .data
            .iter()
            .flat_map(|data| data.split(|&byte| byte == b'\n'));
        let mut block = Vec::new();
        for (field, value) in metadata_fields.chain(data.map(|line| ("data", line))) {
            block.extend([field.as_bytes(), b": ", value, b"\n"].concat());
        }
        block.push(b'\n');
        block
    }
}

impl SseDecoder {
    /// Passes each complete event to `emit`.
    pub fn push(
        &mut self,
        mut chunk: &[u8],
        mut emit: impl FnMut(SseEvent),
    ) -> Result<(), TooLong> {
        while let Some(&first) = chunk.first() {
            if std::mem::take(&mut self.after_carriage_return) && first == b'\n' {
                chunk = &chunk[1..];
                continue;
            }
            let Some(end) = memchr::memchr2(b'\n', b'\r', chunk) else {
                self.line.extend_from_slice(chunk);
                break;
            };
            self.line.extend_from_slice(&chunk[..end]);
            self.after_carriage_return = chunk[end] == b'\r';
            chunk = &chunk[end + 1..];
            if let Some(event) = self.end_line() {
                emit(event);
            }
        }
        let buffered_bytes =
            self.line.len() + self.event.data.as_ref().map_or(0, |data| data.len());
        if buffered_bytes > MAX_MESSAGE_BYTES {
            Err(TooLong)
        } else {
            Ok(())
        }
    }

    /// Whether buffered data lacks its terminating blank line, so that a client would discard it.
    pub fn has_partial_event(&self) -> bool {
        self.event.data.is_some() || self.line.starts_with(b"data")
    }

    fn end_line(&mut self) -> Option<SseEvent> {
        let owned = std::mem::take(&mut self.line);
        let mut line = owned.as_slice();
        if !std::mem::replace(&mut self.past_first_line, true) {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
        }
        if line.is_empty() {
            return Some(std::mem::take(&mut self.event))
                .filter(|event| *event != SseEvent::default());
        }
        let (field, rest) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = rest.get(1..).unwrap_or_default();
        self.set_field(field, value.strip_prefix(b" ").unwrap_or(value));
        None
    }

    fn set_field(&mut self, field: &[u8], value: &[u8]) {
        let text = || String::from_utf8_lossy(value).into_owned();
        match (field, &mut self.event.data) {
            (b"data", Some(Payload(data))) => {
                data.push(b'\n');
                data.extend_from_slice(value);
            }
            (b"data", data) => *data = Some(value.to_vec().into()),
            (b"event", _) => self.event.name = Some(text()),
            (b"id", _) if !value.contains(&0) => self.event.id = Some(text()),
            (b"retry", _) if value.iter().all(u8::is_ascii_digit) => {
                self.event.retry = text().parse().ok().or(self.event.retry);
            }
            _ => {}
        }
    }
}
