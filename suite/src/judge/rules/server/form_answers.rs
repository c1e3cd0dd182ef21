//! Whether a tool validates the answer to its form.
//!
//! A rejection may be a result without `isError`, and may quote the invalid value. So a result counts
//! as acceptance only if it matches the result that the tool gave for a valid answer.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::elicitation::VALIDATES;
use super::input::find_input_requests;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Role, json};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::Event;

pub(super) static CHECKS: &[&Check] = &[];

pub(super) type FormAnswers = PerConnection<FormAnswersState>;

#[derive(Default)]
pub(super) struct FormAnswersState {
    /// Keyed by tool name.
    tools: HashMap<String, ToolState>,
}

#[derive(Default)]
struct ToolState {
    /// The `requestedSchema` of the tool's latest form.
    schema: Value,
    /// In the handshake era, the serial of the open call and the content that answered its form.
    answer: Option<(u64, Value)>,
    /// The latest answer that the tool accepted.
    control: Option<Control>,
}

struct Control {
    content: Value,
    text: String,
    reply: Arc<Event>,
}

impl Rule for FormAnswersState {
    fn on_server_message(&mut self, context: &mut Context<'_>, sent: &Arc<TrackedMessage>) {
        if let [ask] = &find_input_requests(context, sent)[..]
            && let Some(schema) = ask.params.get("requestedSchema")
            && let Some(call) = sent.call().or_else(|| find_sole_tool_call(context))
            && let Some(state) = self.get_state(context, call)
        {
            state.schema = schema.clone();
        }
    }

    fn on_client_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        if outcome.method() == "elicitation/create"
            && let Some(content) = outcome.result().and_then(get_accepted_content)
            && let Some(call) = find_sole_tool_call(context)
            && let Some(state) = self.get_state(context, call)
        {
            state.answer = Some((call.serial, content.clone()));
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        let Some(state) = call.subject().and_then(|name| self.tools.get_mut(name)) else {
            return;
        };
        let in_session = state.answer.take_if(|(serial, _)| *serial == call.serial);
        let content = in_session.as_ref().map(|(_, content)| content);
        if let Some(content) = content.or_else(|| find_sole_input_response(call))
            && outcome.was_valid()
            && let Some(reply) = outcome.reply()
        {
            state.judge_reply(context, call, content, reply);
        }
    }
}

impl FormAnswersState {
    fn get_state(
        &mut self,
        context: &Context<'_>,
        call: &TrackedMessage,
    ) -> Option<&mut ToolState> {
        let is_tool_call = call.message.method() == "tools/call";
        let tool = context
            .catalog
            .find_tool(call.subject().filter(|_| is_tool_call)?)?;
        Some(self.tools.entry(tool.key.clone()).or_default())
    }
}

impl ToolState {
    fn judge_reply(
        &mut self,
        context: &mut Context<'_>,
        call: &TrackedMessage,
        content: &Value,
        reply: &TrackedMessage,
    ) {
        let success = reply
            .final_result()
            .filter(|result| result["isError"] != true);
        let text = success.map(join_text_blocks);
        // No coercion turns a list into a string, so no server may take it for valid.
        let invalid_field = content
            .as_object()
            .into_iter()
            .flatten()
            .find(|(name, value)| {
                value.is_array() && self.schema["properties"][name]["type"] == "string"
            });
        let Some((field, value)) = invalid_field else {
            if let Some(text) = text {
                let (content, reply) = (content.clone(), reply.event.clone());
                self.control = Some(Control {
                    content,
                    text,
                    reply,
                });
            }
            return;
        };
        let Some(text) = text else {
            return context.pass(&VALIDATES);
        };
        let control = self.control.as_ref();
        let Some(control) = control.filter(|control| control.matches_text(&text, field, value))
        else {
            let reason = "an invalid answer got a result without isError, which may be a rejection";
            return context.skip(&VALIDATES, reason);
        };
        let cause = match call.revision.is_stateless() {
            true => "elicitation/wrong-answer",
            false => "elicitation/wrong-answer-in-session",
        };
        let message = format!(
            "{} was given the list {} for the string field {}, and completed as it does for a valid answer",
            call.describe(),
            json::format_truncated(value),
            json::truncate_preview(field)
        );
        let finding = Finding::new(&VALIDATES, cause, message);
        let finding = finding.with_expected("an error, an isError result, or the form again");
        context.report(
            finding
                .with_evidence([&control.reply])
                .at_pointer("/result"),
        );
    }
}

impl Control {
    /// Whether `text` equals the control's text, apart from how each quotes the value of `field`.
    /// The two answers are comparable only if the list `invalid_value` starts with the valid value.
    fn matches_text(&self, text: &str, field: &str, invalid_value: &Value) -> bool {
        let valid_value = self.content[field].as_str();
        let Some(valid_value) = valid_value.filter(|valid| invalid_value[0] == *valid) else {
            return false;
        };
        let (Some((prefix, _)), Some((_, suffix))) = (
            self.text.split_once(valid_value),
            self.text.rsplit_once(valid_value),
        ) else {
            return text == self.text;
        };
        let is_punctuation = |character: char| !character.is_alphanumeric();
        let prefix = prefix.trim_end_matches(is_punctuation);
        let suffix = suffix.trim_start_matches(is_punctuation);
        !(prefix.is_empty() && suffix.is_empty())
            && text.starts_with(prefix)
            && text.ends_with(suffix)
            && text.contains(valid_value)
    }
}

fn find_sole_tool_call<'a>(context: &Context<'a>) -> Option<&'a Arc<TrackedMessage>> {
    let mut calls = context
        .pending_calls(Role::Client)
        .filter(|open| open.method() == "tools/call" && open.cancellation.is_none());
    let first = calls.next()?;
    calls.next().is_none().then_some(&first.call)
}

fn find_sole_input_response(call: &TrackedMessage) -> Option<&Value> {
    let responses = call.message.params()["inputResponses"].as_object()?;
    let response = responses.values().next().filter(|_| responses.len() == 1)?;
    get_accepted_content(response)
}

fn get_accepted_content(response: &Value) -> Option<&Value> {
    response
        .get("content")
        .filter(|_| response["action"] == "accept")
}

fn join_text_blocks(result: &Value) -> String {
    let blocks = json::items(&result["content"]).iter();
    blocks.filter_map(|block| block["text"].as_str()).collect()
}
