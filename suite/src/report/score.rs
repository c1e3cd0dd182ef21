//! Computes the verdict of a run from its results.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::baseline::{Baseline, Known};
use super::profile::Profile;
use crate::model::{CheckResult, Excuse, Report, Status};

const OLDER_BASELINE_NOTE: &str = "The baseline is older than some checks and vectors, whose findings are not scored; --update-baseline takes them in.";

/// A run with its verdict. This is the JSON report.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Scored {
    /// The outcome of the whole run.
    pub verdict: Verdict,
    /// Whether warnings count as failures.
    pub strict: bool,
    /// The frozen set of checks that was scored, if not all were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The entries of the baseline that no longer hold. Each fails the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stale: Vec<Known>,
    /// The results.
    #[serde(flatten)]
    pub report: Report,
}

/// The settings that determine which results are scored.
#[derive(Clone, Debug, Default)]
pub struct Scoring {
    pub strict: bool,
    pub baseline: Baseline,
    pub profile: Option<&'static Profile>,
}

/// The outcome of a whole run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// No scored check failed.
    Passed,
    /// A scored check failed, or a baseline entry is stale.
    Failed,
    /// Nothing failed, but nothing was checked either, or a check ended in `error`.
    Incomplete,
}

impl Scoring {
    pub fn score(&self, mut report: Report) -> Scored {
        // Sort canonically, regardless of how the results were produced or merged.
        let sort_key = |result: &CheckResult| {
            (
                result.revision,
                result.transport,
                result.id.clone(),
                result.cause.clone(),
            )
        };
        report.results.sort_by_cached_key(sort_key);
        let profile = self.profile.or_else(|| self.baseline.older_profile());
        if let Some(profile) = profile {
            profile.apply_suppressions(&mut report);
        }
        if self.profile.is_none()
            && report
                .findings()
                .any(|result| result.excuse == Some(Excuse::Profile))
        {
            report
                .notes
                .extend(profile.map(|_| OLDER_BASELINE_NOTE.to_owned()));
        }
        self.baseline.apply_suppressions(&mut report);
        let mut stale = self.baseline.find_stale(&report);
        if self.baseline.is_outdated() {
            demote_stale_entries(&mut stale, &mut report);
        }
        let scored = Scored {
            verdict: Verdict::Passed,
            strict: self.strict,
            profile: profile.map(|profile| profile.name.clone()),
            stale: Vec::new(),
            report,
        };
        scored.with_stale(stale)
    }

    /// Updates the baseline to the findings of `report` and the profile that is scored.
    pub fn update_baseline(&mut self, report: Report) {
        let name = self
            .profile
            .map_or(Profile::NEWEST, |profile| &profile.name);
        self.baseline.migrate_entries(name, &report);
        let report = self.score(report).report;
        self.baseline.update(&report);
    }
}

/// Turns stale entries into notes, except those whose id names no check, which no upgrade explains.
fn demote_stale_entries(stale: &mut Vec<Known>, report: &mut Report) {
    let has_result = |known: &mut Known| report.results.iter().any(|result| result.id == known.id);
    for known in stale.extract_if(.., has_result) {
        let note = format!(
            "{known} is no longer found. Another version wrote the baseline, so this does not fail the run; --update-baseline removes the entry."
        );
        if !report.notes.contains(&note) {
            report.notes.push(note);
        }
    }
}

impl Scored {
    /// Adds stale entries, and decides the verdict again.
    pub fn with_stale(mut self, stale: Vec<Known>) -> Self {
        self.stale.extend(stale);
        self.stale.sort();
        self.stale.dedup();
        self.verdict = self.compute_verdict();
        self
    }

    /// Whether a result fails the run.
    pub fn is_fatal(&self, result: &CheckResult) -> bool {
        result.excuse.is_none()
            && (result.status == Status::Fail || self.strict && result.status == Status::Warn)
    }

    fn compute_verdict(&self) -> Verdict {
        let results = || self.report.results.iter();
        let scored_results = || results().filter(|result| result.excuse.is_none());
        // A shard of a narrow selection may be empty; the merged report detects an empty run.
        let has_verdicts =
            self.report.shard.is_some() || results().any(|result| result.status.is_verdict());
        if !self.stale.is_empty() || results().any(|result| self.is_fatal(result)) {
            Verdict::Failed
        } else if !has_verdicts || scored_results().any(|result| result.status == Status::Error) {
            Verdict::Incomplete
        } else {
            Verdict::Passed
        }
    }
}

impl Verdict {
    /// The exit code of the command line: 0, 1 or 2.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Passed => 0,
            Self::Failed => 1,
            Self::Incomplete => 2,
        }
    }

    /// The capitalized name.
    pub fn title(self) -> &'static str {
        match self {
            Self::Passed => "Passed",
            Self::Failed => "Failed",
            Self::Incomplete => "Incomplete",
        }
    }
}
