//! Every requirement of the specification, and the checks that cover it.

mod coverage;
mod requirement;

use std::sync::LazyLock;

use serde::Deserialize;

pub use coverage::{CoverageCounts, CoverageStatus};
pub use requirement::{Level, Party, Requirement, Source};

/// Every requirement, grouped by topic. The ledger is parsed on first use.
pub fn requirements() -> &'static [Requirement] {
    static LEDGER: LazyLock<Vec<Requirement>> = LazyLock::new(|| {
        PAGES
            .iter()
            .flat_map(|(name, text)| parse_page(name, text))
            .collect()
    });
    &LEDGER
}

/// Returns the requirements that the check with the id `check` covers.
pub fn find_requirements_for_check(check: &str) -> impl Iterator<Item = &'static Requirement> {
    requirements()
        .iter()
        .filter(move |requirement| requirement.checks.iter().any(|id| id == check))
}

const PAGES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/ledger_pages.rs"));
const FORMAT_VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Page {
    format: u32,
    requirements: Vec<Requirement>,
}

/// Panics on an invalid page. Pages are compiled in, so any ledger test detects one.
fn parse_page(name: &str, text: &str) -> Vec<Requirement> {
    let page: Page =
        serde_json::from_str(text).unwrap_or_else(|error| panic!("ledger page {name}: {error}"));
    assert_eq!(
        page.format, FORMAT_VERSION,
        "unsupported format version in ledger page {name}"
    );
    page.requirements
}
