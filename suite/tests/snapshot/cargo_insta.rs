//! The real `cargo insta` accepts the pending files that `snapshot` writes.

use std::process::Command;

use crate::record::mock_server::MutableMockServer;
use crate::support::TestDirectory;
use crate::support::sdk::get_sdk_directory;

#[test]
#[ignore = "needs .ci/report-tools in MCP_PROCTOR_SDKS"]
fn cargo_insta_accepts_pending_snapshot() {
    let (mock_server, project) = (MutableMockServer::start(), TestDirectory::new());
    project.write(
        "Cargo.toml",
        "[package]\nname = \"example\"\nedition = \"2021\"\n[workspace]\n",
    );
    project.write("src/lib.rs", "");
    let command_line = format!(
        "snapshot --dir snapshots --revision 2026-07-28 --url {}",
        mock_server.url
    );
    project
        .run(&format!("{command_line} --update"))
        .assert_exit_code(0);

    mock_server.lock_state().ticket = "Login works.".into();
    project
        .run(&command_line)
        .assert_exit_code(1)
        .assert_output_contains("cargo insta");
    let pending_path = project.path("snapshots/2026-07-28__calls.snap.new");
    assert!(pending_path.exists());

    let cargo_insta = format!("{}/report-tools/bin/cargo-insta", get_sdk_directory());
    project
        .execute(Command::new(cargo_insta).args(["insta", "accept"]))
        .assert_exit_code(0);
    assert!(!pending_path.exists());
    assert!(
        project
            .read("snapshots/2026-07-28__calls.snap")
            .contains("Login works.")
    );
    project.run(&command_line).assert_exit_code(0);
}
