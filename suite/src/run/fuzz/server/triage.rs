//! Turns candidates into findings: reproduces, shrinks, confirms and saves each.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::DEFAULT_STALL_TIMEOUT;
use crate::engine::session::SessionFactory;
use crate::engine::triage::{TriageOutcome, log_outcome};
use crate::generate::cases::{CaseId, CaseKind};
use crate::judge::FindingKey;
use crate::judge::rules::server::{ANSWERS_REQUESTS, STAYS_UP, is_fatal};
use crate::model::CheckResult;
use crate::protocol::Revision;
use crate::run::fuzz::candidate_queue::CandidateFailure;
use crate::run::fuzz::reproducer::{ServerReproducer, find_matching_finding};
use crate::run::fuzz::revision_state::RevisionState;
use crate::run::fuzz::statistics::FuzzStatistics;
use crate::run::fuzz::{Deadline, FindingStore, Options};
use crate::vector::{Step, Vector, VectorFile};

/// Several reproducers may use it concurrently, on one thread.
pub(super) struct Triage<'a> {
    factory: &'a SessionFactory,
    options: &'a Options,
    deadline: Deadline,
    statistics: &'a FuzzStatistics,
    pub findings: RefCell<FindingStore>,
    /// The number of times that each crash or hang has been shrunk.
    fatal_counts: RefCell<HashMap<(FindingKey, Revision), u32>>,
    /// The checks that failed during the search but were not reproduced on a new process.
    pub unconfirmed: RefCell<BTreeSet<&'static str>>,
    /// The number of messages sent for shrinking and confirmation.
    pub message_count: Cell<u64>,
}

/// After this many crashes or hangs with one cause, all input of that kind is suppressed.
const MAX_SPECIFIC_SIGNATURES: u32 = 4;

impl<'a> Triage<'a> {
    pub(super) fn new(
        factory: &'a SessionFactory,
        options: &'a Options,
        deadline: Deadline,
        statistics: &'a FuzzStatistics,
    ) -> Self {
        Self {
            factory,
            options,
            deadline,
            statistics,
            findings: FindingStore::new(options.output_directory.clone()).into(),
            fatal_counts: RefCell::default(),
            unconfirmed: RefCell::default(),
            message_count: Cell::default(),
        }
    }

    /// Returns the next candidate to triage. Crashes and hangs are always triaged, so that their
    /// input can be suppressed.
    pub(super) fn next_candidate(&self, state: &RevisionState) -> Option<CandidateFailure> {
        let is_selected = |finding: &FindingKey| {
            is_fatal(finding) || self.options.selection.includes(finding.check)
        };
        loop {
            let candidate = state.candidates.pop()?;
            match &candidate.finding {
                Some(finding) if !is_selected(finding) => {
                    log_outcome(
                        finding.check,
                        TriageOutcome::Dropped,
                        "the check is not selected",
                    );
                    state.candidates.mark_resolved(finding);
                }
                _ if state.is_redundant(&candidate) => {}
                _ => return Some(candidate),
            }
            state.candidates.finish_triage(&candidate);
        }
    }

    /// Triages `first`, and then the other queued candidates.
    pub(super) async fn triage_candidates(
        &self,
        first: CandidateFailure,
        state: &RevisionState,
    ) -> Result<()> {
        let mut reproducer = ServerReproducer::new(self.factory, state.revision);
        let mut status = Ok(());
        let others = std::iter::from_fn(|| self.next_candidate(state));
        for candidate in [first].into_iter().chain(others) {
            reproducer.replay_timeout = state.timeouts.replay_timeout();
            let subject = candidate.subject();
            self.statistics.set_status(&format!("triaging {subject}"));
            let resolution = match status {
                Ok(()) => {
                    self.triage_candidate(&candidate, state, &mut reproducer)
                        .await
                }
                Err(_) => Ok(false),
            };
            if !matches!(resolution, Ok(true)) {
                let reason = match (&status, &resolution) {
                    (Ok(()), Ok(_)) => "no case sequence reproduces it on a new process",
                    _ => "triage ended with an error",
                };
                log_outcome(subject, TriageOutcome::Unreproduced, reason);
                self.record_unreproduced(&candidate, state, resolution.is_err())?;
            }
            status = status.and(resolution.map(drop));
            self.statistics
                .finding_count
                .set(self.findings.borrow().count());
            state.candidates.finish_triage(&candidate);
        }
        self.statistics.set_status("");
        let sent_count = reproducer.finish().await;
        self.message_count.update(|count| count + sent_count);
        status
    }

