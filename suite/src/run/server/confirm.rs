//! Reruns each failure on a new connection to identify those that depend on earlier traffic.

use std::collections::HashSet;
use std::convert::Infallible;

use futures_util::{StreamExt, stream};

use super::scheduler::open_session_for_vector;
use super::{Job, JobResult};
use crate::engine::executor;
use crate::engine::selection::Selection;
use crate::engine::session::{RequestHandle, SessionFactory};
use crate::engine::triage::{Reproducer, TriageOutcome, bisect_prefix, log_outcome};
use crate::judge::rules::server::{ANSWERS_REQUESTS, SAME_LISTS};
use crate::judge::{FindingKey, evidence};
use crate::model::{Evidence, Report, Source, Status};
use crate::protocol::Revision;

/// Each confirmation restarts the server, so their number is limited.
const MAX_CONFIRMATIONS: usize = 6;
const MAX_EARLIER_MESSAGES: usize = 3;

/// A failure that occurs only after other traffic.
pub(super) struct OrderDependentFailure {
    finding: FindingKey,
    revision: Revision,
    /// The name of the prerequisite vector and the messages that it sent. `None` if the failure was
    /// not reproduced.
    prerequisite: Option<(String, Vec<Evidence>)>,
}

/// Runs `job` after a prefix of the jobs that preceded it on its connection.
struct JobReproducer<'a> {
    factory: &'a SessionFactory,
    job: &'a Job<'a>,
    finding: &'a FindingKey,
}

