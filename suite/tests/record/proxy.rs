//! `record`, from the perspective of its host and its server.
#![cfg(unix)]

use std::fs;

use mcp_proctor::internal::protocol::{Revision, jsonrpc};
use mcp_proctor::judge::Status;
use serde_json::{Value, json};

use super::host::{ERAS, Host};
use super::mock_server::MutableMockServer;
use crate::support::{build_reference_args, map_in_parallel, run_cli, run_cli_with_report};

#[test]
fn recording_replays_in_every_era_and_transport() {
    let cases: Vec<_> = ["stdio", "http"]
        .into_iter()
        .flat_map(|transport| ERAS.map(|revision| (transport, revision)))
        .collect();
    map_in_parallel(&cases, |&(transport, revision)| {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("desk é.json");
        let mut host = Host::start(&file, &build_reference_args(transport, &[]), revision);
        host.list_tools();
        host.call_tool("lookup_order", json!({"order_id": "A-1001"}));
        host.call_tool(
            "create_ticket",
            json!({"subject": "Costs ${price}", "priority": "low"}),
        );
        host.call("tools/call", json!({"name": "trace_parcel", "arguments": {"order_id": "A-1001"}, "_meta": {"progressToken": 7}}));
        host.call("resources/read", json!({"uri": "helpdesk://nothing"}));
        if transport == "stdio" || revision.is_stateless() {
            assert!(
                host.call_tool("cancel_order", json!({"order_id": "A-1001"}))
                    .contains("is cancelled")
            );
        }
        let recorded = host.shut_down();
        assert_eq!(recorded.code, 0, "{recorded:#?}");
        assert!(!fs::read_to_string(&file).unwrap().contains("requestState"));

        let other_transport = if transport == "stdio" {
            "http"
        } else {
            "stdio"
        };
        let args = [
            "replay",
            file.to_str().unwrap(),
            "--allow-tool",
            "*",
            "--revision",
            "all",
        ]
        .map(String::from);
        let replayed = run_cli_with_report(
            args.into_iter()
                .chain(build_reference_args(other_transport, &[])),
        );
        let expectation_results = replayed
            .report
            .results
            .iter()
            .filter(|result| result.id == "vector/expectation");
        let passed = expectation_results
            .filter(|result| result.status == Status::Pass)
            .count();
        assert!(
            passed == 5 && replayed.run.code == 0,
            "{transport} {revision}: {}",
            replayed.run.stdout
        );
    });
}

#[test]
fn sse_fallback_with_tasks_is_recorded_and_replayed() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("desk.json");
    let host = Host::spawn(&file, &build_reference_args("sse", &[]), Revision::Nov2025);
    run_cli(["reference", "client", host.url.as_ref().unwrap()]).assert_exit_code(0);
    host.shut_down()
        .assert_exit_code(0)
        .assert_output_contains("2025-11-25 sse");
    let args = ["replay", file.to_str().unwrap(), "--allow-tool", "*"].map(String::from);
    run_cli(args.into_iter().chain(build_reference_args("stdio", &[]))).assert_exit_code(0);
}

#[test]
fn replay_follows_task_to_completion() {
    let directory = tempfile::tempdir().unwrap();
    let (file, server) = (
        directory.path().join("task.json"),
        build_reference_args("stdio", &["--fixtures"]),
    );
    let mut host = Host::start(&file, &server, Revision::Nov2025);
    let call = json!({"name": "slow_compute", "arguments": {"seconds": 0}, "task": {}});
    let task = json!({"taskId": host.call("tools/call", call)["task"]["taskId"]});
    host.call("tasks/result", task.clone());
    assert_eq!(host.call("tasks/get", task)["status"], "completed");
    host.shut_down().assert_exit_code(0);
    assert!(fs::read_to_string(&file).unwrap().contains("${task1}"));
    let args = ["replay", file.to_str().unwrap(), "--only", "vector"].map(String::from);
    run_cli(args.into_iter().chain(server))
        .assert_exit_code(0)
        .assert_output_contains("1 passed");
}

#[test]
fn bytes_are_forwarded_unchanged_and_unbuffered() {
    let directory = tempfile::tempdir().unwrap();
    let mut host = Host::spawn(
        &directory.path().join("a.json"),
        &["--", "cat"],
        Revision::Nov2025,
    );
    for bytes in [
        &b"{ \"a\" : 1.0 }\r\n\n"[..],
        b"no line feed yet",
        b"\xff\xfe\n",
    ] {
        host.write(bytes);
        assert_eq!(host.read(bytes.len()), bytes);
    }
    let output = host.shut_down();
    assert_eq!((output.code, output.stdout.as_str()), (1, ""));
    assert!(
        output.stderr.contains("stdio/clean-stdout"),
        "{}",
        output.stderr
    );
}

