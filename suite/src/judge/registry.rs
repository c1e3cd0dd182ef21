//! Lists the checks of all rules.

use super::{Check, expectation, rules};

/// Every check.
pub fn registry() -> impl Iterator<Item = &'static Check> {
    let groups = [
        rules::server::CHECKS,
        rules::client::CHECKS,
        rules::auth::CHECKS,
    ]
    .into_iter()
    .flatten();
    groups
        .chain([&expectation::CHECKS])
        .flat_map(|checks| checks.iter().copied())
}

pub fn find_check(id: &str) -> Option<&'static Check> {
    registry().find(|check| check.id == id)
}

/// Whether `check` represents user-supplied vectors and not a requirement of the specification.
pub fn is_per_vector(check: &Check) -> bool {
    check.id.starts_with("vector/")
}
