//! A judged connection to a server. The session acts as a conforming client unless a caller
//! overrides that.

mod compose;
mod factory;
mod input;
mod lifecycle;
mod streams;
mod tasks;
mod wait;

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::compose::OutgoingMessage;
pub use self::factory::SessionFactory;
pub use self::input::{InputCallResult, MAX_INPUT_ROUNDS, RoundOptions};
pub use crate::client_core::wait::{GRACE_PERIOD, Responsiveness, ToolHistory};

use crate::client_core::{ClientCore, StreamResumer, WaitPolicy};
use crate::judge::{FindingKey, Observation};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Revision, Role, Transport, json, method};
use crate::tracking::{Catalog, Connection, Outcome, ProtocolEvent, TrackedMessage};
use crate::transcript::{ConnectionId, EventKind, ExchangeId, Expectation};
use crate::transport::{Link, SendError};

/// Does the I/O for a [`ClientCore`] and a [`WaitPolicy`], and passes every event to the judge.
pub struct Session {
    factory: SessionFactory,
    id: ConnectionId,
    revision: Revision,
    client: ClientCore,
    /// The findings on this connection that no caller has consumed yet.
    findings: HashSet<FindingKey>,
    /// The server's requests and notifications that no caller has consumed yet.
    inbox: VecDeque<Arc<TrackedMessage>>,
    link: Link,
    /// By serial number, the calls that have a `RequestHandle`, each with its outcome once known.
    tracked_calls: HashMap<u64, Option<Outcome>>,
    /// The tool that was called last.
    last_called_tool: Option<String>,
    /// The standalone stream on which a handshake-era server may send unsolicited messages.
    standalone_stream: Option<ExchangeId>,
    /// The POST URL announced by an HTTP+SSE server.
    endpoint: Option<String>,
    resumer: StreamResumer,
    wait_policy: WaitPolicy,
    has_exited: bool,
    is_broken: bool,
}

/// Identifies a sent message or HTTP request, so that its outcome can be awaited.
#[derive(Clone, Debug, Default)]
pub struct RequestHandle {
    /// The messages that the judge parsed from it: one, several for a batch, or none.
    pub calls: Vec<Arc<TrackedMessage>>,
    pub exchange: Option<ExchangeId>,
}

const INBOX_CAPACITY: usize = 256;

impl Session {
    fn new(factory: SessionFactory, link: Link, revision: Revision) -> Self {
        let connector = &factory.connector;
        let startup_timeout =
            (connector.transport() == Transport::Stdio).then(|| connector.startup_timeout());
        Self {
            id: factory
                .recorder
                .open_connection(factory.build_opening(revision)),
            wait_policy: WaitPolicy::new(
                factory.latency.clone(),
                factory.tool_history.clone(),
                startup_timeout,
            ),
            factory,
            revision,
            client: ClientCore::new(revision),
            findings: HashSet::new(),
            inbox: VecDeque::new(),
            link,
            tracked_calls: HashMap::new(),
            last_called_tool: None,
            standalone_stream: None,
            endpoint: None,
            resumer: StreamResumer::default(),
            has_exited: false,
            is_broken: false,
        }
    }

    /// The factory that created this session.
    pub fn factory(&self) -> &SessionFactory {
        &self.factory
    }

    /// The id of the connection in the recorder.
    pub fn id(&self) -> ConnectionId {
        self.id
    }

    /// The revision under test.
    pub fn revision(&self) -> Revision {
        self.revision
    }

    /// Sets the response timeout of this session and of its reconnections.
    pub fn set_timeout(&mut self, timeout: Duration) {
        self.factory.timeout = timeout;
    }

    /// The protocol state of the client.
    pub fn client(&self) -> &ClientCore {
        &self.client
    }

    /// The protocol state of the client, for overriding its capabilities and responses.
    pub fn client_mut(&mut self) -> &mut ClientCore {
        &mut self.client
    }

    /// Sends without tracking the call, for callers that read outcomes from
    /// [`Self::next_event`].
    pub fn send_untracked(
        &mut self,
        outgoing: OutgoingMessage,
    ) -> Result<Option<ExchangeId>, SendError> {
        if self.transport() == Transport::Stdio {
            return outgoing.send_as_line(&mut self.link).map(|()| None);
        }
        let request = self.build_http_request(outgoing);
        self.link.send_http(request).map(Some)
    }

