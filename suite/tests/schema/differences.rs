//! The list of deliberate differences from the published schemas.

use std::collections::HashMap;

use mcp_proctor::protocol::Revision;
use serde::Deserialize;
use wildmatch::WildMatch;

#[derive(Deserialize)]
pub struct Differences {
    differences: Vec<DifferenceEntry>,
    /// Published examples that violate the specification, keyed by path.
    pub examples: HashMap<String, FaultyExample>,
}

#[derive(Deserialize)]
pub struct FaultyExample {
    pub breaks: Vec<String>,
    pub reason: String,
}

#[derive(Deserialize)]
struct DifferenceEntry {
    revisions: Vec<Revision>,
    ours: Verdict,
    at: Vec<String>,
    reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Accepts,
    Rejects,
}

#[derive(Clone, Debug)]
pub struct Difference {
    pub revision: Revision,
    pub ours: Verdict,
    /// The subject label and a JSON Pointer; in an expected difference, a wildcard pattern for
    /// them.
    pub at: String,
}

impl Differences {
    pub fn load() -> Self {
        serde_json::from_str(include_str!("../../../schemas/protocol/differences.json")).unwrap()
    }

    /// Expands each entry to one `Difference` per location and revision, so that every stale one is
    /// detected.
    pub fn expand_entries(&self) -> Vec<Difference> {
        let mut expected_differences = Vec::new();
        for entry in &self.differences {
            assert!(!entry.reason.is_empty());
            for &revision in &entry.revisions {
                expected_differences.extend(entry.at.iter().map(|at| Difference {
                    revision,
                    ours: entry.ours,
                    at: at.clone(),
                }));
            }
        }
        expected_differences
    }
}

impl Difference {
    pub fn covers(&self, actual: &Self) -> bool {
        (self.revision, self.ours) == (actual.revision, actual.ours)
            && WildMatch::new(&self.at).matches(&actual.at)
    }
}
