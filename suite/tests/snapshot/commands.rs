//! `snapshot`, `diff` and the library API, on servers that change between runs.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use mcp_proctor::Server;
use mcp_proctor::protocol::Revision;
use serde_json::json;

use crate::record::mock_server::MutableMockServer;
use crate::support::{PROCTOR, Run, map_in_parallel, run_cli};

fn run_snapshot(mock_server: &MutableMockServer, directory: &Path, options: &[&str]) -> Run {
    run_cli(
        [
            &[
                "snapshot",
                "--dir",
                directory.to_str().unwrap(),
                "--url",
                &mock_server.url,
            ],
            options,
        ]
        .concat(),
    )
}

fn read_directory_files(directory: &Path) -> BTreeMap<String, String> {
    let entries = fs::read_dir(directory).unwrap().map(Result::unwrap);
    entries
        .map(|entry| {
            (
                entry.file_name().into_string().unwrap(),
                fs::read_to_string(entry.path()).unwrap(),
            )
        })
        .collect()
}

#[test]
fn snapshots_with_timestamps_and_random_ids_are_stable() {
    let (mock_server, directories) = (
        MutableMockServer::start(),
        [(); 2].map(|()| tempfile::tempdir().unwrap()),
    );
    map_in_parallel(&directories, |directory| {
        assert_eq!(
            run_snapshot(&mock_server, directory.path(), &["--update"]).code,
            0
        )
    });
    let stored = read_directory_files(directories[0].path());
    assert_eq!(stored, read_directory_files(directories[1].path()));
    assert!(
        stored["2026-07-28__calls.snap"]
            .contains("It is [timestamp], or [timestamp]. Request [uuid]. Draw [varies] won.")
    );
    for _ in 0..20 {
        let run = run_snapshot(&mock_server, directories[0].path(), &[]);
        assert_eq!(run.code, 0, "{}", run.stdout);
    }
    assert_eq!(read_directory_files(directories[0].path()), stored);
    assert!(
        !mock_server
            .lock_state()
            .called_tools
            .contains(&"add_note".to_owned())
    );
}

#[test]
fn difference_is_shown_classified_and_saved_for_review() {
    let (mock_server, directory) = (MutableMockServer::start(), tempfile::tempdir().unwrap());
    let run = |options: &[&str]| {
        run_snapshot(
            &mock_server,
            directory.path(),
            &[&["--revision", "2026-07-28"], options].concat(),
        )
    };
    let missing = run(&[]);
    assert!(
        missing.code == 1 && missing.stdout.contains("7 missing snapshots"),
        "{}",
        missing.stdout
    );
    assert_eq!(run(&["--update"]).code, 0);

    mock_server.lock_state().ticket = "Login works.".into();
    assert_eq!(run(&["--allow-compatible"]).code, 0);
    mock_server.lock_state().tools[0]["inputSchema"]["required"] = json!(["id"]);
    let changed = run(&["--allow-compatible"]);
    assert!(
        changed.code == 1
            && changed
                .stdout
                .contains("breaking    get_ticket: argument id is now required"),
        "{}",
        changed.stdout
    );
    assert!(
        changed
            .stdout
            .lines()
            .any(|line| line.trim().starts_with('+') && line.contains("Login works."))
    );

    for (name, _) in read_directory_files(directory.path())
        .iter()
        .filter(|(name, _)| name.ends_with(".new"))
    {
        let proposed = directory.path().join(name);
        let parsed = insta::Snapshot::from_file(&proposed).unwrap();
        assert_eq!(parsed.metadata().source(), Some("mcp-proctor snapshot"));
        fs::rename(&proposed, proposed.with_extension("")).unwrap();
    }
    assert_eq!(run(&[]).code, 0);
}

