//! End-to-end tests of `client`: unusual clients, invalid input and manually connected clients.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use mcp_proctor::judge::{Report, Status};
use serde_json::json;

use super::run_reference_client;
use crate::support::{PROCTOR, RunWithReport, run_cli, run_cli_with_report};

/// Tests a shell script as the client. `$0` is the mcp-proctor binary and `$1` is the server.
fn run_client_script(cli_args: &[&str], script: &str) -> RunWithReport {
    run_cli_with_report([&["client"], cli_args, &["--", "sh", "-c", script, PROCTOR]].concat())
}

fn collect_statuses(run_result: &RunWithReport, id: &str) -> Vec<Status> {
    let results = run_result
        .report
        .results
        .iter()
        .filter(|result| result.id == id);
    results.map(|result| result.status).collect()
}

#[test]
fn client_that_never_connects_is_error_with_its_output() {
    for transport in ["http", "stdio"] {
        let run = run_cli([
            "client",
            "--transport",
            transport,
            "--",
            "sh",
            "-c",
            "echo no key; echo oops >&2",
        ]);
        assert_eq!(run.code, 2);
        for expected_text in ["never connected", "no key", "oops"] {
            assert!(run.stderr.contains(expected_text), "{}", run.stderr);
        }
    }
    assert_eq!(run_cli(["client", "--", "false"]).code, 2);
    assert!(
        run_cli(["client", "--", "no-such-client"])
            .stderr
            .contains("command not found")
    );
    assert!(run_cli(["client"]).stderr.contains("name a client"));
}

#[test]
fn stdio_client_that_sends_nothing_is_error() {
    let run = run_cli([
        "client",
        "--transport",
        "stdio",
        "--",
        "sh",
        "-c",
        "\"$0\" </dev/null",
    ]);
    assert_eq!(run.code, 2, "{run:?}");
}

#[test]
fn hung_client_is_killed_with_its_children() {
    let directory = tempfile::tempdir().unwrap();
    let pids = directory.path().join("pids");
    let script = "sleep 600 & echo $! >> \"$0\"; wait";
    let run = run_cli([
        "client",
        "--timeout",
        "1s",
        "--",
        "sh",
        "-c",
        script,
        pids.to_str().unwrap(),
    ]);
    assert_eq!(run.code, 2);
    assert!(run.stderr.contains("was stopped"), "{}", run.stderr);
    for pid in std::fs::read_to_string(pids).unwrap().lines() {
        let probe = Command::new("kill").args(["-0", pid]).output().unwrap();
        assert!(!probe.status.success(), "{pid} is still running");
    }
}

#[test]
fn client_that_does_not_exit_is_error() {
    let run_result = run_client_script(
        &["--timeout", "2s", "--revision", "2026-07-28"],
        "\"$0\" reference client \"$1\"; sleep 600",
    );
    assert_eq!(run_result.run.code, 2);
    assert_eq!(
        collect_statuses(&run_result, "client/survives"),
        [Status::Error]
    );
}

#[test]
fn client_without_scenario_support_skips_unreached_checks() {
    let unset =
        "unset MCP_CONFORMANCE_SCENARIO MCP_CONFORMANCE_CONTEXT MCP_CONFORMANCE_PROTOCOL_VERSION";
    let run_result = run_client_script(
        &["--strict", "--only", "client"],
        &format!("{unset}; \"$0\" reference client \"$1\" >/dev/null"),
    );
    assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
    assert_eq!(
        collect_statuses(&run_result, "client/result-type"),
        [Status::Pass]
    );
    assert_eq!(
        collect_statuses(&run_result, "client/cache-key"),
        [Status::Skip]
    );
}

#[test]
fn acceptance_without_report_is_inferred_only_if_client_exits_on_error() {
    let cli_args = [
        "--vector",
        "unknown-result-type",
        "--revision",
        "2026-07-28",
    ];
    let client = "\"$0\" reference client --fault client/result-type \"$1\" >/dev/null";
    assert_eq!(
        collect_statuses(&run_client_script(&cli_args, client), "client/result-type"),
        [Status::Fail]
    );
    let always_succeeding = run_client_script(&cli_args, &format!("{client}; true"));
    assert_eq!(
        collect_statuses(&always_succeeding, "client/result-type"),
        [Status::Skip]
    );
}

#[test]
fn unsupported_era_produces_one_note() {
    let run_result = run_reference_client(&["--vector", "plain"], &["--revision", "2025-06-18"]);
    assert_eq!(
        run_result.report.notes,
        ["The client does not support 2026-07-28."]
    );
    assert!(
        run_result
            .report
            .results
            .iter()
            .all(|result| result.revision.date() == "2025-06-18")
    );
}

