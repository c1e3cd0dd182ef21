//! One client's JSON-RPC session: envelopes, batches, cancellation and server requests.

use std::collections::{HashMap, HashSet};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard};

use futures_util::FutureExt;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

use super::call::{Call, HandlerError};
use super::faults::Context;
use super::sink::{MessageSink, Output, Sender};
use super::{Server, lifecycle, lock, methods, subscriptions};
use crate::protocol::jsonrpc::{self, EnvelopeDefect, Frame, Id, Kind, Message};
use crate::protocol::{Era, Revision, Revisions, Transport, code};

/// A stdio process, an HTTP session, or a single stateless POST.
pub(crate) struct Session {
    pub server: Arc<Server>,
    transport: Transport,
    /// Set if the transport has already determined the era.
    era: Option<Era>,
    state: Mutex<State>,
}

/// Stateless requests use only `running`.
#[derive(Default)]
pub(crate) struct State {
    pub revision: Option<Revision>,
    pub capabilities: Arc<Value>,
    pub initialized: bool,
    pub log_level: Option<usize>,
    pub subscribed_uris: HashSet<String>,
    /// The stream for messages that are not associated with a request.
    pub unsolicited_sender: Option<Sender>,
    running: HashMap<Id, AbortHandle>,
    pending_responses: HashMap<Id, oneshot::Sender<Message>>,
    sent_request_count: u64,
    notifier_task: Option<AbortHandle>,
}