#[test]
fn completed_requests_are_saved_after_kill() {
    let directory = tempfile::tempdir().unwrap();
    let (file, transcript) = (
        directory.path().join("a.json"),
        directory.path().join("a.jsonl"),
    );
    let args = [
        vec!["--transcript".to_owned(), transcript.display().to_string()],
        build_reference_args("stdio", &[]),
    ]
    .concat();
    let mut host = Host::start(&file, &args, Revision::Jul2026);
    host.call_tool("lookup_order", json!({"order_id": "A-1001"}));
    host.call_tool("lookup_order", json!({"order_id": "A-1002"}));
    drop(host);
    let saved: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    assert_eq!(
        saved["vectors"][0]["steps"][1]["request"]["params"]["arguments"]["order_id"],
        "A-1002"
    );
    assert_eq!(
        run_cli(["replay", file.to_str().unwrap(), "--demo"]).code,
        0
    );
    assert_eq!(run_cli(["judge", transcript.to_str().unwrap()]).code, 0);
}

#[test]
fn recording_is_overwritten_only_with_force() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("a.json");
    fs::write(&file, "mine").unwrap();
    let rejected = run_cli(["record", "-o", file.to_str().unwrap(), "--demo"]);
    assert!(
        rejected.code == 2 && rejected.stderr.contains("--force"),
        "{rejected:#?}"
    );
    assert_eq!(
        run_cli([
            "record",
            "-o",
            file.to_str().unwrap(),
            "--force",
            "--",
            "false"
        ])
        .code,
        2
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), "mine");

    for output_path in [&file, directory.path(), directory.path()] {
        Host::start(output_path, &["--force", "--demo"], Revision::Nov2025).list_tools();
    }
    for name in ["a.json", "recording.json", "recording-2.json"] {
        assert!(
            fs::read_to_string(directory.path().join(name))
                .unwrap()
                .contains("lookup_order")
        );
    }
}

#[test]
fn secrets_are_never_written_to_disk() {
    let (mock_server, directory) = (MutableMockServer::start(), tempfile::tempdir().unwrap());
    let (file, transcript) = (
        directory.path().join("a.json"),
        directory.path().join("a.jsonl"),
    );
    let mut host = Host::start(
        &file,
        &[
            "--url",
            &mock_server.url,
            "--transcript",
            transcript.to_str().unwrap(),
        ],
        Revision::Nov2025,
    );
    host.headers
        .push(("Authorization".into(), "Bearer token-of-the-host-1".into()));
    assert!(
        host.call_tool(
            "get_ticket",
            json!({"signed": true, "note": "key-from-the-host-1"})
        )
        .ends_with("token-of-the-host-1")
    );
    let output = host.shut_down();
    for text in [
        fs::read_to_string(&file).unwrap(),
        fs::read_to_string(&transcript).unwrap(),
        output.stdout,
    ] {
        assert!(!text.contains("the-host-1"), "{text}");
    }
    let replayed = run_cli([
        "replay",
        file.to_str().unwrap(),
        "--url",
        &mock_server.url,
        "--header",
        "Authorization: Bearer another-token-2",
    ]);
    assert_eq!(replayed.code, 0, "{replayed:#?}");
}

#[test]
fn proxy_rejects_foreign_host_and_origin() {
    let (mock_server, directory) = (MutableMockServer::start(), tempfile::tempdir().unwrap());
    let mut host = Host::spawn(
        &directory.path().join("a.json"),
        &[
            "--url",
            &mock_server.url,
            "--header",
            "Authorization: Bearer token-12345",
        ],
        Revision::Nov2025,
    );
    let ping = jsonrpc::build_request(1, "ping", Value::Null);
    assert_eq!(host.post(&ping).0.status, 200);
    for (name, value) in [
        ("Host", "other.invalid"),
        ("Origin", "http://other.invalid"),
    ] {
        host.headers = vec![(name.into(), value.into())];
        assert_eq!(host.post(&ping).0.status, 403);
    }
}

#[test]
fn server_is_judged_while_recording() {
    let directory = tempfile::tempdir().unwrap();
    let mut host = Host::start(
        &directory.path().join("a.json"),
        &build_reference_args("stdio", &["--fault", "jsonrpc/unknown-method"]),
        Revision::Nov2025,
    );
    host.call("mcp-proctor-no-such/method", json!({}));
    let output = host.shut_down();
    assert!(
        output.code == 1 && output.stderr.contains("jsonrpc/unknown-method"),
        "{output:#?}"
    );
}
