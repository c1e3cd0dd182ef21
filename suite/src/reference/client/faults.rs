//! The faults of the reference client.

use serde_json::{Value, json};

use super::Fault;
use super::fault::Behavior;
use super::fault::FaultHook::{
    self, BeforeClose, EditBytes, EditEvent, EditHttpRequest, EditIncoming, EditOutgoing, FetchUrl,
    Omit, SendAfter, SendBefore,
};
use crate::protocol::http::{HttpRequest, JSON};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Role, code, header, jsonrpc, meta, task};
use crate::reference::server::faults::Edit;
use crate::transcript::EventKind;

const VERSION_POINTER: &str = "/params/_meta/io.modelcontextprotocol~1protocolVersion";
const CAPABILITIES_POINTER: &str = "/params/_meta/io.modelcontextprotocol~1clientCapabilities";
const CLIENT_INFO_POINTER: &str = "/params/_meta/io.modelcontextprotocol~1clientInfo";

#[rustfmt::skip]
pub static FAULTS: &[Fault] = &[
    // Single messages.
    fault("client/framing", SendBefore(|message| has_method(message, "tools/list").then(|| json!("listing tools")))),
    fault("client/envelope", EditOutgoing(|message| if has_method(message, "tools/call") { message.set("/jsonrpc", "1.0") })),
    fault("client/batches", EditBytes(|message, bytes| if has_method(message, "tools/call") { *bytes = json!([message]).to_string().into() })),
    fault("client/schema", EditOutgoing(|message| if has_method(message, "tools/call") { message.set("/params/arguments", json!([5, 3])) })),
    fault("client/schema:initialize", EditOutgoing(|message| message.remove("/params/clientInfo/version"))),
    fault("client/revision-methods", SendBefore(|message| is_stateless(message, "tools/list").then(|| derive_request(message, "ping")))),
    fault("client/server-capabilities", SendBefore(|message| has_method(message, "tools/list").then(|| derive_request(message, "resources/list")))),
    fault("client/discovered-capabilities", SendBefore(|message| is_stateless(message, "tools/list").then(|| derive_request(message, "prompts/list")))),
    fault("client/meta-keys", EditOutgoing(|message| message.set("/params/_meta/-private", true))),
    fault("client/meta-keys:trace", EditOutgoing(|message| message.set("/params/_meta/traceparent", "1"))),
    fault("client/meta-keys:forward", EditOutgoing(|message| if is_stateless(message, "tools/call") { message.set("/params/_meta/example.com~1tag", 1) })),
    fault("client/meta-keys:extension", EditOutgoing(|message| message.set(&format!("{CAPABILITIES_POINTER}/extensions/ui"), json!({})))),
    fault("client/request-meta", EditOutgoing(|message| if has_method(message, "tools/call") { message.remove(CAPABILITIES_POINTER) })),
    fault("client/client-info", EditOutgoing(|message| message.remove(CLIENT_INFO_POINTER))),
    fault("client/no-responses", SendBefore(|message| is_stateless(message, "tools/call").then(|| jsonrpc::build_result(&json!("stray"), json!({}))))),

    // Relations between requests.
    fault("client/request-id", EditOutgoing(|message| if has_method(message, "tools/call") { message.set("/id", 2) })),
    fault("client/progress-token", SendBefore(|message| is_last_step(message).then(|| clone_with_new_id(message)))),
    fault("client/cancel-target", SendAfter(|message| has_method(message, "notifications/cancelled").then(|| build_cancellation("never-sent")))),
    fault("client/cancel-target:initialize", SendAfter(|message| has_method(message, "notifications/initialized").then(|| build_cancellation(1)))),
    fault("client/cancels", Omit(Behavior::Cancel)),
    fault("client/cursor", EditOutgoing(|message| message.edit_each("/params/cursor", |cursor| if *cursor == "007" { *cursor = json!("7") }))),
    fault("client/pagination", EditIncoming(|message| if message["result"]["tools"] == json!([]) { message.remove("/result/nextCursor") })),
    fault("client/empty-cursor", EditIncoming(|message| if message["result"]["nextCursor"] == "" { message.remove("/result/nextCursor") })),

    // Version negotiation.
    fault("client/initialize-first", SendBefore(|message| has_method(message, "initialize").then(|| derive_request(message, "tools/list")))),
    fault("client/awaits-initialize", SendAfter(|message| has_method(message, "initialize").then(|| derive_request(message, "tools/list")))),
    fault("client/initialized", EditOutgoing(|message| if has_method(message, "notifications/initialized") { *message = Value::Null })),
    fault("client/initialized:late", SendBefore(|message| has_method(message, "notifications/initialized").then(|| derive_request(message, "tools/list")))),
    fault("client/offered-version", EditOutgoing(|message| if has_method(message, "initialize") { message.set("/params/protocolVersion", "2026-07-28") })),
    fault("client/offered-version:malformed", EditOutgoing(|message| if has_method(message, "initialize") { message.set("/params/protocolVersion", "latest") })),
    fault("client/unknown-version", EditIncoming(|message| if message["result"]["protocolVersion"] == "1999-01-01" { message.set("/result/protocolVersion", "2025-11-25") })),
    fault("client/probe-first", SendBefore(|message| has_method(message, "server/discover").then(|| derive_request(message, "tools/list")))),
    fault("client/version-retry", EditIncoming(|message| message.remove("/error/data/supported"))),
    fault("client/stays-stateless", EditIncoming(|message| if message["error"]["data"]["supported"][0] == "2999-01-01" { message.set("/error/code", code::METHOD_NOT_FOUND) })),
    fault("client/fallback", EditIncoming(|message| if message["error"]["code"] == code::INVALID_PARAMS { message.set("/error/code", code::MISSING_CAPABILITY) })),
    fault("client/http-fallback", EditEvent(|event| if is_bodyless_response(event, 400) { simulate_network_failure(event) })),
    fault("client/remembers-era", SendBefore(|message| (has_method(message, "tools/call") && message.pointer(VERSION_POINTER).is_none()).then(build_discover_request))),
    fault("client/old-transport", EditHttpRequest(|request| request.url = request.url.replace("/messages", "/mcp"))),

    // Responses to server requests.
    fault("client/answers-requests", EditOutgoing(|message| if message["id"] == 0 { *message = Value::Null })),
    fault("client/response-id", EditOutgoing(|message| if message["id"] == "7" { message.set("/id", 7) })),
    fault("client/response-id:twice", SendAfter(|message| (message["id"] == "roots").then(|| message.clone()))),
    fault("client/ping", EditOutgoing(|message| if message["result"] == json!({}) { message.set("/result/status", "ok") })),
    fault("client/unknown-method", EditOutgoing(|message| if message["error"]["code"] == code::METHOD_NOT_FOUND { message.set("/error/code", code::INTERNAL_ERROR) })),
    fault("client/error-codes", EditOutgoing(|message| if message["id"] == "broken" { message.set("/error/code", code::INTERNAL_ERROR) })),
    fault("client/progress-requested", EditOutgoing(|message| message.edit_each("/params/progressToken", |token| *token = json!("made up")))),
    fault("client/progress-increases", EditOutgoing(|message| message.edit_each("/params/progress", |progress| *progress = json!(1)))),
    fault("client/progress-stops", SendAfter(|message| (message["id"] == "sample").then(|| jsonrpc::build_notification("notifications/progress", json!({"progressToken": 1, "progress": 3}))))),
    fault("client/drops-cancelled", Omit(Behavior::DropCancelled)),
    fault("client/declares-features", EditOutgoing(|message| message.remove("/params/capabilities/roots"))),
    fault("client/roots", EditOutgoing(|message| message.edit_each("/result/roots/*/uri", |uri| *uri = json!("https://project.invalid/")))),
    fault("client/roots:traversal", EditOutgoing(|message| message.edit_each("/params/inputResponses/*/roots/*/uri", |uri| *uri = json!("file:///project/../etc")))),
    fault("client/tool-choice", EditIncoming(|message| message.remove("/params/toolChoice"))),
    fault("client/sampling-tool-results", EditIncoming(|message| message.remove("/params/messages/1"))),
    fault("client/sampling-content", EditIncoming(|message| message.edit_each("/result/inputRequests/malformed/params/messages", |messages| *messages = json!([])))),
    fault("client/elicitation-content", EditOutgoing(|message| message.edit_each("/result/content/age", |age| *age = json!("thirty")))),
    fault("client/elicitation-defaults", EditIncoming(|message| message.remove("/params/requestedSchema/properties/*/default"))),
    fault("client/elicitation-mode", EditIncoming(|message| if message["params"]["mode"] == "url" { message.set("/params/mode", "form") })),
    fault("client/elicitation-mode:default", EditIncoming(|message| if has_method(message, "elicitation/create") && message["params"]["mode"].is_null() { message.set("/params/mode", "none") })),
    fault("client/url-prefetch", FetchUrl("/result/inputRequests/sign-in/params/url")),

    // Input round trips and tasks.
    fault("client/input-responses", EditOutgoing(|message| message.remove("/params/inputResponses/where"))),
    fault("client/input-responses:arguments", EditOutgoing(|message| if message["params"]["requestState"].is_string() { message.set("/params/arguments/extra", 1) })),
    fault("client/request-state", EditOutgoing(|message| message.edit_each("/params/requestState", |state| *state = json!(state.as_str().map(str::trim))))),
    fault("client/request-state:invented", EditOutgoing(|message| if message["params"]["inputResponses"].is_object() && message["params"]["requestState"].is_null() { message.set("/params/requestState", "") })),
    fault("client/request-state:stale", EditOutgoing(|message| if message["params"]["name"] == "add_numbers" && message["params"]["inputResponses"].is_object() { message.set("/params/requestState", "0") })),
    fault("client/retry-id", EditOutgoing(|message| if message["params"]["requestState"].is_string() { message.set("/id", 3) })),
    fault("client/retry-isolation", EditOutgoing(|message| if message["params"]["name"] == "test_mrtr_unrelated" { message.set("/params/requestState", "second round") })),
    fault("client/tasks-support", EditOutgoing(|message| if has_method(message, "tools/call") { message.set("/params/task", json!({})) })),
    fault("client/extension-fallback", SendBefore(|message| is_stateless(message, "tools/call").then(|| build_poll_request(message)))),
    fault("client/tasks-polling", EditIncoming(|message| message.edit_each("/result/pollIntervalMs", |interval| *interval = json!(0)))),
    fault("client/tasks-methods", EditOutgoing(|message| if has_method(message, "tasks/update") { message.set("/params/inputResponses/other", json!({"action": "decline"})) })),
    fault("client/tasks-creation", EditOutgoing(|message| message.set("/result/task/status", "input_required"))),
    fault("client/tasks-states", EditOutgoing(|message| message.edit_each("/result/lastUpdatedAt", |time| *time = json!("yesterday")))),
    fault("client/tasks-results", EditOutgoing(|message| message.remove("/result/_meta/io.modelcontextprotocol~1related-task"))),
    fault("client/tasks-operations", EditOutgoing(|message| message.edit_each("/result/tasks", |tasks| *tasks = json!([])))),
    fault("client/tasks-hints", EditOutgoing(|message| if let Some(id) = message.pointer("/result/taskId").cloned() { message.set("/result/_meta", json!({task::RELATED_TASK_KEY: {"taskId": id}})) })),
    fault("client/tasks-result", EditIncoming(|message| message.remove("/result/taskId"))),
    fault("client/tasks-follow", EditIncoming(|message| if message["result"]["resultType"] == "complete" { message.edit_each("/result/status", |status| *status = json!("failed")) })),

    // Reading results.
    fault("client/result-type", EditIncoming(|message| if message["result"]["resultType"] == "weird" { message.remove("/result/resultType") })),
    fault("client/output-schema", EditIncoming(|message| message.remove("/result/tools/*/outputSchema"))),
    fault("client/tool-name-case", EditIncoming(|message| if message["result"]["tools"][1]["name"] == "ADD_NUMBERS" { message.set("/result/tools/1/name", "add_numbers") })),
    fault("client/ref-fetch", FetchUrl("/result/tools/0/inputSchema/properties/profile/$ref")),
    fault("client/ref-fetch:base-uri", FetchUrl("/result/tools/0/inputSchema/$id")),
    fault("client/icon-fetch", FetchUrl("/result/tools/0/icons/0/src")),
    fault("client/cache-key", Omit(Behavior::KeyByParameters)),
    fault("client/cache-key:retry", Omit(Behavior::SkipCachingRetries)),
    fault("client/cache-freshness", EditIncoming(|message| if message["result"]["ttlMs"] == 0 { message.set("/result/ttlMs", 600_000) })),
    fault("client/cache-freshness:changed", EditIncoming(|message| if has_method(message, "notifications/tools/list_changed") { message.set("/method", "notifications/other") })),
    fault("client/cache-freshness:cursor", Omit(Behavior::Relist)),
    fault("client/cache-polling", SendBefore(|message| (message["params"]["uri"] == "test://brief").then(|| clone_without_progress_token(message)))),
    fault("client/legal-messages", EditIncoming(|message| if message["result"]["xUnknown"].is_object() { message.set("/result", 0) })),
    fault("client/legal-messages:notifications", EditIncoming(|message| if has_method(message, "notifications/mcp-proctor/unknown") { std::process::exit(1) })),
    fault("client/event-stream", EditEvent(|event| edit_sse_event(event, |block| if block.data.as_ref().is_some_and(|data| data.contains(&b'\n')) { std::process::exit(1) }))),
    fault("client/server-stderr", EditEvent(|event| if matches!(event, EventKind::Stderr { .. }) { *event = EventKind::Eof { from: Role::Server } })),
    fault("client/survives", EditIncoming(|message| if message["error"]["data"]["supported"][0] == "2999-01-01" { std::process::abort() })),

    // HTTP.
    fault("client/http-post", EditHttpRequest(|request| if request.body.text().contains("notifications/initialized") { request.headers.set("Content-Type", "text/plain") })),
    fault("client/accept-header", EditHttpRequest(|request| request.headers.set("Accept", JSON))),
    fault("client/version-header", EditHttpRequest(|request| request.headers.remove(header::VERSION))),
    fault("client/version-header:offered", EditHttpRequest(|request| if request.headers.get(header::VERSION) == Some("2025-06-18") { request.headers.set(header::VERSION, "2025-11-25") })),
    fault("client/standard-headers", EditHttpRequest(|request| request.headers.remove(header::METHOD))),
    fault("client/standard-headers:base64", EditHttpRequest(|request| decode_header(request, header::NAME))),
    fault("client/parameter-headers", EditHttpRequest(|request| request.headers.remove("Mcp-Param-Region"))),
    fault("client/parameter-headers:base64", EditHttpRequest(|request| decode_header(request, "Mcp-Param-Whitespace"))),
    fault("client/parameter-headers:null", EditHttpRequest(|request| if request.body.text().contains("\"verbose\":null") { request.headers.set("Mcp-Param-Verbose", "null") })),
    fault("client/parameter-headers:unsafe", EditOutgoing(|message| message.edit_each("/params/arguments/priority", |number| *number = json!(1_u64 << 53)))),
    fault("client/invalid-tools", EditIncoming(|message| message.remove("/result/tools/*/inputSchema/properties/v"))),
    fault("client/header-refresh", EditIncoming(|message| if message["error"]["code"] == code::HEADER_MISMATCH { message.set("/error/code", code::INTERNAL_ERROR) })),
    fault("client/session-id", EditHttpRequest(|request| if request.method == "GET" { request.headers.remove(header::SESSION) })),
    fault("client/session-expiry", EditEvent(|event| if is_bodyless_response(event, 404) { simulate_network_failure(event) })),
    fault("client/session-delete", BeforeClose(|_| std::process::exit(0))),
    fault("client/resume", EditEvent(|event| edit_sse_event(event, |block| block.id = None))),
    fault("client/retry-delay", EditEvent(|event| edit_sse_event(event, |block| block.retry = Some(0)))),

    // The server's process.
    fault("client/close-input", BeforeClose(kill_server)),
    fault("client/terminate-server", BeforeClose(|_| std::process::exit(0))),
    fault("client/restart", Omit(Behavior::Restart)),
    fault("client/resubscribe", Omit(Behavior::Resubscribe)),

    // Faults that only the fuzzer detects.
    fault("fuzz/rejects-legal", EditIncoming(|message| if has_method(message, "notifications/mcp-proctor/unknown") && message["params"]["value"].is_array() { std::process::exit(1) })),
    fault("fuzz/crash", EditIncoming(|message| if message["result"]["content"].as_array().is_some_and(|blocks| blocks.iter().any(|block| block["type"] != "text")) { std::process::abort() })),
];

