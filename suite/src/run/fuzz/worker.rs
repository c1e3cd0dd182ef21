//! The fuzzing loop on one connection: runs the cases of one revision in schedule order.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use super::connection::{ensure_responsive, open_and_probe};
use super::history::CaseHistory;
use super::pipeline::RequestPipeline;
use super::revision_state::RevisionState;
use super::schedule::{CaseFilter, Schedule};
use super::statistics::FuzzStatistics;
use crate::engine::executor;
use crate::engine::session::{Session, SessionFactory};
use crate::generate::cases::{CaseId, CaseKind};
use crate::judge::FindingKey;
use crate::judge::rules::server::{STAYS_UP, is_fatal};
use crate::protocol::{Role, Transport, method};

pub(super) struct FuzzWorker<'a> {
    pub state: &'a RevisionState,
    statistics: &'a FuzzStatistics,
    factory: &'a SessionFactory,
    schedule: Schedule,
    session: Option<Session>,
    history: CaseHistory,
    /// Pipelined cases that got no response because of a crash or hang, to be sent again.
    backlog: VecDeque<CaseId>,
}

/// The number of cases sent before responses are read. A smaller value costs more system calls, and
/// with a larger one the requests are evicted from the CPU cache before their responses arrive.
const SEND_BATCH_SIZE: usize = 160;
/// The polling interval of an idle worker.
pub(super) const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(20);

impl<'a> FuzzWorker<'a> {
    pub(super) fn new(
        state: &'a RevisionState,
        statistics: &'a FuzzStatistics,
        factory: &'a SessionFactory,
        schedule: Schedule,
    ) -> Self {
        Self {
            state,
            statistics,
            factory,
            schedule,
            session: None,
            history: CaseHistory::default(),
            backlog: VecDeque::new(),
        }
    }

    /// Continues with the session that fetched the catalog.
    pub(super) fn attach_session(&mut self, mut session: Session) {
        for finding in sort_findings(session.drain_findings()) {
            self.state
                .candidates
                .enqueue(finding, None, || vec![Vec::new()]);
        }
        self.session = Some(session);
    }

    pub(super) fn is_done(&self) -> bool {
        self.schedule.is_done()
            && (self.backlog.is_empty() || self.schedule.deadline().is_expired())
    }

    /// Runs until the schedule ends, while triage runs concurrently.
    pub(super) async fn run(&mut self) -> Result<()> {
        while !self.is_done() {
            if !self.state.candidates.has_pending_outage() {
                self.run_round().await?;
            }
            tokio::time::sleep(IDLE_POLL_INTERVAL).await;
        }
        self.close().await;
        Ok(())
    }

    /// Runs until the end of a round, or until the server crashes or hangs.
    pub(super) async fn run_round(&mut self) -> Result<()> {
        let _timer = self.statistics.start_search_timer();
        loop {
            self.history.evict_before(self.history.next_position());
            let is_healthy = match self.schedule.current_kind() {
                CaseKind::Pipelined => self.run_pipelined_cases().await?,
                _ => self.run_sequential_cases().await?,
            };
            if !is_healthy || self.schedule.advance_batch() || self.is_done() {
                break;
            }
        }
        Ok(())
    }

    /// Whether this worker's connection prevents a new server process from starting, or would be
    /// closed by a restart.
    pub(super) fn blocks_restart(&self) -> bool {
        let connector = &self.factory.connector;
        connector.is_exclusive() || connector.transport() != Transport::Stdio
    }

    pub(super) async fn close(&mut self) {
        if let Some(session) = self.session.take() {
            session.close().await;
        }
    }

    async fn get_session(&mut self) -> Result<Session> {
        if let Some(session) = self.session.take_if(|session| !session.is_broken()) {
            return Ok(session);
        }
        self.close().await;
        self.history = CaseHistory::default();
        let session = open_and_probe(self.factory, self.state.revision).await?;
        ensure_responsive(&session)?;
        Ok(session)
    }

