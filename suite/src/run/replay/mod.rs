//! Replays user-written and recorded vectors against a server, and reports the differences.

mod library;
mod mismatch;
mod playback;
mod skipped;

use anyhow::Result;

pub(crate) use self::library::VectorLibrary;
pub(crate) use self::mismatch::Mismatch;
pub(crate) use self::playback::replay_to_client;
use super::server::{self, Options, RunResult};
use crate::engine::detect::{DetectionResult, SupportedRevision, detect_revisions};
use crate::engine::selection::Selection;
use crate::engine::session::SessionFactory;
use crate::model::Report;
use crate::protocol::Revision;
use crate::vector::Vector;

pub(crate) struct ReplayResult {
    pub report: Report,
    pub mismatches: Vec<Mismatch>,
    /// Whether any step of any vector was executed.
    pub has_executed_steps: bool,
}

pub(crate) async fn replay_vectors(
    factory: &SessionFactory,
    options: &Options,
    library: &VectorLibrary,
) -> Result<ReplayResult> {
    let mut detection = detect_revisions(factory, &options.selection).await?;
    let mut options = options.clone();
    if library.vectors().any(|vector| vector.recorded.is_some()) {
        // Recordings modify the server's data and depend on its state, so they run sequentially.
        options.jobs = Some(1);
        add_recorded_revisions(factory, &options.selection, library, &mut detection).await?;
    }
    let supported: Vec<_> = detection
        .supported
        .iter()
        .map(|supported| supported.revision)
        .collect();
    let indexed_vectors = library
        .vectors()
        .enumerate()
        .flat_map(|(vector_index, vector)| {
            expand_revisions(vector, &supported, &options.selection)
                .into_iter()
                .map(move |converted| (vector_index, converted))
        });
    let (vector_indices, vectors): (Vec<_>, Vec<_>) = indexed_vectors.unzip();
    let RunResult {
        mut report,
        job_results,
    } = server::run_vectors_after_detection(factory, &options, &vectors, detection).await?;
    let redactor = factory.recorder.clone_redactor();
    let mut mismatches = Vec::new();
    for (vector, vector_index) in vectors.iter().zip(vector_indices) {
        let runs: Vec<_> = job_results
            .iter()
            .filter(|result| std::ptr::eq(result.job.vector, vector))
            .collect();
        runs.iter()
            .for_each(|run| skipped::report_skipped_steps(run, factory, &mut report));
        mismatches.extend(mismatch::find_mismatches(vector_index, &runs, &redactor));
    }
    let has_executed_steps = job_results.iter().any(|result| {
        result
            .responses
            .as_ref()
            .map_or(true, |responses| skipped::has_executed_steps(responses))
    });
    Ok(ReplayResult {
        report,
        mismatches,
        has_executed_steps,
    })
}

/// A recording runs once, in the revision nearest to its own, unless `selection` specifies
/// revisions.
fn expand_revisions(vector: &Vector, supported: &[Revision], selection: &Selection) -> Vec<Vector> {
    let Some(recorded) = &vector.recorded else {
        return vec![vector.clone()];
    };
    let nearest = supported.iter().max_by_key(|supported| {
        (
            **supported == recorded.revision,
            supported.era() == recorded.revision.era(),
        )
    });
    let is_selected = |revision: &&Revision| {
        (has_explicit_revisions(selection) || Some(*revision) == nearest)
            && (vector.revisions.is_empty()
                || vector.revisions.iter().any(|scope| revision.has(scope.0)))
    };
    let convert = |&revision: &Revision| Vector {
        revisions: vec![revision.into()],
        ..vector.to_revision(revision)
    };
    supported.iter().filter(is_selected).map(convert).collect()
}

fn has_explicit_revisions(selection: &Selection) -> bool {
    selection.all_revisions || !selection.revisions.is_empty()
}

/// Adds the older revisions of recordings: detection probes only the newest of each era, and many
/// hosts use an older one.
async fn add_recorded_revisions(
    factory: &SessionFactory,
    selection: &Selection,
    library: &VectorLibrary,
    detection: &mut DetectionResult,
) -> Result<()> {
    let recorded = library
        .vectors()
        .filter_map(|vector| Some(vector.recorded.as_ref()?.revision));
    let mut older: Vec<_> = recorded
        .filter(|recorded| {
            detection
                .revisions
                .iter()
                .any(|known| known.era() == recorded.era() && known > recorded)
        })
        .collect();
    older.retain(|revision| {
        !has_explicit_revisions(selection) && !detection.revisions.contains(revision)
    });
    older.sort();
    older.dedup();
    for revision in older {
        let probe = factory
            .with_discarded_events()
            .open_session(revision)
            .await?;
        let is_supported = probe.inspect(|connection, _| connection.negotiated == Some(revision));
        probe.close().await;
        if is_supported {
            let mut session = factory.open_session(revision).await?;
            session.fetch_catalog().await;
            detection
                .supported
                .push(SupportedRevision { revision, session });
        }
    }
    Ok(())
}
