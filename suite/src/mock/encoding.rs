//! Valid but unusual encodings of a response.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use super::media;
use super::script::Step;
use crate::protocol::http::EVENT_STREAM;
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Payload, Revision, Revisions};
use crate::vector::client::Form;

pub(super) const STDERR_ERROR_LINE: &str =
    "ERROR: Traceback (most recent call last): this is only a log line\n";
/// Long enough for each chunk to be read separately.
pub(super) const CHUNK_DELAY: Duration = Duration::from_millis(1);

const FILLER_BYTES: usize = 256 << 10;
const REORDER_DELAY: Duration = Duration::from_millis(40);
const MAX_SPLIT_POINTS: usize = 24;

pub(super) struct EncodingVariants {
    forms: Vec<Form>,
    revision: Revision,
    request_count: AtomicUsize,
    event_count: AtomicUsize,
}

impl EncodingVariants {
    pub(super) fn new(forms: &[Form], revision: Revision) -> Self {
        Self {
            forms: forms.to_vec(),
            revision,
            request_count: AtomicUsize::new(0),
            event_count: AtomicUsize::new(0),
        }
    }

    pub(super) fn has(&self, form: Form) -> bool {
        self.forms.contains(&form)
    }

    pub(super) fn requires_stream(&self) -> bool {
        self.forms.iter().any(|form| form.is_event_stream_form())
    }

    /// Applies the variants to `steps` if they consist of one successful response.
    pub(super) fn apply_variants(&self, request: &Message, mut steps: Vec<Step>) -> Vec<Step> {
        let [Step::Respond(response)] = steps.as_mut_slice() else {
            return steps;
        };
        let Some(result) = response
            .get_mut("result")
            .filter(|result| result.is_object())
        else {
            return steps;
        };
        if self.has(Form::UnknownMembers) {
            add_unknown_members(result);
        }
        if let Some(Value::Array(blocks)) = result
            .get_mut("content")
            .filter(|_| self.has(Form::AllContent))
        {
            blocks.extend(build_extra_content_blocks(self.revision));
        }
        if self.has(Form::Large) && request.method() == "tools/list" {
            result["_meta"]["invalid.example/filler"] = "x".repeat(FILLER_BYTES).into();
        }
        let is_delayed = self.has(Form::Reordered)
            && self.request_count.fetch_add(1, Ordering::Relaxed) % 2 == 1;
        let is_handshake = matches!(request.method(), "initialize" | "server/discover");
        let extra_notifications =
            (self.has(Form::Notifications) && !is_handshake).then(|| self.build_notifications());
        let preceding_steps = is_delayed
            .then_some(Step::Pause(REORDER_DELAY))
            .into_iter()
            .chain(extra_notifications.into_iter().flatten().map(Step::Send));
        preceding_steps.chain(steps).collect()
    }

    pub(super) fn serialize_message(&self, message: &Value) -> Payload {
        if !self.has(Form::Spelling) {
            return message.into();
        }
        let members = message.as_object().into_iter().flatten().rev();
        let members: Vec<_> = members
            .map(|(key, value)| format!("{} :\t{value}", json!(key)))
            .collect();
        format!(" {{ {} }} ", members.join(" , "))
            .replace("\"jsonrpc\" :", "\"json\\u0072pc\" :")
            .replace('/', "\\/")
            .into()
    }

    /// For `JSON` or `EVENT_STREAM`.
    pub(super) fn format_content_type(&self, media_type: &str) -> String {
        let form = if media_type == EVENT_STREAM {
            Form::Charset
        } else {
            Form::JsonCharset
        };
        let parameter = if self.has(form) {
            "; charset=utf-8"
        } else {
            ""
        };
        format!("{media_type}{parameter}")
    }

