//! Header encoding round-trips any text, and decoding accepts any input without panicking.

#![no_main]

use mcp_proctor::internal::protocol::header;
use mcp_proctor::internal::protocol::http::{Headers, JSON};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let encoded = header::encode(text);
    assert!(encoded.bytes().all(|byte| (0x20..0x7f).contains(&byte)));
    assert_eq!(encoded.trim(), encoded);
    assert_eq!(header::decode(&encoded).as_deref(), Some(text));
    if let Some(decoded) = header::decode(text) {
        assert_eq!(header::decode(&header::encode(&decoded)), Some(decoded));
    }
    let headers = Headers::from_iter([("Accept", text), ("Content-Type", text)]);
    assert!(!headers.is_type(JSON) || headers.accepts(JSON));
});
