//! Correct targets that must get no finding, each beside the nearest behaviour that must get one.

mod clients;
mod large_integers;
mod probes;

use mcp_proctor::judge::Status;

use crate::support::{RunWithReport, build_reference_args, run_cli_with_report};

fn run_reference(
    transport: &str,
    suite_options: &[&str],
    server_options: &[&str],
) -> RunWithReport {
    let arguments = ["server", "--allow-tool", "*"].iter().chain(suite_options);
    let arguments = arguments.map(|&argument| argument.to_owned());
    run_cli_with_report(arguments.chain(build_reference_args(transport, server_options)))
}

/// The distinct findings, as check id, cause and status.
fn list_findings(judged: &RunWithReport) -> Vec<(&str, &str, Status)> {
    let mut findings: Vec<_> = judged
        .report
        .findings()
        .map(|finding| (finding.id.as_str(), finding.cause.as_str(), finding.status))
        .collect();
    findings.sort();
    findings.dedup();
    findings
}
