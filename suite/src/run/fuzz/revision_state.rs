//! The fuzzing state of one revision.

use std::time::Duration;

use super::adaptive_timeout::AdaptiveTimeout;
use super::candidate_queue::{CandidateFailure, CandidateQueue};
use super::suppression_list::SuppressionList;
use crate::engine::triage::{TriageOutcome, log_outcome};
use crate::generate::cases::{CaseGenerator, CaseId, CaseKind};
use crate::judge::rules::server::is_fatal;
use crate::protocol::Revision;

/// Shared by the revision's workers and triage, which run on one thread.
pub(super) struct RevisionState {
    pub revision: Revision,
    pub cases: CaseGenerator,
    pub candidates: CandidateQueue,
    pub timeouts: AdaptiveTimeout,
    pub suppressions: SuppressionList,
}

impl RevisionState {
    pub(super) fn new(
        revision: Revision,
        cases: CaseGenerator,
        stall_timeout: Duration,
        max_timeout: Duration,
    ) -> Self {
        Self {
            revision,
            cases,
            candidates: CandidateQueue::default(),
            timeouts: AdaptiveTimeout::new(stall_timeout, max_timeout),
            suppressions: SuppressionList::default(),
        }
    }

    /// Whether the triage of other candidates or a late response has made `candidate` redundant.
    /// Logs the reason if so.
    pub(super) fn is_redundant(&self, candidate: &CandidateFailure) -> bool {
        let Some(finding) = candidate.finding.as_ref().filter(|_| !candidate.is_outage) else {
            return false;
        };
        let reason = self.candidates.get_drop_reason(finding).or_else(|| {
            let mut isolated_cases = candidate.sequences.iter().take(1).flatten();
            (is_fatal(finding) && isolated_cases.any(|&id| self.is_suppressed_case(id)))
                .then_some("its input matches a suppressed signature")
        });
        reason
            .inspect(|reason| log_outcome(finding.check, TriageOutcome::Dropped, reason))
            .is_some()
    }

    pub(super) fn is_suppressed_case(&self, id: CaseId) -> bool {
        id.kind == CaseKind::Pipelined
            && self
                .suppressions
                .matches(&self.cases.build_pipelined_steps(id))
    }
}