    /// Sends `outgoing` and returns a handle for [`Self::wait_for_outcome`].
    pub fn send(
        &mut self,
        outgoing: OutgoingMessage,
        expectation: Option<Expectation>,
    ) -> Result<RequestHandle, SendError> {
        self.drain_events();
        let exchange = self.send_untracked(outgoing)?;
        if let Some(expectation) = expectation {
            self.record_event(EventKind::Expect(expectation));
        }
        let mut calls = Vec::new();
        for protocol_event in self.drain_events() {
            if let ProtocolEvent::Message(message) = protocol_event
                && message.from == Role::Client
            {
                self.tracked_calls.insert(message.serial, None);
                calls.push(message);
            }
        }
        Ok(RequestHandle { calls, exchange })
    }

    /// Sends a request, completed by [`Self::complete_request`], and waits for its outcome.
    pub async fn call(&mut self, method: &str, params: Value) -> Option<Outcome> {
        let handle = self.send_request(method, params).ok()?;
        self.wait_for_outcome(&handle).await
    }

    /// Responds to pending server requests and judges the next event. Returns `None` at `deadline`.
    pub async fn next_event(&mut self, deadline: Instant) -> Option<Observation> {
        self.respond_to_pending_requests();
        loop {
            let wake_at = self
                .resume_streams()
                .map_or(deadline, |resume_at| resume_at.min(deadline));
            if Instant::now() >= deadline {
                return None;
            }
            if let Some(observed) = self.try_next_event() {
                return Some(observed);
            }
            if let Ok((instant, kind)) =
                tokio::time::timeout_at(wake_at.into(), self.link.next()).await
            {
                return Some(self.handle_event(instant, kind, None));
            }
        }
    }

    /// Like [`Self::next_event`], for an event that has already arrived.
    pub fn try_next_event(&mut self) -> Option<Observation> {
        let next = self.link.try_next()?;
        Some(self.handle_event(next.timestamp, next.kind, next.source))
    }

    /// Like [`Self::drain_findings`], but closes a broken connection first, since some
    /// findings are deferred until then.
    pub fn take_findings(&mut self) -> HashSet<FindingKey> {
        if self.is_broken {
            self.record_event(EventKind::Close);
        }
        self.drain_findings()
    }

    /// The findings on this connection that no caller has consumed yet.
    pub fn findings(&self) -> &HashSet<FindingKey> {
        &self.findings
    }

    /// Discards the findings that do not satisfy `predicate`.
    pub fn retain_findings(&mut self, predicate: impl FnMut(&FindingKey) -> bool) {
        self.findings.retain(predicate);
    }

    /// Removes and returns the findings so far.
    pub fn drain_findings(&mut self) -> HashSet<FindingKey> {
        std::mem::take(&mut self.findings)
    }

    /// Waits until `deadline` for a server request or notification that satisfies `predicate`, and
    /// removes it from the inbox.
    pub async fn receive_message(
        &mut self,
        deadline: Instant,
        predicate: impl Fn(&Value) -> bool,
    ) -> Option<Arc<TrackedMessage>> {
        let find_index = |session: &Self| {
            (session.inbox.iter()).position(|tracked| predicate(&tracked.message.value))
        };
        self.wait_until(deadline, |session| find_index(session).is_some())
            .await;
        let index = find_index(self)?;
        self.inbox.remove(index)
    }

    /// Discards the server requests and notifications that no caller has received.
    pub fn clear_inbox(&mut self) {
        self.inbox.clear();
    }

    /// Records an event that originates in the harness.
    pub fn record_event(&mut self, kind: EventKind) -> Observation {
        self.handle_event(Instant::now(), kind, None)
    }

    /// Whether the server has exited or stopped responding, so that a new connection is needed.
    pub fn is_broken(&self) -> bool {
        self.is_broken || self.link.is_stopped()
    }

    pub fn has_exited(&self) -> bool {
        self.has_exited
    }

    pub fn transport(&self) -> Transport {
        self.factory.connector.transport()
    }

