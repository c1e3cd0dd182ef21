//! The standard JSON-RPC errors: when each is required, and when none is allowed.

use super::edge_case::EnvelopeEdgeCase;
use super::large_integers::expects_immediate_reply;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::expectation::NO_RESPONSE;
use crate::judge::rules::common::rejection::{find_error_mismatch, require_error};
use crate::judge::rules::tasks::is_in_task_member;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::{EnvelopeDefect, Kind};
use crate::protocol::{
    NONEXISTENT_PREFIX, Revision, Revisions, Transport, code, json, meta, method, task,
};
use crate::tracking::{Answer, Defect, Outcome, TrackedMessage};
use crate::transcript::EventKind;
use foldhash::HashSet;

const ERROR_CODES_SPEC: &str = "https://www.jsonrpc.org/specification#error_object";

checks! {
    PARSE_ERROR = Check::server("jsonrpc/parse-error", Must, ERROR_CODES_SPEC, "Meets text that is not JSON with -32700, and over HTTP never accepts it.");
    INVALID_REQUEST = Check::server("jsonrpc/invalid-request", Must, "basic/index#requests", "Meets an invalid envelope with -32600, and over HTTP never accepts it.");
    UNKNOWN_METHOD = Check::server("jsonrpc/unknown-method", Must, ERROR_CODES_SPEC, "Meets an unknown method with -32601.");
    INVALID_PARAMS = Check::server("jsonrpc/invalid-params", Should, ERROR_CODES_SPEC, "Meets params that do not fit their method with -32602.");
    VALID_REQUEST = Check::server("jsonrpc/valid-request", Must, "basic/index#requests", "Does not turn a valid request away as malformed.");
    BATCH = Check::server("jsonrpc/batch", Must, "basic/index#batching", "Serves each request of a batch, and meets an empty batch with -32600.")
        .with_revisions(Revisions::BATCHES);
    NO_BATCH = Check::server("jsonrpc/no-batch", Should, "basic/index#messages", "Does not serve a batch in a revision that has none.")
        .with_revisions(Revisions::since(Revision::Jun2025));
}

#[derive(Default)]
pub struct RejectionsRule {
    /// Methods outside the specification that this server has served.
    custom_methods: HashSet<String>,
}

impl Rule for RejectionsRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        if call.batch_index.is_some() && call.kind() == Kind::Request {
            return judge_batched(context, outcome);
        }
        if outcome.was_valid() && call.kind() == Kind::Request && !context.has_finding() {
            return judge_valid_request(context, outcome);
        }
        match outcome.sole_defect() {
            Some(Defect::Unparsable(_)) if !may_be_tolerated(call) => judge_malformed_input(
                context,
                &PARSE_ERROR,
                outcome,
                &[code::PARSE_ERROR],
                "text that is not JSON",
            ),
            Some(Defect::EmptyBatch) => judge_malformed_input(
                context,
                if call.revision.has(Revisions::BATCHES) {
                    &BATCH
                } else {
                    &INVALID_REQUEST
                },
                outcome,
                &[code::INVALID_REQUEST],
                "an empty array",
            ),
            Some(Defect::Envelope(flaw)) if matches!(call.kind(), Kind::Request | Kind::Other) => {
                judge_invalid_envelope(context, outcome, *flaw)
            }
            Some(Defect::UnknownMethod) if call.kind() == Kind::Request => {
                self.judge_unknown_method(context, outcome)
            }
            Some(Defect::Schema(_)) if call.kind() == Kind::Request => {
                judge_params(context, outcome)
            }
            _ => {}
        }
    }
}

impl RejectionsRule {
    fn judge_unknown_method(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let name = outcome.method();
        if method::find_in_any_revision(name).is_some() || name.starts_with("notifications/") {
            return;
        }
        if !name.contains(NONEXISTENT_PREFIX) {
            // A server may have custom methods, whose error codes are unspecified.
            if outcome.result().is_some() && self.custom_methods.len() < 1000 {
                self.custom_methods.insert(name.to_owned());
            }
            let is_extended = |pointer| {
                context
                    .catalog
                    .capabilities
                    .as_ref()
                    .and_then(|declared| declared.pointer(pointer)?.as_object())
                    .is_some_and(|declared| !declared.is_empty())
            };
            if outcome.result().is_some()
                || self.custom_methods.contains(name)
                || is_extended("/experimental")
                || is_extended("/extensions")
            {
                return;
            }
        }
        require_error(
            context,
            &UNKNOWN_METHOD,
            outcome,
            &[code::METHOD_NOT_FOUND],
            "an unknown method",
        );
    }
}

