//! Fixtures for the unit tests of this module.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::protocol::jsonrpc::{self, Message};
use crate::protocol::{Revision, Role, method};
use crate::tracking::{Answer, Defect, Outcome, Relation, TrackedMessage};
use crate::transcript::{ConnectionId, Event, EventKind};

pub(super) const TIMEOUT: Duration = Duration::from_secs(10);

/// The virtual time `milliseconds` after a fixed origin.
pub(super) fn at_ms(milliseconds: u64) -> Instant {
    static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
    *ORIGIN + Duration::from_millis(milliseconds)
}

pub(super) fn build_message(from: Role, value: Value, sent_at_ms: u64) -> TrackedMessage {
    let message = Message::new(value);
    TrackedMessage {
        serial: 1,
        from,
        revision: Revision::Nov2025,
        method: method::find_in_any_revision(message.method()),
        message,
        defects: Vec::new(),
        relation: Relation::None,
        event: Arc::new(Event {
            at: sent_at_ms * 1000,
            connection: ConnectionId(1),
            kind: EventKind::Quiet,
        }),
        exchange: None,
        batch_index: None,
    }
}

pub(super) fn build_call(method: &str) -> Arc<TrackedMessage> {
    let request = jsonrpc::build_request(1, method, Value::Null);
    Arc::new(build_message(Role::Client, request, 0))
}

pub(super) fn build_tool_call(tool: &str, defects: Vec<Defect>) -> Arc<TrackedMessage> {
    let request = jsonrpc::build_request(1, "tools/call", json!({"name": tool}));
    Arc::new(TrackedMessage {
        defects,
        ..build_message(Role::Client, request, 0)
    })
}

/// The outcome of `call` with a reply after `latency_ms`, or with no response if it is `None`.
pub(super) fn build_outcome(call: &Arc<TrackedMessage>, latency_ms: Option<u64>) -> Outcome {
    let response = jsonrpc::build_result(&json!(1), json!({}));
    Outcome {
        call: call.clone(),
        answer: latency_ms.map_or(Answer::NoResponse, |latency_ms| {
            Answer::Reply(Arc::new(build_message(Role::Server, response, latency_ms)))
        }),
        head: None,
        cancellation: None,
        is_uncertain: false,
        expectation: None,
        end_event: None,
    }
}
