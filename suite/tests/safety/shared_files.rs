//! What the files that users share hold of a server's secrets, configuration and contents.

use base64::prelude::{BASE64_STANDARD, Engine};
use mcp_proctor::internal::util::text::sha256_hex;
use serde_json::{Value, json};

use crate::support::TestDirectory;

const SERVER: &str = r#"
while IFS= read -r line; do
  [[ $line =~ \"id\":\ ?(\"([^\"\\]|\\.)*\"|-?[0-9]+)\ ?[,}] ]] && id=${BASH_REMATCH[1]} || id=null
  case $id,$line in
    *'"result":'* | *'"error":'*) continue ;;
    null,*'"id"'* | null,[!{]*) id=null answer='"error":{"code":-32600,"message":"No"}' ;;
    null,*) continue ;;
    *'"initialize"'*) answer='"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"mock","version":"1"}}' ;;
    *'"ping"'*) answer='"result":{}' ;;
    *'"tools/list"'*) answer='"result":{"tools":['$(<tool.json)']}' ;;
    *'"helpdesk_search"'*) echo 'diagnostic output: Bearer qZrLmXpWvT' >&2; answer='"result":'$(<result.json) ;;
    *'"tools/call"'*) answer='"error":{"code":-32602,"message":"no tool in '$PWD/tools'"}' ;;
    *) answer='"error":{"code":-32601,"message":"No"}' ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,%s}\n' "$id" "$answer"
done
"#;
const HOST_MESSAGES: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"host","version":"1"}}}
{"jsonrpc":"2.0","method":"notifications/initialized"}
{"jsonrpc":"2.0","id":2,"method":"tools/list"}
{"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"helpdesk_search","arguments":{}}}
"#;
const API_KEY: &str = "Zq8/vK+2mWLx7=Rt5Yb3Nc9HdGf4Js6Tu";
const CERTIFY: &str = "certify -o out.json server";

/// A directory with `server.sh`, whose one tool returns `result`.
fn create_server(output_schema: Option<Value>, result: &Value) -> TestDirectory {
    let directory = TestDirectory::new();
    let mut tool = json!({
        "name": "helpdesk_search",
        "inputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": true},
    });
    if let Some(schema) = output_schema {
        tool["outputSchema"] = schema;
    }
    directory.write("server.sh", SERVER);
    directory.write("tool.json", tool.to_string());
    directory.write("result.json", result.to_string());
    directory
}

fn build_result(text: &str, structured: Value) -> Value {
    json!({"content": [{"type": "text", "text": text}], "structuredContent": structured})
}

fn create_regional_server() -> TestDirectory {
    let region = json!({"type": "string", "pattern": "^[a-z]{2}-[a-z]+-[0-9]$"});
    let schema = json!({"type": "object", "properties": {"region": region}});
    let structured = json!({"region": "eu-west-1", "summary": "quarterly figures"});
    create_server(Some(schema), &build_result("quarterly figures", structured))
}

fn list_verdicts(report: &Value) -> Vec<[Value; 2]> {
    let results = report["results"].as_array().unwrap().iter();
    results
        .map(|result| ["id", "status"].map(|key| result[key].clone()))
        .collect()
}

#[test]
fn no_file_holds_a_secret_that_the_server_returns() {
    let token = format!("ghp_{}", "aB3".repeat(12));
    let basic = BASE64_STANDARD.encode(format!("user:{API_KEY}"));
    let quoted = API_KEY.replace('+', "%2B").replace('=', "%3D");
    let text = format!(
        "{token}\npg://app:Passw0rdOne@db.invalid\n{}...\n{quoted}\nBasic {basic}",
        &API_KEY[..24]
    );
    let directory = create_server(
        None,
        &build_result(&text, json!({"password": "PasswordTwo"})),
    );
    let target = format!("--env API_KEY={API_KEY} -- bash server.sh");
    directory
        .run(&format!(
            "{CERTIFY} --transcript run.jsonl --json run.json {target}"
        ))
        .assert_exit_code(0);
    directory
        .run(&format!("snapshot --dir snapshots --update {target}"))
        .assert_exit_code(0);
    directory
        .run(&format!("snapshot --dir snapshots {target}"))
        .assert_exit_code(0);
    let files = directory
        .run_shell("cat out.json run.jsonl run.json snapshots/*")
        .assert_exit_code(0)
        .stdout;
    assert!(files.contains("pg://app:redacted-"), "{files}");
    for secret in [
        "aB3aB3",
        "Passw0rdOne",
        "PasswordTwo",
        "qZrLmXpWvT",
        "Zq8",
        "Rt5Yb3",
        &basic[8..20],
    ] {
        assert!(!files.contains(secret), "{secret} is in a file");
    }
}