fn judge_params(context: &mut Context<'_>, outcome: &Outcome) {
    let call = &outcome.call;
    // A receiver must ignore `task` on a method for which it declares no tasks.
    let accepts_tasks = context
        .catalog
        .declares(&task::augmentation_capability(outcome.method()));
    let Some(violation) = call.violations().iter().find(|candidate| {
        let pointer = candidate.pointer.trim_start_matches("/params");
        !task::is_ignorable_violation(outcome.method(), pointer)
            && (accepts_tasks || !is_in_task_member(candidate))
    }) else {
        return;
    };
    let qualifier = if violation.keyword == "required" {
        "no"
    } else {
        "a bad"
    };
    let description = format!(
        "{} with {qualifier} {}",
        outcome.method(),
        json::format_path(&violation.pointer)
    );
    // Parsers that try one shape per method cannot distinguish invalid params from an invalid
    // envelope.
    let mut codes = vec![code::INVALID_PARAMS, code::INVALID_REQUEST];
    // An invalid name cannot be mirrored in its header, which the server may validate first.
    let is_named = call
        .method
        .is_some_and(|method| method.name_parameter.is_some());
    if is_named && call.exchange.is_some() && call.subject().is_none() {
        codes.push(code::HEADER_MISMATCH);
    }
    require_error(context, &INVALID_PARAMS, outcome, &codes, &description);
}

/// Whether a missing reply to `open` would be a finding, although the call does not require a
/// response.
pub fn should_be_answered(open: &Outcome) -> bool {
    let call = &open.call;
    let is_expected = open.expectation.as_ref().is_some_and(|expectation| {
        (expectation.any_of.iter()).all(|pattern| pattern != NO_RESPONSE)
    });
    let is_malformed = match call.sole_defect() {
        Some(Defect::Unparsable(_)) => !may_be_tolerated(call),
        Some(Defect::EmptyBatch) => true,
        Some(Defect::LargeInteger) => expects_immediate_reply(call),
        Some(Defect::Envelope(_)) => matches!(call.kind(), Kind::Request | Kind::Other),
        _ => false,
    };
    let is_attributable = !open.is_uncertain && open.cancellation.is_none();
    is_attributable && !call.requires_response() && (is_expected || is_malformed)
}

/// A parser may ignore a blank line and a byte order mark.
fn may_be_tolerated(call: &TrackedMessage) -> bool {
    let bytes: &[u8] = match &call.event.kind {
        EventKind::Line { data, .. } if data.trim_ascii().is_empty() => return true,
        EventKind::Line { data, .. } => data,
        EventKind::HttpRequest { request, .. } => &request.body,
        _ => return false,
    };
    bytes.starts_with("\u{feff}".as_bytes())
}

fn judge_invalid_envelope(context: &mut Context<'_>, outcome: &Outcome, flaw: EnvelopeDefect) {
    let codes: &[i64] = match flaw {
        EnvelopeDefect::BadParams | EnvelopeDefect::PositionalParams => {
            &[code::INVALID_REQUEST, code::INVALID_PARAMS]
        }
        EnvelopeDefect::BadMethod => &[code::INVALID_REQUEST, code::METHOD_NOT_FOUND],
        _ => &[code::INVALID_REQUEST],
    };
    judge_malformed_input(
        context,
        &INVALID_REQUEST,
        outcome,
        codes,
        &format!("an invalid request ({})", flaw.describe().2),
    );
}

