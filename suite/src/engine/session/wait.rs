//! Waits for a response, or confirms that none will arrive. [`WaitPolicy`] sets every deadline.

use std::time::{Duration, Instant};

use serde_json::Value;
use tracing::debug;

use super::{RequestHandle, Responsiveness, Session};
use crate::client_core::WaitPolicy;
use crate::client_core::wait::{DeadlineAction, EXIT_EVENT_TIMEOUT};
use crate::judge::rules::server::rejection::should_be_answered;
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Role, Transport, json};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::EventKind;

impl Session {
    /// Waits until every call of `handle` has an outcome, and returns the first one.
    pub async fn wait_for_outcome(&mut self, handle: &RequestHandle) -> Option<Outcome> {
        let has_status = self.transport() == Transport::Http;
        if self.transport() == Transport::Sse {
            self.wait_for_head(handle, self.factory.timeout).await;
        }
        let expects_response = |call: &TrackedMessage| {
            call.requires_response() || has_status || call.message.method() == "initialize"
        };
        let is_cancelled = self.has_open_call(|open_call| {
            handle
                .calls
                .iter()
                .any(|call| call.serial == open_call.call.serial)
                && open_call.cancellation.is_some()
        });
        if !is_cancelled && handle.calls.iter().any(|call| expects_response(call)) {
            self.wait_for_reply(handle).await;
        }
        // If a stray response crashes the server, the crash must not be attributed to the next
        // step.
        if self.is_pending(handle) || handle.calls.iter().any(|call| call.is_unmatched_response()) {
            self.confirm_no_response(handle).await;
        }
        let outcomes: Vec<_> = handle
            .calls
            .iter()
            .filter_map(|call| self.tracked_calls.remove(&call.serial)?)
            .collect();
        outcomes.into_iter().next()
    }

    /// Waits for the head of an HTTP response, or the end of an exchange that never got one.
    pub async fn wait_for_head(
        &mut self,
        handle: &RequestHandle,
        timeout: Duration,
    ) -> Option<crate::protocol::http::HttpHead> {
        let (id, deadline) = (handle.exchange?, Instant::now() + timeout);
        loop {
            if let Some(head) = self.inspect(|connection, _| {
                connection
                    .exchanges
                    .get(&id)
                    .map(|exchange| exchange.head().cloned())
            })? {
                return Some(head);
            }
            self.next_event(
                deadline.max(
                    self.link
                        .throttled_until()
                        .map_or(deadline, |delayed_until| delayed_until + timeout),
                ),
            )
            .await?;
        }
    }

    /// The time until which the rate limiter delays a pending request.
    pub fn rate_limited_until(&self) -> Option<Instant> {
        self.link.throttled_until()
    }

    /// Processes events until `condition` holds or `deadline` passes. Returns whether `condition`
    /// holds.
    pub async fn wait_until(
        &mut self,
        deadline: Instant,
        condition: impl Fn(&Self) -> bool,
    ) -> bool {
        while !condition(self) && !self.has_exited && self.next_event(deadline).await.is_some() {}
        condition(self)
    }

    /// Sends a sentinel request and waits for a grace period, so that the server has read and
    /// processed all earlier input.
    pub async fn confirm_no_response(&mut self, handle: &RequestHandle) {
        if self.transport() == Transport::Http {
            return;
        }
        let Some(latency) = self.measure_sentinel_latency().await else {
            return;
        };
        let deadline = WaitPolicy::get_grace_deadline(Instant::now(), latency);
        let has_calls = !handle.calls.is_empty();
        let has_outcome = self
            .wait_until(deadline, |session| has_calls && !session.is_pending(handle))
            .await;
        debug!(connection = self.id.0, sentinel_latency = ?latency, has_outcome, "grace period ended");
        self.wait_for_rejections().await;
        self.record_event(EventKind::Quiet);
    }

    /// Waits longer where a missing response would be a finding, since `GRACE_PERIOD` is too short
    /// under load.
    async fn wait_for_rejections(&mut self) {
        let Some(deadline) = self
            .wait_policy
            .get_rejection_deadline(Instant::now(), self.factory.timeout)
        else {
            return;
        };
        let has_rejected = |session: &Self| !session.has_open_call(should_be_answered);
        if !self.wait_until(deadline, has_rejected).await && !self.has_exited {
            debug!(
                connection = self.id.0,
                "no error response to invalid input; disabling this wait"
            );
            self.wait_policy.record_ignored_input();
        }
    }

    /// Sends a sentinel request, which any live server answers immediately, and returns its
    /// latency.
    pub(super) async fn measure_sentinel_latency(&mut self) -> Option<Duration> {
        let started_at = Instant::now();
        let deadline = self
            .wait_policy
            .get_sentinel_deadline(started_at, self.factory.timeout);
        let sentinel = self.send_sentinel()?;
        if self
            .wait_until(deadline, |session| !session.is_pending(&sentinel))
            .await
        {
            return (!self.is_broken).then(|| started_at.elapsed());
        }
        self.log_wait_end(&sentinel, started_at, "no response to the sentinel");
        if !self.has_exited {
            self.wait_policy.record_hang();
        }
        self.record_timeout(started_at);
        self.is_broken = true;
        None
    }

    /// Records a timeout for all pending requests.
    pub fn record_timeout(&mut self, since: Instant) {
        self.drain_events();
        self.record_event(EventKind::Timeout {
            waited_ms: u64::try_from(since.elapsed().as_millis()).unwrap_or(u64::MAX),
        });
    }

