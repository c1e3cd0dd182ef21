//! What is legal but unusual in a request. A server that rejects an unusual envelope does so for
//! every method, so it is one cause.

use crate::protocol::jsonrpc::{Id, Kind};
use crate::protocol::{json, meta};
use crate::tracking::TrackedMessage;
use crate::transcript::Expectation;

pub(super) struct EnvelopeEdgeCase {
    pub cause: &'static str,
    /// Completes "a request with …".
    pub description: String,
    /// It is not forbidden, but a receiver is not required to accept it.
    pub is_unspecified: bool,
}

impl EnvelopeEdgeCase {
    pub(super) fn from_call(call: &TrackedMessage) -> Option<Self> {
        Self::from_id(call).or_else(|| Self::from_members(call))
    }

    fn from_id(call: &TrackedMessage) -> Option<Self> {
        let cause = match call.message.id()? {
            Id::Integer(0) => "id 0",
            Id::Integer(..0) => "negative id",
            Id::Text(text) if text.is_empty() => "empty id",
            _ => return None,
        };
        Some(Self {
            cause,
            description: format!("id {}", call.message.raw_id()),
            is_unspecified: false,
        })
    }

    fn from_members(call: &TrackedMessage) -> Option<Self> {
        let name = call.message.unknown_member()?;
        Some(Self {
            cause: "unknown member",
            description: format!(
                "the member {} in its envelope",
                json::format_truncated(&name.into())
            ),
            is_unspecified: true,
        })
    }
}

/// What a vector varied to provoke the check of `expectation`. Completes "a request with …".
pub fn describe_probe(expectation: &Expectation) -> Option<&'static str> {
    Some(
        match (expectation.check.as_str(), expectation.cause.as_str()) {
            ("input/state-integrity", _) => "an altered requestState",
            ("input/state-binding", _) => "the requestState of another tool",
            ("input/asks-again", _) => "none of the requested inputResponses",
            ("input/ignores-extra", _) => "an inputResponses key that was not requested",
            (_, "cursor-on-another-connection") => "a cursor from an earlier connection",
            _ => return None,
        },
    )
}

/// How a valid request differs from the plain request for its method. Completes "the request had …".
pub fn describe_variation(call: &TrackedMessage) -> Option<String> {
    if call.kind() != Kind::Request || !call.is_valid() {
        return None;
    }
    EnvelopeEdgeCase::from_call(call)
        .map(|edge_case| edge_case.description)
        .or_else(|| describe_meta_variation(call))
        .or_else(|| describe_params_variation(call).map(str::to_owned))
        .or_else(|| {
            let id = call.message.raw_id();
            id.is_string()
                .then(|| format!("the string id {}", json::format_truncated(id)))
        })
}

fn describe_meta_variation(call: &TrackedMessage) -> Option<String> {
    const USUAL_KEYS: [&str; 4] = [
        meta::PROTOCOL_VERSION,
        meta::CLIENT_CAPABILITIES,
        meta::CLIENT_INFO,
        meta::PROGRESS_TOKEN,
    ];
    let members = call.message.params()["_meta"].as_object()?;
    if let Some(key) = members
        .keys()
        .find(|key| !USUAL_KEYS.contains(&key.as_str()))
    {
        return Some(format!("the _meta key {}", json::truncate_preview(key)));
    }
    let capabilities = members.get(meta::CLIENT_CAPABILITIES)?.as_object()?;
    if !members.contains_key(meta::CLIENT_INFO) {
        return Some("no clientInfo, which is optional".to_owned());
    }
    let extensions = capabilities.get("extensions")?;
    Some(format!(
        "the client extensions {}",
        json::format_truncated(extensions)
    ))
}

fn describe_params_variation(call: &TrackedMessage) -> Option<&'static str> {
    let has_arguments = call.message.params().get("arguments").is_some();
    (call.message.method() == "tools/call" && !has_arguments)
        .then_some("no arguments member, which is optional")
}
