//! Converts the calls of one connection into the steps of an era-independent vector.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::captures::Captures;
use super::vector_writer::Change;
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Era, Role, meta, method, task};
use crate::tracking::{Answer, Outcome, ProtocolEvent, TrackedMessage};
use crate::transcript::Redactor;
use crate::vector::{
    Expected, InterleavedMessage, Recorded, Repeat, Start, Step, Vector, response, template,
};

#[derive(Debug, Default)]
pub(super) struct VectorBuilder {
    /// The vector without its name and steps.
    pub head: Vector,
    step_count: usize,
    captures: Captures,
    /// The client requests that have no response yet, by serial number.
    pending_calls: BTreeMap<u64, Call>,
    /// Calls that returned `input_required`, each with its input requests.
    awaiting_input: Vec<(Call, Value)>,
}

#[derive(Debug)]
struct Call {
    request: Arc<TrackedMessage>,
    interleaved: Vec<InterleavedMessage>,
}

const MAX_INTERLEAVED_MESSAGES: usize = 64;
const MAX_CALLS_AWAITING_INPUT: usize = 64;
/// A replay waits up to a minute for a task to reach the recorded status.
const MAX_POLLS: u32 = 300;
const POLL_INTERVAL_MS: u64 = 200;

impl VectorBuilder {
    pub(super) fn handle_event(
        &mut self,
        protocol_event: &ProtocolEvent,
        redactor: &Redactor,
    ) -> Vec<Change> {
        match protocol_event {
            ProtocolEvent::Message(tracked) => match (tracked.from, tracked.kind()) {
                (Role::Client, Kind::Request) if tracked.message.defect.is_none() => {
                    self.handle_client_request(tracked)
                }
                (Role::Client, Kind::Notification) => {
                    return self.handle_client_notification(tracked, redactor);
                }
                (Role::Server, Kind::Notification) => {
                    self.add_interleaved_message(tracked, None);
                }
                _ => {}
            },
            ProtocolEvent::Outcome(outcome) if outcome.call.kind() != Kind::Request => {}
            ProtocolEvent::Outcome(outcome) if outcome.call.from == Role::Server => {
                return self.handle_server_request_outcome(outcome, redactor);
            }
            ProtocolEvent::Outcome(outcome) => {
                return self.handle_client_request_outcome(outcome, redactor);
            }
            ProtocolEvent::Exchange(_) => {}
        }
        Vec::new()
    }

    fn handle_client_request(&mut self, request: &Arc<TrackedMessage>) {
        let params = request.message.params();
        let is_retry = params
            .get("inputResponses")
            .or(params.get("requestState"))
            .is_some();
        let is_same = |call: &Call| {
            call.request.subject() == request.subject()
                && call.request.message.params()["arguments"] == params["arguments"]
        };
        let call = match self
            .awaiting_input
            .iter()
            .rposition(|(call, _)| is_retry && is_same(call))
        {
            None => Call {
                request: request.clone(),
                interleaved: Vec::new(),
            },
            Some(index) => {
                let (mut call, input_requests) = self.awaiting_input.remove(index);
                let input_requests = input_requests.as_object().into_iter().flatten();
                call.interleaved
                    .extend(input_requests.map(|(key, request)| {
                        InterleavedMessage::from_call(request, params["inputResponses"].get(key))
                    }));
                call
            }
        };
        self.pending_calls.insert(request.serial, call);
    }

    fn handle_client_notification(
        &mut self,
        notification: &TrackedMessage,
        redactor: &Redactor,
    ) -> Vec<Change> {
        let params = notification.message.params();
        if notification.message.method() != "notifications/cancelled" {
            return Vec::new();
        }
        let cancelled = self
            .pending_calls
            .iter()
            .find(|(_, call)| call.request.message.value["id"] == params["requestId"])
            .map(|(serial, _)| *serial);
        cancelled
            .and_then(|serial| self.pending_calls.remove(&serial))
            .map_or_else(Vec::new, |call| {
                self.append_cancellation_steps(&call, redactor)
            })
    }

    /// A server request outside any call gets one stored response per method.
    fn handle_server_request_outcome(
        &mut self,
        outcome: &Outcome,
        redactor: &Redactor,
    ) -> Vec<Change> {
        let is_handled = outcome.method() == "ping"
            || self.add_interleaved_message(&outcome.call, outcome.result());
        if is_handled || outcome.method().starts_with("tasks/") {
            return Vec::new();
        }
        let Some(result) = outcome.result().map(|result| redactor.redact_value(result)) else {
            return Vec::new();
        };
        let previous = self
            .head
            .answers
            .insert(outcome.method().to_owned(), result.clone());
        Vec::from_iter((previous != Some(result)).then_some(Change::Head))
    }

