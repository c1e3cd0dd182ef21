//! Case scheduling and the run deadline.

use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::Options;
use crate::generate::cases::{CaseId, CaseKind};
use crate::model::Shard;
use crate::transport::process::wait_for_interrupt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Budget {
    /// A case count. The same seed then produces the same messages, regardless of the target's
    /// speed.
    Cases(u64),
    Time(Duration),
}

/// The end of a run's time budget.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Deadline {
    expires_at: Option<Instant>,
}

/// The case kinds that a worker runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CaseFilter {
    All,
    Pipelined,
    /// All kinds except pipelined cases, which another worker sends concurrently.
    Sequential,
}

/// The order of one worker's cases. Each round has one batch of every case kind, and is longer than
/// the previous round.
pub(super) struct Schedule {
    seed: u64,
    shard: Option<Shard>,
    deadline: Deadline,
    filter: CaseFilter,
    started_at: Instant,
    /// `None` when the budget is time.
    remaining_cases: Option<u64>,
    batch_index: usize,
    batch_case_count: u64,
    /// The next case number, per case kind.
    next_numbers: [u64; CaseKind::ALL.len()],
    elapsed_by_kind: [Duration; CaseKind::ALL.len()],
    batch_elapsed: Duration,
    resumed_at: Instant,
}

const INITIAL_PIPELINED_QUOTA: u64 = 256;
const MAX_PIPELINED_QUOTA: u64 = 1 << 16;
/// The time for each slow case kind in the first round, when there is no elapsed time to take a
/// percentage of.
const FIRST_ROUND_BATCH_DURATION: Duration = Duration::from_millis(600);
const MAX_BATCH_DURATION: Duration = Duration::from_secs(4);

impl Deadline {
    pub(crate) fn start(budget: Budget) -> Self {
        let expires_at = match budget {
            Budget::Time(duration) => Instant::now().checked_add(duration),
            Budget::Cases(_) => None,
        };
        Self { expires_at }
    }

    pub(crate) fn is_interrupted(self) -> bool {
        wait_for_interrupt().now_or_never().is_some()
    }

    pub(crate) fn is_expired(self) -> bool {
        self.expires_at
            .is_some_and(|expires_at| Instant::now() >= expires_at)
            || self.is_interrupted()
    }

    /// The time limit for shrinking one finding: shorter after the deadline, and zero after Ctrl-C.
    pub(crate) fn shrink_time_limit(self) -> Duration {
        match (self.is_interrupted(), self.is_expired()) {
            (true, _) => Duration::ZERO,
            (false, true) => Duration::from_secs(4),
            (false, false) => Duration::from_secs(12),
        }
    }
}

impl Schedule {
    pub(super) fn new(
        options: &Options,
        deadline: Deadline,
        filter: CaseFilter,
        cases: Option<u64>,
    ) -> Self {
        Self {
            seed: options.seed,
            shard: options.selection.shard,
            deadline,
            filter,
            started_at: Instant::now(),
            remaining_cases: cases,
            batch_index: 0,
            batch_case_count: 0,
            next_numbers: Default::default(),
            elapsed_by_kind: Default::default(),
            batch_elapsed: Duration::ZERO,
            resumed_at: Instant::now(),
        }
    }

    pub(super) fn current_kind(&self) -> CaseKind {
        self.case_kinds()[self.batch_index % self.case_kinds().len()]
    }

    pub(super) fn filter(&self) -> CaseFilter {
        self.filter
    }

    pub(super) fn is_done(&self) -> bool {
        self.remaining_cases == Some(0) || self.deadline.is_expired()
    }

    pub(super) fn deadline(&self) -> Deadline {
        self.deadline
    }

    /// Restarts the timer, so that time spent on other revisions and on shrinking is excluded.
    pub(super) fn resume_timer(&mut self) {
        self.resumed_at = Instant::now();
    }

    /// Returns the next case of the current batch.
    pub(super) fn next_case(&mut self) -> Option<CaseId> {
        self.accumulate_elapsed_time();
        while !self.is_done() && self.has_batch_capacity() {
            let kind = self.current_kind();
            let number = self.next_numbers[kind as usize];
            self.next_numbers[kind as usize] += 1;
            self.batch_case_count += 1;
            self.remaining_cases = self.remaining_cases.map(|remaining| remaining - 1);
            if self.shard.is_none_or(|shard| shard.owns(number as usize)) {
                return Some(CaseId {
                    seed: self.seed,
                    kind,
                    number,
                });
            }
        }
        None
    }

    /// Advances to the next batch, and returns whether that completes a round.
    pub(super) fn advance_batch(&mut self) -> bool {
        self.accumulate_elapsed_time();
        (self.batch_index, self.batch_case_count, self.batch_elapsed) =
            (self.batch_index + 1, 0, Duration::ZERO);
        self.batch_index.is_multiple_of(self.case_kinds().len())
    }

    fn case_kinds(&self) -> &'static [CaseKind] {
        match self.filter {
            CaseFilter::All => &CaseKind::ALL,
            CaseFilter::Pipelined => &[CaseKind::Pipelined],
            CaseFilter::Sequential => &[
                CaseKind::Stateful,
                CaseKind::Cancellation,
                CaseKind::Handshake,
            ],
        }
    }

    fn accumulate_elapsed_time(&mut self) {
        let now = Instant::now();
        let elapsed = now - std::mem::replace(&mut self.resumed_at, now);
        self.elapsed_by_kind[self.current_kind() as usize] += elapsed;
        self.batch_elapsed += elapsed;
    }

    /// Limits slow case kinds to `quota` cases under `Budget::Cases`, or to `percent` of
    /// the elapsed time under `Budget::Time`.
    fn has_batch_capacity(&self) -> bool {
        let round = self.batch_index / self.case_kinds().len();
        let pipelined_quota =
            (INITIAL_PIPELINED_QUOTA << (2 * round.min(8))).min(MAX_PIPELINED_QUOTA);
        let (quota, percent) = match self.current_kind() {
            CaseKind::Pipelined => (pipelined_quota, 100),
            CaseKind::Stateful => (12 + pipelined_quota / 4096, 8),
            CaseKind::Cancellation => (4, 5),
            CaseKind::Handshake => (1, 5),
        };
        let time_limit = match self.filter {
            CaseFilter::Sequential => 2 * self.started_at.elapsed() * percent / 100,
            CaseFilter::All | CaseFilter::Pipelined => {
                self.elapsed_by_kind[CaseKind::Pipelined as usize] * percent / 100
            }
        };
        match self.remaining_cases {
            Some(_) => self.batch_case_count < quota,
            None if self.batch_elapsed > MAX_BATCH_DURATION => false,
            None if self.current_kind() == CaseKind::Pipelined => {
                self.filter == CaseFilter::Pipelined || self.batch_case_count < quota
            }
            None if round == 0 => {
                self.batch_case_count < quota && self.batch_elapsed < FIRST_ROUND_BATCH_DURATION
            }
            None => self.elapsed_by_kind[self.current_kind() as usize] < time_limit,
        }
    }
}
