//! A server in the same process, judged on a fuzzer's bytes.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use mcp_proctor::generate::Choices;
use mcp_proctor::generate::Exam;
use mcp_proctor::internal::protocol::jsonrpc::{self, Frame, Kind};
use mcp_proctor::internal::protocol::{Revision, code, schema};
use serde_json::json;

/// A conforming server, except that it never responds to an `add` call with a negative number.
fn serve_adder(line: &[u8]) -> Vec<u8> {
    let Frame::Single(call) = Frame::parse(line) else {
        return Vec::new();
    };
    let (id, params) = (&call.value["id"], call.params());
    if call.kind != Kind::Request
        || call.defect.is_some()
        || params["arguments"]["n"].as_f64().is_some_and(|n| n < 0.0)
    {
        return Vec::new();
    }
    let add = json!({"name": "add", "inputSchema": {"type": "object", "properties": {"n": {"type": "number"}}}});
    let is_valid =
        schema::validate_params(Revision::Nov2025, call.method(), call.value.get("params"))
            .is_empty();
    let reply = match call.method() {
        "initialize" => {
            let info = json!({"name": "adder", "version": "1"});
            jsonrpc::build_result(
                id,
                json!({"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}),
            )
        }
        "ping" if is_valid => jsonrpc::build_result(id, json!({})),
        "tools/list" if is_valid => jsonrpc::build_result(id, json!({"tools": [add]})),
        "tools/call" if is_valid && params["name"] == "add" => {
            jsonrpc::build_result(id, json!({"content": [], "isError": true}))
        }
        "ping" | "tools/list" | "tools/call" => {
            jsonrpc::build_error(id, code::INVALID_PARAMS, "no")
        }
        _ => jsonrpc::build_error(id, code::METHOD_NOT_FOUND, "no"),
    };
    format!("{reply}\n").into_bytes()
}

fn collect_adder_failures(exam: Exam) -> BTreeSet<String> {
    collect_failures(exam, 100, || serve_adder)
}

/// `create_server` returns a new server for each input.
fn collect_failures<S: FnMut(&[u8]) -> Vec<u8>>(
    mut exam: Exam,
    input_count: u64,
    create_server: impl Fn() -> S,
) -> BTreeSet<String> {
    let run = |stream| {
        let choices = &mut Choices::seeded(1, stream);
        let input: Vec<u8> = (0..200).map(|_| choices.below(256) as u8).collect();
        let mut server = create_server();
        exam.run(&input, async |line: &[u8]| server(line))
            .now_or_never()
            .unwrap()
    };
    (0..input_count)
        .flat_map(run)
        .map(|failure| format!("{} {}", failure.id, failure.cause))
        .collect()
}

#[test]
fn fault_is_found_only_if_tool_is_allowed_and_not_excused() {
    let exam = || Exam::new([Revision::Nov2025]);
    assert!(
        collect_adder_failures(exam().allow_tool("add"))
            .contains("jsonrpc/answers-requests tools/call add")
    );
    assert_eq!(collect_adder_failures(exam()), BTreeSet::new());
    assert_eq!(
        collect_adder_failures(exam().allow_tool("*").excuse("jsonrpc/answers-requests *")),
        BTreeSet::new()
    );
}

#[test]
fn hang_is_attributed_to_causing_message_among_those_without_response() {
    let create_server = || {
        let mut has_stopped = false;
        move |line: &[u8]| {
            has_stopped |= matches!(Frame::parse(line), Frame::Single(message) if message.kind == Kind::Response);
            if has_stopped {
                Vec::new()
            } else {
                serve_adder(line)
            }
        }
    };
    let failures = collect_failures(Exam::new([Revision::Nov2025]), 1000, create_server);
    assert_eq!(
        Vec::from_iter(failures),
        ["jsonrpc/answers-requests after response"]
    );
}
