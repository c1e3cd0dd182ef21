//! Selects the vector's reply for a request and converts it to executable steps.

use std::collections::HashSet;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::defaults::DefaultHandler;
use crate::judge::pattern;
use crate::judge::rules::client::is_request_allowed;
use crate::judge::rules::client::launch::Expect;
use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::{Payload, Revision, meta};
use crate::vector::client::{Action, ClientVector, Reply};
use crate::vector::template;

pub(super) struct Script {
    pub client_state: ObservedClientState,
    default_handler: DefaultHandler,
    replies: Vec<Reply>,
    initial_expectations: Vec<Expect>,
    variables: Value,
}

/// What has been observed about the client.
#[derive(Clone, Debug, Default)]
pub struct ObservedClientState {
    pub methods: HashSet<String>,
    /// As last declared.
    pub capabilities: Value,
    /// The revision in the server's `initialize` result.
    pub negotiated: Option<Revision>,
    /// Whether any request had a protocol version in `_meta`.
    pub sent_version_meta: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    /// Sends the response once the client has responded to all related server requests.
    Respond(Value),
    Send(Value),
    AboutTask(Value),
    OnGet(Value),
    Raw(Payload),
    Subscribe,
    Publish(Value),
    Pause(Duration),
    Hold,
    Status(u16),
    Disconnect(u64),
    EndSession,
    Exit(u8),
}

impl Script {
    pub(super) fn new(vector: &ClientVector, revision: Revision, canary: &str) -> Self {
        let variables = json!({"revision": revision, "canary": canary});
        Self {
            client_state: ObservedClientState::default(),
            default_handler: DefaultHandler::new(
                fill_template(&vector.server, &variables),
                revision,
            ),
            replies: vector.replies.clone(),
            initial_expectations: vector.expect.clone(),
            variables,
        }
    }

    pub(super) fn build_initial_expectations(&self) -> Vec<Expect> {
        fill_template(&self.initial_expectations, &self.variables)
    }

    /// Returns the steps for `request` and the resulting expectations of the client.
    pub(super) fn handle_request(&mut self, request: &Message) -> (Vec<Step>, Vec<Expect>) {
        self.client_state.record_request(request);
        let (actions, mut expectations) = self.select_reply(request);
        expectations.retain(|expect| {
            expect
                .after
                .as_ref()
                .is_none_or(|method| self.client_state.methods.contains(method))
        });
        let steps: Vec<_> = actions
            .into_iter()
            .flat_map(|action| self.build_steps(action, request))
            .collect();
        if let ("initialize", Some(Step::Respond(response))) = (request.method(), steps.last()) {
            self.client_state.negotiated = response["result"]["protocolVersion"]
                .as_str()
                .and_then(Revision::from_date);
        }
        (steps, expectations)
    }

    fn select_reply(&mut self, request: &Message) -> (Vec<Action>, Vec<Expect>) {
        // Defaults `params` to an object, so that a pattern can match the absence of a member.
        let mut normalized = request.value.clone();
        normalized["params"] = Some(request.params())
            .filter(|params| params.is_object())
            .cloned()
            .unwrap_or(json!({}));
        let is_match = |reply: &Reply| {
            reply.on == request.method() || pattern::matches(&reply.on, &normalized)
        };
        let Some(index) = self.replies.iter().position(is_match) else {
            return (vec![Action::Usual], Vec::new());
        };
        self.variables["request"] = normalized;
        let reply = &mut self.replies[index];
        let expectations = fill_template(&std::mem::take(&mut reply.expect), &self.variables);
        let fill_action = |action: &Action| {
            if matches!(action, Action::Raw(_)) {
                action.clone()
            } else {
                fill_template(action, &self.variables)
            }
        };
        let actions = reply.send.iter().map(fill_action).collect();
        if reply.once {
            self.replies.remove(index);
        }
        (actions, expectations)
    }

    fn build_steps(&self, action: Action, request: &Message) -> Vec<Step> {
        let id = &request.value["id"];
        let prepare_call = |mut call: Value| {
            call.as_object_mut()?
                .shift_insert(0, "jsonrpc".to_owned(), "2.0".into());
            Some(call).filter(|call| is_request_allowed(&self.client_state.capabilities, call))
        };
        let step = match action {
            Action::Usual => {
                return self
                    .default_handler
                    .handle_request(request, &self.client_state);
            }
            Action::Result(mut result) => {
                if !self.filter_input_requests(&mut result) {
                    return self
                        .default_handler
                        .handle_request(request, &self.client_state);
                }
                Some(Step::Respond(jsonrpc::build_result(
                    id,
                    self.default_handler
                        .complete_result(request, &self.client_state, result),
                )))
            }
            Action::Error(error) => Some(Step::Respond(
                json!({"jsonrpc": "2.0", "id": id, "error": error}),
            )),
            Action::Call(call) => prepare_call(call).map(Step::Send),
            Action::AboutTask(call) => prepare_call(call).map(Step::AboutTask),
            Action::CallOnGet(call) => prepare_call(call).map(Step::OnGet),
            Action::Message(message) => Some(Step::Send(message)),
            Action::Raw(bytes) => Some(Step::Raw(bytes)),
            Action::Publish(notification) => prepare_call(notification).map(Step::Publish),
            Action::Pause(milliseconds) => Some(Step::Pause(Duration::from_millis(milliseconds))),
            Action::Hold => Some(Step::Hold),
            Action::Status(status) => Some(Step::Status(status)),
            Action::Disconnect(retry) => Some(Step::Disconnect(retry)),
            Action::EndSession => Some(Step::EndSession),
            Action::Exit(code) => Some(Step::Exit(code)),
        };
        step.into_iter().collect()
    }

    /// Removes the input requests whose capability the client did not declare. Returns whether
    /// `result` is still valid.
    fn filter_input_requests(&self, result: &mut Value) -> bool {
        let Some(requests) = result
            .get_mut("inputRequests")
            .and_then(Value::as_object_mut)
        else {
            return true;
        };
        requests.retain(|_, request| is_request_allowed(&self.client_state.capabilities, request));
        if !requests.is_empty() {
            return true;
        }
        result
            .as_object_mut()
            .map(|members| members.shift_remove("inputRequests"));
        result["resultType"] != "input_required" || result.get("requestState").is_some()
    }
}

impl ObservedClientState {
    fn record_request(&mut self, request: &Message) {
        self.methods.insert(request.method().to_owned());
        self.sent_version_meta |= request.meta(meta::PROTOCOL_VERSION).is_some();
        let declared = match request.method() {
            "initialize" => request.params().get("capabilities"),
            _ => request.meta(meta::CLIENT_CAPABILITIES),
        };
        if let Some(declared) = declared {
            self.capabilities = declared.clone();
        }
    }
}

/// Returns `part` unchanged if it references a value that the request lacks.
fn fill_template<T: Clone + Serialize + DeserializeOwned>(part: &T, variables: &Value) -> T {
    let filled = template::fill(&json!(part), variables).ok();
    filled
        .and_then(|value| serde_json::from_value(value).ok())
        .unwrap_or_else(|| part.clone())
}