/// Judges the answer to input that is not a request. Only accepting it violates a MUST.
fn judge_malformed_input(
    context: &mut Context<'_>,
    check: &'static Check,
    outcome: &Outcome,
    codes: &[i64],
    description: &str,
) {
    let is_over_http = context.connection.transport() == Transport::Http;
    // Such input cannot carry the `_meta` and the headers that would go with it.
    let lacks_metadata = outcome.call.revision.is_stateless()
        && outcome.call.message.meta(meta::PROTOCOL_VERSION).is_none();
    let is_metadata_error = matches!(outcome.error_code(), Some(code::HEADER_MISMATCH))
        || (lacks_metadata
            && outcome.call.kind() == Kind::Request
            && match outcome.error_code() {
                Some(code::INVALID_PARAMS) => true,
                // Without `_meta`, a dual-era server may look the method up in the handshake era.
                Some(code::METHOD_NOT_FOUND) => !context.catalog.lacks_handshake,
                _ => false,
            });
    let finding = match (&outcome.answer, outcome.status()) {
        (Answer::Reply(_), _) if is_metadata_error => None,
        (Answer::Reply(reply), _) => {
            let has_illegal_id = reply.message.result().is_some() && reply.message.id().is_none();
            find_error_mismatch(check, outcome, codes, description)
                .map(|finding| finding.warn_if(!has_illegal_id))
        }
        (_, Some(400..500)) => None,
        (_, Some(status @ 200..300)) if is_over_http => Some(
            Finding::new(
                check,
                "http-success",
                format!("{description} got HTTP {status}"),
            )
            .with_expected("an HTTP error status, such as 400")
            .at_status(),
        ),
        (_, Some(200..300)) => return,
        (_, Some(_)) => {
            find_error_mismatch(check, outcome, codes, description).map(Finding::into_warning)
        }
        (Answer::NoResponse, None) if !context.has_finding() => Some(
            Finding::new(check, "silence", format!("{description} got no reply"))
                .with_expected(format!("error {}", codes[0]))
                .into_warning(),
        ),
        (_, None) => return,
    };
    context.judge(check, finding);
}

fn judge_batched(context: &mut Context<'_>, outcome: &Outcome) {
    let is_served = outcome.reply().is_some_and(|reply| {
        reply.message.id() == outcome.call.message.id() && reply.message.result().is_some()
    });
    if !outcome.call.revision.has(Revisions::BATCHES) {
        let finding = is_served.then(|| {
            Finding::new(
                &NO_BATCH,
                "served",
                "a batch was served, although this revision has none",
            )
            .with_expected("error -32600")
        });
        if outcome.reply().is_some() || outcome.is_conclusive() {
            context.judge(&NO_BATCH, finding);
        }
        return;
    }
    let is_ping = outcome.was_valid() && outcome.method() == "ping";
    if is_ping || (outcome.is_conclusive() && outcome.call.requires_response()) {
        let is_met = if is_ping {
            is_served
        } else {
            outcome.reply().is_some()
        };
        let finding = (!is_met).then(|| {
            let message = format!("a request in a batch got {}", outcome.describe());
            Finding::new(&BATCH, "not-served", message).with_expected("a response of its own")
        });
        context.judge(&BATCH, finding);
    }
}

fn judge_valid_request(context: &mut Context<'_>, outcome: &Outcome) {
    let is_basic_method = matches!(outcome.method(), "ping" | "server/discover");
    let may_reject = !is_basic_method
        && outcome
            .call
            .method
            .is_some_and(|method| method.list.is_none());
    match outcome.error_code() {
        // Some servers use -32600 for any rejection by a tool, prompt or resource. It may also be
        // caused by an envelope edge case, which `ping`, `server/discover` and the list methods
        // will detect.
        Some(code::INVALID_REQUEST)
            if may_reject && EnvelopeEdgeCase::from_call(&outcome.call).is_some() =>
        {
            context.suppress_later_rules()
        }
        Some(code::INVALID_REQUEST) if may_reject => {}
        Some(code @ (code::PARSE_ERROR | code::INVALID_REQUEST | code::UNSUPPORTED_VERSION)) => {
            let method = outcome.method();
            let finding = match EnvelopeEdgeCase::from_call(&outcome.call) {
                Some(edge_case) => {
                    let message = format!(
                        "a valid {method} with {} got error {code}",
                        edge_case.description
                    );
                    Finding::new(&VALID_REQUEST, edge_case.cause, message)
                        .warn_if(edge_case.is_unspecified)
                }
                None => Finding::new(
                    &VALID_REQUEST,
                    code.to_string(),
                    format!("a valid {method} got error {code}"),
                ),
            };
            context.report(finding.with_expected("a result").at_pointer("/error"));
        }
        _ if outcome.result().is_some() => context.pass(&VALID_REQUEST),
        _ => {}
    }
}