    /// Runs one batch of pipelined cases, or all of them if the worker has no other kind. Returns
    /// `false` if the server crashed or hung.
    async fn run_pipelined_cases(&mut self) -> Result<bool> {
        let mut session = self.get_session().await?;
        self.schedule.resume_timer();
        let mut pipeline = RequestPipeline::new(&mut session, self.statistics);
        let mut is_alive = self.run_batch(&mut pipeline).await;
        while is_alive && self.schedule.filter() == CaseFilter::Pipelined && !self.is_done() {
            let oldest = pipeline.unanswered_positions().first().copied();
            self.history
                .evict_before(oldest.unwrap_or(self.history.next_position()));
            self.schedule.advance_batch();
            is_alive = self.run_batch(&mut pipeline).await;
        }
        is_alive = is_alive
            && self
                .wait_until(&mut pipeline, RequestPipeline::is_idle)
                .await;
        let (unanswered, first_unanswered) = (
            pipeline.unanswered_positions(),
            pipeline.first_unanswered_position(),
        );
        session.client_mut().clear_overrides();
        let is_healthy = is_alive && !session.is_broken();
        session.retain_findings(|finding| !is_healthy && is_fatal(finding));
        if is_healthy && unanswered.is_empty() {
            session.reset_exchanges().await;
        } else {
            let retries = unanswered
                .iter()
                .filter(|&&position| Some(position) != first_unanswered)
                .rev()
                .filter_map(|&position| self.history.get(position));
            retries.for_each(|id| self.backlog.push_front(id));
        }
        let is_healthy = is_healthy && !session.is_broken();
        let attributed_position = first_unanswered.unwrap_or(self.history.last_position());
        self.process_findings(session, is_healthy, attributed_position)
            .await;
        Ok(is_healthy)
    }

    /// Sends cases until the schedule ends the batch, then waits until the server has read them
    /// all.
    async fn run_batch(&mut self, pipeline: &mut RequestPipeline<'_>) -> bool {
        let mut has_more = true;
        while has_more {
            if !self
                .wait_until(pipeline, RequestPipeline::has_capacity)
                .await
            {
                return false;
            }
            for _ in 0..SEND_BATCH_SIZE {
                has_more = has_more && (!pipeline.has_capacity() || self.send_next(pipeline));
            }
            has_more &= !self.schedule.deadline().is_interrupted();
            pipeline.poll_responses().await;
        }
        // The sentinel response distinguishes a slow or lost last request from an unresponsive
        // server.
        pipeline.send_case(
            vec![self.state.cases.build_probe_step()],
            self.history.last_position(),
        );
        let is_alive = self
            .wait_until(pipeline, RequestPipeline::is_caught_up)
            .await;
        if is_alive
            && pipeline.is_caught_up()
            && self.factory.connector.transport() != Transport::Http
        {
            pipeline.confirm_no_response().await;
        }
        is_alive
    }

    /// Processes responses until `condition` holds or Ctrl-C. Returns `false` if the server crashed
    /// or hung.
    async fn wait_until<'s>(
        &self,
        pipeline: &mut RequestPipeline<'s>,
        condition: fn(&RequestPipeline<'s>) -> bool,
    ) -> bool {
        let mut is_alive = true;
        loop {
            let stall_timeout = self.state.timeouts.stall_timeout();
            if is_alive {
                pipeline.expire_overtaken_calls(stall_timeout);
            }
            for (finding, position) in pipeline.findings.drain(..) {
                // A crash or hang is reported once, in `process_findings`.
                if finding.check != STAYS_UP.id && (is_alive || !is_fatal(&finding)) {
                    self.enqueue_candidate(finding, position);
                }
            }
            for (finding, latency) in pipeline.late_responses.drain(..) {
                self.state.candidates.record_late_response(&finding);
                self.state.timeouts.record_late_response(latency);
            }
            self.statistics.refresh();
            if !is_alive || condition(pipeline) || self.schedule.deadline().is_interrupted() {
                return is_alive;
            }
            is_alive = pipeline.wait_for_responses(stall_timeout).await;
        }
    }

