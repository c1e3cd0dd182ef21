//! `judge` on the logs of VS Code, Claude Desktop and Cursor.

use mcp_proctor::internal::protocol::jsonrpc::{build_error, build_request, build_result};
use mcp_proctor::judge::Status;
use serde_json::{Value, json};

use super::logs::{build_handshake, collect_findings, judge_text};

type FormatMessage = fn(bool, &str) -> String;

const HOST_FORMATS: [FormatMessage; 3] = [format_vscode, format_claude, format_claude_shared];

fn format_vscode(is_from_client: bool, message: &str) -> String {
    let direction = ["server -> editor", "editor -> server"][usize::from(is_from_client)];
    format!("2026-03-04 08:15:00.120 [debug] [{direction}] {message}\n")
}

fn format_claude(is_from_client: bool, message: &str) -> String {
    let sender = ["server", "client"][usize::from(is_from_client)];
    format!(
        "2026-03-04T08:15:00.120Z [shop] [info] Message from {sender}: {message} {{ metadata: undefined }}\n"
    )
}

fn format_claude_shared(is_from_client: bool, message: &str) -> String {
    let sender = ["server", "client"][usize::from(is_from_client)];
    format!("2026-03-04T08:15:00.120Z [info] [shop] Message from {sender}: {message}\r\n")
}

/// A handshake and a `tools/list` whose one tool has an `inputSchema` of `schema_type`.
pub fn build_session(schema_type: &str) -> Vec<Value> {
    let tools = json!({"tools": [{"name": "walk", "inputSchema": {"type": schema_type}}]});
    let list = [
        build_request(2, "tools/list", json!({})),
        build_result(&2.into(), tools),
    ];
    build_handshake().into_iter().chain(list).collect()
}

fn format_log(format: FormatMessage, messages: &[Value]) -> String {
    let lines = messages.iter();
    lines
        .map(|message| format(message.get("method").is_some(), &message.to_string()))
        .collect()
}

fn build_pings() -> Vec<Value> {
    let build_ping = |id: u64| {
        [
            build_request(id, "ping", Value::Null),
            build_result(&id.into(), json!({})),
        ]
    };
    (10..13).flat_map(build_ping).collect()
}

#[test]
fn both_directions_of_a_host_log_are_judged() {
    for format in HOST_FORMATS {
        let valid = judge_text(format_log(format, &build_session("object")));
        assert_eq!((valid.run.code, collect_findings(&valid)), (0, vec![]));
        assert_eq!(valid.report.messages, 5);
        let invalid = judge_text(format_log(format, &build_session("list")));
        assert_eq!(
            collect_findings(&invalid),
            [("tools/input-schema", Status::Fail)]
        );
    }
}

#[test]
fn messages_repeated_on_stderr_are_ignored() {
    let cases: [(FormatMessage, &str); 3] = [
        (
            format_vscode,
            "2026-03-04 08:15:00.121 [warning] [server stderr] ",
        ),
        (format_claude, "DEBUG received "),
        (format_claude, ""),
    ];
    for (format, stderr_prefix) in cases {
        let log: String = build_session("object")
            .into_iter()
            .map(|message| {
                format!(
                    "{}{stderr_prefix}{message}\n",
                    format_log(format, std::slice::from_ref(&message))
                )
            })
            .collect();
        let judged = judge_text(log);
        assert_eq!((judged.run.code, collect_findings(&judged)), (0, vec![]));
        assert_eq!(judged.report.messages, 5);
    }
}

#[test]
fn a_parse_error_of_the_host_is_a_stdout_failure() {
    let cases: [(FormatMessage, &str); 5] = [
        (
            format_vscode,
            r#"2026-03-04 08:15:01.000 [warning] Failed to parse message: "Ready\n""#,
        ),
        (
            format_claude,
            "2026-03-04T08:15:01.000Z [shop] [error] Unexpected token 'R', \"Ready\" is not valid JSON {\n  metadata: {\n    context: 'connection'\n  }\n}",
        ),
        (
            format_claude,
            "2026-03-04T08:15:01.000Z [shop] [error] Unexpected end of JSON input",
        ),
        (
            format_claude_shared,
            "2026-03-04T08:15:01.000Z [error] [shop] Expected ',' or ']' after array element in JSON at position 5 (line 1 column 6)",
        ),
        // Cursor logs no messages.
        (
            |_, _| String::new(),
            "2026-03-04 08:15:01.000 [error] shop: Client error for command Unexpected token 'R', \"Ready\" is not valid JSON",
        ),
    ];
    for (format, line) in cases {
        let judged = judge_text(format_log(format, &build_session("object")) + line);
        assert_eq!(
            collect_findings(&judged),
            [("stdio/clean-stdout", Status::Fail)],
            "{line}"
        );
        assert_eq!(judged.run.code, 1);
    }
}

#[test]
fn a_parse_error_that_is_not_about_stdout_is_ignored() {
    for line in [
        "[warning] [server stderr] Unexpected end of JSON input",
        "[error] Unexpected end of JSON input",
        r#"[warning] Failed to parse message: """#,
    ] {
        let log = format_log(format_vscode, &build_session("object"));
        let judged = judge_text(format!("{log}2026-03-04 08:15:01.000 {line}\n"));
        assert_eq!(
            (judged.run.code, collect_findings(&judged)),
            (0, vec![]),
            "{line}"
        );
    }
}

