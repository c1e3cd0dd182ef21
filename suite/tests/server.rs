//! End-to-end tests of `mcp-proctor server`.

use std::time::Duration;

use mcp_proctor::internal::engine::session::SessionFactory;
use mcp_proctor::internal::run::server;
use mcp_proctor::internal::transport::{Connector, Launch, Target, ToolCallFilter, ToolPolicy};
use mcp_proctor::internal::vector;
use mcp_proctor::judge::Status;
use mcp_proctor::protocol::Revision;
use serde_json::json;

use crate::support::{
    Run, RunWithReport, build_reference_args, find_free_port, run_cli, run_cli_with_report,
};

fn run_reference_server(transport: &str, cli_args: &[&str], target_args: &[&str]) -> RunWithReport {
    let cli_args = ["server"].iter().chain(cli_args).map(|&arg| arg.to_owned());
    run_cli_with_report(cli_args.chain(build_reference_args(transport, target_args)))
}

#[track_caller]
fn assert_startup_error(run: &Run, message: &str) {
    assert_eq!((run.code, run.stdout.as_str()), (2, ""), "{run:#?}");
    assert_eq!(run.stderr.matches("error:").count(), 1, "{}", run.stderr);
    assert!(run.stderr.contains(message), "{}", run.stderr);
}

#[test]
fn demo_passes_on_both_transports() {
    for transport in ["stdio", "http"] {
        let run = run_cli(["server", "--demo", "--strict", "--transport", transport]);
        assert_eq!(run.code, 0, "{}", run.stdout);
    }
}

#[test]
fn missing_command_is_named_in_error() {
    assert_startup_error(
        &run_cli(["server", "--", "no-such-program"]),
        "no-such-program",
    );
}

#[test]
fn closed_port_is_named_in_error() {
    let address = format!("127.0.0.1:{}", find_free_port());
    assert_startup_error(
        &run_cli(["server", "--url", &format!("http://{address}/mcp")]),
        &address,
    );
}

#[test]
fn non_mcp_url_is_reported() {
    let args = build_reference_args("http", &[]).into_iter().map(|arg| {
        if arg.starts_with("http://") {
            arg.replace("/mcp", "/other")
        } else {
            arg
        }
    });
    assert_startup_error(
        &run_cli(["server".to_owned()].into_iter().chain(args)),
        "not an MCP endpoint",
    );
}

#[test]
fn startup_exit_shows_server_stderr() {
    let run = run_cli([
        "server",
        "--",
        "sh",
        "-c",
        "echo DATABASE_URL is not set >&2; exit 3",
    ]);
    assert_startup_error(&run, "DATABASE_URL is not set");
    assert!(
        run.stderr.contains("code 3") && run.stderr.contains("--inherit-env"),
        "{}",
        run.stderr
    );
}

#[test]
fn unsupported_revision_is_error() {
    let cli_args = ["server", "--revision", "2026-07-28"].map(str::to_owned);
    let run = run_cli(
        cli_args
            .into_iter()
            .chain(build_reference_args("stdio", &["--revision", "2025-06-18"])),
    );
    assert_startup_error(&run, "does not support 2026-07-28; it supports 2025-06-18");
}

#[test]
fn older_server_is_judged_by_its_revision() {
    let run_result = run_reference_server("stdio", &["--strict"], &["--revision", "2025-03-26"]);
    assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
    assert!(
        run_result
            .report
            .results
            .iter()
            .all(|result| result.revision == Revision::Mar2025)
    );
    assert!(
        run_result
            .ids_with_status(Status::Pass)
            .contains("jsonrpc/batch")
    );
}

#[test]
fn run_continues_after_crash() {
    for transport in ["stdio", "http"] {
        let run_result = run_reference_server(
            transport,
            &["--revision", "2025-11-25"],
            &["--fault", "jsonrpc/stays-up"],
        );
        assert_eq!(
            (run_result.run.code, run_result.report.findings().count()),
            (1, 1),
            "{}",
            run_result.run.stdout
        );
        assert!(
            run_result
                .ids_with_status(Status::Pass)
                .contains("tools/unknown-tool")
        );
    }
}

#[test]
fn warnings_fail_only_strict_run() {
    let run = |cli_args: &[&str]| {
        run_reference_server(
            "stdio",
            &[&["--only", "tools/unknown-tool"], cli_args].concat(),
            &["--fault", "tools/unknown-tool"],
        )
        .run
        .code
    };
    assert_eq!((run(&[]), run(&["--strict"])), (0, 1));
}

#[test]
fn state_dependent_failure_includes_earlier_traffic() {
    let run_result = run_reference_server(
        "stdio",
        &["--revision", "2025-11-25"],
        &["--fault", "schema/result:after-junk"],
    );
    let finding = run_result.report.findings().next().unwrap();
    assert!(
        finding
            .message
            .contains("only after earlier traffic: not-json"),
        "{}",
        run_result.run.stdout
    );
    assert_eq!(finding.evidence[0].text, "this is not JSON");
    assert!(!finding.rerun.as_ref().unwrap().contains("--only"));
}

#[test]
fn single_instance_server_is_tested_in_both_eras() {
    let directory = tempfile::tempdir().unwrap();
    let lock = directory.path().join("lock");
    let mut args = build_reference_args("stdio", &[]);
    args.splice(
        1..1,
        ["flock", "--nonblock", lock.to_str().unwrap()].map(str::to_owned),
    );
    let run_result = run_cli_with_report(
        ["server".to_owned(), "--strict".to_owned()]
            .into_iter()
            .chain(args),
    );
    assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
    assert!(
        run_result
            .report
            .notes
            .iter()
            .all(|note| !note.contains("not tested")),
        "{}",
        run_result.run.stdout
    );
}

/// For each of three vectors that call a slow tool, returns the number of vectors that ran earlier
/// on its connection.
async fn count_predecessors(jobs: Option<usize>) -> Vec<usize> {
    let arguments = json!({"order_id": "A-1001", "carriers": 8});
    let call =
        json!({"method": "tools/call", "params": {"name": "${tool/name}", "arguments": arguments}});
    let vectors = ["first", "second", "third"].map(|name| {
        json!({
            "name": name, "revisions": ["handshake"], "overlaps": true,
            "each": {"tool": "tools"}, "where": {"tool": {"name": "trace_parcel"}},
            "steps": [{"request": call, "expect": {"result": {"$any": true}}}],
        })
    });
    let file = vector::parse(&json!({"format": 1, "vectors": vectors}).to_string()).unwrap();
    let args = build_reference_args("http", &[]);
    let target = Target::Http {
        url: args[1].parse().unwrap(),
        launch: Launch::from_command(&args[3..]),
        headers: Default::default(),
    };
    let timeout = Duration::from_secs(30);
    let connector = Connector::start(target, ToolCallFilter::new(ToolPolicy::default()), timeout)
        .await
        .unwrap();
    let factory = SessionFactory::new(connector, timeout);
    let options = server::Options {
        jobs,
        ..Default::default()
    };
    let finished = server::run_vectors(&factory, &options, &file.vectors)
        .await
        .unwrap();
    factory.connector.stop().await;
    assert_eq!(finished.report.findings().count(), 0);
    finished
        .job_results
        .iter()
        .map(|played| played.predecessor_count)
        .collect()
}

#[tokio::test]
async fn slow_tool_is_called_on_parallel_connections() {
    assert_eq!(count_predecessors(None).await, [0, 0, 0]);
    assert_eq!(count_predecessors(Some(1)).await, [0, 1, 2]);
}
