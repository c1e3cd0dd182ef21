//! Generates every message of each revision, for both roles, from the protocol schemas.

use std::sync::OnceLock;

use serde_json::{Value, json};

use crate::protocol::jsonrpc::{Kind, Message};
use crate::protocol::method::{self, Method};
use crate::protocol::{Revision, Role, code, jsonrpc, meta, schema};
use crate::schema_gen::Choices;
use crate::schema_gen::{self, Values, text};

/// What one role may send in one revision.
pub struct MessageGenerator {
    sender: Role,
    revision: Revision,
    calls: Vec<MethodValues>,
    results: Vec<MethodValues>,
}

/// The generator for the params or the result of one method, compiled on first use.
struct MethodValues {
    method: &'static Method,
    values: OnceLock<Option<Values>>,
}

/// A legal request id or progress token.
pub(crate) fn generate_id(choices: &mut Choices) -> Value {
    match choices.below(4) {
        0 => choices.below(100).into(),
        1 | 2 => {
            let index = choices.below(boundary_ids().count());
            boundary_ids().nth(index).unwrap_or_default()
        }
        _ => text::generate_string(choices).into(),
    }
}

/// Valid ids that implementations often mishandle.
pub(crate) fn boundary_ids() -> impl Iterator<Item = Value> {
    let numbers = [
        0,
        -1,
        1 << 31,
        1 << 32,
        (1 << 53) - 1,
        (1 << 53) + 1,
        i64::MAX,
        i64::MIN,
    ];
    let texts = text::EDGE_CASE_STRINGS.iter().copied().map(Value::from);
    numbers.into_iter().map(Value::from).chain(texts)
}

/// Adds the missing envelope members to `request`, as for a client that declares no capabilities.
pub(crate) fn complete_request(mut request: Value, id: u64, revision: Revision) -> Value {
    let mut completed = json!({"jsonrpc": "2.0", "id": id});
    for (key, member) in request.as_object_mut().into_iter().flatten() {
        completed[key] = member.take();
    }
    if revision.is_stateless()
        && let request_meta @ (Value::Null | Value::Object(_)) = &mut completed["params"]["_meta"]
    {
        for (key, default_value) in meta::build_request_meta(revision, json!({})) {
            if request_meta[&key].is_null() {
                request_meta[&key] = default_value;
            }
        }
    }
    completed
}

