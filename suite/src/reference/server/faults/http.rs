//! Faults in the HTTP transports.

use std::collections::BTreeMap;
use std::sync::Mutex;

use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{Edit, Fault, HttpReplyHook, HttpRequestHook, SseEventHook};
use crate::protocol::header::{self, LAST_EVENT_ID, SESSION};
use crate::protocol::http::HttpRequest;
use crate::protocol::sse::SseEvent;
use crate::protocol::{Revisions, code, jsonrpc};
use crate::reference::server::{MCP_PATH, Replies, lock};
use crate::transport::listen::{Body, Reply};

const REGION_POINTER: &str = "/tools/*/inputSchema/properties/region";

/// Each session's GET stream, for the faults that send messages on it.
static GET_STREAMS: Mutex<BTreeMap<String, mpsc::WeakSender<Vec<u8>>>> =
    Mutex::new(BTreeMap::new());

#[rustfmt::skip]
pub(super) static FAULTS: &[Fault] = &[
    // Origin.
    Fault::new("http/origin").on_http_request(|hook| hook.request.headers.remove("Origin")),
    Fault::new("http/origin:get").on_http_request(|hook| if hook.request.method == "GET" { hook.request.headers.remove("Origin") }),
    Fault::new("http/origin:prefix").on_http_request(|hook| if get_header(&hook.request, "Origin").starts_with("http://localhost") { hook.request.headers.remove("Origin") }),
    Fault::new("http/origin:one-method").on_http_request(|hook| if hook.message["method"] == "resources/read" { hook.request.headers.remove("Origin") }),
    Fault::new("http/origin:same-as-host").on_http_request(trust_any_host),
    Fault::new("http/origin:status").on_http_reply(|hook| replace_status(hook, 403, 400)),

    // Statuses and content types.
    Fault::new("http/reply-form").on_http_reply(|hook| if hook.message["method"] == "tools/list" && hook.status() == 200 { hook.reply.head.headers.set("Content-Type", "text/plain") }),
    Fault::new("http/reply-form:status").on_http_reply(|hook| if hook.message["method"] == "prompts/list" { replace_status(hook, 200, 202) }),
    Fault::new("http/accepted-status").on_http_reply(|hook| replace_status(hook, 202, 204)),
    Fault::new("http/accepted-status:body").on_http_reply(|hook| if hook.status() == 202 { hook.reply.body = Body::Whole(b"Accepted".to_vec()) }),
    Fault::new("http/get-stream").on_http_reply(|hook| if is_new_get(hook.request) && hook.status() == 200 { *hook.reply = Reply::empty(404) }),
    Fault::new("http/unknown-method-status").on_http_reply(|hook| if has_error(hook, code::METHOD_NOT_FOUND) { replace_status(hook, 404, 200) }),
    Fault::new("http/unsupported-version-status").on_http_reply(|hook| if has_error(hook, code::UNSUPPORTED_VERSION) { replace_status(hook, 400, 200) }),
    Fault::new("http/missing-meta-status").on_http_reply(|hook| if has_error(hook, code::INVALID_PARAMS) { replace_status(hook, 400, 200) }),
    Fault::new("http/missing-meta-status:capability").on_http_reply(|hook| if has_error(hook, code::MISSING_CAPABILITY) { replace_status(hook, 400, 200) }),

    // Sessions.
    Fault::new("http/session-id-characters").on_http_request(restore_session).on_http_reply(|hook| rename_session(hook, |id, _| format!("session {id}"))),
    Fault::new("http/session-id-strength").on_http_request(restore_session).on_http_reply(|hook| rename_session(hook, |_, count| format!("session-{count:08}"))),
    Fault::new("http/session-missing").on_http_reply(|hook| if has_error_message(hook, "Mcp-Session-Id is missing") { replace_status(hook, 400, 500) }),
    Fault::new("http/session-unknown").on_http_reply(|hook| if has_error_message(hook, "no such session") && get_header(hook.request, SESSION).len() != 36 { replace_status(hook, 404, 500) }),
    Fault::new("http/session-delete").on_http_request(|hook| if hook.request.method == "DELETE" && get_header(&hook.request, "Origin").is_empty() && !get_header(&hook.request, SESSION).is_empty() { hook.reply = Some(Reply::empty(500)) }),
    Fault::new("http/session-ended").on_http_reply(|hook| if has_error_message(hook, "no such session") { replace_status(hook, 404, 400) }),
    Fault::new("http/session-ended:kept").on_http_request(|hook| if hook.request.method == "DELETE" && get_header(&hook.request, "Origin").is_empty() && !get_header(&hook.request, SESSION).is_empty() { hook.reply = Some(Reply::empty(200)) }),
    Fault::new("http/version-header-invalid").on_http_request(|hook| if !get_header(&hook.request, SESSION).is_empty() && hook.message["params"].get("_meta").is_none() { hook.request.headers.remove(header::VERSION) }),
    Fault::new("http/version-header-absent").on_http_request(|hook| if hook.message["method"] == "ping" && !get_header(&hook.request, SESSION).is_empty() && get_header(&hook.request, header::VERSION).is_empty() { hook.reply = Some(Reply::empty(400)) }),
    Fault::new("http/stateless-only").configure(|options| options.revisions = Revisions::STATELESS).on_http_reply(|hook| replace_status(hook, 405, 404)),
    Fault::new("http/stateless-only:session-id").configure(|options| options.revisions = Revisions::STATELESS).on_http_request(|hook| if !get_header(&hook.request, SESSION).is_empty() { hook.reply = Some(Reply::empty(404)) }),

    // Mirrored headers.
    Fault::new("http/header-version").on_http_request(|hook| repair_header(hook, header::VERSION)),
    Fault::new("http/header-method").on_http_request(|hook| repair_header(hook, header::METHOD)),
    Fault::new("http/header-name").on_http_request(|hook| repair_header(hook, header::NAME)),
    Fault::new("http/header-parameter").on_http_request(|hook| repair_header(hook, "Mcp-Param-Region")),
    Fault::new("http/header-error").on_http_reply(|hook| if has_error(hook, code::HEADER_MISMATCH) { hook.edit_json(|body| body.set("/error/code", code::INVALID_REQUEST)) }),
    Fault::new("http/header-error:status").on_http_reply(|hook| if has_error(hook, code::HEADER_MISMATCH) { replace_status(hook, 400, 200) }),
    Fault::new("http/header-accepted").on_http_request(|hook| if get_header(&hook.request, header::NAME).starts_with("=?base64?") { hook.request.headers.set(header::NAME, "undecoded") }),
    Fault::new("http/annotation-valid").on_result("tools/list", |result| result.set(&format!("{REGION_POINTER}/x-mcp-header"), "My Region")).on_http_request(|hook| repair_header(hook, "Mcp-Param-Region")),
    Fault::new("http/annotation-valid:unreachable").on_result("tools/list", |result| result.set("/tools/0/inputSchema/$defs", json!({"zone": {"type": "string", "x-mcp-header": "Zone"}}))),
    Fault::new("http/annotation-secret").on_result("tools/list", |result| result.set(&format!("{REGION_POINTER}/format"), "password")),

    // Streams.
    Fault::new("http/stream-ends").on_http_reply(|hook| if hook.request.method == "POST" { keep_stream_open(hook.reply) }),
    Fault::new("http/stream-related").configure(|options| options.replies = Replies::Events).on_outgoing(|hook| if hook.is_result_of("prompts/list") {
        hook.before.push(jsonrpc::build_notification("notifications/tools/list_changed", json!({})));
    }),
    Fault::new("http/stream-unbuffered").on_http_reply(|hook| hook.reply.head.headers.remove("X-Accel-Buffering")),
    Fault::new("http/get-stream-responses").on_http_reply(register_get_stream).on_event(|hook| if event_contains(hook, "\"result\"") && copy_to_get_stream(hook) { hook.event = None }),
    Fault::new("http/get-stream-unrelated").on_http_reply(register_get_stream).on_event(|hook| if event_contains(hook, "notifications/progress") && copy_to_get_stream(hook) { hook.event = None }),
    Fault::new("http/no-broadcast").on_http_reply(register_get_stream).on_event(|hook| if event_contains(hook, "notifications/progress") { copy_to_get_stream(hook); }),
    Fault::new("http/event-name").on_event(|hook| if event_contains(hook, "notifications/progress") && let Some(event) = &hook.event {
        hook.before.push(SseEvent { name: Some("progress".into()), id: None, ..event.clone() });
    }),
    Fault::new("http/sse-endpoint").on_event_bytes(|hook| hook.replace("data: /messages?", b"data:  /messages?")),

    // Resumption.
    Fault::new("http/event-id-unique").on_event(|hook| if hook.request.method == "POST" && event_contains(hook, "\"result\"") && let Some(event) = &mut hook.event { event.id = event.id.take().map(|_| "last".into()) }),
    Fault::new("http/replay").configure(|options| options.replies = Replies::Events).on_event(replay_another_stream),
    Fault::new("http/priming-event").on_event(|hook| if !is_reconnection(hook.request) && hook.event.as_ref().is_some_and(|event| event.retry.is_some()) { hook.event = None }),
    Fault::new("http/early-close").on_event(|hook| if let Some(event) = &mut hook.event { event.retry = None }),
];