#[test]
fn masks_are_stored_and_damaged_snapshot_is_not_overwritten() {
    let (mock_server, directory) = (MutableMockServer::start(), tempfile::tempdir().unwrap());
    let run = |options: &[&str]| {
        run_snapshot(
            &mock_server,
            directory.path(),
            &[&["--revision", "2025-11-25"], options].concat(),
        )
    };
    assert_eq!(
        run(&["--update", "--mask", "fails", "--mask-member", "version"]).code,
        0
    );
    mock_server.lock_state().ticket = "Login works.".into();
    assert_eq!(run(&[]).code, 0);

    let path = directory.path().join("2025-11-25__tools.snap");
    let complete_text = fs::read_to_string(&path).unwrap();
    fs::write(
        &path,
        format!("\u{feff}{}", complete_text.replace('\n', "\r\n")),
    )
    .unwrap();
    assert_eq!(run(&[]).code, 0);
    let truncated: String = complete_text.split_inclusive('\n').take(9).collect();
    fs::write(&path, &truncated).unwrap();
    let rejected = run(&["--update"]);
    assert!(
        rejected.code == 2 && rejected.stderr.contains("line 9"),
        "{rejected:#?}"
    );
    assert_eq!(fs::read_to_string(&path).unwrap(), truncated);
}

#[test]
fn removed_revision_is_breaking_change() {
    let directory = tempfile::tempdir().unwrap();
    let run = |cli_args: &[&str], target_args: &[&str]| {
        run_cli(
            [
                &["snapshot", "--dir", directory.path().to_str().unwrap()],
                cli_args,
                &["--", PROCTOR, "reference", "server"],
                target_args,
            ]
            .concat(),
        )
    };
    assert_eq!(run(&["--update"], &[]).code, 0);
    let dropped = run(&[], &["--revision", "2026-07-28"]);
    assert!(
        dropped.code == 1
            && dropped
                .stdout
                .contains("breaking    protocolVersion: is gone"),
        "{}",
        dropped.stdout
    );
}

#[test]
fn diff_finds_no_change_between_eras_of_one_server() {
    for revisions in ["2025-11-25,2026-07-28", "2026-07-28,2025-06-18"] {
        let same = run_cli([
            "diff",
            "--revision",
            revisions,
            "--",
            PROCTOR,
            "reference",
            "server",
        ]);
        assert_eq!(same.code, 0, "{same:#?}");
    }
}

#[test]
fn diff_lists_changes_between_servers_and_between_eras() {
    let [mock_server, other] = [(); 2].map(|()| MutableMockServer::start());
    let run_diff = || {
        run_cli([
            "diff",
            "--url",
            &mock_server.url,
            "--against",
            &other.url,
            "--revision",
            "2025-11-25",
        ])
    };
    assert_eq!(run_diff().code, 0);
    other.lock_state().tools.pop();
    let lossy = run_diff();
    assert!(
        lossy.code == 1 && lossy.stdout.contains("breaking    count_notes: is gone"),
        "{}",
        lossy.stdout
    );

    mock_server.lock_state().stateless_ticket = Some("Login works.".into());
    let ported = run_cli(["diff", "--url", &mock_server.url]);
    assert!(
        ported.code == 1 && ported.stdout.contains("Failed: 1 compatible change"),
        "{}",
        ported.stdout
    );
}

#[tokio::test]
async fn library_api_runs_suite_and_snapshot() {
    let server = Server::command([PROCTOR, "reference", "server"])
        .unwrap()
        .allow_tool("create_ticket");
    server.assert_conforms().await;
    let surface = serde_json::to_value(server.surface(Revision::Jul2026).await.unwrap()).unwrap();
    insta::assert_json_snapshot!(surface["calls"]["tools/call create_ticket"]["answer"], @r#"
    {
      "result": {
        "content": [
          {
            "text": "Opened ticket 1 with low priority.",
            "type": "text"
          }
        ]
      }
    }
    "#);
}

#[tokio::test]
#[should_panic(expected = "FAIL  jsonrpc/unknown-method")]
async fn assert_conforms_panics_with_report() {
    Server::command([
        PROCTOR,
        "reference",
        "server",
        "--fault",
        "jsonrpc/unknown-method",
    ])
    .unwrap()
    .assert_conforms()
    .await;
}