pub(super) async fn find_order_dependent_failures(
    factory: &SessionFactory,
    queues: &[Vec<JobResult<'_>>],
    selection: &Selection,
    concurrency: usize,
) -> Vec<OrderDependentFailure> {
    let mut seen = HashSet::new();
    let mut candidates = Vec::new();
    for queue in queues {
        for (index, job_result) in queue.iter().enumerate() {
            // A hang would cost its timeout again, and a list difference always requires two
            // listings.
            let should_confirm = |finding: &&FindingKey| {
                finding.status == Status::Fail
                    && selection.includes(finding.check)
                    && ![ANSWERS_REQUESTS.id, SAME_LISTS.id].contains(&finding.check)
            };
            let new_findings: Vec<_> = job_result
                .findings
                .iter()
                .filter(should_confirm)
                .filter(|finding| seen.insert((*finding, job_result.job.revision)))
                .collect();
            if !new_findings.is_empty() && job_result.predecessor_count > 0 {
                candidates.push((
                    new_findings,
                    &queue[index - job_result.predecessor_count..index],
                    &job_result.job,
                ));
            }
        }
    }
    for finding in candidates
        .iter()
        .skip(MAX_CONFIRMATIONS)
        .flat_map(|(findings, ..)| findings)
    {
        log_outcome(
            finding.check,
            TriageOutcome::Dropped,
            "reported without a rerun: MAX_CONFIRMATIONS was reached",
        );
    }
    let confirmed = stream::iter(candidates)
        .take(MAX_CONFIRMATIONS)
        .map(|(findings, earlier, job)| confirm_findings(factory, findings, earlier, job));
    confirmed.buffer_unordered(concurrency).concat().await
}

impl OrderDependentFailure {
    pub(super) fn annotate_report(&self, report: &mut Report) {
        let is_same_finding = |result: &&mut crate::model::CheckResult| {
            result.id == self.finding.check
                && result.cause == self.finding.cause
                && result.revision == self.revision
        };
        let Some(result) = report.results.iter_mut().find(is_same_finding) else {
            return;
        };
        result.needs_whole_run = true;
        match &self.prerequisite {
            Some((vector, sent_messages)) => {
                result.message += &format!(" (only after earlier traffic: {vector})");
                result.evidence.splice(0..0, sent_messages.iter().cloned());
            }
            None => result.message += " (it did not happen again on a new connection)",
        }
    }
}

async fn confirm_findings(
    factory: &SessionFactory,
    mut findings: Vec<&FindingKey>,
    earlier: &[JobResult<'_>],
    job: &Job<'_>,
) -> Vec<OrderDependentFailure> {
    let Some((isolated_findings, _)) = replay_job(factory, &[], job).await else {
        for finding in findings {
            log_outcome(
                finding.check,
                TriageOutcome::Dropped,
                "reported without a rerun: no new connection could be opened",
            );
        }
        return Vec::new();
    };
    for finding in findings.extract_if(.., |finding| isolated_findings.contains(*finding)) {
        log_outcome(
            finding.check,
            TriageOutcome::Confirmed,
            "reproduced without earlier traffic",
        );
    }
    let Some(&first) = findings.first() else {
        return Vec::new();
    };
    let mut reproducer = JobReproducer {
        factory,
        job,
        finding: first,
    };
    // The last job of the shortest failing prefix is the prerequisite.
    let Ok(shortest) = bisect_prefix(&mut reproducer, earlier).await;
    let mut prerequisite = shortest.map(|(length, sent_messages)| {
        (earlier[length - 1].job.vector.name.clone(), sent_messages)
    });
    // State that persists across restarts makes every later attempt fail, whatever its prefix.
    if prerequisite.is_some()
        && replay_job(factory, &[], job)
            .await
            .is_some_and(|(reproduced, _)| reproduced.contains(first))
    {
        prerequisite = Some(("a call that stored data".to_owned(), Vec::new()));
    }
    let (outcome, reason) = match prerequisite {
        Some(_) => (
            TriageOutcome::Confirmed,
            "reproduced only after earlier traffic",
        ),
        None => (
            TriageOutcome::Unreproduced,
            "no prefix of the earlier jobs reproduces it",
        ),
    };
    findings
        .into_iter()
        .inspect(|finding| log_outcome(finding.check, outcome, reason))
        .map(|finding| OrderDependentFailure {
            finding: finding.clone(),
            revision: job.revision,
            prerequisite: prerequisite.clone(),
        })
        .collect()
}

impl<'a> Reproducer<[JobResult<'a>]> for JobReproducer<'_> {
    /// The messages sent by the last job of the prefix.
    type Failure = Vec<Evidence>;
    type Error = Infallible;

    async fn reproduce(
        &mut self,
        prefix: &[JobResult<'a>],
    ) -> Result<Option<Vec<Evidence>>, Infallible> {
        Ok(replay_job(self.factory, prefix, self.job)
            .await
            .filter(|(findings, _)| findings.contains(self.finding))
            .map(|(_, sent_messages)| sent_messages))
    }
}

/// Runs `earlier` and then `job`. Returns the findings and the messages sent by the last job of
/// `earlier`.
async fn replay_job(
    factory: &SessionFactory,
    earlier: &[JobResult<'_>],
    job: &Job<'_>,
) -> Option<(HashSet<FindingKey>, Vec<Evidence>)> {
    let isolated = factory.with_buffered_events();
    // A launched server keeps its state across connections, so it is restarted.
    factory.connector.stop().await;
    let mut session = open_session_for_vector(&isolated, job.vector, job.revision)
        .await
        .ok()?;
    session.fetch_catalog().await;
    isolated.recorder.take_events();
    for job_result in earlier {
        isolated.recorder.take_events();
        executor::execute_vector(
            &mut session,
            job_result.job.vector,
            job_result.job.variables.clone(),
        )
        .await
        .ok();
    }
    let events = isolated.recorder.take_events();
    let entries = evidence::render_unmarked(&events, &isolated.recorder.clone_redactor());
    let sent_messages = entries
        .into_iter()
        .filter(|step| step.from == Source::Client)
        .take(MAX_EARLIER_MESSAGES)
        .collect();
    executor::execute_vector(&mut session, job.vector, job.variables.clone())
        .await
        .ok();
    session.confirm_no_response(&RequestHandle::default()).await;
    let findings = session.drain_findings();
    session.close().await;
    Some((findings, sent_messages))
}
