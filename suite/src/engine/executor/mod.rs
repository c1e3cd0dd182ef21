//! Executes one vector on a session.

mod named_calls;
mod sending;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use self::sending::should_supply_input;
use super::session::{OutgoingMessage, RequestHandle, Responsiveness, Session};
use crate::judge::expectation::{VECTOR, VECTOR_NOTE};
use crate::judge::rules::server::ANSWERS_REQUESTS;
use crate::judge::{mask, pattern};
use crate::protocol::NONEXISTENT_PREFIX;
use crate::tracking::Outcome;
use crate::transcript::{EventKind, Expectation};
use crate::transport::SendError;
use crate::vector::template::{self, UnboundVariable};
use crate::vector::{Action, Recorded, Start, Step, Values, Vector};

/// Why a vector ended before its last step.
#[derive(Debug, thiserror::Error)]
pub enum ExecutionError {
    #[error("{0}")]
    Blocked(#[from] SendError),
    #[error("{0}")]
    Unbound(#[from] UnboundVariable),
    #[error("the server stopped responding")]
    SessionBroken,
    #[error("no response matched `repeat.until`")]
    RepeatExhausted,
    #[error("{0:#}")]
    Unreachable(anyhow::Error),
}

/// For each step, its response in the form that vector patterns match, if it has one.
pub type StepResponses = Vec<Option<Value>>;

const OPTIONAL_STEP_TIMEOUT: Duration = Duration::from_millis(300);

struct VectorExecutor<'a> {
    session: &'a mut Session,
    vector: &'a Vector,
    variables: Value,
    named_calls: HashMap<&'a str, RequestHandle>,
}

/// `variables` is an object, from [`crate::vector::bind`]. A reconnect step replaces `session`.
pub async fn execute_vector(
    session: &mut Session,
    vector: &Vector,
    variables: Value,
) -> Result<StepResponses, ExecutionError> {
    let mut executor = VectorExecutor {
        session,
        vector,
        variables,
        named_calls: HashMap::new(),
    };
    let result = executor.execute_steps().await;
    executor.finish_named_calls().await;
    session.reset_exchanges().await;
    session.client_mut().clear_overrides();
    result
}

/// Records that the traffic from here on belongs to `vector`.
pub fn note_vector(session: &mut Session, vector: &Vector) {
    session.record_event(EventKind::Note {
        name: VECTOR_NOTE.to_owned(),
        value: vector.name.as_str().into(),
    });
}

impl<'a> VectorExecutor<'a> {
    async fn execute_steps(&mut self) -> Result<StepResponses, ExecutionError> {
        self.variables["noSuch"] = NONEXISTENT_PREFIX.into();
        if self.variables.get("env").is_none() {
            let launch = self.session.factory().connector.target().launch();
            self.variables["env"] = launch
                .iter()
                .flat_map(|launch| launch.list_variables())
                .collect();
        }
        self.prepare_session();
        // Listed values may use the variables that every vector has.
        for name in self
            .vector
            .each
            .iter()
            .filter(|(_, values)| matches!(values, Values::Listed(_)))
            .map(|(name, _)| name)
        {
            self.variables[name] = template::fill(&self.variables[name], &self.variables)?;
        }
        // The fuzzer saves a hang only of a tool that it has seen to answer promptly.
        if self.vector.about.starts_with(ANSWERS_REQUESTS.id) {
            for tool in self.vector.steps.iter().filter_map(Step::tool) {
                let history = &self.session.factory().tool_history;
                history.record(tool, Responsiveness::Prompt);
            }
        }
        let mut responses = Vec::new();
        for (index, step) in self.vector.steps.iter().enumerate() {
            if self.session.is_broken() {
                return Err(ExecutionError::SessionBroken);
            }
            let should_run = step
                .condition
                .as_ref()
                .is_none_or(|condition| pattern::matches(condition, &self.variables));
            responses.push(if should_run {
                self.execute_or_skip_step(index, step).await?
            } else {
                None
            });
        }
        Ok(responses)
    }

