//! Issuing certificates, and every way of tampering with one.

use std::sync::LazyLock;

use mcp_proctor::internal::report::certificate::Certificate;
use mcp_proctor::internal::util::text::sha256_hex;
use minisign::{KeyAlgorithm, KeyPair, SecretKey};
use serde_json::{Value, json};

use crate::report::runs::FAULTY_SERVER_COMMAND;
use crate::support::Run;
use crate::support::TestDirectory;

const SECRET: &str = "hunter2-is-a-secret";

/// Returns a directory with the signed `good.json`, and the unsigned `bad.json` of a server that
/// failed.
fn create_certificate_directory() -> TestDirectory {
    static FILES: LazyLock<[(&str, String); 5]> = LazyLock::new(|| {
        let directory = TestDirectory::new();
        write_keys(&directory, "vendor");
        write_keys(&directory, "other");
        let target =
            format!("--env TOKEN={SECRET} --allow-tool create_ticket -- SELF reference server");
        let run_output = directory.run(&format!(
            "certify -o good.json --sign vendor.key server {target}"
        ));
        run_output
            .assert_exit_code(0)
            .assert_output_contains("certified");
        let run_output = directory.run(&format!(
            "certify server -o bad.json -- {FAULTY_SERVER_COMMAND}"
        ));
        run_output
            .assert_exit_code(1)
            .assert_output_contains("mcp-proctor server --only jsonrpc/unknown-method");
        [
            "good.json",
            "good.svg",
            "bad.json",
            "vendor.pub",
            "other.pub",
        ]
        .map(|name| (name, directory.read(name)))
    });
    let directory = TestDirectory::new();
    FILES
        .iter()
        .for_each(|(name, text)| directory.write(name, text));
    directory
}

pub fn write_keys(directory: &TestDirectory, name: &str) -> SecretKey {
    let KeyPair { pk, sk } = KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519).unwrap();
    directory.write(
        &format!("{name}.key"),
        sk.to_box(None).unwrap().into_string(),
    );
    directory.write(&format!("{name}.pub"), pk.to_box().unwrap().into_string());
    sk
}

pub fn recompute_digests(file: &mut Value) {
    let transcripts = file["transcripts"].as_array().unwrap().iter();
    let digests = transcripts.map(|transcript| sha256_hex(transcript["events"].to_string()));
    file["statement"]["digests"] = digests.collect();
}

/// Applies `change` to a copy of the certificate `name`, and verifies it.
fn verify_tampered(name: &str, options: &str, change: impl FnOnce(&mut Value)) -> Run {
    let directory = create_certificate_directory();
    let mut certificate = directory.read_json(name);
    change(&mut certificate);
    directory.write(name, certificate.to_string());
    directory.run(&format!("verify {name} {options}"))
}

#[test]
fn conforming_server_is_certified_and_certificate_verifies() {
    let directory = create_certificate_directory();
    directory
        .run("verify good.json --key vendor.pub")
        .assert_exit_code(0)
        .assert_output_contains("signed with this key");
    let key = directory.read("vendor.pub");
    directory
        .run(&format!(
            "verify good.json --key {}",
            key.lines().last().unwrap()
        ))
        .assert_exit_code(0);
    directory
        .run("verify good.json")
        .assert_exit_code(0)
        .assert_output_contains("signature was not checked");

    let certificate = directory.read_json("good.json");
    jsonschema::validate(schemars::schema_for!(Certificate).as_value(), &certificate).unwrap();
    let cells = certificate["statement"]["assessment"]["cells"]
        .as_array()
        .unwrap();
    assert_eq!(cells.len(), 2);
    assert_eq!(cells[0]["tools"]["create_ticket"], true);
    assert_eq!(cells[0]["tools"]["cancel_order"], false);
    assert!(!directory.read("good.json").contains(SECRET));
    assert!(
        directory
            .read("good.svg")
            .contains("MCP server 2025-11-25, 2026-07-28: certified")
    );
}

