//! Faults that are triggered only by generated input or by a sequence of calls.

use serde_json::{Value, json};

use super::{Edit, Fault, IncomingHook, OutgoingHook, exit, hang};
use crate::protocol::{header, json};

#[rustfmt::skip]
pub(super) static FAULTS: &[Fault] = &[
    // A single edge-case value.
    Fault::new("fuzz/astral-character").on_incoming(|hook| if hook.is_call_to("lookup_order") && get_string_argument(hook, "order_id").chars().any(|c| c.len_utf8() == 4) { exit() }),
    Fault::new("fuzz/control-character").on_incoming(|hook| if hook.is_call_to("quote_shipping") && get_string_argument(hook, "note").contains('\0') { hang() }),
    Fault::new("fuzz/integer-overflow").on_outgoing(overflow_total),
    Fault::new("fuzz/empty-array").on_incoming(|hook| if get_parcels(hook).iter().any(|parcel| parcel["labels"] == json!([])) { exit() }),
    Fault::new("fuzz/long-string").on_outgoing(remove_long_text),
    Fault::new("fuzz/line-separator").on_stdout(|hook| hook.replace("\u{2028}", b"\n")),
    Fault::new("fuzz/encoded-uri").on_incoming(|hook| if hook.has_method("resources/read") && hook.params()["uri"].to_string().contains("%25") { hook.discard() }),
    // Combinations of values.
    Fault::new("fuzz/combination").on_incoming(drop_insured_express_request),
    Fault::new("fuzz/skipped-validation").on_incoming(skip_validation_if_insured),
    // The envelope, the bytes and the headers.
    Fault::new("fuzz/marked-id").on_outgoing(|hook| hook.message.edit_each("/id", strip_byte_order_mark)),
    Fault::new("fuzz/deep-nesting").on_incoming(|hook| if (16..100).contains(&compute_depth(&hook.message)) { exit() }),
    Fault::new("fuzz/lone-surrogate").on_stdin(|hook| if memchr::memmem::find(hook.bytes, br#":"\ud800""#).is_some() { exit() }),
    Fault::new("fuzz/header-list").on_http_request(|hook| if hook.request.headers.get(header::LAST_EVENT_ID).is_some_and(|id| id.contains(',')) { exit() }),
    // Sequences.
    Fault::new("fuzz/cancelled-twice").on_incoming(exit_on_second_cancellation),
    Fault::new("fuzz/cancelled-early").on_incoming(|hook| if hook.has_method("notifications/cancelled") { hook.state.set("cancelled", hook.params()["requestId"].clone()) }).on_outgoing(duplicate_cancelled_response),
    Fault::new("fuzz/unsubscribed-twice").on_incoming(exit_on_repeated_unsubscribe),
    Fault::new("fuzz/cursor-of-another-list").on_incoming(|hook| if hook.has_method("prompts/list") && hook.params()["cursor"] == "tools-page-1" { exit() }),
    Fault::new("fuzz/stored-value").on_outgoing(corrupt_total_after_quote),
    Fault::new("fuzz/replayed-state").on_incoming(exit_on_replayed_state),
    Fault::new("fuzz/initialized-first").on_incoming(exit_on_late_initialize),
    Fault::new("fuzz/concurrent-calls").on_incoming(exit_on_concurrent_calls).on_outgoing(|hook| if hook.is_response() { hook.state.set("tracing", 0) }),
];

fn get_string_argument<'a>(hook: &'a IncomingHook<'_>, argument: &str) -> &'a str {
    hook.params()["arguments"][argument]
        .as_str()
        .unwrap_or_default()
}

fn get_parcels<'a>(hook: &'a IncomingHook<'_>) -> &'a [Value] {
    json::items(&hook.params()["arguments"]["parcels"])
}

fn compute_depth(value: &Value) -> usize {
    let members = value
        .as_object()
        .into_iter()
        .flat_map(|members| members.values());
    1 + members
        .chain(json::items(value))
        .map(compute_depth)
        .max()
        .unwrap_or(0)
}

fn strip_byte_order_mark(id: &mut Value) {
    if let Some(text) = id.as_str().filter(|text| text.contains('\u{feff}')) {
        *id = text.replace('\u{feff}', "").into();
    }
}

fn overflow_total(hook: &mut OutgoingHook<'_>) {
    let discount = hook.request.params()["arguments"]["discount_cents"].as_f64();
    if discount.is_some_and(|cents| cents > f64::from(i32::MAX)) {
        hook.message
            .set("/result/structuredContent/cents", i32::MIN);
    }
}

fn remove_long_text(hook: &mut OutgoingHook<'_>) {
    let complaint = hook.request.params()["arguments"]["complaint"].as_str();
    if hook.is_result_of("prompts/get") && complaint.is_some_and(|text| text.len() > 4096) {
        hook.message.remove("/result/messages/0/content/text");
    }
}

fn drop_insured_express_request(hook: &mut IncomingHook<'_>) {
    let arguments = &hook.params()["arguments"];
    if arguments["insured"] == true
        && arguments["speed"] == "express"
        && get_parcels(hook).len() > 2
    {
        hook.discard();
    }
}

fn skip_validation_if_insured(hook: &mut IncomingHook<'_>) {
    if hook.is_call_to("quote_shipping") && hook.params()["arguments"]["insured"] == true {
        hook.message
            .set("/params/arguments/destination/country", "NO");
    }
}

fn exit_on_second_cancellation(hook: &mut IncomingHook<'_>) {
    if hook.has_method("notifications/cancelled") {
        let id = &hook.params()["requestId"];
        if *id == hook.state.get("call") && hook.state.increment("cancellations") == 2 {
            exit();
        }
    } else if hook.is_call_to("quote_shipping") {
        hook.state.set("call", hook.message["id"].clone());
        hook.state.set("cancellations", 0);
    }
}

fn duplicate_cancelled_response(hook: &mut OutgoingHook<'_>) {
    let id = &hook.message["id"];
    if hook.is_result_of("prompts/get") && !id.is_null() && *id == hook.state.get("cancelled") {
        hook.after.push(hook.message.clone());
    }
}

fn exit_on_repeated_unsubscribe(hook: &mut IncomingHook<'_>) {
    if hook.has_method("resources/subscribe") {
        hook.state.set("subscribed", hook.params()["uri"].clone());
        hook.state.set("unsubscriptions", 0);
    }
    let is_subscribed = |uri: &Value| uri.is_string() && *uri == hook.state.get("subscribed");
    if hook.has_method("resources/unsubscribe")
        && is_subscribed(&hook.params()["uri"])
        && hook.state.increment("unsubscriptions") == 3
    {
        exit();
    }
}

fn corrupt_total_after_quote(hook: &mut OutgoingHook<'_>) {
    let subject = hook.request.params()["arguments"]["subject"].as_str();
    if hook.is_call_to("create_ticket") && subject.is_some_and(|subject| subject.contains('"')) {
        hook.state.set("spoilt", true);
    }
    if hook.is_call_to("lookup_order") && hook.state.get("spoilt") == true {
        hook.message.set("/result/structuredContent/total", "NaN");
    }
}

fn exit_on_replayed_state(hook: &mut IncomingHook<'_>) {
    if !hook.is_call_to("cancel_order") {
        return;
    }
    match hook.params().get("requestState") {
        None => hook.state.set("retries", 0),
        Some(state) if *state != hook.state.get("state") => {
            hook.state.set("state", state.clone());
            hook.state.set("retries", 1);
        }
        Some(state) if state.to_string().len() > 24 && hook.state.increment("retries") == 2 => {
            exit()
        }
        Some(_) => {}
    }
}

fn exit_on_late_initialize(hook: &mut IncomingHook<'_>) {
    if hook.has_method("notifications/initialized") && hook.context.negotiated.is_none() {
        hook.state.set("early", true);
    }
    if hook.has_method("initialize") && hook.state.get("early") == true {
        exit();
    }
}

/// Exits if more than 5 `trace_parcel` calls are in flight.
fn exit_on_concurrent_calls(hook: &mut IncomingHook<'_>) {
    if hook.is_call_to("trace_parcel") && hook.state.increment("tracing") > 5 {
        exit();
    }
}
