//! Handlers for server requests. They use fixed values, without a user or a model.

use serde_json::{Map, Value, json};

use crate::protocol::schema::{self, PeerSchema};
use crate::protocol::{Revision, Revisions, code, json, method, sampling};

/// A result, or an error's code and message.
pub(super) type HandlerResult = Result<Value, (i64, &'static str)>;

pub(super) fn build_capabilities(revision: Revision) -> Value {
    let mut declared = json!({"roots": {}, "sampling": {}});
    if revision.has(Revisions::ELICITATION) {
        declared["elicitation"] = json!({});
    }
    if revision.has(Revisions::SAMPLING_TOOLS) {
        declared["sampling"]["tools"] = json!({});
    }
    if revision.has(Revisions::CORE_TASKS) {
        let requests = json!({"elicitation": {"create": {}}, "sampling": {"createMessage": {}}});
        declared["tasks"] = json!({"list": {}, "cancel": {}, "requests": requests});
    }
    // URL mode in one era only, so that both using it and refusing it are exercised.
    if revision.is_stateless() {
        declared["elicitation"] = json!({"form": {}, "url": {}});
        declared["extensions"] = json!({"io.modelcontextprotocol/tasks": {}});
    }
    declared
}

pub(super) fn handle_request(request: &Value, revision: Revision) -> HandlerResult {
    let params = &request["params"];
    match request["method"].as_str() {
        Some("ping") => Ok(json!({})),
        Some("roots/list") => Ok(json!({"roots": [{"uri": "file:///project", "name": "Project"}]})),
        Some("sampling/createMessage") => handle_sampling(params, revision),
        Some("elicitation/create") if revision.has(Revisions::ELICITATION) => {
            handle_elicitation(params, revision)
        }
        _ => Err((code::METHOD_NOT_FOUND, "Method not found")),
    }
}

/// Builds the minimal object for a flat `schema`: each default, plus an example value for every
/// other required property.
pub(super) fn build_minimal_object(schema: &Value) -> Value {
    let required = json::items(&schema["required"]);
    let properties = schema["properties"].as_object().into_iter().flatten();
    let filled = properties.filter_map(|(name, property)| {
        let value = match property.get("default") {
            Some(default) => default.clone(),
            None if required.iter().any(|required_name| required_name == name) => {
                build_example_value(property)
            }
            None => return None,
        };
        Some((name.clone(), value))
    });
    filled.collect::<Map<_, _>>().into()
}

fn build_example_value(property: &Value) -> Value {
    let candidate_pointers = ["/enum/0", "/oneOf/0/const", "/minimum"];
    if let Some(value) = candidate_pointers
        .iter()
        .find_map(|pointer| property.pointer(pointer))
    {
        return value.clone();
    }
    match property["type"].as_str() {
        Some("integer" | "number") => json!(1),
        Some("boolean") => json!(true),
        Some("array") => json!([]),
        Some("object") => build_minimal_object(property),
        _ => json!("example"),
    }
}

fn handle_elicitation(params: &Value, revision: Revision) -> HandlerResult {
    let supports_url_mode =
        method::has_capability(&build_capabilities(revision), "/elicitation/url");
    match params["mode"].as_str() {
        None | Some("form") => Ok(build_form_result(&params["requestedSchema"])),
        // No user is present to consent to opening the URL.
        Some("url") if supports_url_mode => Ok(json!({"action": "decline"})),
        Some(_) => Err((code::INVALID_PARAMS, "Unsupported elicitation mode")),
    }
}

/// Returns `cancel` if the example values do not satisfy `schema`.
fn build_form_result(schema: &Value) -> Value {
    let content = build_minimal_object(schema);
    match PeerSchema::compile(schema).is_ok_and(|form| form.is_valid(&content)) {
        true => json!({"action": "accept", "content": content}),
        false => json!({"action": "cancel"}),
    }
}

fn handle_sampling(params: &Value, revision: Revision) -> HandlerResult {
    if !schema::validate_params(revision, "sampling/createMessage", Some(params)).is_empty() {
        return Err((code::INVALID_PARAMS, "Malformed sampling request"));
    }
    if let Some(problem) = sampling::find_tool_result_problem(params) {
        return Err((code::INVALID_PARAMS, problem));
    }
    let tool = &params["tools"][0];
    let (content, stop_reason) = if params["toolChoice"]["mode"] == "required" && tool.is_object() {
        let input = build_minimal_object(&tool["inputSchema"]);
        let call = json!({"type": "tool_use", "id": "use-1", "name": tool["name"], "input": input});
        (call, "toolUse")
    } else {
        (json!({"type": "text", "text": "Noted."}), "endTurn")
    };
    Ok(json!({"role": "assistant", "content": content, "model": "none", "stopReason": stop_reason}))
}
