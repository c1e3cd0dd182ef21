//! What is left of a message that a logger truncated or summarized.

use std::sync::LazyLock;

use regex::bytes::Regex;
use serde_json::Value;

use crate::transcript::import::compile_pattern;

#[derive(Debug, Default)]
pub(super) struct Excerpt {
    pub kind: ExcerptKind,
    /// `null` if unknown.
    pub id: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum ExcerptKind {
    Request,
    Notification,
    Reply,
    #[default]
    Unknown,
}

const ID: &str = r#"(-?\d+|"[^"]*")"#;
/// The scalar members at the start of an object. Anything later may belong to a nested object.
const LEADING_MEMBERS: &str = r#"^\{\s*(?:"(?:jsonrpc|id|method)":\s*(?:-?\d+|"[^"]*"),\s*)*?"#;

static LEADING_ID: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(&format!(r#"{LEADING_MEMBERS}"id":\s*{ID}\s*[,}}]"#)));
static TRAILING_ID: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(&format!(
        r#""id":\s*{ID}(?:,\s*"jsonrpc":\s*"2.0")?\}}(?: \{{ metadata.*)?$"#
    ))
});
static LEADING_KIND: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(&format!(
        r#"{LEADING_MEMBERS}"(method":\s*"notifications/|method|params|result|error)"#
    ))
});

impl Excerpt {
    /// `text` is the start of a message, and may also have its end.
    pub(super) fn parse(text: &[u8]) -> Self {
        let kind = match LEADING_KIND.captures(text).as_ref().map(|found| &found[1]) {
            Some(b"result" | b"error") => ExcerptKind::Reply,
            Some(b"method" | b"params") => ExcerptKind::Request,
            Some(_) => ExcerptKind::Notification,
            None => ExcerptKind::Unknown,
        };
        let id = (LEADING_ID.captures(text))
            .or_else(|| TRAILING_ID.captures(text))
            .and_then(|found| serde_json::from_slice(&found[1]).ok());
        Self {
            kind,
            id: id.unwrap_or_default(),
        }
    }

    pub(super) fn may_be_reply(&self) -> bool {
        matches!(self.kind, ExcerptKind::Reply | ExcerptKind::Unknown)
    }
}
