//! Which revisions and vectors a run covers.

use anyhow::{Result, ensure};

use super::auth::built_in_scenarios;
use super::{LaunchResult, Options, find_built_in_vector};
use crate::engine::selection::Selection;
use crate::judge;
use crate::judge::rules::client::launch::{PLAIN, REFUSAL, Reaction};
use crate::protocol::{Era, Revision, Revisions, Role, Transport, method};
use crate::vector::client::{ClientVector, Need};

pub(super) fn select_revisions(
    selection: &Selection,
    transport: Transport,
) -> Result<Vec<Revision>> {
    let available = match transport {
        Transport::Stdio => Revisions::ALL,
        Transport::Http => Revisions::STREAMABLE_HTTP,
        Transport::Sse => Revisions::HANDSHAKE,
    };
    for revision in &selection.revisions {
        ensure!(
            revision.has(available),
            "{revision} does not have the transport {transport}"
        );
    }
    let is_selected = |revision: &Revision| match selection.revisions.is_empty() {
        true => selection.all_revisions || Era::ALL.map(Era::newest).contains(revision),
        false => selection.revisions.contains(revision),
    };
    Ok(available.iter().filter(is_selected).collect())
}

/// Returns the vectors to launch after the baseline vector, including their dependencies.
pub(super) fn select_vectors<'a>(
    vectors: &'a [ClientVector],
    options: &Options,
) -> Result<Vec<&'a ClientVector>> {
    let Options {
        selection, names, ..
    } = options;
    for pattern in names {
        ensure!(
            pattern.matches(PLAIN)
                || built_in_scenarios()
                    .iter()
                    .any(|scenario| pattern.matches(&scenario.name))
                || vectors.iter().any(|vector| pattern.matches(&vector.name)),
            "no vector is named {pattern}"
        );
    }
    // A check that no vector names applies to all traffic, so any launch may fail it.
    let is_general = |id: &str| {
        !vectors
            .iter()
            .any(|vector| vector.named_checks().any(|named| named == id))
    };
    let mut checks = judge::registry()
        .filter(|check| check.role == Role::Client && !check.id.starts_with("client-auth/"));
    let selects_all = !selection.has_check_filter()
        || checks.any(|check| selection.includes(check.id) && is_general(check.id));
    let matching = vectors
        .iter()
        .filter(|vector| ![PLAIN, REFUSAL].contains(&vector.name.as_str()))
        .filter(|vector| {
            names.is_empty() || names.iter().any(|pattern| pattern.matches(&vector.name))
        })
        .filter(|vector| selects_all || vector.named_checks().any(|id| selection.includes(id)));
    let mut selected: Vec<_> = selection.filter_shard(matching).collect();
    let is_needed = |name: &String| {
        selected.iter().any(
            |vector| matches!(&vector.needs, Some(Need::Request { vector, .. }) if vector == name),
        )
    };
    let is_missing = |name: &String| {
        is_needed(name) && name != PLAIN && !selected.iter().any(|vector| vector.name == *name)
    };
    let missing: Vec<_> = vectors
        .iter()
        .filter(|vector| is_missing(&vector.name))
        .collect();
    selected.extend(missing);
    if selected.iter().any(|vector| {
        vector
            .expectations()
            .any(|expect| expect.client == Reaction::Rejects)
    }) {
        // Runs first, since the judge compares later launches with it.
        selected.insert(0, find_built_in_vector(REFUSAL)?);
    }
    Ok(selected)
}

/// Whether `launch_results`, whose first element is the baseline launch, meet the prerequisite of
/// `vector`.
pub(super) fn is_ready(vector: &ClientVector, launch_results: &[LaunchResult]) -> bool {
    let Some(baseline) = launch_results.first() else {
        return false;
    };
    match &vector.needs {
        None => true,
        Some(Need::Report) => baseline.has_report(),
        Some(Need::NoReport) => {
            !baseline.has_report() && baseline.client_state.methods.contains("tools/call")
        }
        Some(Need::Capability(pointer)) => {
            method::has_capability(&baseline.client_state.capabilities, pointer)
        }
        Some(Need::Request { method, vector }) => launch_results.iter().any(|result| {
            result.launch.vector == *vector && result.client_state.methods.contains(method)
        }),
        Some(Need::NoProbe) => !baseline.client_state.sent_version_meta,
        Some(Need::Person) => false,
    }
}
