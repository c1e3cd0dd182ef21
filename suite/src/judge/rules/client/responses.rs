//! A client's responses to the server's requests.

use std::sync::Arc;

use serde_json::Value;

use super::is_request_allowed;
use super::launch::is_launch;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revisions, code, json, method};
use crate::tracking::{Answer, Defect, Outcome, Relation, TrackedMessage};
use crate::transcript::{Event, EventKind};

const SKIP_NO_SERVER_REQUEST: &str = "the server had no occasion to ask the client anything";

checks! {
    NO_RESPONSES = Check::client("client/no-responses", Must, "basic/patterns/index", "Never sends a JSON-RPC response.")
        .with_revisions(Revisions::STATELESS);
    ANSWERS = Check::client("client/answers-requests", Must, "https://www.jsonrpc.org/specification#response_object", "Answers every request.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_skip_reason(SKIP_NO_SERVER_REQUEST);
    RESPONSE_ID = Check::client("client/response-id", Must, "basic/index#responses", "Answers a request once and under its id, and a notification never.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_skip_reason(SKIP_NO_SERVER_REQUEST);
    PING = Check::client("client/ping", Must, "basic/utilities/ping#behavior-requirements", "Answers ping with an empty result.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_skip_reason(SKIP_NO_SERVER_REQUEST);
    UNKNOWN_METHOD = Check::client("client/unknown-method", Must, "https://www.jsonrpc.org/specification#error_object", "Answers a method that it lacks with -32601.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_skip_reason(SKIP_NO_SERVER_REQUEST);
    ERROR_CODES = Check::client("client/error-codes", Should, "https://www.jsonrpc.org/specification#error_object", "Refuses a broken request with the code for what is wrong, and invents no id for it.")
        .with_revisions(Revisions::HANDSHAKE)
        .with_skip_reason(SKIP_NO_SERVER_REQUEST);
    DECLARES = Check::client("client/declares-features", Must, "basic/index#meta", "Declares roots, sampling and elicitation if it serves them.")
        .with_handshake_spec("basic/lifecycle#capability-negotiation")
        .with_skip_reason("the client served no request for roots, sampling or elicitation");
}

#[derive(Default)]
pub(super) struct ResponsesRule {
    is_launched: bool,
    /// The server has sent a malformed message, after which the client's behavior is unspecified.
    saw_malformed_message: bool,
}

impl Rule for ResponsesRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let is_response = tracked.kind() == Kind::Response;
        context.judge(
            &NO_RESPONSES,
            is_response
                .then(|| Finding::new(&NO_RESPONSES, "response", "sent a JSON-RPC response")),
        );
        if !is_response || self.saw_malformed_message || tracked.message.defect.is_some() {
            return;
        }
        let violation = match &tracked.relation {
            Relation::Duplicate(_) => {
                Some(("twice", "answered a request a second time".to_owned()))
            }
            Relation::Answers(call) if call.kind() == Kind::Notification => {
                Some(("notification", "answered a notification".to_owned()))
            }
            Relation::Answers(call) | Relation::Late(call) => {
                let (expected, actual) = (&call.message.value["id"], &tracked.message.value["id"]);
                (!json::json_eq(expected, actual)).then(|| {
                    (
                        "changed",
                        format!(
                            "answered the id {} with {}",
                            json::format_truncated(expected),
                            json::format_truncated(actual)
                        ),
                    )
                })
            }
            // A recording may lack the stream that carried the request.
            _ if self.is_launched => Some((
                "stray",
                "sent a response that no request asked for".to_owned(),
            )),
            _ => return,
        };
        context.judge(
            &RESPONSE_ID,
            violation.map(|(cause, message)| {
                let has_large_integer = tracked
                    .call()
                    .is_some_and(|call| call.find_large_integer().is_some());
                Finding::new(&RESPONSE_ID, cause, message)
                    .at_pointer("/id")
                    .warn_if(has_large_integer)
            }),
        );
    }

    fn on_server_message(&mut self, _context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.saw_malformed_message |= tracked
            .defects
            .iter()
            .any(|defect| defect.obscures_id() && !matches!(defect, Defect::LargeInteger))
            || (tracked.kind() == Kind::Response
                && (!tracked.is_valid() || !matches!(tracked.relation, Relation::Answers(_))));
    }

    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        judge_error_code(context, outcome);
        if !outcome.call.requires_response() || outcome.cancellation.is_some() {
            return;
        }
        let has_failed = outcome.end_event.as_ref().is_some_and(|end_event| {
            !matches!(end_event.kind, EventKind::Exit { code: Some(0), .. })
        });
        match &outcome.answer {
            Answer::Reply(reply) if reply.message.defect.is_none() && !outcome.is_uncertain => {
                context.pass(&ANSWERS);
                judge_reply(context, outcome);
            }
            // The failure that leaves one request unanswered also affects all later requests.
            _ if context.has_finding() || self.saw_malformed_message => {}
            Answer::NoResponse => {
                context.report(build_unanswered_finding(outcome, "did not answer"))
            }
            Answer::ProcessExited if self.is_launched && has_failed => {
                context.report(
                    build_unanswered_finding(outcome, "ended without answering")
                        .with_evidence(context.connection.stderr.back()),
                );
            }
            _ => {}
        }
    }

    fn on_event(&mut self, _context: &mut Context<'_>, event: &Arc<Event>) {
        self.is_launched |= is_launch(event);
    }
}

/// Whether `result` shows that the client implements the feature, as opposed to declining.
pub(super) fn shows_feature_support(result: &Value) -> bool {
    !matches!(result["action"].as_str(), Some("decline" | "cancel"))
        && result["roots"]
            .as_array()
            .is_none_or(|roots| !roots.is_empty())
}

/// Checks that the client declared the capability for a `request` that it served.
pub(super) fn judge_declared_capability(
    context: &mut Context<'_>,
    declared: &Value,
    request: &Value,
) {
    let name = request["method"].as_str().unwrap_or_default();
    let finding = Finding::new(
        &DECLARES,
        name,
        format!("served {name} without declaring the capability that it needs"),
    );
    context.judge(
        &DECLARES,
        (!is_request_allowed(declared, request)).then_some(finding),
    );
}

fn build_unanswered_finding(outcome: &Outcome, description: &str) -> Finding {
    let cause = outcome
        .call
        .method
        .map_or("unknown-method", |method| method.name);
    Finding::new(
        &ANSWERS,
        cause,
        format!("{description} {}", outcome.method()),
    )
}

/// A client may ignore a malformed message. If it returns an error, the code must match the defect.
fn judge_error_code(context: &mut Context<'_>, outcome: &Outcome) {
    let (Some(defect), Some(actual), Some(reply)) =
        (outcome.sole_defect(), outcome.error_code(), outcome.reply())
    else {
        return;
    };
    let is_unparsable = matches!(defect, Defect::Unparsable(_) | Defect::EmptyBatch);
    let allowed_codes: &[i64] = match defect {
        Defect::Unparsable(_) => &[code::PARSE_ERROR],
        Defect::EmptyBatch => &[code::INVALID_REQUEST],
        Defect::Envelope(_) => &[code::INVALID_REQUEST, code::INVALID_PARAMS],
        Defect::Schema(_) if outcome.call.kind() == Kind::Request => {
            &[code::INVALID_PARAMS, code::INVALID_REQUEST]
        }
        _ => return,
    };
    let finding = match allowed_codes
        .first()
        .filter(|_| !allowed_codes.contains(&actual))
    {
        Some(expected) => Some(
            Finding::new(
                &ERROR_CODES,
                defect.name(),
                format!("expected error {expected}, got {actual}"),
            )
            .at_pointer("/error/code"),
        ),
        None => (is_unparsable && reply.message.id().is_some()).then(|| {
            Finding::new(
                &ERROR_CODES,
                "invented-id",
                "gave an id to the error for a message that had none",
            )
            .at_pointer("/id")
        }),
    };
    context.judge(&ERROR_CODES, finding);
}

fn judge_reply(context: &mut Context<'_>, outcome: &Outcome) {
    let name = outcome.method();
    let not_found = |cause| {
        let finding = Finding::new(
            &UNKNOWN_METHOD,
            cause,
            format!(
                "expected error -32601 for {name}, got {}",
                outcome.describe()
            ),
        );
        (outcome.error_code() != Some(code::METHOD_NOT_FOUND))
            .then(|| finding.at_pointer("/error/code"))
    };
    let is_served = outcome.result().is_some_and(shows_feature_support);
    match outcome.call.defects.as_slice() {
        // A recording may contain a method that both sides support but the judge does not know.
        [Defect::UnknownMethod] if name.contains(method::RESERVED_PREFIX) => {
            context.judge(&UNKNOWN_METHOD, not_found("wrong-answer"))
        }
        [Defect::Undeclared(_)] if is_served => {
            judge_declared_capability(
                context,
                &context.connection.client_capabilities,
                &outcome.call.message.value,
            );
        }
        [Defect::Undeclared("/roots")] => context.judge(
            &UNKNOWN_METHOD,
            not_found("roots").map(Finding::into_warning),
        ),
        [] if name == "ping" => context.judge(&PING, find_ping_violation(outcome)),
        _ => {}
    }
}

fn find_ping_violation(outcome: &Outcome) -> Option<Finding> {
    let actual = match outcome.result() {
        Some(Value::Object(members))
            if members
                .keys()
                .all(|key| key == "_meta" || key == "resultType") =>
        {
            return None;
        }
        Some(result) => json::format_truncated(result),
        None => outcome.describe(),
    };
    Some(
        Finding::new(
            &PING,
            "not-empty",
            format!("expected an empty result, got {actual}"),
        )
        .at_pointer("/result"),
    )
}
