//! The tool-call filter's decisions are independent of the encoding of a call.

use mcp_proctor::internal::transport::{SendError, ToolCallFilter, ToolPolicy};
use mcp_proctor::protocol::Revision;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::json;

use super::generate_json;

fn create_filter() -> ToolCallFilter {
    let filter = ToolCallFilter::new(ToolPolicy::default());
    let tools = [
        json!({"name": "read", "annotations": {"readOnlyHint": true}}),
        json!({"name": "delete"}),
    ];
    filter.register_tools(Revision::Nov2025, &tools);
    filter
}

/// Serializes a call to `tool`, with `\u` escapes for the letters that `escapes` selects.
fn serialize_call(tool: &str, escapes: &[bool]) -> String {
    let call = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool}});
    let encode = |(character, &is_escaped): (char, &bool)| {
        if is_escaped && character.is_ascii_alphabetic() {
            format!("\\u{:04x}", u32::from(character))
        } else {
            character.to_string()
        }
    };
    call.to_string()
        .chars()
        .zip(escapes.iter().cycle())
        .map(encode)
        .collect()
}

proptest! {
    #![proptest_config(super::build_config())]

    #[test]
    fn escapes_change_no_decision(escapes in vec(any::<bool>(), 1..20)) {
        let check_call = |tool| create_filter().check_bytes(serialize_call(tool, &escapes).as_bytes());
        prop_assert_eq!(check_call("read"), Ok(()));
        prop_assert!(matches!(check_call("delete"), Err(SendError::Tool(_))));
    }

    #[test]
    fn forbidden_call_is_blocked_at_any_index_of_a_batch(
        values in vec(generate_json(), 0..4),
        index in any::<Index>(),
    ) {
        let mut batch: Vec<_> = values.iter().map(ToString::to_string).collect();
        batch.push(serialize_call("read", &[false]));
        batch.insert(index.index(batch.len() + 1), serialize_call("delete", &[false]));
        let decision = create_filter().check_bytes(format!("[{}]", batch.join(",")).as_bytes());
        prop_assert!(matches!(decision, Err(SendError::Tool(_))));
    }
}
