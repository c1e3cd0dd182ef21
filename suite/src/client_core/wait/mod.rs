//! Decides how long to wait for a server. The current time is always a parameter.
//!
//! A sentinel is a request that any live server answers immediately. Its response shows that the
//! server has read all earlier input.

mod latency;
mod reply;
mod tool_history;

use std::time::{Duration, Instant};

pub(crate) use self::latency::LatencyTracker;
pub(crate) use self::reply::DeadlineAction;
pub use self::tool_history::{Responsiveness, ToolHistory};

use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revision, method};
use crate::tracking::{Outcome, TrackedMessage};

/// How long to wait for an optional response after a later request has been answered.
pub const GRACE_PERIOD: Duration = Duration::from_millis(60);
/// How long to wait for a response before sending a sentinel request.
const LIVENESS_PROBE_DELAY: Duration = Duration::from_millis(300);
/// How long the exit event of a launched server may lag behind a closed socket.
pub(crate) const EXIT_EVENT_TIMEOUT: Duration = Duration::from_millis(300);
/// How long a stream may stay open after its reply.
const STREAM_CLOSE_TIMEOUT: Duration = Duration::from_millis(1500);

/// The waiting rules for one connection. Each `timeout` parameter is the value of `--timeout`.
#[derive(Debug, Default)]
pub(crate) struct WaitPolicy {
    latency: LatencyTracker,
    tool_history: ToolHistory,
    /// Replaces `timeout` until the first response. `None` if the server is already running.
    startup_timeout: Option<Duration>,
    has_responded: bool,
    last_progress: Option<Instant>,
    /// The time of the last response to a call that had later calls queued behind it.
    queue_advanced_at: Option<Instant>,
}

impl WaitPolicy {
    /// `startup_timeout` applies until the first response, to a server that is still starting.
    pub(crate) fn new(
        latency: LatencyTracker,
        tool_history: ToolHistory,
        startup_timeout: Option<Duration>,
    ) -> Self {
        Self {
            latency,
            tool_history,
            startup_timeout,
            ..Self::default()
        }
    }

    /// Replaces the observations that this connection shares with other connections.
    pub(crate) fn set_history(&mut self, latency: LatencyTracker, tool_history: ToolHistory) {
        (self.latency, self.tool_history) = (latency, tool_history);
    }

    /// Whether the server has sent any response on this connection.
    pub(crate) fn has_responded(&self) -> bool {
        self.has_responded
    }

    /// Records a response or a progress notification. Other messages affect no timeout.
    pub(crate) fn record_server_message(&mut self, tracked: &TrackedMessage, received_at: Instant) {
        self.has_responded |= tracked.kind() == Kind::Response;
        if matches!(tracked.kind(), Kind::Request | Kind::Notification)
            && tracked.message.method() == "notifications/progress"
        {
            self.last_progress = Some(received_at);
        }
    }

    /// Excludes the time until `resume_at` from the timeout, since the server requested the delay.
    pub(crate) fn record_retry_delay(&mut self, resume_at: Instant) {
        self.last_progress = Some(resume_at);
    }

    /// Records the outcome of an awaited call. `has_queued_call` is whether a later call is
    /// still pending.
    pub(crate) fn record_outcome(
        &mut self,
        outcome: &Outcome,
        has_queued_call: bool,
        now: Instant,
    ) {
        self.latency.record_outcome(outcome);
        if outcome.reply().is_some() && has_queued_call {
            self.queue_advanced_at = Some(now);
        }
    }

