//! `judge` on other programs' logs.

use mcp_proctor::internal::protocol::jsonrpc::{
    build_error, build_notification, build_request, build_result,
};
use mcp_proctor::judge::Status;
use serde_json::{Value, json};

use crate::support::{RunWithReport, run_cli, run_cli_with_report};

pub fn judge_text(text: impl AsRef<[u8]>) -> RunWithReport {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    run_cli_with_report(["judge", file.path().to_str().unwrap()])
}

pub fn collect_findings(run_result: &RunWithReport) -> Vec<(&str, Status)> {
    run_result
        .report
        .findings()
        .map(|result| (result.id.as_str(), result.status))
        .collect()
}

pub fn build_handshake() -> [Value; 3] {
    let info = json!({"name": "shop", "version": "1"});
    [
        build_request(
            1,
            "initialize",
            json!({"protocolVersion": "2025-11-25", "capabilities": {"roots": {}}, "clientInfo": info}),
        ),
        build_result(
            &1.into(),
            json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}),
        ),
        build_notification("notifications/initialized", Value::Null),
    ]
}

/// Each message with whether the client sent it. Both sides use the ids 1 and 2.
fn build_conversation(unknown_method_code: i64) -> Vec<(bool, Value)> {
    let [initialize, response, initialized] = build_handshake();
    vec![
        (true, initialize),
        (false, response),
        (true, initialized),
        (
            true,
            build_request(
                2,
                "tools/call",
                json!({"name": "walk", "_meta": {"progressToken": "p"}}),
            ),
        ),
        (false, build_request(1, "ping", Value::Null)),
        (true, build_result(&1.into(), json!({}))),
        (false, build_request(2, "roots/list", Value::Null)),
        (
            false,
            build_notification(
                "notifications/progress",
                json!({"progressToken": "p", "progress": 1}),
            ),
        ),
        (true, build_result(&2.into(), json!({"roots": []}))),
        (false, build_result(&2.into(), json!({"content": []}))),
        (true, build_request(3, "no/such", Value::Null)),
        (false, build_error(&3.into(), unknown_method_code, "No")),
    ]
}

fn format_json_lines(messages: impl IntoIterator<Item = Value>) -> String {
    messages
        .into_iter()
        .map(|message| format!("{message}\n"))
        .collect()
}

fn build_pings(ids: std::ops::Range<u64>) -> impl Iterator<Item = Value> {
    ids.flat_map(|id| {
        [
            build_request(id, "ping", Value::Null),
            build_result(&id.into(), json!({})),
        ]
    })
}

#[test]
fn every_log_format_gets_same_verdict() {
    fn select_label(is_client: bool, labels: [&str; 2]) -> &str {
        labels[usize::from(!is_client)]
    }
    let formatters: [fn(bool, &Value) -> String; 8] = [
        |_, message| message.to_string(),
        |_, message| format!("{message}\r\n"),
        |is_from_client, message| {
            json!({"from": select_label(is_from_client, ["client", "server"]), "message": message})
                .to_string()
        },
        |is_from_client, message| {
            json!({"id": 7, "direction": select_label(is_from_client, ["in", "out"]), "data": message.to_string()})
                .to_string()
        },
        |is_from_client, message| {
            json!({"ts": 1.5, "dir": select_label(is_from_client, ["client_to_server", "server_to_client"]), "payload": message}).to_string()
        },
        |is_from_client, message| {
            format!("{} {message}", select_label(is_from_client, ["-->", "<--"]))
        },
        |is_from_client, message| {
            format!(
                "starting up\n2026-08-01T10:00:00.000Z [shop] [info] Message from {}: {message} {{ metadata: undefined }}",
                select_label(is_from_client, ["client", "server"])
            )
        },
        |is_from_client, message| {
            json!({"log": format!("{} {message}\n", select_label(is_from_client, ["recv", "send"]))}).to_string()
        },
    ];
    for formatter in formatters {
        for (code, expected) in [
            (-32601, vec![]),
            (-32602, vec![("jsonrpc/unknown-method", Status::Fail)]),
        ] {
            let text: String = build_conversation(code)
                .iter()
                .map(|(is_from_client, message)| formatter(*is_from_client, message) + "\n")
                .collect();
            let run_result = judge_text(format!("\u{feff}{text}"));
            assert_eq!(
                (
                    collect_findings(&run_result),
                    run_result.run.stderr.as_str(),
                    run_result.report.messages
                ),
                (expected, "", 12),
                "{text}"
            );
        }
    }
}

