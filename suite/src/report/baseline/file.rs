//! Known findings, which do not fail a run while they persist.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::files::versioned;
use crate::judge::find_check;
use crate::model::{CheckResult, Excuse, Report, Status};
use crate::protocol::{Revision, Transport};
use crate::report::profile::Profile;
use crate::report::regrade;

const TOOL_VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Baseline {
    /// For editors.
    #[serde(rename = "$schema", default, skip_serializing_if = "Option::is_none")]
    pub schema: Option<String>,
    pub format: u32,
    /// The checks that there were when it was written. Later ones are shown, but not scored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    /// The version of mcp-proctor that wrote it. Another version may grade the same behaviour
    /// differently, so it reports a stale entry as a note.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    pub known: Vec<Known>,
}

/// A known finding. A member that is left out matches anything.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Known {
    /// The id of the check.
    pub id: String,
    /// The cause of the finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The revision of the finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<Revision>,
    /// The transport of the finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    /// Why it is tolerated. Updates keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The finding is intermittent, so a run without it does not make the entry stale.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub flaky: bool,
}

impl Baseline {
    pub const FORMAT: u32 = 1;

    pub fn read(path: &Path) -> Result<Self> {
        let baseline: Self = versioned::read(path, "baseline", Self::FORMAT)?;
        if let Some(name) = &baseline.profile {
            Profile::from_name(name)
                .with_context(|| format!("cannot use {} as a baseline", path.display()))?;
        }
        Ok(baseline)
    }

    /// Returns the profile that the baseline names, or else the oldest that has all its checks.
    /// `None` if that is the newest.
    pub fn older_profile(&self) -> Option<&'static Profile> {
        if self.profile.as_deref() == Some(Profile::NEWEST) {
            return None;
        }
        let is_match = |profile: &&Profile| match &self.profile {
            Some(name) => *name == profile.name,
            None => self.known.iter().all(|known| {
                profile.checks.contains_key(&known.id) || find_check(&known.id).is_none()
            }),
        };
        Profile::all()
            .iter()
            .find(is_match)
            .filter(|profile| profile.name != Profile::NEWEST)
    }

    /// Whether another version wrote it. Versions before 0.3.0 wrote no `tool`.
    pub fn is_outdated(&self) -> bool {
        match &self.tool {
            Some(version) => version != TOOL_VERSION,
            None => self.profile.as_deref() != Some(Profile::NEWEST),
        }
    }

    /// The entries that stand for those whose check or cause has changed since it was written.
    fn translate_entries(&self) -> Vec<Known> {
        let release = self.tool.as_deref().or(self.profile.as_deref());
        let entries = self.known.iter();
        entries
            .flat_map(|entry| regrade::translate_entry(entry, release))
            .collect()
    }

    /// Marks the baseline as written by this version under `profile`, and adds the translated
    /// entries that match a finding of `report`, so that they keep their reasons.
    pub(crate) fn migrate_entries(&mut self, profile: &str, report: &Report) {
        for entry in self.translate_entries() {
            let is_found =
                (report.findings()).any(|result| result.id == entry.id && entry.matches(result));
            if is_found && !self.known.contains(&entry) {
                self.known.push(entry);
            }
        }
        self.profile = Some(profile.to_owned());
        self.tool = Some(TOOL_VERSION.to_owned());
    }

    /// Marks the known findings in `report` as suppressed.
    pub fn apply_suppressions(&self, report: &mut Report) {
        let is_outdated = self.is_outdated();
        let translated = self.translate_entries();
        let mut entries: HashMap<_, Vec<_>> = HashMap::new();
        for known in self.known.iter().chain(&translated) {
            let key = (known.id.as_str(), known.cause.as_deref());
            entries.entry(key).or_default().push(known);
        }
        for result in &mut report.results {
            let id = result.id.as_str();
            let excuse = [(id, Some(result.cause.as_str())), (id, None)]
                .iter()
                .filter_map(|key| entries.get(key))
                .flatten()
                .find(|known| known.matches(result) || is_outdated && known.is_undecided_in(result))
                .map(|known| Excuse::Baseline {
                    reason: known.reason.clone(),
                });
            result.excuse = result.excuse.take().or(excuse);
        }
    }

    /// Returns the entries whose check ran without that finding, or does not exist.
    pub fn find_stale(&self, report: &Report) -> Vec<Known> {
        let mut results: HashMap<_, Vec<_>> = HashMap::new();
        for result in &report.results {
            results.entry(result.id.as_str()).or_default().push(result);
        }
        // Each cause yields one finding, so an unscored check may have claimed the cause of a known
        // one.
        let unscored_findings = report
            .findings()
            .filter(|result| result.excuse == Some(Excuse::Profile));
        let inconclusive_scopes: HashSet<_> = unscored_findings
            .map(|result| (result.revision, result.transport))
            .collect();
        let is_stale = |known: &&Known| match results.get(known.id.as_str()) {
            // The finding may lie in another shard.
            Some(results) => {
                report.shard.is_none() && known.is_disproved_by(results, &inconclusive_scopes)
            }
            None => find_check(&known.id).is_none(),
        };
        self.known.iter().filter(is_stale).cloned().collect()
    }

    /// Drops the stale entries and adds the new findings.
    pub(crate) fn update(&mut self, report: &Report) {
        let mut stale = self.find_stale(report);
        stale.sort();
        self.known
            .retain(|known| stale.binary_search(known).is_err());
        let mut report = report.clone();
        self.apply_suppressions(&mut report);
        let new_findings = report.findings().filter(|result| result.excuse.is_none());
        self.known.extend(new_findings.map(Known::from));
        self.known.sort();
    }
}

