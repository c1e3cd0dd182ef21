//! Describes the checks themselves: for `list`, `explain` and the manual.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::profile::Profile;
use super::terminal::{BOLD, DIM};
use crate::judge::{Check, Level, find_check, is_per_vector};
use crate::ledger::{self, find_requirements_for_check};
use crate::protocol::{Revision, Role, Transport};
use crate::util::text::{format_count, join_display};

/// The JSON of `list`.
#[derive(Debug, Serialize)]
pub struct CheckList {
    pub format: u32,
    pub checks: Vec<Entry>,
}

#[derive(Debug, Serialize)]
pub struct Entry {
    pub id: &'static str,
    pub role: Role,
    pub level: Level,
    pub summary: &'static str,
    pub revisions: Vec<Revision>,
    pub transports: &'static [Transport],
    /// The URL of the requirement in the newest of its revisions.
    pub spec: String,
}

/// The JSON of `explain`.
#[derive(Debug, Serialize)]
pub struct Explanation {
    format: u32,
    #[serde(flatten)]
    entry: Entry,
    skipped_when: &'static str,
    profiles: Vec<&'static str>,
    requirements: Vec<Requirement>,
}

#[derive(Debug, Serialize)]
struct Requirement {
    id: &'static str,
    level: ledger::Level,
    summary: &'static str,
    spec: Option<String>,
}

const FORMAT_VERSION: u32 = 1;

impl FromIterator<&'static Check> for CheckList {
    fn from_iter<T: IntoIterator<Item = &'static Check>>(checks: T) -> Self {
        let mut checks: Vec<_> = checks.into_iter().map(Entry::from).collect();
        checks.sort_by_key(|entry| (entry.role == Role::Client, entry.id));
        Self {
            format: FORMAT_VERSION,
            checks,
        }
    }
}

impl From<&'static Check> for Entry {
    fn from(check: &'static Check) -> Self {
        let revisions: Vec<_> = check.revisions.iter().collect();
        let newest = revisions.last().map(|newest| check.spec_url(*newest));
        Self {
            id: check.id,
            role: check.role,
            level: check.level,
            summary: check.summary,
            transports: check.transports,
            spec: newest.unwrap_or_default(),
            revisions,
        }
    }
}

impl From<&'static Check> for Explanation {
    fn from(check: &'static Check) -> Self {
        let profiles = Profile::all().iter();
        let profiles = profiles.filter(|profile| profile.checks.contains_key(check.id));
        let requirements = find_requirements_for_check(check.id).map(|requirement| Requirement {
            id: &requirement.id,
            level: requirement.level,
            summary: &requirement.summary,
            spec: requirement.newest_link(),
        });
        Self {
            format: FORMAT_VERSION,
            entry: check.into(),
            skipped_when: check.skip_reason,
            profiles: profiles.map(|profile| profile.name.as_str()).collect(),
            requirements: requirements.collect(),
        }
    }
}

impl Entry {
    pub fn keyword(&self) -> &'static str {
        match self.level {
            Level::Must => "MUST",
            Level::Should => "SHOULD",
        }
    }
}

/// A line per check, for `grep`.
impl Display for CheckList {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let width = self
            .checks
            .iter()
            .map(|entry| entry.id.len())
            .max()
            .unwrap_or(0);
        for entry in &self.checks {
            let Entry {
                id, role, summary, ..
            } = entry;
            let level = entry.keyword();
            writeln!(
                f,
                "{BOLD}{id:width$}{BOLD:#}  {DIM}{role} {level:6}{DIM:#}  {summary}"
            )?;
        }
        let count = format_count(self.checks.len(), "check");
        writeln!(
            f,
            "\n{count}. `mcp-proctor explain ID` says more about one."
        )
    }
}

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let entry = &self.entry;
        let Entry { id, role, .. } = entry;
        writeln!(f, "{BOLD}{id}{BOLD:#}\n{}\n", entry.summary)?;
        let consequence = match entry.level {
            Level::Must => "a breach can fail the run",
            Level::Should => "a breach is a warning",
        };
        let facts = [
            ("binds", format!("the {role}")),
            ("level", format!("{}: {consequence}", entry.keyword())),
            ("revisions", join_display(&entry.revisions, ", ")),
            ("transports", join_display(entry.transports, ", ")),
            ("skipped if", self.skipped_when.to_owned()),
            ("profiles", self.profiles.join(", ")),
            ("spec", entry.spec.clone()),
        ];
        let examples = [
            (
                "run it",
                format!("mcp-proctor {role} --only {id} -- COMMAND"),
            ),
            (
                "see it fail",
                format!("with `mcp-proctor reference {role} --fault {id}` as COMMAND"),
            ),
        ];
        // The check for user-supplied vectors has no built-in vector or fault to show as an
        // example.
        let examples = examples
            .iter()
            .filter(|_| !find_check(id).is_some_and(is_per_vector));
        for (label, text) in facts
            .iter()
            .chain(examples)
            .filter(|(_, text)| !text.is_empty())
        {
            writeln!(f, "{DIM}{label:>11}{DIM:#}  {text}")?;
        }
        if !self.requirements.is_empty() {
            writeln!(f, "\n{BOLD}The requirements behind it{BOLD:#}")?;
        }
        for Requirement {
            level,
            summary,
            spec,
            ..
        } in &self.requirements
        {
            writeln!(f, "{level:>11}  {summary}")?;
            writeln!(
                f,
                "{:11}  {DIM}{}{DIM:#}",
                "",
                spec.as_deref().unwrap_or_default()
            )?;
        }
        Ok(())
    }
}
