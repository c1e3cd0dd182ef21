//! Runs the hooks of the selected faults and quirks. If there are none, no data is copied.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;

use super::{
    BytesHook, Context, Edit, Fault, HookState, HttpReplyHook, HttpRequestHook, IncomingHook,
    OutgoingHook, SseEventHook,
};
use crate::protocol::http::HttpRequest;
use crate::protocol::jsonrpc::Message;
use crate::protocol::sse::SseEvent;
use crate::reference::server::{Options, QUIRKS};
use crate::transport::listen::Reply;
use crate::util::suggest::find_closest;

pub(crate) struct Interceptors {
    active: Vec<&'static Fault>,
    state: HookState,
}

impl Interceptors {
    pub(crate) fn from_names(faults: &[String], quirks: &[String]) -> Result<Self> {
        let quirks = quirks
            .iter()
            .map(|name| find_fault("quirk", name, QUIRKS.iter()));
        let faults = faults
            .iter()
            .map(|name| find_fault("fault", name, super::all()));
        Ok(Self {
            active: quirks.chain(faults).collect::<Result<_>>()?,
            state: HookState::default(),
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.active.is_empty()
    }

    pub(crate) fn configure(&self, options: &mut Options) {
        self.hooks(|fault| fault.configure)
            .for_each(|hook| hook(options));
    }

    /// Returns the message for the server, or `None` if a hook discarded it.
    pub(crate) fn intercept_incoming(
        &self,
        context: &Context,
        send: impl FnMut(Value),
    ) -> Option<Arc<Message>> {
        let mut hooks = self.hooks(|fault| fault.incoming).peekable();
        if hooks.peek().is_none() {
            return Some(context.request.clone());
        }
        let mut incoming = IncomingHook {
            message: context.request.value.clone(),
            context,
            state: &self.state,
            is_forwarded: true,
            injected_messages: Vec::new(),
        };
        hooks.for_each(|hook| hook(&mut incoming));
        incoming.injected_messages.into_iter().for_each(send);
        let ambiguity = context.request.ambiguity.clone();
        incoming
            .is_forwarded
            .then(|| Arc::new(Message::from_value(incoming.message, ambiguity)))
    }

    /// Calls `deliver` with each batch of messages to send and its delay.
    pub(crate) fn intercept_outgoing(
        &self,
        context: &Context,
        message: Value,
        deliver: impl Fn(Vec<Value>, Duration),
    ) {
        let mut outgoing = OutgoingHook {
            message,
            request: &context.request,
            context,
            state: &self.state,
            delay: Duration::ZERO,
            before: Vec::new(),
            after: Vec::new(),
            is_sent: true,
        };
        for fault in &self.active {
            if let Some((_, replacement)) = fault
                .error_code_replacement
                .filter(|&(original, _)| outgoing.is_error(original))
            {
                outgoing.message.set("/error/code", replacement);
            }
            if let Some((_, hook)) = fault
                .result
                .filter(|(method, _)| outgoing.is_result_of(method))
            {
                outgoing.message.edit_each("/result", hook);
            }
            if let Some(hook) = fault.outgoing {
                hook(&mut outgoing);
            }
        }
        deliver(outgoing.before, Duration::ZERO);
        let message = outgoing.is_sent.then_some(outgoing.message);
        deliver(
            message.into_iter().chain(outgoing.after).collect(),
            outgoing.delay,
        );
    }

    pub(crate) fn run_start_hooks(&self) {
        self.hooks(|fault| fault.start).for_each(|hook| hook());
    }

    pub(crate) fn intercept_stdin(&self, line: &mut Vec<u8>) {
        self.edit_bytes(|fault| fault.stdin, &Value::Null, line);
    }

    pub(crate) fn intercept_stdout(&self, message: &Value, line: &mut Vec<u8>) {
        self.edit_bytes(|fault| fault.stdout, message, line);
    }

    pub(crate) fn run_end_hooks(&self) {
        self.hooks(|fault| fault.end).for_each(|hook| hook());
    }

    /// Returns the request for the server, or the reply that a hook substituted.
    pub(crate) fn intercept_http_request(
        &self,
        request: &Arc<HttpRequest>,
    ) -> Result<Arc<HttpRequest>, Reply> {
        let mut hooks = self.hooks(|fault| fault.http_request).peekable();
        if hooks.peek().is_none() {
            return Ok(request.clone());
        }
        let mut incoming = HttpRequestHook {
            request: HttpRequest::clone(request),
            message: &parse_body(request),
            state: &self.state,
            reply: None,
        };
        hooks.for_each(|hook| hook(&mut incoming));
        incoming.reply.map_or(Ok(Arc::new(incoming.request)), Err)
    }

    pub(crate) fn intercept_http_reply(&self, request: &HttpRequest, reply: &mut Reply) {
        for hook in self.hooks(|fault| fault.http_reply) {
            hook(&mut HttpReplyHook {
                reply,
                request,
                message: &parse_body(request),
                state: &self.state,
            });
        }
    }

    /// Returns the bytes to send for `event`.
    pub(crate) fn intercept_event(&self, request: &HttpRequest, event: SseEvent) -> Vec<u8> {
        let (before, after, state) = (Vec::new(), Vec::new(), &self.state);
        let mut outgoing = SseEventHook {
            event: Some(event),
            before,
            after,
            request,
            state,
        };
        self.hooks(|fault| fault.event)
            .for_each(|hook| hook(&mut outgoing));
        let events = outgoing
            .before
            .iter()
            .chain(&outgoing.event)
            .chain(&outgoing.after);
        let mut bytes = events.flat_map(SseEvent::encode).collect();
        self.edit_bytes(|fault| fault.event_bytes, &Value::Null, &mut bytes);
        bytes
    }

    fn edit_bytes(
        &self,
        select_hook: fn(&Fault) -> Option<BytesHookFn>,
        message: &Value,
        bytes: &mut Vec<u8>,
    ) {
        for hook in self.hooks(select_hook) {
            hook(&mut BytesHook {
                bytes,
                message,
                state: &self.state,
            });
        }
    }

    fn hooks<H>(&self, select_hook: fn(&Fault) -> Option<H>) -> impl Iterator<Item = H> {
        self.active
            .iter()
            .filter_map(move |fault| select_hook(fault))
    }
}

type BytesHookFn = fn(&mut BytesHook<'_>);

fn find_fault(
    kind: &str,
    name: &str,
    known: impl Iterator<Item = &'static Fault> + Clone,
) -> Result<&'static Fault> {
    if let Some(found) = known.clone().find(|fault| fault.name == name) {
        return Ok(found);
    }
    let closest = find_closest(name, known.map(|fault| fault.name));
    let hint = closest
        .map(|suggestion| format!("did you mean {suggestion}? "))
        .unwrap_or_default();
    bail!("unknown {kind} {name:?}; {hint}--list-{kind}s shows them all")
}

fn parse_body(request: &HttpRequest) -> Value {
    serde_json::from_slice(&request.body).unwrap_or_default()
}
