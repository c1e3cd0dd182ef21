//! `json::parse` agrees with `serde_json`, and `json::locate` returns a valid range for parsed
//! text.

#![no_main]

use mcp_proctor::internal::protocol::json::{self, Ambiguity};
use mcp_proctor::internal::protocol::jsonrpc::Frame;
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    match (json::parse(bytes), serde_json::from_slice::<Value>(bytes)) {
        (Ok(actual), Ok(expected)) => assert_eq!(actual.value, expected),
        (Ok(actual), Err(_)) => assert_eq!(actual.ambiguity, Some(Ambiguity::Unreadable)),
        (Err(_), expected) => assert!(expected.is_err()),
    }
    if let (Frame::Single(message), Ok(text)) = (Frame::parse(bytes), str::from_utf8(bytes)) {
        let pointer = message
            .defect
            .map_or("/params/0/a", |defect| defect.describe().1);
        let span = json::locate(text, pointer).expect("it is JSON");
        assert!(text.get(span).is_some());
    }
});
