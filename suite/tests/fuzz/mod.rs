//! `fuzz server` and `fuzz corpus`, run as a user would.

mod corpus;
mod sdks;
mod server;

use std::path::Path;

use mcp_proctor::judge::CheckResult;
use serde_json::Value;

use crate::support::{RunWithReport, run_cli_with_report};

fn run_server_fuzzer(
    output_directory: &Path,
    options: &[&str],
    target: &[String],
) -> RunWithReport {
    let base_args = [
        "fuzz",
        "server",
        "--out",
        output_directory.to_str().unwrap(),
    ];
    let args = base_args.iter().chain(options).copied();
    run_cli_with_report(args.chain(target.iter().map(String::as_str)))
}

/// The steps of a finding's vector.
fn read_vector_steps(finding: &CheckResult) -> Value {
    let text = std::fs::read_to_string(finding.vector.as_ref().unwrap()).unwrap();
    serde_json::from_str::<Value>(&text).unwrap()["vectors"][0]["steps"].take()
}
