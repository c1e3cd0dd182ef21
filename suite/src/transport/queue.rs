//! The events of one link, in the order in which they happened.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Mutex;
use std::time::Instant;

use serde_json::Value;
use tokio::sync::Notify;

use crate::protocol::Role;
use crate::transcript::EventKind;
use crate::util::sync::lock;

/// Reading from the target pauses while this many bytes are unread.
const MAX_BACKLOG_BYTES: usize = 1 << 20;
/// Bounds memory: a parsed value takes many times the two bytes in which it can be serialized.
const MAX_VALUES: usize = 3_000_000;

#[derive(Debug, Default)]
pub(crate) struct EventQueue {
    backlog: Mutex<Backlog>,
    filled: Notify,
    drained: Notify,
}

#[derive(Debug)]
pub struct QueuedEvent {
    pub timestamp: Instant,
    pub kind: EventKind,
    /// For an outgoing line, the message that it was serialized from.
    pub source: Option<Value>,
}

#[derive(Debug, Default)]
struct Backlog {
    events: VecDeque<QueuedEvent>,
    byte_count: usize,
}

impl EventQueue {
    pub(crate) fn push(&self, mut event: EventKind) {
        if received_bytes(&event).is_some_and(has_too_many_values) {
            let what = format!("a message holds more than {MAX_VALUES} values");
            event = EventKind::Limit { what };
        }
        self.push_with_source(event, None);
    }

    pub(crate) fn push_with_source(&self, kind: EventKind, source: Option<Value>) {
        let (timestamp, mut backlog) = (Instant::now(), lock(&self.backlog));
        backlog.byte_count += kind.estimate_size();
        backlog.events.push_back(QueuedEvent {
            timestamp,
            kind,
            source,
        });
        if backlog.events.len() == 1 {
            self.filled.notify_one();
        }
    }

    pub(crate) fn try_next(&self) -> Option<QueuedEvent> {
        let mut backlog = lock(&self.backlog);
        let next = backlog.events.pop_front()?;
        let was_full = backlog.byte_count >= MAX_BACKLOG_BYTES;
        backlog.byte_count -= next.kind.estimate_size();
        if was_full && backlog.byte_count < MAX_BACKLOG_BYTES {
            self.drained.notify_waiters();
        }
        Some(next)
    }

    pub(crate) async fn next(&self) -> (Instant, EventKind) {
        loop {
            match self.try_next() {
                Some(next) => return (next.timestamp, next.kind),
                None => self.filled.notified().await,
            }
        }
    }

    /// Waits until more may be read from the target.
    pub(crate) async fn wait_for_capacity(&self) {
        loop {
            let drained = pin!(self.drained.notified());
            if lock(&self.backlog).byte_count < MAX_BACKLOG_BYTES {
                return;
            }
            drained.await;
        }
    }
}

fn received_bytes(event: &EventKind) -> Option<&[u8]> {
    match event {
        EventKind::Line {
            from: Role::Server,
            data,
        }
        | EventKind::HttpBody { data, .. } => Some(data),
        EventKind::Sse { block, .. } => block.data.as_deref(),
        _ => None,
    }
}

fn has_too_many_values(json: &[u8]) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    let begins_value = |&&byte: &&u8| {
        is_quoted ^= byte == b'"' && !is_escaped;
        is_escaped = byte == b'\\' && !is_escaped;
        !is_quoted && matches!(byte, b',' | b'[' | b'{')
    };
    json.len() > MAX_VALUES && json.iter().filter(begins_value).count() > MAX_VALUES
}
