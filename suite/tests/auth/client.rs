//! Every `client-auth/` check passes on the reference client and has a fault.

use mcp_proctor::internal::judge::{self, Check};
use mcp_proctor::internal::reference::client::all_faults;
use mcp_proctor::internal::run::client::auth::built_in_scenarios;
use mcp_proctor::judge::Status;

use crate::support::reference::run_reference_client;
use crate::support::{PROCTOR, assert_all_have_faults, assert_all_pass, run_cli_with_report};

fn list_checks() -> impl Iterator<Item = &'static Check> {
    judge::registry().filter(|check| check.id.starts_with("client-auth/"))
}

#[test]
fn scenarios_reference_only_registered_checks() {
    let check_ids = built_in_scenarios()
        .iter()
        .flat_map(|scenario| scenario.named_checks());
    assert_eq!(
        check_ids
            .filter(|id| judge::find_check(id).is_none())
            .collect::<Vec<_>>(),
        [""; 0]
    );
}

#[test]
fn every_check_passes_on_reference_client() {
    let run_result = run_reference_client(
        &[
            "--transport",
            "http",
            "--strict",
            "--revision",
            "all",
            "--vector",
            "auth/*",
        ],
        &[],
    );
    assert_all_pass(list_checks(), std::slice::from_ref(&run_result));
    assert_eq!(run_result.report.notes, [""; 0]);
}

#[test]
fn every_check_has_fault() {
    assert_all_have_faults(list_checks(), all_faults().map(|fault| fault.check_id()));
}

#[test]
fn client_that_ignores_context_skips_pre_registration_check() {
    let script =
        "unset MCP_CONFORMANCE_SCENARIO MCP_CONFORMANCE_CONTEXT; \"$0\" reference client \"$1\"";
    let cli_args = [
        "client",
        "--revision",
        "2026-07-28",
        "--only",
        "client-auth/pre-registration",
    ];
    let run_result =
        run_cli_with_report([&cli_args[..], &["--", "sh", "-c", script, PROCTOR]].concat());
    let statuses = run_result.report.results.iter().map(|result| result.status);
    assert_eq!(
        Vec::from_iter(statuses),
        [Status::Skip],
        "{}",
        run_result.run.stdout
    );
}
