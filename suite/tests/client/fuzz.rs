//! `fuzz client`.

use std::path::Path;

use mcp_proctor::internal::vector::client::{self, ClientVector};

use crate::support::{PROCTOR, RunWithReport, run_cli_with_report};

fn run_client_fuzzer(
    output_directory: &Path,
    cli_args: &[&str],
    target_args: &[&str],
) -> RunWithReport {
    let fuzz_args = [
        "fuzz",
        "client",
        "--seed",
        "1",
        "--cases",
        "24",
        "--out",
        output_directory.to_str().unwrap(),
    ];
    run_cli_with_report(
        [
            &fuzz_args[..],
            cli_args,
            &["--", PROCTOR, "reference", "client"],
            target_args,
        ]
        .concat(),
    )
}

/// Fuzzes a client with `fault`, and returns the vector saved for the first finding.
fn find_failing_vector(fault: &str, check: &str) -> ClientVector {
    let output_directory = tempfile::tempdir().unwrap();
    let run_result = run_client_fuzzer(
        output_directory.path(),
        &["--revision", "2026-07-28"],
        &["--fault", fault],
    );
    assert_eq!(
        run_result.finding_ids(),
        [check].into(),
        "{}",
        run_result.run.stdout
    );
    let path = run_result
        .report
        .findings()
        .next()
        .unwrap()
        .vector
        .as_ref()
        .unwrap();
    client::parse(&std::fs::read_to_string(path).unwrap())
        .unwrap()
        .remove(0)
}

#[test]
fn reference_client_has_no_findings() {
    for transport in ["http", "stdio"] {
        let output_directory = tempfile::tempdir().unwrap();
        let run_result =
            run_client_fuzzer(output_directory.path(), &["--transport", transport], &[]);
        assert_eq!(
            run_result.finding_ids(),
            [].into(),
            "{}",
            run_result.run.stdout
        );
        assert_eq!(run_result.report.notes, ["Seed 1: 24 cases."]);
    }
}

#[test]
fn crash_is_found_and_shrunk_to_one_reply() {
    let vector = find_failing_vector("fuzz/crash", "client/survives");
    assert_eq!(vector.replies.len(), 1, "{vector:#?}");
}

#[test]
fn rejected_legal_message_is_found() {
    let vector = find_failing_vector("fuzz/rejects-legal", "client/legal-messages");
    assert_eq!(
        vector.expect[0].cause.as_deref(),
        Some("notifications/mcp-proctor/unknown")
    );
}
