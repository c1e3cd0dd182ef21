//! `prompts/get`.

use crate::judge::Level::Should;
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::require_error;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{NONEXISTENT_PREFIX, code, json};
use crate::tracking::{Defect, Outcome};

use super::fixtures::allows_protocol_error;

const ERRORS: &str = "server/prompts#error-handling";

checks! {
    UNKNOWN_PROMPT = Check::server("prompts/unknown-prompt", Should, ERRORS, "Meets an unknown prompt with -32602.");
    MISSING_ARGUMENT = Check::server("prompts/missing-argument", Should, ERRORS, "Meets a prompt that lacks a required argument with -32602.");
    SERVED = Check::server("prompts/served", Should, "server/prompts#getting-a-prompt", "Serves each prompt that it lists, or fails with -32602 or -32603.")
        .with_skip_reason("the server lists no prompts");
}

#[derive(Default)]
pub(super) struct PromptsRule;

impl Rule for PromptsRule {
    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some(name) = outcome.call.subject().filter(|_| {
            outcome.method() == "prompts/get" && !context.has_finding() && !outcome.requires_input()
        }) else {
            return;
        };
        match outcome.sole_defect() {
            Some(Defect::UnknownPrompt)
                if name.contains(NONEXISTENT_PREFIX) || outcome.result().is_none() =>
            {
                require_error(
                    context,
                    &UNKNOWN_PROMPT,
                    outcome,
                    &[code::INVALID_PARAMS],
                    "an unknown prompt",
                );
            }
            Some(Defect::MissingPromptArgument(argument))
                if outcome.result().is_none() || outcome.final_result().is_some() =>
            {
                let description = format!(
                    "{} without its required {}",
                    json::truncate_preview(name),
                    json::truncate_preview(argument)
                );
                require_error(
                    context,
                    &MISSING_ARGUMENT,
                    outcome,
                    &[code::INVALID_PARAMS],
                    &description,
                );
            }
            _ if outcome.was_valid() && !context.has_finding() => {
                judge_valid_request(context, outcome, name)
            }
            _ => {}
        }
    }
}

fn judge_valid_request(context: &mut Context<'_>, outcome: &Outcome, name: &str) {
    let params = outcome.call.message.params();
    let has_input = params["arguments"]
        .as_object()
        .is_some_and(|arguments| !arguments.is_empty())
        || params.get("inputResponses").is_some();
    match outcome.error_code() {
        // Arguments are free text, so the server may legitimately reject the harness's values.
        Some(code::INVALID_PARAMS) if has_input => {}
        Some(code::INTERNAL_ERROR) => {}
        Some(_) if allows_protocol_error(name, outcome.call.revision) => {}
        Some(code) => {
            let message = format!(
                "{} is listed, but getting it got error {code}",
                json::truncate_preview(name)
            );
            let expected =
                "its messages, -32602 for a bad argument, or -32603 for an internal failure";
            context.report(
                Finding::new(&SERVED, name, message)
                    .with_expected(expected)
                    .at_pointer("/error/code"),
            );
        }
        None if outcome.final_result().is_some() => context.pass(&SERVED),
        None => {}
    }
}
