//! The ledger: its internal consistency, its coverage counts, and its agreement with the published
//! specification.

mod coverage;
mod published;
mod sentences;

use std::collections::HashSet;

use mcp_proctor::internal::judge;
use mcp_proctor::internal::ledger::{self, Party, Source};
use mcp_proctor::internal::protocol::{Revision, Revisions, Role};
use mcp_proctor::internal::report::coverage::Coverage;
use regex::Regex;

#[test]
fn requirement_ids_are_unique_and_well_formed() {
    let name = Regex::new("^[a-z][a-z0-9-]*/[a-z][a-z0-9-]*$").unwrap();
    let mut seen = HashSet::new();
    for requirement in ledger::requirements() {
        let id = &requirement.id;
        assert!(name.is_match(id), "{id} is not topic/name");
        assert!(seen.insert(id), "{id} is listed twice");
    }
    assert!(!seen.is_empty());
}

#[test]
fn no_requirement_is_both_checked_and_excused() {
    for requirement in ledger::requirements() {
        let is_excused = requirement.reason.is_some();
        assert!(
            !is_excused || requirement.checks.is_empty(),
            "{}",
            requirement.id
        );
    }
}

#[test]
fn every_requirement_has_source_and_fingerprint() {
    for requirement in ledger::requirements() {
        let id = &requirement.id;
        assert!(requirement.newest_link().is_some(), "{id} has no source");
        for source in &requirement.sources {
            let is_linked = source.page == Source::JSON_RPC || !source.fingerprints.is_empty();
            assert!(is_linked, "{id} has no fingerprint for {}", source.page);
        }
    }
}

#[test]
fn every_referenced_check_exists_and_matches_role_and_revision() {
    for requirement in ledger::requirements() {
        let id = &requirement.id;
        for name in &requirement.checks {
            let check = judge::find_check(name)
                .unwrap_or_else(|| panic!("{id} names {name}, which is not a registered check"));
            let is_client_check = check.role == Role::Client;
            let role_matches = requirement.role == Party::Both
                || is_client_check == (requirement.role == Party::Client);
            assert!(
                role_matches,
                "check {name} and requirement {id} have different roles"
            );
            let shared_revisions = check.revisions.and(requirement.revisions());
            assert_ne!(
                shared_revisions,
                Revisions::NONE,
                "{name} and {id} share no revision"
            );
            assert!(ledger::find_requirements_for_check(name).any(|entry| entry.id == *id));
        }
    }
    assert_eq!(
        ledger::find_requirements_for_check("no/such-check").count(),
        0
    );
}

#[test]
fn no_requirement_is_open() {
    assert_eq!(Coverage::current().render_open_list(), "");
}

#[test]
fn requirement_link_depends_on_revision() {
    let link = |id: &str, revision| {
        let found = ledger::requirements().iter().find(|entry| entry.id == id);
        found.unwrap().link(revision)
    };
    let base_url = "https://modelcontextprotocol.io/specification";
    assert_eq!(
        link("progress/increases", Revision::Nov2025).unwrap(),
        format!("{base_url}/2025-11-25/basic/utilities/progress#progress-flow")
    );
    assert_eq!(
        link("progress/increases", Revision::Jul2026).unwrap(),
        format!("{base_url}/2026-07-28/basic/patterns/progress#progress-flow")
    );
    assert_eq!(
        link("jsonrpc/unknown-method", Revision::Nov2024).unwrap(),
        "https://www.jsonrpc.org/specification#error_object"
    );
    assert_eq!(link("ping/answer", Revision::Jul2026), None);
}
