//! The most recent cases on a connection, each at a stable position.

use crate::generate::cases::CaseId;

#[derive(Default)]
pub(super) struct CaseHistory {
    cases: Vec<CaseId>,
    evicted_count: usize,
}

const SHORT_CONTEXT_LENGTH: usize = 24;
const LONG_CONTEXT_LENGTH: usize = 2048;

impl CaseHistory {
    pub(super) fn next_position(&self) -> usize {
        self.evicted_count + self.cases.len()
    }

    pub(super) fn last_position(&self) -> usize {
        self.next_position().saturating_sub(1)
    }

    pub(super) fn push(&mut self, id: CaseId) {
        self.cases.push(id);
    }

    pub(super) fn get(&self, position: usize) -> Option<CaseId> {
        let index = position.checked_sub(self.evicted_count)?;
        self.cases.get(index).copied()
    }

    /// Evicts the cases that no sequence for `position` or a later position would include.
    pub(super) fn evict_before(&mut self, position: usize) {
        let excess_count = position.saturating_sub(self.evicted_count + LONG_CONTEXT_LENGTH);
        self.evicted_count += self.cases.drain(..excess_count.min(self.cases.len())).len();
    }

    /// Returns three sequences: the case at `position` alone, with a short context, and with a long
    /// context.
    pub(super) fn build_sequences(&self, position: usize) -> Vec<Vec<CaseId>> {
        let index = position.saturating_sub(self.evicted_count);
        let slice_around = |before: usize, after: usize| {
            let end = (index + after + 1).min(self.cases.len());
            self.cases[index.saturating_sub(before).min(end)..end].to_vec()
        };
        let mut sequences = vec![
            slice_around(0, 0),
            slice_around(SHORT_CONTEXT_LENGTH, SHORT_CONTEXT_LENGTH),
            slice_around(LONG_CONTEXT_LENGTH, LONG_CONTEXT_LENGTH / 2),
        ];
        sequences.dedup();
        sequences
    }
}