impl Session {
    pub(crate) fn new(server: Arc<Server>, transport: Transport, era: Option<Era>) -> Arc<Self> {
        Arc::new(Self {
            server,
            transport,
            era,
            state: Mutex::default(),
        })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Every response that needs no await has been sent when this function returns.
    pub(crate) fn receive(self: &Arc<Self>, frame: Frame, sender: &Sender) {
        let has_batches = |revision: Revision| revision.has(Revisions::BATCHES);
        let accepts_batches = self.state().revision.is_some_and(has_batches);
        let (code, problem) = match frame {
            Frame::Single(message) => return self.receive_message(message, sender),
            Frame::Batch(batch) if batch.is_empty() => {
                (code::INVALID_REQUEST, "empty batch".into())
            }
            Frame::Batch(batch) if accepts_batches => return self.receive_batch(batch, sender),
            Frame::Batch(_) => (code::INVALID_REQUEST, "this revision has no batches".into()),
            Frame::Unparsable(error) => (code::PARSE_ERROR, error.to_string()),
        };
        self.create_sink(Arc::new(Message::new(Value::Null)), sender)
            .send(jsonrpc::build_error(&Value::Null, code, &problem));
    }

    /// Sends a message that is not associated with a request, if the client has a stream open for
    /// such messages.
    pub(crate) fn send_unsolicited(&self, message: Value) {
        let unsolicited_sender = self.state().unsolicited_sender.clone();
        if let Some(sender) = unsolicited_sender {
            self.create_sink(Arc::new(Message::new(Value::Null)), &sender)
                .send(message);
        }
    }

    /// Sends a request to the client. Returns `None` if the session ends before the response.
    pub(crate) async fn send_request(
        &self,
        sink: &MessageSink,
        method: &str,
        params: Value,
    ) -> Option<Message> {
        let (sender, response) = oneshot::channel();
        let id = {
            let mut state = self.state();
            state.sent_request_count += 1;
            let id = format!("server-{}", state.sent_request_count);
            state
                .pending_responses
                .retain(|_, waiter| !waiter.is_closed());
            state.pending_responses.insert(Id::Text(id.clone()), sender);
            id
        };
        sink.send(jsonrpc::build_request(id, method, params));
        response.await.ok()
    }

    /// Handles the end of client input. Requests that need no input from the client continue to
    /// run.
    pub(crate) fn end_input(&self) {
        let mut state = self.state();
        state.pending_responses.clear();
        state.unsolicited_sender = None;
        state.notifier_task.take().inspect(|task| task.abort());
    }

    pub(crate) fn close(&self) {
        self.end_input();
        for (_, task) in self.state().running.drain() {
            task.abort();
        }
    }

    fn receive_batch(self: &Arc<Self>, batch: Vec<Message>, sender: &Sender) {
        let (batch_sender, mut outputs) = mpsc::unbounded_channel();
        for message in batch {
            self.receive_message(message, &batch_sender);
        }
        drop(batch_sender);
        let sink = self.create_sink(Arc::new(Message::new(json!([]))), sender);
        let collect = poll_once(async move {
            let mut responses = Vec::new();
            while let Some(output) = outputs.recv().await {
                if output.is_response() {
                    responses.extend(output.into_value());
                } else if !matches!(output, Output::Disconnect) {
                    sink.sender.send(output).ok();
                }
            }
            if !responses.is_empty() {
                sink.send(responses.into());
            }
        });
        collect.map(tokio::spawn);
    }

    fn receive_message(self: &Arc<Self>, message: Message, sender: &Sender) {
        let sink = self.create_sink(Arc::new(message), sender);
        let interceptors = &self.server.interceptors;
        let Some(message) =
            interceptors.intercept_incoming(&sink.context, |injected| sink.send(injected))
        else {
            return;
        };
        if let Some((code, problem)) = find_envelope_error(&message) {
            let id = message.id().map_or(&Value::Null, |_| &message.value["id"]);
            return sink.send(jsonrpc::build_error(id, code, problem));
        }
        match message.kind {
            Kind::Request => self.start_request(message, sink),
            Kind::Notification if message.defect.is_none() => self.handle_notification(&message),
            Kind::Response => {
                let waiter = message
                    .id()
                    .and_then(|id| self.state().pending_responses.remove(&id));
                waiter.and_then(|waiter| waiter.send(Arc::unwrap_or_clone(message)).ok());
            }
            Kind::Notification | Kind::Other => {}
        }
    }

    fn start_request(self: &Arc<Self>, request: Arc<Message>, sink: MessageSink) {
        let id = request.id();
        let call = Call::new(self.clone(), self.select_revision(&request), request, sink);
        let future = poll_once(async move {
            let outcome = tokio::select! {
                biased;
                outcome = methods::handle_request(&call) => outcome,
                // Only in the stateless era does closing the stream cancel the request.
                () = call.sink.sender.closed(), if call.revision.is_stateless() => Err(HandlerError::Cancelled),
            };
            call.send_response(outcome);
        });
        let Some((future, id)) = future.zip(id) else {
            return;
        };
        let (session, key) = (self.clone(), id.clone());
        let mut state = self.state();
        let task = tokio::spawn(async move {
            future.await;
            session.state().running.remove(&key);
        });
        state.running.insert(id, task.abort_handle());
    }

    /// Unknown and malformed notifications are ignored.
    fn handle_notification(self: &Arc<Self>, notification: &Message) {
        let mut state = self.state();
        match notification.method() {
            "notifications/initialized" if state.revision.is_some() && !state.initialized => {
                state.initialized = true;
                let notifier_task = subscriptions::forward_changes(self.clone());
                state.notifier_task = Some(tokio::spawn(notifier_task).abort_handle());
            }
            "notifications/cancelled" => {
                let id = Id::from_value(&notification.params()["requestId"]);
                if let Some(task) = id.and_then(|id| state.running.remove(&id)) {
                    task.abort();
                }
            }
            _ => {}
        }
    }

    fn create_sink(&self, request: Arc<Message>, sender: &Sender) -> MessageSink {
        let context = Context {
            revision: self.select_revision(&request),
            transport: self.transport,
            negotiated: self.state().revision,
            request,
        };
        MessageSink {
            server: self.server.clone(),
            context: Arc::new(context),
            sender: sender.clone(),
        }
    }

    fn select_revision(&self, message: &Message) -> Revision {
        lifecycle::select_revision(&self.server, message, self.era, self.state().revision)
    }
}

/// Returns the error for an invalid envelope, which is checked before the method.
pub(super) fn find_envelope_error(message: &Message) -> Option<(i64, &'static str)> {
    match (message.kind, message.defect) {
        (Kind::Response, _)
        | (Kind::Notification, None | Some(EnvelopeDefect::PositionalParams)) => None,
        _ if !message.is_fully_parsed() => {
            Some((code::PARSE_ERROR, "JSON beyond this server's limits"))
        }
        (_, Some(flaw @ EnvelopeDefect::PositionalParams)) => {
            Some((code::INVALID_PARAMS, flaw.describe().2))
        }
        (_, flaw) => flaw.map(|flaw| (code::INVALID_REQUEST, flaw.describe().2)),
    }
}

/// Polls `future` once and returns it if it is still pending. Most requests therefore need no
/// spawned task, and take effect in arrival order.
fn poll_once<F: Future<Output = ()>>(future: F) -> Option<Pin<Box<F>>> {
    let mut future = Box::pin(future);
    let done = tokio::task::unconstrained(&mut future).now_or_never();
    done.is_none().then_some(future)
}
