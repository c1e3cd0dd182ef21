//! Generated messages and their mutation by `damage`.

use std::collections::BTreeSet;

use arbitrary::{Arbitrary, Unstructured};
use mcp_proctor::generate::Choices;
use mcp_proctor::generate::damage;
use mcp_proctor::internal::generate::messages::{ClientMessage, MessageGenerator};
use mcp_proctor::internal::protocol::jsonrpc::{self, Frame, Message};
use mcp_proctor::internal::protocol::{Payload, Revision, Role, schema};
use serde_json::json;

#[test]
fn every_message_of_every_revision_is_generated_and_valid() {
    for revision in Revision::ALL {
        for sender in [Role::Client, Role::Server] {
            let messages = MessageGenerator::for_sender(sender, revision);
            for method in messages.methods() {
                assert!(messages.params(method.name).is_some(), "{}", method.name);
                for stream in 0..5 {
                    let call = Message::new(
                        messages.generate_call(method, &mut Choices::seeded(1, stream)),
                    );
                    assert_eq!(call.defect, None);
                    assert_eq!(
                        schema::validate_params(revision, method.name, Some(call.params())),
                        []
                    );
                }
            }
            for method in messages.answered_methods() {
                let response = messages.generate_result(method, &mut Choices::seeded(1, 0));
                let response = response.unwrap_or_else(|| panic!("{} {revision}", method.name));
                assert_eq!(
                    schema::validate_result(revision, method.name, &response["result"]),
                    []
                );
            }
        }
    }
}

#[test]
fn every_union_branch_is_reached() {
    let results = MessageGenerator::for_sender(Role::Server, Revision::Jul2026)
        .results("tools/call")
        .unwrap();
    let samples = (0..300).filter_map(|stream| results.valid(&mut Choices::seeded(1, stream)));
    let types: BTreeSet<_> = samples
        .filter_map(|result| Some(result["content"][0]["type"].as_str()?.to_owned()))
        .collect();
    assert_eq!(
        Vec::from_iter(types),
        ["audio", "image", "resource", "resource_link", "text"]
    );
}

#[test]
fn arbitrary_consumes_only_needed_bytes() {
    let bytes: Vec<u8> = (0..=255).cycle().take(4000).collect();
    let mut input = Unstructured::new(&bytes);
    let [first, second] = <[ClientMessage; 2]>::arbitrary(&mut input).unwrap();
    assert_ne!(first.0, second.0);
    assert!((1..bytes.len()).contains(&input.len()));
}

#[test]
fn damage_is_varied_and_contains_no_newline() {
    let message = jsonrpc::build_request(1, "tools/list", json!({"cursor": "a"}));
    let mut seen = BTreeSet::new();
    for stream in 0..500 {
        let choices = &mut Choices::seeded(1, stream);
        let envelope = Payload::from(&damage::envelope(message.clone(), choices));
        for bytes in [envelope, damage::bytes(&message, choices)] {
            assert!(!bytes.contains(&b'\n'));
            seen.insert(match Frame::parse(&bytes) {
                Frame::Unparsable(_) => "unparsable",
                Frame::Batch(_) => "batch",
                Frame::Single(parsed) if parsed.ambiguity.is_some() => "odd",
                Frame::Single(parsed) => parsed.defect.map_or("sound", |flaw| flaw.describe().0),
            });
        }
    }
    for kind in [
        "unparsable",
        "batch",
        "odd",
        "version",
        "null-id",
        "id-type",
        "params-array",
    ] {
        assert!(seen.contains(kind), "no {kind} among {seen:?}");
    }
}
