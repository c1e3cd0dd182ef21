//! Infers the request for a reply that was saved without it, so that the reply can be judged.

use serde_json::{Value, json};

use crate::protocol::method::METHODS;
use crate::protocol::{Era, jsonrpc, meta};
use crate::transcript::import::envelope::Envelope;

const UNKNOWN_NAME: &str = "not-captured";

/// `None` if the members of the result do not identify a method of the server.
pub(super) fn infer_request(reply: &Envelope<'_>) -> Option<Value> {
    reply.id()?;
    let result = reply.result();
    let has = |member| result.get(member).is_some();
    let list_method = METHODS
        .iter()
        .find(|method| method.list.is_some_and(|list| has(list.items)));
    let (method, mut params) = if has("protocolVersion") {
        let client = json!({"name": UNKNOWN_NAME, "version": "0"});
        let version = &result["protocolVersion"];
        let params = json!({"protocolVersion": version, "capabilities": {}, "clientInfo": client});
        ("initialize", params)
    } else if has("supportedVersions") {
        ("server/discover", json!({}))
    } else if has("content") && !has("role") && !has("action") {
        ("tools/call", json!({"name": UNKNOWN_NAME}))
    } else if has("contents") {
        let uri = result["contents"][0]["uri"].as_str();
        (
            "resources/read",
            json!({"uri": uri.unwrap_or("not-captured:")}),
        )
    } else if has("messages") {
        ("prompts/get", json!({"name": UNKNOWN_NAME}))
    } else {
        (list_method?.name, json!({}))
    };
    if method == "server/discover" || (has("resultType") && method != "initialize") {
        params["_meta"] = meta::build_request_meta(Era::Stateless.newest(), json!({})).into();
    }
    Some(jsonrpc::build_request(reply.raw_id(), method, params))
}
