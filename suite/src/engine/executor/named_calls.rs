//! Named calls, which stay pending while later steps run.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{ExecutionError, VectorExecutor};

use crate::engine::session::Session;

impl VectorExecutor<'_> {
    /// A call that is still pending after `timeout_ms` remains registered under `name`.
    pub(super) async fn wait_for_named_call(
        &mut self,
        name: &str,
        timeout_ms: Option<u64>,
    ) -> Option<Value> {
        if let Some(milliseconds) = timeout_ms {
            let (handle, deadline) = (
                self.named_calls.get(name)?,
                Instant::now() + Duration::from_millis(milliseconds),
            );
            let is_complete = |session: &Session| !session.is_pending(handle);
            self.session
                .wait_until(deadline, is_complete)
                .await
                .then_some(())?;
        }
        let handle = self.named_calls.remove(name)?;
        Some(self.session.wait_for_outcome(&handle).await?.to_value())
    }

    pub(super) async fn cancel_named_call(&mut self, name: &str) -> Result<(), ExecutionError> {
        let Some(handle) = self.named_calls.get(name) else {
            return Ok(());
        };
        if let Some(exchange) = handle
            .exchange
            .filter(|_| self.session.revision().is_stateless())
        {
            self.session.abort_exchange(exchange);
        } else {
            self.session.cancel_request(handle).await?;
        }
        Ok(())
    }

    /// Cancels the subscriptions that the vector left open, and waits for its other calls.
    pub(super) async fn finish_named_calls(&mut self) {
        let mut names: Vec<_> = self.named_calls.keys().copied().collect();
        names.sort_unstable();
        for name in names {
            let Some(handle) = self
                .named_calls
                .get(name)
                .filter(|handle| self.session.is_pending(handle) && !self.session.is_broken())
                .cloned()
            else {
                continue;
            };
            if handle
                .calls
                .iter()
                .any(|call| call.message.method() == "subscriptions/listen")
            {
                self.cancel_named_call(name).await.ok();
            }
            self.session.wait_for_outcome(&handle).await;
        }
        self.named_calls.clear();
    }
}
