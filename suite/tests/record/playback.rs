//! `replay --client`: a mock server that plays back a recording.
#![cfg(unix)]

use std::path::Path;

use mcp_proctor::judge::Status;
use mcp_proctor::protocol::Revision;
use serde_json::{Value, json};

use super::host::{ERAS, Host};
use crate::support::{PROCTOR, run_cli_with_report};

fn run_scenario(host: &mut Host) -> Vec<String> {
    host.list_tools();
    let ticket = json!({"subject": "Costs ${price}", "priority": "low"});
    let traced = host.call("tools/call", json!({"name": "trace_parcel", "arguments": {"order_id": "A-1"}, "_meta": {"progressToken": 7}}));
    vec![
        host.call_tool("create_ticket", ticket.clone()),
        host.call_tool("create_ticket", ticket),
        host.call_tool("cancel_order", json!({"order_id": "A-1"})),
        traced["content"].to_string(),
    ]
}

fn read_vector_steps(file: &Path) -> Value {
    let saved: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    saved["vectors"][0]["steps"].clone()
}

#[test]
fn playback_serves_recorded_responses_elicitations_and_progress_in_both_eras() {
    for (recorded_in, replayed_in) in [(ERAS[0], ERAS[1]), (ERAS[1], ERAS[0])] {
        let directory = tempfile::tempdir().unwrap();
        let (first, second) = (
            directory.path().join("first.json"),
            directory.path().join("second.json"),
        );
        let original = run_scenario(&mut Host::start(&first, &["--demo"], recorded_in));
        let mut playback_server = std::process::Command::new(PROCTOR)
            .args([
                "replay",
                first.to_str().unwrap(),
                "--client",
                "--transport",
                "stdio",
                "--listen",
                "127.0.0.1:0",
            ])
            .stdin(std::process::Stdio::piped())
            .stdout(std::process::Stdio::null())
            .stderr(std::process::Stdio::piped())
            .spawn()
            .unwrap();
        let mut stderr_lines = std::io::BufRead::lines(std::io::BufReader::new(
            playback_server.stderr.take().unwrap(),
        ));
        let listen_message = stderr_lines.next().unwrap().unwrap();
        let mut host = Host::start(
            &second,
            &["--", listen_message.split_once(": ").unwrap().1],
            replayed_in,
        );
        let repeated = run_scenario(&mut host);
        let record_output = host.shut_down();
        std::io::Write::write_all(playback_server.stdin.as_mut().unwrap(), b"\n").unwrap();
        playback_server.wait().unwrap();

        assert_eq!(repeated, original);
        assert_eq!(record_output.code, 0, "{}", record_output.stderr);
        let count_interleaved_messages = |file| {
            ["notifications/progress", "elicitation/create"]
                .map(|method| read_vector_steps(file).to_string().matches(method).count())
        };
        assert_eq!(
            (
                count_interleaved_messages(&first),
                count_interleaved_messages(&second)
            ),
            ([4, 1], [4, 1])
        );
    }
}

#[test]
fn launched_client_is_judged_and_must_succeed() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("desk.json");
    run_scenario(&mut Host::start(&file, &["--demo"], Revision::Jul2026));
    let replay = |script: &str| {
        run_cli_with_report([
            "replay",
            file.to_str().unwrap(),
            "--client",
            "--",
            "sh",
            "-c",
            script,
            PROCTOR,
        ])
    };
    let passed = replay(r#""$0" reference client "$1"; true"#);
    assert!(
        passed.run.code == 0 && passed.ids_with_status(Status::Pass).len() > 5,
        "{:#?}",
        passed.run
    );
    let failed = replay(r#""$0" reference client "$1"; false"#);
    assert_eq!(
        Vec::from_iter(failed.finding_ids()),
        ["replay/client-succeeds"]
    );
}

#[test]
fn replay_of_a_client_vector_writes_its_transcript() {
    let directory = crate::support::TestDirectory::new();
    directory.write(
        "client.json",
        include_str!("../../../vectors/client/controls.json"),
    );
    directory
        .run("replay client.json --transcript run.jsonl -- SELF reference client")
        .assert_exit_code(0);
    directory.run("judge run.jsonl").assert_exit_code(0);
    assert!(directory.read("run.jsonl").contains("tools/list"));
}
