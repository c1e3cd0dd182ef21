//! Buffers login traffic for the judge, since login happens before any revision is known.

use std::sync::Mutex;

use crate::engine::event_buffer::EventBuffer;
use crate::judge::Check;
use crate::oauth::client::{Observer, Response};
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{Form, Step};
use crate::protocol::{Role, Transport};
use crate::transcript::auth::{Note, Probe};
use crate::transcript::{EventKind, ExchangeId, ExchangeTap};
use crate::util::sync::lock;

/// Greater than the exchange ids that a link assigns on the same connection.
const EXCHANGE_ID_OFFSET: u32 = 1 << 24;

/// Converts the traffic of the OAuth client to events.
#[derive(Debug)]
pub struct LoginObserver {
    pub buffer: EventBuffer,
    state: Mutex<ObserverState>,
}

#[derive(Debug, Default)]
struct ObserverState {
    exchange_count: u32,
    /// The probe that the next request belongs to. `None` for a login step.
    probe: Option<Probe>,
}

impl Default for LoginObserver {
    fn default() -> Self {
        Self {
            buffer: EventBuffer::new(Transport::Http),
            state: Mutex::default(),
        }
    }
}

impl LoginObserver {
    /// Runs `future` and marks its first request as `probe`.
    pub async fn run_as_probe<T>(&self, probe: Probe, future: impl Future<Output = T>) -> T {
        lock(&self.state).probe = Some(probe);
        let outcome = future.await;
        lock(&self.state).probe = None;
        outcome
    }

    /// Returns the value of `result`. On error, records it as the reason for skipping `check` and
    /// returns `None`.
    pub fn unwrap_or_skip<T>(&self, check: &Check, result: anyhow::Result<Option<T>>) -> Option<T> {
        result.unwrap_or_else(|error| {
            self.buffer.record_event(EventKind::Skip {
                check: check.id.to_owned(),
                reason: format!("{error:#}"),
            });
            None
        })
    }
}

impl Observer for LoginObserver {
    fn on_response(&self, step: Step, request: &HttpRequest, response: &mut Response) {
        let mut state = lock(&self.state);
        let note = state.probe.take().map_or(Note::Login(step), Note::Probe);
        state.exchange_count += 1;
        let mut tap = ExchangeTap::new(ExchangeId(EXCHANGE_ID_OFFSET + state.exchange_count));
        let events = [
            Some(note.into()),
            Some(tap.build_request_event(request.clone())),
            Some(tap.begin_response(response.head.clone())),
            tap.build_body_event(response.body.clone()),
            Some(tap.build_end_event(Role::Server, None)),
        ];
        for event in events.into_iter().flatten() {
            self.buffer.record_event(event);
        }
    }

    fn on_callback(&self, _request: &HttpRequest, params: &mut Form) {
        let iss = params.get("iss").map(str::to_owned);
        self.buffer.record_event(Note::Callback { iss });
    }
}
