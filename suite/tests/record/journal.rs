//! The files of `record`: their cost, and their state after a kill or a restart.
#![cfg(unix)]

use std::fs;
use std::path::Path;

use mcp_proctor::protocol::Revision;
use serde_json::{Value, json};

use super::host::Host;
use super::logs::judge_text;
use crate::support::{build_reference_args, run_cli};

/// A server whose `list` tool returns `$1` ids. Every request must have its `id` as second member.
const ID_SERVER: &str = r#"
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *notifications/*) continue ;;
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"ids","version":"1"}}' ;;
    *'"list"'*) result='{"content":[{"type":"text","text":"'$(seq -s ' ' -f '5f0c1a2b-7d3e-4a5b-8c6d-%012.0f' "$1")'"}]}' ;;
    *) result='{"content":[{"type":"text","text":"ok"}]}' ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done"#;

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// Asserts that the recorder has written at most a constant multiple of the file's length.
fn assert_linear_writes(host: &Host, path: &Path) {
    if !cfg!(target_os = "linux") {
        return;
    }
    let counters = fs::read_to_string(format!("/proc/{}/io", host.process_id())).unwrap();
    let written = counters
        .lines()
        .find_map(|line| line.strip_prefix("wchar: "));
    let written_bytes: u64 = written.unwrap().parse().unwrap();
    let file_bytes = fs::metadata(path).unwrap().len();
    assert!(
        written_bytes < 20 * file_bytes,
        "{written_bytes} bytes written for {file_bytes}"
    );
}

#[test]
fn captures_in_an_early_step_take_linear_writes_and_survive_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let saved = [true, false].map(|is_killed| {
        let path = directory.path().join(format!("{is_killed}/ids.json"));
        let words = ["--", "sh", "-c", ID_SERVER, "sh", "200"];
        let mut host = Host::start(&path, &words, Revision::Nov2025);
        let ids = host.call_tool("list", json!({}));
        // The last id stays unused, so the file has reserved whitespace left.
        for id in ids.split(' ').take(199) {
            host.call_tool("fetch", json!({"key": id}));
        }
        assert_linear_writes(&host, &path);
        if !is_killed {
            host.shut_down().assert_exit_code(0);
            assert!(!fs::read_to_string(&path).unwrap().contains(" ,"));
        }
        path
    });
    let recording = read_json(&saved[0]);
    assert_eq!(recording, read_json(&saved[1]));
    let steps = recording["vectors"][0]["steps"].as_array().unwrap();
    assert_eq!(steps.len(), 200);
    assert_eq!(steps[0]["capture"].as_object().unwrap().len(), 199);
    assert_eq!(steps[0]["capture"]["id199"], "/result/content/0/text/198");
    assert_eq!(
        steps[199]["request"]["params"]["arguments"]["key"],
        "${id199}"
    );
}

#[test]
fn interleaved_http_clients_take_linear_writes_and_every_step_is_on_disk() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("desk.json");
    let mut host = Host::spawn(&path, &build_reference_args("http", &[]), Revision::Nov2025);
    let mut sessions = [(); 3].map(|()| {
        host.open_session();
        std::mem::take(&mut host.headers)
    });
    for round in 0..50 {
        for (index, headers) in sessions.iter_mut().enumerate() {
            host.headers.clone_from(headers);
            let order_id = format!("A-{index}{round:03}");
            host.call_tool("lookup_order", json!({"order_id": order_id}));
            let step = &read_json(&path)["vectors"][index]["steps"][round];
            assert_eq!(step["request"]["params"]["arguments"]["order_id"], order_id);
        }
    }
    assert_linear_writes(&host, &path);
    let before_exit = read_json(&path);
    host.shut_down();
    assert_eq!(read_json(&path), before_exit);
}

#[test]
fn each_start_with_an_output_directory_gets_its_own_transcript() {
    let directory = tempfile::tempdir().unwrap();
    let transcript = directory.path().join("traffic.jsonl");
    let words = ["--transcript", transcript.to_str().unwrap(), "--demo"];
    let starts = [("A-1001", ""), ("A-1002", "-2")];
    for (order_id, _) in starts {
        let mut host = Host::start(directory.path(), &words, Revision::Nov2025);
        host.call_tool("lookup_order", json!({"order_id": order_id}));
        host.shut_down().assert_exit_code(0);
    }
    for (order_id, suffix) in starts {
        for name in [
            format!("recording{suffix}.json"),
            format!("traffic{suffix}.jsonl"),
        ] {
            let text = fs::read_to_string(directory.path().join(name)).unwrap();
            assert!(text.contains(order_id));
        }
    }
}

#[test]
fn the_transcript_of_a_killed_recorder_is_complete_and_a_prefix_of_it_is_not() {
    let directory = tempfile::tempdir().unwrap();
    let transcript = directory.path().join("traffic.jsonl");
    let words = ["--transcript", transcript.to_str().unwrap(), "--demo"];
    Host::start(directory.path(), &words, Revision::Nov2025).list_tools();
    run_cli(["judge", transcript.to_str().unwrap()]).assert_exit_code(0);
    let text = fs::read_to_string(&transcript).unwrap();
    let lines: Vec<_> = text.split_inclusive('\n').take(5).collect();
    for header in [lines[0], "{\"format\":1,\"transcript\":\"demo\"}\n"] {
        let prefix = header.to_owned() + &lines[1..].concat();
        judge_text(prefix)
            .run
            .assert_exit_code(2)
            .assert_output_contains("cut off");
    }
}

#[test]
fn a_refused_handshake_is_no_pass() {
    let directory = tempfile::tempdir().unwrap();
    let refusal = r#"{"jsonrpc":"2.0","id":1,"error":{"code":-32601,"message":"No"}}"#;
    let script = format!("read -r line; echo '{refusal}'; cat >/dev/null");
    let host = Host::start(
        directory.path(),
        &["--", "sh", "-c", &script],
        Revision::Nov2025,
    );
    host.shut_down()
        .assert_exit_code(2)
        .assert_output_contains("initialize got error -32601");
}
