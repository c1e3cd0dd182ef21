//! Judges how a client shuts down the server process that it started.

use std::sync::Arc;

use super::STDIO;
use super::launch::{Note, ServerEnd};
use crate::judge::Level::Should;
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::Role;
use crate::transcript::{Event, EventKind};

checks! {
    CLOSE_INPUT = Check::client("client/close-input", Should, "basic/transports/stdio#shutdown", "Closes the server's stdin, and waits, before it sends any signal.")
        .with_handshake_spec("basic/lifecycle#stdio")
        .with_transports(STDIO);
    TERMINATE = Check::client("client/terminate-server", Should, "basic/transports/stdio#shutdown", "Ends by force a server that does not leave.")
        .with_handshake_spec("basic/lifecycle#stdio")
        .with_transports(STDIO)
        .with_skip_reason("it is tried in the newest revision under test");
}

pub(super) struct ShutdownRule;

impl Rule for ShutdownRule {
    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        if let EventKind::Eof { from: Role::Client } = event.kind {
            return context.pass(&CLOSE_INPUT);
        }
        let Some(Note::ServerEnd(end)) = Note::from_event(event) else {
            return;
        };
        let last_input = context
            .connection
            .recent_inputs
            .back()
            .map(|tracked| &tracked.event);
        let finding = match (end, context.connection.input_closed) {
            (ServerEnd::LeftRunning, _) => Finding::new(
                &TERMINATE,
                "left-running",
                "left a server running that ignored the end of its input and SIGTERM",
            ),
            (ServerEnd::Killed, true) => return context.pass(&TERMINATE),
            (ServerEnd::Signalled, true) => return,
            (ServerEnd::Signalled | ServerEnd::Killed, false) => Finding::new(
                &CLOSE_INPUT,
                "signal-first",
                "ended the server with a signal, without first closing its stdin and waiting",
            ),
        };
        context.report(finding.with_evidence(last_input));
    }
}
