//! Coverage counts and the `coverage` command.

use std::process::Command;

use mcp_proctor::internal::judge::{Check, Level};
use mcp_proctor::internal::ledger::{self, CoverageStatus, Party, Requirement};
use mcp_proctor::internal::report::coverage::Coverage;
use mcp_proctor::protocol::{Revision, Revisions};
use serde_json::{Value, json};

static SERVER: Check = Check::server("t/server", Level::Must, "basic", "");
static CLIENT: Check = Check::client("t/client", Level::Must, "basic", "");
static STATELESS: Check =
    Check::server("t/stateless", Level::Must, "basic", "").with_revisions(Revisions::STATELESS);
static REGISTRY: [&Check; 3] = [&SERVER, &CLIENT, &STATELESS];

fn build_requirement(id: &str, role: &str, checks: &[&str], reason: Option<&str>) -> Requirement {
    serde_json::from_value(json!({
        "id": id, "level": "MUST NOT", "role": role, "summary": "A requirement.",
        "checks": checks, "reason": reason,
        "sources": [{
            "page": "server/tools", "anchor": "tool",
            "revisions": ["2025-11-25", "2026-07-28"], "fingerprints": []
        }]
    }))
    .unwrap()
}

#[test]
fn check_covers_only_its_role() {
    let server_only = build_requirement("t/a", "both", &["t/server"], None);
    let standing = |party| server_only.coverage_status_for(party, Revision::Jul2026, &REGISTRY);
    assert_eq!(standing(Party::Server), Some(CoverageStatus::Covered));
    assert_eq!(standing(Party::Client), Some(CoverageStatus::Open));
    assert_eq!(standing(Party::Other), None);
    assert_eq!(server_only.coverage_status(&REGISTRY), CoverageStatus::Open);

    let both_roles = build_requirement("t/a", "both", &["t/server", "t/client"], None);
    assert_eq!(
        both_roles.coverage_status(&REGISTRY),
        CoverageStatus::Covered
    );
}

#[test]
fn check_covers_only_its_revisions() {
    let entry = build_requirement("t/a", "server", &["t/stateless"], None);
    let standing = |revision| entry.coverage_status_for(Party::Server, revision, &REGISTRY);
    assert_eq!(standing(Revision::Jul2026), Some(CoverageStatus::Covered));
    assert_eq!(standing(Revision::Nov2025), Some(CoverageStatus::Open));
    assert_eq!(standing(Revision::Nov2024), None);
    assert_eq!(entry.coverage_status(&REGISTRY), CoverageStatus::Open);
}

#[test]
fn unregistered_check_covers_nothing() {
    let entry = build_requirement("t/a", "server", &["t/gone"], None);
    assert_eq!(entry.coverage_status(&REGISTRY), CoverageStatus::Open);
}

#[test]
fn reports_distinguish_covered_excused_and_open() {
    let coverage = Coverage {
        requirements: &[
            build_requirement("t/covered", "server", &["t/server"], None),
            build_requirement("t/excused", "server", &[], Some("It is internal.")),
            build_requirement("t/partly", "server", &["t/stateless"], None),
        ],
        registry: REGISTRY.to_vec(),
    };
    let terminal = coverage.render_terminal();
    assert!(terminal.contains("3 requirements: 1 covered, 1 excused, 1 open"));
    assert!(!terminal.contains("client"));
    assert_eq!(
        coverage.render_open_list(),
        "t/partly  MUST NOT  [server: 2025-11-25]  A requirement.\n"
    );
    let markdown = coverage.render_markdown();
    for expected in [
        "| server | 2026-07-28 | 2 / 1 / 0 | 0 / 0 / 0 | 0 / 0 / 0 |",
        "| server | 2025-11-25 | 1 / 1 / 1 | 0 / 0 / 0 | 0 / 0 / 0 |",
        "| A requirement. | `t/server` |",
        "| Excused. It is internal. |",
    ] {
        assert!(markdown.contains(expected), "{expected} in {markdown}");
    }
}

#[test]
fn coverage_command_writes_every_requirement() {
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("coverage.md");
    let output = Command::new(env!("CARGO_BIN_EXE_mcp-proctor"))
        .args(["coverage", "--json", "-", "--markdown"])
        .arg(&page)
        .output()
        .unwrap();
    assert!(output.status.success());

    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let entries = report["requirements"].as_array().unwrap();
    assert_eq!(entries.len(), ledger::requirements().len());
    let markdown = std::fs::read_to_string(page).unwrap();
    for entry in entries {
        for member in ["id", "level", "role", "revisions", "checks", "reason"] {
            assert!(entry.get(member).is_some(), "{member} in {entry}");
        }
        assert!(markdown.contains(&format!("[{}]", entry["id"].as_str().unwrap())));
    }
}
