//! One entry of a HAR file, and how much of its bodies the exporter saved.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, Visitor};

use crate::protocol::http::{EVENT_STREAM, Headers, HttpHead, HttpRequest};
use crate::protocol::sse::{SseDecoder, SseEvent};
use crate::transcript::import::envelope::Envelope;

/// Firefox truncates bodies at 1 MiB, less the bytes of a character that this would split.
const FIREFOX_BODY_LIMIT: usize = (1 << 20) - 3;
/// An estimate of the memory that an entry takes besides its bodies.
const ENTRY_OVERHEAD_BYTES: usize = 2048;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Entry {
    started_date_time: Option<String>,
    request: Request,
    response: Option<Response>,
    /// Where Chrome keeps the events of a stream.
    #[serde(default, rename = "_eventSourceMessages")]
    events: Vec<ChromeEvent>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Request {
    method: String,
    url: String,
    #[serde(default)]
    headers: Vec<Field>,
    post_data: Option<Content>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    /// 0 or -1 when none came.
    status: i32,
    headers: Vec<Field>,
    content: Content,
}

#[derive(Deserialize)]
struct Field {
    name: String,
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Content {
    mime_type: Option<String>,
    text: Option<BodyText>,
    encoding: Option<String>,
    size: Option<i64>,
    compression: Option<i64>,
}

/// Empty for a string with an unpaired surrogate, which mitmproxy writes for undecodable bytes.
struct BodyText(String);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ChromeEvent {
    event_name: Option<String>,
    event_id: Option<String>,
    data: Option<String>,
}

/// An exchange as far as it was saved.
pub(super) struct Capture {
    pub started_at: Option<Timestamp>,
    pub byte_count: usize,
    pub request: HttpRequest,
    pub is_request_complete: bool,
    pub response: Saved,
}

/// A response as far as it was saved.
pub(super) struct Saved {
    pub head: Option<HttpHead>,
    /// Empty for an event stream, and for a body that is incomplete.
    pub body: Vec<u8>,
    pub blocks: Vec<SseEvent>,
    /// `false` if the exporter omitted or truncated the body.
    pub is_complete: bool,
}

impl Entry {
    pub(super) fn into_capture(self) -> Capture {
        let sent = self.request.post_data.unwrap_or_default();
        let headers = sent.build_headers(self.request.headers);
        let declared_length = sent.get_declared_length(&headers);
        let body = sent.into_bytes();
        let method = self.request.method.to_uppercase();
        let is_request_complete =
            method != "POST" || !(body.is_empty() || is_truncated(&body, declared_length));
        let response = Saved::new(self.response.unwrap_or_default(), self.events);
        let stream_bytes = response
            .blocks
            .iter()
            .filter_map(|block| block.data.as_ref());
        let stream_bytes: usize = stream_bytes.map(|data| data.len()).sum();
        Capture {
            started_at: self.started_date_time.and_then(|time| time.parse().ok()),
            byte_count: ENTRY_OVERHEAD_BYTES + body.len() + response.body.len() + stream_bytes,
            request: HttpRequest {
                method,
                url: self.request.url,
                headers,
                body: body.into(),
            },
            is_request_complete,
            response,
        }
    }
}

impl Saved {
    fn new(response: Response, events: Vec<ChromeEvent>) -> Self {
        let headers = response.content.build_headers(response.headers);
        let declared_length = response.content.get_declared_length(&headers);
        // An exporter that streams a body writes the size 0 for it.
        let may_have_body = headers.get("Content-Length").is_none()
            && (response.status == 200 || headers.get("Transfer-Encoding").is_some())
            && response.status != 202;
        let is_size_unknown = response.content.size.is_some_and(|size| size < 0);
        let body = response.content.into_bytes();
        let status = u16::try_from(response.status).ok();
        let mut saved = Self {
            head: (status.filter(|status| *status >= 200))
                .map(|status| HttpHead { status, headers }),
            body: Vec::new(),
            blocks: Vec::new(),
            is_complete: false,
        };
        if saved.is_stream() {
            let mut decoder = SseDecoder::default();
            // An oversized event ends the stream early, which produces no finding.
            decoder.push(&body, |block| saved.blocks.push(block)).ok();
            saved.is_complete =
                !body.is_empty() && body.len() >= declared_length && !decoder.has_partial_event();
        } else if body.is_empty() {
            saved.is_complete =
                saved.head.is_some() && declared_length == 0 && !may_have_body && !is_size_unknown;
        } else if saved.head.is_some() && !is_truncated(&body, declared_length) {
            (saved.body, saved.is_complete) = (body, true);
        }
        if saved.blocks.is_empty() && !events.is_empty() {
            saved.is_complete = true;
            saved
                .blocks
                .extend(events.into_iter().map(|event| SseEvent {
                    name: event.event_name,
                    id: event.event_id.filter(|id| !id.is_empty()),
                    retry: None,
                    data: event.data.map(Into::into),
                }));
        }
        saved
    }

    pub(super) fn is_stream(&self) -> bool {
        (self.head.as_ref()).is_some_and(|head| head.headers.is_type(EVENT_STREAM))
    }

    /// Whether an event of the stream holds a reply.
    pub(super) fn has_reply(&self) -> bool {
        let mut messages = self.blocks.iter().filter_map(SseEvent::message);
        messages.any(|data| !Envelope::parse_first(data).is_call())
    }
}

/// Whether the exporter, and not the sender, is why `body` is not valid JSON.
fn is_truncated(body: &[u8], declared_length: usize) -> bool {
    let parse_error = || serde_json::from_slice::<IgnoredAny>(body).err();
    match body.len() < declared_length {
        true => parse_error().is_some(),
        false => {
            body.len() >= FIREFOX_BODY_LIMIT && parse_error().is_some_and(|error| error.is_eof())
        }
    }
}

impl Content {
    /// Some tools keep the media type only here. Chrome writes `x-unknown` for none.
    fn build_headers(&self, fields: Vec<Field>) -> Headers {
        let sent = fields
            .into_iter()
            .filter(|field| !field.name.starts_with(':'));
        let mut headers: Headers = sent.map(|field| (field.name, field.value)).collect();
        let has_text = self.text.as_ref().is_some_and(|text| !text.0.is_empty());
        if let Some(media_type) = self.mime_type.as_ref().filter(|named| {
            named.contains('/') && has_text && headers.get("Content-Type").is_none()
        }) {
            headers.set("Content-Type", media_type);
        }
        headers
    }

    /// The body's length in bytes by `size` or `Content-Length`, and 0 if neither gives one.
    fn get_declared_length(&self, headers: &Headers) -> usize {
        let size = self.size.and_then(|size| usize::try_from(size).ok());
        let content_length = headers.get("Content-Length");
        let content_length = content_length.and_then(|length| length.parse().ok());
        size.max(content_length).unwrap_or(0)
    }

    /// Empty when the body was not saved.
    fn into_bytes(self) -> Vec<u8> {
        let text = self.text.map(|text| text.0).unwrap_or_default();
        if self.encoding.as_deref() == Some("base64") {
            return BASE64_STANDARD.decode(text).unwrap_or_default();
        }
        // mitmproxy decodes an event stream as Latin-1, so `text` has one character for each byte.
        // Its `size` is that of the compressed body.
        let size = self.size.unwrap_or(0);
        let byte_count = size.saturating_add(self.compression.unwrap_or(0));
        if usize::try_from(byte_count) == Ok(text.chars().count())
            && encoding_rs::mem::is_str_latin1(&text)
        {
            let bytes = encoding_rs::mem::encode_latin1_lossy(&text);
            // Other exporters count `size` in characters.
            if str::from_utf8(&bytes).is_ok() {
                return bytes.into_owned();
            }
        }
        text.into_bytes()
    }
}

impl<'de> Deserialize<'de> for BodyText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct BytesVisitor;

        impl Visitor<'_> for BytesVisitor {
            type Value = BodyText;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<BodyText, E> {
                Ok(BodyText(
                    str::from_utf8(bytes).unwrap_or_default().to_owned(),
                ))
            }
        }

        deserializer.deserialize_bytes(BytesVisitor)
    }
}
