//! Merging reports.

use mcp_proctor::judge::{CheckResult, Excuse, Report, Status};

use super::TestDirectory;
use super::sample::{build_report, build_result};

fn build_shard_report(name: &str, results: Vec<CheckResult>) -> Report {
    Report {
        shard: name.parse().ok(),
        ..build_report(results)
    }
}

#[test]
fn merge_prefers_findings_over_pass_and_pass_over_skip() {
    use Status::{Fail, Pass, Skip, Warn};
    let directory = TestDirectory::new();
    let parts = [
        vec![
            build_result("a", Fail, "x"),
            build_result("b", Skip, ""),
            build_result("c", Skip, ""),
        ],
        vec![
            build_result("a", Pass, ""),
            build_result("b", Pass, ""),
            build_result("c", Skip, ""),
        ],
        vec![build_result("a", Fail, "x"), build_result("a", Warn, "y")],
    ];
    for (index, results) in (1..).zip(parts) {
        directory.store_report(
            &format!("{index}.json"),
            build_shard_report(&format!("{index}/3"), results),
        );
    }
    let run_output = directory
        .run("merge 3.json 1.json 2.json --json -")
        .assert_exit_code(1);
    let merged: Report = serde_json::from_str(&run_output.stdout).unwrap();
    let results: Vec<_> = merged
        .results
        .iter()
        .map(|result| format!("{} {}", result.status, result.name()))
        .collect();
    assert_eq!(results, ["fail a (x)", "warn a (y)", "pass b", "skip c"]);
    assert_eq!((merged.messages, merged.shard), (3 * 412, None));
}

#[test]
fn merge_rejects_missing_shard() {
    let directory = TestDirectory::new();
    for index in [1, 3] {
        let results = vec![build_result("a", Status::Pass, "")];
        directory.store_report(
            &format!("{index}.json"),
            build_shard_report(&format!("{index}/3"), results),
        );
    }
    directory
        .run("merge 1.json 3.json")
        .assert_exit_code(2)
        .assert_output_contains("lack shard 2/3");
    directory
        .run("merge 1.json 1.json 3.json")
        .assert_exit_code(2)
        .assert_output_contains("lack shard 2/3");
}

#[test]
fn merge_stays_incomplete_if_any_part_is_incomplete() {
    let directory = TestDirectory::new();
    directory.store_report(
        "clean.json",
        build_report(vec![build_result("a", Status::Pass, "")]),
    );
    directory.store_report(
        "idle.json",
        build_report(vec![build_result("a", Status::Skip, "")]),
    );
    directory
        .run("merge clean.json idle.json")
        .assert_exit_code(2)
        .assert_output_contains("was incomplete");
}

#[test]
fn profile_option_overrides_profile_of_parts() {
    let directory = TestDirectory::new();
    let excused = CheckResult {
        excuse: Some(Excuse::Profile),
        ..build_result("jsonrpc/unknown-method", Status::Fail, "x")
    };
    directory.store_report("run.json", build_report(vec![excused]));
    directory.run("merge run.json").assert_exit_code(0);
    directory
        .run("merge run.json --profile 0.2")
        .assert_exit_code(1);
}

#[test]
fn merge_preserves_scoring_options_of_parts() {
    let directory = TestDirectory::new();
    directory.store_report(
        "run.json",
        build_report(vec![build_result("a", Status::Warn, "x")]),
    );
    directory
        .run("merge run.json --strict --json strict.json")
        .assert_exit_code(1);
    directory.run("merge strict.json").assert_exit_code(1);
    directory
        .run("merge strict.json --baseline known.json --update-baseline --json excused.json")
        .assert_exit_code(0);
    directory.run("merge excused.json").assert_exit_code(0);
    directory.write("none.json", r#"{"format": 1, "known": []}"#);
    directory
        .run("merge excused.json --baseline none.json")
        .assert_exit_code(1);
}
