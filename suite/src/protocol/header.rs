//! MCP's own HTTP headers, and how a stateless request is mirrored into them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::http::Headers;
use super::{Era, Role, json, meta, method};

pub const VERSION: &str = "MCP-Protocol-Version";
pub const SESSION: &str = "Mcp-Session-Id";
pub const METHOD: &str = "Mcp-Method";
pub const NAME: &str = "Mcp-Name";
pub const PARAM_PREFIX: &str = "Mcp-Param-";
pub const LAST_EVENT_ID: &str = "Last-Event-ID";
pub const ANNOTATION: &str = "x-mcp-header";

/// Below this length, even a session id of random letters and digits holds under 72 bits.
pub const MIN_SESSION_ID_LENGTH: usize = 12;

/// A header whose value is derived from the request body.
#[derive(Clone, Debug, PartialEq)]
pub struct Mirror<'a> {
    pub name: String,
    /// `None` if the header must be omitted.
    pub value: Option<&'a Value>,
}

/// A header that does not match the request body.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    pub name: String,
    pub kind: MismatchKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MismatchKind {
    Missing,
    Different,
    /// Invalid Base64, or characters that are illegal in a header value.
    Malformed,
    /// Present, although the body has no value for it.
    Unexpected,
}

/// Encodes `value` in Base64 unless it is already a safe header value.
pub fn encode(value: &str) -> String {
    let is_plain = value.bytes().all(|byte| (0x20..0x7f).contains(&byte)) && value.trim() == value;
    if is_plain && strip_base64_wrapper(value).is_none() {
        return value.to_owned();
    }
    format!("=?base64?{}?=", BASE64_STANDARD.encode(value))
}

/// `None` when the value is malformed.
pub fn decode(value: &str) -> Option<String> {
    match strip_base64_wrapper(value) {
        Some(inner) => String::from_utf8(BASE64_STANDARD.decode(inner).ok()?).ok(),
        None => value
            .bytes()
            .all(|byte| byte == b'\t' || (0x20..0x7f).contains(&byte))
            .then(|| value.to_owned()),
    }
}

/// Returns the headers that a stateless `request` requires. `input_schema` is that of the called
/// tool.
pub fn derive_mirrors<'a>(request: &'a Value, input_schema: Option<&Value>) -> Vec<Mirror<'a>> {
    let params = &request["params"];
    let named_by = request["method"]
        .as_str()
        .and_then(|name| method::find(name, Role::Client, Era::Stateless.newest())?.name_parameter);
    let standard = [
        (VERSION, &params["_meta"][meta::PROTOCOL_VERSION]),
        (METHOD, &request["method"]),
        (
            NAME,
            named_by.map_or(&Value::Null, |member| &params[member]),
        ),
    ];
    let mut mirrors: Vec<_> = standard
        .into_iter()
        .filter(|(_, value)| value.is_string())
        .map(|(name, value)| Mirror {
            name: name.to_owned(),
            value: Some(value),
        })
        .collect();
    for (name, pointer) in input_schema
        .map(find_annotated_parameters)
        .unwrap_or_default()
    {
        let value = params["arguments"]
            .pointer(&pointer)
            .filter(|value| format_scalar(value).is_some());
        mirrors.push(Mirror {
            name: format!("{PARAM_PREFIX}{name}"),
            value,
        });
    }
    mirrors
}

/// Each usable `x-mcp-header` name in a tool's schema, with the JSON Pointer of its argument.
pub fn find_annotated_parameters(schema: &Value) -> Vec<(String, String)> {
    let mut parameters = Vec::new();
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let own_annotation = property[ANNOTATION].as_str().filter(|name| is_token(name));
        let own_annotation = own_annotation.map(|name| (name.to_owned(), String::new()));
        for (name, rest) in own_annotation
            .into_iter()
            .chain(find_annotated_parameters(property))
        {
            parameters.push((name, format!("/{}{rest}", json::escape_pointer_token(key))));
        }
    }
    parameters
}

/// Returns the session `id` without its trailing counter or timestamp, if any.
pub fn strip_session_counter(id: &str) -> &str {
    let stem = id.trim_end_matches(|c: char| c.is_ascii_digit());
    // More than 19 digits exceed any timestamp and are probably random.
    if id.len() - stem.len() > 19 { id } else { stem }
}

/// Whether text is a legal HTTP field name.
pub fn is_token(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte))
}

impl Mirror<'_> {
    /// The value to send.
    pub fn encoded(&self) -> Option<String> {
        Some(encode(&format_scalar(self.value?)?))
    }

    pub fn compare(&self, headers: &Headers) -> Option<Mismatch> {
        let mut sent = headers.all(&self.name).peekable();
        let how = match (self.value, sent.peek()) {
            (None, None) => return None,
            (None, Some(_)) => MismatchKind::Unexpected,
            (Some(_), None) => MismatchKind::Missing,
            (Some(value), Some(_)) => sent.find_map(|text| self.find_mismatch_kind(value, text))?,
        };
        Some(Mismatch {
            name: self.name.clone(),
            kind: how,
        })
    }

    fn find_mismatch_kind(&self, value: &Value, sent: &str) -> Option<MismatchKind> {
        let Some(decoded) = decode(sent) else {
            return Some(MismatchKind::Malformed);
        };
        let equal = match value {
            Value::Number(_) => decoded
                .parse()
                .is_ok_and(|number| json::json_eq(value, &Value::Number(number))),
            // Only names and parameters may be wrapped.
            _ if self.name == VERSION || self.name == METHOD => value == sent,
            _ => format_scalar(value) == Some(decoded),
        };
        (!equal).then_some(MismatchKind::Different)
    }
}

fn strip_base64_wrapper(value: &str) -> Option<&str> {
    value.strip_prefix("=?base64?")?.strip_suffix("?=")
}

fn format_scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Bool(flag) => Some(flag.to_string()),
        Value::Number(number) => {
            Some(json::as_integer(number).map_or_else(|| number.to_string(), |n| n.to_string()))
        }
        _ => None,
    }
}
