//! The timeouts of the search and of triage, adapted to the server's observed latency.

use std::cell::Cell;
use std::time::Duration;

pub(super) struct AdaptiveTimeout {
    /// The upper bound of both timeouts: the value of `--timeout`.
    max_timeout: Duration,
    /// How long a response may be outstanding before it becomes a candidate failure.
    stall_timeout: Cell<Duration>,
    false_stall_count: Cell<u32>,
}

const INITIAL_REPLAY_TIMEOUT: Duration = Duration::from_millis(700);

impl AdaptiveTimeout {
    pub(super) fn new(stall_timeout: Duration, max_timeout: Duration) -> Self {
        Self {
            max_timeout,
            stall_timeout: stall_timeout.min(max_timeout).into(),
            false_stall_count: Cell::default(),
        }
    }

    pub(super) fn stall_timeout(&self) -> Duration {
        self.stall_timeout.get()
    }

    /// The response timeout for replays during triage. Confirmation uses the full timeout.
    pub(super) fn replay_timeout(&self) -> Duration {
        (INITIAL_REPLAY_TIMEOUT * 3_u32.pow(self.false_stall_count.get().min(4)))
            .min(self.max_timeout)
    }

    /// Lowers the stall timeout for a server that is known to drop requests, unless a stall was a
    /// false positive.
    pub(super) fn reduce_stall_timeout(&self, stall_timeout: Duration) {
        if self.false_stall_count.get() == 0 {
            self.stall_timeout
                .update(|current| current.min(stall_timeout));
        }
    }

    /// Records that an apparent hang was a slow response, and triples both timeouts.
    pub(super) fn increase_stall_timeout(&self) {
        self.false_stall_count.update(|stalls| stalls + 1);
        self.stall_timeout
            .update(|current| (current * 3).min(self.max_timeout));
    }

    /// Raises the stall timeout to 1.5 times `latency`, that of a response considered lost.
    pub(super) fn record_late_response(&self, latency: Duration) {
        self.stall_timeout
            .update(|current| current.max(latency + latency / 2).min(self.max_timeout));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn initial_timeouts_are_capped() {
        let timeouts = AdaptiveTimeout::new(2 * SECOND, SECOND / 2);
        assert_eq!(timeouts.stall_timeout(), SECOND / 2);
        assert_eq!(timeouts.replay_timeout(), SECOND / 2);
    }

    #[test]
    fn false_stall_triples_both_timeouts_up_to_the_maximum() {
        let timeouts = AdaptiveTimeout::new(2 * SECOND, 10 * SECOND);
        timeouts.increase_stall_timeout();
        assert_eq!(timeouts.stall_timeout(), 6 * SECOND);
        assert_eq!(timeouts.replay_timeout(), 3 * INITIAL_REPLAY_TIMEOUT);
        (0..40).for_each(|_| timeouts.increase_stall_timeout());
        assert_eq!(timeouts.stall_timeout(), 10 * SECOND);
        assert_eq!(timeouts.replay_timeout(), 10 * SECOND);
    }

    #[test]
    fn reduction_is_ignored_after_a_false_stall() {
        let timeouts = AdaptiveTimeout::new(10 * SECOND, 10 * SECOND);
        timeouts.reduce_stall_timeout(2 * SECOND);
        assert_eq!(timeouts.stall_timeout(), 2 * SECOND);
        timeouts.increase_stall_timeout();
        timeouts.reduce_stall_timeout(2 * SECOND);
        assert_eq!(timeouts.stall_timeout(), 6 * SECOND);
    }

    #[test]
    fn late_response_only_raises_the_stall_timeout() {
        let timeouts = AdaptiveTimeout::new(2 * SECOND, 10 * SECOND);
        for (latency, expected) in [(1, 2), (4, 6), (2, 6), (9, 10)] {
            timeouts.record_late_response(latency * SECOND);
            assert_eq!(timeouts.stall_timeout(), expected * SECOND);
        }
    }
}