    /// Attaches `tracked` to the pending call that it belongs to, and returns whether there is one.
    fn add_interleaved_message(
        &mut self,
        tracked: &TrackedMessage,
        result: Option<&Value>,
    ) -> bool {
        let token = tracked.message.params().get(meta::PROGRESS_TOKEN);
        let owner = self.pending_calls.iter_mut().rev().find(|(serial, call)| {
            match (tracked.call(), token) {
                (Some(enclosing_call), _) => enclosing_call.serial == **serial,
                (None, Some(token)) => {
                    call.request.message.meta(meta::PROGRESS_TOKEN) == Some(token)
                }
                (None, None) => {
                    **serial < tracked.serial
                        && call
                            .request
                            .method
                            .is_some_and(|method| method.may_require_input)
                }
            }
        });
        let Some((_, call)) = owner else { return false };
        let is_subscribed = tracked.message.meta(meta::SUBSCRIPTION_ID).is_some();
        if tracked.kind() == Kind::Request
            || (call.interleaved.len() < MAX_INTERLEAVED_MESSAGES && !is_subscribed)
        {
            call.add_message(InterleavedMessage::from_call(
                &tracked.message.value,
                result,
            ));
        }
        true
    }

    fn handle_client_request_outcome(
        &mut self,
        outcome: &Outcome,
        redactor: &Redactor,
    ) -> Vec<Change> {
        let Some(call) = self.pending_calls.remove(&outcome.call.serial) else {
            return Vec::new();
        };
        let result = outcome.result().unwrap_or(&Value::Null);
        match (&outcome.answer, outcome.method()) {
            (_, "initialize" | "server/discover") => self.record_peer_info(outcome, redactor),
            (_, "subscriptions/listen") => Vec::new(),
            (Answer::ProcessExited, _) => self.append_request_steps(&call, None, redactor),
            (Answer::Reply(_), _) if !outcome.is_conclusive() => Vec::new(),
            (Answer::Reply(_), "tasks/get") if result["status"] == "working" => Vec::new(),
            (Answer::Reply(_), _) if result["resultType"] == "input_required" => {
                self.awaiting_input.drain(
                    ..self
                        .awaiting_input
                        .len()
                        .saturating_sub(MAX_CALLS_AWAITING_INPUT),
                );
                self.awaiting_input
                    .push((call, result["inputRequests"].clone()));
                Vec::new()
            }
            (Answer::Reply(reply), _) => {
                self.append_request_steps(&call, Some(&reply.message.value), redactor)
            }
            _ => Vec::new(),
        }
    }

    /// Records the server info and the client capabilities from the opening exchange.
    fn record_peer_info(&mut self, outcome: &Outcome, redactor: &Redactor) -> Vec<Change> {
        let (Some(reply), Some(result)) = (outcome.reply(), outcome.result()) else {
            return Vec::new();
        };
        let server = response::extract_server_info(result)
            .into_iter()
            .map(|(name, value)| (name, redactor.redact_value(&value)))
            .collect();
        let recorded = Some(Recorded {
            revision: reply.revision,
            server,
            continues: false,
        });
        if self.head.recorded == recorded {
            return Vec::new();
        }
        self.set_head(&outcome.call, recorded);
        vec![Change::Head]
    }

    fn set_head(&mut self, request: &TrackedMessage, recorded: Option<Recorded>) {
        let declared = request
            .message
            .meta(meta::CLIENT_CAPABILITIES)
            .or(request.message.params().get("capabilities"));
        self.head.capabilities =
            declared
                .and_then(Value::as_object)
                .cloned()
                .map(|mut declared| {
                    // A replay responds to the server immediately, even where the host ran a task.
                    declared.shift_remove("tasks");
                    declared.into()
                });
        self.head.connection = Start::Fresh;
        self.head.recorded = recorded;
    }

