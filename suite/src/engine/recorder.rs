//! Records the events of a live run: passes them to the judge and, if enabled, to a transcript.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use serde_json::Value;

use super::spool::Spool;
use crate::judge::{Judge, Observation};
use crate::model::Report;
use crate::protocol::Role;
use crate::tracking::ProtocolEvent;
use crate::transcript::{ConnectionId, ConnectionInfo, Event, EventKind, Redactor};
use crate::util::sync::lock;

/// Limit on the server messages retained per connection between two replies. It applies only when a
/// transcript is retained, since nothing else grows with a flood.
const MAX_UNSOLICITED_BYTES: usize = 64 << 20;

/// Clones share one judge.
#[derive(Clone)]
pub struct Recorder {
    started_at: Instant,
    state: Arc<Mutex<RecorderState>>,
}

struct RecorderState {
    judge: Judge,
    redactor: Redactor,
    /// Not redacted. `None` unless enabled by [`Recorder::with_transcript`].
    transcript: Option<Vec<Arc<Event>>>,
    /// If set, it has every event, and `transcript` only the latest.
    spool: Option<Spool>,
    connection_count: u32,
    last_timestamp: u64,
    /// Per connection, the bytes of server messages added to the transcript since the last reply.
    unsolicited_bytes: HashMap<ConnectionId, usize>,
}

impl Recorder {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut redactor = Redactor::default();
        secrets
            .into_iter()
            .for_each(|secret| redactor.add_secret(&secret));
        Self::with_start_time(Instant::now(), redactor)
    }

    /// Retains every subsequent event in a transcript.
    pub fn with_transcript(self) -> Self {
        self.lock().transcript.get_or_insert_default();
        self
    }

    /// Keeps every event from here on in a temporary file, for [`Self::for_each_event`].
    pub fn spool_transcript(&self) -> std::io::Result<()> {
        let mut state = self.lock();
        state.transcript.get_or_insert_default();
        if state.spool.is_none() {
            state.spool = Some(Spool::new()?);
        }
        Ok(())
    }

    /// Returns a recorder with the same start time and secrets but a separate judge, for traffic
    /// that is excluded from the report.
    pub fn create_isolated(&self) -> Self {
        Self::with_start_time(self.started_at, self.clone_redactor())
    }

    pub fn open_connection(&self, opening: ConnectionInfo) -> ConnectionId {
        let id = {
            let mut state = self.lock();
            state.connection_count += 1;
            ConnectionId(state.connection_count)
        };
        self.record(id, Instant::now(), EventKind::Open(opening));
        id
    }

    pub fn record(
        &self,
        connection: ConnectionId,
        instant: Instant,
        kind: EventKind,
    ) -> Observation {
        self.record_with_source(connection, instant, kind, None)
    }

    /// `source` is as for [`Judge::observe_with_source`].
    pub fn record_with_source(
        &self,
        connection: ConnectionId,
        instant: Instant,
        kind: EventKind,
        source: Option<Value>,
    ) -> Observation {
        let timestamp = u64::try_from(
            instant
                .saturating_duration_since(self.started_at)
                .as_micros(),
        )
        .unwrap_or(u64::MAX);
        let mut state = self.lock();
        // Evidence is ordered by timestamp, so timestamps must be strictly increasing.
        state.last_timestamp = timestamp.max(state.last_timestamp + 1);
        let event = Event {
            at: state.last_timestamp,
            connection,
            kind,
        };
        state.add_event(event, source)
    }

    /// Copies the events of `connection` from the `isolated` recorder into a new connection that
    /// starts with `opening`.
    pub fn import_connection(
        &self,
        isolated: &Self,
        connection: ConnectionId,
        opening: ConnectionInfo,
    ) -> ConnectionId {
        let imported = self.open_connection(opening);
        let events = isolated.take_events();
        let mut state = self.lock();
        for event in events
            .iter()
            .filter(|event| event.connection == connection)
            .skip(1)
        {
            state.last_timestamp = state.last_timestamp.max(event.at);
            let event = Event {
                connection: imported,
                ..Event::clone(event)
            };
            state.add_event(event, None);
        }
        imported
    }

    /// Calls `read` with the judge. `read` runs under the lock, so it must not use this recorder.
    pub fn inspect_judge<T>(&self, read: impl FnOnce(&Judge) -> T) -> T {
        read(&self.lock().judge)
    }

    /// Calls `read` with the redactor. `read` runs under the lock, so it must not use this recorder.
    pub fn inspect_redactor<T>(&self, read: impl FnOnce(&Redactor) -> T) -> T {
        read(&self.lock().redactor)
    }

    /// Returns a redactor with the secrets that are known so far.
    pub fn clone_redactor(&self) -> Redactor {
        self.lock().redactor.clone()
    }

    /// Redacts `secret` in all later output.
    pub fn add_secret(&self, secret: &str) {
        self.lock().redactor.add_secret(secret);
    }

    /// See [`Redactor::name_variables`].
    pub fn name_variables(&self, variables: impl IntoIterator<Item = (String, String)>) {
        self.lock().redactor.name_variables(variables);
    }

    /// See [`Judge::message_count`].
    pub fn message_count(&self) -> u64 {
        self.lock().judge.message_count()
    }

    /// See [`Judge::forget_ids`].
    pub fn forget_ids(&self, connection: ConnectionId) {
        self.lock().judge.forget_ids(connection);
    }

    /// See [`Judge::forget_call`].
    pub fn forget_call(&self, connection: ConnectionId, serial: u64) {
        self.lock().judge.forget_call(connection, serial);
    }

    /// Returns the events that are in memory, unredacted.
    pub fn clone_events(&self) -> Vec<Arc<Event>> {
        self.lock().transcript.clone().unwrap_or_default()
    }

    pub fn build_report(&self, target: &str) -> Report {
        let state = self.lock();
        let duration_ms = u64::try_from(self.started_at.elapsed().as_millis()).unwrap_or(u64::MAX);
        Report {
            duration_ms,
            ..state.judge.build_report(target, &state.redactor)
        }
    }

    /// Removes the events that were kept in memory so far, and returns them unredacted.
    pub fn take_events(&self) -> Vec<Arc<Event>> {
        let mut state = self.lock();
        state
            .transcript
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default()
    }

    /// Calls `visit` with each event that was kept, unredacted.
    pub fn for_each_event(&self, visit: impl FnMut(&Event)) -> std::io::Result<()> {
        let state = &mut *self.lock();
        if let Some(spool) = &mut state.spool {
            return spool.for_each_event(visit);
        }
        state
            .transcript
            .iter()
            .flatten()
            .map(Arc::as_ref)
            .for_each(visit);
        Ok(())
    }

    pub fn redact(&self, text: &str) -> String {
        self.lock().redactor.redact_text(text).into_owned()
    }

    fn lock(&self) -> MutexGuard<'_, RecorderState> {
        lock(&self.state)
    }

    fn with_start_time(started_at: Instant, redactor: Redactor) -> Self {
        let state = RecorderState {
            judge: Judge::default(),
            redactor,
            transcript: None,
            spool: None,
            connection_count: 0,
            last_timestamp: 0,
            unsolicited_bytes: HashMap::new(),
        };
        Self {
            started_at,
            state: Arc::new(Mutex::new(state)),
        }
    }
}

