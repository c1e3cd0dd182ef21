//! Proxies between a host and its server, judges both, and saves their traffic as vectors.

mod captures;
mod handshakes;
mod http;
mod layout;
mod stdio;
mod vector_builder;
mod vector_writer;

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use anyhow::{Context, Result};

pub(crate) use self::handshakes::HandshakeMonitor;
pub(crate) use self::http::proxy_http;
pub(crate) use self::stdio::proxy_stdio;
use self::vector_builder::VectorBuilder;
use self::vector_writer::IncrementalVectorWriter;
pub(crate) use self::vector_writer::{Destination, RecordingSummary, create_numbered_file};
use crate::engine::Recorder;
use crate::judge::Observation;
use crate::transcript::{ConnectionId, ConnectionInfo, EventKind, file};
use crate::util::sync::lock;

/// Receives the events of a proxy. An exchange is on disk when `observe` returns.
#[derive(Clone)]
pub(crate) struct Tap {
    pub recorder: Recorder,
    state: Arc<Mutex<RecordingState>>,
}

struct RecordingState {
    vector_builders: HashMap<ConnectionId, VectorBuilder>,
    vector_writer: IncrementalVectorWriter,
    handshakes: HandshakeMonitor,
    transcript: Option<file::CountingWriter<File>>,
    /// A write error ends the recording but must not disconnect the host from its server.
    failure: Option<anyhow::Error>,
}

impl Tap {
    pub(crate) fn new(
        recorder: Recorder,
        destination: Destination,
        transcript: Option<file::CountingWriter<File>>,
    ) -> Self {
        let recorder = if transcript.is_some() {
            recorder.with_transcript()
        } else {
            recorder
        };
        let state = RecordingState {
            vector_builders: HashMap::new(),
            vector_writer: IncrementalVectorWriter::new(destination),
            handshakes: HandshakeMonitor::default(),
            transcript,
            failure: None,
        };
        Self {
            recorder,
            state: Arc::new(Mutex::new(state)),
        }
    }

    /// Closes every connection and returns what was saved, or `None` if no request received a
    /// response.
    pub(crate) fn finish(&self) -> Result<Option<RecordingSummary>> {
        self.close();
        let mut state = self.state();
        state
            .failure
            .take()
            .map_or_else(|| state.vector_writer.finish(), Err)
    }

    /// See [`HandshakeMonitor::list_failures`].
    pub(crate) fn list_handshake_failures(&self) -> Vec<String> {
        self.state().handshakes.list_failures()
    }

    fn open(&self, opening: ConnectionInfo) -> ConnectionId {
        let mut state = self.state();
        let connection = self.recorder.open_connection(opening.clone());
        (state.handshakes).observe_event(connection, &EventKind::Open(opening));
        state
            .vector_builders
            .insert(connection, VectorBuilder::default());
        connection
    }

    fn observe(&self, connection: ConnectionId, kind: EventKind) {
        let mut state = self.state();
        if !state.vector_builders.contains_key(&connection) {
            return;
        }
        let observed = self.recorder.record(connection, Instant::now(), kind);
        state.handshakes.observe_outcomes(connection, &observed);
        if state.failure.is_none() {
            state.failure = state.save(connection, &observed, &self.recorder).err();
        }
    }

    fn close(&self) {
        self.broadcast(&EventKind::Close);
        self.state().vector_builders.clear();
    }

    fn broadcast(&self, kind: &EventKind) {
        let mut connections: Vec<_> = self.state().vector_builders.keys().copied().collect();
        connections.sort();
        for connection in connections {
            self.observe(connection, kind.clone());
        }
    }

    fn state(&self) -> MutexGuard<'_, RecordingState> {
        lock(&self.state)
    }
}

impl RecordingState {
    fn save(
        &mut self,
        connection: ConnectionId,
        observed: &Observation,
        recorder: &Recorder,
    ) -> Result<()> {
        let events = recorder.take_events();
        if let Some(writer) = &mut self.transcript {
            let written = recorder.inspect_redactor(|redactor| {
                events
                    .iter()
                    .try_for_each(|event| writer.write(&redactor.redact_event(event)))
            });
            written.context("cannot write the transcript")?;
        }
        let Some(builder) = self.vector_builders.get_mut(&connection) else {
            return Ok(());
        };
        let changes: Vec<_> = recorder.inspect_redactor(|redactor| {
            observed
                .protocol_events
                .iter()
                .flat_map(|protocol_event| builder.handle_event(protocol_event, redactor))
                .collect()
        });
        self.vector_writer.apply(connection, &builder.head, changes)
    }
}