#[test]
fn certificate_is_incomplete_without_tool_call() {
    let directory = TestDirectory::new();
    // This revision has no annotations, so no tool is known to be read-only.
    let certify = |options| {
        directory.run(&format!(
            "certify -o out.json server --revision 2024-11-05 {options} -- SELF reference server"
        ))
    };
    certify("")
        .assert_exit_code(2)
        .assert_output_contains("incomplete")
        .assert_output_contains("no tool was called");
    directory
        .run("verify out.json")
        .assert_exit_code(2)
        .assert_output_contains("incomplete");
    assert!(directory.read("out.svg").contains("incomplete"));
    certify("--allow-tool lookup_order").assert_exit_code(0);
}

#[test]
fn http_evidence_is_redacted_and_verifies() {
    let directory = TestDirectory::new();
    let options = format!("--demo --transport http --header 'Authorization: Bearer {SECRET}'");
    directory
        .run(&format!("certify -o out.json server {options}"))
        .assert_exit_code(0);
    assert!(!directory.read("out.json").contains(SECRET));
    directory
        .run("verify out.json")
        .assert_exit_code(0)
        .assert_output_contains("2026-07-28 http");
}

#[test]
fn client_is_certified_unless_it_sends_nothing() {
    let directory = TestDirectory::new();
    let certify = "certify -o out.json client --revision 2026-07-28";
    directory
        .run(&format!("{certify} -- SELF reference client"))
        .assert_exit_code(0);
    directory
        .run("verify out.json")
        .assert_exit_code(0)
        .assert_output_contains("Certificate of the client");
    directory
        .run(&format!("{certify} -- true"))
        .assert_exit_code(2);
    directory
        .run(&format!("{certify} --vector 'a*' -- true"))
        .assert_exit_code(2)
        .assert_output_contains("every vector");
}

#[test]
fn failed_run_verifies_as_failed() {
    create_certificate_directory()
        .run("verify bad.json")
        .assert_exit_code(1)
        .assert_output_contains("failed")
        .assert_output_contains("the evidence gives these verdicts");
}

#[test]
fn verify_rejects_changed_verdict() {
    let run_output = verify_tampered("bad.json", "", |file| {
        file["statement"]["assessment"]["verdict"] = "certified".into()
    });
    run_output
        .assert_exit_code(1)
        .assert_output_contains("Rejected: it says certified, and its evidence gives failed");
    for member in ["failed", "skipped"] {
        let run_output = verify_tampered("bad.json", "", |file| {
            file["statement"]["assessment"]["cells"][0][member] = json!([])
        });
        run_output
            .assert_exit_code(1)
            .assert_output_contains("Rejected: its results for 2025-11-25 over stdio");
    }
}

#[test]
fn inflated_results_are_rejected_whichever_release_is_named() {
    let inflate = |tool: &str, extra_check: Option<&str>| {
        let directory = TestDirectory::new();
        directory.write("out.json", include_str!("stored/0.1.0/certificate.json"));
        let mut file = directory.read_json("out.json");
        file["statement"]["tool"] = tool.into();
        let cell = &mut file["statement"]["assessment"]["cells"][0];
        let skipped = std::mem::replace(&mut cell["skipped"], json!([]));
        let passed = cell["passed"].as_array_mut().unwrap();
        match extra_check {
            Some(check) => passed.push(check.into()),
            None => passed.extend(
                skipped
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|skip| skip["check"].clone()),
            ),
        }
        directory.write("out.json", file.to_string());
        let run_output = directory
            .run("verify out.json")
            .assert_exit_code(1)
            .assert_output_contains("Rejected");
        assert!(
            !run_output.stdout.contains("certified"),
            "{}",
            run_output.stdout
        );
        run_output
    };
    inflate("0.1.0", None).assert_output_contains("its evidence does not test it");
    inflate("0.2.0", Some("made/up")).assert_output_contains("profile 0.1 does not have");
    inflate("99.0.0", Some("jsonrpc/envelope")).assert_output_contains("twice");
    inflate("banana", None).assert_output_contains("no release");
    inflate("0.1.7", None).assert_output_contains("no release");
    let run_output = verify_tampered("good.json", "", |file| {
        file["statement"]["tool"] = "0.1.0".into()
    });
    run_output
        .assert_exit_code(1)
        .assert_output_contains("mcp-proctor 0.1.0 has no profile");
}