    /// Returns whether `candidate` is resolved: confirmed, or made redundant in the meantime.
    async fn triage_candidate(
        &self,
        candidate: &CandidateFailure,
        state: &RevisionState,
        reproducer: &mut ServerReproducer,
    ) -> Result<bool> {
        if candidate.sequences.iter().all(Vec::is_empty) {
            let mut vector = state.cases.build_vector(&[]);
            vector.steps.push(Step {
                inventory: true,
                ..Step::default()
            });
            let mut is_reproduced = false;
            let mut confirmed = Vec::from_iter(reproducer.confirm(&vector).await?);
            confirmed.sort_by(|(a, _), (b, _)| (a.check, &a.cause).cmp(&(b.check, &b.cause)));
            for (finding, result) in confirmed {
                is_reproduced |= candidate.finding.as_ref() == Some(&finding);
                log_outcome(
                    finding.check,
                    TriageOutcome::Confirmed,
                    "reproduced by fetching the catalog from a new process",
                );
                state.candidates.mark_resolved(&finding);
                self.save_finding(result, &vector)?;
            }
            return Ok(is_reproduced);
        }
        let (isolated, longer) = candidate.sequences.split_at(1);
        for sequence in isolated {
            if let Some(resolution) = self
                .try_sequence(candidate, sequence, state, reproducer)
                .await?
            {
                return Ok(resolution);
            }
        }
        for other in state.candidates.get_alternative_cases(candidate) {
            if let Some(resolution) = self
                .try_sequence(candidate, &[other], state, reproducer)
                .await?
            {
                return Ok(resolution);
            }
        }
        // After the deadline, the longest sequence is tried only for a crash or hang.
        let sequences = longer.iter().enumerate();
        for (_, sequence) in sequences
            .filter(|(index, _)| *index == 0 || candidate.is_outage || !self.deadline.is_expired())
        {
            // A case that is known to hang would end the replay early.
            let is_needed = |&id: &CaseId| candidate.is_outage || !state.is_suppressed_case(id);
            let sequence: Vec<_> = sequence.iter().copied().filter(is_needed).collect();
            if let Some(resolution) = self
                .try_sequence(candidate, &sequence, state, reproducer)
                .await?
            {
                return Ok(resolution);
            }
        }
        Ok(false)
    }

    /// Returns `None` if `sequence` does not reproduce the failure, and otherwise whether
    /// `candidate` is resolved.
    async fn try_sequence(
        &self,
        candidate: &CandidateFailure,
        sequence: &[CaseId],
        state: &RevisionState,
        reproducer: &mut ServerReproducer,
    ) -> Result<Option<bool>> {
        if state.is_redundant(candidate) {
            return Ok(Some(true));
        }
        let mut vector = state.cases.build_vector(sequence);
        let is_crash =
            (candidate.finding.as_ref()).is_some_and(|finding| finding.check == STAYS_UP.id);
        // A trailing sentinel request detects an exit after the last response.
        if is_crash || candidate.is_outage {
            vector.steps.push(state.cases.build_probe_step());
        }
        // A single step has nothing to run concurrently with, so it needs no name.
        if let ([step], [id]) = (&mut vector.steps[..], sequence)
            && id.kind == CaseKind::Pipelined
        {
            step.name = None;
        }
        let findings = match is_crash {
            true => reproducer.replay_with_full_timeout(&vector).await?,
            false => reproducer.replay(&vector).await?,
        };
        let exact = findings
            .iter()
            .find(|finding| candidate.finding.as_ref() == Some(finding));
        let fatal = findings
            .iter()
            .filter(|finding| is_fatal(finding) && candidate.finding.as_ref().is_none_or(is_fatal));
        let first_fatal =
            fatal.max_by_key(|finding| (finding.check == STAYS_UP.id, &finding.cause));
        match exact.or(first_fatal) {
            Some(expected) => (self
                .shrink_and_confirm(&vector, sequence, expected, state, reproducer)
                .await)
                .map(Some),
            None => Ok(None),
        }
    }

    async fn shrink_and_confirm(
        &self,
        vector: &Vector,
        sequence: &[CaseId],
        expected: &FindingKey,
        state: &RevisionState,
        reproducer: &mut ServerReproducer,
    ) -> Result<bool> {
        // State in a reused process may have affected shrinking, so the second pass restarts for
        // each attempt.
        for restart_per_attempt in [false, true] {
            let (mut minimized, finding) = reproducer
                .shrink(
                    vector,
                    expected,
                    &state.cases,
                    self.deadline,
                    restart_per_attempt,
                )
                .await;
            restore_write_step(&mut minimized, sequence, state);
            if self
                .confirm_finding(&minimized, &finding, state, reproducer)
                .await?
            {
                state.candidates.mark_resolved(&finding);
                self.suppress_failing_input(&minimized, finding, state);
                return Ok(true);
            }
            if finding.check == ANSWERS_REQUESTS.id {
                state.timeouts.increase_stall_timeout();
                break;
            }
        }
        Ok(false)
    }

