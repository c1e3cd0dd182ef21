//! Runs the planned jobs: each queue sequentially, and the calls of a slow tool concurrently.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde_json::{Map, Value};

use super::supervisor::ServerSupervisor;
use super::{Job, JobQueue, JobResult, plan};
use crate::engine::events::{RunEvent, RunEventSink};
use crate::engine::executor;
use crate::engine::session::{RequestHandle, Responsiveness, Session, SessionFactory};
use crate::judge::rules::server::is_fatal;
use crate::model::Status;
use crate::protocol::Revision;
use crate::util::sync::lock;
use crate::vector::{Start, Vector};

pub(super) struct JobScheduler<'a, 'r> {
    pub factory: &'r SessionFactory,
    pub events: &'r RunEventSink,
    pub supervisor: &'r ServerSupervisor,
    pub keeps_responses: bool,
    /// Per slow tool, the jobs that are deferred to run concurrently. `None` if deferral is
    /// disabled.
    pub deferred_jobs: Mutex<Option<BTreeMap<String, Vec<Job<'a>>>>>,
}

/// The maximum number of connections that call one slow tool concurrently.
const MAX_CONCURRENT_TOOL_CALLS: usize = 12;

impl<'a> JobScheduler<'a, '_> {
    /// Returns the job results per queue, in execution order.
    pub(super) async fn run_queues(
        &self,
        queues: Vec<JobQueue<'a>>,
        concurrency: usize,
    ) -> Result<Vec<Vec<JobResult<'a>>>> {
        let queues = stream::iter(queues).map(|queue| self.run_queue(queue));
        let mut results: Vec<_> = queues.buffer_unordered(concurrency).try_collect().await?;
        let deferred_jobs = lock(&self.deferred_jobs).take().unwrap_or_default();
        // One tool at a time, so that a crash is attributable to one tool.
        for jobs in deferred_jobs
            .values()
            .flat_map(|jobs| jobs.chunks(MAX_CONCURRENT_TOOL_CALLS))
        {
            let mut findings = results.iter().flatten().flat_map(|result| &result.findings);
            let queues = match findings.any(is_fatal) {
                true => jobs.iter().cloned().map(JobQueue::from_job).collect(),
                false => future::join_all(jobs.iter().map(|job| self.connect_queue(job))).await,
            };
            let (connected, unconnected): (Vec<_>, Vec<_>) = queues
                .into_iter()
                .partition(|queue| queue.session.is_some());
            let concurrent = connected.into_iter().map(|queue| self.run_queue(queue));
            results.extend(future::try_join_all(concurrent).await?);
            for queue in unconnected {
                results.push(self.run_queue(queue).await?);
            }
        }
        Ok(results)
    }

    /// A server may limit its sessions, so an additional session is committed only if the server
    /// accepts it.
    async fn connect_queue(&self, job: &Job<'a>) -> JobQueue<'a> {
        let mut queue = JobQueue::from_job(job.clone());
        match open_session_for_vector(
            &self.factory.with_buffered_events(),
            job.vector,
            job.revision,
        )
        .await
        {
            Ok(rejected) if rejected.is_broken() => rejected.close().await,
            Ok(mut accepted) => {
                accepted.commit(self.factory, job.revision);
                queue.session = Some(accepted);
            }
            Err(_) => {}
        }
        queue
    }

    /// Runs jobs sequentially, reusing one connection while it remains usable.
    async fn run_queue(&self, queue: JobQueue<'a>) -> Result<Vec<JobResult<'a>>> {
        let mut results = Vec::new();
        let (mut reusable_session, mut predecessor_count) = (queue.session, 0);
        let is_unusable = |session: &mut Session| {
            session.is_broken() || session.has_lost_server() || self.supervisor.is_unreachable()
        };
        if let Some(mut unusable) = reusable_session.take_if(is_unusable) {
            unusable.stop_link().await;
            unusable.close().await;
        }
        let jobs = queue
            .jobs
            .into_iter()
            .filter(|job| !self.has_tool_timed_out(job))
            .filter_map(|job| self.defer_if_slow(job));
        for job in jobs.take_while(|_| !self.supervisor.is_unreachable()) {
            self.events.emit(RunEvent::StepAdvanced {
                name: &job.vector.name,
            });
            let mut session = match reusable_session.take() {
                Some(session) => session,
                None => {
                    predecessor_count = 0;
                    open_session_for_vector(self.factory, job.vector, job.revision).await?
                }
            };
            let is_shared = job.vector.connection_for(job.revision) == Start::Shared;
            results.push(self.run_job(&mut session, job, predecessor_count).await);
            predecessor_count += 1;
            match is_shared && !session.is_broken() {
                true => reusable_session = Some(session),
                false => session.close().await,
            }
        }
        if let Some(mut session) = reusable_session {
            // A duplicate response or a crash may follow the last response.
            session.confirm_no_response(&RequestHandle::default()).await;
            session.close().await;
        }
        Ok(results)
    }

    async fn run_job(
        &self,
        session: &mut Session,
        job: Job<'a>,
        predecessor_count: usize,
    ) -> JobResult<'a> {
        session.drain_findings();
        let responses = executor::execute_vector(session, job.vector, job.variables.clone()).await;
        plan::record_blocked_message(session, job.vector, &responses);
        self.supervisor.check_health(session).await;
        if job.vector.connection_for(job.revision) == Start::Shared {
            session.confirm_expiry().await;
        }
        let findings = session.drain_findings();
        JobResult {
            job,
            responses: responses.map(|responses| {
                if self.keeps_responses {
                    responses
                } else {
                    Vec::new()
                }
            }),
            findings: findings
                .into_iter()
                .filter(|finding| finding.status != Status::Error)
                .collect(),
            predecessor_count,
        }
    }

    /// Each further call of such a tool would cost the extended timeout again.
    fn has_tool_timed_out(&self, job: &Job<'_>) -> bool {
        // A variable holds either the tool, or a request whose `params` name it.
        let variables = job.variables.as_object().into_iter().flat_map(Map::values);
        let names = variables.flat_map(|value| [&value["name"], &value["params"]["name"]]);
        let history = &self.factory.tool_history;
        (names.filter_map(Value::as_str))
            .any(|name| history.get(name) == Some(Responsiveness::TimedOut))
    }

    fn defer_if_slow(&self, job: Job<'a>) -> Option<Job<'a>> {
        let tool = &job.variables["tool"];
        // A tool with side effects may not support concurrent calls.
        let may_overlap =
            job.vector.overlaps && tool["definition"]["annotations"]["readOnlyHint"] == true;
        let slow_tool_name = tool["name"]
            .as_str()
            .filter(|name| may_overlap && self.factory.is_slow_tool(name));
        match (slow_tool_name, lock(&self.deferred_jobs).as_mut()) {
            (Some(name), Some(deferred_jobs)) => {
                deferred_jobs.entry(name.to_owned()).or_default().push(job);
                None
            }
            _ => Some(job),
        }
    }
}

/// Opens a session in the state that `vector` requires.
pub(super) async fn open_session_for_vector(
    factory: &SessionFactory,
    vector: &Vector,
    revision: Revision,
) -> Result<Session> {
    if vector
        .recorded
        .as_ref()
        .is_some_and(|recorded| !recorded.continues)
    {
        // A launched HTTP server retains state from earlier vectors, so it is restarted.
        factory.connector.stop().await;
    }
    let mut session = factory.connect(revision).await?;
    if vector.connection != Start::Bare {
        // A finding in the handshake of a vector with its own capabilities is that vector's.
        if vector.capabilities.is_some() {
            executor::note_vector(&mut session, vector);
        }
        session
            .perform_handshake_with(vector.capabilities.as_ref())
            .await;
    }
    Ok(session)
}
