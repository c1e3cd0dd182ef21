use mcp_proctor::internal::protocol::method::UNKNOWN_TOOL;
use mcp_proctor::internal::transport::{Connector, SendError, Target, ToolCallFilter, ToolPolicy};
use mcp_proctor::protocol::Revision;
use mcp_proctor::protocol::http::HttpRequest;
use serde_json::{Value, json};

use crate::transport::{TIMEOUT, build_shell_launch};

fn create_filter(policy: ToolPolicy) -> ToolCallFilter {
    let filter = ToolCallFilter::new(policy);
    filter.register_tools(
        Revision::Nov2025,
        &[
            json!({"name": "read", "annotations": {"readOnlyHint": true}}),
            json!({"name": "local", "annotations": {"readOnlyHint": true, "openWorldHint": false}}),
            json!({"name": "web", "annotations": {"readOnlyHint": true, "openWorldHint": true}}),
            json!({"name": "wipe", "annotations": {"destructiveHint": true}}),
            json!({"name": "confirm_delete"}),
        ],
    );
    filter
}

fn build_tool_call(name: &str) -> String {
    json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name}}).to_string()
}

fn build_allowed_lines() -> Vec<String> {
    [
        &build_tool_call("read"),
        &build_tool_call(UNKNOWN_TOOL),
        &format!("[{},{}]", build_tool_call("read"), build_tool_call("local")),
        r#"{"method":"tools/call","params":{}}"#,
        r#"{"method":"tools/call","params":{"name":7}}"#,
        r#"{"method":"tools/call","params":{"name":"read","arguments":{"name":"wipe"}}}"#,
        r#"{"method":"tools/call","id":1,"id":2,"params":{"name":"read"}}"#,
        r#"{"method":"tools/call","params":{"name":"read""#,
        r#"{"method":"prompts/get","params":{"name":"wipe"}}"#,
        "not JSON",
    ]
    .map(str::to_owned)
    .into()
}

fn build_forbidden_lines() -> Vec<String> {
    let utf16_call = String::from_iter(build_tool_call("wipe").chars().flat_map(|c| [c, '\0']));
    [
        &build_tool_call("wipe"),
        &build_tool_call("unlisted"),
        &build_tool_call("READ"),
        &utf16_call,
        &format!("[{},{}]", build_tool_call("read"), build_tool_call("wipe")),
        &format!("{}{}", build_tool_call("read"), build_tool_call("unlisted")),
        &format!("{{\"x\":\r{}\r}}", build_tool_call("wipe")),
        &format!("\u{feff}{}", build_tool_call("wipe")),
        r#"{"method":"tools\/c\u0061ll","params":{"n\u0061me":"w\u0069pe"}}"#,
        r#"{"METHOD":"tools/call","paramſ":{"name":"read","Name":"wipe"}}"#,
        r#"{"method":"tools/call","params":{"name":"wipe","name":"read"}}"#,
        r#"{"method":"tools/call","method":"ping","params":{"name":"wipe"}}"#,
        r#"{"method":["tools/call"],"params":{"name":["wipe"]}}"#,
        r#"{"method":"tools/call","params":["wipe",{}]}"#,
        r#"{"method":"tools/call","params":"{\"name\":\"wipe\"}"}"#,
        r#"{"method":"tools/call","params":{"name":"wipe"},"id":1e999}"#,
        "{method: 'tools/call', params: {name: wipe,}}",
    ]
    .map(str::to_owned)
    .into()
}

#[test]
fn annotations_and_globs_determine_allowed_tools() {
    let blocked_tool_names = |policy| create_filter(policy).blocked_tool_names();
    assert_eq!(
        blocked_tool_names(ToolPolicy::default()),
        ["confirm_delete", "web", "wipe"]
    );
    let policy = ToolPolicy {
        allow: vec!["w*".into(), "typo".into()],
        is_fuzzing: true,
        ..ToolPolicy::default()
    };
    assert_eq!(
        blocked_tool_names(policy.clone()),
        ["confirm_delete", "read"]
    );
    assert_eq!(create_filter(policy).unmatched_globs(), ["typo"]);
}

#[test]
fn stricter_of_two_listings_applies() {
    let filter = create_filter(ToolPolicy::default());
    filter.register_tools(
        Revision::Nov2025,
        &[
            json!({"name": "read"}),
            json!({"name": "wipe", "annotations": {"readOnlyHint": true}}),
            json!({"name": UNKNOWN_TOOL}),
        ],
    );
    assert!(!filter.allows("read") && !filter.allows("wipe") && !filter.allows(UNKNOWN_TOOL));
}

