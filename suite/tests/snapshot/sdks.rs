//! Snapshots of a published server that returns timestamps in text and in Base64.

use crate::support::run_cli;
use crate::support::sdk::Sdk;

#[test]
#[ignore = "needs the SDKs in MCP_PROCTOR_SDKS"]
fn server_everything_snapshots_are_stable() {
    let (sdk, directory) = (
        Sdk::new("server-everything", "stdio"),
        tempfile::tempdir().unwrap(),
    );
    let cli_args = [
        "snapshot",
        "--dir",
        directory.path().to_str().unwrap(),
        "--skip-call",
        "get-env",
        "--skip-call",
        "gzip-*",
        "--skip-call",
        "trigger-long-*",
    ];
    assert_eq!(
        run_cli(sdk.build_args(&[&cli_args[..], &["--update"]].concat())).code,
        0
    );
    for _ in 0..20 {
        let run = run_cli(sdk.build_args(&cli_args));
        assert_eq!(run.code, 0, "{run:#?}");
    }
}
