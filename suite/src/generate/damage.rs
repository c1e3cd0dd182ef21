//! Damage to a message's envelope, to its bytes and to its HTTP headers.

use serde_json::{Value, json};

use crate::protocol::{Payload, header};
use crate::schema_gen::Choices;
use crate::schema_gen::{self, text};

const ENVELOPE_MEMBERS: [&str; 6] = ["id", "method", "params", "jsonrpc", "result", "error"];

/// JSON text that `serde_json` would not produce. The first seven tokens are valid JSON; the rest
/// are not.
const UNUSUAL_TOKENS: [&[u8]; 16] = [
    b"1e400",
    b"-0",
    b"1E+2",
    b"123456789012345678901234567890",
    br#""\ud800""#,
    br#""\u0000""#,
    br#"{"a":1,"a":2}"#,
    b"NaN",
    b"Infinity",
    b"01",
    b"'a'",
    b"[1,]",
    br#""\x""#,
    b"\"\xff\xfe\"",
    b"\"\xc0\xaf\"",
    b"\"\x01\"",
];

const HEADERS: [&str; 8] = [
    "Accept",
    "Content-Type",
    header::VERSION,
    header::METHOD,
    header::NAME,
    header::SESSION,
    header::LAST_EVENT_ID,
    "Origin",
];

const HEADER_VALUES: [&str; 14] = [
    "",
    "*/*",
    "application/json",
    "text/event-stream",
    "text/plain",
    "application/json; charset=utf-8",
    "1999-01-01",
    "2025-03-26",
    "null",
    "ping",
    "=?base64?!?=",
    "=?base64?/w==?=",
    "http://other.invalid",
    "a, b;q=\"",
];

/// Returns `message` as valid JSON with an invalid or unusual envelope.
pub fn envelope(mut message: Value, choices: &mut Choices) -> Value {
    let member = choices.one_of(ENVELOPE_MEMBERS);
    let Some(members) = message.as_object_mut() else {
        return message;
    };
    match choices.below(8) {
        0 | 1 => drop(members.shift_remove(member)),
        2..=4 => drop(members.insert(member.to_owned(), generate_mistyped_value(choices))),
        5 => drop(members.insert(
            text::generate_string(choices),
            schema_gen::generate_arbitrary_value(choices),
        )),
        6 => return vec![message; choices.below(2)].into(),
        _ => return generate_mistyped_value(choices),
    }
    message
}

/// Returns the damaged serialization of `message`. It has no line feed, so it stays one line on
/// stdio.
pub fn bytes(message: &Value, choices: &mut Choices) -> Payload {
    let mut bytes = Payload::from(message).0;
    let offset = choices.below(bytes.len());
    match choices.below(8) {
        0 => bytes.truncate(offset),
        1 | 2 => bytes = with_raw_member(&bytes, choices.one_of(UNUSUAL_TOKENS)),
        3 => {
            let depth = choices.one_of([100, 200, 1100, 5000]);
            bytes = with_raw_member(&bytes, &[b"[".repeat(depth), b"]".repeat(depth)].concat());
        }
        4 => bytes[offset] = choices.below(256) as u8,
        5 => drop(bytes.remove(offset)),
        6 => bytes = [choices.one_of([" \t", "\0", "x"]).as_bytes(), &bytes].concat(),
        _ => bytes.extend(choices.one_of(["\r", " ", "}", "{}", ",", "\0"]).as_bytes()),
    }
    bytes.retain(|&byte| byte != b'\n');
    bytes.into()
}

/// Returns a header name and its replacement value. `None` omits the header.
pub fn header(choices: &mut Choices) -> (&'static str, Option<String>) {
    let name = choices.one_of(HEADERS);
    let value = match choices.below(6) {
        0 => None,
        1 => Some(header::encode(
            &text::generate_string(choices)
                .chars()
                .take(500)
                .collect::<String>(),
        )),
        _ => Some(choices.one_of(HEADER_VALUES).to_owned()),
    };
    (name, value)
}

/// Yields each of `HEADERS` omitted, then with each of `HEADER_VALUES`.
pub fn header_edges() -> impl Iterator<Item = (&'static str, Option<String>)> {
    let values = [None].into_iter().chain(HEADER_VALUES.map(Some));
    values.flat_map(|value| HEADERS.map(|name| (name, value.map(str::to_owned))))
}

/// A small value of any type.
fn generate_mistyped_value(choices: &mut Choices) -> Value {
    match choices.below(10) {
        0 => Value::Null,
        1 => json!([]),
        2 => json!({}),
        3 => json!(true),
        4 => json!(1.5),
        5 => json!(2),
        6 => json!(""),
        7 => json!("1.0"),
        8 => json!([1, "a"]),
        _ => schema_gen::generate_arbitrary_value(choices),
    }
}

/// Adds a member to the object that closes first, which is the innermost.
fn with_raw_member(bytes: &[u8], token: &[u8]) -> Vec<u8> {
    let closing_brace_count = bytes.iter().rev().take_while(|&&byte| byte == b'}').count();
    let (head, tail) = bytes.split_at(bytes.len() - closing_brace_count);
    let comma: &[u8] = if head.ends_with(b"{") { b"" } else { b"," };
    [head, comma, b"\"odd\":", token, tail].concat()
}
