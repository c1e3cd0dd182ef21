//! Every `auth/` check passes on the protected reference server and has a fault.

use std::collections::BTreeSet;

use mcp_proctor::internal::judge::{self, Check};
use mcp_proctor::internal::reference::server::faults;
use mcp_proctor::judge::Status;

use crate::support::reference::{
    LoginMethod, create_temp_file, get_path_str, run_protected_server,
};
use crate::support::{
    assert_all_have_faults, assert_all_pass, build_reference_args, map_in_parallel,
    run_cli_with_report,
};

fn list_checks() -> impl Iterator<Item = &'static Check> {
    judge::registry().filter(|check| check.id.starts_with("auth/"))
}

#[test]
fn every_check_passes_on_protected_reference_server() {
    let only_auth: &[&str] = &["--revision", "all", "--only", "auth"];
    let runs = [
        (LoginMethod::MockIssuer, &[][..]),
        (LoginMethod::AuthorizationCode, only_auth),
        (LoginMethod::ClientCredentials, only_auth),
    ];
    let runs = map_in_parallel(&runs, |(login_method, cli_args)| {
        run_protected_server(
            *login_method,
            &[&["--strict"], *cli_args].concat(),
            &["--fixtures"],
        )
    });
    assert_all_pass(list_checks(), &runs);
    assert!(
        runs.iter().any(|run_result| run_result
            .ids_with_status(Status::Pass)
            .contains("jsonrpc/unknown-method")),
        "the rest of the suite runs with the token"
    );
}

#[test]
fn every_check_has_fault() {
    assert_all_have_faults(list_checks(), faults::all().map(|fault| fault.check_id()));
}

#[test]
fn unprotected_server_skips_auth_checks() {
    let token = create_temp_file("of-no-use-here");
    for cli_args in [&[][..], &["--token-file", get_path_str(&token)]] {
        let cli_args = [&["server", "--only", "auth", "--only", "jsonrpc"], cli_args].concat();
        let run_result = run_cli_with_report(
            cli_args
                .into_iter()
                .map(str::to_owned)
                .chain(build_reference_args("http", &[])),
        );
        assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
        let statuses: BTreeSet<_> = run_result
            .report
            .results
            .iter()
            .filter(|result| result.id.starts_with("auth/"))
            .map(|result| result.status)
            .collect();
        assert_eq!(statuses, BTreeSet::from([Status::Skip]));
    }
}
