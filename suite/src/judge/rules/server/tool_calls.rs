//! Tool calls: protocol errors versus `isError` results. Successful results are judged in
//! [`crate::judge::rules::common::tool_results`].

use foldhash::HashMap;
use serde_json::Value;

use super::fixtures::allows_protocol_error;
use crate::judge::Level::Should;
use crate::judge::rules::common::rejection::find_error_mismatch;
use crate::judge::rules::common::tool_results::{
    SKIP_NO_CALLABLE_TOOL, STRUCTURED, STRUCTURED_AS_TEXT, VALIDATES, describe_violation, is_error,
    judge_success,
};
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::schema::Violation;
use crate::protocol::{NONEXISTENT_PREFIX, Revisions, code, header, json, method, task};
use crate::tracking::{Defect, Outcome, TrackedMessage};

const ERRORS: &str = "server/tools#error-handling";

static UNKNOWN_TOOL: Check = Check::server(
    "tools/unknown-tool",
    Should,
    ERRORS,
    "Meets a call to an unknown tool with the protocol error -32602.",
);
static ARGUMENT_ERRORS: Check = Check::server(
    "tools/argument-errors",
    Should,
    ERRORS,
    "Reports invalid arguments in an isError result, which a model can act on.",
)
.with_skip_reason(SKIP_NO_CALLABLE_TOOL);
static EXECUTION_ERRORS: Check = Check::server(
    "tools/execution-errors",
    Should,
    ERRORS,
    "Answers a valid call with a result, which has isError if the tool failed.",
)
.with_skip_reason(SKIP_NO_CALLABLE_TOOL);

pub(super) static CHECKS: &[&Check] = &[
    &UNKNOWN_TOOL,
    &VALIDATES,
    &ARGUMENT_ERRORS,
    &EXECUTION_ERRORS,
    &STRUCTURED,
    &STRUCTURED_AS_TEXT,
];

#[derive(Default)]
pub(super) struct ToolCallsRule {
    /// For each tool, the content of its latest failure on valid arguments.
    failures: HashMap<String, Value>,
    /// When the client last answered a request with an error, which a tool may propagate.
    last_client_error_at: u64,
}

/// Whether a call names a tool that runs only as a task.
pub(super) fn requires_task(context: &Context<'_>, call: &TrackedMessage) -> bool {
    let tool = call
        .subject()
        .filter(|_| call.message.method() == "tools/call")
        .and_then(|name| context.catalog.find_tool(name));
    tool.is_some_and(|tool| task::is_required_by(&tool.definition))
}

impl Rule for ToolCallsRule {
    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if outcome.error_code().is_some() {
            self.last_client_error_at = context.now();
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        let Some(name) = call.subject().filter(|_| outcome.method() == "tools/call") else {
            return;
        };
        // An unrequested task has its own check, and does not count as a success.
        if let Some(result) = outcome
            .final_result()
            .filter(|result| json::find(result, "task").is_none() && !outcome.is_uncertain)
        {
            judge_success(context, call, result, "/result");
        }
        let params = call.message.params();
        if outcome.requires_input()
            || call.requests_task()
            || requires_task(context, call)
            || outcome.error_code().is_some() && allows_protocol_error(name, call.revision)
            || outcome.error_code() == Some(code::METHOD_NOT_FOUND)
                && !name.contains(NONEXISTENT_PREFIX)
        {
            return;
        }
        match outcome.sole_defect() {
            // A tool that answers although it is not listed is hidden, not unknown.
            Some(Defect::UnknownTool)
                if name.contains(NONEXISTENT_PREFIX) || outcome.result().is_none_or(is_error) =>
            {
                judge_unknown_tool(context, outcome);
            }
            Some(Defect::BadArguments { violation, .. }) => {
                self.judge_invalid_arguments(context, outcome, name, violation)
            }
            _ if outcome.was_valid() && json::find(params, "inputResponses").is_none() => {
                self.judge_valid_call(context, outcome, name)
            }
            _ => {}
        }
    }
}