    /// Stops tracking `call` without a verdict.
    pub fn untrack_call(&mut self, call: &TrackedMessage) {
        self.factory.recorder.forget_call(self.id, call.serial);
        if let Some(exchange) = call.exchange {
            self.link.abort(exchange);
        }
    }

    pub fn is_pending(&self, handle: &RequestHandle) -> bool {
        // The judge never tracks a response as an open call, and tracks a limited number of calls
        // without an id.
        let is_call = |call: &TrackedMessage| {
            call.kind() == Kind::Request
                || self.has_open_call(|open_call| open_call.call.serial == call.serial)
        };
        handle
            .calls
            .iter()
            .any(|call| matches!(self.tracked_calls.get(&call.serial), Some(None)) && is_call(call))
    }

    async fn wait_for_reply(&mut self, handle: &RequestHandle) {
        let mut wait = self
            .wait_policy
            .start_reply_wait(Instant::now(), self.factory.timeout);
        let started_at = wait.started_at();
        let expects_response = |session: &Self| {
            handle.calls.iter().any(|call| {
                (call.kind() == Kind::Request || session.transport() == Transport::Http)
                    && matches!(session.tracked_calls.get(&call.serial), Some(None))
            })
        };
        let is_complete =
            |session: &Self| !expects_response(session) || !session.is_pending(handle);
        if self.wait_until(wait.get_probe_time(), is_complete).await {
            self.log_wait_end(handle, started_at, "outcome before the liveness probe");
            return self.wait_for_exit_after_abort(handle).await;
        }
        if let Some(call) = handle.calls.first()
            && let Some(remaining_timeout) = self
                .wait_policy
                .get_remaining_timeout(call, self.rate_limited_until())
            && let Some(sentinel) = self.send_sentinel()
        {
            let is_answered = self
                .wait_until(wait.deadline(), |session| !session.is_pending(&sentinel))
                .await;
            debug!(
                connection = self.id.0,
                is_answered,
                ?remaining_timeout,
                "liveness probe ended"
            );
            wait.record_sentinel(is_answered, remaining_timeout, Instant::now());
        }
        while !self.wait_until(wait.deadline(), is_complete).await && !self.has_exited {
            let action = self.wait_policy.handle_deadline(
                &mut wait,
                &handle.calls,
                self.rate_limited_until(),
            );
            debug!(connection = self.id.0, ?action, "reply deadline passed");
            match action {
                DeadlineAction::Renew(_) => continue,
                DeadlineAction::Abandon(_) => {
                    self.log_wait_end(handle, started_at, "renewal limit reached");
                    let what = format!(
                        "a call was still making progress after {} s; raise --timeout to wait longer",
                        started_at.elapsed().as_secs()
                    );
                    self.record_event(EventKind::Limit { what });
                    return;
                }
                DeadlineAction::WaitForSlowTool { tool, limit } => {
                    if self
                        .wait_for_slow_tool(tool, started_at, limit, is_complete)
                        .await
                    {
                        break;
                    }
                }
                DeadlineAction::TimeOut => {}
            }
            self.log_wait_end(handle, started_at, "timeout");
            self.record_timeout(started_at);
            self.is_broken |= !wait.is_server_alive();
            return;
        }
        self.log_wait_end(handle, started_at, "outcome or server exit");
        self.wait_for_exit_after_abort(handle).await;
    }

    fn log_wait_end(&self, handle: &RequestHandle, started_at: Instant, reason: &str) {
        debug!(
            connection = self.id.0,
            method = ?handle.calls.first().map(|call| call.message.method()),
            elapsed = ?started_at.elapsed(),
            has_exited = self.has_exited,
            reason,
            "wait ended"
        );
    }

    /// Waits until `limit` after `started_at`, and then leaves the call without a verdict. Returns
    /// `false` if the server has answered neither the call nor a later request by then.
    async fn wait_for_slow_tool(
        &mut self,
        tool: &str,
        started_at: Instant,
        limit: Duration,
        is_complete: impl Fn(&Self) -> bool,
    ) -> bool {
        let sentinel = self.send_sentinel();
        if self.wait_until(started_at + limit, is_complete).await || self.has_exited {
            return true;
        }
        if sentinel.is_none_or(|sentinel| self.is_pending(&sentinel)) {
            return false;
        }
        debug!(
            connection = self.id.0,
            ?limit,
            "slow tool abandoned; the sentinel was answered"
        );
        let history = &self.factory.tool_history;
        history.record(tool, Responsiveness::TimedOut);
        let what = format!(
            "the tool {} has not answered in {limit:?}, although the server is responsive; \
             raise --timeout to wait longer",
            json::truncate_preview(tool)
        );
        self.record_event(EventKind::Limit { what });
        true
    }

    /// When a launched server closes a socket, its exit event may arrive slightly later.
    async fn wait_for_exit_after_abort(&mut self, handle: &RequestHandle) {
        if handle
            .calls
            .iter()
            .filter_map(|call| self.tracked_calls.get(&call.serial)?.as_ref())
            .any(Outcome::was_aborted)
        {
            if self.factory.connector.is_launched() {
                self.wait_until(Instant::now() + EXIT_EVENT_TIMEOUT, |_| false)
                    .await;
            }
            self.is_broken = true;
        }
    }

    fn send_sentinel(&mut self) -> Option<RequestHandle> {
        let method = self.wait_policy.select_sentinel_method(self.revision);
        self.send_request(method, Value::Null)
            .ok()
            .filter(|_| !self.has_exited)
    }

    pub(super) fn has_open_call(&self, predicate: impl Fn(&Outcome) -> bool) -> bool {
        self.factory
            .recorder
            .inspect_judge(|judge| judge.pending_calls(self.id, Role::Client).any(predicate))
    }
}