    /// The first bytes of a stream.
    pub(super) fn preamble(&self) -> &'static [u8] {
        if self.has(Form::Bom) {
            "\u{feff}".as_bytes()
        } else {
            b""
        }
    }

    /// An event that only carries an id. It has empty data in revisions that define priming events.
    pub(super) fn build_placeholder_event(&self) -> SseEvent {
        let is_primed = self.revision.has(Revisions::SSE_POLLING);
        SseEvent {
            data: is_primed.then(Payload::default),
            ..SseEvent::default()
        }
    }

    /// Encodes `message` as an SSE event, with the additional lines that the variants require.
    pub(super) fn encode_event(&self, message: &[u8]) -> Vec<u8> {
        let serial = self.event_count.fetch_add(1, Ordering::Relaxed);
        let mut lines: Vec<Vec<u8>> = Vec::new();
        let mut add_lines = |form: Form, extra_lines: &[&str]| {
            lines.extend(
                extra_lines
                    .iter()
                    .filter(|_| self.has(form))
                    .map(|&line| line.into()),
            )
        };
        // With a byte order mark the data field goes first, so that a client that does not strip
        // the mark fails to parse it.
        if !self.has(Form::Bom) {
            add_lines(Form::Comments, &[":", "", ": keep-alive", "", ": data: {}"]);
            add_lines(Form::UnknownEvents, &["event: heartbeat", "data: {}", ""]);
            add_lines(Form::UnknownFields, &["x-trace: 1", "datum"]);
        }
        if self.has(Form::EventIds)
            && self.revision.has(Revisions::SSE_POLLING)
            && !self.has(Form::Bom)
        {
            lines.extend([
                format!("id: {serial}-start").into(),
                "data: ".into(),
                Vec::new(),
            ]);
        }
        let format_field = |name: &str, value: &[u8]| {
            [
                name.as_bytes(),
                if self.has(Form::NoSpace) { b":" } else { b": " },
                value,
            ]
            .concat()
        };
        lines.extend(
            self.split_data_lines(message)
                .into_iter()
                .map(|line| format_field("data", line)),
        );
        lines.extend((!self.has(Form::Unnamed)).then(|| format_field("event", b"message")));
        if self.has(Form::EventIds) {
            lines.extend([
                format_field("id", format!("{serial}-a:b").as_bytes()),
                format_field("retry", b"1000"),
            ]);
        }
        lines.extend([Vec::new(), Vec::new()]);
        lines.join(self.line_terminator())
    }

    /// Splits `bytes` into the chunks to write.
    pub(super) fn split_chunks<'a>(&self, bytes: &'a [u8]) -> Vec<&'a [u8]> {
        if !self.has(Form::Chunks) {
            return vec![bytes];
        }
        let is_split_byte = |&(_, &byte): &(usize, &u8)| byte == b'\r' || byte >= 0xc0;
        let split_offsets = bytes
            .iter()
            .enumerate()
            .filter(is_split_byte)
            .map(|(index, _)| index + 1)
            .take(MAX_SPLIT_POINTS);
        let mut boundaries: Vec<_> = split_offsets
            .chain([
                0,
                bytes.len().min(3),
                bytes.len() / 2,
                bytes.len().saturating_sub(1),
                bytes.len(),
            ])
            .collect();
        boundaries.sort_unstable();
        boundaries.dedup();
        boundaries
            .windows(2)
            .map(|pair| &bytes[pair[0]..pair[1]])
            .collect()
    }

    fn split_data_lines<'a>(&self, message: &'a [u8]) -> Vec<&'a [u8]> {
        let brace_index = message
            .iter()
            .position(|&byte| byte == b'{')
            .filter(|_| self.has(Form::Multiline));
        let (prefix, rest) = message.split_at(brace_index.map_or(0, |index| index + 1));
        let prefix = Some(prefix).filter(|prefix| !prefix.is_empty());
        prefix
            .into_iter()
            .chain(rest.split(|&byte| byte == b'\n' || byte == b'\r'))
            .collect()
    }

    fn line_terminator(&self) -> &'static [u8] {
        match (self.has(Form::Crlf), self.has(Form::Cr)) {
            (true, _) => b"\r\n",
            (false, true) => b"\r",
            (false, false) => b"\n",
        }
    }

    fn build_notifications(&self) -> Vec<Value> {
        let mut notifications = vec![jsonrpc::build_notification(
            "notifications/mcp-proctor/unknown",
            json!({"news": 1}),
        )];
        if !self.revision.is_stateless() {
            notifications.push(jsonrpc::build_notification(
                "notifications/message",
                json!({"level": "error", "data": {"any": ["JSON"]}}),
            ));
            notifications.push(jsonrpc::build_notification(
                "notifications/cancelled",
                json!({"requestId": "mcp-proctor-never-sent"}),
            ));
        }
        let completion = jsonrpc::build_notification(
            "notifications/elicitation/complete",
            json!({"elicitationId": "mcp-proctor-unknown"}),
        );
        notifications.extend((self.revision == Revision::Nov2025).then_some(completion));
        notifications
    }
}

fn build_extra_content_blocks(revision: Revision) -> impl Iterator<Item = Value> {
    let blob = json!({"type": "resource", "resource": {"uri": "test://pixel", "blob": media::PNG}});
    let audio = json!({"type": "audio", "data": media::WAV, "mimeType": "audio/wav"});
    let link = json!({"type": "resource_link", "uri": "test://note", "name": "note"});
    [
        media::image(),
        media::embedded_resource("test://note", "A note"),
        blob,
    ]
    .into_iter()
    .chain(revision.has(Revisions::AUDIO).then_some(audio))
    .chain(revision.has(Revisions::STRUCTURED_CONTENT).then_some(link))
}

fn add_unknown_members(result: &mut Value) {
    let unknown = json!({"from": ["the", "future"], "n": null});
    for pointer in [
        "",
        "/capabilities",
        "/serverInfo",
        "/tools/0",
        "/content/0",
        "/resources/0",
        "/prompts/0",
    ] {
        if let Some(Value::Object(members)) = result.pointer_mut(pointer) {
            members.insert("xUnknown".to_owned(), unknown.clone());
        }
    }
    result["_meta"]["invalid.example/unknown"] = unknown;
}
