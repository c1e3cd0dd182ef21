//! Argument completion.

use crate::judge::Level::Should;
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::require_error;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revisions, code, json};
use crate::tracking::{Defect, Outcome};
use serde_json::Value;

const ERRORS: &str = "server/utilities/completion#error-handling";
const SKIP_REASON: &str = "the server does not declare completions";

checks! {
    UNKNOWN_PROMPT = Check::server("completion/unknown-prompt", Should, ERRORS, "Meets completion for an unknown prompt with -32602.")
        .with_revisions(Revisions::COMPLETIONS_CAPABILITY).with_skip_reason(SKIP_REASON);
    RESULT = Check::server("completion/result", Should, "server/utilities/completion#completion-results", "Completes its own arguments, with at most 100 values and a total and hasMore that agree with them.").with_skip_reason(SKIP_REASON);
}

const MAX_VALUES: i64 = 100;

#[derive(Default)]
pub(super) struct CompletionRule;

impl Rule for CompletionRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if outcome.method() != "completion/complete"
            || outcome.error_code() == Some(code::METHOD_NOT_FOUND)
            || context.has_finding()
        {
            return;
        }
        match (
            outcome.sole_defect(),
            outcome.final_result(),
            outcome.error_code(),
        ) {
            (Some(Defect::UnknownPrompt), ..) => require_error(
                context,
                &UNKNOWN_PROMPT,
                outcome,
                &[code::INVALID_PARAMS],
                "completion for an unknown prompt",
            ),
            (_, Some(result), _) => {
                context.judge(&RESULT, find_count_violation(&result["completion"]))
            }
            (_, _, Some(code))
                if outcome.was_valid()
                    && context.catalog.declares("/completions")
                    && ![code::INVALID_PARAMS, code::INTERNAL_ERROR].contains(&code) =>
            {
                let finding = Finding::new(
                    &RESULT,
                    "wrong-code",
                    format!("completing a listed argument got error {code}"),
                );
                context.report(
                    finding
                        .with_expected("values, or -32603 for an internal failure")
                        .at_pointer("/error/code"),
                );
            }
            _ => {}
        }
    }
}

fn find_count_violation(completion: &Value) -> Option<Finding> {
    let value_count = json::items(&completion["values"]).len() as i64;
    let build_finding = |member: &str, message: String| {
        Some(
            Finding::new(&RESULT, member, message)
                .at_pointer(format!("/result/completion/{member}")),
        )
    };
    match completion["total"].as_i64() {
        _ if value_count > MAX_VALUES => build_finding(
            "values",
            format!("there are {value_count} values, and {MAX_VALUES} is the most"),
        ),
        Some(total) if total < value_count => build_finding(
            "total",
            format!("total is {total}, but there are {value_count} values"),
        ),
        Some(total) if total > value_count && completion["hasMore"] == false => build_finding(
            "hasMore",
            format!("hasMore is false, but only {value_count} of {total} values were given"),
        ),
        Some(total) if total == value_count && completion["hasMore"] == true => build_finding(
            "hasMore",
            format!("hasMore is true, but all {total} values were given"),
        ),
        _ => None,
    }
}
