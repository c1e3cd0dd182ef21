//! Generates the fuzz cases for one server, as vector steps.
//!
//! A case depends only on the seed, its number and the server's catalog. A seed therefore
//! reproduces its messages, shards need no coordination, and cases need not be stored.

mod handshake;
mod operation;
mod pipelined;
mod signature;
mod stateful;

use serde_json::{Map, Value, json};

use self::operation::Operations;
pub(crate) use self::pipelined::{OutgoingFrame, build_frames};
pub(crate) use self::signature::CrashSignature;
use crate::protocol::{Revision, Transport, method};
use crate::schema_gen::Choices;
use crate::tracking::Catalog;
use crate::vector::{Start, Step, Vector, template};

pub(crate) struct CaseGenerator {
    revision: Revision,
    transport: Transport,
    operations: Operations,
}

/// Kinds of case, grouped by cost. Each kind is numbered independently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CaseKind {
    /// Uses earlier responses: pagination, retries with input, one tool's result in the next call.
    Stateful,
    /// Waits for no response, so many cases can be in flight.
    Pipelined,
    /// Waits for the absence of a response: cancellation, subscriptions, damage that may go
    /// unanswered.
    Cancellation,
    /// Needs a new connection: handshakes in and out of order, and mixed eras.
    Handshake,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CaseId {
    pub seed: u64,
    pub kind: CaseKind,
    pub number: u64,
}

/// The variables that stateful cases capture from responses.
const CAPTURED_VARIABLES: [&str; 4] = ["cursor", "state", "inputResponses", "earlier"];

impl CaseKind {
    pub(crate) const ALL: [Self; 4] = [
        Self::Stateful,
        Self::Pipelined,
        Self::Cancellation,
        Self::Handshake,
    ];
}

impl CaseId {
    fn choices(self) -> Choices<'static> {
        Choices::seeded(self.seed, self.number << 2 | self.kind as u64)
    }
}

impl CaseGenerator {
    pub(crate) fn new(
        catalog: &Catalog,
        revision: Revision,
        transport: Transport,
        may_call: &dyn Fn(&str) -> bool,
    ) -> Self {
        Self {
            revision,
            transport,
            operations: Operations::new(catalog, revision, may_call),
        }
    }

    /// The callable tools for which no valid arguments could be generated.
    pub(crate) fn skipped_tools(&self) -> &[String] {
        &self.operations.skipped
    }

    /// Returns the steps of a [`CaseKind::Pipelined`] case. They contain no template variables and
    /// may all be sent at once.
    pub(crate) fn build_pipelined_steps(&self, id: CaseId) -> Vec<Step> {
        match self.build_boundary_step(id.number) {
            Some(step) => vec![step],
            None => self.generate_pipelined_steps(id.number, &mut id.choices()),
        }
    }

    /// Concatenates the cases `ids` into one vector.
    pub(crate) fn build_vector(&self, ids: &[CaseId]) -> Vector {
        let mut vector = Vector {
            name: "generated".to_owned(),
            revisions: vec![self.revision.into()],
            transports: vec![self.transport],
            ..Vector::default()
        };
        for &id in ids {
            let choices = &mut id.choices();
            let steps = match id.kind {
                CaseKind::Pipelined => {
                    to_named_steps(self.build_pipelined_steps(id), vector.steps.len())
                }
                CaseKind::Stateful => self
                    .generate_stateful_steps(id, choices, &mut vector.answers)
                    .into_iter()
                    .map(with_capture_condition)
                    .collect(),
                CaseKind::Cancellation => self.generate_cancellation_steps(id.number, choices),
                CaseKind::Handshake => {
                    vector.connection = Start::Bare;
                    self.generate_handshake_steps(id.number, choices)
                }
            };
            vector.steps.extend(steps);
        }
        vector
    }

    /// Builds a request without side effects that every live server answers.
    pub(crate) fn build_probe_step(&self) -> Step {
        build_request_step(self.probe_method(), Value::Null)
    }

