//! Multi round-trip requests: the state and inputs that a retry must carry and that other requests
//! must not.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::inputs::judge_input;
use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revisions, json, schema};
use crate::tracking::TrackedMessage;

const REQUIREMENTS_SPEC: &str = "basic/patterns/mrtr#client-requirements-basic-workflow";
const SKIP_NO_RETRY: &str = "the client did not retry a request that needed input";
const MAX_INTERIM_RESULTS: usize = 1024;

checks! {
    INPUT_RESPONSES = Check::client("client/input-responses", Must, REQUIREMENTS_SPEC, "A retry answers each input request, under its key and in its kind.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason(SKIP_NO_RETRY);
    REQUEST_STATE = Check::client("client/request-state", Must, REQUIREMENTS_SPEC, "A retry echoes requestState exactly, and has none if none was given.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason(SKIP_NO_RETRY);
    RETRY_ID = Check::client("client/retry-id", Must, REQUIREMENTS_SPEC, "A retry has a new id.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason(SKIP_NO_RETRY);
    RETRY_ISOLATION = Check::client("client/retry-isolation", Must, REQUIREMENTS_SPEC, "State and inputs go with their own retry, and with no other request.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason("the client made no other request after one that needed input");
}

#[derive(Default)]
pub(super) struct RoundTripsRule {
    /// The latest `input_required` results, newest first.
    interims: VecDeque<InterimResult>,
}

struct InterimResult {
    call: Arc<TrackedMessage>,
    reply: Arc<TrackedMessage>,
}

impl Rule for RoundTripsRule {
    /// Records every response, because the client may accept a late or duplicate one.
    fn on_server_message(&mut self, _context: &mut Context<'_>, reply: &Arc<TrackedMessage>) {
        let result = &reply.message.value["result"];
        let requires_input = result["resultType"] == "input_required"
            || result
                .get("inputRequests")
                .or(result.get("requestState"))
                .is_some();
        if let Some(call) = reply.call().filter(|_| requires_input) {
            self.interims.push_front(InterimResult {
                call: call.clone(),
                reply: reply.clone(),
            });
            self.interims.truncate(MAX_INTERIM_RESULTS);
        }
    }

    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if self.interims.is_empty()
            || tracked.kind() != Kind::Request
            || tracked.message.method() == "tasks/update"
        {
            return;
        }
        let params = tracked.message.params();
        if !is_retry(params) {
            if self
                .interims
                .front()
                .is_some_and(|latest| !latest.matches_request(tracked))
            {
                context.pass(&RETRY_ISOLATION);
            }
            return;
        }
        let matching = || {
            self.interims
                .iter()
                .filter(|interim| interim.matches_request(tracked))
        };
        // The client's reaction to a malformed input request is unspecified.
        if matching().any(|interim| !interim.is_well_formed()) {
            return;
        }
        let echoed =
            || matching().filter(|interim| interim.request_state() == &params["requestState"]);
        let best_match = echoed()
            .find(|interim| interim.find_unanswered_key(params).is_none())
            .or_else(|| echoed().next())
            .or_else(|| matching().next());
        if let Some(interim) = best_match {
            interim.judge_retry(context, tracked);
            if !matching().any(|interim| interim.has_arguments_of(tracked)) {
                let message = "the retry has other arguments than the request that it repeats";
                context.report(
                    interim
                        .build_finding(&INPUT_RESPONSES, "arguments", message, "/params/arguments")
                        .into_warning(),
                );
            }
        } else if let Some(source) = self
            .interims
            .iter()
            .find(|interim| interim.has_leaked_into(params))
        {
            let message = format!(
                "this {} carries the state or inputs of another request",
                tracked.message.method()
            );
            context.report(source.build_finding(&RETRY_ISOLATION, "leaked", message, "/params"));
        }
    }
}

impl InterimResult {
    fn is_well_formed(&self) -> bool {
        self.reply.is_valid()
            && self.reply.message.value["result"]["resultType"] == "input_required"
    }

    fn request_state(&self) -> &Value {
        &self.reply.message.value["result"]["requestState"]
    }

    fn input_requests(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.reply.message.value["result"]["inputRequests"]
            .as_object()
            .into_iter()
            .flatten()
    }

    fn matches_request(&self, tracked: &TrackedMessage) -> bool {
        self.call.message.method() == tracked.message.method()
            && self.call.subject() == tracked.subject()
    }

    fn has_arguments_of(&self, retry: &TrackedMessage) -> bool {
        let [first, retried] = [&*self.call, retry].map(|call| &call.message.params()["arguments"]);
        let is_empty = |arguments: &Value| arguments.as_object().is_none_or(Map::is_empty);
        json::json_eq(first, retried) || (is_empty(first) && is_empty(retried))
    }

    fn find_unanswered_key(&self, params: &Value) -> Option<&String> {
        self.input_requests()
            .map(|(key, _)| key)
            .find(|key| params["inputResponses"].get(key).is_none())
    }

    fn has_leaked_into(&self, params: &Value) -> bool {
        match &params["requestState"] {
            Value::Null => self
                .input_requests()
                .any(|(key, _)| params["inputResponses"].get(key).is_some()),
            state => state == self.request_state(),
        }
    }

    fn judge_retry(&self, context: &mut Context<'_>, retry: &TrackedMessage) {
        let params = retry.message.params();
        let state = match (self.request_state(), &params["requestState"]) {
            (issued, echoed) if issued == echoed => None,
            (Value::Null, _) => Some((
                "invented",
                "the retry has a requestState, although none was given",
            )),
            (_, Value::Null) => Some(("dropped", "the retry does not echo requestState")),
            _ => Some((
                "changed",
                "the retry's requestState is not the one that was given",
            )),
        };
        context.judge(
            &REQUEST_STATE,
            state.map(|(cause, message)| {
                self.build_finding(&REQUEST_STATE, cause, message, "/params/requestState")
            }),
        );
        let is_same_id = retry.message.id() == self.call.message.id();
        context.judge(
            &RETRY_ID,
            is_same_id.then(|| {
                self.build_finding(
                    &RETRY_ID,
                    "same-id",
                    "the retry has the id of the first request",
                    "/id",
                )
            }),
        );
        if !retry.violations().is_empty() {
            return;
        }
        for (key, request) in self.input_requests() {
            let pointer = format!("/params/inputResponses/{}", json::escape_pointer_token(key));
            let method = request["method"].as_str().unwrap_or_default();
            let Some(response) = params["inputResponses"].get(key) else {
                return context.report(self.build_finding(
                    &INPUT_RESPONSES,
                    "missing",
                    format!("the retry does not answer {key:?}"),
                    &pointer,
                ));
            };
            let violation = schema::validate_result(retry.revision, method, response)
                .into_iter()
                .find(|violation| violation.pointer != "/resultType");
            let finding = violation.map(|violation| {
                self.build_finding(
                    &INPUT_RESPONSES,
                    method,
                    format!("{key:?} is no answer to {method}: {violation}"),
                    &pointer,
                )
            });
            if finding.is_none() {
                judge_input(
                    context,
                    context.connection.capabilities_for(&self.call),
                    request,
                    response,
                    &pointer,
                );
            }
            context.judge(&INPUT_RESPONSES, finding);
        }
    }

    fn build_finding(
        &self,
        check: &'static Check,
        cause: &str,
        message: impl Into<String>,
        pointer: &str,
    ) -> Finding {
        Finding::new(check, cause, message)
            .at_pointer(pointer)
            .with_evidence([&self.call.event, &self.reply.event])
    }
}

/// A request with neither state nor inputs may be a new request after the client abandoned the old
/// one.
fn is_retry(params: &Value) -> bool {
    !params["requestState"].is_null()
        || params["inputResponses"]
            .as_object()
            .is_some_and(|responses| !responses.is_empty())
}
