//! The `_meta` member of a server's messages.

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revision, Revisions, json, meta};
use crate::tracking::{Relation, TrackedMessage};
use serde_json::Value;
use std::sync::Arc;

const META_SPEC: &str = "basic/index#meta";

checks! {
    KEY_NAMES = Check::server("meta/key-names", Must, META_SPEC, "Gives _meta keys a legal prefix and name.")
        .with_revisions(Revisions::META_KEY_SYNTAX).with_skip_reason("the server sent no _meta");
    REVERSE_DNS = Check::server("meta/reverse-dns", Should, META_SPEC, "Writes a domain in a _meta key backwards, as in com.example/.")
        .with_revisions(Revisions::since(Revision::Nov2025)).with_skip_reason("the server sent no _meta");
    SERVER_INFO = Check::server("meta/server-info", Should, META_SPEC, "Names itself in the _meta of every result.")
        .with_revisions(Revisions::STATELESS);
    TRACE_CONTEXT = Check::server("meta/trace-context", Must, META_SPEC, "Writes traceparent, tracestate and baggage in their W3C formats.")
        .with_revisions(Revisions::STATELESS).with_skip_reason("the server sent no trace context");
}

#[derive(Default)]
pub(super) struct MetaRule;

impl Rule for MetaRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        // Values that are echoed from the request's `_meta` are not attributed to the server.
        let echoed = tracked.call().map_or(&Value::Null, |call| {
            json::member(call.message.params(), "_meta")
        });
        judge_keys(context, "/params", tracked.message.params(), echoed);
        let Some(result) = tracked
            .result()
            .filter(|_| matches!(tracked.relation, Relation::Answers(_)))
        else {
            return;
        };
        super::parts::visit_parts(tracked, &mut |part| {
            judge_keys(context, part.pointer, part.value, echoed)
        });
        for input_request in super::input::find_input_requests(context, tracked) {
            judge_keys(
                context,
                &format!("{}/params", input_request.pointer),
                input_request.params,
                echoed,
            );
        }
        let Some(method) = tracked
            .call()
            .and_then(|call| call.method)
            .filter(|_| tracked.revision.is_stateless())
        else {
            return;
        };
        let finding = result["_meta"].get(meta::SERVER_INFO).is_none().then(|| {
            let message = format!("the result of {} does not name the server", method.name);
            Finding::new(&SERVER_INFO, "missing", message)
                .with_expected(format!("_meta[\"{}\"]", meta::SERVER_INFO))
        });
        context.record_independent_result(&SERVER_INFO, finding);
    }
}

fn judge_keys(context: &mut Context<'_>, pointer: &str, container: &Value, echoed: &Value) {
    let keys = json::member(container, "_meta").as_object();
    for (key, value) in keys.into_iter().flatten() {
        let is_from_server = echoed.get(key) != Some(value);
        let build_finding = |check, problem: &str| {
            let message = format!(
                "the _meta key {} {problem}",
                json::format_truncated(&key.as_str().into())
            );
            Finding::new(check, key, message).at_pointer(format!(
                "{pointer}/_meta/{}",
                json::escape_pointer_token(key)
            ))
        };
        context.record_independent_result(
            &KEY_NAMES,
            meta::find_key_problem(key)
                .filter(|_| is_from_server)
                .map(|problem| build_finding(&KEY_NAMES, &format!("is malformed: {problem}"))),
        );
        let is_forward = is_from_server && meta::has_forward_domain(key);
        context.record_independent_result(
            &REVERSE_DNS,
            is_forward.then(|| build_finding(&REVERSE_DNS, "has a domain that is not reversed")),
        );
        if let Some(is_valid) = meta::is_valid_trace_context(key, value) {
            context.record_independent_result(
                &TRACE_CONTEXT,
                (!is_valid && is_from_server)
                    .then(|| build_finding(&TRACE_CONTEXT, "does not have its W3C format")),
            );
        }
    }
}
