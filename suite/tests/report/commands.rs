//! The output options, `list`, `explain`, `completions` and the project file, as a user runs them.

use std::process::{Command, Stdio};

use mcp_proctor::internal::judge::registry;
use mcp_proctor::judge::Status;
use serde_json::Value;

use super::TestDirectory;
use super::sample::{build_large_report, build_report, build_result};
use crate::support::PROCTOR;

fn create_failing_report_directory() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.store_report(
        "run.json",
        build_report(vec![build_result("desk/rule", Status::Fail, "a")]),
    );
    directory
}

#[test]
fn every_report_is_written_and_summary_is_appended() {
    let directory = create_failing_report_directory();
    directory.write("job.md", "earlier\n");
    let options = "--json out/a --junit out/b --sarif out/c --html out/d --markdown out/e";
    directory
        .run(&format!("merge run.json {options} --summary job.md"))
        .assert_exit_code(1);
    for name in ["out/a", "out/b", "out/c", "out/d", "out/e", "job.md"] {
        assert!(directory.read(name).contains("desk/rule"), "{name}");
    }
    assert!(directory.read("job.md").starts_with("earlier\n##"));
}

#[test]
fn invalid_report_paths_are_rejected_before_run() {
    let directory = create_failing_report_directory();
    directory.write("known.json", r#"{"format": 1, "known": []}"#);
    let cases = [
        ("--json .", "it is a directory"),
        ("--json new/", "it is a directory"),
        ("--json run.json/inside", "cannot write"),
        ("--json same --html ./same", "two options name"),
        (
            "--json known.json --baseline known.json",
            "two options name",
        ),
    ];
    for (options, expected_error) in cases {
        let run_output = directory.run(&format!("merge run.json {options}"));
        assert_eq!(
            run_output
                .assert_exit_code(2)
                .assert_output_contains(expected_error)
                .stdout,
            ""
        );
    }
}

#[test]
fn colour_follows_environment_variables() {
    let directory = create_failing_report_directory();
    let is_coloured = |variables: &[&str]| {
        let mut command = Command::new(PROCTOR);
        command.args(["merge", "run.json"]).env_clear();
        command.envs(variables.iter().map(|name| (name, "1")));
        directory.execute(&mut command).stdout.contains('\u{1b}')
    };
    assert!(is_coloured(&["CLICOLOR_FORCE"]));
    assert!(!is_coloured(&["CLICOLOR_FORCE", "NO_COLOR"]));
    assert!(!is_coloured(&[]));
}

#[test]
fn closed_pipe_preserves_exit_code_and_reports() {
    let directory = TestDirectory::new();
    directory.store_report("run.json", build_large_report().report);
    let mut command = Command::new(PROCTOR);
    command
        .args(["merge", "run.json", "--markdown", "out.md"])
        .current_dir(directory.path(""));
    let mut child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(1), Vec::new()));
    assert!(directory.read("out.md").contains("Failed"));
}

#[test]
fn list_shows_all_or_filtered_checks() {
    let directory = TestDirectory::new();
    let count_listed = |options: &str| {
        let run_output = directory
            .run(&format!("list {options} --json -"))
            .assert_exit_code(0);
        let list: Value = serde_json::from_str(&run_output.stdout).unwrap();
        list["checks"].as_array().unwrap().len()
    };
    assert_eq!(count_listed(""), registry().count());
    assert_eq!(
        count_listed("--role server") + count_listed("--role client"),
        registry().count()
    );
    let group_count = registry()
        .filter(|check| check.id.starts_with("jsonrpc/"))
        .count();
    assert_eq!(
        (count_listed("jsonrpc"), count_listed("'jsonrpc/*'")),
        (group_count, group_count)
    );
    directory
        .run("list jsonrcp")
        .assert_exit_code(2)
        .assert_output_contains(r#"did you mean "jsonrpc"?"#);
}

#[test]
fn explain_describes_one_check() {
    let directory = TestDirectory::new();
    let run_output = directory
        .run("explain jsonrpc/unknown-method --json out.json")
        .assert_exit_code(0);
    run_output
        .assert_output_contains("-32601")
        .assert_output_contains("https://")
        .assert_output_contains("--fault jsonrpc/unknown-method");
    assert_eq!(directory.read_json("out.json")["level"], "MUST");
    directory
        .run("explain jsonrpc/unknown-methd")
        .assert_exit_code(2)
        .assert_output_contains(r#"did you mean "jsonrpc/unknown-method"?"#);
    directory
        .run("explain jsonrpc")
        .assert_exit_code(2)
        .assert_output_contains("mcp-proctor list");
}

#[test]
fn completions_load_in_bash() {
    let script = "eval \"$(mcp-proctor completions bash)\"; complete -p mcp-proctor; declare -f";
    TestDirectory::new()
        .run_shell(script)
        .assert_exit_code(0)
        .assert_output_contains("--baseline");
}

#[test]
fn invalid_project_file_is_rejected_before_run() {
    let valid_target = "[targets.a]\ndemo = true\n";
    let cases = [
        ("format = 2\nnew = 1".to_owned(), "upgrade"),
        ("format = 1".to_owned(), "no [targets.NAME]"),
        (format!("format = 1\n{valid_target}strict = yes"), "line 4"),
        (
            format!("format = 1\n{valid_target}[targets.b]\ndemo = true\nstrcit = true"),
            "--strict",
        ),
        (
            format!("format = 1\n[options]\nstrcit = true\n{valid_target}"),
            "strcit",
        ),
        (
            format!("format = 1\n{valid_target}[targets.b]\ndemo = true\nskip = 'jsonrcp'"),
            r#"did you mean "jsonrpc"?"#,
        ),
        (
            format!("format = 1\n{valid_target}[targets.b]\ndemo = true\nrevision = [2025-11-24]"),
            r#"unknown revision "2025-11-24""#,
        ),
        (
            format!("format = 1\n{valid_target}header = 'A: ${{NOT_SET_HERE}}'"),
            "NOT_SET_HERE",
        ),
        (
            format!("format = 1\n[options]\njson = 'r'\n{valid_target}[targets.b]\ndemo = true"),
            "{name}",
        ),
    ];
    let directory = TestDirectory::new();
    for (text, expected_error) in cases {
        directory.write("mcp-proctor.toml", text);
        assert_eq!(
            directory
                .run("run")
                .assert_exit_code(2)
                .assert_output_contains(expected_error)
                .stdout,
            ""
        );
    }
}
