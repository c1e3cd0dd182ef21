//! Faults in JSON-RPC, the lifecycle, the server features and stdio.

use serde_json::{Value, json};

use super::{Edit, Fault, IncomingHook, OutgoingHook, exit, hang};
use crate::protocol::{NONEXISTENT_PREFIX, Revision, Revisions, code, jsonrpc, meta};

const VERSION_POINTER: &str = "/params/_meta/io.modelcontextprotocol~1protocolVersion";
const SERVER_INFO_POINTER: &str = "/result/_meta/io.modelcontextprotocol~1serverInfo";

#[rustfmt::skip]
pub(super) static FAULTS: &[Fault] = &[
    // stdio.
    Fault::new("stdio/clean-stdout").on_start(|| anstream::println!("Help desk ready")),
    Fault::new("stdio/clean-stdout:in-front").on_stdout(|hook| if hook.message["result"]["resources"].is_array() { hook.prepend(b"listing... ") }),
    Fault::new("stdio/clean-stdout:log-record").on_stdout(|hook| if hook.message["result"]["tools"].is_array() { hook.prepend(b"{\"level\":\"info\",\"error\":null}\n") }),
    Fault::new("stdio/clean-stdout:indented").on_stdout(|hook| *hook.bytes = format!("{:#}\n", hook.message).into_bytes()),
    Fault::new("stdio/clean-stdout:latin-1").on_stdout(|hook| if hook.message["result"]["prompts"].is_array() { hook.replace("a customer", b"a caf\xe9") }),
    Fault::new("stdio/shutdown").on_end(|| hang()),

    // Envelopes and ids.
    Fault::new("jsonrpc/envelope").on_outgoing(|hook| hook.message.remove("/jsonrpc")),
    Fault::new("jsonrpc/envelope:null-error").on_outgoing(|hook| if hook.is_result_of("prompts/list") { hook.message.set("/error", Value::Null) }),
    Fault::new("jsonrpc/envelope:text-code").on_outgoing(|hook| if hook.is_error(code::METHOD_NOT_FOUND) { hook.message.set("/error/code", "-32601") }),
    Fault::new("jsonrpc/reply-id").on_outgoing(|hook| if hook.is_response() { hook.message.edit_each("/id", |id| if id.is_number() { *id = id.to_string().into() }) }),
    Fault::new("jsonrpc/reply-id:rounded").on_outgoing(|hook| if hook.message["id"] == 9_007_199_254_740_993_u64 { hook.message.set("/id", 9_007_199_254_740_992_u64) }),
    Fault::new("jsonrpc/reply-id:null-on-error").on_outgoing(|hook| if hook.is_error(code::METHOD_NOT_FOUND) { hook.message.set("/id", Value::Null) }),
    Fault::new("jsonrpc/single-reply").on_outgoing(|hook| if hook.is_result_of("prompts/list") { hook.after.push(hook.message.clone()) }),
    Fault::new("jsonrpc/single-reply:unrequested").on_outgoing(|hook| if hook.is_result_of("prompts/list") { hook.before.push(jsonrpc::build_result(&"unasked".into(), json!({}))) }),
    Fault::new("jsonrpc/notification-unanswered").on_incoming(|hook| if is_unknown_method(hook) && hook.message.get("id").is_none() { hook.reject(code::METHOD_NOT_FOUND) }),
    Fault::new("jsonrpc/message-kind").on_outgoing(|hook| if hook.is_result_of("prompts/list") { hook.before.push(jsonrpc::build_notification("tools/list", Value::Null)) }),
    Fault::new("jsonrpc/message-kind:request").on_outgoing(|hook| if hook.is_result_of("prompts/list") && hook.context.revision.is_stateless() { hook.before.push(jsonrpc::build_request(hook.state.increment("id"), "roots/list", Value::Null)) }),
    Fault::new("jsonrpc/request-id").on_outgoing(|hook| if hook.is_result_of("prompts/list") { hook.before.push(jsonrpc::build_request("same", "ping", Value::Null)) }),

    // Crashes and hangs.
    Fault::new("jsonrpc/stays-up").on_incoming(|hook| if is_unknown_method(hook) { exit() }),
    Fault::new("jsonrpc/stays-up:on-junk").on_stdin(|hook| if hook.bytes.starts_with(b"this") { exit() }),
    Fault::new("jsonrpc/answers-requests").on_incoming(|hook| if hook.message["id"] == 0 { hook.discard() }),
    Fault::new("jsonrpc/answers-requests:large-id").on_incoming(|hook| if hook.message["id"].as_u64() >= Some(1 << 53) { hook.discard() }),
    Fault::new("jsonrpc/valid-request:large-id").on_incoming(|hook| if hook.message["id"].as_u64() >= Some(1 << 53) {
        hook.message.set("/id", Value::Null);
        hook.reject(code::PARSE_ERROR);
    }),
    Fault::new("jsonrpc/answers-requests:unknown-method").on_incoming(|hook| if is_unknown_method(hook) { hook.discard() }),

    // JSON-RPC's errors.
    Fault::new("jsonrpc/parse-error").replace_error_code(code::PARSE_ERROR, code::INTERNAL_ERROR),
    Fault::new("jsonrpc/invalid-request").on_incoming(|hook| hook.message.edit_each("/jsonrpc", |version| *version = "2.0".into())),
    Fault::new("jsonrpc/unknown-method").on_outgoing(|hook| if hook.request.method().contains(NONEXISTENT_PREFIX) && hook.is_error(code::METHOD_NOT_FOUND) { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("jsonrpc/invalid-params").on_incoming(|hook| if hook.has_method("prompts/get") && hook.params()["name"].is_number() { hook.reject(code::INTERNAL_ERROR) }),
    Fault::new("jsonrpc/valid-request").on_incoming(|hook| if hook.message["id"] == "" { hook.reject(code::INVALID_REQUEST) }),
    Fault::new("jsonrpc/batch").on_stdin(|hook| if hook.bytes.starts_with(b"[") { hook.bytes.clear() }),
    Fault::new("jsonrpc/batch:refused").on_stdin(|hook| if hook.bytes.starts_with(b"[") { *hook.bytes = b"[]".to_vec() }),
    Fault::new("jsonrpc/no-batch").on_stdin(|hook| if let Ok(Value::Array(calls)) = serde_json::from_slice(hook.bytes) && let Some(first) = calls.first() { *hook.bytes = first.to_string().into_bytes() }),
    Fault::new("errors/reserved-codes").on_outgoing(|hook| if hook.is_call_to("quote_shipping") && hook.message["result"]["isError"] != true && hook.is_result_of("tools/call") { hook.replace_with_error(code::URL_ELICITATION_REQUIRED) }),
    Fault::new("errors/reserved-codes:undefined").on_outgoing(|hook| if is_missing_article(hook) { hook.replace_with_error(-32050) }),
    Fault::new("errors/own-codes").on_outgoing(|hook| if is_missing_article(hook) { hook.replace_with_error(-32500) }),

    // Schemas and metadata.
    Fault::new("schema/result").on_result("resources/list", |result| result.remove("/resources/*/name")),
    Fault::new("schema/result:role").on_result("prompts/get", |result| result.set("/messages/*/role", "system")),
    Fault::new("schema/result:after-junk").on_outgoing(|hook| if hook.is_error(code::PARSE_ERROR) { hook.state.set("junk", true) } else if hook.is_result_of("ping") && hook.request.meta("traceparent").is_some() && hook.state.get("junk") == true { hook.message.set("/result/_meta", 5) }),
    Fault::new("schema/message").on_outgoing(|hook| if hook.has_method("notifications/progress") { hook.message.set("/params/total", "many") }),
    Fault::new("schema/error-data").on_outgoing(|hook| if hook.is_error(code::UNSUPPORTED_VERSION) { hook.message.remove("/error/data/requested") }),
    Fault::new("schema/result-type").on_outgoing(|hook| if hook.message["result"]["resultType"] == "complete" { hook.message.remove("/result/resultType") }),
    Fault::new("schema/result-type:unknown").on_result("prompts/get", |result| result.set("/resultType", "finished")),
    Fault::new("caching/hints").on_result("resources/read", |result| result.remove("/ttlMs")),
    Fault::new("caching/hints:negative").on_result("tools/list", |result| result.set("/ttlMs", -1)),
    Fault::new("caching/same-scope").on_outgoing(|hook| if hook.is_result_of("tools/list") { hook.message.set("/result/cacheScope", if hook.request.params().get("cursor").is_some() { "private" } else { "public" }) }),
    Fault::new("caching/no-hints-on-interim").on_outgoing(|hook| if hook.message["result"]["resultType"] == "input_required" { hook.message.set("/result/ttlMs", 60_000) }),
    Fault::new("meta/key-names").on_result("tools/list", |result| result.set("/tools/0/_meta", json!({"1st.example/key": true}))),
    Fault::new("meta/reverse-dns").on_result("prompts/list", |result| result.set("/_meta/example.com~1build", 7)),
    Fault::new("meta/server-info").on_outgoing(|hook| hook.message.remove(SERVER_INFO_POINTER)),
    Fault::new("meta/trace-context").on_result("prompts/list", |result| result.set("/_meta/traceparent", "trace-1")),

    // The handshake.
    Fault::new("lifecycle/initialize").on_incoming(|hook| if hook.has_method("initialize") && hook.params()["capabilities"].get("experimental").is_some() { hook.reject(code::INVALID_PARAMS) }),
    Fault::new("lifecycle/version-negotiation").on_outgoing(|hook| if hook.is_result_of("initialize") { hook.message.set("/result/protocolVersion", hook.request.params()["protocolVersion"].clone()) }),
    Fault::new("lifecycle/version-negotiation:oldest").on_incoming(|hook| if hook.has_method("initialize") && hook.params()["protocolVersion"] == "1999-01-01" { hook.message.set("/params/protocolVersion", "2024-11-05") }),
    Fault::new("lifecycle/version-negotiation:future").on_outgoing(|hook| if hook.is_result_of("initialize") && hook.request.params()["protocolVersion"] == "2999-01-01" { hook.message.set("/result/protocolVersion", "2999-01-01") }),
    Fault::new("lifecycle/version-negotiation:listed").configure(|options| options.revisions = Revisions::since(Revision::Jun2025))
        .on_result("server/discover", |result| result.push("/supportedVersions", "2025-03-26")),
    Fault::new("lifecycle/no-early-requests").on_outgoing(|hook| if hook.is_result_of("initialize") && hook.request.params()["capabilities"].get("roots").is_some() { hook.after.push(jsonrpc::build_request("early", "roots/list", Value::Null)) }),
    Fault::new("lifecycle/ping").on_outgoing(|hook| if hook.is_result_of("ping") { hook.replace_with_error(code::METHOD_NOT_FOUND) }),
    Fault::new("lifecycle/ping:early").on_incoming(reject_early_ping),
    Fault::new("lifecycle/ping:not-empty").on_result("ping", |result| result.set("/status", "ok")),

    // Versions and discovery.
    Fault::new("discover/implemented").on_outgoing(|hook| if hook.is_result_of("server/discover") { hook.replace_with_error(code::METHOD_NOT_FOUND) }),
    Fault::new("discover/implemented:client-info").on_outgoing(|hook| if hook.is_result_of("server/discover") && hook.request.meta(meta::CLIENT_INFO).is_none() { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("discover/versions").on_result("server/discover", |result| result.set("/supportedVersions", json!([]))),
    Fault::new("discover/versions:refused").on_result("server/discover", |result| result.push("/supportedVersions", "2031-01-01")),
    Fault::new("discover/versions:no-handshake").configure(|options| options.revisions = Revisions::STATELESS)
        .on_result("server/discover", |result| result.push("/supportedVersions", "2025-11-25")),
    Fault::new("versioning/unsupported-version").replace_error_code(code::UNSUPPORTED_VERSION, code::INVALID_PARAMS),
    Fault::new("versioning/unsupported-version:empty").on_outgoing(|hook| if hook.is_error(code::UNSUPPORTED_VERSION) { hook.message.set("/error/data/supported", json!([])) }),
    Fault::new("versioning/unsupported-version:older").configure(|options| options.revisions = Revisions::STATELESS)
        .on_incoming(|hook| hook.message.edit_each(VERSION_POINTER, |version| if version == "2025-11-25" { *version = "2026-07-28".into() })),
    Fault::new("versioning/unsupported-version:listen").on_incoming(|hook| if hook.has_method("subscriptions/listen") { hook.message.set(VERSION_POINTER, "2026-07-28") }),
    Fault::new("versioning/required-meta").on_incoming(insert_empty_capabilities),
    Fault::new("versioning/removed-methods").on_incoming(|hook| if hook.has_method("ping") && hook.context.revision.is_stateless() { hook.respond(json!({})) }),
    Fault::new("versioning/handshake-client").configure(|options| options.revisions = Revisions::STATELESS)
        .on_outgoing(|hook| if hook.request.method() == "initialize" { hook.replace_with_error(code::METHOD_NOT_FOUND) }),
    Fault::new("versioning/fallback").configure(|options| options.revisions = Revisions::HANDSHAKE).on_incoming(reject_initialize_after_discover),

    // Capabilities.
    Fault::new("capabilities/declared-is-served").on_incoming(|hook| if hook.has_method("completion/complete") { hook.reject(code::METHOD_NOT_FOUND) }),
    Fault::new("capabilities/served-is-declared").on_outgoing(|hook| hook.message.remove("/result/capabilities/prompts")),
    Fault::new("capabilities/notifications-declared").on_outgoing(|hook| hook.message.remove("/result/capabilities/logging")),
    Fault::new("capabilities/extension-ids").on_result("server/discover", |result| result.set("/capabilities/extensions", json!({"tickets": {}}))),

    // Lists.
    Fault::new("pagination/invalid-cursor").on_incoming(|hook| if hook.params()["cursor"].as_str().is_some_and(|cursor| cursor.contains(NONEXISTENT_PREFIX)) { hook.message.remove("/params/cursor") }),
    Fault::new("pagination/cursors").on_incoming(|hook| if hook.has_method("prompts/list") && hook.params()["cursor"].is_string() { hook.reject(code::INVALID_PARAMS) }),
    Fault::new("pagination/cursors:circle").on_outgoing(|hook| if hook.is_result_of("prompts/list") && hook.request.params()["cursor"].is_string() { hook.message.set("/result/nextCursor", hook.request.params()["cursor"].clone()) }),
    Fault::new("pagination/cursors:single-use").on_incoming(reject_repeated_cursor),
    Fault::new("pagination/cursors:one-process").on_incoming(reject_cursor_before_first_page),
    Fault::new("pagination/unique-items").on_result("prompts/list", |result| if let Some(first) = result["prompts"].get(0).cloned() { result.push("/prompts", first) }),
    Fault::new("stateless/same-lists").on_outgoing(add_template_after_read),
    Fault::new("tools/stable-order").on_outgoing(|hook| if hook.is_result_of("tools/list") && hook.state.get("called") == true { hook.message.edit_each("/result/tools", reverse_array) } else if hook.is_result_of("tools/call") { hook.state.set("called", true) }),

    // Tools.
    Fault::new("tools/input-schema").on_result("tools/list", |result| edit_tool(result, |tool| tool.set("/inputSchema/properties/order_id/type", "text"))),
    Fault::new("tools/input-schema:dangling-ref").on_result("tools/list", |result| edit_tool(result, |tool| tool.set("/inputSchema/properties/order_id", json!({"$ref": "#/$defs/id"})))),
    Fault::new("tools/input-schema:no-type").on_result("tools/list", |result| edit_tool(result, |tool| tool.remove("/inputSchema/type"))),
    Fault::new("tools/output-schema").on_result("tools/list", |result| edit_tool(result, |tool| tool.set("/outputSchema/required", "status"))),
    Fault::new("tools/name-format").on_result("tools/list", |result| if result["nextCursor"].is_null() {
        result.push("/tools", json!({"name": "old tool", "inputSchema": {"type": "object"}, "execution": {"taskSupport": "forbidden"}}));
    }).on_incoming(|hook| if hook.is_call_to("old tool") && !hook.params()["arguments"].is_number() { hook.respond(json!({"content": []})) }),
    Fault::new("tools/unknown-tool").on_outgoing(|hook| if hook.is_call_to(crate::protocol::method::UNKNOWN_TOOL) && hook.is_error(code::INVALID_PARAMS) { hook.replace_with_result(json!({"content": [], "isError": true})) }),
    Fault::new("tools/validates-arguments").on_outgoing(|hook| if hook.is_call_to("create_ticket") { hook.message.remove("/result/isError") }),
    Fault::new("tools/argument-errors").on_outgoing(|hook| if hook.is_call_to("lookup_order") && hook.message["result"]["isError"] == true { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("tools/execution-errors").on_outgoing(|hook| if hook.is_call_to("quote_shipping") && hook.is_result_of("tools/call") && hook.message["result"]["isError"] != true { hook.replace_with_error(code::INTERNAL_ERROR) }),
    Fault::new("tools/structured-content").on_outgoing(|hook| if hook.is_call_to("lookup_order") { hook.message.set("/result/structuredContent/total", "9.50") }),
    Fault::new("tools/structured-content:missing").on_outgoing(|hook| if hook.is_call_to("lookup_order") { hook.message.remove("/result/structuredContent") }),
    Fault::new("tools/structured-as-text").on_result("tools/call", |result| if result.get("structuredContent").is_some() { result.set("/content", json!([])) }),

    // Resources, prompts and completion.
    Fault::new("resources/not-found").on_outgoing(|hook| if hook.request.method() == "resources/read" && is_unknown_name_error(hook) { hook.replace_with_result(json!({"contents": []})) }),
    Fault::new("resources/not-found:other-era").on_outgoing(|hook| if hook.request.method() == "resources/read" && is_unknown_name_error(hook) { hook.replace_with_error(code::RESOURCE_NOT_FOUND) }),
    Fault::new("resources/readable").on_outgoing(|hook| if hook.is_result_of("resources/read") && hook.request.params()["uri"] == "kb://logo" { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("resources/template-syntax").on_result("resources/templates/list", |result| if result["nextCursor"].is_null() { result.push("/resourceTemplates", json!({"uriTemplate": "old://{id", "name": "old"})) }),
    Fault::new("prompts/unknown-prompt").on_outgoing(|hook| if hook.request.method() == "prompts/get" && is_unknown_name_error(hook) { hook.replace_with_error(code::INTERNAL_ERROR) }),
    Fault::new("prompts/missing-argument").on_incoming(|hook| if hook.has_method("prompts/get") && hook.params()["name"] == "draft_reply" { hook.message.set("/params/arguments/complaint", "") }),
    Fault::new("prompts/served").on_outgoing(|hook| if hook.is_result_of("prompts/get") && hook.request.params()["name"] == "draft_reply" { hook.replace_with_error(0) }),
    Fault::new("completion/unknown-prompt").on_outgoing(|hook| if hook.request.method() == "completion/complete" && is_unknown_name_error(hook) { hook.replace_with_result(json!({"completion": {"values": []}})) }),
    Fault::new("completion/result").on_result("completion/complete", |result| result.set("/completion/total", 0)),

    // Content.
    Fault::new("content/uris").on_outgoing(|hook| if hook.is_call_to("lookup_order") { hook.message.push("/result/content", json!({"type": "resource_link", "name": "order", "uri": "orders/the last one"})) }),
    Fault::new("content/base64").on_result("resources/read", |result| result.edit_each("/contents/*/blob", |blob| *blob = "data:image/png;base64,AAAA".into())),
    Fault::new("content/mime-types").on_result("resources/list", |result| result.set("/resources/*/mimeType", "text")),
    Fault::new("content/mime-types:suggested").on_outgoing(|hook| if hook.request.params()["uri"] == "kb://articles/payment" { hook.message.set("/result/contents/0/mimeType", "text") }),
    Fault::new("content/mime-types:embedded").on_result("prompts/get", |result| result.remove("/messages/*/content/resource/mimeType")),
    Fault::new("content/icons").on_result("prompts/list", |result| result.set("/prompts/*/icons/*/src", "javascript:void(0)")),
    Fault::new("content/icons:server-info").on_outgoing(|hook| hook.message.edit_each(SERVER_INFO_POINTER, |info| info.set("/icons", json!([{"src": "https://shop.invalid/logo.png", "mimeType": "png"}])))),
    Fault::new("content/last-modified").on_result("resources/list", |result| result.set("/resources/0/annotations", json!({"lastModified": "last Tuesday"}))),
    Fault::new("content/embedding-declared").on_incoming(|hook| if hook.message["method"].as_str().is_some_and(|method| method.starts_with("resources/")) { hook.reject(code::METHOD_NOT_FOUND) } else { hook.message.remove("/params/notifications/resourcesListChanged") })
        .on_outgoing(|hook| hook.message.remove("/result/capabilities/resources")),
];

fn is_unknown_method(hook: &IncomingHook<'_>) -> bool {
    hook.message["method"]
        .as_str()
        .is_some_and(|method| method.contains(NONEXISTENT_PREFIX))
}

/// Whether the message is an error response to a request for a nonexistent name or URI.
fn is_unknown_name_error(hook: &OutgoingHook<'_>) -> bool {
    hook.message.get("error").is_some()
        && hook
            .request
            .params()
            .to_string()
            .contains(NONEXISTENT_PREFIX)
}

fn is_missing_article(hook: &OutgoingHook<'_>) -> bool {
    let uri = hook.request.params()["uri"].as_str().unwrap_or_default();
    hook.message.get("error").is_some() && uri.starts_with("kb://articles/")
}

fn edit_tool(result: &mut Value, edit: fn(&mut Value)) {
    result.edit_each("/tools/*", |tool| {
        if tool["name"] == "lookup_order" {
            edit(tool)
        }
    });
}

fn reverse_array(list: &mut Value) {
    if let Some(items) = list.as_array_mut() {
        items.reverse();
    }
}

fn insert_empty_capabilities(hook: &mut IncomingHook<'_>) {
    hook.message.edit_each("/params/_meta", |request_meta| {
        if let Some(members) = request_meta
            .as_object_mut()
            .filter(|members| members.contains_key(meta::PROTOCOL_VERSION))
        {
            members
                .entry(meta::CLIENT_CAPABILITIES)
                .or_insert(json!({}));
        }
    });
}

fn reject_initialize_after_discover(hook: &mut IncomingHook<'_>) {
    if hook.has_method("server/discover") {
        hook.state.set("probed", true);
    } else if hook.has_method("initialize") && hook.state.get("probed") == true {
        hook.reject(code::INTERNAL_ERROR);
    }
}

fn reject_early_ping(hook: &mut IncomingHook<'_>) {
    if hook.has_method("initialize") || hook.has_method("notifications/initialized") {
        hook.state.set("early", hook.has_method("initialize"));
    } else if hook.has_method("ping") && hook.state.get("early") == true {
        hook.reject(code::INVALID_PARAMS);
    }
}

fn reject_repeated_cursor(hook: &mut IncomingHook<'_>) {
    if hook.has_method("prompts/list") {
        let cursor = hook.params()["cursor"].clone();
        if cursor.is_string() && hook.state.get("cursor") == cursor {
            hook.reject(code::INVALID_PARAMS);
        }
        hook.state.set("cursor", cursor);
    }
}

fn reject_cursor_before_first_page(hook: &mut IncomingHook<'_>) {
    if hook.has_method("prompts/list") && hook.params()["cursor"].is_null() {
        hook.state.set("paged", true);
    } else if hook.has_method("prompts/list") && hook.state.get("paged") != true {
        hook.reject(code::INVALID_PARAMS);
    }
}

fn add_template_after_read(hook: &mut OutgoingHook<'_>) {
    if hook.is_result_of("resources/read") {
        hook.state.set("used", true);
    } else if hook.is_result_of("resources/templates/list")
        && hook.state.get("used") == true
        && hook.message["result"]["nextCursor"].is_null()
    {
        hook.message.push(
            "/result/resourceTemplates",
            json!({"uriTemplate": "recent://{id}", "name": "recent"}),
        );
    }
}