impl ToolCallsRule {
    fn judge_valid_call(&mut self, context: &mut Context<'_>, outcome: &Outcome, name: &str) {
        if let Some(result) = outcome.final_result() {
            if is_error(result) && self.failures.get(name) != Some(&result["content"]) {
                self.failures
                    .insert(name.to_owned(), result["content"].clone());
            }
            return context.pass(&EXECUTION_ERRORS);
        }
        // Arguments that fit the schema may still be invalid, which earlier revisions report as a
        // protocol error.
        let is_allowed_protocol_error = |code| {
            code == code::INVALID_PARAMS
                && !context.revision.has(Revisions::ARGUMENT_ERRORS_IN_RESULT)
        };
        if let Some(code) = outcome.error_code().filter(|code| {
            !is_allowed_protocol_error(*code)
                && !context.has_finding()
                && !withholds_capability(context)
                && self.last_client_error_at <= outcome.call.event.at
        }) {
            let message = format!(
                "a valid call to {} got the protocol error {code}",
                json::truncate_preview(name)
            );
            let finding = Finding::new(&EXECUTION_ERRORS, name, message)
                .with_expected("a result with isError: true, if it was the tool that failed");
            context.report(finding.at_pointer("/error"));
        }
    }

    fn judge_invalid_arguments(
        &self,
        context: &mut Context<'_>,
        outcome: &Outcome,
        name: &str,
        violation: &Violation,
    ) {
        // An invalid value of an `x-mcp-header` parameter has no header encoding either.
        if outcome.error_code() == Some(code::HEADER_MISMATCH)
            && is_in_mirrored_parameter(context, name, violation)
        {
            return;
        }
        if let Some(code) = outcome.error_code() {
            return judge_protocol_error(
                context,
                code,
                &format!(
                    "{} ({})",
                    json::truncate_preview(name),
                    describe_violation(violation)
                ),
            );
        }
        // A tool that fails the same way on valid arguments has not shown that it validates.
        let is_validation_error = |result: &Value| {
            is_error(result) && self.failures.get(name) != Some(&result["content"])
        };
        if outcome.final_result().is_some_and(is_validation_error) {
            context.pass(&VALIDATES);
            context.pass(&ARGUMENT_ERRORS);
        }
    }
}

/// Whether we opened this session without sampling or form elicitation. The handshake era defines no
/// error code for a tool that needs an undeclared capability.
fn withholds_capability(context: &Context<'_>) -> bool {
    let declared = &context.connection.client_capabilities;
    let lacks_forms = context.revision.has(Revisions::ELICITATION)
        && !method::allows_elicitation(declared, "form");
    context.connection.is_harness_client()
        && !context.revision.is_stateless()
        && (lacks_forms || !method::has_capability(declared, "/sampling"))
}

/// Whether `violation` is at an `x-mcp-header` parameter of the tool `name`, or at an object that
/// contains one.
fn is_in_mirrored_parameter(context: &Context<'_>, name: &str, violation: &Violation) -> bool {
    let prefix = format!("{}/", violation.pointer);
    context.catalog.find_tool(name).is_some_and(|tool| {
        header::find_annotated_parameters(&tool.definition["inputSchema"])
            .iter()
            .any(|(_, pointer)| *pointer == violation.pointer || pointer.starts_with(&prefix))
    })
}

/// Judges invalid arguments that got the protocol error `code`.
fn judge_protocol_error(context: &mut Context<'_>, code: i64, call: &str) {
    let is_rejection = code == code::INVALID_PARAMS;
    if is_rejection {
        context.pass(&VALIDATES);
    }
    let is_allowed = is_rejection && !context.revision.has(Revisions::ARGUMENT_ERRORS_IN_RESULT);
    let finding = (!is_allowed).then(|| {
        let cause = if is_rejection {
            "protocol-error"
        } else {
            "wrong-code"
        };
        let message = format!("invalid arguments for {call} got the protocol error {code}");
        Finding::new(&ARGUMENT_ERRORS, cause, message)
            .with_expected("a result with isError: true")
            .at_pointer("/error")
    });
    context.judge(&ARGUMENT_ERRORS, finding);
}

fn judge_unknown_tool(context: &mut Context<'_>, outcome: &Outcome) {
    if outcome.reply().is_none() {
        return;
    }
    let mut finding = find_error_mismatch(
        &UNKNOWN_TOOL,
        outcome,
        &[code::INVALID_PARAMS],
        "a call to an unknown tool",
    );
    // An `isError` result gets a different cause than a successful result.
    if let Some(finding) = finding
        .as_mut()
        .filter(|_| outcome.result().is_some_and(is_error))
    {
        finding.cause = "is-error".to_owned();
    }
    context.judge(&UNKNOWN_TOOL, finding);
}
