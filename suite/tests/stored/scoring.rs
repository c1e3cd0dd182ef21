//! An upgrade does not fail a run that passed with an older baseline or a pinned profile.

use mcp_proctor::internal::judge::provenance::{get_play_order, get_vector_index};
use mcp_proctor::internal::protocol::{Revision, Role, Transport};
use mcp_proctor::internal::report::baseline::Baseline;
use mcp_proctor::internal::report::profile::Profile;
use mcp_proctor::internal::report::{Scoring, Verdict};
use mcp_proctor::judge::{CheckResult, Report, Status};

use super::{UNCHANGED_ENCODING, copy_release};
use crate::support::TestDirectory;

/// The check and cause of the one entry in each stored `baseline.json`.
const KNOWN: (&str, &str) = ("jsonrpc/unknown-method", "wrong-code");
/// A check that every profile has.
const OLD_CHECK: &str = "jsonrpc/envelope";
const MERGE: &str = "merge run.json --baseline baseline.json";

fn make_result((id, cause): (&str, &str), status: Status) -> CheckResult {
    CheckResult {
        cause: cause.to_owned(),
        ..CheckResult::new(id, Revision::Nov2025, Transport::Stdio, status, "")
    }
}

fn store_run(directory: &TestDirectory, name: &str, results: &[CheckResult]) {
    directory.store_report(name, Report::new("", results.to_vec()));
}

#[test]
fn dropped_finding_is_a_note_until_the_baseline_is_updated() {
    for version in ["0.1.0", "0.2.0"] {
        let directory = copy_release(version, UNCHANGED_ENCODING);
        store_run(
            &directory,
            "run.json",
            &[make_result((KNOWN.0, ""), Status::Pass)],
        );
        let run = directory
            .run(&format!("{MERGE} --strict"))
            .assert_exit_code(0);
        run.assert_output_contains("(wrong-code) 2025-11-25 stdio is no longer found");
        directory
            .run(&format!("{MERGE} --update-baseline"))
            .assert_exit_code(0);
        let baseline = directory.read_json("baseline.json");
        assert_eq!(baseline["known"], serde_json::json!([]));
        assert_eq!(baseline["profile"], Profile::NEWEST);
    }
}

#[test]
fn stale_entry_fails_after_an_update_under_a_pinned_profile() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    store_run(&directory, "run.json", &[make_result(KNOWN, Status::Fail)]);
    directory
        .run(&format!("{MERGE} --profile 0.2 --update-baseline"))
        .assert_exit_code(0);
    store_run(
        &directory,
        "run.json",
        &[make_result((KNOWN.0, ""), Status::Pass)],
    );
    directory
        .run(MERGE)
        .assert_exit_code(1)
        .assert_output_contains("STALE");
}

#[test]
fn older_baseline_excuses_regraded_entry_but_no_new_finding() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    let scoring = Scoring {
        strict: true,
        baseline: Baseline::read(&directory.path("baseline.json")).unwrap(),
        profile: None,
    };
    for (finding, status, expected) in [
        (KNOWN, Status::Warn, Verdict::Passed),
        (KNOWN, Status::Error, Verdict::Passed),
        ((KNOWN.0, "other"), Status::Error, Verdict::Incomplete),
        ((KNOWN.0, "other"), Status::Fail, Verdict::Failed),
        ((OLD_CHECK, KNOWN.1), Status::Fail, Verdict::Failed),
    ] {
        let pass = make_result(("lifecycle/ping", ""), Status::Pass);
        let report = Report::new("", vec![pass, make_result(finding, status)]);
        assert_eq!(
            scoring.score(report).verdict,
            expected,
            "{finding:?} {status}"
        );
    }
}

#[test]
fn finding_that_moved_to_another_check_stays_excused_with_its_reason() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    let mut baseline = directory.read_json("baseline.json");
    let entry = &mut baseline["known"][0];
    (entry["id"], entry["cause"]) = ("lifecycle/ping".into(), "refused".into());
    entry["reason"] = "upstream bug".into();
    directory.write("baseline.json", baseline.to_string());
    let moved = make_result(("jsonrpc/valid-request", "large id"), Status::Warn);
    store_run(
        &directory,
        "run.json",
        &[make_result(("lifecycle/ping", ""), Status::Pass), moved],
    );
    directory
        .run(&format!("{MERGE} --strict"))
        .assert_exit_code(0)
        .assert_output_contains("upstream bug");

    // An entry that this version wrote means only what it says.
    baseline["tool"] = env!("CARGO_PKG_VERSION").into();
    baseline["known"][0]["flaky"] = true.into();
    directory.write("current.json", baseline.to_string());
    directory
        .run("merge run.json --baseline current.json --strict")
        .assert_exit_code(1);

    directory
        .run(&format!("{MERGE} --strict --update-baseline"))
        .assert_exit_code(0);
    let known = &directory.read_json("baseline.json")["known"];
    assert_eq!(known.as_array().unwrap().len(), 1);
    assert_eq!(
        (&known[0]["cause"], &known[0]["reason"]),
        (&"large id".into(), &"upstream bug".into())
    );
}

