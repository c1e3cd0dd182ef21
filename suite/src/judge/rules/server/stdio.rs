//! The rules specific to the stdio transport.

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revisions, Role, Transport, json};
use crate::tracking::{Defect, TrackedMessage};
use crate::transcript::{ConnectionId, Event, EventKind};
use foldhash::HashSet;
use std::sync::Arc;

checks! {
    CLEAN_STDOUT = Check::server("stdio/clean-stdout", Must, "basic/transports/stdio", "Writes only MCP messages to stdout, each as one line of UTF-8.")
        .with_handshake_spec("basic/transports#stdio").with_transports(&[Transport::Stdio]);
    SHUTDOWN = Check::server("stdio/shutdown", Should, "basic/transports/stdio#shutdown", "Exits promptly when its stdin is closed.")
        .with_revisions(Revisions::STATELESS).with_transports(&[Transport::Stdio]);
}

#[derive(Default)]
pub(super) struct StdioRule {
    /// The connections that are in the middle of a message spread over several lines.
    in_multiline_message: HashSet<ConnectionId>,
}

impl Rule for StdioRule {
    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let EventKind::Line { data, .. } = &tracked.event.kind else {
            return;
        };
        let id = context.connection.id;
        if !tracked.is_non_jsonrpc() {
            if !self.in_multiline_message.is_empty() {
                self.in_multiline_message.remove(&id);
            }
            return context.pass(&CLEAN_STDOUT);
        }
        let line = data.trim_ascii();
        if matches!(tracked.defects.first(), Some(Defect::Unparsable(_)))
            && (line == b"{" || line.starts_with(b"{\"jsonrpc\""))
        {
            self.in_multiline_message.insert(id);
        }
        let (cause, message) = match tracked.defects.first() {
            Some(Defect::Unparsable(json::ParseError::NotUtf8)) => {
                ("not-utf-8", "a line on stdout is not UTF-8")
            }
            _ if self.in_multiline_message.contains(&id) => {
                ("split-message", "a line on stdout is not one whole message")
            }
            Some(Defect::EmptyBatch) => ("empty-array", "an empty array was written to stdout"),
            _ if line.is_empty() => ("text", "a blank line was written to stdout"),
            _ => ("text", "stdout carries text that is not an MCP message"),
        };
        let finding = Finding::new(&CLEAN_STDOUT, cause, message)
            .with_expected("one JSON-RPC message a line; anything else belongs on stderr");
        let last_request = context
            .pending_calls(Role::Client)
            .last()
            .map(|open| &open.call.event);
        context.report(finding.at_pointer("").with_evidence(last_request));
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        let is_closing = context.connection.input_closed;
        match &event.kind {
            // Output that was truncated by a crash or a kill is not reported separately.
            EventKind::Unterminated {
                from: Role::Server,
                data,
            } if is_closing || json::parse(data).is_ok() => {
                let cause = if json::parse(data).is_ok() {
                    "no-line-feed"
                } else {
                    "text"
                };
                context.report(
                    Finding::new(&CLEAN_STDOUT, cause, "stdout ends without a line feed")
                        .at_pointer(""),
                );
            }
            EventKind::Exit { .. } if is_closing => context.pass(&SHUTDOWN),
            EventKind::Timeout { .. } if is_closing => {
                context.report(Finding::new(
                    &SHUTDOWN,
                    "keeps-running",
                    "the server kept running after its stdin was closed",
                ));
            }
            EventKind::Close => drop(self.in_multiline_message.remove(&event.connection)),
            _ => {}
        }
    }
}