fn get_header<'a>(request: &'a HttpRequest, name: &str) -> &'a str {
    request.headers.get(name).unwrap_or_default()
}

/// Serves any `Host`, and any `OriginRule` that matches it.
fn trust_any_host(hook: &mut HttpRequestHook<'_>) {
    let origin = format!("http://{}", get_header(&hook.request, "Host"));
    hook.request.url = hook.request.url.replacen(&origin, "http://localhost", 1);
    if get_header(&hook.request, "Origin") == origin {
        hook.request.headers.remove("Origin");
    }
}

fn replace_status(hook: &mut HttpReplyHook<'_>, original: u16, replacement: u16) {
    if hook.status() == original {
        hook.reply.head.status = replacement;
    }
}

fn has_error(hook: &HttpReplyHook<'_>, code: i64) -> bool {
    hook.json()["error"]["code"] == code
}

fn has_error_message(hook: &HttpReplyHook<'_>, message: &str) -> bool {
    hook.json()["error"]["message"] == message
}

fn event_contains(hook: &SseEventHook<'_>, text: &str) -> bool {
    let data = hook.event.as_ref().and_then(SseEvent::message);
    data.is_some_and(|data| data.text().contains(text))
}

fn is_new_get(request: &HttpRequest) -> bool {
    request.method == "GET"
        && request.url.ends_with(MCP_PATH)
        && get_header(request, LAST_EVENT_ID).is_empty()
}