#[test]
fn baseline_of_a_server_that_rounds_large_ids_still_passes() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    let command = "server --only jsonrpc --strict --timeout 2 --baseline rounding-baseline.json";
    let server = r#"sh -c 'sh server.sh | while IFS= read -r line; do printf "%s\n" "$line" | sed s/9007199254740993/9007199254740992/; done'"#;
    directory
        .run(&format!("{command} -- {server}"))
        .assert_exit_code(0)
        .assert_output_contains("jsonrpc/reply-id");
}

#[test]
fn misspelt_entry_of_an_older_baseline_still_fails() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    let text = directory.read("baseline.json").replace("-method", "-metod");
    directory.write("baseline.json", text);
    store_run(
        &directory,
        "run.json",
        &[make_result((KNOWN.0, ""), Status::Pass)],
    );
    directory
        .run(MERGE)
        .assert_exit_code(1)
        .assert_output_contains("nothing matches it");
}

#[test]
fn merged_finding_counts_from_its_oldest_vector() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    for (name, profile) in [("a.json", "0.10"), ("b.json", "0.3"), ("c.json", "0.2")] {
        let finding = CheckResult {
            provoked_since: Some(profile.to_owned()),
            ..make_result((OLD_CHECK, "any"), Status::Fail)
        };
        store_run(&directory, name, &[finding]);
    }
    directory
        .run("merge a.json b.json --baseline baseline.json")
        .assert_exit_code(0);
    directory
        .run("merge a.json b.json --profile 0.3")
        .assert_exit_code(1);
    directory
        .run("merge a.json b.json c.json --baseline baseline.json")
        .assert_exit_code(1);
}

#[test]
fn gateway_error_on_an_authorization_probe_is_an_error() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    let transcript = directory.read("oauth-transcript.jsonl");
    let (head, tail) = transcript.split_once(r#""probe":"made-up-token""#).unwrap();
    let tail = tail.replacen(r#""status":401"#, r#""status":502"#, 1);
    directory.write(
        "run.jsonl",
        format!(r#"{head}"probe":"made-up-token"{tail}"#),
    );
    let run = directory.run("judge run.jsonl --only auth/invalid-token,auth/valid-token");
    run.assert_exit_code(2)
        .assert_output_contains("got HTTP 502");
}

#[test]
fn vectors_of_a_newer_profile_play_last() {
    let index = &get_vector_index()[&Role::Server];
    let [first, second, third] = ["0.1", "0.2", "0.3"].map(|name| get_play_order(&index[name][0]));
    assert_eq!(first, second);
    assert!(second < third);
}

/// The stored server, with a wrong `jsonrpc` member in its reply to each line that has `trigger`.
fn write_faulty_server(directory: &TestDirectory, trigger: &str) {
    let script = directory.read("server.sh").replace(
        r#"  printf '{"jsonrpc":"2.0","#,
        &format!(
            r#"  case $line in *'{trigger}'*) version=1.0 ;; *) version=2.0 ;; esac
  printf '{{"jsonrpc":"'$version'","#
        ),
    );
    directory.write("faulty.sh", script);
}

#[test]
fn old_check_tripped_only_by_a_newer_vector_is_shown_and_not_scored() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    // Only `own-metadata-on-each-method`, which profile 0.2 added, sends this key.
    write_faulty_server(&directory, "invalid.example/note\":{\"nested");
    let server = "server --json run.json --transcript run.jsonl --timeout 2";
    directory
        .run(&format!("{server} -- sh faulty.sh"))
        .assert_exit_code(1);
    let results = directory.read_json("run.json")["results"].clone();
    let finding = results
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["id"] == OLD_CHECK);
    assert_eq!(finding.unwrap()["provoked_since"], "0.2");

    let judge = format!("judge run.jsonl --only {OLD_CHECK}");
    directory
        .run(&format!("{judge} --profile 0.2"))
        .assert_exit_code(1);
    let run = directory
        .run(&format!("{judge} --profile 0.1"))
        .assert_exit_code(0);
    run.assert_output_contains(OLD_CHECK)
        .assert_output_contains("not in the profile");
}

#[test]
fn finding_that_an_old_vector_provokes_too_is_scored() {
    let directory = copy_release("0.2.0", UNCHANGED_ENCODING);
    write_faulty_server(&directory, "tools/call");
    let server = "server --transcript run.jsonl --timeout 2 -- sh faulty.sh";
    directory.run(server).assert_exit_code(1);
    let judge = format!("judge run.jsonl --only {OLD_CHECK} --profile 0.1");
    directory.run(&judge).assert_exit_code(1);
}
