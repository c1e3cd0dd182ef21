//! Finds the run in which a fault of the reference server triggers its check.

use mcp_proctor::internal::judge::Check;
use mcp_proctor::protocol::{Revision, Transport};

use crate::support::RunWithReport;
use crate::support::reference::{LoginMethod, run_protected_server, run_reference_server};

/// Finds a scope in which `fault` triggers `check`, using `--only` if a vector names the check, and
/// runs the full suite in that scope.
pub fn run_fault(fault: &str, check: &Check) -> Option<RunWithReport> {
    let mut scopes = Vec::new();
    for &transport in check.transports {
        for revision in check.revisions.iter().rev().take(2) {
            // The fixtures make a run three times as long, and most faults need none.
            scopes
                .extend([None, Some("--fixtures")].map(|fixtures| (transport, revision, fixtures)));
        }
    }
    let run = |&(transport, revision, fixtures): &(Transport, Revision, Option<&str>),
               only: &[&str]| {
        let cli_args = [&["--revision", revision.date()], only].concat();
        let target_args = [&["--fault", fault], fixtures.as_slice()].concat();
        Some(run_reference_server(transport, &cli_args, &target_args))
            .filter(|run_result| run_result.finding_ids().contains(check.id))
    };
    let mut vectors = mcp_proctor::internal::vector::built_in().iter();
    let is_named_by_vector = vectors.any(|vector| vector.named_checks().any(|id| id == check.id));
    let isolated_scope = scopes
        .iter()
        .find(|scope| is_named_by_vector && run(scope, &["--only", check.id]).is_some());
    let mut candidates = isolated_scope.into_iter().chain(&scopes);
    let full_run = candidates.find_map(|scope| run(scope, &[]))?;
    let needs_whole_run = full_run
        .report
        .findings()
        .any(|finding| finding.needs_whole_run);
    assert!(
        !is_named_by_vector || isolated_scope.is_some() || needs_whole_run,
        "{fault} is not reproduced by --only {}",
        check.id
    );
    Some(full_run)
}

/// Runs the `auth/` checks on the protected server.
pub fn run_auth_fault(fault: &str, check: &Check) -> RunWithReport {
    let mut cli_args = vec!["--only", "auth"];
    for revision in check.revisions.iter().rev().take(2) {
        cli_args.extend(["--revision", revision.date()]);
    }
    let login_method = select_login_method(check.id);
    if matches!(login_method, LoginMethod::Anonymous) {
        cli_args.extend(["--skip", "auth/valid-token"]);
    }
    run_protected_server(login_method, &cli_args, &["--fixtures", "--fault", fault])
}

/// The simplest login method that exposes the faults of `check`.
fn select_login_method(check: &str) -> LoginMethod {
    match check.trim_start_matches("auth/") {
        "missing-token"
        | "challenge"
        | "challenge-scope"
        | "offline-access"
        | "resource-metadata"
        | "origin-endpoints"
        | "server-metadata"
        | "https"
        | "pkce-advertised"
        | "metadata-documents"
        | "dynamic-registration" => LoginMethod::Anonymous,
        "invalid-token" | "every-request" | "query-token" | "uppercase-resource" => {
            LoginMethod::ClientCredentials
        }
        "valid-token" | "iss" | "redirect-uri" | "made-up-code" | "refresh-rotation" => {
            LoginMethod::AuthorizationCode
        }
        _ => LoginMethod::MockIssuer,
    }
}