    /// Returns whether `finding` is already known, or is reproduced on a new process and saved.
    async fn confirm_finding(
        &self,
        vector: &Vector,
        finding: &FindingKey,
        state: &RevisionState,
        reproducer: &mut ServerReproducer,
    ) -> Result<bool> {
        let signature = state
            .cases
            .derive_signature(vector, false)
            .filter(|_| is_fatal(finding));
        let refine_cause = |cause: &str| match signature
            .as_ref()
            .and_then(|signature| signature.describe_distinction(cause))
        {
            Some(members) => format!("{cause} ({members})"),
            None => cause.to_owned(),
        };
        let recorder = &self.factory.recorder;
        if self.findings.borrow().contains(
            finding.check,
            &recorder.redact(&refine_cause(&finding.cause)),
            state.revision,
        ) {
            log_outcome(
                finding.check,
                TriageOutcome::Dropped,
                "the minimized vector has the cause of a saved finding",
            );
            return Ok(true);
        }
        let confirmed = reproducer.confirm(vector).await?;
        let Some(result) =
            find_matching_finding(finding, confirmed.keys()).and_then(|found| confirmed.get(found))
        else {
            return Ok(false);
        };
        log_outcome(
            finding.check,
            TriageOutcome::Confirmed,
            "the minimized vector reproduces it on a new process",
        );
        let cause = recorder.redact(&refine_cause(&result.cause));
        self.save_finding(
            CheckResult {
                cause,
                ..result.clone()
            },
            vector,
        )?;
        Ok(true)
    }

    fn suppress_failing_input(
        &self,
        minimized: &Vector,
        finding: FindingKey,
        state: &RevisionState,
    ) {
        if finding.check == ANSWERS_REQUESTS.id {
            state.timeouts.reduce_stall_timeout(DEFAULT_STALL_TIMEOUT);
        }
        if is_fatal(&finding) {
            let mut fatal_counts = self.fatal_counts.borrow_mut();
            let count = fatal_counts
                .entry((finding.clone(), state.revision))
                .or_default();
            *count += 1;
            match state
                .cases
                .derive_signature(minimized, *count >= MAX_SPECIFIC_SIGNATURES)
            {
                Some(signature) => state.suppressions.insert(signature),
                // Otherwise a lost request would be triaged repeatedly.
                None => state.candidates.record_failed_reproduction(&finding),
            }
        }
    }

    /// Reports `candidate` without reproduction if the server exited or `is_unreachable` is true.
    /// Otherwise counts a failed attempt.
    fn record_unreproduced(
        &self,
        candidate: &CandidateFailure,
        state: &RevisionState,
        is_unreachable: bool,
    ) -> Result<()> {
        let Some(finding) = candidate
            .finding
            .as_ref()
            .filter(|finding| is_unreachable || finding.check == STAYS_UP.id || !is_fatal(finding))
        else {
            if candidate.is_outage {
                state.timeouts.increase_stall_timeout();
            }
            candidate
                .finding
                .iter()
                .for_each(|finding| state.candidates.record_failed_reproduction(finding));
            return Ok(());
        };
        state.candidates.record_failed_reproduction(finding);
        let cause = self.factory.recorder.redact(&finding.cause);
        let is_same_finding = |result: &CheckResult| {
            result.id == finding.check && result.cause == cause && result.revision == state.revision
        };
        let observed = is_fatal(finding).then(|| {
            self.factory
                .recorder
                .build_report("")
                .results
                .into_iter()
                .find(is_same_finding)
        });
        let Some(mut result) = observed.flatten() else {
            self.unconfirmed.borrow_mut().insert(finding.check);
            return Ok(());
        };
        result.message += match is_unreachable {
            true => " (the server did not come back, so the vector holds all the latest traffic)",
            false => {
                " (it did not happen again on a fresh process, so the vector holds all the latest traffic)"
            }
        };
        result.needs_whole_run = true;
        let context = candidate.sequences.get(1).or(candidate.sequences.first());
        let mut vector = state.cases.build_vector(context.map_or(&[], Vec::as_slice));
        vector.steps.push(state.cases.build_probe_step());
        self.save_finding(result, &vector)
    }

    fn save_finding(&self, result: CheckResult, vector: &Vector) -> Result<()> {
        if !self.options.selection.includes(&result.id) || !result.status.is_finding() {
            return Ok(());
        }
        let about = format!("{}: {}", result.id, result.message);
        self.findings
            .borrow_mut()
            .add(result, &self.factory.recorder, |name| {
                VectorFile::new(vec![Vector {
                    name: name.to_owned(),
                    about: about.clone(),
                    ..vector.clone()
                }])
            })
    }
}

/// Reinserts the write step: persistent storage outlives the process, so shrinking drops a write
/// that empty storage would need.
fn restore_write_step(minimized: &mut Vector, sequence: &[CaseId], state: &RevisionState) {
    let get_tool_name = |step: &Step| {
        step.request
            .as_ref()
            .map(|request| request["params"]["name"].clone())
    };
    if let [case_id] = sequence
        && let Some(write) = state.cases.find_write_step(*case_id)
        && minimized
            .steps
            .iter()
            .all(|step| get_tool_name(step) != get_tool_name(&write))
    {
        minimized.steps.insert(0, write);
    }
}
