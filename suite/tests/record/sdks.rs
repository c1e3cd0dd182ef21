//! The recordings in `vectors/recorded/`. `MCP_PROCTOR_UPDATE=1` records them again.
#![cfg(unix)]

use std::path::PathBuf;

use mcp_proctor::judge::Status;
use serde_json::json;

use super::host::{ERAS, Host};
use crate::support::sdk::Sdk;
use crate::support::{map_in_parallel, run_cli_with_report};

const SERVERS: [(&str, &str); 3] = [
    ("python", "python-2.4.1"),
    ("typescript", "typescript-2.6.0"),
    ("rust", "rmcp"),
];

fn get_recording_directory(language: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "vectors", "recorded", language]
        .iter()
        .collect()
}

fn run_helpdesk_scenario(host: &mut Host) {
    host.call_tool("get_ticket", json!({"ticket_id": 42}));
    host.call_tool("get_ticket", json!({"ticket_id": 404}));
    host.call("resources/read", json!({"uri": "helpdesk://policy"}));
    host.call(
        "prompts/get",
        json!({"name": "summarize_ticket", "arguments": {"ticket_id": "42"}}),
    );
    host.call(
        "tools/call",
        json!({"name": "count_slowly", "arguments": {"steps": 2}, "_meta": {"progressToken": 1}}),
    );
    host.call_tool("now", json!({}));
}

fn run_notes_scenario(host: &mut Host) {
    host.list_tools();
    host.call_tool("add-task", json!({"title": "Buy milk", "priority": "high"}));
}

fn record_scenarios(language: &str, server: &str) {
    for revision in ERAS {
        for (name, run_scenario, transport) in [
            ("helpdesk", run_helpdesk_scenario as fn(&mut Host), "stdio"),
            ("notes", run_notes_scenario, "http"),
        ] {
            let sdk = Sdk::new(server, transport);
            let mut host = Host::start(
                &get_recording_directory(language).join(format!("{name}-{revision}.json")),
                &sdk.build_args(&["--force"]),
                revision,
            );
            run_scenario(&mut host);
            let output = host.shut_down();
            assert_eq!(output.code, 0, "{server} {revision}: {output:#?}");
        }
    }
}

#[test]
#[ignore = "needs the SDKs in MCP_PROCTOR_SDKS"]
fn recordings_replay_on_their_servers_over_both_transports() {
    map_in_parallel(&SERVERS, |(language, server)| {
        if std::env::var_os("MCP_PROCTOR_UPDATE").is_some() {
            record_scenarios(language, server);
        }
        for transport in ["stdio", "http"] {
            let (sdk, directory) = (
                Sdk::new(server, transport),
                get_recording_directory(language),
            );
            let replayed = run_cli_with_report(sdk.build_args(&[
                "replay",
                directory.to_str().unwrap(),
                "--allow-tool",
                "*",
            ]));
            let expectation_results = replayed
                .report
                .results
                .iter()
                .filter(|result| result.id == "vector/expectation");
            assert_eq!(
                expectation_results
                    .map(|result| result.status)
                    .collect::<Vec<_>>(),
                [Status::Pass; 2],
                "{}",
                replayed.run.stdout
            );
        }
    });
}
