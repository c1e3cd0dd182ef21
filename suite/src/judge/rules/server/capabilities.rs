//! Compares a server's declared capabilities with what it serves and sends.

use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::rules::common::rejection::find_error_mismatch;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revisions, code, json, meta, method};
use crate::tracking::{Defect, Outcome, TrackedMessage};
use std::sync::Arc;

const NEGOTIATION: &str = "basic/lifecycle#capability-negotiation";
const STATELESS_NEGOTIATION: &str = "architecture/index#capability-negotiation";

checks! {
    SERVED = Check::server("capabilities/declared-is-served", Must, STATELESS_NEGOTIATION, "Serves the methods of every capability that it declares.")
        .with_handshake_spec(NEGOTIATION).with_skip_reason("the server declares no capability");
    DECLARED = Check::server("capabilities/served-is-declared", Must, STATELESS_NEGOTIATION, "Declares every feature that it serves, and meets the others with -32601.")
        .with_handshake_spec(NEGOTIATION);
    NOTIFIES = Check::server("capabilities/notifications-declared", Must, STATELESS_NEGOTIATION, "Sends log, change and task notifications only if it declares them.")
        .with_handshake_spec(NEGOTIATION).with_skip_reason("the server sent no such notification");
    EXTENSION_IDS = Check::server("capabilities/extension-ids", Must, "basic/versioning#extension-negotiation", "Names each extension with a prefixed identifier.")
        .with_revisions(Revisions::STATELESS).with_skip_reason("the server declares no extension");
}

#[derive(Default)]
pub(super) struct CapabilitiesRule;

impl Rule for CapabilitiesRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let Some(method) = tracked
            .method
            .filter(|method| method.is_notification() && method.capability.is_some())
        else {
            return;
        };
        if context.catalog.capabilities.is_none() || tracked.is_era_ambiguous() {
            return;
        }
        let finding = tracked.defects.iter().find_map(|defect| {
            let Defect::Undeclared(pointer) = defect else {
                return None;
            };
            // Only logging has its own MUST. The other capabilities fall under the general MUST of
            // the handshake.
            let is_must = *pointer == "/logging"
                || tracked
                    .revision
                    .has(Revisions::BINDING_CAPABILITIES.and(Revisions::HANDSHAKE));
            let message = format!(
                "the server sent {} without declaring {}",
                method.name,
                json::format_path(pointer)
            );
            Some(
                Finding::new(&NOTIFIES, json::format_path(pointer), message)
                    .at_pointer("/method")
                    .warn_if(!is_must),
            )
        });
        context.judge(&NOTIFIES, finding);
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Some(method) = outcome.call.method.filter(|_| outcome.reply().is_some()) else {
            return;
        };
        match outcome.sole_defect() {
            Some(Defect::Undeclared(pointer)) if !method.is_notification() => {
                judge_undeclared(context, outcome, method, pointer)
            }
            _ if !outcome.was_valid() => {}
            _ if method.name == "server/discover" => judge_extensions(context, outcome),
            _ => judge_declared(context, outcome, method),
        }
    }
}

fn judge_declared(context: &mut Context<'_>, outcome: &Outcome, method: &method::Method) {
    let Some(pointer) = method
        .capability
        .filter(|pointer| context.catalog.declares(pointer) && !method.is_notification())
    else {
        return;
    };
    if outcome.result().is_some() {
        context.pass(&DECLARED);
        return context.pass(&SERVED);
    }
    let params = outcome.call.message.params();
    let is_missing = outcome.error_code() == Some(code::METHOD_NOT_FOUND);
    let is_failed_first_page = method.list.is_some() && params.get("cursor").is_none();
    // Task methods use -32601 for other conditions.
    let is_task_call = method.name.starts_with("tasks/")
        || params.get("task").is_some()
        || super::tool_calls::requires_task(context, &outcome.call);
    if (is_missing || is_failed_first_page || method.name == "logging/setLevel")
        && !is_task_call
        && !context.has_finding()
    {
        let message = format!(
            "the server declares {}, but {} got {}",
            json::format_path(pointer),
            method.name,
            outcome.describe()
        );
        // The specification does not require a server without templates to implement this method.
        let is_optional = method.name == "resources/templates/list";
        // The logging page specifies -32603 for a level that cannot be applied.
        let is_specified_error =
            method.name == "logging/setLevel" && outcome.error_code() == Some(code::INTERNAL_ERROR);
        context.report(
            Finding::new(&SERVED, method.name, message)
                .with_expected("a result")
                .at_pointer("/error")
                .warn_if(is_optional || is_specified_error),
        );
    }
}

fn judge_undeclared(
    context: &mut Context<'_>,
    outcome: &Outcome,
    method: &method::Method,
    pointer: &str,
) {
    let feature = json::format_path(pointer);
    let finding = match (outcome.result(), method.list) {
        // An empty result offers nothing, so no capability is required.
        (Some(result), Some(list)) if json::items(&result[list.items]).is_empty() => return,
        (Some(result), None)
            if json::items(&result["completion"]["values"]).is_empty()
                && method.name_parameter.is_none() =>
        {
            return;
        }
        (Some(result), _) if result["isError"] == true => return,
        (Some(_), _) => {
            let message = format!(
                "{} is served, but the server does not declare {feature}",
                method.name
            );
            Some(
                Finding::new(&DECLARED, feature, message)
                    .with_expected("the capability declared, or error -32601")
                    .at_pointer("/result"),
            )
        }
        // The code for an unknown method is reported once, by `jsonrpc/unknown-method`.
        (None, _) => find_error_mismatch(
            &DECLARED,
            outcome,
            &[code::METHOD_NOT_FOUND, code::INVALID_PARAMS],
            &format!("{}, which is not declared,", method.name),
        )
        .map(Finding::into_warning),
    };
    context.judge(&DECLARED, finding);
}

fn judge_extensions(context: &mut Context<'_>, outcome: &Outcome) {
    let extensions = outcome
        .result()
        .and_then(|result| result["capabilities"]["extensions"].as_object());
    for id in extensions.into_iter().flat_map(serde_json::Map::keys) {
        let problem = if id.contains('/') {
            meta::find_key_problem(id)
        } else {
            Some("it has no prefix")
        };
        let finding = problem.map(|problem| {
            let message = format!(
                "the extension id {} is malformed: {problem}",
                json::format_truncated(&id.as_str().into())
            );
            Finding::new(&EXTENSION_IDS, id, message).at_pointer(format!(
                "/result/capabilities/extensions/{}",
                json::escape_pointer_token(id)
            ))
        });
        context.judge(&EXTENSION_IDS, finding);
    }
}
