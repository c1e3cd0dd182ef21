//! Content and result builders, and their adaptation to a revision.

use serde_json::{Value, json};

use super::call::{Call, HandlerResult};
pub(crate) use crate::mock::media::{PNG, WAV, embedded_resource, image};
use crate::protocol::{Revision, Revisions, header};

/// Members of listed items, capabilities and results that older revisions lack.
const NEWER_MEMBERS: [(&str, Revisions); 7] = [
    ("annotations", Revisions::TOOL_ANNOTATIONS),
    ("completions", Revisions::COMPLETIONS_CAPABILITY),
    ("title", Revisions::TITLES),
    ("outputSchema", Revisions::STRUCTURED_CONTENT),
    ("structuredContent", Revisions::STRUCTURED_CONTENT),
    ("icons", Revisions::ICONS),
    ("execution", Revisions::CORE_TASKS),
];

/// Removes the members of `object` that `revision` does not define.
pub(crate) fn adapt_to_revision(mut object: Value, revision: Revision) -> Value {
    let is_newer = |key: &str| {
        let mut newer = NEWER_MEMBERS.iter();
        newer.any(|&(member, revisions)| member == key && !revision.has(revisions))
    };
    if let Some(members) = object.as_object_mut() {
        members.retain(|key, _| !is_newer(key));
    }
    if !revision.is_stateless() {
        let properties = object.pointer_mut("/inputSchema/properties");
        for (_, property) in properties
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            if let Some(keywords) = property.as_object_mut() {
                keywords.shift_remove(header::ANNOTATION);
            }
        }
    }
    object
}

pub(crate) fn text(text: impl Into<String>) -> Value {
    json!({"type": "text", "text": text.into()})
}

pub(crate) fn icons() -> Value {
    let source = format!("data:image/png;base64,{PNG}");
    json!([{"src": source, "mimeType": "image/png", "sizes": ["1x1"]}])
}

/// A tool's result of one text item.
pub(crate) fn text_result(message: impl Into<String>) -> HandlerResult {
    Ok(json!({"content": [text(message)]}))
}

/// A tool's structured result, repeated as text for older clients.
pub(crate) fn structured_result(data: Value) -> HandlerResult {
    Ok(json!({"content": [text(data.to_string())], "structuredContent": data}))
}

/// The result of reading a text resource.
pub(crate) fn text_resource_result(call: &Call, mime_type: &str, text: &str) -> HandlerResult {
    Ok(
        json!({"contents": [{"uri": call.string_param("uri"), "mimeType": mime_type, "text": text}]}),
    )
}

/// A prompt of one user message for each item.
pub(crate) fn prompt_result(items: impl IntoIterator<Item = Value>) -> HandlerResult {
    let message = |content| json!({"role": "user", "content": content});
    Ok(json!({"messages": items.into_iter().map(message).collect::<Value>()}))
}

/// The result of reading a binary resource.
pub(crate) fn image_resource_result(call: &Call) -> HandlerResult {
    Ok(
        json!({"contents": [{"uri": call.string_param("uri"), "mimeType": "image/png", "blob": PNG}]}),
    )
}
