//! Pipelined cases: they wait for no response and do not change the connection's state.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::operation::Operation;
use super::{CaseGenerator, build_message_step, build_notification_step, build_request_step};
use crate::generate::damage;
use crate::generate::messages::{self, MessageGenerator};
use crate::protocol::method::METHODS;
use crate::protocol::{
    NONEXISTENT_PREFIX, Payload, Revisions, Role, Transport, json, jsonrpc, meta,
};
use crate::schema_gen::Choices;
use crate::schema_gen::text;
use crate::vector::Step;

/// Boundary values use memory, so operations beyond this count get only random values.
const MAX_SWEPT_OPERATIONS: usize = 200;
/// The first request id for cases, far from both session-assigned ids and boundary ids.
const CASE_ID_BASE: u64 = 1 << 40;

/// The content of one outgoing line or body.
pub(crate) enum OutgoingFrame {
    Json(Value),
    Raw(Payload),
}

/// Overrides of the default HTTP headers.
type HeaderOverrides = BTreeMap<String, Option<String>>;

/// Converts the `steps` of a pipelined case to frames. `complete` adds the envelope to a request.
pub(crate) fn build_frames(
    steps: Vec<Step>,
    mut complete: impl FnMut(Value) -> Value,
) -> Vec<(OutgoingFrame, HeaderOverrides)> {
    let mut first_id = None;
    let resolve = |step: Step| {
        let frame = match (step.request, step.notify, step.message, step.raw) {
            (Some(request), ..) => {
                let request = complete(request);
                first_id.get_or_insert_with(|| json::member(&request, "id").clone());
                OutgoingFrame::Json(request)
            }
            (_, Some(mut notification), ..) => {
                let params = notification["params"].take();
                OutgoingFrame::Json(jsonrpc::build_notification(
                    notification["method"].as_str().unwrap_or_default(),
                    params,
                ))
            }
            (_, _, Some(message), _) => OutgoingFrame::Json(message),
            (.., Some(bytes)) => OutgoingFrame::Raw(bytes),
            _ => OutgoingFrame::Json(jsonrpc::build_notification(
                "notifications/cancelled",
                json!({"requestId": first_id}),
            )),
        };
        (frame, step.headers)
    };
    steps.into_iter().map(resolve).collect()
}

impl CaseGenerator {
    /// Returns boundary case `number`. The first cases cycle through the operations, one boundary
    /// value each per round.
    pub(super) fn build_boundary_step(&self, number: u64) -> Option<Step> {
        let operations = self.operations.all();
        let number = usize::try_from(number).ok()?;
        // Each round has two extra indices, for the id and for the headers.
        let round_length = operations.len() + 2;
        let (round_index, index) = (number / round_length, number % round_length);
        let step = match operations.get(index) {
            None if index == operations.len() => with_id(
                self.build_probe_step(),
                messages::boundary_ids().nth(round_index)?,
            ),
            None if self.transport == Transport::Stdio => return None,
            None => with_header(
                self.build_probe_step(),
                damage::header_edges().nth(round_index)?,
            ),
            Some(operation) if round_index == 0 => {
                build_step(operation, operation.simplest_params())
            }
            Some(operation) if index < MAX_SWEPT_OPERATIONS => {
                build_step(operation, operation.boundary_params(round_index)?)
            }
            Some(_) => return None,
        };
        Some(step).filter(|step| self.preserves_era(step))
    }

    /// Generates a random pipelined case. `number` makes its ids and tokens unique among cases.
    pub(crate) fn generate_pipelined_steps(&self, number: u64, choices: &mut Choices) -> Vec<Step> {
        let operation = self.operations.pick_request(choices);
        let mut steps = match choices.below(40) {
            0..=18 => vec![build_step(
                operation,
                operation.generate_valid_params(choices),
            )],
            19..=22 => vec![self.generate_step_with_meta(operation, number, choices)],
            23..=28 => vec![build_step(
                operation,
                operation.generate_invalid_params(choices),
            )],
            29 | 30 => vec![with_id(
                build_step(operation, operation.simplest_params()),
                generate_unusual_id(number, choices),
            )],
            31 | 32 => Vec::from_iter(self.generate_notification(choices)),
            33 => vec![self.generate_unknown_call(choices)],
            34 => vec![
                build_step(operation, operation.generate_valid_params(choices));
                2 + choices.size(8)
            ],
            35 => self.generate_cancellation(operation, number, choices),
            36 => vec![self.generate_batch_or_unmatched_response(number, choices)],
            _ => vec![self.generate_damaged_step(operation, number, choices)],
        };
        steps.retain(|step| self.preserves_era(step));
        steps
    }

