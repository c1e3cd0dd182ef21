//! Generates valid and invalid server replies for a client, as the replies of a vector.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::damage;
use super::messages::{self, MessageGenerator};
use crate::protocol::jsonrpc::{self, Kind, Message};
use crate::protocol::{Revision, Role, Transport, code, method, schema};
use crate::schema_gen::Choices;
use crate::schema_gen::{self, text};
use crate::vector::client::{Action, Form};
use crate::vector::template;

/// The replies of one launch. It is plain data, so that it can be shrunk as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Replies {
    pub forms: Vec<Form>,
    pub turns: Vec<MethodReply>,
}

/// The actions sent in response to one request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct MethodReply {
    pub on: String,
    pub send: Vec<Action>,
}

pub(crate) struct ReplyGenerator<'a> {
    pub revision: Revision,
    pub transport: Transport,
    /// The methods that the client calls, apart from its first request.
    pub methods: &'a [&'a str],
}

const MAX_INTERLEAVED_MESSAGES: usize = 3;
const REQUEST_ID_TEMPLATE: &str = "${request/id}";

impl ReplyGenerator<'_> {
    /// Generates the default replies in valid encoding variants, interleaved with messages that a
    /// client must tolerate.
    pub(crate) fn generate_valid(&self, choices: &mut Choices) -> Replies {
        let possible = Form::FUZZED
            .into_iter()
            .filter(|form| form.is_supported_by(self.transport));
        let forms = possible.filter(|_| choices.one_in(5)).collect();
        let reply = |&on: &&str| {
            let interleaved = (0..choices.below(MAX_INTERLEAVED_MESSAGES + 1)).map(|index| {
                Action::Call(template::literal(
                    &self.generate_benign_call(on, index, choices),
                ))
            });
            MethodReply {
                on: on.to_owned(),
                send: interleaved.chain([Action::Usual]).collect(),
            }
        };
        Replies {
            forms,
            turns: self.methods.iter().map(reply).collect(),
        }
    }

    /// Generates arbitrary, possibly invalid, replies for each of `requests`.
    pub(crate) fn generate_arbitrary<'m>(
        &self,
        requests: impl Iterator<Item = &'m str>,
        choices: &mut Choices,
    ) -> Replies {
        let reply = |on: &str| {
            let mut send: Vec<_> = (0..choices.below(MAX_INTERLEAVED_MESSAGES))
                .map(|_| self.generate_interleaved_message(on, choices))
                .collect();
            send.push(self.generate_response(on, choices));
            MethodReply {
                on: on.to_owned(),
                send,
            }
        };
        Replies {
            forms: Vec::new(),
            turns: requests.map(reply).collect(),
        }
    }

    /// Whether `generate_valid` could have produced `replies`.
    pub(crate) fn is_valid(&self, replies: &Replies) -> bool {
        let is_benign =
            |action: &Action| matches!(action, Action::Call(call) if self.is_benign(call));
        let is_valid_reply = |reply: &MethodReply| matches!(reply.send.split_last(), Some((Action::Usual, interleaved)) if interleaved.iter().all(is_benign));
        replies.turns.iter().all(is_valid_reply)
    }

    fn generate_benign_call(&self, on: &str, index: usize, choices: &mut Choices) -> Value {
        let params = json!({"value": schema_gen::generate_arbitrary_value(choices)});
        // Ids must be unique within a session, so only the first request gets a boundary id.
        let is_first = index == 0 && self.methods.first() == Some(&on);
        let id = if is_first {
            messages::generate_id(choices)
        } else {
            json!(format!("{on} {index}"))
        };
        let call = match if self.revision.is_stateless() {
            0
        } else {
            choices.below(4)
        } {
            0 => json!({"method": "notifications/mcp-proctor/unknown", "params": params}),
            1 => {
                json!({"method": "notifications/message", "params": {"level": "info", "data": params["value"]}})
            }
            2 => json!({"id": id, "method": "mcp-proctor/unknown", "params": params}),
            _ => json!({"id": id, "method": "ping"}),
        };
        if self.is_benign(&call) {
            call
        } else {
            json!({"method": "notifications/mcp-proctor/unknown"})
        }
    }

    fn is_benign(&self, call: &Value) -> bool {
        let Some(mut envelope) = Some(call.clone()).filter(Value::is_object) else {
            return false;
        };
        envelope["jsonrpc"] = "2.0".into();
        let message = Message::new(envelope);
        let is_known = match (message.kind, message.method()) {
            (Kind::Notification, "notifications/mcp-proctor/unknown" | "notifications/message") => {
                true
            }
            (Kind::Request, "mcp-proctor/unknown" | "ping") => !self.revision.is_stateless(),
            _ => false,
        };
        is_known
            && message.defect.is_none()
            && schema::validate_params(self.revision, message.method(), call.get("params"))
                .is_empty()
    }

    /// Generates a message that precedes the response: valid but unsolicited, or damaged.
    fn generate_interleaved_message(&self, on: &str, choices: &mut Choices) -> Action {
        let messages = MessageGenerator::for_sender(Role::Server, self.revision);
        let response = self.generate_result(on, choices).map(|result| {
            jsonrpc::build_result(&REQUEST_ID_TEMPLATE.into(), template::literal(&result))
        });
        let message = response
            .filter(|_| choices.one_in(3))
            .unwrap_or_else(|| template::literal(&messages.generate_message(choices)));
        match choices.below(3) {
            0 => Action::Message(message),
            1 => Action::Message(damage::envelope(message, choices)),
            _ => Action::Raw(damage::bytes(&message, choices)),
        }
    }

    fn generate_response(&self, on: &str, choices: &mut Choices) -> Action {
        let results = MessageGenerator::for_sender(Role::Server, self.revision).results(on);
        let may_require_input = self.revision.is_stateless()
            && method::find_in_any_revision(on).is_some_and(|known| known.may_require_input);
        let result = match choices.below(8) {
            0 => return generate_error(choices),
            1 | 2 if may_require_input => Some(self.generate_input_required(choices)),
            1..=4 => results
                .and_then(|results| results.any_invalid(choices))
                .map(|invalid| invalid.value),
            _ => self.generate_result(on, choices),
        };
        result
            .filter(Value::is_object)
            .map_or(Action::Usual, |result| {
                Action::Result(template::literal(&result))
            })
    }

    fn generate_result(&self, on: &str, choices: &mut Choices) -> Option<Value> {
        let mut result = MessageGenerator::for_sender(Role::Server, self.revision)
            .results(on)?
            .valid(choices)?;
        messages::set_protocol_version(&mut result, self.revision);
        Some(result)
    }

    fn generate_input_required(&self, choices: &mut Choices) -> Value {
        let name = choices.one_of(["elicitation/create", "sampling/createMessage", "roots/list"]);
        let params_values =
            MessageGenerator::for_sender(Role::Server, crate::protocol::Era::Handshake.newest())
                .params(name);
        let params = params_values.and_then(|params| match choices.one_in(3) {
            true => params.any_invalid(choices).map(|invalid| invalid.value),
            false => params.valid(choices),
        });
        let request = json!({"method": name, "params": params.unwrap_or(json!({}))});
        json!({"resultType": "input_required", "inputRequests": {text::generate_string(choices): request}, "requestState": text::generate_string(choices)})
    }
}

