//! Polls a task that the session created, as a conforming client does.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{RequestHandle, Session};
use crate::protocol::{jsonrpc, task};
use crate::tracking::Outcome;
use crate::transport::SendError;

const DEFAULT_POLL_INTERVAL_MS: u64 = 200;
const MIN_POLL_INTERVAL_MS: u64 = 10;

impl Session {
    /// Polls task `id` until it ends or `deadline` passes, and supplies the input that it requests.
    /// Returns the outcome of the last `tasks/get`.
    pub async fn wait_for_task(&mut self, id: &Value, deadline: Instant) -> Option<Outcome> {
        let params = json!({"taskId": id});
        // A core task delivers both its server requests and its result through `tasks/result`.
        let result = match self.revision.is_stateless() {
            true => None,
            false => self.send_request("tasks/result", params.clone()).ok(),
        };
        self.client.defer_task_requests(true);
        let last_poll = self.poll_task(&params, result.as_ref(), deadline).await;
        self.client.defer_task_requests(false);
        if let Some(result) = result.filter(|_| !self.is_broken) {
            // No response is required before the task has ended.
            if self.is_pending(&result) && !last_poll.as_ref().is_some_and(is_terminal_outcome) {
                self.cancel_request(&result).await.ok();
            }
            self.wait_for_outcome(&result).await;
        }
        last_poll
    }

    async fn poll_task(
        &mut self,
        params: &Value,
        result: Option<&RequestHandle>,
        deadline: Instant,
    ) -> Option<Outcome> {
        let mut answered_keys = HashSet::new();
        loop {
            let pending_result = result.filter(|result| self.is_pending(result));
            let deferred_count = self.client.pending_request_count();
            let outcome = self.call("tasks/get", params.clone()).await?;
            // Responses are deferred for one poll, so that the poll observes the `input_required`
            // status.
            if deferred_count > 0 {
                self.client.defer_task_requests(false);
                self.respond_to_pending_requests();
                self.client.defer_task_requests(true);
            }
            let Some(task_state) = outcome.result().filter(|_| !is_terminal_outcome(&outcome))
            else {
                return Some(outcome);
            };
            self.supply_input(&params["taskId"], task_state, &mut answered_keys)
                .await;
            let requested_interval =
                task_state[task::wire_names(self.revision).poll_interval].as_u64();
            let interval = requested_interval
                .unwrap_or(DEFAULT_POLL_INTERVAL_MS)
                .max(MIN_POLL_INTERVAL_MS);
            let remaining = deadline.saturating_duration_since(Instant::now());
            let next_poll_at = Instant::now() + Duration::from_millis(interval).min(remaining);
            let has_update = |session: &Self| {
                session.client.pending_request_count() > 0
                    || pending_result.is_some_and(|result| !session.is_pending(result))
            };
            self.wait_until(next_poll_at, has_update).await;
            if remaining.is_zero() || self.is_broken {
                return Some(outcome);
            }
        }
    }

    /// Responds to one input request at a time, to verify that the others remain pending.
    async fn supply_input(
        &mut self,
        id: &Value,
        task_state: &Value,
        answered_keys: &mut HashSet<String>,
    ) {
        let responses = self.build_input_responses(task_state);
        let mut pending = responses.as_object().into_iter().flatten();
        if let Some((key, response)) = pending.find(|(key, _)| answered_keys.insert((*key).clone()))
        {
            let params = json!({"taskId": id, "inputResponses": {key: response}});
            self.call("tasks/update", params).await;
        }
    }

    /// Sends `notifications/cancelled` for a call.
    pub async fn cancel_request(&mut self, handle: &RequestHandle) -> Result<(), SendError> {
        let Some(call) = handle.calls.first() else {
            return Ok(());
        };
        let params = json!({"requestId": call.message.raw_id()});
        let cancellation = self.send(
            jsonrpc::build_notification("notifications/cancelled", params).into(),
            None,
        )?;
        if cancellation.exchange.is_some() {
            self.wait_for_outcome(&cancellation).await;
        }
        Ok(())
    }
}

fn is_terminal_outcome(outcome: &Outcome) -> bool {
    let status = outcome
        .result()
        .and_then(|task_state| task_state["status"].as_str());
    status.is_some_and(task::is_terminal)
}
