//! Requests input from the client, with the mechanism of either era.
//!
//! A handler awaits [`Call::request_input`]. In a session, that sends a request to the client. A
//! stateless handler instead returns an `input_required` result, and is run again from the start on
//! the retry, with the earlier responses stored in a signed `requestState`.

use std::time::{Duration, SystemTime};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Map, Value, json};
use sha2::Sha256;

use super::call::{Call, HandlerError};
use super::content;
use super::lock;
use super::tasks::{self, Task};
use crate::protocol::schema::{self, PeerSchema};
use crate::protocol::{Revisions, code, method};

/// Fixed, because every process must accept the state of any other. A real deployment would keep
/// this key secret.
const STATE_KEY: &[u8] = b"mcp-proctor reference server";
const STATE_LIFETIME: Duration = Duration::from_secs(600);

pub(crate) struct InputRequest {
    method: &'static str,
    /// The client capability that it needs.
    capability: &'static str,
    params: Value,
}

impl InputRequest {
    /// A form whose fields are all required.
    pub(crate) fn form(message: &str, properties: Value) -> Self {
        let fields = properties.as_object().into_iter().flat_map(Map::keys);
        let required: Vec<_> = fields.collect();
        let schema = json!({"type": "object", "properties": properties, "required": required});
        Self::from_form_schema(message, schema)
    }

    pub(crate) fn from_form_schema(message: &str, schema: Value) -> Self {
        Self {
            method: "elicitation/create",
            capability: "elicitation",
            params: json!({"message": message, "requestedSchema": schema}),
        }
    }

    /// A URL mode request, for data that must not pass through the client.
    pub(crate) fn url(message: &str, url: &str) -> Self {
        Self {
            method: "elicitation/create",
            capability: "elicitation",
            params: json!({"mode": "url", "message": message, "url": url}),
        }
    }

    /// Adds `member` to the params.
    pub(crate) fn with_param(mut self, member: &str, value: Value) -> Self {
        self.params[member] = value;
        self
    }

    pub(crate) fn sampling(prompt: &str) -> Self {
        let message = json!({"role": "user", "content": content::text(prompt)});
        Self {
            method: "sampling/createMessage",
            capability: "sampling",
            params: json!({"messages": [message], "maxTokens": 100}),
        }
    }

    pub(crate) fn roots() -> Self {
        Self {
            method: "roots/list",
            capability: "roots",
            params: json!({}),
        }
    }

    pub(crate) fn is_supported_by(&self, call: &Call) -> bool {
        let capabilities = call.client_capabilities();
        let declared = &capabilities[self.capability];
        if self.capability != "elicitation" {
            return declared.is_object();
        }
        let revisions = if self.mode() == "url" {
            Revisions::URL_ELICITATION
        } else {
            Revisions::ELICITATION
        };
        call.revision.has(revisions) && method::allows_elicitation(&capabilities, self.mode())
    }

    fn mode(&self) -> &str {
        self.params["mode"].as_str().unwrap_or("form")
    }

    fn to_json(&self) -> Value {
        json!({"method": self.method, "params": self.params})
    }

    fn find_response_violation(&self, call: &Call, result: &Value) -> Option<String> {
        let mut violations = schema::validate_result(call.revision, self.method, result);
        if result["action"] == "accept"
            && let Some(form) = self.params.get("requestedSchema")
            && let Ok(form) = PeerSchema::compile(form)
        {
            violations.extend(form.violations(result.get("content").unwrap_or(&json!({}))));
        }
        violations.first().map(ToString::to_string)
    }
}

impl Call {
    /// Returns the client's result, validated against `input_request`.
    pub(crate) async fn request_input(
        &self,
        key: &str,
        input_request: InputRequest,
    ) -> Result<Value, HandlerError> {
        Ok(self.request_inputs(&[(key, input_request)]).await?[key].take())
    }

    /// Returns the submitted form content. A declined or cancelled form fails the call.
    pub(crate) async fn request_form(
        &self,
        key: &str,
        form: InputRequest,
    ) -> Result<Value, HandlerError> {
        let mut result = self.request_input(key, form).await?;
        if result["action"] != "accept" {
            return Err(HandlerError::Failed(
                "the user did not fill in the form".into(),
            ));
        }
        Ok(result["content"].take())
    }

    /// Returns an object with the client's result for each key.
    pub(crate) async fn request_inputs(
        &self,
        input_requests: &[(&str, InputRequest)],
    ) -> Result<Value, HandlerError> {
        self.require_capabilities(input_requests)?;
        if let Some(task) = &self.task {
            return self.request_via_task(task, input_requests).await;
        }
        if self.revision.is_stateless() {
            return self.request_via_result(input_requests);
        }
        let mut responses = json!({});
        for (key, input_request) in input_requests {
            responses[*key] = self.request_via_session(input_request).await?;
        }
        Ok(responses)
    }

