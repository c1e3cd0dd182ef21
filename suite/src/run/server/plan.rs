//! Decides which vectors run, with which values, on which connections.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::auth;
use crate::engine::detect::SupportedRevision;
use crate::engine::executor::{ExecutionError, StepResponses};
use crate::engine::selection::Selection;
use crate::engine::session::Session;
use crate::judge::provenance::get_play_order;
use crate::judge::{Check, is_per_vector, registry};
use crate::protocol::{Revision, Role};
use crate::transcript::EventKind;
use crate::vector::bind::VectorBinder;
use crate::vector::{Start, Vector};

/// One execution of a vector.
#[derive(Clone, Debug)]
pub struct Job<'a> {
    pub vector: &'a Vector,
    pub revision: Revision,
    pub variables: Value,
}

/// Jobs that run sequentially.
pub struct JobQueue<'a> {
    /// The connection to start on, if one is open already.
    pub session: Option<Session>,
    pub jobs: Vec<Job<'a>>,
}

impl<'a> JobQueue<'a> {
    pub fn from_job(job: Job<'a>) -> Self {
        Self {
            session: None,
            jobs: vec![job],
        }
    }
}

pub(super) fn is_built_in(vectors: &[Vector]) -> bool {
    std::ptr::eq(vectors, crate::vector::built_in())
}

/// The value of the variable `eras`.
pub(super) fn describe_eras(revisions: &[Revision]) -> &'static str {
    match (
        revisions.iter().any(|revision| !revision.is_stateless()),
        revisions.iter().any(|revision| revision.is_stateless()),
    ) {
        (true, true) => "both",
        (true, false) => "handshake",
        (false, _) => "stateless",
    }
}

/// Returns one queue for the vectors that can share a connection, and one for each that cannot. The
/// reason for skipping a vector is recorded on its checks or, if it names none, in `notes`.
pub fn plan_jobs<'a>(
    supported: SupportedRevision,
    vectors: &'a [Vector],
    selection: &Selection,
    eras: &str,
    notes: &mut Vec<String>,
) -> Vec<JobQueue<'a>> {
    let SupportedRevision {
        revision,
        mut session,
    } = supported;
    let transport = session.transport();
    let base_variables =
        json!({"revision": revision, "era": revision.era(), "eras": eras, "transport": transport});
    let filter = session.factory().connector.filter().clone();
    let applicable =
        select_vectors(vectors, selection).filter(|vector| vector.applies(revision, transport));
    let bound: Vec<_> = session.inspect(|_, catalog| {
        let may_call = |name: &str| filter.allows(name);
        let binder = VectorBinder::new(catalog, revision, &may_call);
        applicable
            .map(|vector| (vector, binder.bind(vector, &base_variables)))
            .collect()
    });
    let mut jobs = Vec::new();
    for (vector, bindings) in bound {
        match bindings {
            Ok(bindings) => jobs.extend(bindings.into_iter().map(|variables| Job {
                vector,
                revision,
                variables,
            })),
            Err(reason) if is_built_in(vectors) => skip_checks(&mut session, vector, &reason),
            Err(reason) => notes.push(format!(
                "{} was skipped in {revision}: {reason}.",
                vector.name
            )),
        }
    }
    jobs.sort_by_cached_key(|job| {
        let order = is_built_in(vectors).then(|| get_play_order(&job.vector.name));
        (job.vector.connection_for(revision), order)
    });
    let isolated_jobs = jobs
        .split_off(jobs.partition_point(|job| job.vector.connection_for(revision) <= Start::Last));
    let session = Some(session);
    let isolated_queues = isolated_jobs.into_iter().map(JobQueue::from_job);
    std::iter::once(JobQueue { session, jobs })
        .chain(isolated_queues)
        .collect()
}

pub(super) fn record_blocked_message(
    session: &mut Session,
    vector: &Vector,
    responses: &Result<StepResponses, ExecutionError>,
) {
    if let Err(ExecutionError::Blocked(refusal)) = responses {
        skip_checks(
            session,
            vector,
            &format!("a message was blocked: {refusal}"),
        );
    }
}

fn skip_checks(session: &mut Session, vector: &Vector, reason: &str) {
    for check in vector.named_checks() {
        session.record_event(EventKind::Skip {
            check: check.to_owned(),
            reason: reason.to_owned(),
        });
    }
}

/// Any vector may trigger a check that no vector names, unless the check has dedicated probes.
fn select_vectors<'a>(
    vectors: &'a [Vector],
    selection: &Selection,
) -> impl Iterator<Item = &'a Vector> {
    let named: HashSet<_> = vectors.iter().flat_map(Vector::named_checks).collect();
    let has_dedicated_trigger = |check: &Check| {
        named.contains(check.id)
            || auth::is_auth_check(check)
            || (is_built_in(vectors) && is_per_vector(check))
    };
    let mut general =
        registry().filter(|check| check.role == Role::Server && !has_dedicated_trigger(check));
    let selects_all = general.any(|check| selection.includes(check.id));
    let is_skipped = |id: &str| selection.skip.iter().any(|glob| glob.matches(id));
    let is_selected = move |vector: &Vector| {
        let is_excluded =
            vector.named_checks().next().is_some() && vector.named_checks().all(is_skipped);
        !is_excluded && (selects_all || vector.named_checks().any(|id| selection.includes(id)))
    };
    selection
        .filter_shard(vectors)
        .filter(move |vector| is_selected(vector))
}
