//! `x-mcp-header` in tool definitions.

use serde_json::Value;

use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Level, Rule};
use crate::protocol::header::{self, ANNOTATION};
use crate::protocol::{Revisions, Transport, annotation, json};
use crate::tracking::Outcome;

const SKIP_NO_ANNOTATION: &str = "no tool has an x-mcp-header parameter";
const SENSITIVE_NAMES: [&str; 11] = [
    "accesstoken",
    "apikey",
    "apitoken",
    "authorization",
    "authtoken",
    "creditcard",
    "passphrase",
    "password",
    "privatekey",
    "refreshtoken",
    "secret",
];

checks! {
    VALID = Check::server("http/annotation-valid", Level::Must, "basic/transports/streamable-http#schema-extension", "Gives x-mcp-header a unique token, on a string, integer or boolean reached through properties alone.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason(SKIP_NO_ANNOTATION);
    SECRET = Check::server("http/annotation-secret", Level::Should, "server/tools#x-mcp-header", "Does not have passwords, keys or tokens mirrored into headers.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason(SKIP_NO_ANNOTATION);
}

#[derive(Default)]
pub(crate) struct AnnotationsRule;

impl Rule for AnnotationsRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let is_listing = outcome.method() == "tools/list" && context.revision.is_stateless();
        let Some(result) = outcome.result().filter(|_| is_listing) else {
            return;
        };
        for (index, tool) in json::items(&result["tools"]).iter().enumerate() {
            judge_tool(context, tool, index);
        }
    }
}

fn judge_tool(context: &mut Context<'_>, tool: &Value, index: usize) {
    let schema = &tool["inputSchema"];
    let build_finding = |check, pointer: &str, problem: &str| {
        let name = json::truncate_preview(tool["name"].as_str().unwrap_or_default());
        let message = format!("in {name}, an {ANNOTATION} {problem}");
        Finding::new(check, name, message)
            .at_pointer(format!("/result/tools/{index}/inputSchema{pointer}"))
    };
    // Only clients over HTTP have to drop such a tool.
    let is_ignored = context.connection.transport() == Transport::Stdio;
    for problem in annotation::find_problems(schema) {
        context.report(build_finding(&VALID, &problem.pointer, problem.reason).warn_if(is_ignored));
    }
    for (_, argument) in header::find_annotated_parameters(schema) {
        context.pass(&VALID);
        let pointer = argument.replace('/', "/properties/");
        let normalized_name = argument.replace(['_', '-'], "").to_lowercase();
        let is_password = schema
            .pointer(&format!("{pointer}/format"))
            .is_some_and(|format| format == "password");
        let is_secret = is_password
            || SENSITIVE_NAMES
                .iter()
                .any(|suffix| normalized_name.ends_with(suffix));
        if schema.pointer(&pointer).is_some_and(has_unsafe_integer) {
            context.report(
                build_finding(&VALID, &pointer, "is on an integer beyond 2^53").warn_if(is_ignored),
            );
        }
        let problem = "shows what looks like a secret to every intermediary";
        context.judge(
            &SECRET,
            is_secret.then(|| build_finding(&SECRET, &pointer, problem)),
        );
    }
}

/// Ignores `maximum`, because schema generators write the bounds of a 64-bit type there.
fn has_unsafe_integer(property: &Value) -> bool {
    let mut literals = json::items(&property["enum"])
        .iter()
        .chain([&property["const"], &property["default"]]);
    literals.any(|value| {
        value
            .as_f64()
            .is_some_and(|number| number.abs() >= 2_f64.powi(53))
    })
}
