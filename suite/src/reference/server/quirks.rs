//! Unusual but legal behaviors. None of them may cause a finding.

use std::time::Duration;

use serde_json::{Value, json};

use super::content;
use super::faults::{Edit, Fault as Quirk, HttpRequestHook, IncomingHook, OutgoingHook};
use super::http::method_not_allowed;
use super::{MCP_PATH, Replies, catalog};
use crate::protocol::jsonrpc::{self, Kind, Message};
use crate::protocol::{Revision, Revisions, Transport, code, header, json, meta, method};
use crate::transport::listen::Reply;

const DRAFT_07: &str = "http://json-schema.org/draft-07/schema#";

#[rustfmt::skip]
pub static QUIRKS: &[Quirk] = &[
    // Eras and the handshake.
    Quirk::new("discover-unanswered").configure(|options| options.revisions = Revisions::HANDSHAKE)
        .on_incoming(|hook| if hook.has_method("server/discover") { hook.discard() }),
    Quirk::new("discover-odd-error").configure(|options| options.revisions = Revisions::HANDSHAKE)
        .on_incoming(|hook| if hook.has_method("server/discover") && hook.context.negotiated.is_none() { hook.reject(code::INVALID_PARAMS) }),
    Quirk::new("serves-before-initialize").configure(|options| {
        options.revisions = Revisions::HANDSHAKE;
        options.needs_initialize = false;
    }),
    Quirk::new("refuses-unknown-version").on_incoming(reject_unknown_version),
    Quirk::new("era-before-envelope").on_incoming(|hook| if hook.has_method("server/discover") && hook.params().is_string() { hook.reject(code::METHOD_NOT_FOUND) }),
    Quirk::new("one-era-per-process").on_incoming(pin_first_era),

    // Messages.
    Quirk::new("draft-07").on_result("tools/list", |result| result.edit_each("/tools/*/inputSchema", declare_draft_07)),
    Quirk::new("echoes-input").on_outgoing(echo_arguments),
    Quirk::new("errors-without-id").on_outgoing(|hook| if hook.is_response() && hook.message["id"].is_null() { hook.message.remove("/id") }),
    Quirk::new("odd-error-wording").on_outgoing(|hook| hook.message.set("/error/message", "Traceback: panic! ¯\\_(ツ)_/¯")),
    Quirk::new("extra-members").on_outgoing(add_extra_members),
    Quirk::new("rich-metadata").on_outgoing(add_metadata),
    Quirk::new("empty-cursor").on_incoming(restore_cursor).on_outgoing(use_empty_cursor),
    Quirk::new("late-replies").on_outgoing(delay_some_responses),
    Quirk::new("ignores-cancellation").on_incoming(ignore_cancellation),
    Quirk::new("no-progress").on_outgoing(|hook| if hook.has_method("notifications/progress") && !hook.is_call_to("test_tool_with_progress") { hook.discard() }),

    Quirk::new("rejects-malformed-uris").on_incoming(|hook| if hook.has_method("resources/read") && hook.params()["uri"].as_str().is_some_and(|uri| uri.contains(' ')) { hook.reject(code::INTERNAL_ERROR) }),

    // stdio.
    Quirk::new("noisy-stderr").on_stdin(|_| anstream::eprintln!("ERROR Traceback: nothing is wrong")),
    Quirk::new("slow-start").on_start(|| std::thread::sleep(Duration::from_millis(700))),
    Quirk::new("slow-refusals").on_outgoing(|hook| {
        let is_rejection = [code::PARSE_ERROR, code::INVALID_REQUEST].iter().any(|&code| hook.message["error"]["code"] == code);
        if is_rejection && hook.context.transport == Transport::Stdio { hook.delay = Duration::from_millis(200) }
    }),
    Quirk::new("crlf-lines").on_stdout(|hook| hook.replace("\n", b"\r\n")),

    // HTTP.
    Quirk::new("json-replies").configure(|options| options.replies = Replies::Json),
    Quirk::new("sse-replies").configure(|options| options.replies = Replies::Events),
    Quirk::new("no-sessions").configure(|options| {
        options.sessions = false;
        // Without a session or a version header, a 2024-11-05 client is indistinguishable from a
        // later one.
        options.revisions = options.revisions.and(Revisions::STREAMABLE_HTTP);
    }),
    Quirk::new("expires-a-session").on_http_request(expire_first_session),
    Quirk::new("no-get-stream").on_http_reply(|hook| {
        let is_new_stream = hook.request.method == "GET" && hook.request.headers.get(header::LAST_EVENT_ID).is_none();
        if is_new_stream && hook.request.url.ends_with(MCP_PATH) && hook.status() != 403 { *hook.reply = method_not_allowed("POST, DELETE") }
    }),
    // The server rejects an unknown HTTP method after its other checks.
    Quirk::new("no-delete").on_http_request(|hook| if hook.request.method == "DELETE" { hook.request.method = "PUT".into() }),
    // A dual-era server that looks up the session or the event before it reads the body.
    Quirk::new("routes-by-session-header").on_http_request(|hook| {
        let has_header = [header::SESSION, header::LAST_EVENT_ID].iter().any(|name| hook.request.headers.get(name).is_some());
        if has_header && hook.message["params"]["_meta"].get(meta::PROTOCOL_VERSION).is_some() { hook.reply = Some(Reply::empty(404)) }
    }),
    // As Caddy answers a Host for which it has no site.
    Quirk::new("behind-virtual-host").on_http_request(|hook| if hook.request.headers.get("Host").is_some_and(|host| host.ends_with(".invalid")) { hook.reply = Some(Reply::empty(200)) }),
    Quirk::new("untyped-session-errors").on_http_reply(|hook| if hook.json()["error"]["message"] == "Mcp-Session-Id is missing" { hook.reply.head.headers.remove("Content-Type") }),
    Quirk::new("behind-nginx").on_http_reply(|hook| {
        hook.reply.head.headers.remove("X-Accel-Buffering");
        hook.reply.head.headers.set("Server", "nginx");
    }),
    Quirk::new("sse-crlf").on_event_bytes(|hook| hook.replace("\n", b"\r\n")),
    Quirk::new("sse-comments").on_event_bytes(|hook| hook.prepend(b": keep-alive\n\n:\nunknown: field\n")),
    Quirk::new("sse-unnamed-events").on_event_bytes(|hook| hook.replace("event: message\n", b"")),
    Quirk::new("sse-multiline-data").on_event_bytes(|hook| hook.replace("data: {", b"data:{\ndata: ")),
    Quirk::new("charset-parameter").on_http_reply(|hook| {
        let headers = &mut hook.reply.head.headers;
        if let Some(content_type) = headers.get("Content-Type") { headers.set("Content-Type", format!("{content_type}; charset=UTF-8")) }
    }),

    // Fixtures. These show only with `--fixtures`.
    Quirk::new("fixtures-in-one-era").on_incoming(refuse_fixture_of_other_era),
    Quirk::new("fixtures-need-extension").on_incoming(require_extension),
    Quirk::new("fixtures-reject-in-text").on_outgoing(reject_answer_in_text),
    Quirk::new("fixtures-other-form").on_outgoing(|hook| if hook.has_method("elicitation/create") { hook.message.remove("/params/requestedSchema/properties/email"); hook.message.remove("/params/requestedSchema/required") })
        .on_incoming(|hook| if hook.message["result"]["content"].get("username").is_some() { hook.message.set("/result/content/email", "user@example.invalid") }),
    Quirk::new("fixtures-ask-again").on_incoming(|hook| if hook.params()["requestState"].as_str().is_some_and(|state| state.ends_with("-TAMPERED")) {
        hook.message.remove("/params/requestState");
        hook.message.remove("/params/inputResponses");
    }),
    Quirk::new("fixtures-object-in-header").on_outgoing(|hook| {
        let region = &hook.request.params()["arguments"]["region"];
        let is_stateless_http = hook.context.transport == Transport::Http && hook.context.revision.is_stateless();
        if is_stateless_http && hook.is_response() && (region.is_object() || region.is_array()) { hook.replace_with_error(code::HEADER_MISMATCH) }
    }),
];

