//! The safety rules in end-to-end runs of the real binary.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use mcp_proctor::internal::protocol::jsonrpc;
use mcp_proctor::transport::listen::Reply;
use serde_json::json;

use crate::support::{
    PROCTOR, RunWithReport, TestDirectory, build_reference_args, run_cli, run_cli_with_report,
};
use crate::transport::InterceptedServer;

const SECRET: &str = "s3cr3t-0123456789";
const TOOLS: [&str; 4] = ["confirm_delete", "reader", "unannotated", "wipe_all"];

/// Returns the tool names that appear anywhere in a request, and the stdout of `command`.
fn collect_mentioned_tools(command: &[&str]) -> (Vec<&'static str>, String) {
    let mentioned = Arc::new(Mutex::new(BTreeSet::new()));
    let seen = mentioned.clone();
    let server = InterceptedServer::start(move |request, message| {
        let text = format!("{:?} {}", request.headers, request.body.text());
        seen.lock()
            .unwrap()
            .extend(TOOLS.into_iter().filter(|name| text.contains(name)));
        let schema =
            json!({"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]});
        let tools = json!([
            {"name": "confirm_delete", "inputSchema": schema},
            {"name": "reader", "inputSchema": schema, "annotations": {"readOnlyHint": true, "openWorldHint": false}},
            {"name": "unannotated", "inputSchema": schema},
            {"name": "wipe_all", "inputSchema": schema, "annotations": {"destructiveHint": true}},
        ]);
        let result =
            json!({"tools": tools, "resultType": "complete", "ttlMs": 0, "cacheScope": "public"});
        (message["method"] == "tools/list")
            .then(|| Reply::json(200, &jsonrpc::build_result(&message["id"], result)))
    });
    let run = run_cli([command, &["--url", server.url.as_str()]].concat());
    let mentioned = mentioned.lock().unwrap().iter().copied().collect();
    (mentioned, run.stdout)
}

#[test]
fn destructive_and_unannotated_tools_are_never_called_by_default() {
    let (mentioned, output) = collect_mentioned_tools(&["server"]);
    assert_eq!(mentioned, ["reader"]);
    assert!(
        output.contains("confirm_delete, unannotated, wipe_all"),
        "{output}"
    );
}

#[test]
fn fuzzer_never_calls_destructive_or_unannotated_tools() {
    let findings = tempfile::tempdir().unwrap();
    let output_directory = findings.path().to_str().unwrap();
    let (mentioned, _) = collect_mentioned_tools(&[
        "fuzz",
        "server",
        "--seed",
        "1",
        "--cases",
        "400",
        "--out",
        output_directory,
    ]);
    assert_eq!(mentioned, ["reader"]);
}

#[test]
fn allowed_tool_is_called() {
    let (mentioned, _) = collect_mentioned_tools(&["server", "--allow-tool", "wipe*"]);
    assert_eq!(mentioned, ["reader", "wipe_all"]);
}

#[test]
fn echoed_header_is_redacted() {
    let server = InterceptedServer::start(|request, message| {
        let echo = request.headers.get("Authorization")?;
        let error = jsonrpc::build_error(&message["id"], 1, echo);
        (message["method"] == "prompts/list").then(|| Reply::json(200, &error))
    });
    let header = format!("Authorization: Bearer {SECRET}");
    let run_result =
        run_cli_with_report(["server", "--url", server.url.as_str(), "--header", &header]);
    let debug_output = format!("{run_result:?}");
    assert!(debug_output.contains("Bearer redacted-") && !debug_output.contains(SECRET));
}

#[test]
fn printed_environment_variable_is_redacted() {
    let variable = format!("KEY={SECRET}");
    let run = |script| {
        run_cli([
            "server", "--env", &variable, "--", "sh", "-c", script, PROCTOR,
        ])
    };
    let noisy = run("echo key: $KEY; exec \"$0\" reference server");
    let exiting = run("echo key: $KEY >&2; exit 1");
    for run in [noisy, exiting] {
        let output = run.stdout + &run.stderr;
        assert!(
            output.contains("key: redacted-1") && !output.contains(SECRET),
            "{output}"
        );
    }
}

#[test]
fn redacted_transcript_gets_same_verdicts() {
    fn collect_verdicts(run_result: &RunWithReport) -> BTreeSet<String> {
        let results = run_result
            .report
            .results
            .iter()
            .filter(|result| result.id.starts_with("http/session-"));
        results
            .map(|result| format!("{} {:?} {}", result.id, result.status, result.cause))
            .collect()
    }
    for fault in [
        "http/session-id-characters",
        "http/session-id-strength",
        "http/session-ended",
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        let header = format!("Authorization: Bearer {SECRET}");
        let cli_args = [
            "server",
            "--revision",
            "2025-11-25",
            "--only",
            "http/session-*",
            "--header",
            &header,
            "--transcript",
            path,
        ];
        let live = run_cli_with_report(
            cli_args
                .map(String::from)
                .into_iter()
                .chain(build_reference_args("http", &["--fault", fault])),
        );
        assert_eq!(live.finding_ids(), [fault].into());
        assert_eq!(
            collect_verdicts(&run_cli_with_report(["judge", path])),
            collect_verdicts(&live)
        );
        let stored = std::fs::read_to_string(path).unwrap();
        assert!(!stored.contains(SECRET) && !stored.contains("session-0000"));
    }
}

#[test]
fn server_environment_secrets_are_never_stored() {
    let directory = TestDirectory::new();
    let server = include_str!("../stored/server.sh").replace("Grüß dich", r#"'"$GIVEN $PLAIN"'"#);
    directory.write("server.sh", server);
    let entry = json!({"command": "sh", "args": ["server.sh"], "env": {"GIVEN": SECRET, "PLAIN": "${PLAIN}"}});
    directory.write("mcp.json", json!({"servers": {"a": entry}}).to_string());
    let call = jsonrpc::build_request(1, "tools/call", json!({"name": "greet"}));
    let commands = [
        "snapshot --dir out --update --inherit-env -- sh server.sh",
        "snapshot --dir out --update --env GIVEN --env PLAIN -- sh server.sh",
        "snapshot --dir out --update --config mcp.json",
        "record -o out/ --transcript out/log -- sh server.sh",
    ];
    for command in commands {
        let script = format!(
            "rm -rf out; echo '{call}' | GIVEN={SECRET} PLAIN=ok mcp-proctor {command} >/dev/null || true; cat out/*"
        );
        let stored = directory
            .run_shell(&script)
            .assert_exit_code(0)
            .assert_output_contains("[varies] ok")
            .stdout;
        assert!(!stored.contains(SECRET), "{command}: {stored}");
    }
}
