//! Input that a server requests from a client, in a server request or in an `input_required`
//! result.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::cancellation::is_same_call;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::find_error_mismatch;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revisions, code, json, method};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::Event;

const STATELESS: Revisions = Revisions::STATELESS;
const REQUIREMENTS_SPEC: &str = "basic/patterns/mrtr#server-requirements-basic-workflow";
const ERRORS: &str = "basic/patterns/mrtr#error-handling";
const SKIP_REASON: &str = "no tool that may be called asked for input";

checks! {
    DECLARED = Check::server("input/declared-only", Must, REQUIREMENTS_SPEC, "Asks for sampling, elicitation or roots only if the client declares them.")
        .with_handshake_spec("basic/lifecycle#operation").with_skip_reason(SKIP_REASON);
    MISSING_CAPABILITY = Check::server("input/missing-capability", Must, "basic/index#meta", "Meets a request that needs an undeclared capability with -32021, naming what is missing.")
        .with_revisions(STATELESS).with_skip_reason("no tool that may be called needs a capability");
    ALLOWED_METHODS = Check::server("input/allowed-methods", Must, "basic/patterns/mrtr#supported-requests", "Answers with input_required only to tools/call, prompts/get and resources/read.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
    NOT_EMPTY = Check::server("input/requests-or-state", Must, REQUIREMENTS_SPEC, "Puts inputRequests or requestState in every input_required result.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
    NO_HINTS = Check::server("caching/no-hints-on-interim", Should, "server/utilities/caching#cacheable-results", "Puts no caching hints on an input_required result.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
    // Vectors decide the remaining checks, because only they know the expected outcome of a retry.
    STATE_INTEGRITY = Check::server("input/state-integrity", Must, REQUIREMENTS_SPEC, "Refuses a requestState that was altered, where the state matters.")
        .with_revisions(STATELESS);
    STATE_BINDING = Check::server("input/state-binding", Should, REQUIREMENTS_SPEC, "Refuses a requestState that it issued for another request.")
        .with_revisions(STATELESS);
    ASKS_AGAIN = Check::server("input/asks-again", Should, ERRORS, "Asks again for input that a retry lacks, and gives no error.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
    IGNORES_EXTRA = Check::server("input/ignores-extra", Should, ERRORS, "Ignores input that it did not ask for.")
        .with_revisions(STATELESS).with_skip_reason(SKIP_REASON);
}

/// The input methods, each with the capability that it requires.
const INPUT_METHODS: [(&str, &str); 3] = [
    ("sampling/createMessage", "sampling"),
    ("elicitation/create", "elicitation"),
    ("roots/list", "roots"),
];
const MAX_TRACKED_SUBJECTS: usize = 1024;

/// One input request in a message.
pub(super) struct InputRequest<'a> {
    pub method: &'static str,
    pub capability: &'static str,
    pub params: &'a Value,
    /// The JSON Pointer of the part that holds `method` and `params`.
    pub pointer: String,
    /// The client's capabilities.
    pub declared: &'a Value,
}

#[derive(Default)]
pub(super) struct InputRule {
    /// Keyed by tool, prompt or resource: a result that requested input in the first round.
    interim_results: HashMap<String, Arc<TrackedMessage>>,
}

/// Returns the input requests in `tracked`, if the client's capabilities are known.
pub(super) fn find_input_requests<'a>(
    context: &Context<'a>,
    tracked: &'a TrackedMessage,
) -> Vec<InputRequest<'a>> {
    let connection = context.connection;
    let parse_request = |request: &'a Value, pointer, declared: &'a Value| {
        let &(method, capability) = INPUT_METHODS
            .iter()
            .find(|(method, _)| request["method"] == *method && declared.is_object())?;
        Some(InputRequest {
            method,
            capability,
            params: &request["params"],
            pointer,
            declared,
        })
    };
    if tracked.kind() == Kind::Request && tracked.method.is_some() && !tracked.is_era_ambiguous() {
        return parse_request(
            &tracked.message.value,
            String::new(),
            &connection.client_capabilities,
        )
        .into_iter()
        .collect();
    }
    if !tracked.revision.is_stateless() {
        return Vec::new();
    }
    // A task of the extension requests input in the response to a poll.
    let waiting_task = tracked.final_result().filter(|snapshot| {
        snapshot["status"] == "input_required" && snapshot.get("taskId").is_some()
    });
    let Some((result, call)) = get_input_required_result(tracked)
        .or(waiting_task)
        .zip(tracked.call())
    else {
        return Vec::new();
    };
    let requests = result["inputRequests"].as_object().into_iter().flatten();
    requests
        .filter_map(|(key, request)| {
            parse_request(
                request,
                format!("/result/inputRequests/{}", json::escape_pointer_token(key)),
                connection.capabilities_for(call),
            )
        })
        .collect()
}

impl InputRequest<'_> {
    pub(super) fn is_declared(&self) -> bool {
        method::has_capability(self.declared, &format!("/{}", self.capability))
    }

    /// Builds a finding that marks `pointer`, relative to the request's params.
    pub(super) fn build_finding(
        &self,
        check: &'static Check,
        cause: &str,
        message: impl Into<String>,
        pointer: &str,
    ) -> Finding {
        Finding::new(check, cause, message).at_pointer(format!("{}/params{pointer}", self.pointer))
    }
}

