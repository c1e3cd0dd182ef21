//! The envelopes of a server's messages, and the ids of its responses.

use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::{EnvelopeDefect, Kind};
use crate::protocol::{Revisions, Transport, code, json, method};
use crate::tracking::is_large_integer;
use crate::tracking::{Answer, Defect, Outcome, Relation, TrackedMessage};
use crate::transcript::EventKind;
use serde_json::Value;
use std::sync::Arc;

checks! {
    ENVELOPE = Check::server("jsonrpc/envelope", Must, "basic/index#messages", "Every message is a well-formed JSON-RPC 2.0 message.");
    REPLY_ID = Check::server("jsonrpc/reply-id", Must, "basic/index#responses", "A reply has exactly its request's id, whichever string or integer that is.");
    SINGLE_REPLY = Check::server("jsonrpc/single-reply", Must, "https://www.jsonrpc.org/specification#response_object", "Sends one response for each request, and no others.");
    NOTIFICATION = Check::server("jsonrpc/notification-unanswered", Must, "basic/index#notifications", "Never responds to a notification, even an unknown or invalid one.");
    DIRECTION = Check::server("jsonrpc/message-kind", Must, "basic/index#messages", "Sends only the requests and notifications that a server may send, each as its own kind.")
        .with_skip_reason("the server sent no request or notification");
    REQUEST_ID = Check::server("jsonrpc/request-id", Must, "basic/index#requests", "Never uses an id twice for its own requests in a session.")
        .with_revisions(Revisions::HANDSHAKE).with_skip_reason("the server sent no request");
}

#[derive(Default)]
pub(super) struct EnvelopesRule;

impl Rule for EnvelopesRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.is_non_jsonrpc() && tracked.exchange.is_none() {
            return;
        }
        context.judge(&ENVELOPE, find_envelope_violation(tracked));
        match (tracked.kind(), &tracked.relation) {
            (Kind::Request | Kind::Notification, _) => judge_call(context, tracked),
            (Kind::Other, _) => {}
            (_, Relation::Duplicate(call)) => {
                let message = format!("{} got a second response", call.describe());
                context.report(
                    Finding::new(&SINGLE_REPLY, "second-response", message).at_pointer("/id"),
                );
            }
            // The body of an HTTP error may be a JSON-RPC error that answers no request.
            (_, Relation::None)
                if tracked.exchange.is_some()
                    && tracked.message.is_error()
                    && !is_on_stream(tracked) => {}
            (_, Relation::None) if !context.has_finding() => {
                let finding = Finding::new(
                    &SINGLE_REPLY,
                    "unrequested",
                    "a response belongs to no open request",
                )
                .at_pointer("/id");
                context.report(finding.with_evidence(context.connection.last_input()));
            }
            _ => context.pass(&SINGLE_REPLY),
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        if call.kind() == Kind::Notification && !call.defects.iter().any(Defect::obscures_id) {
            return judge_notification(context, outcome);
        }
        if let Some(reply) = outcome.reply().filter(|_| !outcome.is_uncertain) {
            context.judge(&REPLY_ID, find_id_violation(outcome, reply));
        }
    }
}

fn is_on_stream(tracked: &TrackedMessage) -> bool {
    matches!(tracked.event.kind, EventKind::Sse { .. })
}

fn find_envelope_violation(tracked: &TrackedMessage) -> Option<Finding> {
    let build_finding = |cause, message: &str| Some(Finding::new(&ENVELOPE, cause, message));
    let answers_batch = tracked
        .call()
        .is_some_and(|call| call.batch_index.is_some());
    match tracked.defects.first()? {
        Defect::Unparsable(error) => build_finding("unparsable", &format!("a message is {error}"))
            .map(|finding| finding.at_pointer("")),
        // An invalid id on a reply is reported once, by `REPLY_ID` or `NOTIFICATION`.
        Defect::Envelope(
            EnvelopeDefect::NullId | EnvelopeDefect::BadId | EnvelopeDefect::MissingId,
        ) if matches!(tracked.relation, Relation::Answers(_) | Relation::Late(_)) => None,
        Defect::Envelope(flaw) => {
            let (cause, pointer, problem) = flaw.describe();
            build_finding(cause, problem).map(|finding| finding.at_pointer(pointer))
        }
        Defect::EmptyBatch => build_finding("empty-array", "a message is an empty array"),
        Defect::Batched if !answers_batch => build_finding(
            "batch",
            "messages are batched, which this revision does not allow",
        ),
        _ => match &tracked.message.ambiguity {
            Some(json::Ambiguity::DuplicateKey(key)) => {
                let message = format!(
                    "an object has the key {} twice, which parsers read in different ways",
                    json::format_truncated(&key.as_str().into())
                );
                // JSON only discourages duplicate keys, but the keys of `inputRequests` must be
                // unique.
                let is_input_key = tracked.message.value["result"]["inputRequests"]
                    .get(key)
                    .is_some();
                build_finding("duplicate-key", &message)
                    .map(|finding| finding.warn_if(!is_input_key))
            }
            _ => None,
        },
    }
}

