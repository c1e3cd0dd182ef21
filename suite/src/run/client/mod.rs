//! Tests a client: launches it once for each vector, against the mock server that the vector
//! describes.

pub mod auth;
mod bisect;
mod launch_context;
mod launch_result;
mod plan;
mod runner;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use wildmatch::WildMatch;

pub use self::launch_context::{ANY_PORT, LaunchContext, Timeouts};
pub use self::launch_result::{LaunchResult, Termination};
pub use runner::ClientRunner;

use crate::engine::Recorder;
use crate::engine::events::{RunEvent, RunEventSink};
use crate::engine::selection::Selection;
use crate::judge::rules::client::launch::PLAIN;
use crate::model::Report;
use crate::protocol::{Era, Revision, Role, Transport};
use crate::util::text::join_display;
use crate::vector::client::{self, ClientVector, Need};

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// Patterns for the names of the vectors to run. Empty for all.
    pub names: Vec<WildMatch>,
    /// Whether the OAuth scenarios run after the vectors.
    pub with_oauth: bool,
    pub events: RunEventSink,
}

/// The launch results of a client in one supported revision.
pub struct SupportedRevision {
    pub revision: Revision,
    /// The launches to report. The first is the baseline launch.
    pub launch_results: Vec<LaunchResult>,
}

impl SupportedRevision {
    /// Returns timeouts for exploratory launches: the idle timeout is at most the duration of the
    /// baseline launch plus 1 s.
    pub fn shorten_timeouts(&self, timeouts: Timeouts) -> Timeouts {
        let baseline_duration = self
            .launch_results
            .first()
            .map_or(Duration::ZERO, LaunchResult::duration);
        Timeouts {
            idle: (baseline_duration + Duration::from_secs(1)).min(timeouts.idle),
            ..timeouts
        }
    }
}

/// Runs vectors in each revision that is to be tested.
pub async fn test_client(
    runner: &ClientRunner,
    options: &Options,
    vectors: &[ClientVector],
) -> Result<Report> {
    let selected = plan::select_vectors(vectors, options)?;
    let _phase = options.events.start_phase();
    options
        .events
        .emit(RunEvent::WaitingForTarget(Role::Client));
    let mut notes = Vec::new();
    let supported = detect_revisions(runner, &options.selection, &mut notes).await?;
    let newest = supported.iter().map(|supported| supported.revision).max();
    let revisions = supported.into_iter().map(|supported| {
        let revision = supported.revision;
        let is_applicable = |vector: &&ClientVector| {
            vector.applies(revision, runner.transport) && (!vector.once || Some(revision) == newest)
        };
        run_vectors(
            runner,
            supported,
            selected.iter().copied().filter(is_applicable).collect(),
            &options.events,
        )
    });
    let revisions = try_join_all(revisions).await?;
    for supported in &revisions {
        runner.declare_revision(supported.revision);
        supported
            .launch_results
            .iter()
            .filter(|result| result.has_traffic())
            .for_each(|result| runner.submit_launch(result));
    }
    notes.extend(build_notes(&revisions, &selected));
    if options.with_oauth {
        notes.extend(auth::test_client_oauth(runner, options, &revisions).await?);
    }
    Ok(runner.build_report(&options.selection, &notes))
}

/// Launches the client against the default mock server of each revision, and returns the supported
/// revisions.
pub async fn detect_revisions(
    runner: &ClientRunner,
    selection: &Selection,
    notes: &mut Vec<String>,
) -> Result<Vec<SupportedRevision>> {
    let revisions = plan::select_revisions(selection, runner.transport)?;
    let baseline = find_built_in_vector(PLAIN)?;
    let mut launch_results = try_join_all(
        revisions
            .iter()
            .map(|&revision| runner.launch(baseline, revision)),
    )
    .await?;
    if let Some(first) = launch_results
        .first()
        .filter(|_| !launch_results.iter().any(LaunchResult::has_traffic))
    {
        bail!(runner.build_launch_error("never connected", first));
    }
    for result in launch_results.iter_mut().filter(|result| result.has_hung()) {
        *result = runner.relaunch(baseline, result.launch.revision).await?;
    }
    let allows_downgrade = selection.revisions.is_empty() && !selection.all_revisions;
    let (supported, unsupported): (Vec<_>, Vec<_>) = launch_results
        .into_iter()
        .partition(|result| result.detect_revision(allows_downgrade).is_some());
    let dates = join_display(
        unsupported.iter().map(|result| result.launch.revision),
        ", ",
    );
    if let Some(first) = unsupported.first().filter(|_| supported.is_empty()) {
        // The cause of the failed detection may itself be a finding.
        ensure!(
            unsupported
                .iter()
                .any(|result| !runner.collect_findings(&[], result).is_empty()),
            runner.build_launch_error(&format!("made no request in {dates}"), first)
        );
        unsupported
            .iter()
            .for_each(|result| runner.submit_launch(result));
    }
    notes
        .extend((!unsupported.is_empty()).then(|| format!("The client does not support {dates}.")));
    let to_supported_revision = |mut result: LaunchResult| {
        result.launch.revision = result.detect_revision(allows_downgrade)?;
        Some(SupportedRevision {
            revision: result.launch.revision,
            launch_results: vec![result],
        })
    };
    Ok(supported
        .into_iter()
        .filter_map(to_supported_revision)
        .collect())
}