    fn enqueue_candidate(&self, finding: FindingKey, position: usize) {
        let history = &self.history;
        self.state
            .candidates
            .enqueue(finding, history.get(position), || {
                history.build_sequences(position)
            });
    }

    fn send_next(&mut self, pipeline: &mut RequestPipeline) -> bool {
        let retry = self
            .backlog
            .pop_front()
            .filter(|_| !self.schedule.deadline().is_expired());
        let Some(id) = retry.or_else(|| self.next_case()) else {
            return false;
        };
        let steps = self.state.cases.build_pipelined_steps(id);
        if !self.state.suppressions.matches(&steps)
            && pipeline.send_case(steps, self.history.next_position())
        {
            self.history.push(id);
        }
        true
    }

    fn next_case(&mut self) -> Option<CaseId> {
        self.schedule
            .next_case()
            .inspect(|_| self.statistics.record_case())
    }

    /// Runs one batch of cases sequentially. Returns `false` if the server crashed or hung.
    async fn run_sequential_cases(&mut self) -> Result<bool> {
        self.schedule.resume_timer();
        while let Some(id) = self.next_case() {
            let vector = self.state.cases.build_vector(&[id]);
            if id.kind != CaseKind::Handshake && self.state.suppressions.matches(&vector.steps) {
                continue;
            }
            for call in vector.steps.iter().filter_map(|step| {
                step.request
                    .as_ref()
                    .or(step.message.as_ref())
                    .or(step.notify.as_ref())
            }) {
                let known_method = call["method"]
                    .as_str()
                    .and_then(|name| method::find(name, Role::Client, self.state.revision));
                self.statistics
                    .record_coverage(known_method, call["params"]["name"].as_str());
            }
            let mut session = match id.kind {
                CaseKind::Handshake => self.factory.connect(self.state.revision).await?,
                _ => {
                    let session = self.get_session().await?;
                    self.schedule.resume_timer();
                    session
                }
            };
            // A case that stops early, because it lacks a cursor or its tool call is blocked, is
            // not a finding.
            executor::execute_vector(&mut session, &vector, json!({}))
                .await
                .ok();
            self.statistics.refresh();
            let is_healthy = !session.is_broken();
            if id.kind == CaseKind::Handshake {
                for finding in sort_findings(session.take_findings()) {
                    self.state
                        .candidates
                        .enqueue(finding, None, || vec![vec![id]]);
                }
                session.close().await;
            } else {
                self.history.push(id);
                self.process_findings(session, is_healthy, self.history.last_position())
                    .await;
            }
            if !is_healthy {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Queues the findings of `session` as candidates, and keeps the session if `is_healthy`.
    async fn process_findings(
        &mut self,
        mut session: Session,
        is_healthy: bool,
        attributed_position: usize,
    ) {
        let (mut fatal, others): (Vec<_>, Vec<_>) = sort_findings(session.take_findings())
            .into_iter()
            .partition(|finding| !is_healthy && is_fatal(finding));
        for finding in others {
            self.enqueue_candidate(finding, attributed_position);
        }
        if is_healthy {
            self.session = Some(session);
            return;
        }
        session.stop_link().await;
        session.close().await;
        self.factory.connector.stop().await;
        self.state.candidates.enqueue_outage(
            fatal.pop(),
            self.history.build_sequences(attributed_position),
        );
    }
}

/// Sorts `findings` in a deterministic order.
fn sort_findings(findings: impl IntoIterator<Item = FindingKey>) -> Vec<FindingKey> {
    let mut findings = Vec::from_iter(findings);
    findings.sort_by(|a, b| (a.check, &a.cause).cmp(&(b.check, &b.cause)));
    findings
}