const fn fault(name: &'static str, hook: FaultHook) -> Fault {
    Fault { name, hook }
}

fn has_method(message: &Value, method: &str) -> bool {
    message["method"] == method
}

fn is_stateless(message: &Value, method: &str) -> bool {
    has_method(message, method) && message.pointer(VERSION_POINTER).is_some()
}

fn is_last_step(message: &Value) -> bool {
    message["params"]["name"] == "last"
}

/// Builds a request for `method` with the `_meta` of `message` and a new id.
fn derive_request(message: &Value, method: &str) -> Value {
    let mut request = clone_without_progress_token(message);
    request["method"] = method.into();
    request["params"] = request["params"]
        .get("_meta")
        .map_or(json!({}), |members| json!({"_meta": members}));
    request
}

fn clone_with_new_id(message: &Value) -> Value {
    let mut copy = message.clone();
    copy["id"] = format!("beside-{}", message["id"]).into();
    copy
}

fn clone_without_progress_token(message: &Value) -> Value {
    let mut copy = clone_with_new_id(message);
    copy.remove("/params/_meta/progressToken");
    copy
}

fn build_poll_request(message: &Value) -> Value {
    let mut request = derive_request(message, "tasks/get");
    request["params"]["taskId"] = "hoped-for".into();
    request
}

