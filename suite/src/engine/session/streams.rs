//! Tracks the state of a session's event streams.

use std::time::Instant;

use super::{OutgoingMessage, Session};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Transport, header};
use crate::tracking::Exchange;
use crate::transcript::{EventKind, ExchangeId};

impl Session {
    /// Opens the stream of an HTTP+SSE connection. Without an endpoint the session is broken.
    pub(super) async fn wait_for_endpoint(&mut self) {
        self.standalone_stream = self
            .send_untracked(OutgoingMessage::without_body("GET"))
            .ok()
            .flatten();
        let deadline = Instant::now() + self.factory.timeout;
        self.wait_until(deadline, |session| {
            session.endpoint.is_some() || session.is_broken
        })
        .await;
        self.is_broken |= self.endpoint.is_none();
    }

    pub(super) fn update_stream_state(&mut self, event: &EventKind) {
        let legacy_stream = self
            .standalone_stream
            .filter(|_| self.transport() == Transport::Sse);
        match event {
            EventKind::Sse { exchange, block } if Some(*exchange) == legacy_stream => {
                if let Some((base, uri)) = self.factory.connector.url().zip(block.endpoint()) {
                    self.endpoint = base.join(&uri).ok().map(String::from);
                }
            }
            EventKind::HttpEnd { exchange, .. } => {
                self.is_broken |= Some(*exchange) == legacy_stream
            }
            _ => {}
        }
    }

    /// Aborts the exchanges that a vector left open and resets the per-vector state.
    pub async fn reset_exchanges(&mut self) {
        let standalone_stream = self.standalone_stream;
        let find_open_exchanges =
            move |session: &Self, predicate: fn(&Exchange) -> bool| -> Vec<ExchangeId> {
                session.inspect(|connection, _| {
                    connection
                        .exchanges
                        .values()
                        .filter(|exchange| {
                            Some(exchange.id) != standalone_stream && predicate(exchange)
                        })
                        .map(|exchange| exchange.id)
                        .collect()
                })
            };
        let should_end = |exchange: &Exchange| {
            exchange
                .request()
                .is_some_and(|request| request.method != "GET")
                && (exchange.reply_count > 0
                    || exchange
                        .calls
                        .iter()
                        .all(|call| call.kind() != Kind::Request))
        };
        if let Some(deadline) = self.wait_policy.get_stream_close_deadline(Instant::now())
            && !self
                .wait_until(deadline, |session| {
                    find_open_exchanges(session, should_end).is_empty()
                })
                .await
        {
            tracing::debug!(
                connection = self.id.0,
                "stream still open after its reply; disabling this wait"
            );
            self.wait_policy.record_unclosed_stream();
        }
        self.resumer.clear();
        for exchange in find_open_exchanges(self, |_| true) {
            self.abort_exchange(exchange);
        }
        self.resumer.clear();
        self.tracked_calls.clear();

        self.inbox.clear();
    }

    pub(super) fn schedule_resumption(&mut self, ended: &Exchange) {
        let mut resumer = std::mem::take(&mut self.resumer);
        let is_awaited = |serial| {
            self.has_open_call(|open_call| {
                open_call.call.serial == serial && open_call.cancellation.is_none()
            })
        };
        if let Some(resume_at) =
            resumer.schedule_resumption(ended, is_awaited, Instant::now(), self.factory.timeout)
        {
            self.wait_policy.record_retry_delay(resume_at);
        }
        self.resumer = resumer;
    }

    /// Resumes the streams that are due, and returns the time of the next scheduled resumption.
    pub(super) fn resume_streams(&mut self) -> Option<Instant> {
        if self.resumer.is_empty() {
            return None;
        }
        let mut resumer = std::mem::take(&mut self.resumer);
        let next_resume_at = resumer.resume_streams(Instant::now(), |last_event_id| {
            let mut request = OutgoingMessage::without_body("GET");
            request.headers.push((
                header::LAST_EVENT_ID.to_owned(),
                Some(last_event_id.to_owned()),
            ));
            self.send_untracked(request).ok().flatten()
        });
        self.resumer = resumer;
        next_resume_at
    }
}