    fn append_request_steps(
        &mut self,
        call: &Call,
        reply: Option<&Value>,
        redactor: &Redactor,
    ) -> Vec<Change> {
        let mut changes = Vec::new();
        let step = self.build_request_step(call, &mut changes, redactor);
        let method = call.request.message.method();
        if let Some(status) = reply
            .and_then(|reply| reply["result"].get("status"))
            .filter(|_| method == "tasks/get")
        {
            let repeat = Some(Repeat {
                until: json!({"result": {"status": status}}),
                times: MAX_POLLS,
                every: POLL_INTERVAL_MS,
            });
            self.push_step(
                Step {
                    repeat,
                    ..step.clone()
                },
                Vec::new(),
                &mut changes,
            );
        }
        let pointers = reply.map_or_else(Vec::new, |reply| {
            self.captures.record_result(
                self.step_count,
                call.request.message.params(),
                &reply["result"],
                redactor,
            )
        });
        let expect =
            reply.map(|reply| Expected::One(response::build_expectation(method, reply, redactor)));
        let redact_message = |message: &InterleavedMessage| InterleavedMessage {
            method: message.method.clone(),
            params: redactor.redact_value(&message.params),
            result: message
                .result
                .as_ref()
                .map(|result| redactor.redact_value(result)),
        };
        self.push_step(
            Step {
                expect,
                meanwhile: call.interleaved.iter().map(redact_message).collect(),
                ..step
            },
            pointers,
            &mut changes,
        );
        changes
    }

    fn append_cancellation_steps(&mut self, call: &Call, redactor: &Redactor) -> Vec<Change> {
        let mut changes = Vec::new();
        let step = self.build_request_step(call, &mut changes, redactor);
        let (name, condition) = (
            format!("cancelled{}", self.step_count + 1),
            step.condition.clone(),
        );
        self.push_step(
            Step {
                name: Some(name.clone()),
                ..step
            },
            Vec::new(),
            &mut changes,
        );
        self.push_step(
            Step {
                cancel: Some(name),
                condition,
                ..Step::default()
            },
            Vec::new(),
            &mut changes,
        );
        changes
    }

    /// Builds the step that repeats the request of `call` in either era.
    fn build_request_step(
        &mut self,
        call: &Call,
        changes: &mut Vec<Change>,
        redactor: &Redactor,
    ) -> Step {
        let tracked = &call.request;
        if self.head.recorded.is_none() {
            self.set_head(
                tracked,
                Some(Recorded {
                    revision: tracked.revision,
                    server: Map::new(),
                    continues: false,
                }),
            );
        }
        let mut params = tracked
            .message
            .params()
            .as_object()
            .cloned()
            .unwrap_or_default();
        params.shift_remove("requestState");
        response::remove_meta_keys(
            &mut params,
            &[
                meta::PROTOCOL_VERSION,
                meta::CLIENT_CAPABILITIES,
                meta::CLIENT_INFO,
            ],
        );
        if let Some(token) = params
            .get_mut("_meta")
            .and_then(|request_meta| request_meta.get_mut(meta::PROGRESS_TOKEN))
        {
            *token = format!("progress{}", self.step_count + 1).into();
        }
        let name = tracked.message.method();
        let is_task_related = name.starts_with("tasks/") || params.contains_key("task");
        let is_era_specific = tracked.method.is_some()
            && Era::ALL
                .iter()
                .any(|era| method::find(name, Role::Client, era.newest()).is_none());
        let mut request = json!({"method": name});
        if !params.is_empty() {
            request["params"] = params.into();
        }
        let mut request = template::literal(&request);
        self.captures.substitute("", &mut request, changes);
        let condition =
            (is_task_related || is_era_specific).then(|| json!({"era": tracked.revision.era()}));
        Step {
            request: Some(redactor.redact_template(&request)),
            condition,
            ..Step::default()
        }
    }

    fn push_step(&mut self, step: Step, pointers: Vec<String>, changes: &mut Vec<Change>) {
        self.step_count += 1;
        let step = Box::new(step);
        changes.push(Change::Append { step, pointers });
    }
}

impl Call {
    /// A request that the host ran as a task is stored as a direct request with the task's result.
    fn add_message(&mut self, message: InterleavedMessage) {
        if !message.method.starts_with("tasks/") {
            return self.interleaved.push(message);
        }
        let task_request = self.interleaved.iter_mut().find(|previous| {
            let id = previous
                .result
                .as_ref()
                .and_then(|result| result.pointer("/task/taskId"));
            message.method == "tasks/result" && id == Some(&message.params["taskId"])
        });
        if let (Some(task_request), Some(Value::Object(mut result))) =
            (task_request, message.result)
        {
            response::remove_meta_keys(&mut result, &[task::RELATED_TASK_KEY]);
            task_request.result = Some(result.into());
            if let Some(params) = task_request.params.as_object_mut() {
                params.shift_remove("task");
            }
        }
    }
}