#[test]
fn utf_16_log_is_accepted() {
    let text = format!("\u{feff}{}", format_json_lines(build_handshake()));
    assert_eq!(
        judge_text(
            text.encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect::<Vec<_>>()
        )
        .run
        .code,
        0
    );
}

#[test]
fn log_may_be_partial_or_contain_several_runs() {
    let complete_log: Vec<_> = build_conversation(-32601)
        .into_iter()
        .map(|(_, message)| message)
        .collect();
    for messages in [
        complete_log[1..].to_vec(),
        complete_log[3..].to_vec(),
        complete_log[..4].to_vec(),
        [&complete_log[..7], &complete_log[..]].concat(),
    ] {
        let run_result = judge_text(format_json_lines(messages));
        assert_eq!(
            (run_result.run.code, collect_findings(&run_result)),
            (0, vec![]),
            "{}",
            run_result.run.stdout
        );
    }
}

#[test]
fn unanswered_request_status_depends_on_later_traffic() {
    let (list, call) = (
        build_request(2, "tools/list", Value::Null),
        build_request(2, "tools/call", json!({"name": "walk"})),
    );
    for (pending, later_ping_count, status) in [
        (&list, 2, Some(Status::Fail)),
        (&list, 1, Some(Status::Warn)),
        (&call, 2, Some(Status::Warn)),
        (&call, 1, None),
    ] {
        let run_result = judge_text(format_json_lines(
            build_handshake()
                .into_iter()
                .chain([pending.clone()])
                .chain(build_pings(3..3 + later_ping_count)),
        ));
        assert_eq!(
            collect_findings(&run_result),
            Vec::from_iter(status.map(|status| ("jsonrpc/answers-requests", status)))
        );
    }
}

#[test]
fn server_exit_during_request_fails() {
    let lines = build_conversation(0)
        .into_iter()
        .take(4)
        .map(|(is_from_client, message)| {
            format!(
                "[shop] [info] Message from {}: {message}\n",
                if is_from_client { "client" } else { "server" }
            )
        });
    let run_result = judge_text(
        lines.collect::<String>() + "[shop] [info] Server transport closed unexpectedly\n",
    );
    assert_eq!(
        collect_findings(&run_result),
        [("jsonrpc/stays-up", Status::Fail)]
    );
}

#[test]
fn damaged_line_is_reported_without_finding() {
    let complete_log = format_json_lines(build_handshake().into_iter().chain(build_pings(2..6)));
    for damaged_line in [4, 5] {
        let lines = complete_log.lines().enumerate().map(|(index, line)| {
            if index + 1 == damaged_line {
                &line[..20]
            } else {
                line
            }
        });
        let run_result = judge_text(lines.collect::<Vec<_>>().join("\n"));
        assert_eq!(
            (run_result.run.code, collect_findings(&run_result)),
            (2, vec![])
        );
        assert!(
            run_result
                .run
                .stderr
                .contains(&format!("line {damaged_line}: ")),
            "{}",
            run_result.run.stderr
        );
    }
}

#[test]
fn file_without_traffic_exits_with_2() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for text in ["", "hello\n", "{\"log\": {\"entries\": []}}"] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(run_cli(["judge", file.path().to_str().unwrap()]).code, 2);
    }
}
