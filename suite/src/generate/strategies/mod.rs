//! [proptest] strategies for messages, sequences of messages and schema values.
//!
//! A failure shrinks by removing members and elements, shortening strings towards `"a"` and
//! reducing numbers towards 1. A test never sees a candidate that its strategy would reject: a
//! valid message stays valid.
//!
//! ```
//! use mcp_proctor::generate::strategies;
//! use proptest::prelude::*;
//! use proptest::test_runner::{TestError, TestRunner};
//! use serde_json::json;
//!
//! let schema = json!({
//!     "type": "object",
//!     "required": ["count"],
//!     "properties": {"count": {"type": "integer", "maximum": 99}, "note": {"type": "string"}}
//! });
//! let arguments = strategies::valid_value(&schema).unwrap();
//! let outcome = TestRunner::deterministic().run(&arguments, |value| {
//!     prop_assert!(value["count"].as_f64() < Some(10.0));
//!     Ok(())
//! });
//! assert!(matches!(outcome, Err(TestError::Fail(_, value)) if value == json!({"count": 10})));
//! ```

mod tree;

use std::rc::Rc;

use proptest::collection::SizeRange;
use proptest::strategy::Strategy;
use serde_json::{Value, json};

use self::tree::JsonStrategy;
use super::messages::MessageGenerator;
use crate::protocol::schema::PeerSchema;
use crate::protocol::{Revision, Role, jsonrpc, meta};
use crate::schema_gen::{Choices, Values};

const INITIALIZE: &str = "initialize";
const INITIALIZED: &str = "notifications/initialized";

/// Any valid request, notification, result or error that a client sends in `revision`.
pub fn client_message(revision: Revision) -> impl Strategy<Value = Value> + Clone {
    build_message_strategy(Role::Client, revision)
}

/// Any valid request, notification, result or error that a server sends in `revision`.
pub fn server_message(revision: Revision) -> impl Strategy<Value = Value> + Clone {
    build_message_strategy(Role::Server, revision)
}

/// What a client sends on one connection: the handshake, if `revision` has one, and then `length`
/// valid requests and notifications.
///
/// Requests have the ids 1, 2, 3 and so on. Shrinking preserves that, the handshake and the lower
/// bound of `length`. Params are generated independently, so they may name tools, cursors or
/// requests that do not exist.
pub fn client_sequence(
    revision: Revision,
    length: impl Into<SizeRange>,
) -> impl Strategy<Value = Vec<Value>> + Clone {
    let (min_length, max_length) = length.into().start_end_incl();
    let generator = MessageGenerator::for_sender(Role::Client, revision);
    let methods: Vec<_> = generator
        .methods()
        .filter(|method| ![INITIALIZE, INITIALIZED].contains(&method.name))
        .collect();
    let generate = move |choices: &mut Choices| {
        (0..min_length + choices.below(max_length - min_length + 1))
            .map(|_| Some(generator.generate_call(choices.pick(&methods)?, choices)))
            .collect::<Option<Value>>()
    };
    let is_valid = move |calls: &Value| {
        calls.as_array().is_some_and(|calls| {
            calls.len() >= min_length && calls.iter().all(|call| generator.accepts(call))
        })
    };
    JsonStrategy::new(generate, is_valid).prop_map(move |calls| {
        let mut messages = build_handshake(revision);
        messages.extend(calls.as_array().into_iter().flatten().cloned());
        let ids = messages
            .iter_mut()
            .filter_map(|message| message.get_mut("id"));
        for (id, number) in ids.zip(1_u64..) {
            *id = number.into();
        }
        messages
    })
}

/// Values that are valid for the JSON Schema `schema`.
///
/// Returns `None` if [`Values::new`] does, or if no valid value is found.
pub fn valid_value(schema: &Value) -> Option<impl Strategy<Value = Value> + Clone + use<>> {
    let values = Rc::new(Values::new(schema)?);
    values.simplest()?;
    let validator = values.clone();
    Some(JsonStrategy::new(
        move |choices| values.valid(choices),
        move |value| validator.accepts(value),
    ))
}

/// Values that have exactly one violation of the JSON Schema `schema`. Shrinking may change which.
///
/// Returns `None` if [`Values::new`] does, or if no invalid value is found.
pub fn invalid_value(schema: &Value) -> Option<impl Strategy<Value = Value> + Clone + use<>> {
    let (values, validator) = (Values::new(schema)?, PeerSchema::compile(schema).ok()?);
    let fallback = values.invalid().into_iter().next()?.value;
    Some(JsonStrategy::new(
        move |choices| {
            let invalid = values.any_invalid(choices);
            Some(invalid.map_or_else(|| fallback.clone(), |invalid| invalid.value))
        },
        move |value| validator.violations(value).len() == 1,
    ))
}

fn build_message_strategy(sender: Role, revision: Revision) -> JsonStrategy {
    let generator = MessageGenerator::for_sender(sender, revision);
    JsonStrategy::new(
        move |choices| Some(generator.generate_message(choices)),
        move |message| generator.accepts(message),
    )
}

fn build_handshake(revision: Revision) -> Vec<Value> {
    if revision.is_stateless() {
        return Vec::new();
    }
    let params = json!({
        "protocolVersion": revision,
        "capabilities": {},
        "clientInfo": meta::implementation_info(),
    });
    vec![
        jsonrpc::build_request(1, INITIALIZE, params),
        jsonrpc::build_notification(INITIALIZED, Value::Null),
    ]
}
