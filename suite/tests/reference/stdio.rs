use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use mcp_proctor::internal::protocol::{Revision, Revisions, code, jsonrpc, meta, method, schema};
use serde_json::{Value, json};

use super::{PROGRAM, build_initialize, build_initialized, build_tool_call, to_stateless};

struct ServerProcess {
    process: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl ServerProcess {
    fn start(options: &[&str]) -> Self {
        let mut process = build_command(options)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(process.stdout.take().unwrap()).lines();
        Self { process, lines }
    }

    fn start_initialized(revision: Revision) -> Self {
        let mut server = Self::start(&["--fixtures"]);
        assert_eq!(
            server.send_and_receive(build_initialize(revision))["result"]["protocolVersion"],
            revision.date()
        );
        server.send(build_initialized());
        server
    }

    fn send(&mut self, line: impl std::fmt::Display) {
        let stdin = self.process.stdin.as_mut().unwrap();
        stdin.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    fn read_message(&mut self) -> Value {
        serde_json::from_str(&self.lines.next().unwrap().unwrap()).unwrap()
    }

    fn send_and_receive(&mut self, line: impl std::fmt::Display) -> Value {
        self.send(line);
        self.read_message()
    }

    /// Closes stdin and returns the remaining output messages.
    fn finish(mut self) -> Vec<Value> {
        self.process.stdin.take();
        let remaining_messages = self
            .lines
            .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
            .collect();
        assert!(self.process.wait().unwrap().success());
        remaining_messages
    }
}

fn build_command(options: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(["reference", "server"]).args(options);
    command
}

#[test]
fn lists_paginate_and_match_each_revision() {
    for revision in Revisions::HANDSHAKE.iter() {
        let mut server = ServerProcess::start_initialized(revision);
        for (name, list) in method::METHODS
            .iter()
            .filter_map(|entry| Some((entry.name, entry.list?)))
        {
            let (mut params, mut items) = (json!({}), Vec::new());
            loop {
                let page =
                    server.send_and_receive(jsonrpc::build_request(1, name, params))["result"]
                        .take();
                assert_eq!(schema::validate_result(revision, name, &page), []);
                items.extend(page[list.items].as_array().unwrap().clone());
                let Some(cursor) = page.get("nextCursor") else {
                    break;
                };
                params = json!({"cursor": cursor});
            }
            let has_member = |member| items.iter().any(|item| item.get(member).is_some());
            if name == "tools/list" {
                assert_eq!(items.last().unwrap()["name"], "quote_shipping");
                assert_eq!(has_member("icons"), revision.has(Revisions::ICONS));
                assert_eq!(
                    has_member("outputSchema"),
                    revision.has(Revisions::STRUCTURED_CONTENT)
                );
                assert_eq!(has_member("annotations"), revision != Revision::Nov2024);
            }
        }
        assert_eq!(server.finish(), [] as [Value; 0]);
    }
}

#[test]
fn only_2025_03_26_accepts_batches() {
    let slow = build_tool_call(2, "trace_parcel", json!({"order_id": "A-1"}));
    let batch = json!([
        slow,
        jsonrpc::build_request(1, "ping", Value::Null),
        build_initialized(),
        7
    ]);
    let replies = ServerProcess::start_initialized(Revision::Mar2025).send_and_receive(&batch);
    let ids: Value = replies
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| entry["id"].clone())
        .collect();
    assert_eq!(ids, json!([1, null, 2]));
    let rejection = ServerProcess::start_initialized(Revision::Jun2025).send_and_receive(&batch);
    assert_eq!(rejection["error"]["code"], code::INVALID_REQUEST);
}

#[test]
fn malformed_input_gets_matching_error_code() {
    let mut server = ServerProcess::start_initialized(Revision::Nov2025);
    let deep = format!("{}{}", "[".repeat(100_000), "]".repeat(100_000));
    for (line, expected) in [
        ("{", code::PARSE_ERROR),
        (&deep, code::PARSE_ERROR),
        ("5", code::INVALID_REQUEST),
        (
            r#"{"jsonrpc":"2.0","id":null,"method":"ping"}"#,
            code::INVALID_REQUEST,
        ),
        (
            r#"{"jsonrpc":"2.0","id":1,"method":"no/such"}"#,
            code::METHOD_NOT_FOUND,
        ),
        (
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":[]}"#,
            code::INVALID_PARAMS,
        ),
        (
            r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":5}}"#,
            code::INVALID_PARAMS,
        ),
    ] {
        assert_eq!(server.send_and_receive(line)["error"]["code"], expected);
    }
}

#[test]
fn one_handler_requests_input_in_both_eras_concurrently() {
    let mut server = ServerProcess::start_initialized(Revision::Nov2025);
    let cancel = build_tool_call(1, "cancel_order", json!({"order_id": "A-1"}));
    let acceptance = json!({"action": "accept", "content": {"confirm": true}});
    let elicitation = server.send_and_receive(&cancel);
    assert_eq!(elicitation["method"], "elicitation/create");

    let mut retry = to_stateless(cancel);
    retry["id"] = 2.into();
    let first = server.send_and_receive(&retry)["result"].take();
    assert_eq!(
        first["inputRequests"]["confirm"]["params"],
        elicitation["params"]
    );
    retry["params"]["requestState"] = first["requestState"].clone();
    retry["params"]["inputResponses"] = json!({"confirm": acceptance});

    let in_session = server.send_and_receive(jsonrpc::build_result(&elicitation["id"], acceptance));
    let other_process = ServerProcess::start(&[]).send_and_receive(&retry);
    for reply in [in_session, other_process] {
        assert_eq!(
            reply["result"]["content"][0]["text"],
            "Order A-1 is cancelled."
        );
    }
    retry["params"]["arguments"]["order_id"] = "A-2".into();
    assert_eq!(
        server.send_and_receive(&retry)["error"]["code"],
        code::INVALID_PARAMS
    );
}

#[test]
fn cancelled_request_gets_no_response() {
    let mut server = ServerProcess::start_initialized(Revision::Nov2025);
    let slow = build_tool_call(0, "trace_parcel", json!({"order_id": "A-1"}));
    let cancel = jsonrpc::build_notification("notifications/cancelled", json!({"requestId": 0}));
    server.send(format!("{slow}\n{cancel}"));
    assert_eq!(server.finish(), [] as [Value; 0]);
}

#[test]
fn subscription_is_filtered_and_ends_gracefully() {
    let mut server = ServerProcess::start(&["--fixtures"]);
    let filter = json!({"notifications": {"toolsListChanged": true}});
    server.send(to_stateless(jsonrpc::build_request(
        "s",
        "subscriptions/listen",
        filter,
    )));
    server.send(to_stateless(build_tool_call(
        1,
        "test_trigger_prompt_change",
        json!({}),
    )));
    server.send(to_stateless(build_tool_call(
        2,
        "test_trigger_tool_change",
        json!({}),
    )));
    let messages = server.finish();
    let tagged = messages
        .iter()
        .filter(|entry| entry["params"]["_meta"][meta::SUBSCRIPTION_ID] == "s");
    let methods: Vec<_> = tagged
        .map(|entry| entry["method"].as_str().unwrap())
        .collect();
    let expected = [
        "subscriptions/acknowledged",
        "tools/list_changed",
        "cancelled",
    ];
    assert_eq!(
        methods,
        expected.map(|name| format!("notifications/{name}"))
    );
    assert_eq!(messages.last().unwrap()["id"], "s");
}

#[test]
fn revision_option_restricts_eras() {
    let discover = to_stateless(jsonrpc::build_request(1, "server/discover", json!({})));
    let mut handshake_server = ServerProcess::start(&["--revision", "2025-06-18"]);
    assert_eq!(
        handshake_server.send_and_receive(&discover)["error"]["code"],
        code::METHOD_NOT_FOUND
    );
    assert_eq!(
        handshake_server.send_and_receive(build_initialize(Revision::Nov2025))["result"]["protocolVersion"],
        "2025-06-18"
    );
    let mut stateless_server = ServerProcess::start(&["--revision", "2026-07-28"]);
    let rejection = stateless_server.send_and_receive(build_initialize(Revision::Nov2025));
    assert!(
        rejection["error"]["message"]
            .as_str()
            .unwrap()
            .contains("2026-07-28")
    );
    assert_eq!(
        stateless_server.send_and_receive(&discover)["result"]["supportedVersions"],
        json!(["2026-07-28"])
    );
}

#[test]
fn misspelled_quirk_gets_suggestion() {
    let output = build_command(&["--quirk", "no-sesions"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("did you mean no-sessions?"));
}
