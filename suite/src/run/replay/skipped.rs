//! Reports skipped steps, and the results that are inconclusive because of them.

use serde_json::Value;

use crate::engine::executor::ExecutionError;
use crate::engine::session::SessionFactory;
use crate::judge::expectation::VECTOR;
use crate::judge::pattern;
use crate::model::{CheckResult, Report, Status};
use crate::protocol::json;
use crate::run::server::JobResult;
use crate::util::text::join_display;
use crate::vector::{Recorded, Step, Vector};

/// The methods whose responses may depend on an earlier call.
const STATEFUL_METHODS: [&str; 3] = ["tools/call", "resources/read", "resources/list"];

pub(super) fn report_skipped_steps(
    job_result: &JobResult<'_>,
    factory: &SessionFactory,
    report: &mut Report,
) {
    let (vector, revision) = (job_result.job.vector, job_result.job.revision);
    let redact = |text: String| factory.recorder.redact(&text);
    let responses = match &job_result.responses {
        Ok(responses) => responses,
        Err(error) => {
            if matches!(
                error,
                ExecutionError::Blocked(_) | ExecutionError::Unreachable(_)
            ) {
                let reason = format!("it stopped early: {error}");
                return report
                    .results
                    .push(describe_untested(job_result, factory, &reason));
            }
            return report.notes.push(redact(format!(
                "{} stopped early in {revision}: {error}.",
                vector.name
            )));
        }
    };
    for (index, (step, response)) in vector.steps.iter().zip(responses).enumerate() {
        let cause = json::truncate_preview(&vector.step_name(index));
        if let Some(reason) = get_skip_reason(response.as_ref()) {
            let (status, message) = classify_skipped_step(step, reason, factory);
            let skipped = CheckResult::new(
                VECTOR.id,
                revision,
                factory.connector.transport(),
                status,
                redact(message),
            );
            report
                .notes
                .extend((status == Status::Skip).then(|| format!("{cause}: {}.", skipped.message)));
            report.results.push(CheckResult { cause, ..skipped });
        } else if may_depend_on_skipped_step(vector, responses, index) {
            for result in report.results.iter_mut().filter(|result| {
                result.id == VECTOR.id && result.cause == cause && result.revision == revision
            }) {
                result.status = Status::Error;
                result.message += " (an earlier call was skipped, which may be why)";
            }
        }
    }
    let mut calls = (vector.steps.iter().zip(responses))
        .filter(|(step, _)| step.tool().is_some())
        .peekable();
    if calls.peek().is_some()
        && calls.all(|(_, response)| get_skip_reason(response.as_ref()).is_some())
    {
        let reason = "every tool call was skipped; allow the tools with --allow-tool";
        report
            .results
            .push(describe_untested(job_result, factory, reason));
    }
    let is_inapplicable = |step: &&Step| {
        vector.recorded.is_some()
            && step
                .condition
                .as_ref()
                .is_some_and(|condition| !pattern::matches(condition, &job_result.job.variables))
    };
    let methods: std::collections::BTreeSet<_> = vector
        .steps
        .iter()
        .filter(is_inapplicable)
        .filter_map(get_method)
        .collect();
    if !methods.is_empty() {
        report.notes.push(redact(format!(
            "{}: omitted, as not applicable in {revision}: {}.",
            vector.name,
            join_display(methods, ", ")
        )));
    }
}

fn describe_untested(
    job_result: &JobResult<'_>,
    factory: &SessionFactory,
    reason: &str,
) -> CheckResult {
    let (name, transport) = (&job_result.job.vector.name, factory.connector.transport());
    let message = factory
        .recorder
        .redact(&format!("{name} could not be tested: {reason}"));
    CheckResult {
        cause: json::truncate_preview(name),
        ..CheckResult::new(
            VECTOR.id,
            job_result.job.revision,
            transport,
            Status::Error,
            message,
        )
    }
}

pub(super) fn has_executed_steps(responses: &[Option<Value>]) -> bool {
    responses
        .iter()
        .any(|response| get_skip_reason(response.as_ref()).is_none())
}

/// Whether the response of step `index` may differ only because an earlier call was skipped.
pub(super) fn may_depend_on_skipped_step(
    vector: &Vector,
    responses: &[Option<Value>],
    index: usize,
) -> bool {
    let is_stateful = vector
        .steps
        .get(index)
        .and_then(get_method)
        .is_some_and(|method| STATEFUL_METHODS.contains(&method));
    is_stateful
        && responses
            .iter()
            .take(index)
            .any(|response| get_skip_reason(response.as_ref()).is_some())
}

/// The tool-call filter also blocks a call to a tool that the server no longer lists, which is a
/// failure.
fn classify_skipped_step(step: &Step, reason: &str, factory: &SessionFactory) -> (Status, String) {
    let Some(tool) = step.tool() else {
        return (Status::Skip, format!("skipped: {reason}"));
    };
    let filter = factory.connector.filter();
    let expects_success = step
        .expect
        .iter()
        .flat_map(|expected| expected.patterns())
        .any(|expected_pattern| expected_pattern["result"]["isError"].is_object());
    match expects_success
        && !filter.allows(tool)
        && !filter
            .blocked_tool_names()
            .iter()
            .any(|listed| listed == tool)
    {
        true => (
            Status::Fail,
            format!(
                "the server no longer lists the tool {tool}; if it only hides it, use --allow-tool"
            ),
        ),
        false => (
            Status::Skip,
            format!("skipped the call to {tool}: {reason}"),
        ),
    }
}

fn get_skip_reason(response: Option<&Value>) -> Option<&str> {
    response.filter(|response| response.get("jsonrpc").is_none())?[Recorded::SKIPPED].as_str()
}

fn get_method(step: &Step) -> Option<&str> {
    step.request.as_ref()?["method"].as_str()
}
