//! One test per fault of the reference server and client, named as the fault. Each fault must
//! trigger its own check and no other, with the statuses and causes in `expected.json`, on which
//! users' baselines depend. `MCP_PROCTOR_UPDATE=1` rewrites the entries of the faults that run.

mod client;
mod server;
#[allow(dead_code, unused_imports, reason = "the `suite` tests use the rest")]
#[path = "../support/mod.rs"]
mod support;

use std::collections::{BTreeMap, BTreeSet};
use std::process::ExitCode;
use std::sync::{LazyLock, Mutex};
use std::{env, fs};

use libtest_mimic::{Arguments, Failed, Trial};
use mcp_proctor::internal::{judge, reference};
use mcp_proctor::judge::Status;

const EXPECTED_PATH: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/suite/tests/faults/expected.json"
);
/// Most of a test's time is spent waiting for its target.
const DEFAULT_THREAD_COUNT: usize = 6;

/// By fault, each finding as `STATUS CHECK CAUSE`.
static EXPECTED: LazyLock<Mutex<BTreeMap<String, BTreeSet<String>>>> = LazyLock::new(|| {
    Mutex::new(serde_json::from_str(&fs::read_to_string(EXPECTED_PATH).unwrap()).unwrap())
});

fn main() -> ExitCode {
    let server_faults =
        reference::server::faults::all().map(|fault| (fault.name, fault.check_id()));
    let client_faults = reference::client::all_faults().map(|fault| (fault.name, fault.check_id()));
    // Only the fuzzer's input triggers a `fuzz/` fault, so the `fuzz` tests cover those.
    let faults: BTreeMap<_, _> = server_faults
        .chain(client_faults)
        .filter(|(name, _)| !name.starts_with("fuzz/"))
        .collect();
    let trials = (faults.iter())
        .map(|(&name, &check_id)| Trial::test(name, move || verify_fault(name, check_id)));
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(DEFAULT_THREAD_COUNT);
    let conclusion = libtest_mimic::run(&arguments, trials.collect());
    if is_updating() {
        let mut expected = EXPECTED.lock().unwrap();
        expected.retain(|name, _| faults.contains_key(name.as_str()));
        fs::write(
            EXPECTED_PATH,
            serde_json::to_string_pretty(&*expected).unwrap() + "\n",
        )
        .unwrap();
    }
    conclusion.exit_code()
}

fn is_updating() -> bool {
    env::var_os("MCP_PROCTOR_UPDATE").is_some()
}

fn verify_fault(fault: &str, check_id: &str) -> Result<(), Failed> {
    let check = judge::find_check(check_id).ok_or(format!("{check_id} is not a check"))?;
    let run_result = match check_id.split('/').next() {
        Some("auth") => Some(server::run_auth_fault(fault, check)),
        Some("client-auth") => Some(client::run_auth_fault(fault, check)),
        Some("client") => client::run_fault(fault, check),
        _ => server::run_fault(fault, check),
    };
    let run_result = run_result.ok_or(format!("no run has a finding of {check_id}"))?;
    let output = &run_result.run.stdout;
    if run_result.finding_ids() != BTreeSet::from([check_id]) {
        return Err(format!("expected findings of {check_id} alone:\n{output}").into());
    }
    let actual: BTreeSet<_> = (run_result.report.results.iter())
        .filter(|result| !matches!(result.status, Status::Pass | Status::Skip))
        .map(|result| format!("{:?} {} {}", result.status, result.id, result.cause))
        .collect();
    let mut pinned = EXPECTED.lock().unwrap();
    let expected = pinned.entry(fault.to_owned()).or_default();
    if is_updating() {
        *expected = actual;
    } else if *expected != actual {
        let hint = "MCP_PROCTOR_UPDATE=1 accepts the change";
        return Err(format!("expected {expected:?}, got {actual:?}; {hint}:\n{output}").into());
    }
    Ok(())
}