impl MessageGenerator {
    pub fn for_sender(sender: Role, revision: Revision) -> &'static Self {
        const REVISION_COUNT: usize = Revision::ALL.len();
        static CACHE: [[OnceLock<MessageGenerator>; REVISION_COUNT]; 2] =
            [const { [const { OnceLock::new() }; REVISION_COUNT] }; 2];
        let entry = |method| MethodValues {
            method,
            values: OnceLock::new(),
        };
        CACHE[sender as usize][revision as usize].get_or_init(|| Self {
            sender,
            revision,
            calls: method::sent_by(sender, revision).map(entry).collect(),
            results: method::sent_by(sender.other(), revision)
                .filter(|method| !method.is_notification())
                .map(entry)
                .collect(),
        })
    }

    /// The requests and notifications that the role may send.
    pub fn methods(&self) -> impl Iterator<Item = &'static Method> {
        self.calls.iter().map(|entry| entry.method)
    }

    /// The requests that the role answers.
    pub fn answered_methods(&self) -> impl Iterator<Item = &'static Method> {
        self.results.iter().map(|entry| entry.method)
    }

    pub fn params(&self, method: &str) -> Option<&Values> {
        find_values(&self.calls, method, || {
            schema::params_schema(self.revision, method)
        })
    }

    pub fn results(&self, method: &str) -> Option<&Values> {
        find_values(&self.results, method, || {
            schema::result_schema(self.revision, method)
        })
    }

    /// Any valid request, notification, result or error.
    pub fn generate_message(&self, choices: &mut Choices) -> Value {
        match self
            .calls
            .get(choices.below(self.calls.len() + self.results.len() + 1))
        {
            Some(entry) => self.generate_call(entry.method, choices),
            None => self.generate_response(choices),
        }
    }

    /// Any valid result or error.
    pub fn generate_response(&self, choices: &mut Choices) -> Value {
        let answered = self.results.get(choices.below(self.results.len() + 1));
        let result = answered.and_then(|entry| self.generate_result(entry.method, choices));
        result.unwrap_or_else(|| generate_error(choices))
    }

    /// Whether `message` is a valid request, notification, result or error of this role and
    /// revision. A result may belong to any method that the role answers.
    pub fn accepts(&self, message: &Value) -> bool {
        let message = Message::new(message.clone());
        let has_protocol_version = |body: &Value| {
            let mut expected = body.clone();
            set_protocol_version(&mut expected, self.revision);
            expected == *body
        };
        if message.defect.is_some() {
            return false;
        }
        if message.kind == Kind::Response {
            let is_valid_result = |result: &Value| {
                let mut schemas = self
                    .answered_methods()
                    .filter_map(|method| self.results(method.name));
                has_protocol_version(result) && schemas.any(|values| values.accepts(result))
            };
            return message.id().is_some() && message.result().is_none_or(is_valid_result);
        }
        let Some(method) = self
            .methods()
            .find(|method| method.name == message.method())
        else {
            return false;
        };
        let is_client_request = self.sender == Role::Client && !method.is_notification();
        method.is_notification() == (message.kind == Kind::Notification)
            && (!is_client_request || has_protocol_version(message.params()))
            && schema::validate_params(self.revision, method.name, message.value.get("params"))
                .is_empty()
    }

    /// A valid request or notification.
    pub fn generate_call(&self, method: &Method, choices: &mut Choices) -> Value {
        let params = self
            .params(method.name)
            .and_then(|params| params.valid(choices));
        let mut params = params.unwrap_or_else(|| json!({}));
        if method.is_notification() {
            return jsonrpc::build_notification(method.name, params);
        }
        if self.sender == Role::Client {
            set_protocol_version(&mut params, self.revision);
        }
        jsonrpc::build_request(generate_id(choices), method.name, params)
    }

    /// A valid, complete result.
    pub fn generate_result(&self, method: &Method, choices: &mut Choices) -> Option<Value> {
        let mut result = self.results(method.name)?.valid(choices)?;
        set_protocol_version(&mut result, self.revision);
        Some(jsonrpc::build_result(&generate_id(choices), result))
    }
}

/// Sets the protocol version in `body` to `revision`. The schemas accept any string, but a peer
/// stops processing at an unknown version.
pub(crate) fn set_protocol_version(body: &mut Value, revision: Revision) {
    if let Some(version) = body
        .get_mut("protocolVersion")
        .filter(|value| value.is_string())
    {
        *version = revision.date().into();
    }
    let version = body
        .get_mut("_meta")
        .and_then(|meta| meta.get_mut(meta::PROTOCOL_VERSION));
    if let Some(version) = version.filter(|value| value.is_string()) {
        *version = revision.date().into();
    }
}

fn find_values<'a>(
    entries: &'a [MethodValues],
    method: &str,
    schema: impl FnOnce() -> Option<Value>,
) -> Option<&'a Values> {
    let entry = entries.iter().find(|entry| entry.method.name == method)?;
    entry
        .values
        .get_or_init(|| Values::new(&schema()?))
        .as_ref()
}

fn generate_error(choices: &mut Choices) -> Value {
    let mut error = jsonrpc::build_error(
        &generate_id(choices),
        choices.one_of(code::JSON_RPC),
        &text::generate_string(choices),
    );
    if choices.one_in(2) {
        error["error"]["data"] = schema_gen::generate_arbitrary_value(choices);
    }
    error
}