#[test]
fn revision_without_annotations_changes_no_permission() {
    let filter = create_filter(ToolPolicy::default());
    filter.register_tools(
        Revision::Nov2024,
        &["read", "wipe", "new"].map(|name| json!({"name": name})),
    );
    assert!(filter.allows("read") && !filter.allows("wipe") && !filter.allows("new"));
}

#[test]
fn fixture_tools_are_allowed_only_on_fixture_server() {
    let filter = create_filter(ToolPolicy::default());
    let tools = |names: [&str; 3]| -> [Value; 3] { names.map(|name| json!({"name": name})) };
    filter.register_tools(
        Revision::Nov2025,
        &tools(["test_connection", "test_email", "test_webhook"]),
    );
    assert!(!filter.allows("confirm_delete"));
    filter.register_tools(
        Revision::Nov2025,
        &tools(["test_simple_text", "test_sampling", "test_elicitation"]),
    );
    assert!(filter.allows_by_name("confirm_delete") && !filter.allows("test_email"));
}

#[test]
fn lines_without_forbidden_call_are_allowed() {
    let filter = create_filter(ToolPolicy::default());
    for line in build_allowed_lines() {
        assert_eq!(filter.check_bytes(line.as_bytes()), Ok(()), "{line}");
    }
}

#[test]
fn every_encoding_of_forbidden_call_is_blocked() {
    let filter = create_filter(ToolPolicy::default());
    for line in build_forbidden_lines() {
        let verdict = filter.check_bytes(line.as_bytes());
        assert!(matches!(verdict, Err(SendError::Tool(_))), "{line}");
    }
}

#[test]
fn headers_naming_forbidden_tool_are_blocked() {
    let filter = create_filter(ToolPolicy::default());
    let admits = |body: &str, name| {
        let headers = [("Mcp-Method", "tools/call"), ("Mcp-Name", name)];
        let request = HttpRequest {
            headers: headers.into_iter().collect(),
            body: body.into(),
            ..HttpRequest::default()
        };
        filter.check_request(&request).is_ok()
    };
    assert!(admits(&build_tool_call("read"), "=?base64?cmVhZA==?="));
    assert!(!admits(&build_tool_call("read"), "wipe"));
    assert!(!admits(&build_tool_call("read"), "=?base64?d2lwZQ?="));
    assert!(!admits(
        r#"{"method":"ping","params":{"name":"wipe"}}"#,
        "read"
    ));
}

#[test]
fn only_owned_tasks_can_be_modified() {
    let filter = create_filter(ToolPolicy::default());
    let cancel = br#"{"method":"tasks/cancel","params":{"taskId":"t1"}}"#;
    assert_eq!(
        filter.check_bytes(cancel),
        Err(SendError::Task("t1".into()))
    );
    filter.register_own_task("t1");
    assert_eq!(filter.check_bytes(cancel), Ok(()));
}

#[tokio::test]
async fn forbidden_call_split_across_lines_is_blocked() {
    let target = Target::Stdio(build_shell_launch("cat"));
    let connector = Connector::start(target, create_filter(ToolPolicy::default()), TIMEOUT);
    let mut link = connector.await.unwrap().connect().await.unwrap();
    let mut send = |line: &str| link.send_line(line.into());
    send(r#"{"method":"tools/call","params":"#).unwrap();
    send(r#"{"name":"wipe"}"#).unwrap_err();
    send(r#"{"name":"read"}}"#).unwrap();
    send(r#"{"params":{"name":"wipe"},"#).unwrap();
    send(r#""method":"tools/call"}"#).unwrap_err();
    send(&build_tool_call("read")).unwrap();
}

#[tokio::test]
async fn send_message_is_filtered_like_raw_bytes() {
    let target = Target::Stdio(build_shell_launch("cat"));
    let connector = Connector::start(target, create_filter(ToolPolicy::default()), TIMEOUT);
    let mut link = connector.await.unwrap().connect().await.unwrap();
    let mut rejected_count = 0;
    for line in build_allowed_lines()
        .into_iter()
        .chain(build_forbidden_lines())
    {
        if let Ok(message) = serde_json::from_str::<Value>(&line) {
            let byte_verdict =
                create_filter(ToolPolicy::default()).check_bytes(message.to_string().as_bytes());
            assert_eq!(link.send_message(message), byte_verdict, "{line}");
            rejected_count += usize::from(byte_verdict.is_err());
        }
    }
    assert!(rejected_count > 5);
    let partial_line = r#"{"method":"tools/call","params":"#;
    link.send_line(partial_line.into()).unwrap();
    link.send_message(json!({"name": "wipe"})).unwrap_err();
}
