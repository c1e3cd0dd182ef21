//! Finds the run in which a fault of the reference client triggers its check. Only the vectors or
//! scenarios that name the check run, unless `WHOLE=1` is set.

use mcp_proctor::internal::judge::Check;
use mcp_proctor::internal::run::client::auth::built_in_scenarios;
use mcp_proctor::internal::vector::client::built_in;
use mcp_proctor::protocol::{Era, Transport};

use crate::support::RunWithReport;
use crate::support::reference::run_reference_client;

fn uses_all_vectors() -> bool {
    std::env::var_os("WHOLE").is_some()
}

/// The first run, over the scopes of `check`, that has any finding.
pub fn run_fault(fault: &str, check: &Check) -> Option<RunWithReport> {
    let vectors = built_in()
        .iter()
        .filter(|vector| uses_all_vectors() || vector.named_checks().any(|id| id == check.id));
    let names = vectors.map(|vector| vector.name.as_str()).chain(["plain"]);
    let vector_args: Vec<_> = names.flat_map(|name| ["--vector", name]).collect();
    [Transport::Stdio, Transport::Http, Transport::Sse]
        .into_iter()
        .flat_map(|transport| Era::ALL.map(|era| (era.newest(), transport)))
        .filter(|&(revision, transport)| {
            check.applies_to(revision, transport)
                && !(transport == Transport::Sse && revision.is_stateless())
        })
        .map(|(revision, transport)| {
            // The client reaches HTTP+SSE by falling back from Streamable HTTP.
            let transport = transport.to_string().replace("sse", "http");
            let scope_args = [
                "--timeout",
                "3s",
                "--revision",
                revision.date(),
                "--transport",
                &transport,
            ];
            run_reference_client(
                &[&scope_args[..], &vector_args].concat(),
                &["--fault", fault],
            )
        })
        .find(|run_result| {
            let has_other_result = run_result.finding_ids().iter().any(|&id| id != check.id);
            has_other_result || run_result.report.findings().next().is_some()
        })
}

/// Runs the OAuth scenarios in the newest revision of `check`.
pub fn run_auth_fault(fault: &str, check: &Check) -> RunWithReport {
    let revision = check.revisions.iter().next_back().unwrap();
    let mut cli_args = vec!["--transport", "http", "--revision", revision.date()];
    for scenario in built_in_scenarios() {
        if uses_all_vectors()
            || scenario.baseline
            || scenario.named_checks().any(|id| id == check.id)
        {
            cli_args.extend(["--vector", &scenario.name]);
        }
    }
    run_reference_client(&cli_args, &["--fault", fault])
}
