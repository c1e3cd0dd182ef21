//! Judges how a server ends a subscription on its own initiative.

use std::sync::Arc;

use super::GRACEFUL_END;
use crate::judge::{Context, Finding};
use crate::protocol::Transport;
use crate::tracking::TrackedMessage;

#[derive(Default)]
pub(super) struct Teardown {
    /// The server's `notifications/cancelled`.
    pub server_cancellation: Option<Arc<TrackedMessage>>,
    pub response: Option<Arc<TrackedMessage>>,
    /// The stream or the process ended with no response.
    pub was_aborted: bool,
    is_judged: bool,
}

impl Teardown {
    /// Records one verdict, after the subscription has ended and all teardown messages have
    /// arrived. `cancellation` is the client's.
    pub(super) fn judge_once(
        &mut self,
        context: &mut Context<'_>,
        call: &TrackedMessage,
        cancellation: Option<&TrackedMessage>,
    ) {
        if std::mem::replace(&mut self.is_judged, true) {
            return;
        }
        let is_first = |tracked: &&Arc<TrackedMessage>| {
            cancellation
                .is_none_or(|client_cancellation| tracked.serial < client_cancellation.serial)
        };
        let (notification, response) = (
            self.server_cancellation.as_ref().filter(is_first),
            self.response.as_ref().filter(is_first),
        );
        let connection = context.connection;
        let (cause, message) = match (notification, response) {
            // The client has closed stdin, or a crash was already reported.
            _ if connection.input_closed || context.has_finding() => return,
            (Some(_), None) if self.response.is_none() => (
                "dropped",
                "the server cancelled a subscription, but did not respond to its request",
            ),
            (None, None) if self.was_aborted && cancellation.is_none() => (
                "dropped",
                "the server closed a subscription's stream without a response",
            ),
            (None, Some(response))
                if connection.transport() == Transport::Stdio && response.result().is_some() =>
            {
                (
                    "no-notice",
                    "the server ended a subscription without notifications/cancelled",
                )
            }
            _ => return context.pass(&GRACEFUL_END),
        };
        let evidence = notification
            .into_iter()
            .chain(response)
            .map(|tracked| &tracked.event);
        context.report(
            Finding::new(&GRACEFUL_END, cause, message)
                .with_evidence(evidence)
                .with_evidence([&call.event]),
        );
    }
}