    /// Prepares the current or a newly opened session for this vector.
    fn prepare_session(&mut self) {
        let session = &mut *self.session;
        let client = session.client_mut();
        client.replace_capability_override(self.vector.capabilities.clone());
        client.set_result_overrides(self.vector.answers.clone());
        session.clear_inbox();
        note_vector(session, self.vector);
        self.variables["probe"] = session.probe_method().into();
        self.variables["meta"] = session.client().build_standard_meta().into();
        if let Some(url) = session.factory().connector.url() {
            self.variables["origin"] = url.origin().ascii_serialization().into();
        }
        self.capture_session_id();
    }

    fn capture_session_id(&mut self) {
        if let Some(id) = self
            .session
            .inspect(|connection, _| Some(connection.session.as_ref()?.id.clone()))
        {
            self.variables["session"] = id.into();
        }
    }

    /// For a recorded vector, skips blocked calls and the steps that depend on them instead of
    /// failing.
    async fn execute_or_skip_step(
        &mut self,
        index: usize,
        step: &'a Step,
    ) -> Result<Option<Value>, ExecutionError> {
        let is_recorded = self.vector.recorded.is_some();
        let accepts_elicitation = step.meanwhile.iter().any(|interleaved| {
            interleaved
                .result
                .as_ref()
                .is_some_and(|result| result["action"] == "accept")
        });
        let filter = self.session.factory().connector.filter();
        if is_recorded
            && accepts_elicitation
            && !step.tool().is_some_and(|tool| filter.allows_by_name(tool))
        {
            return Ok(Some(
                json!({Recorded::SKIPPED: "it accepts an elicitation, which requires --allow-tool for its tool"}),
            ));
        }
        self.session
            .client_mut()
            .set_interleaved_messages(step.meanwhile.clone());
        match self.execute_with_repeat(index, step).await {
            Err(error @ (ExecutionError::Blocked(_) | ExecutionError::Unbound(_)))
                if is_recorded =>
            {
                Ok(Some(json!({Recorded::SKIPPED: error.to_string()})))
            }
            result => result,
        }
    }

    async fn execute_with_repeat(
        &mut self,
        index: usize,
        step: &'a Step,
    ) -> Result<Option<Value>, ExecutionError> {
        let Some(repeat) = &step.repeat else {
            return self.execute_step(index, step).await;
        };
        let until = template::fill(&repeat.until, &self.variables)?;
        for _ in 0..repeat.times {
            let response = self.execute_step(index, step).await?;
            match &response {
                Some(value) if pattern::matches(&until, value) => return Ok(response),
                Some(value) if value.get("result").is_some() => self.pause(repeat.every).await,
                _ => break,
            }
        }
        Err(ExecutionError::RepeatExhausted)
    }

    async fn execute_step(
        &mut self,
        index: usize,
        step: &'a Step,
    ) -> Result<Option<Value>, ExecutionError> {
        let response = match step.action() {
            Some(Action::Request(request)) => self.execute_request(index, step, request).await?,
            Some(Action::Notify(notification)) => {
                let mut message = Map::from_iter([("jsonrpc".to_owned(), "2.0".into())]);
                message.extend(
                    self.fill_template(notification)?
                        .as_object()
                        .cloned()
                        .unwrap_or_default(),
                );
                self.send_and_wait(index, step, Value::from(message).into())
                    .await?
            }
            Some(Action::Message(message)) => {
                self.send_and_wait(index, step, self.fill_template(message)?.into())
                    .await?
            }
            Some(Action::Raw(bytes)) => {
                self.send_and_wait(index, step, OutgoingMessage::raw(bytes.to_vec()))
                    .await?
            }
            Some(Action::Http(call)) => self.execute_http_request(index, step, call).await?,
            Some(Action::Await(name)) => self.wait_for_named_call(name, step.within).await,
            Some(Action::Poll(task)) => self.poll_task(task, step.within).await?,
            Some(Action::Receive(message_pattern)) => {
                self.receive_message(index, step, message_pattern).await?
            }
            Some(action) => {
                self.execute_control_action(step, action).await?;
                None
            }
            None => None,
        };
        self.capture_variables(step, response.as_ref());
        Ok(response)
    }