/// Serves a manually started client, and judges it when `done` completes. If `vector` is `None`,
/// uses the built-in vector for manual testing.
pub async fn serve_manual_client(
    recorder: &Recorder,
    vector: Option<&ClientVector>,
    bind_address: SocketAddr,
    transport: Transport,
    selection: &Selection,
    done: impl AsyncFnOnce(&str),
) -> Result<Report> {
    let mut manual_vectors = client::built_in()
        .iter()
        .filter(|vector| vector.needs == Some(Need::Person));
    let vector = vector
        .or_else(|| manual_vectors.next())
        .context("no built-in vector supports manual testing")?;
    let newest = selection
        .revisions
        .iter()
        .copied()
        .max()
        .unwrap_or(Era::Stateless.newest());
    let context = LaunchContext::new(vector, newest, transport, bind_address).await?;
    let address = context.address.clone();
    let mut result = context.serve_until(done(&address)).await;
    ensure!(
        !result.client_state.methods.is_empty(),
        "no client made a request to {address}"
    );
    result.launch.revision = result.client_state.negotiated.unwrap_or(newest);
    launch_result::declare_revision(recorder, transport, result.launch.revision);
    result.record_from(recorder, result.started_at());
    Ok(runner::build_filtered_report(
        recorder,
        &format!("the client of {address}"),
        selection,
        &[],
    ))
}

pub fn find_built_in_vector(name: &str) -> Result<&'static ClientVector> {
    let found = client::built_in().iter().find(|vector| vector.name == name);
    found.with_context(|| format!("there is no vector {name:?}"))
}

/// Launches every vector whose prerequisites are met, in rounds, since one launch may meet the
/// prerequisite of another.
async fn run_vectors(
    runner: &ClientRunner,
    mut supported: SupportedRevision,
    mut pending: Vec<&ClientVector>,
    events: &RunEventSink,
) -> Result<SupportedRevision> {
    // If the client hangs in the baseline launch, further launches are inconclusive.
    while !supported
        .launch_results
        .first()
        .is_some_and(LaunchResult::has_hung)
    {
        let ready: Vec<_> = pending
            .extract_if(.., |vector| {
                plan::is_ready(vector, &supported.launch_results)
            })
            .collect();
        if ready.is_empty() {
            break;
        }
        events.emit(RunEvent::StepsPlanned { count: ready.len() });
        let launches = ready.into_iter().map(async |vector| {
            let launch_results = bisect::run_vector(runner, vector, &supported).await;
            events.emit(RunEvent::StepAdvanced { name: &vector.name });
            launch_results
        });
        let launch_results = try_join_all(launches).await?;
        supported
            .launch_results
            .extend(launch_results.into_iter().flatten());
    }
    Ok(supported)
}

fn build_notes(revisions: &[SupportedRevision], selected: &[&ClientVector]) -> Vec<String> {
    let launch_results = || {
        revisions
            .iter()
            .flat_map(|supported| &supported.launch_results)
    };
    let join_vector_names = |launch_results: Vec<&LaunchResult>| {
        Some(join_display(
            launch_results.iter().map(|result| &result.launch.vector),
            ", ",
        ))
        .filter(|names| !names.is_empty())
    };
    let not_connected = join_vector_names(
        launch_results()
            .filter(|result| !result.has_traffic())
            .collect(),
    );
    let may_wait = |result: &&LaunchResult| {
        selected
            .iter()
            .any(|vector| vector.name == result.launch.vector && vector.may_wait())
    };
    let waiting = join_vector_names(
        launch_results()
            .filter(|result| result.has_hung())
            .filter(may_wait)
            .collect(),
    );
    let failed = revisions
        .iter()
        .filter_map(|supported| supported.launch_results.first())
        .find_map(|baseline| match baseline.termination {
            Termination::Exited(exit) if exit.code.is_some_and(|code| code != 0) => Some(format!(
                "Against the default mock server of {}, the client {exit}.",
                baseline.launch.revision
            )),
            _ => None,
        });
    let not_connected = not_connected.map(|names| {
        format!(
            "The client did not connect, possibly because the scenario is unsupported, in: {names}."
        )
    });
    let waiting = waiting.map(|names| {
        format!("The client was still waiting, which is permitted, in: {names}. Increase --timeout to wait longer.")
    });
    [failed, not_connected, waiting]
        .into_iter()
        .flatten()
        .collect()
}
