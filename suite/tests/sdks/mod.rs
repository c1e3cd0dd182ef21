//! The server suite on real SDKs. Each expected failure was confirmed against the specification, so
//! a new one is either a false positive or a new SDK bug.

mod known;
mod third_party;

use std::collections::BTreeSet;

use mcp_proctor::judge::Status;
use mcp_proctor::protocol::Revision;

use crate::support::sdk::Sdk;
use crate::support::{RunWithReport, run_cli_with_report};

fn run_sdk_server(name: &str, transport: &str, options: &[&str]) -> RunWithReport {
    run_cli_with_report(Sdk::new(name, transport).build_args(&[&["server"], options].concat()))
}

#[track_caller]
fn assert_failures(run_result: &RunWithReport, expected: &[&str]) {
    let failed: BTreeSet<_> = run_result
        .ids_with_status(Status::Fail)
        .union(&run_result.ids_with_status(Status::Error))
        .copied()
        .collect();
    assert_eq!(
        failed,
        expected.iter().copied().collect(),
        "{}",
        run_result.run.stdout
    );
    assert_eq!(run_result.run.code, i32::from(!expected.is_empty()));
}

#[track_caller]
fn assert_both_eras_tested(run_result: &RunWithReport) {
    for revision in [Revision::Nov2025, Revision::Jul2026] {
        let passes = run_result
            .report
            .results
            .iter()
            .filter(|result| result.revision == revision && result.status == Status::Pass);
        assert!(
            passes.count() >= 30,
            "{revision}: {}",
            run_result.run.stdout
        );
    }
}

#[track_caller]
fn assert_current_sdk_failures(name: &str, transport: &str, failures: &[&str]) {
    let run_result = run_sdk_server(name, transport, &["--allow-tool", "*"]);
    assert_failures(&run_result, failures);
    assert_both_eras_tested(&run_result);
}

#[test]
fn rmcp_over_stdio_has_no_failures() {
    assert_current_sdk_failures("rmcp", "stdio", &[]);
}

#[test]
fn rmcp_over_http_has_only_known_failures() {
    assert_current_sdk_failures("rmcp", "http", &["http/event-id-unique"]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn python_over_stdio_has_no_failures() {
    assert_current_sdk_failures("python-2.4.1", "stdio", &[]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn python_over_http_has_no_failures() {
    assert_current_sdk_failures("python-2.4.1", "http", &[]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn typescript_over_stdio_has_only_known_failures() {
    assert_current_sdk_failures(
        "typescript-2.6.0",
        "stdio",
        &["versioning/unsupported-version"],
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn typescript_over_http_has_only_known_failures() {
    assert_current_sdk_failures("typescript-2.6.0", "http", &[]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn handshake_only_server_produces_one_note() {
    let run_result = run_sdk_server("python-1.30.0", "stdio", &[]);
    assert_eq!(
        run_result.run.stdout.matches("2026-07-28").count(),
        1,
        "{}",
        run_result.run.stdout
    );
    assert!(
        run_result
            .report
            .results
            .iter()
            .all(|result| result.revision == Revision::Nov2025)
    );
}