    async fn poll_task(
        &mut self,
        task: &Value,
        timeout_ms: Option<u64>,
    ) -> Result<Option<Value>, ExecutionError> {
        let (id, timeout) = (self.fill_template(task)?, self.session.factory().timeout);
        let deadline = Instant::now() + timeout_ms.map_or(timeout, Duration::from_millis);
        let last_poll = self.session.wait_for_task(&id, deadline).await;
        Ok(last_poll.as_ref().map(Outcome::to_value))
    }

    /// Executes an action that has no response.
    async fn execute_control_action(
        &mut self,
        step: &Step,
        action: Action<'_>,
    ) -> Result<(), ExecutionError> {
        match action {
            Action::Cancel(name) => self.cancel_named_call(name).await?,
            Action::Disconnect(name) => self
                .named_calls
                .get(name)
                .and_then(|handle| handle.exchange)
                .into_iter()
                .for_each(|exchange| self.session.abort_exchange(exchange)),
            Action::Pause(milliseconds) => self.pause(milliseconds).await,
            Action::Reconnect(start) => self.reconnect(step, start).await?,
            Action::Inventory => self.session.fetch_catalog().await,
            Action::Shutdown => self.session.shut_down().await,
            _ => {}
        }
        Ok(())
    }

    async fn receive_message(
        &mut self,
        index: usize,
        step: &Step,
        message_pattern: &Value,
    ) -> Result<Option<Value>, ExecutionError> {
        let message_pattern = self.fill_template(message_pattern)?;
        let default_timeout = if step.optional {
            OPTIONAL_STEP_TIMEOUT
        } else {
            self.session.factory().timeout
        };
        let deadline = Instant::now() + step.within.map_or(default_timeout, Duration::from_millis);
        let is_match = |message: &Value| pattern::matches(&message_pattern, message);
        let received = self.session.receive_message(deadline, is_match).await;
        if !step.optional && !self.session.is_broken() {
            self.session
                .record_event(EventKind::ExpectMessage(self.build_expectation(
                    index,
                    step,
                    vec![message_pattern],
                )));
        }
        Ok(received.map(|tracked| tracked.message.value.clone()))
    }

    async fn reconnect(&mut self, step: &Step, start: Start) -> Result<(), ExecutionError> {
        self.finish_named_calls().await;
        self.session
            .reconnect()
            .await
            .map_err(ExecutionError::Unreachable)?;
        if start == Start::Fresh {
            self.session
                .perform_handshake_with(step.capabilities.as_ref())
                .await;
        }
        self.prepare_session();
        Ok(())
    }

    async fn pause(&mut self, milliseconds: u64) {
        self.session
            .wait_until(Instant::now() + Duration::from_millis(milliseconds), |_| {
                false
            })
            .await;
    }

    fn capture_variables(&mut self, step: &Step, response: Option<&Value>) {
        for (name, pointer) in &step.capture {
            match (
                response.and_then(|response| mask::resolve_pointer(response, pointer)),
                self.variables.as_object_mut(),
            ) {
                (Some(value), Some(variables)) => drop(variables.insert(name.clone(), value)),
                (None, Some(variables)) => drop(variables.shift_remove(name)),
                (_, None) => {}
            }
        }
        if let Some(result) = response
            .map(|response| &response["result"])
            .filter(|result| result.get("inputRequests").is_some())
        {
            self.variables["inputResponses"] = self.session.build_input_responses(result);
        }
        if self.variables.get("session").is_none() {
            self.capture_session_id();
        }
    }

    fn build_expectation(&self, index: usize, step: &Step, any_of: Vec<Value>) -> Expectation {
        let name = &self.vector.name;
        let (check, cause) = match &step.check {
            Some(check) => (check.clone(), name.clone()),
            None => (VECTOR.id.to_owned(), self.vector.step_name(index)),
        };
        Expectation {
            check,
            cause,
            any_of,
            after_input: step.request.is_some() && should_supply_input(step),
        }
    }

    fn fill_template(&self, template: &Value) -> Result<Value, UnboundVariable> {
        template::fill(template, &self.variables)
    }
}
