//! Buffers events that cannot be judged yet: those of a client launch until it is selected for the
//! report, and those of a login until a revision is known.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::Recorder;
use crate::judge::FindingKey;
use crate::protocol::Transport;
use crate::transcript::{ConnectionId, EventKind};
use crate::util::sync::lock;

/// A launch that exceeds either limit is stopped.
const MAX_EVENTS: usize = 200_000;
const MAX_BYTES: usize = 256 << 20;

/// Clones share one buffer.
#[derive(Clone, Debug)]
pub struct EventBuffer(Arc<Mutex<BufferedEvents>>);

#[derive(Clone, Debug, Default)]
pub struct BufferedEvents {
    /// The transport of each connection. There is always one, and the last is the current one.
    pub connections: Vec<Transport>,
    /// Each with the index of its connection.
    pub events: Vec<(usize, Instant, EventKind)>,
    last_traffic: Option<Instant>,
    byte_count: usize,
}

/// The timestamps that [`BufferedEvents::commit`] assigns.
#[derive(Clone, Copy, Debug)]
pub enum Timestamps {
    /// The time of the commit.
    Now,
    /// The first event gets this time, and the intervals between events are preserved.
    StartingAt(Instant),
}

impl EventBuffer {
    pub fn new(transport: Transport) -> Self {
        Self(Arc::new(Mutex::new(BufferedEvents {
            connections: vec![transport],
            ..BufferedEvents::default()
        })))
    }

    /// Adds a connection, which becomes the current one.
    pub fn open_connection(&self, transport: Transport) -> usize {
        let mut entries = lock(&self.0);
        entries.connections.push(transport);
        entries.connections.len() - 1
    }

    pub fn current_connection(&self) -> usize {
        lock(&self.0).connections.len().saturating_sub(1)
    }

    /// Records wire traffic, which also resets the idle timeout.
    pub fn record_traffic(&self, connection: usize, kind: EventKind) {
        let mut entries = lock(&self.0);
        entries.byte_count += match &kind {
            EventKind::Line { data, .. } => data.len(),
            EventKind::HttpRequest { request, .. } => request.body.len(),
            _ => 0,
        };
        entries.last_traffic = Some(Instant::now());
        entries.events.push((connection, Instant::now(), kind));
    }

    /// Records an event on the current connection, without resetting the idle timeout.
    pub fn record_event(&self, kind: impl Into<EventKind>) {
        let connection = self.current_connection();
        lock(&self.0)
            .events
            .push((connection, Instant::now(), kind.into()));
    }

    pub fn last_traffic(&self) -> Option<Instant> {
        lock(&self.0).last_traffic
    }

    pub fn is_full(&self) -> bool {
        let entries = lock(&self.0);
        entries.events.len() > MAX_EVENTS || entries.byte_count > MAX_BYTES
    }

    pub fn get_event_count(&self) -> usize {
        lock(&self.0).events.len()
    }

    /// Returns a copy of the events from `first_index` on.
    pub fn copy_events(&self, first_index: usize) -> BufferedEvents {
        let mut copy = lock(&self.0).clone();
        copy.events.drain(..first_index.min(copy.events.len()));
        copy
    }

    /// Removes and returns the buffered events. Events recorded later are discarded.
    pub fn take_events(&self) -> BufferedEvents {
        std::mem::take(&mut lock(&self.0))
    }
}

impl BufferedEvents {
    /// Passes the events to `recorder`, and returns their findings. `connection_ids` has one id for
    /// each element of `connections`.
    pub fn commit(
        &self,
        recorder: &Recorder,
        connection_ids: &[ConnectionId],
        timestamps: Timestamps,
    ) -> Vec<FindingKey> {
        let Some(&(_, first_instant, _)) = self.events.first() else {
            return Vec::new();
        };
        let mut findings = Vec::new();
        for (index, instant, kind) in &self.events {
            let instant = match timestamps {
                Timestamps::Now => Instant::now(),
                Timestamps::StartingAt(start) => start + (*instant - first_instant),
            };
            findings.extend(
                recorder
                    .record(connection_ids[*index], instant, kind.clone())
                    .finding_keys,
            );
        }
        findings
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn commit_maps_connections_and_preserves_intervals() {
        let recorder = Recorder::new([]).with_transcript();
        let first_instant = Instant::now();
        let buffered = BufferedEvents {
            connections: vec![Transport::Stdio; 2],
            events: vec![
                (1, first_instant, EventKind::Quiet),
                (0, first_instant + Duration::from_secs(2), EventKind::Quiet),
            ],
            ..BufferedEvents::default()
        };
        let ids = [ConnectionId(4), ConnectionId(9)];
        let start = first_instant + Duration::from_secs(60);
        buffered.commit(&recorder, &ids, Timestamps::StartingAt(start));
        let events = recorder.take_events();
        assert_eq!([events[1].connection, events[0].connection], ids);
        assert!(events[0].at >= 60_000_000);
        assert_eq!(events[1].at - events[0].at, 2_000_000);
    }

    #[test]
    fn copy_events_skips_earlier_events_and_keeps_the_buffer() {
        let buffer = EventBuffer::new(Transport::Http);
        buffer.record_event(EventKind::Quiet);
        buffer.record_event(EventKind::Close);
        let copy = buffer.copy_events(1);
        assert!(matches!(copy.events[..], [(0, _, EventKind::Close)]));
        assert_eq!(buffer.get_event_count(), 2);
    }
}