    fn require_capabilities(
        &self,
        input_requests: &[(&str, InputRequest)],
    ) -> Result<(), HandlerError> {
        let mut missing = Map::new();
        for (_, input_request) in input_requests
            .iter()
            .filter(|(_, input_request)| !input_request.is_supported_by(self))
        {
            let has_modes = input_request.capability == "elicitation";
            let required = if has_modes {
                json!({input_request.mode(): {}})
            } else {
                json!({})
            };
            missing.insert(input_request.capability.to_owned(), required);
        }
        let Some(first) = missing.keys().next() else {
            return Ok(());
        };
        let message = format!("this needs a client that supports {first}");
        if !self.revision.is_stateless() {
            return Err(HandlerError::Failed(message));
        }
        let data = json!({"requiredCapabilities": missing});
        Err(HandlerError::error_with_data(
            code::MISSING_CAPABILITY,
            message,
            data,
        ))
    }

    async fn request_via_session(
        &self,
        input_request: &InputRequest,
    ) -> Result<Value, HandlerError> {
        if !self.session.state().initialized {
            return Err(HandlerError::Failed(
                "the client has not finished the handshake".into(),
            ));
        }
        let (name, params) = (input_request.method, input_request.params.clone());
        let response = tasks::send_request(self, name, params).await;
        let result = response.as_ref().and_then(|response| response.result());
        let result =
            result.ok_or_else(|| HandlerError::Failed(format!("the client refused {name}")))?;
        match input_request.find_response_violation(self, result) {
            Some(problem) => Err(HandlerError::Failed(format!(
                "bad answer to {name}: {problem}"
            ))),
            None => Ok(result.clone()),
        }
    }

    async fn request_via_task(
        &self,
        task: &Task,
        input_requests: &[(&str, InputRequest)],
    ) -> Result<Value, HandlerError> {
        let to_entry = |(key, input_request): &(&str, InputRequest)| {
            ((*key).to_owned(), input_request.to_json())
        };
        let known_responses = std::mem::take(&mut *lock(&self.input_responses));
        let responses = Value::from(
            task.request_inputs(
                input_requests.iter().map(to_entry).collect(),
                known_responses,
            )
            .await,
        );
        for (key, input_request) in input_requests {
            if let Some(problem) = input_request.find_response_violation(self, &responses[key]) {
                return Err(HandlerError::Failed(format!(
                    "bad answer to {key}: {problem}"
                )));
            }
        }
        Ok(responses)
    }

    /// Ignores unrequested responses, and requests missing responses again.
    fn request_via_result(
        &self,
        input_requests: &[(&str, InputRequest)],
    ) -> Result<Value, HandlerError> {
        let mut responses = lock(&self.input_responses);
        let mut unanswered = Map::new();
        for &(key, ref input_request) in input_requests {
            let response = responses
                .get(key)
                .or(self.params()["inputResponses"].get(key));
            let Some(response) = response.cloned() else {
                unanswered.insert(key.to_owned(), input_request.to_json());
                continue;
            };
            if let Some(problem) = input_request.find_response_violation(self, &response) {
                return Err(HandlerError::invalid_params(format!(
                    "bad answer to {key}: {problem}"
                )));
            }
            responses.insert(key.to_owned(), response);
        }
        if unanswered.is_empty() {
            return Ok(responses.clone().into());
        }
        let state = encode_state(self, &responses);
        Err(HandlerError::InputRequired(
            json!({"resultType": "input_required", "inputRequests": unanswered, "requestState": state}),
        ))
    }
}

/// Restores the responses of earlier round trips from `requestState`, which the client may have
/// forged.
pub(super) fn restore_state(call: &Call) -> Result<(), HandlerError> {
    let Some(state) = call.params()["requestState"].as_str() else {
        return Ok(());
    };
    let invalid_state =
        || HandlerError::invalid_params("requestState is altered, expired or another request's");
    *lock(&call.input_responses) = decode_state(call, state).ok_or_else(invalid_state)?;
    Ok(())
}

fn encode_state(call: &Call, responses: &Map<String, Value>) -> Option<String> {
    let payload = json!([(unix_time() + STATE_LIFETIME).as_secs(), responses]).to_string();
    let signature = build_mac(call, payload.as_bytes())?.finalize().into_bytes();
    let parts = [payload.as_bytes(), &signature].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part));
    Some(parts.join("."))
}

fn decode_state(call: &Call, state: &str) -> Option<Map<String, Value>> {
    let (payload, signature) = state.split_once('.')?;
    let payload = BASE64_URL_SAFE_NO_PAD.decode(payload).ok()?;
    let signature = BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?;
    build_mac(call, &payload)?.verify_slice(&signature).ok()?;
    let (expiry, responses): (u64, _) = serde_json::from_slice(&payload).ok()?;
    (unix_time().as_secs() <= expiry).then_some(responses)
}

/// The signature also covers the user and the request, so that the state cannot be reused for
/// another.
fn build_mac(call: &Call, payload: &[u8]) -> Option<Hmac<Sha256>> {
    let params = call.params();
    let arguments = params.get("arguments").cloned().unwrap_or(json!({}));
    let mut request = json!([
        call.session.server.options.user,
        call.request.method(),
        params["name"],
        params["uri"],
        arguments
    ]);
    request.sort_all_objects();
    let mac = Hmac::<Sha256>::new_from_slice(STATE_KEY).ok()?;
    Some(mac.chain_update(request.to_string()).chain_update(payload))
}

fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
