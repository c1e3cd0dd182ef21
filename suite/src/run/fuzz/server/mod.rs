//! Fuzzes a server, in each revision that is to be tested.

mod triage;

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;

use self::triage::Triage;
use super::revision_state::RevisionState;
use super::schedule::{CaseFilter, Schedule};
use super::statistics::FuzzStatistics;
use super::worker::{FuzzWorker, IDLE_POLL_INTERVAL};
use super::{Budget, Deadline, Options};
use crate::engine::detect::detect_revisions;
use crate::engine::session::{Session, SessionFactory};
use crate::generate::cases::CaseGenerator;
use crate::model::Report;
use crate::protocol::{Role, Transport, method};
use crate::run::server::build_tool_notes;
use crate::util::text::join_display;

struct ServerFuzzer<'a> {
    factory: &'a SessionFactory,
    options: &'a Options,
    deadline: Deadline,
    statistics: &'a FuzzStatistics,
    triage: Triage<'a>,
    notes: Vec<String>,
}

/// Under `Budget::Time`, how long responses may stall before that becomes a candidate failure.
const DEFAULT_STALL_TIMEOUT: Duration = Duration::from_secs(2);
/// The number of candidates triaged concurrently per revision. Replays mostly wait for timeouts.
const TRIAGE_CONCURRENCY: usize = 3;

pub(crate) async fn fuzz_server(factory: &SessionFactory, options: &Options) -> Result<Report> {
    let _phase = options.events.start_phase();
    let (statistics, deadline) = (
        &FuzzStatistics::new(factory.recorder.clone(), options.events.clone()),
        Deadline::start(options.budget),
    );
    let mut fuzzer = ServerFuzzer {
        factory,
        options,
        deadline,
        statistics,
        triage: Triage::new(factory, options, deadline, statistics),
        notes: Vec::new(),
    };
    statistics.set_status("waiting for the server");
    let detection = detect_revisions(factory, &options.selection).await?;
    statistics.set_status("");
    crate::transport::process::handle_interrupts();
    if matches!(options.budget, Budget::Cases(_)) {
        factory.disable_adaptive_timeouts();
    }
    fuzzer.notes = detection.notes;
    let sessions: Vec<_> = (detection.supported.into_iter())
        .map(|supported| supported.session)
        .collect();
    let states: Vec<_> = sessions
        .iter()
        .map(|session| fuzzer.build_revision_state(session))
        .collect();
    let search_result = match fuzzer.can_run_concurrently() {
        true => fuzzer.search_concurrently(&states, sessions).await,
        false => fuzzer.search_sequentially(&states, sessions).await,
    };
    match search_result {
        Err(error) if statistics.finding_count.get() == 0 => return Err(error),
        Err(error) => fuzzer
            .notes
            .push(format!("The run ended early: {error:#}.")),
        Ok(()) => {}
    }
    Ok(fuzzer.into_report())
}