    /// Returns the first sentinel method that is not known to time out.
    pub(crate) fn select_sentinel_method(&self, revision: Revision) -> &'static str {
        let default_method = method::probe_method(revision);
        [default_method, "tools/list"]
            .into_iter()
            .find(|method| !self.latency.always_times_out(method))
            .unwrap_or(default_method)
    }

    /// Returns the deadline for the response to a sentinel that is sent at `now`.
    pub(crate) fn get_sentinel_deadline(&self, now: Instant, timeout: Duration) -> Instant {
        let timeout = self.get_response_timeout(timeout);
        now + match self.has_responded {
            true => self.latency.get_sentinel_timeout(timeout),
            false => timeout,
        }
    }

    /// Records that a running server did not answer a sentinel, which shortens later waits for one.
    pub(crate) fn record_hang(&self) {
        self.latency.record_hang();
    }

    /// Returns the end of the grace period after a sentinel was answered at `now`.
    pub(crate) fn get_grace_deadline(now: Instant, sentinel_latency: Duration) -> Instant {
        now + GRACE_PERIOD + (2 * sentinel_latency).min(LIVENESS_PROBE_DELAY)
    }

    /// Returns the deadline for error responses to invalid input, for which `GRACE_PERIOD` is too
    /// short under load. Returns `None` after [`Self::record_ignored_input`].
    pub(crate) fn get_rejection_deadline(
        &self,
        now: Instant,
        timeout: Duration,
    ) -> Option<Instant> {
        Some(now + self.latency.get_rejection_timeout()?.min(timeout))
    }

    /// Records that a running server missed the rejection deadline.
    pub(crate) fn record_ignored_input(&self) {
        self.latency.record_ignored_input();
    }

    /// Returns the deadline for closing the streams that have delivered their reply. Returns `None`
    /// after [`Self::record_unclosed_stream`].
    pub(crate) fn get_stream_close_deadline(&self, now: Instant) -> Option<Instant> {
        (!self.latency.leaves_streams_open()).then(|| now + STREAM_CLOSE_TIMEOUT)
    }

    /// Records that the server missed the deadline for closing a stream.
    pub(crate) fn record_unclosed_stream(&self) {
        self.latency.record_unclosed_stream();
    }

    fn get_response_timeout(&self, timeout: Duration) -> Duration {
        self.startup_timeout
            .filter(|_| !self.has_responded)
            .unwrap_or(timeout)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::client_core::test_support::{
        TIMEOUT, at_ms, build_call, build_message, build_outcome,
    };
    use crate::protocol::{Role, jsonrpc};

    fn record_response(policy: &mut WaitPolicy) {
        let response = jsonrpc::build_result(&json!(1), json!({}));
        policy.record_server_message(&build_message(Role::Server, response, 0), at_ms(0));
    }

    #[test]
    fn startup_timeout_applies_until_first_response() {
        let mut policy = WaitPolicy {
            startup_timeout: Some(Duration::from_secs(60)),
            ..WaitPolicy::default()
        };
        policy.record_hang();
        assert_eq!(
            policy.get_sentinel_deadline(at_ms(0), TIMEOUT),
            at_ms(60_000)
        );
        assert_eq!(
            policy.start_reply_wait(at_ms(0), TIMEOUT).deadline(),
            at_ms(60_000)
        );
        record_response(&mut policy);
        assert_eq!(
            policy.start_reply_wait(at_ms(0), TIMEOUT).deadline(),
            at_ms(10_000)
        );
    }

    #[test]
    fn hang_shortens_sentinel_timeout_unless_timeouts_are_fixed() {
        let mut policy = WaitPolicy::default();
        record_response(&mut policy);
        assert_eq!(
            policy.get_sentinel_deadline(at_ms(0), TIMEOUT),
            at_ms(10_000)
        );
        policy.record_hang();
        assert_eq!(policy.get_sentinel_deadline(at_ms(0), TIMEOUT), at_ms(2000));
        policy.latency.disable_adaptive_timeouts();
        assert_eq!(
            policy.get_sentinel_deadline(at_ms(0), TIMEOUT),
            at_ms(10_000)
        );
    }

    #[test]
    fn sentinel_avoids_method_that_always_times_out() {
        let mut policy = WaitPolicy::default();
        for (timed_out, expected) in [("ping", "tools/list"), ("tools/list", "ping")] {
            policy.record_outcome(
                &build_outcome(&build_call(timed_out), None),
                false,
                at_ms(0),
            );
            assert_eq!(policy.select_sentinel_method(Revision::Nov2025), expected);
        }
    }

    #[test]
    fn grace_period_grows_with_sentinel_latency_up_to_limit() {
        for (latency_ms, expected_ms) in [(0, 60), (20, 100), (5000, 360)] {
            let latency = Duration::from_millis(latency_ms);
            assert_eq!(
                WaitPolicy::get_grace_deadline(at_ms(0), latency),
                at_ms(expected_ms)
            );
        }
    }

    #[test]
    fn rejection_is_awaited_until_server_ignores_input() {
        let policy = WaitPolicy::default();
        assert_eq!(
            policy.get_rejection_deadline(at_ms(0), TIMEOUT),
            Some(at_ms(1000))
        );
        let short_timeout = Duration::from_millis(200);
        assert_eq!(
            policy.get_rejection_deadline(at_ms(0), short_timeout),
            Some(at_ms(200))
        );
        policy.record_ignored_input();
        assert_eq!(policy.get_rejection_deadline(at_ms(0), TIMEOUT), None);
    }

    #[test]
    fn unclosed_stream_disables_wait_on_all_connections() {
        let first = WaitPolicy::default();
        let second = WaitPolicy::new(first.latency.clone(), ToolHistory::default(), None);
        assert_eq!(
            second.get_stream_close_deadline(at_ms(0)),
            Some(at_ms(1500))
        );
        first.record_unclosed_stream();
        assert_eq!(second.get_stream_close_deadline(at_ms(0)), None);
    }
}
