//! The tools that a server lists: their names and their schemas.

use serde_json::Value;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::schema::{PeerSchema, SchemaProblem};
use crate::protocol::{Revision, Revisions, json};
use crate::tracking::{Outcome, TrackedMessage};

checks! {
    INPUT_SCHEMA = Check::server("tools/input-schema", Must, "server/tools#tool", "Gives each tool an inputSchema that is valid in its dialect, describes an object, and whose local $refs resolve.")
        .with_skip_reason("the server lists no tools");
    OUTPUT_SCHEMA = Check::server("tools/output-schema", Must, "server/tools#output-schema", "An outputSchema is valid in its dialect, and its local $refs resolve.")
        .with_revisions(Revisions::STRUCTURED_CONTENT).with_skip_reason("no tool has an outputSchema");
    NAME = Check::server("tools/name-format", Should, "server/tools#tool-names", "Names tools with 1 to 128 ASCII letters, digits, underscores, hyphens and dots.")
        .with_revisions(Revisions::TOOL_NAME_RULES).with_skip_reason("the server lists no tools");
}

const MAX_NAME_LENGTH: usize = 128;
/// If a revision specifies no default dialect, a schema may use any.
const OLDER_DIALECTS: [&str; 2] = [
    "http://json-schema.org/draft-07/schema#",
    "http://json-schema.org/draft-04/schema#",
];

#[derive(Default)]
pub(super) struct ToolDefinitionsRule;

impl Rule for ToolDefinitionsRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some((reply, result)) = outcome
            .reply()
            .zip(outcome.final_result())
            .filter(|_| outcome.method() == "tools/list")
        else {
            return;
        };
        for (index, definition) in json::items(&result["tools"]).iter().enumerate() {
            judge_tool(
                context,
                reply,
                &format!("/result/tools/{index}"),
                definition,
            );
        }
    }
}

/// `definition` is at the JSON Pointer `tool_pointer` in `reply`.
fn judge_tool(
    context: &mut Context<'_>,
    reply: &TrackedMessage,
    tool_pointer: &str,
    definition: &Value,
) {
    let Some(name) = definition["name"].as_str() else {
        return;
    };
    context.judge(
        &NAME,
        find_name_violation(name).map(|finding| finding.at_pointer(format!("{tool_pointer}/name"))),
    );
    let catalog = context.catalog;
    let Some(tool) = catalog
        .find_tool(name)
        .filter(|tool| tool.definition == *definition)
    else {
        return;
    };
    for (check, member, compiled) in [
        (&INPUT_SCHEMA, "inputSchema", tool.input_schema()),
        (&OUTPUT_SCHEMA, "outputSchema", tool.output_schema()),
    ] {
        let problem = find_shape_violation(reply, &format!("{tool_pointer}/{member}"))
            .or_else(|| find_dialect_violation(reply.revision, &definition[member], compiled?));
        if let Some((pointer, problem)) = problem {
            let pointer = format!("/{member}{pointer}");
            let message = format!(
                "{}: {}: {problem}",
                json::truncate_preview(name),
                json::format_path(&pointer)
            );
            context.report(
                Finding::new(check, name, message).at_pointer(format!("{tool_pointer}{pointer}")),
            );
        } else if matches!(compiled, Some(Ok(_))) {
            context.pass(check);
        }
    }
}

fn find_name_violation(name: &str) -> Option<Finding> {
    let problem = match name
        .chars()
        .find(|c| !c.is_ascii_alphanumeric() && !"_-.".contains(*c))
    {
        Some(character) => format!("has the character {character:?}"),
        None if name.is_empty() || name.len() > MAX_NAME_LENGTH => {
            format!("has {} characters", name.len())
        }
        None => return None,
    };
    Some(
        Finding::new(
            &NAME,
            name,
            format!(
                "the tool name {} {problem}",
                json::format_truncated(&name.into())
            ),
        )
        .with_expected("1 to 128 of A-Z a-z 0-9 _ - ."),
    )
}

/// Returns the first violation of the protocol schema under `pointer_prefix`: a relative JSON
/// Pointer and the problem.
fn find_shape_violation(reply: &TrackedMessage, pointer_prefix: &str) -> Option<(String, String)> {
    reply.violations().iter().find_map(|violation| {
        let pointer = violation.pointer.strip_prefix(pointer_prefix)?;
        Some((pointer.to_owned(), violation.message.clone()))
    })
}

fn find_dialect_violation(
    revision: Revision,
    schema: &Value,
    compiled: &Result<PeerSchema, SchemaProblem>,
) -> Option<(String, String)> {
    let (SchemaProblem::Invalid(violation) | SchemaProblem::DanglingRef(violation)) =
        compiled.as_ref().err()?
    else {
        return None;
    };
    if !revision.has(Revisions::DEFAULT_DIALECT) && schema.get("$schema").is_none() {
        let mut older = schema.clone();
        for dialect in OLDER_DIALECTS {
            older["$schema"] = dialect.into();
            PeerSchema::compile(&older).err()?;
        }
    }
    Some((violation.pointer.clone(), violation.message.clone()))
}
