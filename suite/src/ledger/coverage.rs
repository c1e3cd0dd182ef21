//! Coverage of the ledger's requirements by checks.

use serde::Serialize;

use super::{Party, Requirement};
use crate::judge::Check;
use crate::protocol::{Revision, Revisions, Role};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CoverageStatus {
    Covered,
    /// Not observable on the wire.
    Excused,
    /// Observable on the wire, but no check covers it.
    Open,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct CoverageCounts {
    pub covered: usize,
    pub excused: usize,
    pub open: usize,
}

impl Requirement {
    /// `Covered` only if a check exists for every party and revision that the requirement applies
    /// to.
    pub fn coverage_status(&self, registry: &[&Check]) -> CoverageStatus {
        self.classify_coverage(self.find_gaps(registry).is_empty())
    }

    /// `None` if the requirement does not apply to `party` in `revision`.
    pub fn coverage_status_for(
        &self,
        party: Party,
        revision: Revision,
        registry: &[&Check],
    ) -> Option<CoverageStatus> {
        let applies = self.role.includes(party) && revision.has(self.revisions());
        applies.then(|| self.classify_coverage(self.is_checked(party, revision, registry)))
    }

    /// For each party, the applicable revisions that have no check.
    pub fn find_gaps(&self, registry: &[&Check]) -> Vec<(Party, Revisions)> {
        let unchecked = |party| {
            self.revisions()
                .iter()
                .filter(|&revision| !self.is_checked(party, revision, registry))
                .collect()
        };
        Party::SINGLE
            .into_iter()
            .filter(|&party| self.role.includes(party))
            .map(|party| (party, unchecked(party)))
            .filter(|&(_, revisions)| revisions != Revisions::NONE)
            .collect()
    }

    fn classify_coverage(&self, checked: bool) -> CoverageStatus {
        match (&self.reason, checked) {
            (Some(_), _) => CoverageStatus::Excused,
            (None, true) => CoverageStatus::Covered,
            (None, false) => CoverageStatus::Open,
        }
    }

    fn is_checked(&self, party: Party, revision: Revision, registry: &[&Check]) -> bool {
        // Authorization servers and intermediaries are tested through the MCP server.
        let role = match party {
            Party::Client => Role::Client,
            _ => Role::Server,
        };
        self.checks.iter().any(|id| {
            registry
                .iter()
                .any(|check| check.id == id && check.role == role && revision.has(check.revisions))
        })
    }
}

impl CoverageCounts {
    pub fn total(self) -> usize {
        self.covered + self.excused + self.open
    }
}

impl FromIterator<CoverageStatus> for CoverageCounts {
    fn from_iter<T: IntoIterator<Item = CoverageStatus>>(statuses: T) -> Self {
        let mut counts = Self::default();
        for status in statuses {
            match status {
                CoverageStatus::Covered => counts.covered += 1,
                CoverageStatus::Excused => counts.excused += 1,
                CoverageStatus::Open => counts.open += 1,
            }
        }
        counts
    }
}
