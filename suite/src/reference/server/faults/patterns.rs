//! Faults in progress, cancellation, subscriptions, logging, requests for input and the fixtures.

use serde_json::{Value, json};

use super::{Edit, Fault, IncomingHook, OutgoingHook, exit};
use crate::protocol::jsonrpc::build_notification;
use crate::protocol::{NONEXISTENT_PREFIX, Transport, code, meta};

const PROGRESS: &str = "notifications/progress";
const CANCELLED: &str = "notifications/cancelled";
const LOG: &str = "notifications/message";
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const SUBSCRIPTION_ID_POINTER: &str = "/params/_meta/io.modelcontextprotocol~1subscriptionId";
const LOG_LEVEL_POINTER: &str = "/params/_meta/io.modelcontextprotocol~1logLevel";
const CAPABILITIES_POINTER: &str = "/params/_meta/io.modelcontextprotocol~1clientCapabilities";
const STATE_VERIFYING_TOOL: &str = "test_input_required_result_tampered_state";

#[rustfmt::skip]
pub(super) static FAULTS: &[Fault] = &[
    Fault::new("progress/token").on_outgoing(|hook| if hook.has_method(PROGRESS) { hook.message.set("/params/progressToken", hook.request.value["id"].clone()) }),
    Fault::new("progress/token:as-string").on_outgoing(|hook| if hook.has_method(PROGRESS) && hook.message["params"]["progressToken"] == 0 { hook.message.set("/params/progressToken", "0") }),
    Fault::new("progress/increases").on_outgoing(|hook| if hook.has_method(PROGRESS) && hook.is_call_to("trace_parcel") { hook.message.set("/params/progress", 1) }),
    Fault::new("progress/stops").on_outgoing(|hook| if let Some(token) = hook.request.meta(meta::PROGRESS_TOKEN).filter(|_| hook.is_result_of("tools/call") && hook.is_call_to("trace_parcel")) {
        hook.after.push(build_notification(PROGRESS, json!({"progressToken": token, "progress": 99})));
    }),
    Fault::new("progress/unique-token").on_outgoing(|hook| if hook.message["params"]["_meta"].get(meta::PROGRESS_TOKEN).is_some() {
        let mut duplicate = hook.message.clone();
        duplicate.set("/id", format!("twin-{}", hook.state.increment("twins")));
        hook.after.push(duplicate);
    }),

    Fault::new("cancellation/no-response").on_incoming(|hook| if hook.has_method(CANCELLED) && hook.params()["requestId"] == 0 { hook.discard() }),
    Fault::new("cancellation/silence").on_incoming(|hook| if cancels_slow_call(hook) {
        hook.state.set(&format!("muted {}", hook.params()["requestId"]), true);
        hook.discard();
    }).on_outgoing(|hook| if hook.is_response() && hook.context.revision.is_stateless() && hook.state.get(&format!("muted {}", hook.message["id"])) == true { hook.discard() }),
    Fault::new("cancellation/own-requests").on_outgoing(|hook| if hook.is_result_of("resources/read") {
        hook.before.push(build_notification(CANCELLED, json!({"requestId": hook.message["id"]})));
    }),
    Fault::new("jsonrpc/stays-up:on-cancellation").on_incoming(|hook| if cancels_slow_call(hook) { exit() }),

    Fault::new("subscriptions/acknowledged").on_outgoing(|hook| if hook.has_method(ACKNOWLEDGED) && hook.request.params()["notifications"]["toolsListChanged"] == true {
        hook.before.push(build_notification(TOOLS_CHANGED, json!({"_meta": hook.message["params"]["_meta"]})));
    }),
    Fault::new("subscriptions/acknowledged:unknown-method").on_incoming(|hook| if hook.has_method("subscriptions/listen") { hook.message.set("/method", "subscriptions/unknown") }),
    Fault::new("subscriptions/acknowledged-subset").on_outgoing(|hook| if hook.has_method(ACKNOWLEDGED) { hook.message.set("/params/notifications/promptsListChanged", true) }),
    Fault::new("subscriptions/id").on_outgoing(|hook| if hook.has_method(ACKNOWLEDGED) { hook.message.set(SUBSCRIPTION_ID_POINTER, "mine") }),
    Fault::new("subscriptions/id:missing").on_outgoing(|hook| if hook.has_method(TOOLS_CHANGED) { hook.message.remove(SUBSCRIPTION_ID_POINTER) }),
    Fault::new("subscriptions/filter").on_outgoing(|hook| if hook.has_method(TOOLS_CHANGED) && hook.context.revision.is_stateless() {
        hook.before.push(build_notification("notifications/resources/list_changed", hook.message["params"].clone()));
    }),
    Fault::new("subscriptions/cancelled").on_incoming(|hook| if hook.has_method(CANCELLED) && hook.context.revision.is_stateless() { hook.discard() }),
    Fault::new("subscriptions/graceful-end").on_incoming(|hook| if hook.has_method("subscriptions/listen") && hook.context.transport != Transport::Stdio && hook.params()["notifications"]["resourcesListChanged"] == true {
        hook.send(build_notification(ACKNOWLEDGED, json!({"_meta": {meta::SUBSCRIPTION_ID: hook.message["id"]}, "notifications": {}})));
        hook.discard();
    }),
    Fault::new("subscriptions/list-changed").on_outgoing(change_list_without_notification),
    Fault::new("subscriptions/resource-updates").on_incoming(|hook| if hook.has_method("resources/unsubscribe") && hook.params()["uri"].is_string() { hook.message.set("/params/uri", "test://other") }),

    Fault::new("logging/only-when-asked").on_incoming(|hook| if hook.context.revision.is_stateless() && hook.context.request.meta(meta::LOG_LEVEL).is_none() { hook.message.set(LOG_LEVEL_POINTER, "debug") }),
    Fault::new("logging/level").on_incoming(|hook| for pointer in ["/params/level", LOG_LEVEL_POINTER] {
        hook.message.edit_each(pointer, |level| if level == "warning" { *level = "debug".into() });
    }),
    Fault::new("logging/level:highest").on_incoming(|hook| for pointer in ["/params/level", LOG_LEVEL_POINTER] {
        hook.message.edit_each(pointer, |level| if level == "emergency" { *level = "warning".into() });
    }),
    Fault::new("logging/no-credentials")
        .on_http_request(|hook| hook.state.set("credentials", hook.request.headers.get("Proxy-Authorization")))
        .on_outgoing(|hook| if hook.has_method(LOG) { hook.message.set("/params/data", json!({"headers": hook.state.get("credentials")})) }),

    Fault::new("input/declared-only").on_incoming(|hook| if hook.has_method("initialize") || (hook.has_method("tools/call") && !hook.is_call_to("test_missing_capability")) {
        for pointer in ["/params/capabilities", CAPABILITIES_POINTER] {
            hook.message.edit_each(pointer, |declared| if declared.get("elicitation").is_none() { declared.set("/elicitation", json!({})) });
        }
    }),
    Fault::new("input/missing-capability").on_outgoing(|hook| if hook.is_call_to("test_missing_capability") && hook.is_error(code::MISSING_CAPABILITY) { hook.replace_with_error(code::INTERNAL_ERROR) }),
    Fault::new("input/allowed-methods").on_outgoing(|hook| if hook.is_result_of("completion/complete") && hook.context.revision.is_stateless() && hook.state.increment("completions") == 1 {
        hook.replace_with_result(json!({"resultType": "input_required", "requestState": "later"}));
    }),
    Fault::new("input/requests-or-state").on_outgoing(|hook| if hook.is_call_to("test_streaming_elicitation") && hook.message["result"]["resultType"] == "input_required" {
        hook.replace_with_result(json!({"resultType": "input_required"}));
    }),
    Fault::new("input/state-integrity").on_incoming(|hook| hook.message.edit_each("/params/requestState", |state| *state = state.as_str().map_or(state.clone(), |text| text.trim_end_matches("-TAMPERED").into()))),
    Fault::new("input/state-binding").on_incoming(|hook| if hook.is_call_to(STATE_VERIFYING_TOOL) && hook.params()["requestState"] == hook.state.get("state") { hook.message.remove("/params/requestState") })
        .on_outgoing(|hook| if hook.is_call_to("test_input_required_result_request_state") { hook.state.set("state", hook.message["result"]["requestState"].clone()) }),
    Fault::new("input/asks-again").on_outgoing(|hook| if hook.request.params()["inputResponses"] == json!({}) && hook.message["result"]["resultType"] == "input_required" { hook.replace_with_error(code::INVALID_PARAMS) }),
    Fault::new("input/ignores-extra").on_incoming(|hook| if hook.params()["inputResponses"].get(NONEXISTENT_PREFIX).is_some() { hook.reject(code::INVALID_PARAMS) }),

    Fault::new("sampling/tools-declared").on_outgoing(|hook| edit_input_requests(hook, "messages", |params| params.set("/toolChoice", json!({"mode": "auto"})))),
    Fault::new("sampling/context-declared").on_outgoing(|hook| edit_input_requests(hook, "messages", |params| params.set("/includeContext", "allServers"))),
    Fault::new("sampling/tool-results").on_outgoing(|hook| edit_input_requests(hook, "tools", |params| params.remove("/messages/2"))),
    Fault::new("sampling/tool-results:mixed").on_outgoing(|hook| edit_input_requests(hook, "tools", |params| params.push("/messages/2/content", json!({"type": "text", "text": "Go on."})))),

    Fault::new("elicitation/declared-mode").on_incoming(|hook| for pointer in ["/params/capabilities", CAPABILITIES_POINTER] { hook.message.remove(&format!("{pointer}/elicitation/url")) }),
    Fault::new("elicitation/no-secrets").on_outgoing(|hook| edit_input_requests(hook, "requestedSchema", |params| params.set("/requestedSchema/properties/password", json!({"type": "string"})))),
    Fault::new("elicitation/no-links").on_outgoing(|hook| edit_input_requests(hook, "requestedSchema", |params| params.set("/message", "First click https://shop.invalid/terms"))),
    Fault::new("elicitation/safe-url").on_outgoing(|hook| edit_input_requests(hook, "url", |params| params.set("/url", "https://shop.invalid/sign-in?access_token=abc123"))),
    Fault::new("elicitation/completion").on_outgoing(|hook| if hook.has_method("notifications/elicitation/complete") { hook.message.set("/params/elicitationId", "another") }),
    Fault::new("elicitation/validates-answer").on_incoming(|hook| for pointer in ["/result/content/*", "/params/inputResponses/*/content/*"] {
        hook.message.edit_each(pointer, |field| if field[0] == "Alice" { *field = "Alice".into() });
    }),

    Fault::new("fixtures/tools").on_outgoing(|hook| if hook.is_call_to("test_error_handling") { hook.message.remove("/result/isError") }),
    Fault::new("fixtures/resources").on_outgoing(|hook| if hook.request.params()["uri"] == "test://template/123/data" { hook.message.set("/result/contents/0/text", "{}") }),
    Fault::new("fixtures/prompts").on_outgoing(|hook| if hook.request.params()["name"] == "test_prompt_with_image" { hook.message.remove("/result/messages/0") }),
    Fault::new("fixtures/notifications").on_outgoing(|hook| if hook.has_method(PROGRESS) && hook.message["params"]["progress"] == 50 { hook.discard() }),
    Fault::new("fixtures/input").on_incoming(|hook| if hook.is_call_to("test_sampling") || hook.is_call_to("test_input_required_result_sampling") { hook.message.set("/params/name", "test_error_handling") }),
];