fn build_discover_request() -> Value {
    let members = meta::build_request_meta(crate::protocol::Era::Stateless.newest(), json!({}));
    jsonrpc::build_request("probe", "server/discover", json!({"_meta": members}))
}

fn build_cancellation(id: impl Into<Value>) -> Value {
    jsonrpc::build_notification("notifications/cancelled", json!({"requestId": id.into()}))
}

fn edit_sse_event(event: &mut EventKind, edit: fn(&mut SseEvent)) {
    if let EventKind::Sse { block, .. } = event {
        edit(block);
    }
}

/// Whether `event` is a response head with `status` and no JSON body.
fn is_bodyless_response(event: &EventKind, status: u16) -> bool {
    matches!(event, EventKind::HttpHead { head, .. } if head.status == status && !head.headers.is_type(JSON))
}

/// Replaces a response head with a network error.
fn simulate_network_failure(event: &mut EventKind) {
    if let EventKind::HttpHead { exchange, .. } = *event {
        *event = EventKind::HttpEnd {
            exchange,
            by: Role::Server,
            error: Some("the request failed".to_owned()),
        };
    }
}

fn decode_header(request: &mut HttpRequest, name: &str) {
    if let Some(decoded) = request.headers.get(name).and_then(header::decode) {
        request.headers.set(name, decoded);
    }
}

fn kill_server(process_id: Option<u32>) {
    #[cfg(unix)]
    if let Some(id) = process_id.and_then(|id| i32::try_from(id).ok()) {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(id), nix::sys::signal::SIGKILL).ok();
    }
}