#[test]
fn a_transcript_gets_the_verdicts_of_the_run_whatever_the_variable_is_named() {
    let directory = create_regional_server();
    for (name, is_kept) in [("REGION", true), ("API_KEY", false)] {
        let options = format!("--env {name}=eu-west-1 --transcript run.jsonl --json live.json");
        directory
            .run(&format!("server {options} -- bash server.sh"))
            .assert_exit_code(0);
        directory
            .run("judge run.jsonl --json offline.json")
            .assert_exit_code(0);
        let [live, offline] =
            ["live.json", "offline.json"].map(|file| list_verdicts(&directory.read_json(file)));
        assert!(live.contains(&[json!("tools/structured-content"), json!("pass")]));
        assert_eq!(offline, live);
        assert_eq!(directory.read("run.jsonl").contains("eu-west-1"), is_kept);
    }
}

#[test]
fn a_recording_replays_when_a_variable_is_part_of_a_tool_name() {
    for (name, stored_tool) in [
        ("DB_NAME", "helpdesk_search"),
        ("API_KEY", "${env/API_KEY}_search"),
    ] {
        let directory = create_regional_server();
        let server = json!({"command": "bash", "args": ["server.sh"], "env": {name: "helpdesk"}});
        directory.write(
            "mcp.json",
            json!({"mcpServers": {"mock": server}}).to_string(),
        );
        directory.write("host.jsonl", HOST_MESSAGES);
        directory.run_shell("mcp-proctor record --config mcp.json -o recording.json <host.jsonl");
        assert!(directory.read("recording.json").contains(stored_tool));
        let ran = directory
            .run("replay recording.json --config mcp.json")
            .assert_exit_code(0);
        assert!(!ran.stdout.contains("skipped the call"), "{}", ran.stdout);
    }
}

#[test]
fn a_certificate_holds_no_stderr_path_or_contents() {
    let directory = create_regional_server();
    let script = directory.path("server.sh");
    directory
        .run(&format!("{CERTIFY} -- bash '{}'", script.display()))
        .assert_exit_code(0);
    directory
        .run("verify out.json")
        .assert_exit_code(0)
        .assert_output_contains("tools that succeeded: 1 of 1");
    assert_eq!(
        directory.read_json("out.json")["statement"]["target"],
        "bash server.sh"
    );
    let certificate = directory.read("out.json");
    let directory_name = script
        .parent()
        .unwrap()
        .file_name()
        .unwrap()
        .to_str()
        .unwrap();
    for text in ["diagnostic output", "quarterly figures", directory_name] {
        assert!(!certificate.contains(text), "{text} is in the certificate");
    }
    // The pattern needs the region.
    for text in [
        &sha256_hex("quarterly figures"),
        "eu-west-1",
        "no tool in /path-",
    ] {
        assert!(
            certificate.contains(text),
            "{text} is not in the certificate"
        );
    }
}

#[test]
fn digests_keep_the_defects_of_contents() {
    let schema = json!({"type": "object", "properties": {"code": {"maxLength": 3}}});
    for (data, exit_code) in [
        ("aGVsbG8h", 0),
        ("aGVsbG8", 0),
        ("aGVs\nbG8h", 0),
        ("not Base64!", 1),
    ] {
        let code = if exit_code == 0 { "abc" } else { "abcd" };
        let mut result = build_result("text", json!({"code": code}));
        result["content"] = json!([{"type": "image", "mimeType": "image/png", "data": data}]);
        let directory = create_server(Some(schema.clone()), &result);
        directory
            .run(&format!("{CERTIFY} --json live.json -- bash server.sh"))
            .assert_exit_code(exit_code);
        let cell = directory.read_json("out.json")["statement"]["assessment"]["cells"][0].take();
        let live = list_verdicts(&directory.read_json("live.json"));
        for (list, status) in [("passed", "pass"), ("warned", "warn"), ("failed", "fail")] {
            let expected = live.iter().filter(|[_, found]| found == status).count();
            assert_eq!(
                cell[list].as_array().unwrap().len(),
                expected,
                "{data}: {cell}"
            );
        }
    }
}

#[test]
fn the_size_of_a_certificate_does_not_follow_the_size_of_results() {
    let text = "lorem ipsum ".repeat(100_000);
    let directory = create_server(None, &build_result(&text, json!({"text": text})));
    directory
        .run(&format!("{CERTIFY} -- bash server.sh"))
        .assert_exit_code(0);
    assert!(directory.read("out.json").len() < text.len() / 4);
}

#[test]
fn a_server_whose_every_call_fails_is_incomplete() {
    let result = json!({"content": [{"type": "text", "text": "no database"}], "isError": true});
    let directory = create_server(None, &result);
    let ran = directory.run(&format!("{CERTIFY} -- bash server.sh"));
    ran.assert_exit_code(2)
        .assert_output_contains("incomplete")
        .assert_output_contains("no tool call succeeded");
    directory
        .run("verify out.json")
        .assert_exit_code(2)
        .assert_output_contains("tools that succeeded: 0 of 1");
}
