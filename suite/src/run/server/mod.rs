//! Runs vectors against a server, in each revision that is to be tested.

pub mod auth;
mod confirm;
mod plan;
mod scheduler;
mod supervisor;

use std::num::NonZero;
use std::sync::Mutex;

use anyhow::Result;

use crate::engine::detect::{DetectionResult, detect_revisions};
pub use plan::{Job, JobQueue, plan_jobs};

use self::scheduler::JobScheduler;
use self::supervisor::ServerSupervisor;
use crate::engine::events::{RunEvent, RunEventSink};
use crate::engine::executor::{ExecutionError, StepResponses};
use crate::engine::login::AuthState;
use crate::engine::selection::Selection;
use crate::engine::session::SessionFactory;
use crate::judge::FindingKey;
use crate::model::{Report, Status};
use crate::protocol::{Role, Transport};
use crate::util::text::{format_count, join_display};
use crate::vector::Vector;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub selection: Selection,
    /// The maximum number of concurrent connections.
    pub jobs: Option<usize>,
    pub auth_state: AuthState,
    pub events: RunEventSink,
}

/// The report of a run and the result of each job.
pub struct RunResult<'a> {
    pub report: Report,
    pub job_results: Vec<JobResult<'a>>,
}

pub struct JobResult<'a> {
    pub job: Job<'a>,
    /// Empty for a built-in vector, so that memory does not grow with the run.
    pub responses: Result<StepResponses, ExecutionError>,
    /// The findings that the job produced.
    pub findings: Vec<FindingKey>,
    /// The number of earlier jobs on the same connection.
    pub predecessor_count: usize,
}

const MAX_LISTED_TOOLS: usize = 8;

impl Options {
    fn get_concurrency(&self, factory: &SessionFactory) -> usize {
        match self.jobs {
            _ if factory.connector.is_exclusive() => 1,
            Some(jobs) => jobs.max(1),
            // Over HTTP all connections share one process, so a crash could be attributed to the
            // wrong connection.
            None if factory.connector.transport() != Transport::Stdio => 1,
            None => {
                std::thread::available_parallelism()
                    .map_or(2, NonZero::get)
                    .clamp(2, 8)
                    + 1
            }
        }
    }
}

/// Runs the built-in suite.
pub async fn test_server(factory: &SessionFactory, options: &Options) -> Result<Report> {
    match run_vectors(factory, options, crate::vector::built_in()).await {
        Ok(result) => Ok(result.report),
        Err(error) => {
            auth::run_unauthenticated_probes(factory, &options.auth_state, &options.selection)
                .await?
                .ok_or(error)
        }
    }
}

pub async fn run_vectors<'a>(
    factory: &SessionFactory,
    options: &Options,
    vectors: &'a [Vector],
) -> Result<RunResult<'a>> {
    let phase = options.events.start_phase();
    options
        .events
        .emit(RunEvent::WaitingForTarget(Role::Server));
    let detection = detect_revisions(factory, &options.selection).await?;
    drop(phase);
    run_vectors_after_detection(factory, options, vectors, detection).await
}

pub async fn run_vectors_after_detection<'a>(
    factory: &SessionFactory,
    options: &Options,
    vectors: &'a [Vector],
    detection: DetectionResult,
) -> Result<RunResult<'a>> {
    let _phase = options.events.start_phase();
    let concurrency = options.get_concurrency(factory);
    let mut notes = detection.notes;
    let tested_revisions: Vec<_> = detection
        .supported
        .iter()
        .map(|supported| supported.revision)
        .collect();
    let mut queues = Vec::new();
    let eras = plan::describe_eras(&detection.revisions);
    for supported in detection.supported {
        queues.extend(plan_jobs(
            supported,
            vectors,
            &options.selection,
            eras,
            &mut notes,
        ));
    }
    // Queues that share a connection take longest, so they start first: those with a usable
    // session, then those with a broken one.
    queues.sort_by_key(|queue| {
        queue
            .session
            .as_ref()
            .map_or(2, |session| u8::from(session.is_broken()))
    });
    let count = queues.iter().map(|queue| queue.jobs.len()).sum();
    options.events.emit(RunEvent::StepsPlanned { count });
    let supervisor = ServerSupervisor::default();
    let may_overlap = options.jobs.is_none()
        && factory.connector.transport() == Transport::Http
        && !factory.connector.is_remote();
    let scheduler = JobScheduler {
        factory,
        events: &options.events,
        supervisor: &supervisor,
        keeps_responses: !plan::is_built_in(vectors),
        deferred_jobs: Mutex::new(may_overlap.then(Default::default)),
    };
    let job_results = scheduler.run_queues(queues, concurrency).await?;

    options.events.emit(RunEvent::ConfirmingFindings);
    let order_dependent_failures = confirm::find_order_dependent_failures(
        factory,
        if supervisor.is_unreachable() {
            &[]
        } else {
            &job_results
        },
        &options.selection,
        concurrency,
    )
    .await;
    if plan::is_built_in(vectors) && !supervisor.is_unreachable() {
        auth::run_probes(
            factory,
            &options.auth_state,
            &options.selection,
            &tested_revisions,
        )
        .await?;
    } else {
        options.auth_state.check_login()?;
    }
    let mut report = factory
        .recorder
        .build_report(&factory.connector.target().to_string());
    notes.extend(build_tool_notes(factory));
    options
        .selection
        .finish_report(&mut report, &factory.recorder, &notes);
    order_dependent_failures
        .iter()
        .for_each(|failure| failure.annotate_report(&mut report));
    let has_error = report
        .results
        .iter()
        .any(|result| result.status == Status::Error);
    report.results.extend(
        supervisor
            .describe_early_end(factory)
            .filter(|_| !has_error),
    );
    Ok(RunResult {
        report,
        job_results: job_results.into_iter().flatten().collect(),
    })
}

/// Returns notes on the tools that the tool-call filter blocked and the `--allow-tool` globs that
/// matched no tool.
pub fn build_tool_notes(factory: &SessionFactory) -> Vec<String> {
    let filter = factory.connector.filter();
    let unmatched = filter
        .unmatched_globs()
        .into_iter()
        .map(|glob| format!("--allow-tool {glob} matches no tool that the server lists."));
    let blocked = filter.blocked_tool_names();
    let ellipsis = if blocked.len() > MAX_LISTED_TOOLS {
        ", …"
    } else {
        ""
    };
    let blocked = (!blocked.is_empty()).then(|| {
        format!(
            "Not called, because not marked as safe: {} ({}{ellipsis}). Use --allow-tool NAME for those that are safe to call.",
            format_count(blocked.len(), "tool"),
            join_display(blocked.iter().take(MAX_LISTED_TOOLS), ", "),
        )
    });
    blocked.into_iter().chain(unmatched).collect()
}
