//! Compares a certificate's statement with the current assessment of its evidence.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, bail, ensure};
use serde_json::json;

use super::release::NARROWED_CHECKS;
use super::{Assessment, CheckEntry, ScopeResult};
use crate::protocol::{Revision, Transport};
use crate::report::profile::Profile;

/// A check whose outcome in this release differs from that in the issuing release.
#[derive(Debug)]
pub struct Drift {
    scope: Scope,
    check: String,
    stated: &'static str,
    judged: &'static str,
}

type Scope = (Revision, Transport);

/// Requires exact equality, because one release judges the same evidence identically.
pub(super) fn require_same(stated: &Assessment, judged: &Assessment) -> Result<()> {
    let (stated_verdict, judged_verdict) = (stated.verdict, judged.verdict);
    ensure!(
        stated_verdict == judged_verdict,
        "it says {stated_verdict}, and its evidence gives {judged_verdict}"
    );
    let mut pairs = stated.cells.iter().zip(&judged.cells);
    if let Some((
        ScopeResult {
            revision,
            transport,
            ..
        },
        _,
    )) = pairs.find(|(left, right)| json!(left) != json!(right))
    {
        bail!("its results for {revision} over {transport} are not those of its evidence");
    }
    ensure!(
        json!(stated) == json!(judged),
        "its evidence is of another target, or other revisions"
    );
    Ok(())
}

/// Checks the invariants that hold in every release, regardless of its checks.
pub(super) fn require_consistent(
    stated: &Assessment,
    judged: &Assessment,
    profile: &Profile,
) -> Result<()> {
    ensure!(
        stated.verdict == Assessment::find_worst_verdict(&stated.cells)
            && stated
                .cells
                .iter()
                .all(|scope_result| scope_result.verdict == scope_result.compute_verdict()),
        "its verdicts do not follow from the results that it lists"
    );
    ensure!(
        (stated.role, &stated.implementation) == (judged.role, &judged.implementation),
        "its evidence is of another target"
    );
    for scope_result in &stated.cells {
        let mut seen: BTreeSet<_> = scope_result.skipped.iter().map(parse_check_id).collect();
        for check in &scope_result.passed {
            ensure!(
                profile.includes(check, scope_result.revision),
                "it lists {check:?} as passed, which profile {} does not have for {}",
                profile.name,
                scope_result.revision
            );
            ensure!(
                seen.insert(check),
                "it lists {check} twice for {}",
                scope_result.revision
            );
        }
    }
    Ok(())
}

/// Fails if `stated` claims a better verdict than `judged` supports.
pub(super) fn require_supported(stated: &Assessment, judged: &Assessment) -> Result<()> {
    let judged_outcomes = collect_outcomes(judged);
    for scope_result in &stated.cells {
        let ScopeResult {
            revision,
            transport,
            verdict: stated_verdict,
            ..
        } = scope_result;
        let Some(ScopeResult {
            verdict: judged_verdict,
            tools,
            answered_tools,
            ..
        }) = find_scope_result(judged, get_scope(scope_result))
        else {
            ensure!(
                !scope_result.failed.is_empty(),
                "it has no evidence for {revision} over {transport}"
            );
            continue;
        };
        ensure!(
            stated_verdict <= judged_verdict,
            "it says {stated_verdict} for {revision} over {transport}, and its evidence gives {judged_verdict}"
        );
        ensure!(
            scope_result.tools.keys().eq(tools.keys())
                && (scope_result.tools.iter())
                    .all(|(name, was_called)| !was_called || answered_tools.contains(name)),
            "its tools for {revision} over {transport} are not those of its evidence"
        );
        for check in &scope_result.passed {
            ensure!(
                judged_outcomes.contains_key(&(get_scope(scope_result), check.as_str()))
                    || NARROWED_CHECKS.contains(&check.as_str()),
                "it lists {check} as passed for {revision} over {transport}, and its evidence does not test it"
            );
        }
    }
    let (stated_verdict, judged_verdict) = (stated.verdict, judged.verdict);
    ensure!(
        stated_verdict <= judged_verdict,
        "it says {stated_verdict}, and its evidence gives {judged_verdict}"
    );
    Ok(())
}

/// Returns the differences between `stated` and `judged`, failures first.
pub(super) fn find_drift(stated: &Assessment, judged: &Assessment) -> Vec<Drift> {
    let [stated, judged] = [stated, judged].map(collect_outcomes);
    let keys: BTreeSet<_> = stated.keys().chain(judged.keys()).collect();
    let mut drift: Vec<_> = keys
        .into_iter()
        .map(|key| {
            let [stated, judged] =
                [&stated, &judged].map(|outcomes| *outcomes.get(key).unwrap_or(&"skipped"));
            Drift {
                scope: key.0,
                check: key.1.to_owned(),
                stated,
                judged,
            }
        })
        .filter(|drift| drift.stated != drift.judged)
        .collect();
    drift.sort_by_key(|drift| drift.judged != "failed");
    drift
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            scope: (revision, transport),
            check,
            stated,
            judged,
        } = self;
        write!(
            f,
            "{check}, {revision} over {transport}: {stated} then, {judged} now"
        )
    }
}

/// The worst outcome of each check that was not skipped.
fn collect_outcomes(assessment: &Assessment) -> BTreeMap<(Scope, &str), &'static str> {
    let mut outcomes = BTreeMap::new();
    for scope_result in &assessment.cells {
        outcomes.extend(
            scope_result
                .passed
                .iter()
                .map(|id| ((get_scope(scope_result), id.as_str()), "passed")),
        );
        for (entries, outcome) in [
            (&scope_result.warned, "warned"),
            (&scope_result.untested, "untested"),
            (&scope_result.failed, "failed"),
        ] {
            outcomes.extend(
                entries
                    .iter()
                    .map(|entry| ((get_scope(scope_result), parse_check_id(entry)), outcome)),
            );
        }
    }
    outcomes
}

fn parse_check_id(CheckEntry { check, .. }: &CheckEntry) -> &str {
    check.split_once(' ').map_or(check, |(id, _cause)| id)
}

fn get_scope(scope_result: &ScopeResult) -> Scope {
    (scope_result.revision, scope_result.transport)
}

fn find_scope_result(assessment: &Assessment, scope: Scope) -> Option<&ScopeResult> {
    assessment
        .cells
        .iter()
        .find(|scope_result| get_scope(scope_result) == scope)
}
