//! The failures of one revision that await triage, deduplicated by finding key.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use crate::generate::cases::{CaseId, CaseKind};
use crate::judge::FindingKey;
use crate::judge::rules::server::is_fatal;
use crate::model::Status;

#[derive(Default)]
pub(super) struct CandidateQueue {
    candidates: RefCell<Vec<CandidateFailure>>,
    triage_states: RefCell<HashMap<FindingKey, TriageState>>,
    /// The number of crashes and hangs whose triage has not finished.
    pending_outage_count: Cell<usize>,
}

/// A failure that was observed during the search and has not been reproduced yet.
pub(super) struct CandidateFailure {
    /// `None` if the server only stopped responding.
    pub finding: Option<FindingKey>,
    /// Case sequences of increasing length that may reproduce it. An empty one means fetching the
    /// catalog.
    pub sequences: Vec<Vec<CaseId>>,
    /// Whether the server crashed or hung, and would again if the search continued.
    pub is_outage: bool,
}

/// The triage state of one finding key.
#[derive(Default)]
struct TriageState {
    /// Whether a candidate for it is queued or in triage.
    is_pending: bool,
    /// Other pipelined cases that produced the same finding in the meantime.
    alternative_cases: Vec<CaseId>,
    /// Whether the request that seemed unanswered got a late response.
    has_late_response: bool,
    /// The number of failed reproduction attempts.
    failed_attempt_count: u32,
}

const MAX_ALTERNATIVE_CASES: usize = 8;
/// A finding is ignored after this many failed reproduction attempts.
const MAX_REPRODUCTION_ATTEMPTS: u32 = 2;

impl CandidateFailure {
    /// The check id, or a description if there is no finding.
    pub(super) fn subject(&self) -> &'static str {
        self.finding
            .as_ref()
            .map_or("missing replies", |finding| finding.check)
    }
}

impl CandidateQueue {
    /// Queues a candidate for `finding`. `sequences` is called only if the finding is new.
    pub(super) fn enqueue(
        &self,
        finding: FindingKey,
        case: Option<CaseId>,
        sequences: impl FnOnce() -> Vec<Vec<CaseId>>,
    ) {
        let mut triage_states = self.triage_states.borrow_mut();
        let state = triage_states.entry(finding.clone()).or_default();
        if state.failed_attempt_count >= MAX_REPRODUCTION_ATTEMPTS
            || finding.status == Status::Error
        {
            return;
        }
        if std::mem::replace(&mut state.is_pending, true) {
            let has_capacity = state.alternative_cases.len() < MAX_ALTERNATIVE_CASES;
            let other = case.filter(|id| has_capacity && id.kind == CaseKind::Pipelined);
            return state.alternative_cases.extend(other);
        }
        self.candidates.borrow_mut().push(CandidateFailure {
            finding: Some(finding),
            sequences: sequences(),
            is_outage: false,
        });
    }

    /// Queues a crash or hang. It is never deduplicated, since its input may differ.
    pub(super) fn enqueue_outage(&self, finding: Option<FindingKey>, sequences: Vec<Vec<CaseId>>) {
        self.pending_outage_count.update(|count| count + 1);
        let candidate = CandidateFailure {
            finding,
            sequences,
            is_outage: true,
        };
        self.candidates.borrow_mut().push(candidate);
    }

    /// Returns crashes and hangs first, since they block the search and other replays.
    pub(super) fn pop(&self) -> Option<CandidateFailure> {
        let mut candidates = self.candidates.borrow_mut();
        let (index, _) = candidates.iter().enumerate().min_by_key(|(_, candidate)| {
            (
                !candidate.is_outage,
                !candidate.finding.as_ref().is_none_or(is_fatal),
            )
        })?;
        Some(candidates.remove(index))
    }

    /// Other cases that may each reproduce the finding of `candidate`.
    pub(super) fn get_alternative_cases(&self, candidate: &CandidateFailure) -> Vec<CaseId> {
        let triage_states = self.triage_states.borrow();
        let state = candidate
            .finding
            .as_ref()
            .and_then(|finding| triage_states.get(finding));
        state
            .map(|state| state.alternative_cases.clone())
            .unwrap_or_default()
    }