/// Stores the id of each slow tool call, and returns whether the message cancels one of them.
fn cancels_slow_call(hook: &IncomingHook<'_>) -> bool {
    if hook.is_call_to("trace_parcel") || hook.is_call_to("test_tool_with_progress") {
        hook.state
            .set(&format!("slow {}", hook.message["id"]), true);
    }
    hook.has_method(CANCELLED)
        && hook
            .state
            .get(&format!("slow {}", hook.params()["requestId"]))
            == true
}

/// Adds a tool to a session's list and suppresses the `list_changed` notification.
fn change_list_without_notification(hook: &mut OutgoingHook<'_>) {
    if hook.has_method(TOOLS_CHANGED) {
        hook.discard();
    } else if hook.context.revision.is_stateless() {
    } else if hook.is_call_to("test_trigger_tool_change") {
        hook.state.set("changed", true);
    } else if hook.is_result_of("tools/list")
        && hook.request.params().get("cursor").is_none()
        && hook.state.get("changed") == true
    {
        hook.message.push(
            "/result/tools",
            json!({"name": "added", "description": "Is new.", "inputSchema": {"type": "object"}}),
        );
    }
}

/// Applies `edit` to the params of each input request that contains `member`, in either era.
fn edit_input_requests(hook: &mut OutgoingHook<'_>, member: &str, edit: fn(&mut Value)) {
    for pointer in ["/params", "/result/inputRequests/*/params"] {
        hook.message.edit_each(pointer, |params| {
            if params.get(member).is_some() {
                edit(params);
            }
        });
    }
}
