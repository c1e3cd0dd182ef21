//! Roots, sampling and elicitation, requested either by a server request or inside a result.

use serde_json::Value;

use super::responses::{judge_declared_capability, shows_feature_support};
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::method::{allows_elicitation, has_capability};
use crate::protocol::schema::PeerSchema;
use crate::protocol::{Revision, Revisions, code, json, sampling};
use crate::tracking::Outcome;

const HANDSHAKE_MODES: Revisions = Revisions::only(Revision::Nov2025);

checks! {
    ROOTS = Check::client("client/roots", Must, "client/roots#root", "Each root is a file:// URI with no .. in its path.")
        .with_skip_reason("the client gave no root");
    TOOL_CHOICE = Check::client("client/tool-choice", Must, "client/sampling#tool-choice-modes", "A sampling result uses a tool, or none, as toolChoice says.")
        .with_revisions(Revisions::SAMPLING_TOOLS)
        .with_skip_reason("the client did not sample with tools");
    TOOL_RESULTS = Check::client("client/sampling-tool-results", Should, "client/sampling#error-handling", "Refuses with -32602 to sample when tool results are missing or mixed with other content.")
        .with_revisions(HANDSHAKE_MODES)
        .with_skip_reason("the client does not declare sampling.tools");
    ELICITATION_CONTENT = Check::client("client/elicitation-content", Should, "client/elicitation#response-actions", "An accepted form fits the requested schema, and no other answer has content.")
        .with_revisions(Revisions::ELICITATION)
        .with_skip_reason("the client answered no elicitation");
    ELICITATION_MODE = Check::client("client/elicitation-mode", Must, "client/elicitation#elicitation-requests", "Takes a request without a mode for a form, and refuses a mode that it did not declare with -32602.")
        .with_revisions(Revisions::since(Revision::Nov2025))
        .with_skip_reason("the client answered no elicitation");
}

/// The outcomes of the last form elicitation with a `mode` and of the last without one.
#[derive(Default)]
pub(super) struct InputsRule {
    with_mode: Option<Outcome>,
    without_mode: Option<Outcome>,
}

impl Rule for InputsRule {
    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some(reply) = outcome
            .reply()
            .filter(|reply| outcome.was_valid() && reply.is_valid())
        else {
            return;
        };
        let request = &outcome.call.message.value;
        let declared = &context.connection.client_capabilities;
        let require_invalid_params = |check, cause, description: &str| {
            let finding = Finding::new(
                check,
                cause,
                format!(
                    "expected error -32602 for {description}, got {}",
                    outcome.describe()
                ),
            );
            (outcome.error_code() != Some(code::INVALID_PARAMS)).then_some(finding)
        };
        if outcome.method() == "elicitation/create" && declared.is_object() {
            if !is_request_allowed(declared, request) {
                return context.judge(
                    &ELICITATION_MODE,
                    require_invalid_params(
                        &ELICITATION_MODE,
                        "undeclared",
                        "a mode that it did not declare",
                    ),
                );
            }
            if outcome.error_code() == Some(code::METHOD_NOT_FOUND) {
                return context.report(Finding::new(
                    &ELICITATION_MODE,
                    "no-mode",
                    "declares this mode of elicitation, but answers it with -32601",
                ));
            }
            self.compare_forms(context, outcome);
        }
        if let Some(problem) = sampling::find_tool_result_problem(&request["params"]) {
            // The user may have rejected the request (code -1) before it was validated.
            if has_capability(declared, "/sampling/tools") && outcome.error_code() != Some(-1) {
                context.judge(
                    &TOOL_RESULTS,
                    require_invalid_params(
                        &TOOL_RESULTS,
                        "accepted",
                        &format!("messages in which {problem}"),
                    ),
                );
            }
        } else if let Some(result) = reply.result() {
            judge_input(context, declared, request, result, "/result");
        }
    }
}

impl InputsRule {
    fn compare_forms(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        match outcome.call.message.params()["mode"].as_str() {
            None => self.without_mode = Some(outcome.clone()),
            Some("form") => self.with_mode = Some(outcome.clone()),
            Some(_) => return,
        }
        let Some((explicit, implicit)) = self.with_mode.as_ref().zip(self.without_mode.as_ref())
        else {
            return;
        };
        let schema = |outcome: &Outcome| outcome.call.message.params()["requestedSchema"].clone();
        if explicit.result().is_some()
            && implicit.error_code().is_some()
            && schema(explicit) == schema(implicit)
        {
            let message = format!(
                "answered a form with {} when it did not name its mode",
                implicit.describe()
            );
            context.report(
                Finding::new(&ELICITATION_MODE, "default", message)
                    .with_evidence([&implicit.call.event]),
            );
        }
    }
}

