//! The rules for tool use in sampling messages.

use std::collections::BTreeSet;

use serde_json::Value;

use super::json;

/// Returns the reason why the messages in `params` do not pair tool uses with results, if any.
pub(crate) fn find_tool_result_problem(params: &Value) -> Option<&'static str> {
    const MISSING: &str = "a tool use is not followed by its result";
    let mut pending_ids = BTreeSet::new();
    for message in json::items(&params["messages"]) {
        let result_ids = collect_block_ids(message, "tool_result", "toolUseId");
        let is_other = |block: &Value| block["type"] != "tool_result";
        if !result_ids.is_empty() && content_blocks(message).iter().any(is_other) {
            return Some("tool results are mixed with other content");
        }
        if !pending_ids.is_subset(&result_ids) {
            return Some(MISSING);
        }
        if !pending_ids.is_empty() && message["role"] != "user" {
            return Some("tool results are not in a user message");
        }
        pending_ids = collect_block_ids(message, "tool_use", "id");
    }
    (!pending_ids.is_empty()).then_some(MISSING)
}

/// The content of a message or result, which is one block or a list of them.
pub(crate) fn content_blocks(message: &Value) -> &[Value] {
    match &message["content"] {
        Value::Array(blocks) => blocks,
        block => std::slice::from_ref(block),
    }
}

fn collect_block_ids<'a>(message: &'a Value, kind: &str, member: &str) -> BTreeSet<&'a str> {
    let matching_blocks = content_blocks(message)
        .iter()
        .filter(|block| block["type"] == kind);
    matching_blocks
        .filter_map(|block| block[member].as_str())
        .collect()
}
