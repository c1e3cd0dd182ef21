//! Visits the protocol-defined objects of a message, but never tool-defined or vendor-defined ones.

use std::fmt::Write;

use serde_json::Value;

use crate::judge::Context;
use crate::protocol::{Role, json, meta};
use crate::tracking::TrackedMessage;

pub(super) struct Part<'a> {
    pub kind: Kind,
    /// The method whose result or params it is in. A task's result is that of `tools/call`.
    pub method: &'static str,
    pub pointer: &'a str,
    pub value: &'a Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// A whole result, or params.
    Body,
    Implementation,
    /// A tool, prompt, resource or template, as it is listed.
    ListItem,
    /// One message of a prompt or a sampling request.
    Message,
    Block,
    /// The text or blob of a resource.
    Contents,
    Task,
}

const INITIAL_POINTER_CAPACITY: usize = 48;

/// Calls `visitor` with the result or the params of `tracked`, and with each of their parts.
pub(super) fn visit_parts(tracked: &TrackedMessage, visitor: &mut dyn FnMut(&Part<'_>)) {
    let (pointer, body, method) = match tracked.result() {
        Some(result) => (
            "/result",
            result,
            tracked.call().and_then(|call| call.method),
        ),
        None => ("/params", tracked.message.params(), tracked.method),
    };
    let mut walker = PartWalker {
        pointer: String::with_capacity(INITIAL_POINTER_CAPACITY),
        visitor,
    };
    let method = method.map_or("", |method| method.name);
    walker.visit_value(&pointer, Kind::Body, method, body);
}

/// Whether `text` appears in the client's arguments, in the call that `tracked` relates to or in a
/// pending one.
pub(super) fn is_echo(context: &Context<'_>, tracked: &TrackedMessage, text: &str) -> bool {
    fn contains_text(value: &Value, text: &str) -> bool {
        match value {
            Value::Array(items) => items.iter().any(|item| contains_text(item, text)),
            Value::Object(members) => members.values().any(|member| contains_text(member, text)),
            _ => value == text,
        }
    }
    let running = context.pending_calls(Role::Client).map(|open| &open.call);
    let mut calls = tracked.call().into_iter().chain(running);
    calls.any(|call| contains_text(&call.message.params()["arguments"], text))
}

struct PartWalker<'a> {
    pointer: String,
    visitor: &'a mut dyn FnMut(&Part<'_>),
}

impl PartWalker<'_> {
    /// `suffix` extends the current pointer to `value`, which is one part or a list of them.
    fn visit_value(
        &mut self,
        suffix: &dyn std::fmt::Display,
        kind: Kind,
        method: &'static str,
        value: &Value,
    ) {
        if !value.is_object() && !value.is_array() {
            return;
        }
        let length = self.pointer.len();
        write!(self.pointer, "{suffix}").ok();
        for (index, item) in json::items(value).iter().enumerate() {
            self.visit_value(&format_args!("/{index}"), kind, method, item);
        }
        if value.is_object() {
            for &(member, child_kind) in get_child_members(kind, method, value) {
                let child = json::member(value, member);
                self.visit_value(&format_args!("/{member}"), child_kind, method, child);
            }
            if kind == Kind::Body {
                self.visit_embedded(method, value);
            }
            (self.visitor)(&Part {
                kind,
                method,
                pointer: &self.pointer,
                value,
            });
        }
        self.pointer.truncate(length);
    }

    /// Visits the input requests, task results and server info that a stateless message embeds.
    fn visit_embedded(&mut self, method: &'static str, body: &Value) {
        const SAMPLING: &str = "sampling/createMessage";
        let requests = json::member(body, "inputRequests").as_object();
        for (key, request) in requests.into_iter().flatten() {
            if request["method"] == SAMPLING {
                let suffix = format!("/inputRequests/{}/params", json::escape_pointer_token(key));
                self.visit_value(&suffix, Kind::Body, SAMPLING, &request["params"]);
            }
        }
        match method {
            "tasks/get" | "notifications/tasks" => {
                self.visit_value(&"/result", Kind::Body, "tools/call", &body["result"]);
            }
            // Every stateless result repeats the server info, so it is visited only for this
            // method.
            "server/discover" => {
                let suffix = format!("/_meta/{}", json::escape_pointer_token(meta::SERVER_INFO));
                self.visit_value(
                    &suffix,
                    Kind::Implementation,
                    method,
                    &body["_meta"][meta::SERVER_INFO],
                );
            }
            _ => {}
        }
    }
}

fn get_child_members(kind: Kind, method: &str, value: &Value) -> &'static [(&'static str, Kind)] {
    match (kind, method) {
        (Kind::Body, "initialize") => &[("serverInfo", Kind::Implementation)],
        (Kind::Body, "tools/list") => &[("tools", Kind::ListItem)],
        (Kind::Body, "prompts/list") => &[("prompts", Kind::ListItem)],
        (Kind::Body, "resources/list") => &[("resources", Kind::ListItem)],
        (Kind::Body, "resources/templates/list") => &[("resourceTemplates", Kind::ListItem)],
        (Kind::Body, "tools/call" | "tasks/result") => {
            &[("content", Kind::Block), ("task", Kind::Task)]
        }
        (Kind::Body, "resources/read") => &[("contents", Kind::Contents)],
        (Kind::Body, "prompts/get") => &[("messages", Kind::Message)],
        (Kind::Body, "sampling/createMessage") => {
            &[("messages", Kind::Message), ("tools", Kind::ListItem)]
        }
        (Kind::Message, _) => &[("content", Kind::Block)],
        (Kind::Block, _) => match json::member(value, "type").as_str() {
            Some("tool_result") => &[("content", Kind::Block)],
            Some("resource") => &[("resource", Kind::Contents)],
            _ => &[],
        },
        _ => &[],
    }
}