#[test]
fn a_log_that_omits_message_contents_is_incomplete() {
    for (line, expected_problem) in [
        (
            r#"[info] Message from client: method="tools/list" id=3 params"#,
            "only the method and id",
        ),
        (
            "[error] [\n  {\n    \"code\": \"invalid_union\"\n  }\n]",
            "the host rejected JSON",
        ),
    ] {
        let log = format_log(format_claude, &build_session("object"));
        let judged = judge_text(format!("{log}2026-03-04T08:15:01.000Z [shop] {line}\n"));
        judged
            .run
            .assert_exit_code(2)
            .assert_output_contains(expected_problem);
    }
}

#[test]
fn a_crash_fails_unless_the_host_stopped_the_server() {
    let log = format_log(format_vscode, &build_session("object"));
    let exit = "[warning] [server stderr] KeyError: 'path'\n[info] Connection state: Error Process exited with code 1\n";
    let crashed = judge_text(format!("{log}{exit}"));
    assert_eq!(
        collect_findings(&crashed),
        [("jsonrpc/stays-up", Status::Fail)]
    );
    crashed.run.assert_output_contains("KeyError");
    judge_text(format!("{log}[info] Stopping server shop\n{exit}"))
        .run
        .assert_exit_code(0);
}

#[test]
fn a_truncated_message_counts_against_nobody() {
    let call = r#"{"method":"tools/call","params":{"name":"walk"},"jsonrpc":"2.0","id":3}"#;
    let reply = r#"{"jsonrpc":"2.0","id":3,"result":{"content":[]}}"#;
    let list = r#"{"method":"tools/list","jsonrpc":"2.0","id":3}"#;
    let cases = [
        (
            call,
            r#"{"jsonrpc":"2.0","id":3,"result":{"content":[{"text":"a...[70 chars truncated]...z"}}}"#,
        ),
        (
            list,
            r#"{"result":{"tools":[{"na...[70 chars truncated]...}]},"jsonrpc":"2.0","id":3}"#,
        ),
        (list, r#"{"result":{"tools":[{"na...[70 chars truncated]"#),
        // This one is valid JSON, with a tool that has no `inputSchema`.
        (
            list,
            r#"{"jsonrpc":"2.0","id":3,"result":{"tools":[{"name":"a...[70 chars truncated]...z"}]}}"#,
        ),
        (
            r#"{"method":"tools/call","params":{"na...[70 chars truncated]...},"jsonrpc":"2.0","id":3}"#,
            reply,
        ),
    ];
    for (client_message, server_message) in cases {
        let log = [
            format_log(format_claude, &build_session("object")),
            format_claude(true, client_message),
            format_claude(false, server_message),
            format_log(format_claude, &build_pings()),
        ];
        let judged = judge_text(log.concat());
        assert_eq!(collect_findings(&judged), [], "{server_message}");
        judged
            .run
            .assert_exit_code(0)
            .assert_output_contains("not judged");
    }
}

#[test]
fn a_truncated_reply_excuses_only_its_own_request() {
    let requests = [3, 4].map(|id| build_request(id, "tools/list", json!({})));
    let log = [
        format_log(format_claude, &build_handshake()),
        format_log(format_claude, &requests),
        format_claude(
            false,
            r#"{"jsonrpc":"2.0","id":3,"result":{"to...[70 chars truncated]"#,
        ),
        format_log(format_claude, &build_pings()),
    ];
    let judged = judge_text(log.concat());
    assert_eq!(
        collect_findings(&judged),
        [("jsonrpc/answers-requests", Status::Fail)]
    );
}

#[test]
fn a_cursor_from_a_truncated_page_is_accepted() {
    let list = |id: u64, params| build_request(id, "tools/list", params);
    let first_page = build_result(&2.into(), json!({"tools": [], "nextCursor": "a"}));
    let last_page = build_result(&4.into(), json!({"tools": []}));
    let log = [
        format_log(format_claude, &build_handshake()),
        format_log(
            format_claude,
            &[
                list(2, json!({})),
                first_page,
                list(3, json!({"cursor": "a"})),
            ],
        ),
        format_claude(
            false,
            r#"{"jsonrpc":"2.0","id":3,"result":{"to...[70 chars truncated]"#,
        ),
        format_log(format_claude, &[list(4, json!({"cursor": "b"})), last_page]),
    ];
    let judged = judge_text(log.concat());
    assert_eq!((judged.run.code, collect_findings(&judged)), (0, vec![]));
}

#[test]
fn a_failed_handshake_is_no_pass_unless_a_retry_succeeds() {
    let [initialize, ..] = build_handshake();
    let refusal = [
        initialize,
        build_error(&1.into(), -32601, "Method not found"),
    ];
    for format in HOST_FORMATS {
        let refused = format_log(format, &refusal);
        let accepted = format_log(format, &build_session("object"));
        judge_text(&refused)
            .run
            .assert_exit_code(2)
            .assert_output_contains("initialize got error -32601");
        judge_text(format!("{accepted}{refused}"))
            .run
            .assert_exit_code(2);
        judge_text(format!("{refused}{accepted}"))
            .run
            .assert_exit_code(0);
        judge_text(format_log(format, &refusal[..1]))
            .run
            .assert_exit_code(2)
            .assert_output_contains("no complete reply");
    }
    let other_server =
        format_log(format_claude, &build_session("object")).replace("[shop]", "[desk]");
    judge_text(format_log(format_claude, &refusal) + &other_server)
        .run
        .assert_exit_code(2)
        .assert_output_contains("no session with shop");
}