#[test]
fn unknown_scenario_produces_note_and_no_failure() {
    let script = "[ $MCP_CONFORMANCE_SCENARIO = tools_call ] && \"$0\" reference client \"$1\"";
    let run_result = run_client_script(&["--vector", "input-rounds"], script);
    assert_eq!(run_result.run.code, 0);
    assert!(run_result.report.notes[0].contains("input-rounds"));
    assert_eq!(
        collect_statuses(&run_result, "client/retry-id"),
        [Status::Skip]
    );
}

#[test]
fn failing_encoding_variant_is_isolated() {
    let cli_args = ["--vector", "legal-forms", "--revision", "2026-07-28"];
    let run_result = run_reference_client(&cli_args, &["--fault", "client/event-stream"]);
    let causes: Vec<_> = run_result
        .report
        .findings()
        .map(|finding| &finding.cause)
        .collect();
    assert_eq!(causes, ["multiline"]);
}

#[test]
fn jobs_option_limits_concurrency() {
    let directory = tempfile::tempdir().unwrap();
    let (lock, collision_marker) = (
        directory.path().join("lock"),
        directory.path().join("clash"),
    );
    let script = format!(
        "mkdir {lock:?} || touch {collision_marker:?}; \"$0\" reference client \"$1\"; rmdir {lock:?}"
    );
    let run_result = run_client_script(&["--jobs", "1", "--vector", "older-*"], &script);
    assert_eq!(run_result.run.code, 0);
    assert!(!collision_marker.exists());
}

#[test]
fn single_argument_command_runs_in_shell() {
    let line = format!("'{PROCTOR}' reference client");
    assert_eq!(
        run_cli(["client", "--vector", "plain", "--", &line]).code,
        0
    );
}

#[test]
fn listen_reports_on_manually_connected_client() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("report.json");
    let mut run = Command::new(PROCTOR)
        .args([
            "client",
            "--listen",
            "127.0.0.1:0",
            "--json",
            path.to_str().unwrap(),
        ])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(run.stderr.take().unwrap()).lines();
    let listen_message = lines.next().unwrap().unwrap();
    let url = listen_message.rsplit(' ').next().unwrap();
    for options in [
        ["--revision", "2025-11-25"],
        ["--fault", "client/client-info"],
    ] {
        let client = run_cli([&["reference", "client"], &options[..], &[url]].concat());
        assert_eq!(client.code, 0, "{client:?}");
    }
    run.stdin.take().unwrap().write_all(b"\n").unwrap();
    assert!(run.wait().unwrap().success());
    let report: Report = serde_json::from_str(&std::fs::read_to_string(path).unwrap()).unwrap();
    let findings: Vec<_> = report.findings().map(|finding| &finding.id).collect();
    assert_eq!(findings, ["client/client-info"]);
    for id in ["client/ping", "client/request-state"] {
        assert!(
            report
                .results
                .iter()
                .any(|result| result.id == id && result.status == Status::Pass),
            "{id}"
        );
    }
}

/// The fault leaves the ping unanswered, like a client that stops reading after the response.
#[test]
fn request_lost_with_its_stream_does_not_block_later_response() {
    let tools = json!([{"name": "add_numbers", "inputSchema": {"type": "object"}}]);
    let listing = json!([{"result": {"tools": tools}}, {"call": {"id": 0, "method": "ping"}}]);
    let streamed = json!([{"call": {"id": 1, "method": "ping"}}, "usual"]);
    let vector = json!({
        "name": "lost",
        "revisions": ["2025-11-25"],
        "replies": [{"on": "tools/list", "send": listing}, {"on": "tools/call", "send": streamed}],
        "expect": [{"client": "finishes"}],
    });
    let file = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    let text = json!({"format": 1, "role": "client", "vectors": [vector]}).to_string();
    std::fs::write(&file, text).unwrap();
    let client = [
        PROCTOR,
        "reference",
        "client",
        "--fault",
        "client/answers-requests",
    ];
    let run_result = run_cli_with_report(
        [
            &["replay", file.path().to_str().unwrap(), "--"],
            &client[..],
        ]
        .concat(),
    );
    assert_eq!(
        collect_statuses(&run_result, "vector/reaction"),
        [Status::Pass],
        "{}",
        run_result.run.stdout
    );
    let logged_in = run_result
        .ids_with_status(Status::Pass)
        .contains("client-auth/pkce");
    assert!(!logged_in, "a replay launches no OAuth scenario");
}
