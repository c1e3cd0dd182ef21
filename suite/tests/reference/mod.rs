//! Tests the reference server at the wire level, independently of the judge.

mod http;
mod official;
mod stdio;

use mcp_proctor::internal::protocol::{Revision, jsonrpc, meta};
use serde_json::{Value, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_mcp-proctor");

fn build_initialize(revision: Revision) -> Value {
    let params = json!({
        "protocolVersion": revision,
        "capabilities": {"elicitation": {}},
        "clientInfo": meta::implementation_info(),
    });
    jsonrpc::build_request("init", "initialize", params)
}

fn build_initialized() -> Value {
    jsonrpc::build_notification("notifications/initialized", Value::Null)
}

fn build_tool_call(id: i64, tool: &str, arguments: Value) -> Value {
    jsonrpc::build_request(
        id,
        "tools/call",
        json!({"name": tool, "arguments": arguments}),
    )
}

/// Converts `request` to 2026-07-28, from a client that supports form elicitation.
fn to_stateless(mut request: Value) -> Value {
    request["params"]["_meta"] =
        meta::build_request_meta(Revision::Jul2026, json!({"elicitation": {}})).into();
    request
}
