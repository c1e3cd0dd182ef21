//! Every client check passes on the reference client and has a fault.

use mcp_proctor::internal::judge::{self, Check};
use mcp_proctor::internal::reference::client::{FAULTS, Fault};

use super::run_reference_client;
use crate::support::{assert_all_have_faults, assert_all_pass, map_in_parallel};

fn list_client_checks() -> impl Iterator<Item = &'static Check> {
    judge::registry().filter(|check| check.id.starts_with("client/"))
}

#[test]
fn every_check_has_fault() {
    assert_all_have_faults(list_client_checks(), FAULTS.iter().map(Fault::check_id));
}

#[test]
fn every_check_passes_on_reference_client() {
    let runs = map_in_parallel(&["stdio", "http", "sse"], |transport| {
        run_reference_client(
            &["--strict", "--revision", "all", "--transport", transport],
            &[],
        )
    });
    assert_all_pass(list_client_checks(), &runs);
    for run_result in &runs {
        assert_eq!(run_result.report.notes, [""; 0]);
    }
}
