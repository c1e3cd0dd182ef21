//! The probe that sends a superseded refresh token.

use mcp_proctor::judge::{Excuse, Status};

use crate::support::TestDirectory;
use crate::support::reference::{LoginMethod, run_protected_server};

const CHECK: &str = "auth/refresh-rotation";
const FAULT: [&str; 2] = ["--fault", "auth/refresh-rotation:reusable"];

#[test]
fn reusable_refresh_token_fails_after_all_other_requests() {
    let directory = TestDirectory::new();
    let path = directory.path("run.jsonl");
    let options = ["--only", "auth", "--transcript", path.to_str().unwrap()];
    let judged = run_protected_server(LoginMethod::AuthorizationCode, &options, &FAULT);
    assert_eq!(
        Vec::from_iter(judged.ids_with_status(Status::Fail)),
        [CHECK]
    );
    assert!(judged.report.findings().all(|it| it.cause == "reusable"));

    let transcript = directory.read("run.jsonl");
    let (_, tail) = transcript.split_once("superseded-refresh-token").unwrap();
    let requests: Vec<_> = tail
        .lines()
        .filter(|line| line.contains(r#""method":"#))
        .collect();
    assert!(!requests.is_empty());
    assert!(
        requests
            .iter()
            .all(|line| line.contains("grant_type=refresh_token")),
        "{tail}"
    );
    assert!(!format!("{transcript}{:?}", judged.report).contains("from-a-superseded-token"));
    directory
        .run("judge run.jsonl --only auth")
        .assert_exit_code(1)
        .assert_output_contains("already replaced");
}

#[test]
fn reusable_refresh_token_is_not_scored_under_an_older_profile() {
    let judged = run_protected_server(
        LoginMethod::AuthorizationCode,
        &["--only", "auth", "--profile", "0.2"],
        &FAULT,
    );
    assert_eq!(judged.run.code, 0, "{}", judged.run.stdout);
    let finding = judged.report.findings().next().unwrap();
    assert_eq!(
        (&*finding.id, &finding.excuse),
        (CHECK, &Some(Excuse::Profile))
    );
}
