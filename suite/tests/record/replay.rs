//! `replay` of a recording, on a server that has changed or whose tools are not allowed.
#![cfg(unix)]

use std::fs;

use mcp_proctor::judge::Status;
use mcp_proctor::protocol::Revision;
use serde_json::json;
use tempfile::TempDir;

use super::host::Host;
use super::mock_server::MutableMockServer;
use crate::support::{RunWithReport, run_cli_with_report};

struct Recording(TempDir);

impl Recording {
    fn record(interact: impl FnOnce(&mut Host)) -> Self {
        let (mock_server, recording) = (
            MutableMockServer::start(),
            Self(tempfile::tempdir().unwrap()),
        );
        let mut host = Host::start(
            &recording.0.path().join("shop.json"),
            &["--url", &mock_server.url],
            Revision::Nov2025,
        );
        interact(&mut host);
        recording
    }

    fn replay(&self, mock_server: &MutableMockServer, options: &[&str]) -> RunWithReport {
        run_cli_with_report(
            [
                &[
                    "replay",
                    self.0.path().to_str().unwrap(),
                    "--url",
                    &mock_server.url,
                ],
                options,
            ]
            .concat(),
        )
    }

    fn read_text(&self) -> String {
        fs::read_to_string(self.0.path().join("shop.json")).unwrap()
    }
}

#[test]
fn replay_uses_cursors_ids_and_times_of_new_server() {
    let recording = Recording::record(|host| {
        host.list_tools();
        host.call("ping", json!({}));
        host.call_tool("clock", json!({"draw": false}));
        let added = host.call_tool("add_note", json!({}));
        host.call_tool("get_ticket", json!({}));
        assert_eq!(
            host.call_tool(
                "get_note",
                json!({"id": added["Added note ".len()..][..36]})
            ),
            "Known: true"
        );
    });
    assert!(
        recording.read_text().contains("${cursor1}") && recording.read_text().contains("${id2}"),
        "{}",
        recording.read_text()
    );
    let replayed = recording.replay(
        &MutableMockServer::start(),
        &[
            "--allow-tool",
            "add_note",
            "--revision",
            "2025-11-25,2026-07-28",
        ],
    );
    assert_eq!(replayed.run.code, 0, "{}", replayed.run.stdout);
    assert!(
        replayed
            .run
            .stdout
            .contains("not applicable in 2026-07-28: ping")
    );
}

#[test]
fn changed_response_shows_diff_until_updated() {
    let recording = Recording::record(|host| {
        drop((host.list_tools(), host.call_tool("get_ticket", json!({}))))
    });
    let (mock_server, before) = (MutableMockServer::start(), recording.read_text());
    mock_server.lock_state().ticket = "Login works.".into();
    let failed = recording.replay(&mock_server, &[]).run;
    let has_diff_line = |sign, text| {
        failed
            .stdout
            .lines()
            .any(|line| line.trim().starts_with(sign) && line.contains(text))
    };
    assert!(
        failed.code == 1
            && has_diff_line('-', "Login fails.")
            && has_diff_line('+', "Login works."),
        "{}",
        failed.stdout
    );
    assert_eq!(recording.read_text(), before);

    assert_eq!(recording.replay(&mock_server, &["--update"]).run.code, 0);
    assert_eq!(
        recording.read_text(),
        before.replace("Login fails.", "Login works.")
    );
    assert_eq!(recording.replay(&mock_server, &[]).run.code, 0);
}

#[test]
fn disallowed_call_is_skipped_and_reported() {
    let recording = Recording::record(|host| {
        drop((
            host.call_tool("get_ticket", json!({})),
            host.call_tool("add_note", json!({})),
            host.call_tool("clock", json!({"draw": false})),
        ))
    });
    let mock_server = MutableMockServer::start();
    let replayed = recording.replay(&mock_server, &[]).run;
    assert!(
        replayed.code == 0 && replayed.stdout.contains("skipped the call to add_note"),
        "{}",
        replayed.stdout
    );
    assert_eq!(
        mock_server.lock_state().called_tools,
        ["get_ticket", "clock"]
    );
}

#[test]
fn difference_after_skipped_call_is_neither_failed_nor_updated() {
    let recording = Recording::record(|host| {
        drop((
            host.call_tool("add_note", json!({})),
            host.call_tool("count_notes", json!({})),
        ))
    });
    let before = recording.read_text();
    let replayed = recording.replay(&MutableMockServer::start(), &["--update"]);
    assert_eq!(
        (
            replayed.run.code,
            replayed.ids_with_status(Status::Error).len()
        ),
        (2, 1),
        "{}",
        replayed.run.stdout
    );
    assert_eq!(recording.read_text(), before);
}

#[test]
fn removed_tool_fails_replay() {
    let recording = Recording::record(|host| drop(host.call_tool("get_ticket", json!({}))));
    let mock_server = MutableMockServer::start();
    mock_server.lock_state().tools.remove(0);
    let replayed = recording.replay(&mock_server, &[]).run;
    assert!(
        replayed.code == 1
            && replayed
                .stdout
                .contains("no longer lists the tool get_ticket"),
        "{}",
        replayed.stdout
    );
}
