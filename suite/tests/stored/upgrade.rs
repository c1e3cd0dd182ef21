//! Certificates and baselines from 0.1.0, evaluated by a judge with more checks.

use mcp_proctor::internal::judge::registry;
use mcp_proctor::internal::report::profile::Profile;
use mcp_proctor::judge::{CheckResult, Report, Status};
use mcp_proctor::protocol::{Revision, Transport};
use serde_json::{Value, json};

use super::{UNCHANGED_ENCODING, copy_first_release};
use crate::certify::{recompute_digests, write_keys};
use crate::support::{Run, TestDirectory};

const BASELINED_CHECK: &str = "jsonrpc/unknown-method";

fn copy_with_changed_certificate(change: impl FnOnce(&mut Value)) -> TestDirectory {
    let directory = copy_first_release(UNCHANGED_ENCODING);
    let mut certificate = directory.read_json("certificate.json");
    change(&mut certificate);
    directory.write("certificate.json", certificate.to_string());
    directory
}

fn verify_certificate(directory: &TestDirectory, options: &str) -> Run {
    directory.run(&format!("verify certificate.json {options}"))
}

fn corrupt_evidence(file: &mut Value) {
    let text = file["transcripts"].to_string().replace("-32601", "-32602");
    file["transcripts"] = text.parse().unwrap();
}

/// Records a failure of a check that passes in the current version.
fn add_failure(file: &mut Value) {
    let assessment = &mut file["statement"]["assessment"];
    assessment["verdict"] = "failed".into();
    assessment["cells"][0]["verdict"] = "failed".into();
    assessment["cells"][0]["failed"] =
        json!([{"check": format!("{BASELINED_CHECK} (odd)"), "message": ""}]);
}

#[test]
fn old_certificate_verifies_without_key() {
    verify_certificate(&copy_first_release(UNCHANGED_ENCODING), "").assert_exit_code(0);
}

#[test]
fn tampering_is_rejected_with_or_without_key() {
    let changes: [fn(&mut Value); 4] = [
        corrupt_evidence,
        |file| drop(file["transcripts"].as_array_mut().unwrap().pop()),
        |file| file["statement"]["assessment"]["verdict"] = "incomplete".into(),
        |file| {
            add_failure(file);
            file["statement"]["assessment"]["verdict"] = "certified".into();
        },
    ];
    for change in changes {
        let directory = copy_with_changed_certificate(change);
        for options in ["", "--key vendor.pub"] {
            verify_certificate(&directory, options)
                .assert_exit_code(1)
                .assert_output_contains("Rejected");
        }
    }
}

#[test]
fn verify_reports_missed_violation_as_drift_only_with_signature() {
    let keys = TestDirectory::new();
    let secret = write_keys(&keys, "issuer");
    let directory = copy_with_changed_certificate(|file| {
        corrupt_evidence(file);
        recompute_digests(file);
        let statement = file["statement"].to_string();
        let signature = minisign::sign(None, &secret, statement.as_bytes(), None, None);
        file["signature"] = signature.unwrap().into_string().into();
    });
    directory.write("issuer.pub", keys.read("issuer.pub"));
    let drift = format!("{BASELINED_CHECK}, 2025-11-25 over stdio: passed then, failed now");
    verify_certificate(&directory, "--key issuer.pub")
        .assert_exit_code(0)
        .assert_output_contains(&drift);
    verify_certificate(&directory, "")
        .assert_exit_code(1)
        .assert_output_contains("Rejected: it says certified")
        .assert_output_contains("--key");
    verify_certificate(&directory, "--key vendor.pub")
        .assert_exit_code(1)
        .assert_output_contains("Rejected");
}

#[test]
fn verify_reports_drift_and_keeps_original_verdict() {
    let run_output =
        verify_certificate(&copy_with_changed_certificate(add_failure), "").assert_exit_code(1);
    run_output
        .assert_output_contains("The digests match")
        .assert_output_contains("failed then, passed now");
}

#[test]
fn newer_check_is_unscored_by_old_profile_and_baseline_until_update() {
    let (first_profile, directory) = (
        Profile::from_name("0.1").unwrap(),
        copy_first_release(UNCHANGED_ENCODING),
    );
    let revision = Revision::Nov2025;
    let mut ids = registry().map(|check| check.id);
    let newer_check = ids
        .find(|id| !first_profile.includes(id, revision))
        .unwrap();
    let result = |id: &str, status| CheckResult::new(id, revision, Transport::Stdio, status, "");
    // The newer check now reports the finding that the baseline lists.
    let results = vec![
        result(newer_check, Status::Fail),
        result(BASELINED_CHECK, Status::Pass),
    ];
    directory.store_report("run.json", Report::new("", results));
    let merge = |options: &str| directory.run(&format!("merge run.json {options}"));

    merge("").assert_exit_code(1);
    merge("--profile 0.1").assert_exit_code(0);
    merge("--profile 0.1 --baseline baseline.json").assert_exit_code(0);
    merge("--baseline baseline.json")
        .assert_exit_code(0)
        .assert_output_contains("older than some checks");

    merge("--baseline baseline.json --update-baseline").assert_exit_code(0);
    let baseline = directory.read_json("baseline.json");
    assert_eq!(baseline["profile"], Profile::NEWEST);
    assert_eq!(baseline["known"].as_array().unwrap().len(), 1);
    assert_eq!(baseline["known"][0]["id"], newer_check);
}