/// Whether a client's capabilities cover a request from the server, or an input request.
pub fn is_request_allowed(capabilities: &Value, request: &Value) -> bool {
    let params = &request["params"];
    match request["method"].as_str() {
        Some("elicitation/create") => {
            allows_elicitation(capabilities, params["mode"].as_str().unwrap_or("form"))
        }
        Some("sampling/createMessage") if params["tools"].is_array() => {
            has_capability(capabilities, "/sampling/tools")
        }
        Some("sampling/createMessage") => has_capability(capabilities, "/sampling"),
        Some("roots/list") => has_capability(capabilities, "/roots"),
        Some(name @ ("tasks/list" | "tasks/cancel")) => {
            has_capability(capabilities, &format!("/{name}"))
        }
        _ => true,
    }
}

/// Judges the client's `result` for `request`. `result_pointer` is its JSON Pointer in the current
/// message.
pub(super) fn judge_input(
    context: &mut Context<'_>,
    declared: &Value,
    request: &Value,
    result: &Value,
    result_pointer: &str,
) {
    let params = &request["params"];
    // A client without tools may sample as if none were offered.
    let ignores_tools = params["tools"].is_array() && !uses_tool(result);
    if declared.is_object()
        && request["method"] != "ping"
        && shows_feature_support(result)
        && !ignores_tools
    {
        judge_declared_capability(context, declared, request);
    }
    match request["method"].as_str() {
        Some("roots/list") => {
            for (index, root) in json::items(&result["roots"]).iter().enumerate() {
                let finding = root["uri"].as_str().and_then(find_root_violation);
                context.judge(
                    &ROOTS,
                    finding.map(|finding| {
                        finding.at_pointer(format!("{result_pointer}/roots/{index}/uri"))
                    }),
                );
            }
        }
        Some("sampling/createMessage") => {
            judge_tool_choice(context, params, result, result_pointer)
        }
        Some("elicitation/create") => {
            if params.get("mode").is_none() {
                context.pass(&ELICITATION_MODE);
            }
            let finding =
                find_content_violation(params, result).map(|(cause, message, pointer)| {
                    Finding::new(&ELICITATION_CONTENT, cause, message)
                        .at_pointer(format!("{result_pointer}/content{pointer}"))
                });
            context.judge(&ELICITATION_CONTENT, finding);
        }
        _ => {}
    }
}

fn find_root_violation(uri: &str) -> Option<Finding> {
    let uri = uri.to_ascii_lowercase();
    if !uri.starts_with("file://") {
        return Some(Finding::new(
            &ROOTS,
            "scheme",
            "a root is not a file:// URI",
        ));
    }
    let has_traversal = uri
        .replace("%2e", ".")
        .split('/')
        .any(|segment| segment == "..");
    has_traversal
        .then(|| Finding::new(&ROOTS, "traversal", "a root's path has .. in it").into_warning())
}

fn uses_tool(result: &Value) -> bool {
    sampling::content_blocks(result)
        .iter()
        .any(|block| block["type"] == "tool_use")
}

fn judge_tool_choice(
    context: &mut Context<'_>,
    params: &Value,
    result: &Value,
    result_pointer: &str,
) {
    let uses_tool = uses_tool(result);
    let (mode, problem) = match params["toolChoice"]["mode"].as_str() {
        // A model that ran out of tokens has not completed.
        Some(mode @ "required") if result["stopReason"] != "maxTokens" => {
            (mode, (!uses_tool).then_some("uses no tool"))
        }
        Some(mode @ "none") => (mode, uses_tool.then_some("uses a tool")),
        _ => return,
    };
    let finding = problem.map(|description| {
        Finding::new(
            &TOOL_CHOICE,
            mode,
            format!("toolChoice is {mode}, but the result {description}"),
        )
        .at_pointer(format!("{result_pointer}/content"))
    });
    context.judge(&TOOL_CHOICE, finding);
}

/// Returns a cause, a message and a JSON Pointer into the content.
fn find_content_violation(
    params: &Value,
    result: &Value,
) -> Option<(&'static str, String, String)> {
    let empty_object = Value::Object(serde_json::Map::new());
    let content = result
        .get("content")
        .filter(|content| !content.is_null())
        .unwrap_or(&empty_object);
    if result["action"] != "accept" || params["mode"] == "url" {
        return (*content != empty_object).then(|| {
            (
                "unwanted",
                "only an accepted form has content".to_owned(),
                String::new(),
            )
        });
    }
    let violation = PeerSchema::compile(&params["requestedSchema"])
        .ok()?
        .violations(content)
        .into_iter()
        .next()?;
    Some((
        "invalid",
        format!("the form's content breaks the requested schema: {violation}"),
        violation.pointer,
    ))
}
