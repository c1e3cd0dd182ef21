//! Runs the scripts of `action.yml` in order, as a GitHub Actions runner would.

use std::process::Command;

use super::{ROOT, TestDirectory};
use crate::support::{PROCTOR, Run};

const ACTION: &str = include_str!("../../../action.yml");
/// A `cargo` stub that links the program under test into the `--root` directory and builds nothing.
const CARGO_STUB: &str = r#"#!/bin/sh
test -f Cargo.lock && echo "$1 $2 $3 $4 $5" && mkdir -p "$6/bin" && ln -s "$PROCTOR" "$6/bin/"
"#;

fn run_action_steps(directory: &TestDirectory) -> impl Iterator<Item = Run> {
    ACTION.split("run: |\n").skip(1).map(move |rest| {
        let script = rest.split("\n\n").next().unwrap();
        let mut bash = Command::new("bash");
        bash.args([
            "-eo",
            "pipefail",
            "-c",
            &format!("PATH=$PWD:$PATH\n{script}"),
        ]);
        let target = r#""$PROCTOR" reference server --fault jsonrpc/unknown-method"#;
        bash.env("PROCTOR", PROCTOR)
            .env(
                "PROCTOR_ARGS",
                format!("server --only '*/unknown-method'\n-- {target}\n"),
            )
            .env("PROCTOR_SUMMARY", "true")
            .env("ImageOS", "ubuntu24")
            .env("GITHUB_ACTION_PATH", ROOT);
        for name in [
            "RUNNER_TEMP",
            "GITHUB_PATH",
            "GITHUB_OUTPUT",
            "GITHUB_STEP_SUMMARY",
        ] {
            bash.env(name, directory.path(name));
        }
        directory.execute(&mut bash)
    })
}

#[test]
fn action_builds_runs_writes_summary_and_outputs_exit_code() {
    let directory = TestDirectory::new();
    directory.write("cargo", CARGO_STUB);
    directory.run_shell("chmod +x cargo").assert_exit_code(0);
    let [fingerprint, build, test] = run_action_steps(&directory)
        .collect::<Vec<_>>()
        .try_into()
        .unwrap();
    fingerprint.assert_exit_code(0);
    build
        .assert_exit_code(0)
        .assert_output_contains("install --locked --path . --root");
    test.assert_exit_code(1);

    let outputs = regex::Regex::new("^digest=[0-9a-f]{40,}-ubuntu24\nexit-code=1\n$").unwrap();
    assert!(outputs.is_match(&directory.read("GITHUB_OUTPUT")));
    assert!(
        directory
            .read("GITHUB_STEP_SUMMARY")
            .contains("jsonrpc/unknown-method")
    );
    directory
        .run_shell(r#""$(cat GITHUB_PATH)/mcp-proctor" --version"#)
        .assert_exit_code(0);
}
