//! The data and operations available to each kind of hook.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use crate::protocol::http::HttpRequest;
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Revision, Transport};
use crate::reference::server::{call, lock};
use crate::transport::listen::{Body, Reply};

/// The client message that the server is handling.
#[derive(Debug)]
pub struct Context {
    /// As the client sent it: `null` where there is none, and `[]` for a whole batch.
    pub request: Arc<Message>,
    /// The revision whose rules apply to it.
    pub revision: Revision,
    /// The revision that the session had negotiated when the message arrived.
    pub negotiated: Option<Revision>,
    pub transport: Transport,
}

/// Key-value state shared by the hooks, for the lifetime of the server.
#[derive(Debug, Default)]
pub struct HookState(Mutex<HashMap<String, Value>>);

pub struct IncomingHook<'a> {
    /// The message that the server will receive.
    pub message: Value,
    pub context: &'a Context,
    pub state: &'a HookState,
    pub(super) is_forwarded: bool,
    pub(super) injected_messages: Vec<Value>,
}

pub struct OutgoingHook<'a> {
    pub message: Value,
    /// The same as `context.request`.
    pub request: &'a Message,
    pub context: &'a Context,
    pub state: &'a HookState,
    /// Delays `message` and the messages in `after`.
    pub delay: Duration,
    /// Further messages to send on the same stream.
    pub before: Vec<Value>,
    pub after: Vec<Value>,
    pub(super) is_sent: bool,
}

pub struct BytesHook<'a> {
    pub bytes: &'a mut Vec<u8>,
    /// The message that a line of stdout encodes, and otherwise `null`.
    pub message: &'a Value,
    pub state: &'a HookState,
}

pub struct HttpRequestHook<'a> {
    /// The request that the server will receive.
    pub request: HttpRequest,
    /// The body as the client sent it, or `null`.
    pub message: &'a Value,
    pub state: &'a HookState,
    /// If set, this reply is sent and the server does not receive the request.
    pub reply: Option<Reply>,
}

pub struct HttpReplyHook<'a> {
    pub reply: &'a mut Reply,
    /// As the client sent it.
    pub request: &'a HttpRequest,
    /// The request's body, or `null`.
    pub message: &'a Value,
    pub state: &'a HookState,
}

pub struct SseEventHook<'a> {
    /// Set it to `None` to send nothing.
    pub event: Option<SseEvent>,
    /// Further events to send on the same stream.
    pub before: Vec<SseEvent>,
    pub after: Vec<SseEvent>,
    /// The request that opened the stream, as the client sent it.
    pub request: &'a HttpRequest,
    pub state: &'a HookState,
}

impl HookState {
    /// `null` if it was never set.
    pub fn get(&self, key: &str) -> Value {
        lock(&self.0).get(key).cloned().unwrap_or_default()
    }

    pub fn set(&self, key: &str, value: impl Into<Value>) {
        lock(&self.0).insert(key.to_owned(), value.into());
    }

    /// Increments the counter `key` and returns its new value, starting at 1.
    pub fn increment(&self, key: &str) -> u64 {
        let mut values = lock(&self.0);
        let count = values.get(key).and_then(Value::as_u64).unwrap_or(0) + 1;
        values.insert(key.to_owned(), count.into());
        count
    }
}

impl IncomingHook<'_> {
    pub fn has_method(&self, method: &str) -> bool {
        self.message["method"] == method
    }

    pub fn is_call_to(&self, tool: &str) -> bool {
        self.has_method("tools/call") && self.params()["name"] == tool
    }

    pub fn params(&self) -> &Value {
        &self.message["params"]
    }

    /// Prevents the server from receiving the message.
    pub fn discard(&mut self) {
        self.is_forwarded = false;
    }

    /// Sends `message` to the client first. The server still receives the client's message.
    pub fn send(&mut self, message: Value) {
        self.injected_messages.push(message);
    }

    /// Responds with `result` instead of forwarding the request to the server.
    pub fn respond(&mut self, result: Value) {
        self.send(self.context.build_response(result));
        self.discard();
    }

    pub fn reject(&mut self, code: i64) {
        self.send(jsonrpc::build_error(&self.message["id"], code, "refused"));
        self.discard();
    }
}

impl OutgoingHook<'_> {
    /// Whether the message is a request or notification with this method.
    pub fn has_method(&self, method: &str) -> bool {
        self.message["method"] == method
    }

    pub fn is_response(&self) -> bool {
        self.message
            .get("result")
            .or(self.message.get("error"))
            .is_some()
    }

    /// Whether the message is a complete result of `method`.
    pub fn is_result_of(&self, method: &str) -> bool {
        let is_complete = |result: &Value| {
            result
                .get("resultType")
                .is_none_or(|kind| kind == "complete")
        };
        self.request.method() == method && self.message.get("result").is_some_and(is_complete)
    }

    pub fn is_error(&self, code: i64) -> bool {
        self.message["error"]["code"] == code
    }

    /// Whether the request calls this tool.
    pub fn is_call_to(&self, tool: &str) -> bool {
        self.request.method() == "tools/call" && self.request.params()["name"] == tool
    }

    /// Sends this result instead.
    pub fn replace_with_result(&mut self, result: Value) {
        self.message = self.context.build_response(result);
    }

    /// Sends this error instead.
    pub fn replace_with_error(&mut self, code: i64) {
        self.message = jsonrpc::build_error(&self.request.value["id"], code, "refused");
    }

    pub fn discard(&mut self) {
        self.is_sent = false;
    }
}

impl Context {
    /// Builds a response with a valid envelope and stateless fields around `result`.
    fn build_response(&self, result: Value) -> Value {
        let result = call::add_stateless_fields(result, self.request.method(), self.revision);
        jsonrpc::build_result(&self.request.value["id"], result)
    }
}

impl BytesHook<'_> {
    pub fn prepend(&mut self, bytes: &[u8]) {
        self.bytes.splice(..0, bytes.iter().copied());
    }

    /// Replaces every occurrence.
    pub fn replace(&mut self, old: &str, new: &[u8]) {
        let offsets: Vec<_> = memchr::memmem::find_iter(self.bytes, old).collect();
        for start in offsets.into_iter().rev() {
            self.bytes
                .splice(start..start + old.len(), new.iter().copied());
        }
    }
}

impl HttpReplyHook<'_> {
    pub fn status(&self) -> u16 {
        self.reply.head.status
    }

    /// The reply's body, or `null` unless it is JSON.
    pub fn json(&self) -> Value {
        match &self.reply.body {
            Body::Whole(bytes) => serde_json::from_slice(bytes).unwrap_or_default(),
            Body::Stream(_) => Value::Null,
        }
    }

    /// Edits the reply's body, if it is JSON.
    pub fn edit_json(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut body = self.json();
        if !body.is_null() {
            edit(&mut body);
            self.reply.body = Body::Whole(body.to_string().into_bytes());
        }
    }
}