fn find_id_violation(outcome: &Outcome, reply: &TrackedMessage) -> Option<Finding> {
    let call = &outcome.call;
    let (request_id, response_id) = (call.message.raw_id(), reply.message.raw_id());
    let is_rejection =
        reply.message.is_error() || outcome.status().is_some_and(|status| status >= 400);
    let is_unread = may_be_unread(outcome);
    let is_inexact = request_id.is_f64() || !call.message.is_fully_parsed() || call.message.ambiguity.is_some()
        // The rule on large integers reports this.
        || is_large_integer(request_id);
    let (cause, message) = match response_id {
        _ if call.kind() == Kind::Response || json::json_eq(request_id, response_id) => {
            return None;
        }
        Value::Null if is_rejection && is_unread => return None,
        _ if is_inexact => return None,
        // A lenient parser has read an id from text that is not strict JSON, such as text with NaN.
        _ if call.message.value.is_null()
            && (!is_rejection || contains_raw_id(call, response_id)) =>
        {
            return None;
        }
        // The server failed to parse the request or its batch, which another check reports.
        _ if (call.is_valid() || call.batch_index.is_some())
            && matches!(
                outcome.error_code(),
                Some(code::PARSE_ERROR | code::INVALID_REQUEST)
            ) =>
        {
            return None;
        }
        Value::Null => (
            "missing",
            format!("the reply to {} has no id", call.describe()),
        ),
        _ if is_rejection && is_unread => (
            "invented",
            format!(
                "an error has the id {}, which no request had",
                json::format_truncated(response_id)
            ),
        ),
        _ => (
            "changed",
            format!(
                "the reply to id {} has id {}",
                json::format_truncated(request_id),
                json::format_truncated(response_id)
            ),
        ),
    };
    let expected = if is_unread {
        "the request's id, or null where it was not read".to_owned()
    } else {
        format!("id {}", json::format_truncated(request_id))
    };
    Some(
        Finding::new(&REPLY_ID, cause, message)
            .with_expected(expected)
            .at_pointer("/id"),
    )
}

/// Whether `id` appears in the bytes of an unparsable `call`.
fn contains_raw_id(call: &TrackedMessage, id: &Value) -> bool {
    let text = match &call.event.kind {
        EventKind::Line { data, .. } => data.text(),
        EventKind::HttpRequest { request, .. } => request.body.text(),
        _ => return false,
    };
    text.split_once("\"id\"").is_some_and(|(_, rest)| {
        rest.trim_start_matches([' ', ':'])
            .starts_with(&id.to_string())
    })
}

/// A server may reject a request for its headers or its era without reading its body.
fn may_be_unread(outcome: &Outcome) -> bool {
    let call = &outcome.call;
    let permits_unread = |defect: &Defect| match defect {
        Defect::Http(_) => true,
        Defect::OtherEra
        | Defect::BeforeInitialize
        | Defect::SecondInitialize
        | Defect::UnsupportedVersion => call.exchange.is_some(),
        _ => defect.obscures_id(),
    };
    let is_envelope_rejected =
        call.has_invalid_meta() && outcome.error_code() == Some(code::INVALID_REQUEST);
    !outcome.is_conclusive() || is_envelope_rejected || call.defects.iter().any(permits_unread)
}

fn judge_notification(context: &mut Context<'_>, outcome: &Outcome) {
    let is_rejected_over_http = outcome.status().is_some_and(|status| status >= 400);
    // The rejection of an entire batch is reported by `jsonrpc/batch`.
    let is_rejected_batch =
        outcome.call.batch_index.is_some() && outcome.error_code() == Some(code::INVALID_REQUEST);
    match outcome.answer {
        _ if is_rejected_over_http || is_rejected_batch || !outcome.is_conclusive() => {}
        Answer::Reply(_) => {
            let message = format!(
                "the notification {} got {}",
                json::truncate_preview(outcome.method()),
                outcome.describe()
            );
            context.report(
                Finding::new(&NOTIFICATION, "answered", message)
                    .with_expected("no response")
                    .at_pointer(""),
            );
        }
        _ => context.pass(&NOTIFICATION),
    }
}

fn judge_call(context: &mut Context<'_>, tracked: &TrackedMessage) {
    if tracked.message.defect.is_some() || tracked.is_era_ambiguous() {
        return;
    }
    let name = json::truncate_preview(tracked.message.method());
    let is_request = tracked.kind() == Kind::Request;
    let build_finding = |message: String| {
        Some(Finding::new(&DIRECTION, name.clone(), message).at_pointer("/method"))
    };
    // A method that is in no revision may belong to an extension.
    let finding = match method::find_in_any_revision(&name) {
        _ if is_request && tracked.revision.is_stateless() => {
            build_finding(format!("the server sent the request {name}")).map(|finding| {
                finding.with_expected(
                    "no requests: a stateless server asks in an input_required result",
                )
            })
        }
        Some(known) if known.is_notification() && is_request => {
            build_finding(format!("the notification {name} has an id"))
                .map(|finding| finding.at_pointer("/id"))
        }
        Some(known) if !known.is_notification() && !is_request => {
            build_finding(format!("the request {name} has no id"))
        }
        Some(_) if tracked.method.is_none() => build_finding(format!(
            "{name} is not for a server to send in {}",
            tracked.revision
        ))
        .map(|finding| finding.warn_if(!tracked.revision.has(Revisions::BINDING_CAPABILITIES))),
        None if name.starts_with("rpc.") => {
            build_finding(format!("{name} starts with rpc., which JSON-RPC reserves"))
        }
        _ => None,
    };
    context.judge(&DIRECTION, finding);
    if is_request {
        judge_request_id(context, tracked);
    }
}

fn judge_request_id(context: &mut Context<'_>, request: &TrackedMessage) {
    let connection = context.connection;
    // A server without sessions cannot determine which POSTs belong to one client.
    let is_sessionless = connection.transport() == Transport::Http && connection.session.is_none();
    let is_reused = request
        .defects
        .iter()
        .any(|defect| matches!(defect, Defect::ReusedId));
    let finding = is_reused.then(|| {
        let id = json::format_truncated(&request.message.value["id"]);
        Finding::new(
            &REQUEST_ID,
            "reused",
            format!("the server used the id {id} again"),
        )
        .at_pointer("/id")
        .warn_if(is_sessionless)
    });
    context.judge(&REQUEST_ID, finding);
}