impl Rule for InputRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        for input_request in find_input_requests(context, tracked) {
            let finding = (!input_request.is_declared()).then(|| {
                let message = format!(
                    "the server asked for {}, although the client does not declare {}",
                    input_request.method, input_request.capability
                );
                let finding = Finding::new(&DECLARED, input_request.capability, message)
                    .at_pointer(format!("{}/method", input_request.pointer));
                let finding = if tracked.revision.is_stateless() {
                    finding.with_expected("error -32021, or a result that needs no such input")
                } else {
                    finding
                };
                finding.warn_if(!tracked.revision.has(Revisions::BINDING_CAPABILITIES))
            });
            context.judge(&DECLARED, finding);
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some(reply) = outcome
            .reply()
            .filter(|reply| reply.revision.is_stateless() && !outcome.is_uncertain)
        else {
            return;
        };
        if let Some(result) = get_input_required_result(reply) {
            judge_interim(context, outcome, result);
            if let Some(subject) = get_first_round_subject(outcome)
                .filter(|_| self.interim_results.len() < MAX_TRACKED_SUBJECTS)
            {
                self.interim_results
                    .insert(subject.to_owned(), reply.clone());
            }
        } else if outcome.error_code() == Some(code::MISSING_CAPABILITY) {
            self.judge_required_capabilities(context, outcome, reply);
        } else if outcome.error_code().is_some() || reply.message.value["result"]["isError"] == true
        {
            self.judge_other_failure(context, outcome);
        }
    }
}

impl InputRule {
    /// Returns the undeclared capabilities that an identical earlier call used, with that call's
    /// events.
    fn find_missing_capabilities(
        &self,
        context: &Context<'_>,
        outcome: &Outcome,
    ) -> Option<(Vec<&'static str>, [&Arc<Event>; 2])> {
        let earlier = self
            .interim_results
            .get(get_first_round_subject(outcome)?)?;
        let earlier_call = earlier
            .call()
            .filter(|earlier_call| is_same_call(earlier_call, &outcome.call))?;
        let declared = context.connection.capabilities_for(&outcome.call);
        let missing: Vec<_> = find_input_requests(context, earlier)
            .iter()
            .filter(|input_request| {
                input_request.is_declared() && declared.get(input_request.capability).is_none()
            })
            .map(|input_request| input_request.capability)
            .collect();
        (!missing.is_empty()).then_some((missing, [&earlier_call.event, &earlier.event]))
    }