fn generate_error(choices: &mut Choices) -> Action {
    let codes = [
        code::JSON_RPC.as_slice(),
        &code::STATELESS,
        &[code::RESOURCE_NOT_FOUND, code::URL_ELICITATION_REQUIRED, 0],
    ]
    .concat();
    let error = json!({"code": choices.pick(&codes), "message": text::generate_string(choices), "data": schema_gen::generate_arbitrary_value(choices)});
    Action::Error(template::literal(&error))
}

impl Replies {
    /// Whether every request gets a well-formed response, so that a client has no reason to wait.
    pub(crate) fn answers_all(&self) -> bool {
        self.turns.iter().all(|reply| match reply.send.last() {
            Some(Action::Usual) => true,
            Some(Action::Result(result)) => result.is_object(),
            Some(Action::Error(error)) => error["code"].is_i64() && error["message"].is_string(),
            _ => false,
        })
    }

    /// The names of the encoding variants and of the methods that the server calls.
    pub(crate) fn feature_names(&self) -> std::collections::BTreeSet<String> {
        let calls =
            self.turns
                .iter()
                .flat_map(|reply| &reply.send)
                .filter_map(|action| match action {
                    Action::Call(call) => call["method"].as_str().map(str::to_owned),
                    _ => None,
                });
        self.forms
            .iter()
            .map(Form::to_string)
            .chain(calls)
            .collect()
    }
}
