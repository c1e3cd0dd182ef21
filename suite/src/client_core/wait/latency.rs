//! Tracks server latency to shorten timeouts, so that a hang costs the full timeout only once.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use crate::protocol::method;
use crate::tracking::{Answer, Defect, Outcome, TrackedMessage};
use crate::util::sync::lock;

/// What the connections of a run have observed of the server's timing. Clones share their state.
#[derive(Clone, Debug, Default)]
pub(crate) struct LatencyTracker(Arc<Mutex<LatencyState>>);

#[derive(Debug, Default)]
struct LatencyState {
    /// The maximum latency per call key. `None` if every such call has timed out.
    max_latencies: HashMap<String, Option<Duration>>,
    leaves_streams_open: bool,
    has_hung: bool,
    ignores_invalid_input: bool,
    uses_fixed_timeouts: bool,
    unbounded_lists: HashSet<String>,
}

/// Allowance for the delay that system load may add to any response.
const LATENCY_MARGIN: Duration = Duration::from_millis(1000);

/// A tool with a higher latency gets a dedicated connection.
const SLOW_TOOL_THRESHOLD: Duration = Duration::from_millis(150);

impl LatencyTracker {
    /// Whether a valid call of `tool` took longer than `SLOW_TOOL_THRESHOLD`.
    pub(crate) fn is_slow_tool(&self, tool: &str) -> bool {
        self.lock_state()
            .max_latencies
            .get(&format!("tools/call {tool}"))
            > Some(&Some(SLOW_TOOL_THRESHOLD))
    }

    /// Gives a slow response the full timeout, with no sentinel request.
    pub(crate) fn disable_adaptive_timeouts(&self) {
        self.lock_state().uses_fixed_timeouts = true;
    }

    pub(super) fn record_outcome(&self, outcome: &Outcome) {
        let call = &outcome.call;
        match &outcome.answer {
            Answer::Reply(reply) => {
                let latency = Some(Duration::from_micros(
                    reply.event.at.saturating_sub(call.event.at),
                ));
                let mut state = self.lock_state();
                let max_latency = state.max_latencies.entry(build_call_key(call)).or_default();
                *max_latency = latency.max(*max_latency);
            }
            Answer::NoResponse if call.requires_response() && outcome.cancellation.is_none() => {
                self.lock_state()
                    .max_latencies
                    .entry(build_call_key(call))
                    .or_default();
            }
            _ => {}
        }
    }

    /// Whether calls with `call_key` have timed out and never received a response.
    pub(super) fn always_times_out(&self, call_key: &str) -> bool {
        self.lock_state().max_latencies.get(call_key) == Some(&None)
    }

    /// Returns how much longer to wait for `call` once a later request has been answered. Returns
    /// `None` if the full timeout applies, as when the call may run application code.
    pub(super) fn get_remaining_timeout(&self, call: &TrackedMessage) -> Option<Duration> {
        let state = self.lock_state();
        match state.max_latencies.get(&build_call_key(call)) {
            _ if state.uses_fixed_timeouts => None,
            Some(None) => Some(LATENCY_MARGIN / 4),
            _ if may_reach_handler(call) && call.subject().is_some() => None,
            Some(Some(max_latency)) => Some(LATENCY_MARGIN + 10 * *max_latency),
            None if may_reach_handler(call)
                && call.message.method() != method::probe_method(call.revision) =>
            {
                None
            }
            None => Some(2 * LATENCY_MARGIN),
        }
    }

    /// Returns the timeout for a sentinel request. It is shorter than `timeout` once the server has
    /// hung.
    pub(super) fn get_sentinel_timeout(&self, timeout: Duration) -> Duration {
        let state = self.lock_state();
        if state.has_hung && !state.uses_fixed_timeouts {
            timeout.min(2 * LATENCY_MARGIN)
        } else {
            timeout
        }
    }

    pub(super) fn record_hang(&self) {
        self.lock_state().has_hung = true;
    }

    /// Returns how long the error response to invalid input may lag behind a later response.
    /// Returns `None` once the server is known to ignore invalid input.
    pub(super) fn get_rejection_timeout(&self) -> Option<Duration> {
        (!self.lock_state().ignores_invalid_input).then_some(LATENCY_MARGIN)
    }

    pub(super) fn record_ignored_input(&self) {
        self.lock_state().ignores_invalid_input = true;
    }

    /// Whether the server leaves streams open after their reply.
    pub(super) fn leaves_streams_open(&self) -> bool {
        self.lock_state().leaves_streams_open
    }

    pub(super) fn record_unclosed_stream(&self) {
        self.lock_state().leaves_streams_open = true;
    }

    /// Whether `list_method` has exceeded the pagination limits, in which case it is not read
    /// again.
    pub(crate) fn is_unbounded_list(&self, list_method: &str) -> bool {
        self.lock_state().unbounded_lists.contains(list_method)
    }

    /// Records that `list_method` has exceeded the pagination limits.
    pub(crate) fn record_unbounded_list(&self, list_method: &str) {
        self.lock_state()
            .unbounded_lists
            .insert(list_method.to_owned());
    }

    fn lock_state(&self) -> MutexGuard<'_, LatencyState> {
        lock(&self.0)
    }
}

/// Whether `call` may reach the server's application code.
pub(super) fn may_reach_handler(call: &TrackedMessage) -> bool {
    !call.defects.iter().any(|defect| {
        matches!(
            defect,
            Defect::UnknownMethod
                | Defect::UnknownTool
                | Defect::UnknownPrompt
                | Defect::MissingMeta(_)
                | Defect::UnsupportedVersion
        )
    })
}

pub(super) fn build_call_key(call: &TrackedMessage) -> String {
    let parts = [
        call.method.map(|method| method.name),
        call.subject(),
        call.defects.first().map(Defect::name),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client_core::test_support::{build_call, build_outcome, build_tool_call};

    fn get_remaining_ms(tracker: &LatencyTracker, call: &TrackedMessage) -> Option<u128> {
        Some(tracker.get_remaining_timeout(call)?.as_millis())
    }

    #[test]
    fn remaining_timeout_follows_maximum_latency() {
        let (tracker, call) = (LatencyTracker::default(), build_call("tools/list"));
        assert_eq!(get_remaining_ms(&tracker, &call), None);
        for (latency_ms, expected_ms) in
            [(None, 250), (Some(50), 1500), (Some(5), 1500), (None, 1500)]
        {
            tracker.record_outcome(&build_outcome(&call, latency_ms));
            assert_eq!(get_remaining_ms(&tracker, &call), Some(expected_ms));
        }
        tracker.disable_adaptive_timeouts();
        assert_eq!(get_remaining_ms(&tracker, &call), None);
    }

    #[test]
    fn only_calls_that_reach_no_handler_get_short_timeout() {
        let tracker = LatencyTracker::default();
        let valid = build_tool_call("export", Vec::new());
        tracker.record_outcome(&build_outcome(&valid, Some(1)));
        assert_eq!(get_remaining_ms(&tracker, &valid), None);
        for call in [
            build_tool_call("missing", vec![Defect::UnknownTool]),
            build_call("ping"),
        ] {
            assert_eq!(get_remaining_ms(&tracker, &call), Some(2000));
        }
    }

    #[test]
    fn tool_is_slow_above_threshold() {
        let (tracker, call) = (
            LatencyTracker::default(),
            build_tool_call("export", Vec::new()),
        );
        for (latency_ms, expected) in [(None, false), (Some(150), false), (Some(151), true)] {
            tracker.record_outcome(&build_outcome(&call, latency_ms));
            assert_eq!(tracker.is_slow_tool("export"), expected);
        }
    }
}