    /// Returns the default value at `pointer` in `root`, which has the form `{"steps": […]}`.
    pub(crate) fn default_value_at(&self, root: &Value, pointer: &str) -> Option<Value> {
        let tokens: Vec<_> = pointer.splitn(5, '/').collect();
        let ["", "steps", index, action, rest @ ..] = tokens.as_slice() else {
            return None;
        };
        let call = root["steps"]
            .get(index.parse::<usize>().ok()?)?
            .get(action)?;
        match (*action, rest.first().copied()) {
            ("request", None) => {
                let mut probe = json!({"method": self.probe_method()});
                if let Some(id) = call.get("id") {
                    probe["id"] = id.clone();
                }
                if let Some(meta) = call["params"].get("_meta") {
                    probe["params"]["_meta"] = meta.clone();
                }
                Some(probe)
            }
            ("request" | "notify" | "message", Some(inner)) => {
                self.operations.default_value_at(call, &format!("/{inner}"))
            }
            // The minimal form of non-UTF-8 bytes is a single invalid byte.
            ("raw", None) if call.is_object() => Some(json!({"base64": "/w=="})),
            ("raw", Some(_)) => root.pointer(pointer).cloned(),
            ("as" | "cancel" | "await" | "disconnect" | "capture" | "http", _) => {
                root.pointer(pointer).cloned()
            }
            _ => None,
        }
    }

    fn probe_method(&self) -> &'static str {
        method::probe_method(self.revision)
    }
}

fn build_request_step(method: &str, params: Value) -> Step {
    Step {
        request: Some(build_call(method, params)),
        ..Step::default()
    }
}

fn build_notification_step(method: &str, params: Value) -> Step {
    Step {
        notify: Some(build_call(method, params)),
        ..Step::default()
    }
}

fn build_message_step(message: Value) -> Step {
    Step {
        message: Some(message),
        ..Step::default()
    }
}

/// Builds a call without an envelope. `params` is omitted if it is `null`.
fn build_call(method: &str, params: Value) -> Value {
    // Reserves capacity for `jsonrpc` and `id`.
    let mut call = Map::with_capacity(4);
    call.insert("method".to_owned(), method.into());
    if !params.is_null() {
        call.insert("params".to_owned(), params);
    }
    call.into()
}

/// Escapes `${` in `step`, so that no text is expanded as a template variable.
fn escape_step(mut step: Step) -> Step {
    for value in [&mut step.request, &mut step.notify, &mut step.message]
        .into_iter()
        .flatten()
    {
        *value = template::literal(value);
    }
    for value in step.headers.values_mut().flatten() {
        *value = value.replace("${", "$${");
    }
    step
}

/// Adds a condition that skips `step` if a variable that it uses was not captured. Otherwise the
/// later cases would not run.
fn with_capture_condition(mut step: Step) -> Step {
    let text = step
        .request
        .as_ref()
        .map(Value::to_string)
        .unwrap_or_default();
    let reused = CAPTURED_VARIABLES
        .into_iter()
        .filter(|name| text.contains(&format!("${{{name}}}")));
    let conditions: Map<_, _> = reused
        .map(|name| (name.to_owned(), json!({"$any": true})))
        .collect();
    step.condition = (!conditions.is_empty()).then(|| conditions.into());
    step
}

/// Gives each of `steps` a unique name, since a vector does not wait for the response to a named
/// step.
fn to_named_steps(steps: Vec<Step>, first_index: usize) -> Vec<Step> {
    let name = |index: usize| format!("s{}", first_index + index + 1);
    let name_step = |(index, step)| {
        let mut step = escape_step(step);
        match &mut step.cancel {
            Some(cancelled) => *cancelled = name(0),
            None => step.name = Some(name(index)),
        }
        step
    };
    steps.into_iter().enumerate().map(name_step).collect()
}
