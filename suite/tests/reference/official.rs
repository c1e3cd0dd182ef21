//! The official conformance suite's verdict on the reference server and client.

use std::path::PathBuf;
use std::process::Command;

use super::PROGRAM;

const SERVER_SCRIPT: &str = r#"
ip link set lo up || exit
mkfifo url
"$1" reference server --fixtures --listen 127.0.0.1:0 >url &
trap "kill $!" EXIT
read -r url <url
timeout 300 "$2/node/bin/node" "$2/conformance/node_modules/.bin/conformance" server --url "$url" --requirements "$3"
"#;

const CLIENT_SCRIPT: &str = r#"
ip link set lo up || exit
timeout 300 "$2/node/bin/node" "$2/conformance/node_modules/.bin/conformance" client --command "'$1' reference client" --requirements "$3"
"#;

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS, and the right to make a network namespace"]
fn official_suite_passes_the_server_on_every_required_scenario() {
    assert_passes(SERVER_SCRIPT, [("2025-11-25", 30), ("2026-07-28", 37)]);
}

#[test]
#[ignore = "needs MCP_PROCTOR_SDKS, and the right to make a network namespace"]
fn official_suite_passes_the_client_on_every_required_scenario() {
    assert_passes(CLIENT_SCRIPT, [("2025-11-25", 18), ("2026-07-28", 32)]);
}

/// Runs in a network namespace with only loopback, because the official suite's mocks listen on
/// every interface.
fn assert_passes(script: &str, scenarios: [(&str, usize); 2]) {
    let sdks =
        PathBuf::from(std::env::var_os("MCP_PROCTOR_SDKS").expect("MCP_PROCTOR_SDKS is set"));
    for (revision, required_count) in scenarios {
        let scratch = tempfile::tempdir().unwrap();
        let output = Command::new("unshare")
            .args([
                "--map-root-user",
                "--net",
                "sh",
                "-c",
                script,
                "sh",
                PROGRAM,
            ])
            .arg(sdks.canonicalize().unwrap())
            .arg(revision)
            .current_dir(&scratch)
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout);
        assert!(
            output.status.success(),
            "{text}{}",
            String::from_utf8_lossy(&output.stderr)
        );
        let (_, summary) = text.split_once("SUMMARY ===").unwrap();
        let (all, unscored) = summary.split_once("Not scored").unwrap();
        let count_passed = |part: &str| part.matches('✓').count();
        assert_eq!(
            count_passed(all) - count_passed(unscored),
            required_count,
            "{summary}"
        );
    }
}