impl ServerFuzzer<'_> {
    /// Whether several server processes may run concurrently. They could share storage, and the
    /// traffic would depend on when each finding is confirmed.
    fn can_run_concurrently(&self) -> bool {
        let connector = &self.factory.connector;
        connector.transport() == Transport::Stdio
            && !connector.is_exclusive()
            && !connector.filter().allows_writes()
            && matches!(self.options.budget, Budget::Time(_))
    }

    fn build_revision_state(&mut self, session: &Session) -> RevisionState {
        let (revision, filter) = (session.revision(), self.factory.connector.filter());
        let may_call = |name: &str| filter.allows(name);
        let cases = self.factory.recorder.inspect_judge(|judge| {
            let empty_catalog = Default::default();
            let catalog = judge.catalog(session.id()).unwrap_or(&empty_catalog);
            let cases = CaseGenerator::new(catalog, revision, session.transport(), &may_call);
            let supported_methods = method::sent_by(Role::Client, revision).filter(|method| {
                method
                    .capability
                    .is_none_or(|pointer| catalog.declares(pointer))
            });
            self.statistics
                .methods
                .register_names(supported_methods.map(|method| method.name));
            self.statistics.tools.register_names(
                catalog
                    .items("tools/list")
                    .iter()
                    .map(|tool| tool.key.as_str()),
            );
            cases
        });
        let note = Some(cases.skipped_tools())
            .filter(|names| !names.is_empty())
            .map(|names| {
                format!(
                    "Skipped, as no valid arguments could be made from the inputSchema: {}.",
                    join_display(names, ", ")
                )
            });
        self.notes
            .extend(note.filter(|note| !self.notes.contains(note)));
        let stall_timeout = match self.options.budget {
            Budget::Cases(_) => self.factory.timeout,
            Budget::Time(_) => DEFAULT_STALL_TIMEOUT,
        };
        RevisionState::new(revision, cases, stall_timeout, self.factory.timeout)
    }

    /// Each revision gets one process for pipelined cases, one for the other kinds, and its own
    /// reproducers.
    async fn search_concurrently(
        &self,
        states: &[RevisionState],
        sessions: Vec<Session>,
    ) -> Result<()> {
        let mut workers = Vec::new();
        for (state, session) in states.iter().zip(sessions) {
            let [mut pipelined, sequential] =
                [CaseFilter::Pipelined, CaseFilter::Sequential].map(|filter| {
                    let schedule = Schedule::new(self.options, self.deadline, filter, None);
                    FuzzWorker::new(state, self.statistics, self.factory, schedule)
                });
            pipelined.attach_session(session);
            workers.extend([pipelined, sequential]);
        }
        let is_searching = &Cell::new(true);
        let search = async {
            let search_result = try_join_all(workers.iter_mut().map(FuzzWorker::run)).await;
            is_searching.set(false);
            // Candidates queued before a worker failed are still triaged.
            Ok(search_result)
        };
        let run_triage = |state| async move {
            loop {
                match self.triage.next_candidate(state) {
                    Some(candidate) => self.triage.triage_candidates(candidate, state).await?,
                    None if is_searching.get() => tokio::time::sleep(IDLE_POLL_INTERVAL).await,
                    None => return anyhow::Ok(()),
                }
            }
        };
        let triage_tasks = states
            .iter()
            .flat_map(|state| [state; TRIAGE_CONCURRENCY])
            .map(run_triage);
        let (search_result, _) = tokio::try_join!(search, try_join_all(triage_tasks))?;
        search_result.map(drop)
    }

    async fn search_sequentially(
        &self,
        states: &[RevisionState],
        sessions: Vec<Session>,
    ) -> Result<()> {
        let revision_count = states.len() as u64;
        let mut workers = Vec::new();
        for ((state, session), index) in states.iter().zip(sessions).zip(0..) {
            let case_count = match self.options.budget {
                Budget::Cases(total) => {
                    Some(total / revision_count + u64::from(index < total % revision_count))
                }
                Budget::Time(_) => None,
            };
            let schedule = Schedule::new(self.options, self.deadline, CaseFilter::All, case_count);
            let mut worker = FuzzWorker::new(state, self.statistics, self.factory, schedule);
            worker.attach_session(session);
            workers.push(worker);
        }
        let search_result = self.run_rounds(&mut workers).await;
        for worker in &mut workers {
            worker.close().await;
        }
        search_result
    }

    async fn run_rounds(&self, workers: &mut [FuzzWorker<'_>]) -> Result<()> {
        loop {
            for index in 0..workers.len() {
                let worker = &mut workers[index];
                let state = worker.state;
                let search_result = match worker.is_done() {
                    true => Ok(()),
                    false => worker.run_round().await,
                };
                if let Some(candidate) = self.triage.next_candidate(state) {
                    // A new process may need a port or lock that a running one holds.
                    for worker in workers.iter_mut().filter(|worker| worker.blocks_restart()) {
                        worker.close().await;
                    }
                    self.triage.triage_candidates(candidate, state).await?;
                }
                search_result?;
            }
            if workers.iter().all(FuzzWorker::is_done) {
                return Ok(());
            }
        }
    }

    fn into_report(self) -> Report {
        let recorder = &self.factory.recorder;
        let mut report = recorder.build_report(&self.factory.connector.target().to_string());
        let suffix = if self.deadline.is_interrupted() {
            ", until interrupted"
        } else {
            ""
        };
        let mut notes = vec![format!(
            "Seed {}: {}{suffix}.",
            self.options.seed,
            self.statistics.format_summary()
        )];
        notes.extend(self.notes);
        notes.extend(build_tool_notes(self.factory));
        self.triage
            .findings
            .into_inner()
            .merge_into_report(&mut report);
        self.options
            .selection
            .finish_report(&mut report, recorder, &notes);
        let mut unconfirmed = self.triage.unconfirmed.into_inner();
        unconfirmed.retain(|check| !report.findings().any(|result| result.id == *check));
        if !unconfirmed.is_empty() {
            report.notes.push(format!(
                "Seen under load but not again on a fresh process, so not counted: {}.",
                join_display(unconfirmed, ", ")
            ));
        }
        report.messages += self.triage.message_count.get();
        report
    }
}
