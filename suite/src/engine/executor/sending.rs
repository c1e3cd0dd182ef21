//! The steps that send a message or an HTTP request.

use std::time::Duration;

use serde_json::{Value, json};

use super::{ExecutionError, OPTIONAL_STEP_TIMEOUT, VectorExecutor};
use crate::engine::session::{MAX_INPUT_ROUNDS, OutgoingMessage, RequestHandle, RoundOptions};
use crate::protocol::Transport;
use crate::tracking::Outcome;
use crate::vector::{HttpCall, Step, template};

impl<'a> VectorExecutor<'a> {
    pub(super) async fn execute_request(
        &mut self,
        index: usize,
        step: &'a Step,
        request: &Value,
    ) -> Result<Option<Value>, ExecutionError> {
        let mut request = self.fill_template(request)?;
        if let Some(meta) = &step.meta {
            set_meta(&mut request, self.fill_template(meta)?);
        }
        if !should_supply_input(step) {
            let message = self.session.complete_request(request);
            return self.send_and_wait(index, step, message.into()).await;
        }
        let options = self.build_round_options(index, step)?;
        let result = self
            .session
            .call_with_input(request, MAX_INPUT_ROUNDS - 1, options)
            .await?;
        let outcome = result.outcome.filter(|_| !result.is_exhausted);
        Ok(outcome.as_ref().map(Outcome::to_value))
    }

    pub(super) async fn send_and_wait(
        &mut self,
        index: usize,
        step: &'a Step,
        outgoing: OutgoingMessage,
    ) -> Result<Option<Value>, ExecutionError> {
        let handle = self.send_step_message(index, step, outgoing)?;
        if step.name.is_some() {
            return Ok(None);
        }
        Ok(self
            .session
            .wait_for_outcome(&handle)
            .await
            .as_ref()
            .map(Outcome::to_value))
    }

    pub(super) async fn execute_http_request(
        &mut self,
        index: usize,
        step: &'a Step,
        call: HttpCall,
    ) -> Result<Option<Value>, ExecutionError> {
        if self.session.transport() == Transport::Stdio {
            return Ok(None);
        }
        let (method, timeout) = match call {
            HttpCall::Get => (
                "GET",
                step.within
                    .map_or(OPTIONAL_STEP_TIMEOUT, Duration::from_millis),
            ),
            HttpCall::Delete => ("DELETE", self.session.factory().timeout),
        };
        let handle = self.send_step_message(index, step, OutgoingMessage::without_body(method))?;
        let head = self.session.wait_for_head(&handle, timeout).await;
        Ok(head.map(|head| head.to_members().into()))
    }

    /// Fills the templates in the headers and the expectation of `step`.
    fn build_round_options(
        &self,
        index: usize,
        step: &Step,
    ) -> Result<RoundOptions, ExecutionError> {
        let mut headers = Vec::new();
        for (name, value) in step
            .headers
            .iter()
            .filter(|_| self.session.transport() != Transport::Stdio)
        {
            let value = value
                .as_ref()
                .map(|value| template::fill_text(value, &self.variables))
                .transpose()?;
            headers.push((template::fill_text(name, &self.variables)?, value));
        }
        let patterns = step.expect.as_ref().map(|expected| {
            expected
                .patterns()
                .iter()
                .map(|pattern| self.fill_template(pattern))
                .collect()
        });
        let expectation = patterns
            .transpose()?
            .map(|any_of| self.build_expectation(index, step, any_of));
        Ok(RoundOptions {
            headers,
            expectation,
        })
    }

    fn send_step_message(
        &mut self,
        index: usize,
        step: &'a Step,
        mut outgoing: OutgoingMessage,
    ) -> Result<RequestHandle, ExecutionError> {
        let options = self.build_round_options(index, step)?;
        outgoing.headers.extend(options.headers);
        let handle = self.session.send(outgoing, options.expectation)?;
        if let Some(name) = &step.name {
            self.variables[name] =
                json!({"id": handle.calls.first().map(|call| &call.message.value["id"])});
            self.named_calls.insert(name, handle.clone());
        }
        Ok(handle)
    }
}

/// Maps `false` to `null`, which makes the session omit `_meta`.
fn set_meta(request: &mut Value, meta: Value) {
    let params = request
        .as_object_mut()
        .map(|members| members.entry("params").or_insert_with(|| json!({})));
    if let Some(params) = params.and_then(Value::as_object_mut) {
        params.insert(
            "_meta".to_owned(),
            if meta == false { Value::Null } else { meta },
        );
    }
}

/// Whether an `input_required` result is retried with input rather than returned as the step's
/// response.
pub(super) fn should_supply_input(step: &Step) -> bool {
    let expects_interim = step
        .expect
        .iter()
        .flat_map(|expected| expected.patterns())
        .any(|pattern| pattern["result"]["resultType"] == "input_required");
    step.follow.unwrap_or(!expects_interim) && step.name.is_none()
}