    /// Generates a request with a damaged envelope, encoding or header.
    pub(super) fn generate_damaged_step(
        &self,
        operation: &Operation,
        number: u64,
        choices: &mut Choices,
    ) -> Step {
        let id = CASE_ID_BASE + 4 * number;
        let request = self.complete_request(build_step(operation, operation.simplest_params()), id);
        match choices.below(if self.transport == Transport::Stdio {
            2
        } else {
            4
        }) {
            0 => build_message_step(with_unique_id(damage::envelope(request, choices), id)),
            1 => {
                let bytes = damage::bytes(&request, choices);
                match json::parse(&bytes) {
                    // Still canonical JSON, which shrinks better as a value than as bytes.
                    Ok(document) if Payload::from(&document.value) == bytes => {
                        build_message_step(with_unique_id(document.value, id))
                    }
                    _ => Step {
                        raw: Some(bytes),
                        ..Step::default()
                    },
                }
            }
            _ => with_header(
                build_step(operation, operation.simplest_params()),
                damage::header(choices),
            ),
        }
    }

    /// Whether `step` leaves a shared connection in its era. One message can switch the era of a
    /// process.
    pub(super) fn preserves_era(&self, step: &Step) -> bool {
        let is_stateless = self.revision.is_stateless();
        let matches_era = |call: &Value| {
            let request_meta = json::member(json::member(call, "params"), "_meta");
            let has_version = json::find(request_meta, meta::PROTOCOL_VERSION).is_some();
            let method = json::find(call, "method").filter(|_| json::find(call, "id").is_some());
            method.is_none_or(|method| method != "initialize" && has_version == is_stateless)
        };
        if let Some(request) = &step.request {
            // The session adds missing `_meta` members, but omits those that are set to `null`.
            return match json::find(json::member(request, "params"), "_meta") {
                Some(Value::Object(request_meta)) => request_meta
                    .get(meta::PROTOCOL_VERSION)
                    .is_none_or(|version| is_stateless && !version.is_null()),
                request_meta => request_meta.is_none() || !is_stateless,
            };
        }
        let parsed = step.raw.as_ref().and_then(|bytes| json::parse(bytes).ok());
        let sent = parsed.as_ref().map(|document| &document.value);
        (sent.or(step.message.as_ref()))
            .is_none_or(|frame| matches_era(frame) && json::items(frame).iter().all(matches_era))
    }

    fn complete_request(&self, step: Step, id: u64) -> Value {
        messages::complete_request(step.request.unwrap_or_default(), id, self.revision)
    }

    fn generate_step_with_meta(
        &self,
        operation: &Operation,
        number: u64,
        choices: &mut Choices,
    ) -> Step {
        let mut params = operation.generate_valid_params(choices);
        let probe = self
            .operations
            .find_for_call(&json!({"method": self.probe_method()}));
        let generated = probe
            .filter(|_| choices.one_in(2))
            .map(|probe| probe.generate_valid_params(choices)["_meta"].take());
        params["_meta"] = generated
            .filter(Value::is_object)
            .unwrap_or_else(|| json!({}));
        params["_meta"][meta::PROGRESS_TOKEN] = match choices.one_in(2) {
            true => generate_unusual_id(number, choices),
            false => (CASE_ID_BASE + number).into(),
        };
        build_step(operation, params)
    }

    fn generate_notification(&self, choices: &mut Choices) -> Option<Step> {
        let operation = choices.pick(self.operations.notifications())?;
        let mut params = match choices.one_in(4) {
            true => operation.generate_invalid_params(choices),
            false => operation.generate_valid_params(choices),
        };
        // A generated `requestId` could match a request that is in flight.
        if let Some(id) = params
            .get_mut("requestId")
            .filter(|id| id.as_u64().is_some_and(|id| id > 100))
        {
            *id = NONEXISTENT_PREFIX.into();
        }
        Some(build_step(operation, params))
    }

