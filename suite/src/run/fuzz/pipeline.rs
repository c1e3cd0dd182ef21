//! Keeps many requests in flight on one connection, and tracks the case that sent each.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::statistics::FuzzStatistics;
use super::window::ConcurrencyWindow;
use crate::engine::session::{GRACE_PERIOD, OutgoingMessage, Session};
use crate::generate::cases::{self, OutgoingFrame};
use crate::judge::rules::server::predict_unanswered_finding;
use crate::judge::{FindingKey, Observation};
use crate::protocol::Role;
use crate::protocol::jsonrpc::{self, Id};
use crate::tracking::{ProtocolEvent, Relation, TrackedMessage};
use crate::transcript::{EventKind, ExchangeId};
use crate::vector::Step;

pub(super) struct RequestPipeline<'a> {
    session: &'a mut Session,
    statistics: &'a FuzzStatistics,
    /// Each finding with the position of the case that it is attributed to.
    pub findings: Vec<(FindingKey, usize)>,
    /// Requests that were considered lost and then answered, each with its latency.
    pub late_responses: Vec<(FindingKey, Duration)>,
    /// By serial number, the pending calls that were sent after every answered call.
    in_flight: BTreeMap<u64, PendingCall>,
    /// The pending calls that were sent before an answered call, and so are slow or lost.
    overtaken: BTreeMap<u64, PendingCall>,
    /// By serial number, the positions of recent calls that are not awaited.
    untracked: BTreeMap<u64, usize>,
    /// The serial numbers of the calls that timed out.
    lost: HashSet<u64>,
    /// Exchanges that have received their response, retained in case the server never closes them.
    answered: VecDeque<ExchangeId>,
    position: usize,
    window: ConcurrencyWindow,
    last_response_at: Instant,
    /// The serial number and response time of the last overtaken call to be answered. Later calls
    /// may be queued behind it.
    last_overtaken_response: (u64, Instant),
    /// Whether an HTTP exchange was aborted, in which case the server may be about to exit.
    was_aborted: bool,
}

struct PendingCall {
    tracked: Arc<TrackedMessage>,
    position: usize,
    sent_at: Instant,
}

const RECENT_CALL_LIMIT: usize = 64;
const MAX_UNTRACKED_CALLS: usize = 4096;
/// How long the exit event may lag behind a closed socket.
const EXIT_GRACE_PERIOD: Duration = Duration::from_millis(200);

impl<'a> RequestPipeline<'a> {
    pub(super) fn new(session: &'a mut Session, statistics: &'a FuzzStatistics) -> Self {
        // With several calls in flight, an elicitation cannot be attributed to a tool, so all are
        // declined.
        session
            .client_mut()
            .override_result("elicitation/create", json!({"action": "decline"}));
        Self {
            window: ConcurrencyWindow::new(session.transport()),
            session,
            statistics,
            findings: Vec::new(),
            late_responses: Vec::new(),
            in_flight: BTreeMap::new(),
            overtaken: BTreeMap::new(),
            untracked: BTreeMap::new(),
            lost: HashSet::new(),
            answered: VecDeque::new(),
            position: 0,
            last_response_at: Instant::now(),
            last_overtaken_response: (0, Instant::now()),
            was_aborted: false,
        }
    }

    pub(super) fn has_capacity(&self) -> bool {
        self.window
            .has_capacity(self.in_flight.len(), self.overtaken.len())
            && !self.was_aborted
            && !self.session.is_broken()
    }

    /// Whether the server has answered the latest call.
    pub(super) fn is_caught_up(&self) -> bool {
        self.in_flight.is_empty() && !self.was_aborted
    }

    pub(super) fn is_idle(&self) -> bool {
        self.is_caught_up() && self.overtaken.is_empty()
    }

    /// The positions of the cases that have no response yet, oldest first.
    pub(super) fn unanswered_positions(&self) -> Vec<usize> {
        let calls = self.overtaken.values().chain(self.in_flight.values());
        let mut positions: Vec<_> = calls.map(|call| call.position).collect();
        positions.dedup();
        positions
    }

    /// The position of the first in-flight case or, if there is none, of the oldest overtaken case,
    /// which may only be slow.
    pub(super) fn first_unanswered_position(&self) -> Option<usize> {
        let mut calls = self.in_flight.values().chain(self.overtaken.values());
        calls.next().map(|call| call.position)
    }

