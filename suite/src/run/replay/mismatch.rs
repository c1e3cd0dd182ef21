//! Steps whose response has changed, each with the updated expectation.

use serde_json::Value;

use super::skipped;
use crate::judge::expectation::VECTOR;
use crate::judge::{mask, pattern};
use crate::model::CheckResult;
use crate::protocol::{Revision, json};
use crate::run::json_diff::diff_values;
use crate::run::server::JobResult;
use crate::transcript::Redactor;
use crate::vector::{Expected, Step, response, template};

#[derive(Debug)]
pub(crate) struct Mismatch {
    /// The index of the vector in the library. `step_index` is the index of the step in that
    /// vector.
    pub vector_index: usize,
    pub step_index: usize,
    pub revision: Revision,
    pub name: String,
    expected: Value,
    pub accepted: Value,
}

/// `runs` are the results of one vector. A step whose responses differ between them gets no new
/// expectation.
pub(super) fn find_mismatches(
    vector_index: usize,
    runs: &[&JobResult<'_>],
    redactor: &Redactor,
) -> Vec<Mismatch> {
    let mut runs: Vec<_> = runs
        .iter()
        .filter_map(|run| {
            Some((
                &run.job,
                run.responses.as_ref().ok()?,
                run.job.variables.clone(),
            ))
        })
        .collect();
    let Some(vector) = runs.first().map(|(job, ..)| job.vector) else {
        return Vec::new();
    };
    let mut mismatches = Vec::new();
    for (index, step) in vector.steps.iter().enumerate() {
        let conclusive = runs.iter().filter(|(_, responses, _)| {
            !skipped::may_depend_on_skipped_step(vector, responses, index)
        });
        let replies: Vec<_> = conclusive
            .filter_map(|(job, responses, variables)| {
                Some((
                    job.revision,
                    responses
                        .get(index)?
                        .as_ref()
                        .filter(|response| response.get("jsonrpc").is_some())?,
                    variables,
                ))
            })
            .collect();
        // The expectation of a built-in check comes from the specification and is never updated.
        if let (Some(Expected::One(expected)), None) = (&step.expect, &step.check)
            && let Some(&(revision, reply, variables)) = replies
                .iter()
                .find(|(_, reply, variables)| !matches_pattern(expected, reply, variables))
            && let Some(accepted) =
                build_updated_expectation(step, expected, reply, variables, redactor)
            && replies
                .iter()
                .all(|(_, reply, variables)| matches_pattern(&accepted, reply, variables))
        {
            mismatches.push(Mismatch {
                vector_index,
                step_index: index,
                revision,
                name: vector.step_name(index),
                expected: expected.clone(),
                accepted,
            });
        }
        for (_, responses, variables) in &mut runs {
            for (name, pointer) in &step.capture {
                variables[name] = responses
                    .get(index)
                    .and_then(|response| mask::resolve_pointer(response.as_ref()?, pointer))
                    .unwrap_or_default();
            }
        }
    }
    mismatches
}

impl Mismatch {
    pub(crate) fn is_cause_of(&self, result: &CheckResult) -> bool {
        result.id == VECTOR.id && result.cause == json::truncate_preview(&self.name)
    }

    /// Returns the lines of the unified diff from the expected response to the accepted one.
    pub(crate) fn diff_responses(&self) -> Vec<String> {
        let [expected, accepted] = [&self.expected, &self.accepted].map(response::generate_example);
        diff_values(expected.as_ref(), accepted.as_ref())
    }
}

/// A pattern with unbound variables counts as matching, so it is left unchanged.
fn matches_pattern(expected_pattern: &Value, reply: &Value, variables: &Value) -> bool {
    template::fill(expected_pattern, variables).map_or(true, |expected_pattern| {
        pattern::matches(&strip_http_members(expected_pattern, reply), reply)
    })
}

/// Removes `status` and `headers` for a stdio response, which has neither.
fn strip_http_members(mut expected_pattern: Value, reply: &Value) -> Value {
    if let Some(members) = expected_pattern
        .as_object_mut()
        .filter(|_| reply.get("status").is_none())
    {
        members.retain(|key, _| key != "status" && key != "headers");
    }
    expected_pattern
}

fn build_updated_expectation(
    step: &Step,
    expected: &Value,
    reply: &Value,
    variables: &Value,
    redactor: &Redactor,
) -> Option<Value> {
    let method = step
        .request
        .as_ref()
        .and_then(|request| request["method"].as_str())
        .unwrap_or_default();
    let regenerated = response::build_expectation(method, reply, redactor);
    let is_same_kind = ["result", "error"]
        .into_iter()
        .all(|member| expected.get(member).is_none() || reply.get(member).is_some());
    if !is_same_kind || !expected.is_object() {
        return Some(regenerated);
    }
    let mut accepted = response::update_pattern(expected, Some(reply), variables, redactor)?;
    // A call that no longer fails is expected to keep succeeding.
    if expected["result"]["isError"] == true && regenerated["result"]["isError"].is_object() {
        accepted["result"]["isError"] = regenerated["result"]["isError"].clone();
    }
    Some(accepted)
}