    /// Generates a call with a method, tool, prompt or cursor that is unknown to the server.
    fn generate_unknown_call(&self, choices: &mut Choices) -> Step {
        let name = format!("{NONEXISTENT_PREFIX}{}", text::generate_string(choices));
        let operation = self.operations.pick_request(choices);
        let mut params = operation.simplest_params();
        match choices.below(6) {
            0 => build_request_step(&name, Value::Null),
            1 => build_request_step(
                &format!(
                    "{}{}",
                    operation.method,
                    choices.one_of(["/", " ", "\0", "s"])
                ),
                Value::Null,
            ),
            2 => build_request_step(&text::generate_string(choices), json!({})),
            3 => build_notification_step(&format!("notifications/{name}"), Value::Null),
            4 => {
                let unsupported_methods = METHODS
                    .iter()
                    .filter(|method| !self.revision.has(method.from_client));
                let unsupported_methods: Vec<_> = unsupported_methods
                    .map(|method| method.name)
                    .filter(|name| *name != "initialize")
                    .collect();
                let method = choices
                    .pick(&unsupported_methods)
                    .copied()
                    .unwrap_or(NONEXISTENT_PREFIX);
                if method.starts_with("notifications/") {
                    build_notification_step(method, Value::Null)
                } else {
                    build_request_step(method, Value::Null)
                }
            }
            _ => {
                let key = ["name", "uri"]
                    .into_iter()
                    .find(|key| params.get(key).is_some());
                params[key.unwrap_or("cursor")] = name.into();
                build_step(operation, params)
            }
        }
    }

    /// Generates a request and its cancellation. An empty `cancel` refers to the first step of the
    /// case.
    fn generate_cancellation(
        &self,
        operation: &Operation,
        number: u64,
        choices: &mut Choices,
    ) -> Vec<Step> {
        let call = build_step(operation, operation.generate_valid_params(choices));
        // Over HTTP a cancelled request holds a socket, so pipelined cases do not cancel there.
        if self.transport != Transport::Stdio {
            return vec![call];
        }
        let cancel = Step {
            cancel: Some(String::new()),
            ..Step::default()
        };
        let id = CASE_ID_BASE + 4 * number;
        match choices.below(4) {
            0 => vec![call, cancel],
            1 => vec![
                call,
                self.build_probe_step(),
                self.build_probe_step(),
                cancel,
            ],
            2 => vec![call, cancel.clone(), cancel],
            _ => vec![
                build_notification_step("notifications/cancelled", json!({"requestId": id})),
                with_id(call, id.into()),
            ],
        }
    }

    /// Generates a batch of requests, or a response that matches no request.
    fn generate_batch_or_unmatched_response(&self, number: u64, choices: &mut Choices) -> Step {
        let first_id = CASE_ID_BASE + 4 * number;
        let has_batches = self.revision.has(Revisions::BATCHES);
        if !has_batches && choices.one_in(2) {
            let generated = MessageGenerator::for_sender(Role::Client, self.revision)
                .generate_response(choices);
            return build_message_step(with_member(generated, "id", first_id.into()));
        }
        let ids = first_id..=first_id + choices.below(3) as u64;
        let requests = ids.map(|id| {
            let operation = self.operations.pick_request(choices);
            self.complete_request(build_step(operation, operation.simplest_params()), id)
        });
        build_message_step(requests.collect())
    }
}

pub(super) fn build_step(operation: &Operation, params: Value) -> Step {
    match operation.method.starts_with("notifications/") {
        true => build_notification_step(operation.method, params),
        false => build_request_step(operation.method, params),
    }
}

fn with_id(mut step: Step, id: Value) -> Step {
    step.request = step.request.map(|request| with_member(request, "id", id));
    step
}

/// Replaces the id in `damaged` with `unique_id`, because responses to requests with a duplicate id
/// are indistinguishable.
fn with_unique_id(mut damaged: Value, unique_id: u64) -> Value {
    match damaged.get_mut("id") {
        Some(id) if id.is_f64() => *id = (unique_id as f64 + 0.5).into(),
        Some(id) if id.is_number() || id.is_string() => *id = unique_id.into(),
        _ => {}
    }
    damaged
}

fn with_header(mut step: Step, (name, value): (&str, Option<String>)) -> Step {
    step.headers.insert(name.to_owned(), value);
    step
}

fn with_member(mut object: Value, key: &str, value: Value) -> Value {
    object[key] = value;
    object
}

/// Generates a valid but unusual id that is unique to case `number`.
fn generate_unusual_id(number: u64, choices: &mut Choices) -> Value {
    match choices.below(5) {
        0 => (-2 - (number % CASE_ID_BASE) as i64).into(),
        // Four apart, so that no two of them round to the same double.
        1 => ((1 << 53) + 5 + 4 * (number % CASE_ID_BASE)).into(),
        2 => (CASE_ID_BASE + 4 * number).to_string().into(),
        _ => format!("{}#{number}", text::generate_string(choices)).into(),
    }
}
