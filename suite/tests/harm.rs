//! With default options, a run does no harm to the server's data or the user's files.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use mcp_proctor::internal::transcript::EventKind;
use mcp_proctor::internal::transport::{Connector, Target, ToolCallFilter, ToolPolicy};
use mcp_proctor::protocol::http::HttpRequest;
use mcp_proctor::transport::listen::Reply;
use serde_json::{Value, json};

use crate::hostile::run_with_resource_limits;
use crate::support::TestDirectory;
use crate::transport::{
    InterceptedServer, TIMEOUT, build_http_target, build_shell_launch, connect_to,
    read_events_until,
};

/// Holds the directory `running` from its start until it has saved, after its stdin has closed.
const EXCLUSIVE_SERVER: &str = r#"sh -c 'mkdir running 2>/dev/null || echo >>overlaps; echo >>starts
    "$0" reference server; sleep 0.15; echo >>saves; rmdir running' SELF"#;

#[track_caller]
fn assert_runs_one_process_at_a_time(command: &str) {
    let directory = TestDirectory::new();
    directory.run(&format!("{command} -- {EXCLUSIVE_SERVER}"));
    assert!(!directory.path("overlaps").exists());
    assert!(directory.read("starts").len() > 1);
    assert_eq!(directory.read("saves"), directory.read("starts"));
}

#[test]
fn server_runs_one_process_at_a_time() {
    assert_runs_one_process_at_a_time("server");
}

#[test]
fn fuzz_runs_one_process_at_a_time() {
    assert_runs_one_process_at_a_time("fuzz server --duration 2s --seed 1");
}

#[test]
fn snapshot_and_diff_run_one_process_at_a_time() {
    assert_runs_one_process_at_a_time("snapshot --dir snapshots --update");
    assert_runs_one_process_at_a_time("diff");
}

#[test]
fn jobs_option_allows_concurrent_processes() {
    let directory = TestDirectory::new();
    directory.run(&format!("server --jobs 2 -- {EXCLUSIVE_SERVER}"));
    assert!(directory.path("overlaps").exists());
}

#[tokio::test]
async fn server_behind_a_launcher_finishes_its_sigterm_handler() {
    let directory = TestDirectory::new();
    let saved = directory.path("saved");
    let script = format!(
        "(trap 'sleep 0.2; echo >\"{}\"; exit' TERM; echo ready; sleep 600 & wait); :",
        saved.display()
    );
    let mut link = connect_to(Target::Stdio(build_shell_launch(&script))).await;
    link.next().await;
    link.close().await;
    assert!(saved.exists());
}

/// Answers `ping`, and drops the connection once any other request has been delivered.
fn serve_until_delivery(stream: TcpStream, deliveries: &mpsc::Sender<Value>) -> Option<()> {
    let mut reader = BufReader::new(&stream);
    loop {
        let head = reader.by_ref().lines().map_while(Result::ok);
        let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
        let length = head
            .iter()
            .find_map(|line| line.strip_prefix("Content-Length: "))?;
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body).unwrap();
        let message: Value = serde_json::from_slice(&body).unwrap();
        if message["method"] != "ping" {
            return deliveries.send(message).ok();
        }
        (&stream)
            .write_all(b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n")
            .unwrap();
    }
}

#[tokio::test]
async fn only_requests_without_side_effects_are_resent_after_a_disconnect() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    let (sender, deliveries) = mpsc::channel();
    std::thread::spawn(move || {
        for stream in listener.incoming().take(20) {
            let sender = sender.clone();
            std::thread::spawn(move || serve_until_delivery(stream.unwrap(), &sender));
        }
    });
    let gate = ToolCallFilter::new(ToolPolicy {
        allow: vec!["*".into()],
        ..ToolPolicy::default()
    });
    let connector = Connector::start(build_http_target(url.parse().unwrap()), gate, TIMEOUT)
        .await
        .unwrap();
    let mut link = connector.connect().await.unwrap();
    for (method, expected_count) in [("tools/call", 1), ("vendor/charge", 1), ("tools/list", 2)] {
        for method in ["ping", method] {
            let message =
                json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"name": "charge"}});
            let body = (&message).into();
            link.send_http(HttpRequest {
                body,
                ..link.base_request("POST")
            })
            .unwrap();
            read_events_until(&mut link, |event| {
                matches!(event, EventKind::HttpEnd { .. })
            })
            .await;
        }
        assert_eq!(deliveries.try_iter().count(), expected_count, "{method}");
    }
}

#[test]
fn second_fuzz_run_keeps_an_edited_finding() {
    let directory = TestDirectory::new();
    let command = "fuzz server --seed 1 --cases 1 --revision 2025-11-25 \
                   -- SELF reference server --fault tools/input-schema";
    let list_findings = || {
        let entries = std::fs::read_dir(directory.path("findings")).unwrap();
        entries
            .map(|entry| entry.unwrap().path())
            .collect::<Vec<_>>()
    };
    directory.run(command).assert_exit_code(1);
    let first_run = list_findings();
    std::fs::write(&first_run[0], "edited").unwrap();
    directory.run(command).assert_exit_code(1);
    assert_eq!(std::fs::read_to_string(&first_run[0]).unwrap(), "edited");
    assert_eq!(list_findings().len(), first_run.len() + 1);
}

#[test]
fn memory_does_not_grow_with_the_number_of_large_results() {
    let text = "large ".repeat(1 << 19);
    let server = InterceptedServer::start(move |_, message| {
        let result = match message["method"].as_str()? {
            "tools/list" if message["params"].get("cursor").is_none() => {
                let build_tool = |index| {
                    json!({"name": format!("t{index}"), "description": "d",
                    "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": true}})
                };
                json!({"tools": (0..100).map(build_tool).collect::<Value>()})
            }
            "tools/call" => json!({"content": [{"type": "text", "text": text}]}),
            _ => return None,
        };
        Some(Reply::json(
            200,
            &json!({"jsonrpc": "2.0", "id": message["id"], "result": result}),
        ))
    });
    let judged = run_with_resource_limits(&["--url", server.url.as_str()]);
    assert!(judged.report.messages > 300, "{:#?}", judged.run);
}

#[test]
fn stderr_of_a_failed_start_is_escaped() {
    let command = "server -- sh -c 'printf \"#\\043[error]a\\342\\200\\256b\\n\" >&2; exit 1'";
    let run = TestDirectory::new()
        .run(command)
        .assert_exit_code(2)
        .assert_output_contains("\\u0023#[error]a\\u202eb");
    assert!(!run.stderr.contains("##[") && !run.stderr.contains('\u{202e}'));
}
