//! The final result of a tool call, whether it is the response or the result of a task.

use serde_json::Value;

use crate::judge::Level::{Must, Should};
use crate::judge::{Check, Context, Finding};
use crate::protocol::schema::Violation;
use crate::protocol::{Revisions, json};
use crate::tracking::{Defect, TrackedMessage};

pub const SKIP_NO_CALLABLE_TOOL: &str = "no tool may be called: name one with --allow-tool";

// Registered in `server::tool_calls::CHECKS`.
pub static VALIDATES: Check = Check::server(
    "tools/validates-arguments",
    Must,
    "server/tools#security-considerations",
    "Does not report success for arguments that break the tool's inputSchema.",
)
.with_skip_reason(SKIP_NO_CALLABLE_TOOL);
pub static STRUCTURED: Check = Check::server(
    "tools/structured-content",
    Must,
    "server/tools#output-schema",
    "A tool with an outputSchema returns structuredContent that fits it.",
)
.with_revisions(Revisions::STRUCTURED_CONTENT)
.with_skip_reason("no tool with an outputSchema was called successfully");
pub static STRUCTURED_AS_TEXT: Check = Check::server(
    "tools/structured-as-text",
    Should,
    "server/tools#structured-content",
    "Structured content comes with a text block, for clients that read only those.",
)
.with_revisions(Revisions::STRUCTURED_CONTENT)
.with_skip_reason("no tool returned structuredContent");

/// Judges the final `result` of `call`, unless it has `isError`. `result_pointer` is its JSON
/// Pointer.
pub fn judge_success(
    context: &mut Context<'_>,
    call: &TrackedMessage,
    result: &Value,
    result_pointer: &str,
) {
    let Some(name) = call.subject().filter(|_| !is_error(result)) else {
        return;
    };
    judge_structure(context, name, result, result_pointer);
    if let Some(Defect::BadArguments {
        violation,
        coercible,
    }) = call.sole_defect()
    {
        let message = format!(
            "{} reported success for invalid arguments ({})",
            json::truncate_preview(name),
            describe_violation(violation)
        );
        let finding = Finding::new(
            &VALIDATES,
            if *coercible { "lenient" } else { name },
            message,
        )
        .with_expected("a result with isError: true");
        context.report(finding.at_pointer(result_pointer).warn_if(*coercible));
    }
}

fn judge_structure(context: &mut Context<'_>, name: &str, result: &Value, result_pointer: &str) {
    let (tool, structured) = (
        json::truncate_preview(name),
        result.get("structuredContent"),
    );
    if let Some(blocks) = result["content"]
        .as_array()
        .filter(|_| structured.is_some())
    {
        // The specification's own example has a summary instead of the JSON, so any text block is
        // accepted.
        let finding = blocks.iter().all(|block| block["type"] != "text").then(|| {
            let message = format!("{tool} returned structuredContent with no text block");
            Finding::new(&STRUCTURED_AS_TEXT, name, message)
                .at_pointer(format!("{result_pointer}/content"))
        });
        context.judge(&STRUCTURED_AS_TEXT, finding);
    }
    let Some(Ok(schema)) = context
        .catalog
        .find_tool(name)
        .and_then(|tool| tool.output_schema())
    else {
        return;
    };
    let Some(structured) = structured else {
        let message = format!("{tool} has an outputSchema, but returned no structuredContent");
        return context.report(Finding::new(&STRUCTURED, name, message).at_pointer(result_pointer));
    };
    if let Some(violations) = schema.check(structured) {
        let finding = violations.first().map(|violation| {
            let pointer = format!("{result_pointer}/structuredContent{}", violation.pointer);
            let message = format!(
                "{tool} broke its outputSchema: {}: {}",
                json::format_path(&pointer),
                violation.message
            );
            Finding::new(&STRUCTURED, name, message).at_pointer(pointer)
        });
        context.judge(&STRUCTURED, finding);
    }
}

pub fn is_error(result: &Value) -> bool {
    json::member(result, "isError") == true
}

pub fn describe_violation(violation: &Violation) -> String {
    let path = json::format_path(&format!("/arguments{}", violation.pointer));
    format!("{path}: {}", violation.message)
}
