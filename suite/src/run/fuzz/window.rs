//! Adaptive limit on in-flight calls: enough to saturate a server without overloading it.

use std::time::{Duration, Instant};

use crate::protocol::Transport;

/// Calls that a later call has overtaken have a separate limit, so that a slow tool or a lost
/// request does not block the rest.
pub(super) struct ConcurrencyWindow {
    max_size: usize,
    in_flight_limit: usize,
    overtaken_limit: usize,
    /// The number of responses since the given instant.
    throughput: (usize, Instant),
    /// The lowest latency above `SLOW_THRESHOLD`: that of a slow tool without queueing.
    min_slow_latency: Duration,
}

/// The in-flight calls amount to about this much server time.
const TARGET_BACKLOG: Duration = Duration::from_millis(200);
const SLOW_THRESHOLD: Duration = Duration::from_secs(1);
const MIN_IN_FLIGHT_LIMIT: usize = 4;
const MIN_OVERTAKEN_LIMIT: usize = 8;

impl ConcurrencyWindow {
    pub(super) fn new(transport: Transport) -> Self {
        Self {
            max_size: match transport {
                Transport::Stdio => 1024,
                Transport::Http | Transport::Sse => 32,
            },
            in_flight_limit: MIN_IN_FLIGHT_LIMIT,
            overtaken_limit: MIN_OVERTAKEN_LIMIT,
            throughput: (0, Instant::now()),
            min_slow_latency: Duration::MAX,
        }
    }

    pub(super) fn has_capacity(&self, in_flight_count: usize, overtaken_count: usize) -> bool {
        in_flight_count < self.in_flight_limit
            && overtaken_count < self.overtaken_limit
            && in_flight_count + overtaken_count < self.max_size
    }

    pub(super) fn record_response(&mut self, now: Instant) {
        self.throughput.0 += 1;
        let (response_count, since) = self.throughput;
        self.in_flight_limit = self.in_flight_limit.max(response_count).min(self.max_size);
        if now - since > TARGET_BACKLOG {
            self.in_flight_limit = response_count.clamp(
                MIN_IN_FLIGHT_LIMIT.max(self.in_flight_limit / 2),
                self.max_size,
            );
            self.throughput = (0, now);
        }
    }

    /// Raises the limit for overtaken calls as long as more concurrency does not increase their
    /// latency.
    pub(super) fn record_overtaken_response(&mut self, latency: Duration, overtaken_count: usize) {
        if latency > SLOW_THRESHOLD {
            self.min_slow_latency = self.min_slow_latency.min(latency);
        }
        if latency
            > self
                .min_slow_latency
                .saturating_add(self.min_slow_latency / 2)
        {
            self.overtaken_limit = MIN_OVERTAKEN_LIMIT.max(self.overtaken_limit - 2);
        } else if overtaken_count >= self.overtaken_limit {
            self.overtaken_limit += 2;
        }
    }

    /// Raises the limit, since a dropped request puts no load on the server.
    pub(super) fn record_lost_request(&mut self) {
        self.overtaken_limit = self.max_size.min(self.overtaken_limit + 4);
    }
}
