//! The proptest strategies, and the values that their failures shrink to.

use std::fmt::Debug;

use mcp_proctor::generate::Choices;
use mcp_proctor::generate::strategies::{
    client_message, client_sequence, invalid_value, server_message, valid_value,
};
use mcp_proctor::internal::generate::messages::MessageGenerator;
use mcp_proctor::internal::protocol::jsonrpc::Message;
use mcp_proctor::internal::protocol::{Role, schema};
use mcp_proctor::protocol::Revision;
use mcp_proctor::protocol::schema::PeerSchema;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestError, TestRunner};
use serde_json::{Value, json};

/// Returns the value that proptest reports for a test that fails if `is_failure` is true.
fn shrink_failure<T: Debug>(
    strategy: impl Strategy<Value = T>,
    is_failure: impl Fn(&T) -> bool,
) -> T {
    let mut runner = TestRunner::new(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let outcome = runner.run(&strategy, |value| {
        prop_assert!(!is_failure(&value));
        Ok(())
    });
    match outcome {
        Err(TestError::Fail(_, smallest)) => smallest,
        other => panic!("expected a failure, got {other:?}"),
    }
}

fn build_schema() -> Value {
    json!({
        "type": "object",
        "required": ["count", "title"],
        "properties": {
            "count": {"type": "integer", "minimum": 3, "maximum": 100},
            "title": {"type": "string", "minLength": 2, "maxLength": 20},
            "tags": {"type": "array", "items": {"type": "string"}}
        }
    })
}

#[test]
fn valid_value_shrinks_to_minimum_through_valid_candidates() {
    let validator = PeerSchema::compile(&build_schema()).unwrap();
    let smallest = shrink_failure(valid_value(&build_schema()).unwrap(), |value| {
        // A panic would count as the planted failure, so an invalid candidate shows in the result.
        !validator.is_valid(value) || value["count"].as_i64() >= Some(42)
    });
    assert_eq!(smallest, json!({"count": 42, "title": "aa"}));
}

#[test]
fn invalid_value_shrinks_to_minimum_with_one_violation() {
    let smallest = shrink_failure(invalid_value(&build_schema()).unwrap(), |value| {
        value["count"].as_i64() > Some(100)
    });
    assert_eq!(smallest, json!({"count": 101, "title": "aa"}));
}

#[test]
fn value_strategies_are_none_if_no_value_exists() {
    assert!(valid_value(&json!(false)).is_none());
    assert!(invalid_value(&json!(true)).is_none());
}

#[test]
fn each_input_of_a_tuple_shrinks() {
    let integer = valid_value(&json!({"type": "integer", "minimum": 1, "maximum": 100})).unwrap();
    let smallest = shrink_failure((integer.clone(), integer), |(first, second)| {
        first.as_i64() >= Some(7) && second.as_i64() >= Some(9)
    });
    assert_eq!(smallest, (json!(7), json!(9)));
}

#[test]
fn client_message_shrinks_to_required_members() {
    let smallest = shrink_failure(client_message(Revision::Jun2025), |message| {
        message["method"] == "tools/call" && message["id"].as_i64() > Some(0)
    });
    let params = &smallest["params"];
    assert!(params["name"] == "a" || params["name"] == "", "{smallest}");
    assert_eq!(
        smallest,
        json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": params["name"]}})
    );
}

#[test]
fn server_message_shrinks_to_required_members() {
    let smallest = shrink_failure(server_message(Revision::Jun2025), |message| {
        message["method"] == "notifications/tools/list_changed"
    });
    assert_eq!(
        smallest,
        json!({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"})
    );
}

#[test]
fn sequence_shrinks_to_handshake_and_failing_pair() {
    let smallest = shrink_failure(client_sequence(Revision::Jun2025, 0..12), |messages| {
        let mut methods = messages.iter().map(|message| &message["method"]);
        methods.any(|method| method == "tools/list") && methods.any(|method| method == "ping")
    });
    assert_eq!(smallest[0]["method"], "initialize");
    assert_eq!(
        smallest[1..],
        [
            json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
            json!({"jsonrpc": "2.0", "id": 2, "method": "tools/list"}),
            json!({"jsonrpc": "2.0", "id": 3, "method": "ping"}),
        ]
    );
}

#[test]
fn shrunk_sequence_keeps_minimum_length_and_request_metadata() {
    let revision = Revision::Jul2026;
    let smallest = shrink_failure(client_sequence(revision, 2..5), |_| true);
    assert_eq!(smallest.len(), 2);
    for message in smallest.into_iter().map(Message::new) {
        assert_eq!(message.defect, None);
        let violations =
            schema::validate_params(revision, message.method(), message.value.get("params"));
        assert_eq!(violations, []);
    }
}

#[test]
fn message_validator_accepts_generated_messages() {
    for revision in [Revision::Nov2024, Revision::Nov2025, Revision::Jul2026] {
        for sender in [Role::Client, Role::Server] {
            let generator = MessageGenerator::for_sender(sender, revision);
            for stream in 0..40 {
                let message = generator.generate_message(&mut Choices::seeded(1, stream));
                assert!(
                    generator.accepts(&message),
                    "{revision} {sender}: {message}"
                );
            }
        }
    }
}