#[test]
fn verify_rejects_removed_transcript() {
    let remove = |list: &mut Value| drop(list.as_array_mut().unwrap().remove(1));
    let run_output = verify_tampered("good.json", "", |file| remove(&mut file["transcripts"]));
    run_output
        .assert_exit_code(1)
        .assert_output_contains("Rejected: it names");
    let run_output = verify_tampered("good.json", "", |file| {
        remove(&mut file["transcripts"]);
        remove(&mut file["statement"]["digests"]);
    });
    run_output
        .assert_exit_code(1)
        .assert_output_contains("Rejected: events of the run are missing");
}

#[test]
fn verify_rejects_modified_evidence() {
    let change = |file: &mut Value| {
        let text = file["transcripts"].to_string().replace("-32601", "-32602");
        file["transcripts"] = text.parse().unwrap();
    };
    verify_tampered("good.json", "", change)
        .assert_exit_code(1)
        .assert_output_contains("does not match its digest");

    let with_new_digests = |file: &mut Value| {
        change(file);
        recompute_digests(file);
    };
    verify_tampered("good.json", "", with_new_digests)
        .assert_exit_code(1)
        .assert_output_contains("its evidence gives failed");
}

#[test]
fn verify_rejects_wrong_key_or_unsigned_change() {
    create_certificate_directory()
        .run("verify good.json --key other.pub")
        .assert_exit_code(1)
        .assert_output_contains("another key");
    create_certificate_directory()
        .run("verify bad.json --key vendor.pub")
        .assert_exit_code(1)
        .assert_output_contains("not signed");
    let run_output = verify_tampered("good.json", "--key vendor.pub", |file| {
        file["statement"]["target"] = "other".into()
    });
    run_output
        .assert_exit_code(1)
        .assert_output_contains("not the one that was signed");
}

#[test]
fn verify_rejects_newer_format_and_unknown_profile() {
    verify_tampered("good.json", "", |file| file["format"] = 2.into())
        .assert_exit_code(2)
        .assert_output_contains("upgrade");
    let run_output = verify_tampered("good.json", "", |file| {
        file["statement"]["profile"] = "9.9".into()
    });
    run_output
        .assert_exit_code(2)
        .assert_output_contains("unknown profile");
}

#[test]
fn certify_rejects_incompatible_options() {
    let directory = TestDirectory::new();
    directory.write("known.json", r#"{"format": 1, "known": []}"#);
    for option in [
        "--only tools",
        "--skip tools",
        "--shard 1/2",
        "--baseline known.json",
        "--strict",
    ] {
        directory
            .run(&format!("certify -o out.json server {option} --demo"))
            .assert_exit_code(2)
            .assert_output_contains("a certificate");
    }
    directory
        .run("certify server --demo")
        .assert_exit_code(2)
        .assert_output_contains("-o FILE");
    directory
        .run("certify -o out.json --sign known.json server --demo")
        .assert_exit_code(2)
        .assert_output_contains("secret key");
    directory
        .run("certify -o out.json server --json out.json --demo")
        .assert_exit_code(2)
        .assert_output_contains("two options");
    assert!(!directory.path("out.json").exists());
}

#[test]
#[ignore = "needs minisign, which .ci/report-tools installs"]
fn keys_and_signature_interoperate_with_minisign() {
    let directory = TestDirectory::new();
    directory
        .run_shell("minisign -G -W -p vendor.pub -s vendor.key")
        .assert_exit_code(0);
    directory
        .run("certify -o out.json --sign vendor.key server --demo --revision 2026-07-28")
        .assert_exit_code(0);
    let certificate = directory.read_json("out.json");
    directory.write("statement", certificate["statement"].to_string());
    directory.write(
        "statement.minisig",
        certificate["signature"].as_str().unwrap(),
    );
    directory
        .run_shell("minisign -V -p vendor.pub -m statement")
        .assert_exit_code(0);
}