    /// An identical call requested input when the capability was declared, so its absence is the
    /// cause of the failure.
    fn judge_other_failure(&self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some((missing, evidence)) = self.find_missing_capabilities(context, outcome) else {
            return;
        };
        let description = format!(
            "a call that needs {}, which the client does not declare,",
            missing.join(" and ")
        );
        if let Some(finding) = find_error_mismatch(
            &MISSING_CAPABILITY,
            outcome,
            &[code::MISSING_CAPABILITY],
            &description,
        ) {
            // An `isError` result may be the tool's own handling of the missing capability.
            context.report(
                finding
                    .with_evidence(evidence)
                    .warn_if(outcome.result().is_some()),
            );
        }
    }

    /// Missing or malformed error data is reported by the schema check.
    fn judge_required_capabilities(
        &self,
        context: &mut Context<'_>,
        outcome: &Outcome,
        reply: &TrackedMessage,
    ) {
        let Some(required) = reply.message.value["error"]["data"]["requiredCapabilities"]
            .as_object()
            .filter(|_| outcome.call.is_valid())
        else {
            return;
        };
        let declared = context.connection.capabilities_for(&outcome.call);
        let build_finding = |cause, message: &str| {
            Finding::new(&MISSING_CAPABILITY, cause, message)
                .at_pointer("/error/data/requiredCapabilities")
        };
        // A call may need an extension, or any one of the capabilities that it was seen to use.
        let may_be_needed = |name: &String| {
            let earlier = get_first_round_subject(outcome)
                .and_then(|subject| self.interim_results.get(subject));
            INPUT_METHODS
                .iter()
                .all(|(_, capability)| capability != name)
                || earlier.is_some_and(|earlier| {
                    find_input_requests(context, earlier)
                        .iter()
                        .any(|ask| ask.capability == name)
                })
        };
        let finding = if required
            .iter()
            .all(|(name, needed)| json::json_eq(needed, &declared[name]))
        {
            Some(build_finding(
                "nothing-missing",
                "error -32021 names no capability that the client lacks",
            ))
        } else {
            self.find_missing_capabilities(context, outcome)
                .filter(|_| !required.keys().any(may_be_needed))
                .map(|(missing, evidence)| {
                    let message = format!(
                        "error -32021 does not name {}, which the call needs",
                        missing.join(" or ")
                    );
                    build_finding("other-capability", &message)
                        .with_evidence(evidence)
                        .into_warning()
                })
        };
        context.judge(&MISSING_CAPABILITY, finding);
    }
}

fn get_input_required_result(tracked: &TrackedMessage) -> Option<&Value> {
    tracked.result().filter(|result| {
        tracked.revision.is_stateless() && result["resultType"] == "input_required"
    })
}

/// Returns the subject of a valid call, unless the call is a retry.
fn get_first_round_subject(outcome: &Outcome) -> Option<&str> {
    let is_retry = ["inputResponses", "requestState"]
        .iter()
        .any(|member| outcome.call.message.params().get(member).is_some());
    outcome
        .call
        .subject()
        .filter(|_| outcome.was_valid() && !is_retry)
}

fn judge_interim(context: &mut Context<'_>, outcome: &Outcome, result: &Value) {
    if let Some(method) = outcome.call.method {
        let misplaced = || {
            Finding::new(
                &ALLOWED_METHODS,
                method.name,
                format!("{} got an input_required result", method.name),
            )
            .at_pointer("/result/resultType")
        };
        context.judge(
            &ALLOWED_METHODS,
            (!method.may_require_input).then(misplaced),
        );
    }
    let is_empty = result.get("inputRequests").is_none() && result.get("requestState").is_none();
    let empty = || {
        Finding::new(
            &NOT_EMPTY,
            "neither",
            "an input_required result has neither inputRequests nor requestState",
        )
        .at_pointer("/result")
    };
    context.judge(&NOT_EMPTY, is_empty.then(empty));
    // Hints on a result that should have been complete are not reported separately.
    if !context.has_finding() {
        let hint = ["ttlMs", "cacheScope"]
            .into_iter()
            .find(|hint| result.get(hint).is_some());
        let finding = hint.map(|hint| {
            let message = format!("an input_required result has {hint}, but is never cached");
            Finding::new(&NO_HINTS, "present", message).at_pointer(format!("/result/{hint}"))
        });
        context.judge(&NO_HINTS, finding);
    }
}