impl Default for Baseline {
    fn default() -> Self {
        Self {
            schema: None,
            format: Self::FORMAT,
            profile: Some(Profile::NEWEST.to_owned()),
            tool: Some(TOOL_VERSION.to_owned()),
            known: Vec::new(),
        }
    }
}

impl Known {
    /// The reason why a stale entry is stale.
    pub fn stale_reason(&self) -> &'static str {
        match find_check(&self.id) {
            Some(_) => "the baseline lists this finding, and it is gone",
            None => "the baseline lists this finding, and nothing matches it",
        }
    }

    fn covers(&self, result: &CheckResult) -> bool {
        self.revision.is_none_or(|value| value == result.revision)
            && self.transport.is_none_or(|value| value == result.transport)
    }

    fn matches(&self, result: &CheckResult) -> bool {
        result.status.is_finding()
            && self.covers(result)
            && self
                .cause
                .as_ref()
                .is_none_or(|value| *value == result.cause)
    }

    /// Whether `result` is this very finding, regraded to `error`.
    fn is_undecided_in(&self, result: &CheckResult) -> bool {
        result.status == Status::Error
            && self.covers(result)
            && self.cause.as_ref() == Some(&result.cause)
    }

    fn is_disproved_by(
        &self,
        results: &[&CheckResult],
        inconclusive_scopes: &HashSet<(Revision, Transport)>,
    ) -> bool {
        let covered = || results.iter().filter(|result| self.covers(result));
        !self.flaky
            && covered().any(|result| result.status.is_verdict())
            && !covered()
                .any(|result| inconclusive_scopes.contains(&(result.revision, result.transport)))
            && !covered().any(|result| result.status == Status::Error || self.matches(result))
    }
}

impl From<&CheckResult> for Known {
    fn from(result: &CheckResult) -> Self {
        Self {
            id: result.id.clone(),
            cause: Some(result.cause.clone()),
            revision: Some(result.revision),
            transport: Some(result.transport),
            reason: None,
            flaky: false,
        }
    }
}

impl fmt::Display for Known {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)?;
        self.cause
            .iter()
            .try_for_each(|cause| write!(f, " ({cause})"))?;
        self.revision
            .iter()
            .try_for_each(|date| write!(f, " {date}"))?;
        self.transport
            .iter()
            .try_for_each(|name| write!(f, " {name}"))
    }
}