    /// Sends the `steps` that the tool-call filter allows, and returns whether any was sent.
    pub(super) fn send_case(&mut self, steps: Vec<Step>, position: usize) -> bool {
        if self.in_flight.is_empty() {
            self.last_response_at = Instant::now();
        }
        self.position = position;
        let wire_messages =
            cases::build_frames(steps, |request| self.session.complete_request(request));
        let mut has_sent = false;
        for (wire, headers) in wire_messages {
            let mut outgoing = match wire {
                OutgoingFrame::Json(message) => message.into(),
                OutgoingFrame::Raw(bytes) => OutgoingMessage::raw(bytes.0),
            };
            outgoing.headers.extend(headers);
            if self.session.send_untracked(outgoing).is_ok() {
                has_sent = true;
                self.drain_events();
            }
        }
        has_sent
    }

    /// Waits for responses. Returns `false` if the server has exited or sent none within
    /// `stall_timeout`.
    pub(super) async fn wait_for_responses(&mut self, stall_timeout: Duration) -> bool {
        if self.session.is_broken() {
            return false;
        }
        let wait_start = self.adjust_for_rate_limit(self.last_response_at);
        let stall_deadline = wait_start
            + if self.was_aborted {
                EXIT_GRACE_PERIOD
            } else {
                stall_timeout
            };
        let stall_deadline = Some(stall_deadline).filter(|_| !self.is_caught_up());
        let Some(deadline) = stall_deadline
            .into_iter()
            .chain(self.next_expiry(stall_timeout))
            .min()
        else {
            return true;
        };
        let has_received = self.receive_until(deadline).await;
        let has_stalled = !has_received
            && Some(deadline) == stall_deadline
            && self.adjust_for_rate_limit(wait_start) == wait_start;
        !has_stalled && !self.session.is_broken()
    }

    /// Processes the responses that have arrived, without blocking.
    pub(super) async fn poll_responses(&mut self) {
        self.session.respond_to_pending_requests();
        tokio::task::yield_now().await;
        self.drain_events();
    }

    /// Expires the overtaken calls that exceeded `stall_timeout`. Each becomes a candidate failure.
    pub(super) fn expire_overtaken_calls(&mut self, stall_timeout: Duration) {
        while !self.was_aborted
            && self
                .next_expiry(stall_timeout)
                .is_some_and(|expires_at| expires_at <= Instant::now())
            && let Some((serial, call)) = self.overtaken.pop_first()
        {
            self.session.untrack_call(&call.tracked);
            self.window.record_lost_request();
            self.findings
                .push((predict_unanswered_finding(&call.tracked), call.position));
            self.lost.insert(serial);
        }
    }

    /// Confirms that calls that need no response got none. Call it once [`Self::is_caught_up`]
    /// holds.
    pub(super) async fn confirm_no_response(&mut self) {
        let deadline = Instant::now() + GRACE_PERIOD;
        while self.receive_until(deadline).await {}
        let observed = self.session.record_event(EventKind::Quiet);
        self.handle_observation(observed);
    }

    async fn receive_until(&mut self, deadline: Instant) -> bool {
        let Some(observed) = self.session.next_event(deadline).await else {
            return false;
        };
        self.handle_observation(observed);
        self.drain_events();
        true
    }

    /// A wait starts no earlier than the end of a rate-limit delay.
    fn adjust_for_rate_limit(&self, event: Instant) -> Instant {
        let delayed_until = self.session.rate_limited_until();
        delayed_until.map_or(event, |delayed_until| delayed_until.max(event))
    }

    fn next_expiry(&self, stall_timeout: Duration) -> Option<Instant> {
        let (&serial, oldest) = self
            .overtaken
            .first_key_value()
            .filter(|_| !self.was_aborted)?;
        let (overtaken_serial, answered_at) = self.last_overtaken_response;
        let sent_at = match overtaken_serial < serial {
            true => oldest.sent_at.max(answered_at),
            false => oldest.sent_at,
        };
        Some(self.adjust_for_rate_limit(sent_at) + stall_timeout)
    }

    fn drain_events(&mut self) {
        while let Some(observed) = self.session.try_next_event() {
            self.handle_observation(observed);
        }
        if self.answered.len() > RECENT_CALL_LIMIT {
            for exchange in self.answered.drain(..RECENT_CALL_LIMIT / 2) {
                self.session.abort_exchange(exchange);
            }
        }
    }

