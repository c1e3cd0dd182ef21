//! The `_meta` member: its reserved keys and its key syntax.

use serde_json::{Map, Value};

use super::Revision;

pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
pub const PROGRESS_TOKEN: &str = "progressToken";

/// Least severe first.
pub const LOG_LEVELS: [&str; 8] = [
    "debug",
    "info",
    "notice",
    "warning",
    "error",
    "critical",
    "alert",
    "emergency",
];

/// Returns the index of `level` in [`LOG_LEVELS`].
pub fn severity_index(level: &str) -> Option<usize> {
    LOG_LEVELS.iter().position(|known| *known == level)
}

/// Returns the `Implementation` object that identifies mcp-proctor to a target.
pub fn implementation_info() -> Value {
    serde_json::json!({"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION")})
}

/// Builds the `_meta` members that a stateless request carries instead of a handshake.
pub fn build_request_meta(revision: Revision, capabilities: Value) -> Map<String, Value> {
    Map::from_iter([
        (PROTOCOL_VERSION.to_owned(), revision.date().into()),
        (CLIENT_CAPABILITIES.to_owned(), capabilities),
        (CLIENT_INFO.to_owned(), implementation_info()),
    ])
}

/// Returns the reason why `key` is not a valid `_meta` key, or `None` if it is valid.
pub fn find_key_problem(key: &str) -> Option<&'static str> {
    let (prefix, name) = match key.split_once('/') {
        Some((prefix, name)) => (Some(prefix), name),
        None => (None, key),
    };
    let is_label = |label: &str| {
        label.starts_with(|c: char| c.is_ascii_alphabetic()) && is_alphanumeric_name(label, "-")
    };
    if prefix.is_some_and(|prefix| !prefix.split('.').all(is_label)) {
        return Some("its prefix is not dot-separated labels that each start with a letter");
    }
    if !name.is_empty() && !is_alphanumeric_name(name, "-_.") {
        return Some("its name is not letters and digits with only '-', '_' or '.' between them");
    }
    None
}

/// Whether the prefix of `key` is a domain name that is not reversed, like `example.com/`.
pub fn has_forward_domain(key: &str) -> bool {
    let is_top_level = |label: &str| ["com", "org", "net", "io"].contains(&label);
    let prefix = key.split_once('/').map_or("", |(prefix, _)| prefix);
    let first = prefix.split('.').next().unwrap_or_default();
    // A two-letter label may be a country code; `dev` and `app` are also top-level domains.
    let may_be_reversed =
        first.len() <= 2 || is_top_level(first) || ["dev", "app"].contains(&first);
    !may_be_reversed && prefix.rsplit('.').next().is_some_and(is_top_level)
}

/// For the three keys of W3C trace context, whether the value has the key's format.
pub fn is_valid_trace_context(key: &str, value: &Value) -> Option<bool> {
    let is_hex = |text: &str, length| {
        text.len() == length
            && text
                .bytes()
                .all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
    };
    let is_id = |text: &str, length| is_hex(text, length) && text.contains(|digit| digit != '0');
    let is_pair = |member: &str| {
        member
            .split_once('=')
            .is_some_and(|(name, _)| super::header::is_token(&name.trim().replace(['@', '/'], "")))
    };
    match key {
        "traceparent" => {
            Some(
                value
                    .as_str()
                    .is_some_and(|text| match text.split('-').collect::<Vec<_>>()[..] {
                        [version, trace, parent, flags, ref more @ ..] => {
                            is_hex(version, 2)
                                && version != "ff"
                                && is_id(trace, 32)
                                && is_id(parent, 16)
                                && is_hex(flags, 2)
                                && (more.is_empty() || version != "00")
                        }
                        _ => false,
                    }),
            )
        }
        "tracestate" | "baggage" => Some(value.as_str().is_some_and(|text| {
            text.split(',')
                .all(|member| member.trim().is_empty() || is_pair(member))
        })),
        _ => None,
    }
}

fn is_alphanumeric_name(text: &str, separators: &str) -> bool {
    let alphanumeric = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(alphanumeric)
        && text.ends_with(alphanumeric)
        && text
            .chars()
            .all(|c| alphanumeric(c) || separators.contains(c))
}