fn is_reconnection(request: &HttpRequest) -> bool {
    request.body.text().contains("test_reconnection")
}

/// Sets the header `name` to the value derived from the body, so that the server's validation
/// always passes.
fn repair_header(hook: &mut HttpRequestHook<'_>, name: &str) {
    let schema = json!({"properties": {"region": {header::ANNOTATION: "Region"}}});
    let mirrors = header::derive_mirrors(hook.message, Some(&schema));
    if let Some(mirror) = mirrors.iter().find(|mirror| mirror.name == name) {
        hook.request.headers.remove(name);
        hook.request
            .headers
            .0
            .extend(mirror.encoded().map(|value| (name.to_owned(), value)));
    }
}

fn rename_session(hook: &mut HttpReplyHook<'_>, format_alias: fn(&str, u64) -> String) {
    if let Some(id) = hook.reply.head.headers.get(SESSION) {
        let alias = format_alias(id, hook.state.increment("sessions"));
        hook.state.set(&alias, id);
        hook.reply.head.headers.set(SESSION, alias);
    }
}

fn restore_session(hook: &mut HttpRequestHook<'_>) {
    if let Value::String(id) = hook.state.get(get_header(&hook.request, SESSION)) {
        hook.request.headers.set(SESSION, id);
    }
}

/// Forwards the stream of `reply` through a new channel, until the client disconnects.
fn relay_stream(reply: &mut Reply) -> Option<mpsc::WeakSender<Vec<u8>>> {
    let Body::Stream(body) = &mut reply.body else {
        return None;
    };
    let (sender, relayed) = mpsc::channel(64);
    let mut chunks = std::mem::replace(body, relayed);
    let weak_sender = sender.downgrade();
    tokio::spawn(async move {
        let forward = async {
            while let Some(chunk) = chunks.recv().await {
                sender.send(chunk).await.ok();
            }
            std::future::pending().await
        };
        tokio::select! {
            () = forward => {}
            () = sender.closed() => {}
        }
    });
    Some(weak_sender)
}

fn keep_stream_open(reply: &mut Reply) {
    relay_stream(reply);
}

fn register_get_stream(hook: &mut HttpReplyHook<'_>) {
    if is_new_get(hook.request)
        && let Some(weak_sender) = relay_stream(hook.reply)
    {
        lock(&GET_STREAMS).insert(get_header(hook.request, SESSION).to_owned(), weak_sender);
    }
}

/// Returns whether the event was sent on the session's GET stream.
fn copy_to_get_stream(hook: &SseEventHook<'_>) -> bool {
    let stream = lock(&GET_STREAMS)
        .get(get_header(hook.request, SESSION))
        .and_then(mpsc::WeakSender::upgrade);
    let event = hook
        .event
        .clone()
        .filter(|_| hook.request.method == "POST" && !is_reconnection(hook.request));
    (stream.zip(event)).is_some_and(|(stream, event)| {
        stream
            .try_send(SseEvent { id: None, ..event }.encode())
            .is_ok()
    })
}

/// Also replays the session's latest response, regardless of its stream.
fn replay_another_stream(hook: &mut SseEventHook<'_>) {
    let session = get_header(hook.request, SESSION);
    if hook.request.method == "POST" && event_contains(hook, "\"result\"") {
        hook.state.set(session, json!(hook.event));
    } else if !get_header(hook.request, LAST_EVENT_ID).is_empty() {
        hook.before
            .extend(serde_json::from_value(hook.state.get(session)).ok());
    }
}