fn refuse_fixture_of_other_era(hook: &mut IncomingHook<'_>) {
    let name = hook.params()["name"].as_str().unwrap_or_default();
    let is_other_era = match hook.context.revision.is_stateless() {
        true => name == "test_sampling" || name.starts_with("test_elicitation"),
        false => name.starts_with("test_input_required_result_"),
    };
    if is_other_era && hook.has_method("tools/call") {
        hook.reject(code::INTERNAL_ERROR);
    }
}

/// One tool asks for input if it can, and otherwise names only an extension as missing.
fn require_extension(hook: &mut IncomingHook<'_>) {
    let capabilities = &hook.params()["_meta"][meta::CLIENT_CAPABILITIES];
    let is_first_round =
        hook.params().get("inputResponses").is_none() && capabilities.get("sampling").is_some();
    if hook.is_call_to("test_streaming_elicitation") && capabilities.is_object() && !is_first_round
    {
        let mut error =
            jsonrpc::build_error(&hook.message["id"], code::MISSING_CAPABILITY, "refused");
        error["error"]["data"] =
            json!({"requiredCapabilities": {"extensions": {"com.example/jobs": {}}}});
        hook.send(error);
        hook.discard();
    }
}

/// Reports an invalid answer to a form in a result without `isError`, and quotes it.
fn reject_answer_in_text(hook: &mut OutgoingHook<'_>) {
    let is_failure =
        hook.message.get("error").is_some() || hook.message["result"]["isError"] == true;
    let has_list =
        hook.request.params()["inputResponses"]["user_name"]["content"]["name"].is_array();
    let is_in_session = hook.is_call_to("test_elicitation")
        && !hook.context.revision.is_stateless()
        && hook.request.params()["arguments"]["message"] == "Who are you?";
    if is_failure && (has_list || is_in_session) {
        let text = content::text("Validation failed for ['Alice', 'Bob']");
        hook.replace_with_result(json!({"content": [text]}));
    }
}