    /// Returns the reason that `finding` needs no further triage, if there is one.
    pub(super) fn get_drop_reason(&self, finding: &FindingKey) -> Option<&'static str> {
        self.with_triage_state(finding, |state| {
            if state.failed_attempt_count >= MAX_REPRODUCTION_ATTEMPTS {
                Some("the finding is resolved, or MAX_REPRODUCTION_ATTEMPTS was reached")
            } else {
                state
                    .has_late_response
                    .then_some("the request got a late response")
            }
        })
    }

    /// Records that the request behind the pending candidate for `finding` got a response.
    pub(super) fn record_late_response(&self, finding: &FindingKey) {
        self.with_triage_state(finding, |state| state.has_late_response = state.is_pending);
    }

    /// Ends the triage of `candidate`.
    pub(super) fn finish_triage(&self, candidate: &CandidateFailure) {
        match &candidate.finding {
            Some(finding) if !candidate.is_outage => self.with_triage_state(finding, |state| {
                *state = TriageState {
                    failed_attempt_count: state.failed_attempt_count,
                    ..TriageState::default()
                }
            }),
            _ => self.pending_outage_count.update(|count| count - 1),
        }
    }

    pub(super) fn has_pending_outage(&self) -> bool {
        self.pending_outage_count.get() > 0
    }

    /// Marks `finding` as resolved. A crash or hang is resolved by suppressing its input
    /// instead, since different input may produce the same cause.
    pub(super) fn mark_resolved(&self, finding: &FindingKey) {
        if !is_fatal(finding) {
            self.with_triage_state(finding, |state| {
                state.failed_attempt_count = MAX_REPRODUCTION_ATTEMPTS
            });
        }
    }

    pub(super) fn record_failed_reproduction(&self, finding: &FindingKey) {
        self.with_triage_state(finding, |state| state.failed_attempt_count += 1);
    }

    fn with_triage_state<T>(
        &self,
        finding: &FindingKey,
        update_state: impl FnOnce(&mut TriageState) -> T,
    ) -> T {
        update_state(
            self.triage_states
                .borrow_mut()
                .entry(finding.clone())
                .or_default(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::rules::server::STAYS_UP;

    fn build_finding(check: &'static str) -> FindingKey {
        FindingKey {
            check,
            cause: "cause".to_owned(),
            status: Status::Fail,
        }
    }

    fn build_case(number: u64) -> CaseId {
        CaseId {
            seed: 0,
            kind: CaseKind::Pipelined,
            number,
        }
    }

    fn enqueue_case(queue: &CandidateQueue, finding: &FindingKey, number: u64) {
        let case = build_case(number);
        queue.enqueue(finding.clone(), Some(case), || vec![vec![case]]);
    }

    #[test]
    fn duplicates_of_pending_finding_become_bounded_alternatives() {
        let (queue, finding) = (CandidateQueue::default(), build_finding("tools/result"));
        (0..20).for_each(|number| enqueue_case(&queue, &finding, number));
        let candidate = queue.pop().unwrap();
        assert!(queue.pop().is_none());
        assert_eq!(candidate.sequences, [[build_case(0)]]);
        let expected = Vec::from_iter((1..).map(build_case).take(MAX_ALTERNATIVE_CASES));
        assert_eq!(queue.get_alternative_cases(&candidate), expected);
    }

    #[test]
    fn pop_returns_outages_then_fatal_findings_then_others() {
        let queue = CandidateQueue::default();
        for check in ["tools/first", STAYS_UP.id, "tools/second"] {
            enqueue_case(&queue, &build_finding(check), 0);
        }
        queue.enqueue_outage(None, Vec::new());
        let subjects: Vec<_> = std::iter::from_fn(|| Some(queue.pop()?.subject())).collect();
        assert_eq!(
            subjects,
            [
                "missing replies",
                STAYS_UP.id,
                "tools/first",
                "tools/second"
            ]
        );
    }

    #[test]
    fn outage_is_pending_until_its_triage_finishes() {
        let queue = CandidateQueue::default();
        queue.enqueue_outage(Some(build_finding(STAYS_UP.id)), Vec::new());
        let candidate = queue.pop().unwrap();
        assert!(queue.has_pending_outage());
        queue.finish_triage(&candidate);
        assert!(!queue.has_pending_outage());
    }

    #[test]
    fn finding_is_ignored_after_max_failed_reproductions() {
        let (queue, finding) = (CandidateQueue::default(), build_finding("tools/result"));
        for _ in 0..MAX_REPRODUCTION_ATTEMPTS {
            enqueue_case(&queue, &finding, 0);
            let candidate = queue.pop().unwrap();
            queue.record_failed_reproduction(&finding);
            queue.finish_triage(&candidate);
        }
        enqueue_case(&queue, &finding, 0);
        assert!(queue.pop().is_none());
    }

    #[test]
    fn mark_resolved_does_not_apply_to_crashes() {
        let queue = CandidateQueue::default();
        for (check, expected) in [("tools/result", false), (STAYS_UP.id, true)] {
            queue.mark_resolved(&build_finding(check));
            enqueue_case(&queue, &build_finding(check), 0);
            assert_eq!(queue.pop().is_some(), expected, "{check}");
        }
    }

    #[test]
    fn late_response_drops_only_the_pending_candidate() {
        let (queue, finding) = (CandidateQueue::default(), build_finding("tools/result"));
        queue.record_late_response(&finding);
        enqueue_case(&queue, &finding, 0);
        assert_eq!(queue.get_drop_reason(&finding), None);
        queue.record_late_response(&finding);
        assert!(queue.get_drop_reason(&finding).is_some());
        queue.finish_triage(&queue.pop().unwrap());
        assert_eq!(queue.get_drop_reason(&finding), None);
    }

    #[test]
    fn harness_error_is_not_queued() {
        let queue = CandidateQueue::default();
        let finding = FindingKey {
            status: Status::Error,
            ..build_finding("tools/result")
        };
        enqueue_case(&queue, &finding, 0);
        assert!(queue.pop().is_none());
    }
}
