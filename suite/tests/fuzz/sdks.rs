//! Fuzzing of real servers.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use mcp_proctor::generate::values::Values;
use mcp_proctor::internal::protocol::{json, jsonrpc, meta};
use serde_json::{Value, json};

use super::{read_vector_steps, run_server_fuzzer};
use crate::support::{map_in_parallel, run_cli_with_report};

fn load_targets() -> Vec<Value> {
    let manifest: Value = serde_json::from_str(include_str!("../../targets/targets.json")).unwrap();
    json::items(&manifest["targets"]).to_vec()
}

/// `--` and the command of a target over stdio.
fn build_target_args(name: &str, scratch: &Path) -> Vec<String> {
    let target = load_targets()
        .into_iter()
        .find(|target| target["name"] == name)
        .unwrap();
    let expand_placeholders = |arg: &Value| {
        (arg.as_str().unwrap())
            .replace("{sdks}", &std::env::var("MCP_PROCTOR_SDKS").unwrap())
            .replace(
                "{targets}",
                concat!(env!("CARGO_MANIFEST_DIR"), "/suite/targets"),
            )
            .replace("{scratch}", scratch.to_str().unwrap())
    };
    std::iter::once("--".to_owned())
        .chain(
            json::items(&target["stdio"])
                .iter()
                .map(expand_placeholders),
        )
        .collect()
}

fn list_tools(name: &str) -> Vec<Value> {
    let scratch = tempfile::tempdir().unwrap();
    let args = build_target_args(name, scratch.path());
    let mut server = Command::new(&args[1]);
    server.args(&args[2..]).current_dir(&scratch);
    let mut server = server
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": meta::implementation_info()});
    for message in [
        jsonrpc::build_request(1, "initialize", params),
        jsonrpc::build_notification("notifications/initialized", Value::Null),
        jsonrpc::build_request(2, "tools/list", Value::Null),
    ] {
        writeln!(server.stdin.as_ref().unwrap(), "{message}").unwrap();
    }
    let lines = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut replies = lines.filter_map(|line| serde_json::from_str::<Value>(&line.unwrap()).ok());
    let list_response = replies
        .find(|reply| reply["id"] == 2)
        .unwrap_or_else(|| panic!("{name} listed nothing"));
    server.kill().unwrap();
    server.wait().unwrap();
    json::items(&list_response["result"]["tools"]).to_vec()
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn every_published_tool_gets_valid_arguments() {
    let mut published = load_targets();
    published.retain(|target| json::items(&target["tags"]).contains(&"published".into()));
    let tools = map_in_parallel(&published, |target| {
        list_tools(target["name"].as_str().unwrap())
    })
    .concat();
    println!("{} tools of {} servers", tools.len(), published.len());
    let has_arguments = |tool: &&Value| {
        Values::new(&tool["inputSchema"])
            .and_then(|values| values.simplest())
            .is_some()
    };
    let tools_without_arguments: Vec<_> = tools
        .iter()
        .filter(|tool| !has_arguments(tool))
        .map(|tool| &tool["name"])
        .collect();
    assert!(
        tools.len() > 50 && tools_without_arguments.is_empty(),
        "{tools_without_arguments:?}"
    );
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn server_memory_vector_includes_write_needed_by_empty_store() {
    let (used_store, empty_store) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let options = [
        "--seed",
        "1",
        "--cases",
        "4",
        "--allow-tool",
        "*",
        "--only",
        "tools/structured-content",
    ];
    let fuzz_result = run_server_fuzzer(
        used_store.path(),
        &options,
        &build_target_args("server-memory", used_store.path()),
    );
    let finding = fuzz_result
        .report
        .findings()
        .find(|finding| finding.cause == "read_graph")
        .expect(&fuzz_result.run.stdout);
    assert_eq!(
        read_vector_steps(finding)[0]["request"]["params"]["name"],
        "create_entities"
    );
    let replay = [
        "replay",
        finding.vector.as_ref().unwrap(),
        "--allow-tool",
        "*",
    ]
    .map(str::to_owned);
    let replayed = run_cli_with_report(
        [
            replay.into(),
            build_target_args("server-memory", empty_store.path()),
        ]
        .concat(),
    );
    assert!(replayed.finding_ids().contains("tools/structured-content"));
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS"]
fn python_cancellation_crash_is_found() {
    let output_directory = tempfile::tempdir().unwrap();
    let options = [
        "--seed",
        "1",
        "--cases",
        "300",
        "--only",
        "jsonrpc/stays-up",
    ];
    let fuzz_result = run_server_fuzzer(
        output_directory.path(),
        &options,
        &build_target_args("python-1.12.0", output_directory.path()),
    );
    let has_cancel_step = |steps: Value| {
        json::items(&steps)
            .iter()
            .any(|step| step.get("cancel").is_some())
    };
    assert!(
        fuzz_result
            .report
            .findings()
            .map(read_vector_steps)
            .any(has_cancel_step),
        "{}",
        fuzz_result.run.stdout
    );
}
