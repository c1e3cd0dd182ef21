//! Frozen sets of checks, so that a newer tool scores a run as the older one did.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use serde::Deserialize;

use crate::judge::provenance::parse_release;
use crate::judge::{Level, find_check, is_per_vector};
use crate::model::{CheckResult, Excuse, Report};
use crate::protocol::Revision;
use crate::util::text::join_display;

/// Oldest first. A release that adds checks adds a file, and never edits an older one.
const FILES: [&str; 3] = [
    include_str!("../../../profiles/0.1.toml"),
    include_str!("../../../profiles/0.2.toml"),
    include_str!("../../../profiles/0.3.toml"),
];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    pub format: u32,
    pub name: String,
    /// The checks that a certificate needs a verdict on, wherever they apply.
    pub required: BTreeSet<String>,
    pub checks: BTreeMap<String, FrozenCheck>,
}

/// A check as it was when the profile was frozen.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FrozenCheck {
    pub level: Level,
    pub revisions: Vec<Revision>,
}

impl Profile {
    /// The name of this release's profile.
    pub const NEWEST: &str = concat!(
        env!("CARGO_PKG_VERSION_MAJOR"),
        ".",
        env!("CARGO_PKG_VERSION_MINOR")
    );

    pub fn all() -> &'static [Self] {
        static PROFILES: LazyLock<[Profile; FILES.len()]> = LazyLock::new(|| {
            FILES.map(|text| toml::from_str(text).expect("the embedded profiles are valid TOML"))
        });
        &*PROFILES
    }

    pub fn newest() -> &'static Self {
        &Self::all()[FILES.len() - 1]
    }

    pub fn from_name(name: &str) -> anyhow::Result<&'static Self> {
        let found = Self::all().iter().find(|profile| profile.name == name);
        found.ok_or_else(|| {
            let known = join_display(Self::all().iter().map(|profile| &profile.name), ", ");
            anyhow::anyhow!("unknown profile {name:?}; this mcp-proctor has {known}")
        })
    }

    pub fn includes(&self, check_id: &str, revision: Revision) -> bool {
        let frozen = self.checks.get(check_id);
        frozen.is_some_and(|frozen| frozen.revisions.contains(&revision))
    }

    /// Whether the profile has both the check of `result` and a vector that provoked it.
    pub fn includes_result(&self, result: &CheckResult) -> bool {
        self.includes(&result.id, result.revision)
            && parse_release(result.provoked_since.as_deref()) <= parse_release(Some(&self.name))
    }

    /// Excuses the results of our later checks and vectors. A user's own vectors always count.
    pub fn apply_suppressions(&self, report: &mut Report) {
        for result in &mut report.results {
            if !self.includes_result(result)
                && find_check(&result.id).is_some_and(|check| !is_per_vector(check))
            {
                result.excuse = Some(Excuse::Profile);
            }
        }
    }
}