impl RecorderState {
    fn add_event(&mut self, mut event: Event, source: Option<Value>) -> Observation {
        self.redactor.collect_secrets(&event);
        let Some(transcript) = &mut self.transcript else {
            return self.judge.observe_with_source(event.into(), source);
        };
        let (connection, size) = (event.connection, event.kind.estimate_size());
        let is_message = matches!(
            event.kind,
            EventKind::Line {
                from: Role::Server,
                ..
            } | EventKind::Sse { .. }
        );
        let unsolicited_bytes = self.unsolicited_bytes.entry(connection).or_default();
        let was_flooded = *unsolicited_bytes > MAX_UNSOLICITED_BYTES;
        if is_message && was_flooded {
            let what = format!(
                "over {} MiB of messages came with no reply among them",
                MAX_UNSOLICITED_BYTES >> 20
            );
            event.kind = EventKind::Limit { what };
        }
        *unsolicited_bytes += if is_message { size } else { 0 };
        let is_closed = matches!(
            event.kind,
            EventKind::Close
                | EventKind::HttpEnd {
                    by: Role::Client,
                    ..
                }
        );
        let event = Arc::new(event);
        let is_duplicate = is_message
            && was_flooded
            && transcript
                .last()
                .is_some_and(|last| last.kind == event.kind);
        if let Some(spool) = self.spool.as_mut().filter(|_| !is_duplicate) {
            spool.push(&event);
            transcript.clear();
        }
        transcript.extend((!is_duplicate).then(|| event.clone()));
        let observed = self.judge.observe_with_source(event, source);
        let is_reply = |protocol_event: &ProtocolEvent| matches!(protocol_event, ProtocolEvent::Outcome(outcome) if outcome.reply().is_some());
        if is_closed || observed.protocol_events.iter().any(is_reply) {
            self.unsolicited_bytes.remove(&connection);
        }
        observed
    }
}
