//! Exit codes, baselines and profiles.

use mcp_proctor::internal::judge::registry;
use mcp_proctor::internal::report::profile::Profile;
use mcp_proctor::internal::report::{Scoring, Verdict};
use mcp_proctor::judge::{CheckResult, Excuse, Report, Status};
use mcp_proctor::protocol::Transport;
use serde_json::{Value, json};

use super::TestDirectory;
use super::sample::{build_report, build_result};

fn build_pass() -> CheckResult {
    build_result("desk/fine", Status::Pass, "")
}

fn build_failure(cause: &str) -> CheckResult {
    build_result("desk/rule", Status::Fail, cause)
}

fn score_with_baseline(entry: Value, report: Report) -> Verdict {
    let baseline = serde_json::from_value(
        json!({ "format": 1, "profile": Profile::NEWEST, "known": [entry] }),
    )
    .unwrap();
    let scoring = Scoring {
        baseline,
        ..Scoring::default()
    };
    scoring.score(report).verdict
}

#[test]
fn exit_code_depends_on_statuses_and_strict() {
    use Status::{Error, Fail, Pass, Skip, Warn};
    let cases: [(&[Status], _, _); 7] = [
        (&[Pass, Skip], 0, 0),
        (&[Pass, Warn], 0, 1),
        (&[Pass, Fail], 1, 1),
        (&[Fail, Error], 1, 1),
        (&[Pass, Error], 2, 2),
        (&[Skip], 2, 2),
        (&[], 2, 2),
    ];
    let directory = TestDirectory::new();
    for (statuses, default_code, strict_code) in cases {
        let results = statuses
            .iter()
            .map(|status| build_result(&format!("a/{status}"), *status, ""));
        directory.store_report("run.json", build_report(results.collect()));
        directory
            .run("merge run.json")
            .assert_exit_code(default_code);
        directory
            .run("merge run.json --strict")
            .assert_exit_code(strict_code);
    }
}

#[test]
fn baseline_entry_excuses_only_matching_finding() {
    let entry = json!({ "id": "desk/rule", "cause": "a", "transport": "stdio" });
    let over_http = CheckResult {
        transport: Transport::Http,
        ..build_failure("a")
    };
    let undecided = build_result("desk/rule", Status::Error, "a");
    let cases = [
        (vec![build_failure("a")], Verdict::Passed),
        (
            vec![build_failure("a"), build_failure("b")],
            Verdict::Failed,
        ),
        (vec![build_failure("a"), over_http], Verdict::Failed),
        (vec![build_pass(), undecided], Verdict::Incomplete),
    ];
    for (results, expected) in cases {
        assert_eq!(
            score_with_baseline(entry.clone(), build_report(results)),
            expected
        );
    }
}

#[test]
fn baseline_entry_is_stale_only_if_check_ran_or_does_not_exist() {
    let registered_id = registry().next().unwrap().id;
    let build_run_report = || {
        build_report(vec![
            build_pass(),
            build_result("desk/skipped", Status::Skip, ""),
        ])
    };
    let cases = [
        (json!({ "id": "desk/fine" }), Verdict::Failed),
        (json!({ "id": "desk/misspelt" }), Verdict::Failed),
        (json!({ "id": "desk/fine", "flaky": true }), Verdict::Passed),
        (
            json!({ "id": "desk/fine", "revision": "2026-07-28" }),
            Verdict::Passed,
        ),
        (json!({ "id": "desk/skipped" }), Verdict::Passed),
        (json!({ "id": registered_id }), Verdict::Passed),
    ];
    for (entry, expected) in cases {
        assert_eq!(
            score_with_baseline(entry.clone(), build_run_report()),
            expected,
            "{entry}"
        );
    }
    let shard = Report {
        shard: "1/2".parse().ok(),
        ..build_run_report()
    };
    assert_eq!(
        score_with_baseline(json!({ "id": "desk/fine" }), shard),
        Verdict::Passed
    );
}

#[test]
fn baseline_update_adds_and_removes_entries_and_keeps_reasons() {
    let directory = TestDirectory::new();
    directory.store_report(
        "old.json",
        build_report(vec![build_failure("a"), build_failure("b")]),
    );
    directory.store_report(
        "new.json",
        build_report(vec![build_failure("b"), build_failure("c")]),
    );
    directory
        .run("merge old.json --baseline known.json")
        .assert_exit_code(2)
        .assert_output_contains("--update-baseline");
    directory
        .run("merge old.json --baseline known.json --update-baseline")
        .assert_exit_code(0);

    let edited = directory
        .read("known.json")
        .replace(r#""b","#, r#""b", "reason": "ours","#);
    directory.write(
        "known.json",
        format!("\u{feff}{}", edited.replace('\n', "\r\n")),
    );
    directory
        .run("merge new.json --baseline known.json")
        .assert_exit_code(1)
        .assert_output_contains("STALE desk/rule (a)");
    directory
        .run("merge new.json --baseline known.json --update-baseline")
        .assert_exit_code(0);

    let known = &directory.read_json("known.json")["known"];
    assert_eq!(known.as_array().unwrap().len(), 2);
    assert_eq!(
        (&known[0]["reason"], &known[1]["cause"]),
        (&json!("ours"), &json!("c"))
    );
}

#[test]
fn invalid_baseline_is_rejected_and_not_modified() {
    let directory = TestDirectory::new();
    directory.store_report("run.json", build_report(vec![build_failure("a")]));
    let cases = [
        (r#"{"format": 2, "other": 1}"#, "upgrade"),
        (
            r#"{"format": 1, "known": [{"id": "a", "casue": "b"}]}"#,
            "casue",
        ),
        ("{\n\"format\": 1,,", "line 2"),
    ];
    for (text, expected_error) in cases {
        directory.write("known.json", text);
        let run_output = directory.run("merge run.json --baseline known.json --update-baseline");
        run_output
            .assert_exit_code(2)
            .assert_output_contains(expected_error);
        assert_eq!(directory.read("known.json"), text);
    }
}

#[test]
fn check_outside_profile_is_reported_but_not_scored() {
    let [old, later] = [0, 1].map(|index| registry().nth(index).unwrap().id);
    let text = format!(
        "format = 1\nname = 'old'\nrequired = []\n[checks]\n'{old}' = {{ level = 'MUST', revisions = ['2025-11-25'] }}"
    );
    let profile: &Profile = Box::leak(Box::new(toml::from_str(&text).unwrap()));
    let scoring = Scoring {
        profile: Some(profile),
        ..Scoring::default()
    };
    let score = |id| {
        scoring.score(build_report(vec![
            build_pass(),
            build_result(id, Status::Fail, ""),
        ]))
    };

    assert_eq!(score(old).verdict, Verdict::Failed);
    assert_eq!(score("own/vector").verdict, Verdict::Failed);
    assert_eq!(score(later).verdict, Verdict::Passed);
    let scored = score(later);
    assert_eq!(
        scored.report.findings().next().unwrap().excuse,
        Some(Excuse::Profile)
    );
}