    fn handle_observation(&mut self, observed: Observation) {
        for (finding, index) in observed
            .finding_keys
            .into_iter()
            .zip(observed.finding_event_indices)
        {
            let mut related_events = observed
                .protocol_events
                .get(index)
                .into_iter()
                .chain(&observed.protocol_events);
            let attributed_position =
                related_events.find_map(|protocol_event| self.find_position(protocol_event));
            self.findings
                .push((finding, attributed_position.unwrap_or(self.position)));
        }
        for protocol_event in observed.protocol_events {
            match protocol_event {
                ProtocolEvent::Message(tracked) if tracked.from == Role::Client => {
                    self.statistics
                        .record_coverage(tracked.method, tracked.subject());
                    self.track_request(tracked);
                }
                ProtocolEvent::Message(reply) => {
                    if let Relation::Late(call) = &reply.relation
                        && self.lost.remove(&call.serial)
                    {
                        let latency = Duration::from_micros(reply.event.at - call.event.at);
                        self.late_responses
                            .push((predict_unanswered_finding(call), latency));
                    }
                }
                // Aborted calls stay unanswered, so that they become the candidates.
                ProtocolEvent::Outcome(outcome) if outcome.was_aborted() => self.was_aborted = true,
                ProtocolEvent::Outcome(outcome) if !self.session.is_broken() => {
                    self.handle_response(&outcome.call)
                }
                _ => {}
            }
        }
    }

    fn track_request(&mut self, tracked: Arc<TrackedMessage>) {
        if tracked.message.method() == "notifications/cancelled" && tracked.exchange.is_none() {
            let cancelled = Id::from_value(&tracked.message.params()["requestId"]);
            let calls = self.overtaken.values().chain(self.in_flight.values());
            let mut recent = calls.rev().take(RECENT_CALL_LIMIT);
            if let Some(call) = recent.find(|call| call.tracked.message.id() == cancelled) {
                let (serial, position) = (call.tracked.serial, call.position);
                self.in_flight.remove(&serial);
                self.overtaken.remove(&serial);
                self.untrack_request(serial, position);
            }
        }
        let expects_response = tracked.requires_response()
            || tracked.exchange.is_some() && tracked.kind() != jsonrpc::Kind::Response;
        let (serial, position) = (tracked.serial, self.position);
        if !expects_response {
            return self.untrack_request(serial, position);
        }
        let call = PendingCall {
            tracked,
            position,
            sent_at: Instant::now(),
        };
        self.in_flight.insert(serial, call);
    }

    fn handle_response(&mut self, tracked: &TrackedMessage) {
        let (serial, now) = (tracked.serial, Instant::now());
        let call = if let Some(call) = self.in_flight.remove(&serial) {
            while let Some(earlier) = self
                .in_flight
                .first_entry()
                .filter(|call| *call.key() < serial)
            {
                self.overtaken.insert(*earlier.key(), earlier.remove());
            }
            call
        } else if let Some(call) = self.overtaken.remove(&serial) {
            self.window
                .record_overtaken_response(now - call.sent_at, self.overtaken.len() + 1);
            self.last_overtaken_response = (serial, now);
            call
        } else {
            return;
        };
        if let Some(exchange) = tracked.exchange {
            self.untrack_request(serial, call.position);
            self.answered.push_back(exchange);
        }
        self.last_response_at = now;
        self.window.record_response(now);
    }

    fn find_position(&self, protocol_event: &ProtocolEvent) -> Option<usize> {
        let serial = match protocol_event {
            ProtocolEvent::Message(tracked) => tracked.call()?,
            ProtocolEvent::Outcome(outcome) => &outcome.call,
            ProtocolEvent::Exchange(exchange) => exchange.calls.first()?,
        }
        .serial;
        let pending = self.in_flight.get(&serial).or(self.overtaken.get(&serial));
        (pending.map(|call| call.position)).or_else(|| self.untracked.get(&serial).copied())
    }

    fn untrack_request(&mut self, serial: u64, position: usize) {
        if self.untracked.len() == MAX_UNTRACKED_CALLS {
            self.untracked.pop_first();
        }
        self.untracked.insert(serial, position);
    }
}
