//! For SDK authors: a structure-aware target. rmcp deserializes every message that it serializes.

#![no_main]

use mcp_proctor::generate::messages::ClientMessage;
use rmcp::model::ClientJsonRpcMessage;

libfuzzer_sys::fuzz_target!(|message: ClientMessage| {
    if let Ok(parsed) = serde_json::from_value::<ClientJsonRpcMessage>(message.0) {
        let serialized = serde_json::to_string(&parsed).unwrap();
        serde_json::from_str::<ClientJsonRpcMessage>(&serialized).unwrap();
    }
});
