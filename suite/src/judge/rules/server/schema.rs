//! Checks that every message is valid under its revision's schema. A few members have their own
//! checks.

use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revision, Revisions, code, json, method};
use crate::tracking::{Relation, TrackedMessage};
use serde_json::Value;
use std::sync::Arc;

use crate::protocol::schema::Violation;

checks! {
    RESULT = Check::server("schema/result", Must, "schema", "Every result has the shape that its method and revision call for.");
    MESSAGE = Check::server("schema/message", Must, "schema", "Every request and notification from the server has the shape that its revision calls for.")
        .with_skip_reason("the server sent no request or notification");
    ERROR_DATA = Check::server("schema/error-data", Must, "schema", "An error that MCP defines carries the data that goes with its code.")
        .with_revisions(Revisions::since(Revision::Nov2025)).with_skip_reason("the server sent no error that has defined data");
    RESULT_TYPE = Check::server("schema/result-type", Must, "basic/index#resulttype", "Every result has a resultType that the core or a declared extension defines.")
        .with_revisions(Revisions::STATELESS);
    CACHING_HINTS = Check::server("caching/hints", Must, "server/utilities/caching#cacheable-results", "Discovery, lists and resource reads carry a ttlMs of zero or more and a cacheScope.")
        .with_revisions(Revisions::STATELESS);
}

#[derive(Default)]
pub(super) struct SchemaRule;

impl Rule for SchemaRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.is_era_ambiguous() || !tracked.message.is_fully_parsed() {
            return;
        }
        let call = tracked
            .call()
            .filter(|_| !matches!(tracked.relation, Relation::Duplicate(_)));
        let (check, method) = match (tracked.kind(), tracked.message.error_code()) {
            (Kind::Response, None) => (
                &RESULT,
                call.and_then(|call| call.method)
                    .filter(|_| tracked.result().is_some()),
            ),
            (
                Kind::Response,
                Some(
                    code::MISSING_CAPABILITY
                    | code::UNSUPPORTED_VERSION
                    | code::URL_ELICITATION_REQUIRED,
                ),
            ) => (&ERROR_DATA, call.and_then(|call| call.method)),
            (Kind::Request | Kind::Notification, _) => (
                &MESSAGE,
                tracked.method.filter(|_| tracked.message.defect.is_none()),
            ),
            _ => return,
        };
        let Some(method) = method else { return };
        for violation in tracked
            .violations()
            .iter()
            .filter(|candidate| !is_tool_schema_pointer(&candidate.pointer))
        {
            context.report(build_finding(check, method.name, tracked, violation));
        }
        context.pass(check);
        let Some(result) = tracked.result() else {
            return;
        };
        context.judge(&RESULT_TYPE, find_unknown_result_type(context, result));
        if method.cacheable && tracked.final_result().is_some() {
            context.pass(&CACHING_HINTS);
        }
    }
}

/// The checks in `tool_definitions` report these violations per tool.
pub(super) fn is_tool_schema_pointer(pointer: &str) -> bool {
    let mut tokens = pointer.split('/').skip(2);
    tokens.next() == Some("tools") && matches!(tokens.nth(1), Some("inputSchema" | "outputSchema"))
}

fn build_finding(
    check: &'static Check,
    method: &str,
    tracked: &TrackedMessage,
    violation: &Violation,
) -> Finding {
    let pointer = violation.pointer.as_str();
    let member = json::format_path(pointer);
    let message = match violation.keyword.as_str() {
        "required" => format!("{method}: {member} is missing"),
        _ => format!("{method}: {member}: {}", violation.message),
    };
    // Members that all results share come from one code path in the server, so they have one cause.
    let (check, cause) = match pointer {
        "/result/resultType" => (&RESULT_TYPE, "malformed".to_owned()),
        "/result/ttlMs" | "/result/cacheScope" if violation.keyword == "required" => {
            (&CACHING_HINTS, "missing".to_owned())
        }
        "/result/ttlMs" | "/result/cacheScope" => (&CACHING_HINTS, member),
        _ if pointer.starts_with("/result/_meta") || pointer.starts_with("/error") => {
            (check, member)
        }
        _ => {
            let tool = tracked
                .call()
                .and_then(|call| call.subject())
                .filter(|_| method == "tools/call" && pointer.starts_with("/result/content/"));
            (
                check,
                format!(
                    "{} {}",
                    tool.unwrap_or(method),
                    json::format_path_without_indices(pointer)
                ),
            )
        }
    };
    Finding::new(check, cause, message).at_pointer(pointer)
}

fn find_unknown_result_type(context: &Context<'_>, result: &Value) -> Option<Finding> {
    let kind = result["resultType"]
        .as_str()
        .filter(|kind| !matches!(*kind, "complete" | "input_required"))?;
    let extensions = context
        .catalog
        .capabilities
        .as_ref()
        .and_then(|declared| declared["extensions"].as_object());
    let may_define = |id: &String| {
        if id == method::TASKS_EXTENSION_ID {
            kind == "task"
        } else {
            declares_extension(context, id)
        }
    };
    if extensions.is_some_and(|declared| declared.keys().any(may_define)) {
        return None;
    }
    let message = format!(
        "resultType is {}, which neither the core nor an extension in use defines",
        json::format_truncated(&result["resultType"])
    );
    Some(
        Finding::new(&RESULT_TYPE, "unknown", message)
            .with_expected("\"complete\" or \"input_required\"")
            .at_pointer("/result/resultType"),
    )
}

/// Whether the client, too, declared an extension on its latest request.
fn declares_extension(context: &Context<'_>, id: &str) -> bool {
    let connection = context.connection;
    connection.recent_inputs.iter().any(|input| {
        connection.capabilities_for(input)["extensions"]
            .get(id)
            .is_some()
    })
}
