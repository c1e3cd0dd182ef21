//! The groupings and totals that the formats share.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Scored;
use crate::model::{CheckResult, Evidence, Excuse, Status};
use crate::protocol::{Revision, Transport};
use crate::util::text::{format_count, format_nonzero_counts, join_display};

/// One outcome of one check, with every revision and transport in which it was seen.
#[derive(Debug)]
pub(super) struct ResultGroup<'a> {
    /// The result in the newest revision, which represents the group.
    pub representative: &'a CheckResult,
    pub results: Vec<&'a CheckResult>,
}

/// The number of results per status. A suppressed finding is counted only in `suppressed_count`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct StatusCounts {
    by_status: [usize; Status::ALL.len()],
    pub suppressed_count: usize,
}

impl Scored {
    /// Groups all results. Unsuppressed groups come first, in descending severity.
    pub(super) fn group_results(&self) -> Vec<ResultGroup<'_>> {
        let mut groups = BTreeMap::new();
        for result in &self.report.results {
            let detail = match result.status {
                Status::Skip => &result.message,
                _ => &result.cause,
            };
            let key = (&result.excuse, result.status, &result.id, detail);
            let group = groups.entry(key).or_insert(ResultGroup {
                representative: result,
                results: Vec::new(),
            });
            if result.revision > group.representative.revision {
                group.representative = result;
            }
            group.results.push(result);
        }
        groups.into_values().collect()
    }

    /// The groups of failures, errors and warnings.
    pub(super) fn problem_groups(&self) -> Vec<ResultGroup<'_>> {
        let mut groups = self.group_results();
        groups.retain(|group| group.representative.status < Status::Pass);
        groups
    }

    pub(super) fn count_by_scope(&self) -> BTreeMap<(Revision, Transport), StatusCounts> {
        let mut counts_by_scope: BTreeMap<_, StatusCounts> = BTreeMap::new();
        for result in &self.report.results {
            let scope = (result.revision, result.transport);
            counts_by_scope.entry(scope).or_default().add(result);
        }
        counts_by_scope
    }

    /// Summarizes the findings behind the verdict, such as `2 failures, 1 warning`. Each finding is
    /// counted once.
    pub(super) fn headline(&self) -> String {
        let problems = self.problem_groups();
        let tally: StatusCounts = problems.iter().map(|group| group.representative).collect();
        let parts = [
            (tally.count(Status::Fail), "failure"),
            (tally.count(Status::Error), "error"),
            (tally.count(Status::Warn), "warning"),
            (self.stale.len(), "stale baseline item"),
            (tally.suppressed_count, "excused finding"),
        ];
        let mut headline =
            format_nonzero_counts(parts).unwrap_or_else(|| match self.report.count(Status::Pass) {
                0 => "nothing was checked".to_owned(),
                _ => "no findings".to_owned(),
            });
        if self.strict && tally.count(Status::Warn) > 0 {
            headline.push_str(" (--strict)");
        }
        headline
    }

    /// The size of the run, such as `412 messages in 1.2 s`.
    pub(super) fn format_run_statistics(&self) -> String {
        let report = &self.report;
        let messages = format_count(report.messages as usize, "message");
        let seconds = report.duration_ms as f64 / 1000.0;
        let profile = self.profile.iter().map(|name| format!("profile {name}"));
        let shard = report.shard.map(|shard| format!("shard {shard}"));
        let statistics = format!("{messages} in {seconds:.1} s");
        join_display(profile.chain(shard).chain([statistics]), ", ")
    }
}

impl ResultGroup<'_> {
    /// Formats the revisions and transports of the group, such as `2025-11-25, 2026-07-28 over
    /// stdio`.
    pub(super) fn format_scopes(&self) -> String {
        let mut revisions: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for result in &self.results {
            let seen = revisions.entry(result.transport).or_default();
            seen.insert(result.revision);
        }
        let mut transports: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (transport, seen) in revisions {
            transports.entry(seen).or_default().push(transport);
        }
        let scopes = transports.iter().map(|(seen, scope_transports)| {
            format!(
                "{} over {}",
                join_display(seen, ", "),
                join_display(scope_transports, ", ")
            )
        });
        join_display(scopes, "; ")
    }
}

impl StatusCounts {
    pub(super) fn count(&self, status: Status) -> usize {
        self.by_status[status as usize]
    }

    pub(super) fn add(&mut self, result: &CheckResult) {
        if result.excuse.is_some() && result.status < Status::Pass {
            self.suppressed_count += 1;
        } else {
            self.by_status[result.status as usize] += 1;
        }
    }
}

impl<'a> FromIterator<&'a CheckResult> for StatusCounts {
    fn from_iter<T: IntoIterator<Item = &'a CheckResult>>(results: T) -> Self {
        let mut tally = Self::default();
        results.into_iter().for_each(|result| tally.add(result));
        tally
    }
}

/// Returns the byte range to highlight, limited to the first `MAX_HIGHLIGHT_BYTES` bytes of the
/// mark for readability.
pub(super) fn highlight_range(evidence: &Evidence) -> Range<usize> {
    const MAX_HIGHLIGHT_BYTES: usize = 60;
    let mark = evidence.mark.clone().unwrap_or_default();
    mark.start..mark.end.min(mark.start.saturating_add(MAX_HIGHLIGHT_BYTES))
}

/// Describes why a result is not scored.
pub(super) fn describe_suppression(suppression: &Excuse) -> String {
    match suppression {
        Excuse::Baseline { reason: None } => "in the baseline".to_owned(),
        Excuse::Baseline {
            reason: Some(reason),
        } => format!("in the baseline: {reason}"),
        Excuse::Profile => "not in the profile".to_owned(),
    }
}