fn add_metadata(hook: &mut OutgoingHook<'_>) {
    hook.message.set(
        "/result/resources/*/annotations",
        json!({"lastModified": "2026-03-01T09:30:00+01:00", "priority": 0}),
    );
    hook.message.set(
        "/result/_meta/traceparent",
        "00-1f2e3d4c5b6a79881f2e3d4c5b6a7988-1122334455667788-00",
    );
    hook.message
        .set("/result/_meta/baggage", "shop=north, tier=gold;trial");
}

fn reject_unknown_version(hook: &mut IncomingHook<'_>) {
    let date = hook.params()["protocolVersion"].as_str();
    let is_unknown = date.is_some_and(|date| Revision::from_date(date).is_none());
    if hook.has_method("initialize")
        && is_unknown
        && is_request(hook)
        && !hook.context.revision.is_stateless()
    {
        hook.reject(code::INVALID_PARAMS);
    }
}

/// The first `initialize` or stateless request determines the era of the process.
fn pin_first_era(hook: &mut IncomingHook<'_>) {
    if hook.context.transport != Transport::Stdio || !is_request(hook) {
        return;
    }
    if hook.context.negotiated.is_some() {
        for key in [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES] {
            hook.message.remove(&format!(
                "/params/_meta/{}",
                json::escape_pointer_token(key)
            ));
        }
    } else if hook.context.request.meta(meta::PROTOCOL_VERSION).is_some() {
        hook.state.set("stateless", true);
    } else if hook.has_method("initialize") && hook.state.get("stateless") == true {
        let requested_version = hook.params()["protocolVersion"].clone();
        hook.message.set(
            "/params/_meta",
            json!({meta::PROTOCOL_VERSION: requested_version}),
        );
    }
}

/// Expires the first session in which a ping has a string id.
fn expire_first_session(hook: &mut HttpRequestHook<'_>) {
    let Some(session) = hook.request.headers.get(header::SESSION) else {
        return;
    };
    if hook.message["id"].is_string()
        && hook.message["method"] == "ping"
        && hook.state.get("expired").is_null()
    {
        hook.state.set("expired", session);
    }
    if hook.state.get("expired") == session {
        hook.request.headers.set(header::SESSION, "expired");
    }
}

fn declare_draft_07(schema: &mut Value) {
    if schema.get("$schema").is_none() {
        schema.set("/$schema", DRAFT_07);
    }
}

fn echo_arguments(hook: &mut OutgoingHook<'_>) {
    if hook.is_result_of("tools/call") {
        let text = format!("Error? You sent {}", hook.request.params()["arguments"]);
        hook.message.push("/result/content", content::text(text));
    }
}

/// Results that the specification defines as empty stay empty, except that of `ping`.
fn add_extra_members(hook: &mut OutgoingHook<'_>) {
    if hook.is_result_of("ping")
        || hook.message["result"]
            .as_object()
            .is_some_and(|result| !result.is_empty())
    {
        hook.message
            .set("/result/vendorNote", json!({"nested": [null, 1.5]}));
        hook.message.set("/result/tools/*/vendorRank", 1);
    }
}

/// The cursor of each list's second page is the empty string.
fn use_empty_cursor(hook: &mut OutgoingHook<'_>) {
    if find_list(hook.request).is_some()
        && hook.request.params().get("cursor").is_none()
        && let Some(cursor) = hook.message.pointer_mut("/result/nextCursor")
    {
        *cursor = "".into();
    }
}

fn restore_cursor(hook: &mut IncomingHook<'_>) {
    let list = find_list(&hook.context.request);
    if let Some(list) = list.filter(|_| hook.params()["cursor"] == "") {
        hook.message
            .set("/params/cursor", catalog::format_cursor(list, 1));
    }
}

fn find_list(request: &Message) -> Option<method::List> {
    method::find_in_any_revision(request.method())?.list
}

/// Delays every third response, so that later responses precede it.
fn delay_some_responses(hook: &mut OutgoingHook<'_>) {
    // A delayed response to a poll would be sent as a stream, which polls should not receive.
    let is_poll = hook.request.method() == "tasks/get";
    if hook.is_response() && !is_poll && hook.state.increment("responses").is_multiple_of(3) {
        hook.delay = Duration::from_millis(30);
    }
}

/// Cancellation of a subscription still takes effect.
fn ignore_cancellation(hook: &mut IncomingHook<'_>) {
    if hook.has_method("subscriptions/listen") {
        hook.state
            .set(&format!("listen {}", hook.message["id"]), true);
    }
    let is_listen = hook
        .state
        .get(&format!("listen {}", hook.params()["requestId"]))
        == true;
    if hook.has_method("notifications/cancelled")
        && !is_listen
        && hook.context.request.kind == Kind::Notification
    {
        hook.discard();
    }
}

fn is_request(hook: &IncomingHook<'_>) -> bool {
    hook.context.request.kind == Kind::Request && hook.context.request.defect.is_none()
}
