//! The mock server that a vector describes.
//!
//! `script` selects the steps for a request and `defaults` provides the default responses. This
//! module executes the steps, and `http` and `stdio` deliver the messages in the variants of
//! `encoding` that the vector requests.

pub(crate) mod bridge;
mod defaults;
mod encoding;
pub(crate) mod http;
pub(crate) mod media;
mod script;
pub(crate) mod stdio;

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::{mpsc, watch};

pub(crate) use self::script::ObservedClientState;

use self::bridge::BridgeCommand;
use self::encoding::EncodingVariants;
use self::script::{Script, Step};
use crate::engine::event_buffer::EventBuffer;
use crate::judge::rules::client::launch::Note;
use crate::protocol::jsonrpc::{Id, Kind, Message};
use crate::protocol::sse::SseEvent;
use crate::protocol::{Payload, Revision, meta};
use crate::util::sync::lock;
use crate::vector::client::{Action, ClientVector, Form};

/// Lets the client read the last event of a stream before the stream is closed.
const DISCONNECT_DELAY: Duration = Duration::from_millis(50);

pub(crate) struct MockServer {
    pub log: EventBuffer,
    variants: EncodingVariants,
    script: Mutex<Script>,
    wait_state: watch::Sender<WaitState>,
    /// The id of the latest `subscriptions/listen` request, and the sink for its notifications.
    subscription: Mutex<Option<(Value, MessageSink)>>,
    /// Whether the next GET request gets a stream. `get_stream` holds that stream until it is used.
    offers_get: AtomicBool,
    get_stream: Mutex<Option<MessageSink>>,
}

/// The state that in-progress responses wait on.
#[derive(Default)]
struct WaitState {
    /// Pending server requests, each with the id of the client request whose response waits for it.
    pending_requests: HashMap<Id, Value>,
    cancelled: HashSet<Id>,
    /// The id of the latest task that the client has started.
    task: Option<Value>,
    /// A stream that the client has resumed, with its `Last-Event-ID`.
    resumed: Option<(String, MessageSink)>,
}

/// The destination of the server's messages.
#[derive(Clone)]
enum MessageSink {
    Stdio(mpsc::Sender<BridgeCommand>),
    Events(mpsc::Sender<Vec<u8>>),
}

impl MockServer {
    /// `canary` is the base URL at which fetches are recorded.
    pub(crate) fn new(
        vector: &ClientVector,
        revision: Revision,
        canary: &str,
        log: EventBuffer,
    ) -> Arc<Self> {
        let script = Script::new(vector, revision, canary);
        for expect in script.build_initial_expectations() {
            log.record_event(Note::Expect(expect.into()));
        }
        Arc::new(Self {
            log,
            variants: EncodingVariants::new(&vector.forms, revision),
            script: Mutex::new(script),
            wait_state: watch::Sender::default(),
            subscription: Mutex::default(),
            offers_get: vector
                .actions()
                .any(|action| matches!(action, Action::CallOnGet(_)))
                .into(),
            get_stream: Mutex::default(),
        })
    }

    pub(crate) fn get_client_state(&self) -> ObservedClientState {
        lock(&self.script).client_state.clone()
    }

    /// Processes `message` and returns the steps to execute.
    fn handle_message(&self, message: &Message) -> Vec<Step> {
        match message.kind {
            Kind::Request => {
                let (steps, expectations) = lock(&self.script).handle_request(message);
                expectations
                    .into_iter()
                    .for_each(|expect| self.log.record_event(Note::Expect(expect.into())));
                return self.variants.apply_variants(message, steps);
            }
            Kind::Response => self
                .wait_state
                .send_modify(|state| state.record_response(message)),
            _ => self
                .wait_state
                .send_modify(|state| state.cancelled.extend(get_cancelled_id(message))),
        }
        Vec::new()
    }

    /// Spawns a task for each of `messages` that needs a response. All responses go to `sink`.
    fn dispatch_messages(self: &Arc<Self>, messages: Vec<Message>, sink: &MessageSink) {
        for message in messages {
            let steps = self.handle_message(&message);
            if !steps.is_empty() {
                tokio::spawn(self.clone().execute_steps(
                    message.value["id"].clone(),
                    steps,
                    sink.clone(),
                ));
            }
        }
    }

    /// Executes `steps` for request `id` until they end or `sink` is closed.
    async fn execute_steps(self: Arc<Self>, id: Value, steps: Vec<Step>, mut sink: MessageSink) {
        for step in steps {
            if let Step::Disconnect(retry) = step {
                match self
                    .disconnect_and_wait_for_resumption(&id, retry, sink)
                    .await
                {
                    Some(resumed) => sink = resumed,
                    None => return,
                }
                continue;
            }
            tokio::select! {
                biased;
                () = self.execute_step(&id, step, &sink) => {}
                () = sink.closed() => return,
            }
        }
    }

