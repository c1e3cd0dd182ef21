//! The deadline for one reply: when a sentinel shortens it, and when it is extended.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::latency::{build_call_key, may_reach_handler};
use super::tool_history::get_tool_name;
use super::{LIVENESS_PROBE_DELAY, Responsiveness, WaitPolicy};
use crate::tracking::TrackedMessage;

/// A call that reports progress, or whose tool may be slow, gets up to this many timeouts in all.
const MAX_TIMEOUT_MULTIPLIER: u32 = 6;

/// The state of the wait for one reply.
#[derive(Debug)]
pub(crate) struct ReplyWait {
    started_at: Instant,
    /// The startup timeout if the server had not responded by `started_at`, otherwise `timeout`.
    response_timeout: Duration,
    timeout: Duration,
    deadline: Instant,
    is_server_alive: bool,
}

/// What to do when the deadline of a [`ReplyWait`] passes without a reply.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum DeadlineAction<'a> {
    /// Wait until the new [`ReplyWait::deadline`].
    Renew(RenewalCause),
    /// Leave the call without a verdict: a renewal would exceed the limit on the total time.
    Abandon(RenewalCause),
    /// Send a sentinel and wait longer. If only the sentinel is answered, leave the call without a
    /// verdict.
    WaitForSlowTool {
        /// The name of the called tool.
        tool: &'a str,
        /// The total time to wait, from [`ReplyWait::started_at`].
        limit: Duration,
    },
    /// Record a timeout.
    TimeOut,
}

/// Why a missing reply is not yet a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RenewalCause {
    /// The server reported progress or requested a retry delay.
    Progress,
    /// The server answered an earlier call, behind which this one may be queued.
    QueueAdvanced,
    /// The rate limiter delayed a request.
    RateLimit,
}

impl ReplyWait {
    /// The time at which the wait began.
    pub(crate) fn started_at(&self) -> Instant {
        self.started_at
    }

    /// The time at which to call [`WaitPolicy::handle_deadline`].
    pub(crate) fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Whether the server has answered a sentinel during this wait.
    pub(crate) fn is_server_alive(&self) -> bool {
        self.is_server_alive
    }

    /// Returns the time at which to call [`WaitPolicy::get_remaining_timeout`].
    pub(crate) fn get_probe_time(&self) -> Instant {
        self.started_at + LIVENESS_PROBE_DELAY.min(self.response_timeout / 3)
    }

    /// Limits the deadline to `remaining_timeout` after `now`, the end of the wait for a sentinel.
    pub(crate) fn record_sentinel(
        &mut self,
        is_answered: bool,
        remaining_timeout: Duration,
        now: Instant,
    ) {
        self.is_server_alive = is_answered;
        self.deadline = self.deadline.min(now + remaining_timeout);
    }
}

impl WaitPolicy {
    /// Starts the wait for a reply at `now`.
    pub(crate) fn start_reply_wait(&self, now: Instant, timeout: Duration) -> ReplyWait {
        let response_timeout = self.get_response_timeout(timeout);
        ReplyWait {
            started_at: now,
            response_timeout,
            timeout,
            deadline: now + response_timeout,
            is_server_alive: false,
        }
    }

    /// Returns how long to wait for `call` after a sentinel is answered. Returns `None` if the full
    /// timeout applies and no sentinel is to be sent.
    pub(crate) fn get_remaining_timeout(
        &self,
        call: &TrackedMessage,
        rate_limited_until: Option<Instant>,
    ) -> Option<Duration> {
        self.latency
            .get_remaining_timeout(call)
            .filter(|_| self.has_responded && rate_limited_until.is_none())
    }