    /// The side-effect-free method that every server of this revision implements.
    pub fn probe_method(&self) -> &'static str {
        method::probe_method(self.revision)
    }

    pub fn abort_exchange(&mut self, exchange: ExchangeId) {
        self.link.abort(exchange);
        self.drain_events();
    }

    /// Calls `read` with the judge's state for this connection and the server's catalog.
    pub fn inspect<T: Default>(&self, read: impl FnOnce(&Connection, &Catalog) -> T) -> T {
        self.factory.recorder.inspect_judge(|judge| {
            let entry = judge.connection(self.id).zip(judge.catalog(self.id));
            entry
                .map(|(connection, catalog)| read(connection, catalog))
                .unwrap_or_default()
        })
    }

    /// Moves the buffered events of this session to the recorder of `factory`, as a test of
    /// `revision`.
    pub fn commit(&mut self, factory: &SessionFactory, revision: Revision) {
        self.id = factory.recorder.import_connection(
            &self.factory.recorder,
            self.id,
            factory.build_opening(revision),
        );
        self.wait_policy
            .set_history(factory.latency.clone(), factory.tool_history.clone());
        self.client.set_revision(revision);
        (self.factory, self.revision) = (factory.clone(), revision);
    }

    fn send_request(&mut self, method: &str, params: Value) -> Result<RequestHandle, SendError> {
        let request =
            self.complete_request(crate::protocol::jsonrpc::build_notification(method, params));
        self.send(request.into(), None)
    }

    /// Judges the events that have already arrived.
    fn drain_events(&mut self) -> Vec<ProtocolEvent> {
        let mut protocol_events = Vec::new();
        while let Some(observed) = self.try_next_event() {
            protocol_events.extend(observed.protocol_events);
        }
        protocol_events
    }

    fn handle_event(
        &mut self,
        instant: Instant,
        kind: EventKind,
        source: Option<Value>,
    ) -> Observation {
        self.has_exited |= matches!(kind, EventKind::Exit { .. });
        self.is_broken |=
            self.has_exited || matches!(kind, EventKind::Limit { .. } | EventKind::Eof { .. });
        if matches!(&kind, EventKind::HttpHead { head, .. } if head.status == 401) {
            self.factory
                .received_challenge
                .store(true, Ordering::Relaxed);
        }
        self.update_stream_state(&kind);
        let observed = self
            .factory
            .recorder
            .record_with_source(self.id, instant, kind, source);
        self.findings.extend(observed.finding_keys.iter().cloned());
        for protocol_event in &observed.protocol_events {
            match protocol_event {
                ProtocolEvent::Message(tracked) if tracked.from == Role::Server => {
                    self.handle_server_message(tracked, instant)
                }
                ProtocolEvent::Message(tracked) if tracked.message.method() == "tools/call" => {
                    self.last_called_tool = tracked.subject().map(str::to_owned)
                }
                ProtocolEvent::Message(_) => {}
                ProtocolEvent::Outcome(outcome) => self.handle_outcome(outcome),
                ProtocolEvent::Exchange(exchange) => self.schedule_resumption(exchange),
            }
        }
        observed
    }

    fn handle_server_message(&mut self, tracked: &Arc<TrackedMessage>, instant: Instant) {
        self.wait_policy.record_server_message(tracked, instant);
        if !matches!(tracked.kind(), Kind::Request | Kind::Notification) {
            return;
        }
        if tracked.kind() == Kind::Request {
            self.client.enqueue_request(tracked);
        }
        if self.inbox.len() < INBOX_CAPACITY {
            self.inbox.push_back(tracked.clone());
        }
    }

    fn handle_outcome(&mut self, outcome: &Outcome) {
        if outcome.call.from == Role::Server {
            return;
        }
        // The steps after a blocked call cannot be tested either.
        self.is_broken |= outcome.is_blocked();
        self.factory
            .tool_history
            .record_outcome(outcome, self.factory.timeout);
        if let Some(result) = outcome.reply().and_then(|reply| reply.message.result()) {
            let filter = self.factory.connector.filter();
            match outcome.method() {
                "tools/list" => {
                    filter.register_tools(outcome.call.revision, json::items(&result["tools"]))
                }
                "tools/call" => result["taskId"]
                    .as_str()
                    .or(result["task"]["taskId"].as_str())
                    .into_iter()
                    .for_each(|id| filter.register_own_task(id)),
                _ => {}
            }
        }
        if let Some(slot) = self.tracked_calls.get_mut(&outcome.call.serial) {
            *slot = Some(outcome.clone());

            let is_queued_behind = |(serial, slot): (&u64, &Option<Outcome>)| {
                *serial > outcome.call.serial && slot.is_none()
            };
            let has_queued_call = self.tracked_calls.iter().any(is_queued_behind);
            self.wait_policy
                .record_outcome(outcome, has_queued_call, Instant::now());
        }
    }
}
