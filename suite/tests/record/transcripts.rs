//! `judge` on mcp-proctor transcripts and on HAR files.

use std::fs;

use mcp_proctor::judge::{Report, Status};
use serde_json::{Value, json};

use super::logs::{build_handshake, collect_findings, judge_text};
use crate::support::{build_reference_args, map_in_parallel, run_cli, run_cli_with_report};

#[test]
fn transcript_reproduces_results_of_its_run() {
    map_in_parallel(&["stdio", "http"], |transport| {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("run.jsonl").display().to_string();
        let args = ["server", "--transcript", &path].map(String::from);
        let live = run_cli_with_report(args.into_iter().chain(build_reference_args(
            transport,
            &["--fault", "jsonrpc/unknown-method"],
        )));
        let offline = run_cli_with_report(["judge", &path]);
        let verdicts = |report: &Report| {
            report
                .results
                .iter()
                .map(|result| (result.name(), result.revision, result.status))
                .collect::<Vec<_>>()
        };
        assert_eq!(verdicts(&offline.report), verdicts(&live.report));
        assert_eq!(
            (offline.run.code, offline.report.messages),
            (1, live.report.messages)
        );
    });
}

#[test]
fn damaged_transcript_is_judged_up_to_reported_line() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("run.jsonl");
    assert_eq!(
        run_cli([
            "server",
            "--demo",
            "--only",
            "jsonrpc/unknown-method",
            "--transcript",
            path.to_str().unwrap()
        ])
        .code,
        0
    );
    let complete_text = fs::read_to_string(path).unwrap();
    let first_lines: String = complete_text.split_inclusive('\n').take(8).collect();
    for (text, problem) in [
        (first_lines.clone(), "line 8: the file is cut off"),
        (first_lines + "{\"at\":1", "line 9: the JSON is cut off"),
    ] {
        let truncated = judge_text(text);
        assert!(
            truncated.run.code == 2
                && truncated.run.stderr.contains(problem)
                && !truncated.ids_with_status(Status::Pass).is_empty(),
            "{:#?}",
            truncated.run
        );
    }
    let newer = directory.path().join("newer.jsonl");
    fs::write(
        &newer,
        complete_text.replacen("\"format\":1", "\"format\":2", 1),
    )
    .unwrap();
    assert!(
        run_cli(["judge", newer.to_str().unwrap()])
            .stderr
            .contains("upgrade")
    );
}

pub fn build_har_entry(
    method: &str,
    body: Option<&Value>,
    status: u16,
    media_type: &str,
    text: &str,
) -> Value {
    let mut headers = vec![
        ("content-type", "application/json"),
        ("accept", "application/json, text/event-stream"),
        (":path", "/mcp"),
    ];
    if body.is_none_or(|body| body["method"] != "initialize") {
        headers.extend([
            ("mcp-session-id", "0a1b2c3d4e5f60718293a4b5c6d7e8f9"),
            ("mcp-protocol-version", "2025-11-25"),
        ]);
    }
    let fields = |pairs: &[(&str, &str)]| {
        pairs
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect::<Value>()
    };
    json!({
        "request": {"method": method, "url": "https://shop.invalid/mcp", "headers": fields(&headers), "postData": body.map(|body| json!({"text": body.to_string()}))},
        "response": {"status": status, "headers": fields(&[("mcp-session-id", "0a1b2c3d4e5f60718293a4b5c6d7e8f9")]), "content": {"mimeType": media_type, "text": text}},
    })
}

fn build_har(reply: &Value) -> String {
    let [initialize, result, initialized] = build_handshake();
    let (ping, pong) = (
        json!({"jsonrpc": "2.0", "id": 2, "method": "ping"}),
        json!({"jsonrpc": "2.0", "id": 2, "result": {}}),
    );
    let entries = [
        json!({"request": {"method": "GET", "url": "https://shop.invalid/logo.png"}, "response": {"status": 404}}),
        build_har_entry(
            "POST",
            Some(&initialize),
            200,
            "application/json",
            &result.to_string(),
        ),
        build_har_entry("POST", Some(&initialized), 202, "", ""),
        build_har_entry(
            "GET",
            None,
            200,
            "text/event-stream",
            &format!("data: {ping}\n\n"),
        ),
        build_har_entry("POST", Some(&pong), 202, "", ""),
        build_har_entry(
            "POST",
            Some(&ping),
            200,
            "text/event-stream",
            &format!("event: message\ndata: {reply}\n\n"),
        ),
        build_har_entry(
            "POST",
            Some(&json!({"jsonrpc": "2.0", "id": 3, "method": "ping"})),
            0,
            "",
            "",
        ),
    ];
    format!(
        "{:#}",
        json!({"log": {"version": "1.2", "entries": entries}})
    )
}

#[test]
fn har_is_judged_ignoring_non_mcp_traffic() {
    let clean = judge_text(build_har(&json!({"jsonrpc": "2.0", "id": 2, "result": {}})));
    assert_eq!(
        (clean.run.code, collect_findings(&clean)),
        (0, vec![]),
        "{}",
        clean.run.stdout
    );
    let wrong_id = judge_text(build_har(
        &json!({"jsonrpc": "2.0", "id": "2", "result": {}}),
    ));
    assert_eq!(
        collect_findings(&wrong_id),
        [("jsonrpc/reply-id", Status::Fail)]
    );
    assert!(!wrong_id.run.stdout.contains("0a1b2c3d"));
}

#[test]
fn truncated_har_reports_results_and_error_line() {
    let complete_text = build_har(&json!({"jsonrpc": "2.0", "id": 2, "result": {}}));
    let truncated = judge_text(
        complete_text
            .split_inclusive('\n')
            .take(150)
            .collect::<String>(),
    );
    assert!(
        truncated.run.code == 2
            && truncated
                .run
                .stderr
                .contains("line 151: the JSON is cut off")
            && !truncated.ids_with_status(Status::Pass).is_empty(),
        "{:#?}",
        truncated.run
    );
}

#[test]
fn get_rejection_is_not_matched_to_pending_post() {
    let [initialize, result, _] = build_handshake();
    let headers = [
        ["content-type", "application/json"],
        ["accept", "application/json, text/event-stream"],
    ];
    let request = |exchange, method, body: String| json!({"event": "http-request", "exchange": exchange, "method": method, "url": "http://localhost/mcp", "headers": headers, "body": body});
    let head = |exchange, status| json!({"event": "http-head", "exchange": exchange, "status": status, "headers": [headers[0]]});
    let body = |exchange, message: Value| json!({"event": "http-body", "exchange": exchange, "data": message.to_string()});
    let events = [
        json!({"event": "open", "transport": "http", "tested": "server"}),
        request(1, "POST", initialize.to_string()),
        request(2, "GET", String::new()),
        head(2, 405),
        body(
            2,
            json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32000, "message": "No"}}),
        ),
        head(1, 200),
        body(1, result),
        json!({"event": "close"}),
    ];
    let lines = events.into_iter().zip(1..).map(|(mut event, timestamp)| {
        (event["at"], event["connection"]) = (timestamp.into(), 1.into());
        format!("{event}\n")
    });
    let run_result = judge_text(
        "{\"format\":1,\"transcript\":\"shop\"}\n".to_owned() + &lines.collect::<String>(),
    );
    assert_eq!(
        (run_result.run.code, collect_findings(&run_result)),
        (0, vec![]),
        "{:#?}",
        run_result.run
    );
}