    /// Decides what follows when `calls` have no reply at the deadline of `wait`.
    pub(crate) fn handle_deadline<'a>(
        &self,
        wait: &mut ReplyWait,
        calls: &'a [Arc<TrackedMessage>],
        rate_limited_until: Option<Instant>,
    ) -> DeadlineAction<'a> {
        let Some((deadline, cause)) = self.find_renewal(wait, rate_limited_until) else {
            let limit = MAX_TIMEOUT_MULTIPLIER * wait.timeout;
            return match calls.iter().find_map(|call| self.get_slow_tool(call)) {
                Some(tool) => DeadlineAction::WaitForSlowTool { tool, limit },
                None => DeadlineAction::TimeOut,
            };
        };
        if deadline >= wait.started_at + MAX_TIMEOUT_MULTIPLIER * wait.response_timeout {
            return DeadlineAction::Abandon(cause);
        }
        wait.deadline = deadline;
        DeadlineAction::Renew(cause)
    }

    /// Returns a deadline later than that of `wait`, if any activity justifies one.
    fn find_renewal(
        &self,
        wait: &ReplyWait,
        rate_limited_until: Option<Instant>,
    ) -> Option<(Instant, RenewalCause)> {
        // Queueing cannot explain the delay once a later request has been answered.
        let queue_advanced_at = self.queue_advanced_at.filter(|_| !wait.is_server_alive);
        let (instant, cause) = (self.last_progress.zip(Some(RenewalCause::Progress)))
            .max(queue_advanced_at.zip(Some(RenewalCause::QueueAdvanced)))
            .filter(|(instant, _)| *instant > wait.started_at)
            .max(rate_limited_until.zip(Some(RenewalCause::RateLimit)))?;
        let deadline = instant + wait.response_timeout;
        (deadline > wait.deadline).then_some((deadline, cause))
    }

    /// Returns the tool that `call` runs, unless a missing reply is already known to be a failure.
    fn get_slow_tool<'a>(&self, call: &'a TrackedMessage) -> Option<&'a str> {
        get_tool_name(call).filter(|tool| {
            may_reach_handler(call)
                && self.tool_history.get(tool) != Some(Responsiveness::Prompt)
                && !self.latency.always_times_out(&build_call_key(call))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::DeadlineAction::{Abandon, Renew, TimeOut, WaitForSlowTool};
    use super::RenewalCause::{Progress, QueueAdvanced, RateLimit};
    use super::*;
    use crate::client_core::test_support::{
        TIMEOUT, at_ms, build_call, build_message, build_outcome, build_tool_call,
    };
    use crate::protocol::{Role, jsonrpc};
    use crate::tracking::Defect;

    fn start_wait() -> (WaitPolicy, ReplyWait) {
        let policy = WaitPolicy {
            has_responded: true,
            ..WaitPolicy::default()
        };
        let wait = policy.start_reply_wait(at_ms(0), TIMEOUT);
        (policy, wait)
    }

    fn record_notification(policy: &mut WaitPolicy, method: &str, received_at_ms: u64) {
        let notification = jsonrpc::build_notification(method, json!({}));
        let tracked = build_message(Role::Server, notification, received_at_ms);
        policy.record_server_message(&tracked, at_ms(received_at_ms));
    }

    #[test]
    fn probe_time_is_at_most_one_third_of_timeout() {
        let (policy, wait) = start_wait();
        assert_eq!(wait.get_probe_time(), at_ms(300));
        let short_wait = policy.start_reply_wait(at_ms(0), Duration::from_millis(600));
        assert_eq!(short_wait.get_probe_time(), at_ms(200));
    }

    #[test]
    fn sentinel_shortens_deadline_and_never_extends_it() {
        for (answered_at_ms, expected_ms) in [(400, 2400), (9000, 10_000)] {
            let (_, mut wait) = start_wait();
            wait.record_sentinel(true, Duration::from_secs(2), at_ms(answered_at_ms));
            assert_eq!(wait.deadline(), at_ms(expected_ms));
        }
    }

    #[test]
    fn no_sentinel_is_sent_before_first_response_or_under_rate_limit() {
        let ((policy, _), ping) = (start_wait(), build_call("ping"));
        assert!(policy.get_remaining_timeout(&ping, None).is_some());
        assert_eq!(policy.get_remaining_timeout(&ping, Some(at_ms(1))), None);
        assert_eq!(
            WaitPolicy::default().get_remaining_timeout(&ping, None),
            None
        );
    }

    #[test]
    fn progress_renews_deadline_once() {
        let (mut policy, mut wait) = start_wait();
        record_notification(&mut policy, "notifications/progress", 4000);
        assert_eq!(
            policy.handle_deadline(&mut wait, &[], None),
            Renew(Progress)
        );
        assert_eq!(wait.deadline(), at_ms(14_000));
        assert_eq!(policy.handle_deadline(&mut wait, &[], None), TimeOut);
    }

    #[test]
    fn earlier_progress_and_log_messages_do_not_renew_deadline() {
        let (mut policy, mut wait) = start_wait();
        wait.record_sentinel(true, Duration::from_secs(1), at_ms(300));
        record_notification(&mut policy, "notifications/progress", 0);
        record_notification(&mut policy, "notifications/message", 500);
        assert_eq!(policy.handle_deadline(&mut wait, &[], None), TimeOut);
    }

    #[test]
    fn renewal_stops_at_six_timeouts() {
        let (mut policy, mut wait) = start_wait();
        record_notification(&mut policy, "notifications/progress", 49_999);
        assert_eq!(
            policy.handle_deadline(&mut wait, &[], None),
            Renew(Progress)
        );
        record_notification(&mut policy, "notifications/progress", 50_000);
        assert_eq!(
            policy.handle_deadline(&mut wait, &[], None),
            Abandon(Progress)
        );
    }

    #[test]
    fn retry_delay_is_excluded_from_timeout() {
        let (mut policy, mut wait) = start_wait();
        policy.record_retry_delay(at_ms(12_000));
        assert_eq!(
            policy.handle_deadline(&mut wait, &[], None),
            Renew(Progress)
        );
        assert_eq!(wait.deadline(), at_ms(22_000));
    }

    #[test]
    fn queue_renews_deadline_unless_sentinel_was_answered() {
        let cases = [
            (true, false, Renew(QueueAdvanced)),
            (true, true, TimeOut),
            (false, false, TimeOut),
        ];
        for (has_queued_call, is_answered, expected) in cases {
            let (mut policy, mut wait) = start_wait();
            let earlier_outcome = build_outcome(&build_call("ping"), Some(3000));
            policy.record_outcome(&earlier_outcome, has_queued_call, at_ms(3000));
            wait.record_sentinel(is_answered, TIMEOUT, at_ms(3000));
            assert_eq!(policy.handle_deadline(&mut wait, &[], None), expected);
        }
    }

    #[test]
    fn rate_limit_renews_deadline() {
        let (policy, mut wait) = start_wait();
        let action = policy.handle_deadline(&mut wait, &[], Some(at_ms(7000)));
        assert_eq!((action, wait.deadline()), (Renew(RateLimit), at_ms(17_000)));
    }

    #[test]
    fn tool_gets_extended_timeout_until_it_has_replied_promptly() {
        let (policy, mut wait) = start_wait();
        let calls = [build_tool_call("export", Vec::new())];
        let expected = WaitForSlowTool {
            tool: "export",
            limit: 6 * TIMEOUT,
        };
        assert_eq!(policy.handle_deadline(&mut wait, &calls, None), expected);
        policy.tool_history.record("export", Responsiveness::Prompt);
        assert_eq!(policy.handle_deadline(&mut wait, &calls, None), TimeOut);
    }

    #[test]
    fn unknown_or_always_unanswered_tool_gets_no_extended_timeout() {
        let (mut policy, mut wait) = start_wait();
        let unanswered = build_tool_call("export", Vec::new());
        policy.record_outcome(&build_outcome(&unanswered, None), false, at_ms(0));
        let calls = [
            unanswered,
            build_tool_call("missing", vec![Defect::UnknownTool]),
        ];
        assert_eq!(policy.handle_deadline(&mut wait, &calls, None), TimeOut);
    }
}