    async fn execute_step(&self, id: &Value, step: Step, sink: &MessageSink) {
        match step {
            Step::Respond(response) => {
                self.wait_until(|state| state.has_responses_for(id)).await;
                self.send_message(&response, sink).await;
            }
            Step::Send(message) => self.send_and_track(id, &message, sink).await,
            Step::AboutTask(mut request) => {
                self.wait_until(|state| state.has_responses_for(id)).await;
                let task = self.wait_state.borrow().task.clone();
                if let Some(task) = task {
                    request["params"] = serde_json::json!({"taskId": task});
                    self.send_and_track(id, &request, sink).await;
                }
            }
            Step::OnGet(request) => {
                let stream = lock(&self.get_stream).take();
                if let Some(stream) =
                    stream.filter(|stream| stream.closed().now_or_never().is_none())
                {
                    self.send_and_track(id, &request, &stream).await;
                }
            }
            Step::Raw(bytes) => self.write_payload(bytes, sink).await,
            Step::Subscribe => *lock(&self.subscription) = Some((id.clone(), sink.clone())),
            Step::Publish(notification) => self.publish(notification).await,
            Step::Pause(duration) => tokio::time::sleep(duration).await,
            Step::Hold => {
                self.wait_until(|state| {
                    Id::from_value(id).is_some_and(|id| state.cancelled.contains(&id))
                })
                .await
            }
            Step::Exit(code) => sink.send_command(BridgeCommand::Exit(code)).await,
            Step::Status(_) | Step::EndSession | Step::Disconnect(_) => {}
        }
    }

    /// Sends `message`. A request stays pending until it is answered or cancelled.
    async fn send_and_track(&self, parent_id: &Value, message: &Value, sink: &MessageSink) {
        let call = Message::new(message.clone());
        let expects_response = call.kind == Kind::Request && call.defect.is_none();
        let request_id = call
            .id()
            .filter(|_| expects_response && self.get_client_state().negotiated.is_some());
        let cancelled_id = get_cancelled_id(&call);
        self.wait_state.send_modify(|state| {
            state
                .pending_requests
                .extend(request_id.map(|id| (id, parent_id.clone())));
            state
                .pending_requests
                .retain(|id, _| Some(id) != cancelled_id.as_ref());
        });
        self.send_message(message, sink).await;
    }

    async fn publish(&self, mut notification: Value) {
        let Some((id, sink)) = lock(&self.subscription).clone() else {
            return;
        };
        if notification["params"].is_object() || notification["params"].is_null() {
            notification["params"]["_meta"] = serde_json::json!({meta::SUBSCRIPTION_ID: id});
        }
        self.send_message(&notification, &sink).await;
    }

    /// Ends an event stream, and returns the one on which the client resumes it.
    async fn disconnect_and_wait_for_resumption(
        &self,
        id: &Value,
        retry: u64,
        sink: MessageSink,
    ) -> Option<MessageSink> {
        let MessageSink::Events(events) = sink else {
            return Some(sink);
        };
        let event_id = format!(
            "break-{}",
            id.to_string()
                .replace(|c: char| !c.is_ascii_alphanumeric(), "")
        );
        let event = SseEvent {
            id: Some(event_id.clone()),
            retry: Some(retry),
            ..self.variants.build_placeholder_event()
        };
        events.send(event.encode()).await.ok()?;
        tokio::time::sleep(DISCONNECT_DELAY).await;
        drop(events);
        self.wait_until(|state| {
            state
                .resumed
                .as_ref()
                .is_some_and(|(last_event_id, _)| *last_event_id == event_id)
        })
        .await;
        let mut resumed = None;
        self.wait_state
            .send_modify(|state| resumed = state.resumed.take());
        resumed.map(|(_, sink)| sink)
    }

    async fn send_message(&self, message: &Value, sink: &MessageSink) {
        self.write_payload(self.variants.serialize_message(message), sink)
            .await;
    }

    async fn write_payload(&self, bytes: Payload, sink: &MessageSink) {
        match sink {
            MessageSink::Events(events) => {
                drop(events.send(self.variants.encode_event(&bytes)).await)
            }
            MessageSink::Stdio(_) => {
                if self.variants.has(Form::Stderr) {
                    sink.send_command(BridgeCommand::Stderr(encoding::STDERR_ERROR_LINE.into()))
                        .await;
                }
                sink.send_command(BridgeCommand::Stdout([&bytes[..], b"\n"].concat().into()))
                    .await;
            }
        }
    }

    async fn wait_until(&self, condition: impl Fn(&WaitState) -> bool) {
        // `self` owns the sender, so the wait cannot fail.
        self.wait_state.subscribe().wait_for(condition).await.ok();
    }
}

impl WaitState {
    /// Ignores server requests sent during other requests, which may have been lost with their
    /// streams.
    fn has_responses_for(&self, request: &Value) -> bool {
        self.pending_requests
            .values()
            .all(|parent_id| parent_id != request)
    }

    /// Also accepts an id of the wrong JSON type: the judge reports that, and the mock server must
    /// not wait indefinitely.
    fn record_response(&mut self, response: &Message) {
        if let Some(task) = response.value.pointer("/result/task/taskId") {
            self.task = Some(task.clone());
        }
        let id = response
            .id()
            .filter(|id| self.pending_requests.contains_key(id));
        let matches_loosely = |pending_id: &&Id| {
            pending_id.to_string().trim_matches('"')
                == response.value["id"].to_string().trim_matches('"')
        };
        if let Some(id) = id.or_else(|| self.pending_requests.keys().find(matches_loosely).cloned())
        {
            self.pending_requests.remove(&id);
        }
    }
}

impl MessageSink {
    async fn send_command(&self, command: BridgeCommand) {
        if let Self::Stdio(commands) = self {
            commands.send(command).await.ok();
        }
    }

    async fn closed(&self) {
        match self {
            Self::Stdio(commands) => commands.closed().await,
            Self::Events(events) => events.closed().await,
        }
    }
}

fn get_cancelled_id(message: &Message) -> Option<Id> {
    Id::from_value(&message.params()["requestId"])
        .filter(|_| message.method() == "notifications/cancelled")
}
