//! Every server check passes on the reference server and has a fault, and no quirk gives a finding.

use std::collections::BTreeSet;

use mcp_proctor::internal::judge::{self, Check};
use mcp_proctor::internal::protocol::{Role, Transport};
use mcp_proctor::internal::reference::server::{QUIRKS, faults};

use crate::support::reference::run_reference_server;
use crate::support::{assert_all_have_faults, assert_all_pass, map_in_parallel};

/// Excludes the `auth/` checks, which need an issuer and are tested in `auth::server`.
fn list_server_checks() -> impl Iterator<Item = &'static Check> {
    judge::registry().filter(|check| {
        check.role == Role::Server && !judge::is_per_vector(check) && !check.id.starts_with("auth/")
    })
}

#[test]
fn check_ids_are_unique_and_well_formed() {
    let mut seen = BTreeSet::new();
    for check in judge::registry() {
        assert!(seen.insert(check.id), "{} is declared twice", check.id);
        let is_word = |word: &str| {
            !word.is_empty()
                && word
                    .chars()
                    .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        };
        assert!(
            check.id.contains('/') && check.id.split('/').all(is_word),
            "{}",
            check.id
        );
        assert!(check.summary.ends_with('.'), "{}", check.id);
    }
}

#[test]
fn every_check_has_fault() {
    assert_all_have_faults(
        list_server_checks(),
        faults::all().map(|fault| fault.check_id()),
    );
}

#[test]
fn every_check_passes_on_reference_server() {
    let runs: [(Transport, &[&str]); 7] = [
        (Transport::Stdio, &["--quirk", "rich-metadata"]),
        (Transport::Http, &[]),
        (Transport::Sse, &[]),
        (Transport::Stdio, &["--revision", "2025-11-25"]),
        (Transport::Stdio, &["--revision", "2026-07-28"]),
        (Transport::Http, &["--revision", "2025-11-25"]),
        (Transport::Http, &["--revision", "2026-07-28"]),
    ];
    let runs = map_in_parallel(&runs, |(transport, target_args)| {
        let revisions = if target_args.contains(&"--revision") {
            vec![]
        } else {
            vec!["--revision", "all"]
        };
        let fixtures = if revisions.is_empty() {
            vec![]
        } else {
            vec!["--fixtures"]
        };
        run_reference_server(
            *transport,
            &[&["--strict"], &revisions[..]].concat(),
            &[target_args, &fixtures[..]].concat(),
        )
    });
    assert_all_pass(list_server_checks(), &runs);
}

#[test]
fn quirks_produce_no_findings() {
    let cases: Vec<_> = QUIRKS
        .iter()
        .flat_map(|quirk| {
            [Transport::Stdio, Transport::Http].map(|transport| (quirk.name, transport))
        })
        .collect();
    let false_positives = map_in_parallel(&cases, |&(quirk, transport)| {
        let run_result = run_reference_server(transport, &["--strict"], &["--quirk", quirk]);
        (run_result.run.code != 0).then(|| {
            format!(
                "--quirk {quirk} over {transport}:\n{}",
                run_result.run.stdout
            )
        })
    });
    assert_no_problems(false_positives);
}

fn assert_no_problems(problems: Vec<Option<String>>) {
    let problems: Vec<_> = problems.into_iter().flatten().collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
