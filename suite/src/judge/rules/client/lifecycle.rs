//! The handshake, and the client's use of the era that it detected.

use std::sync::Arc;

use jiff::civil::Date;

use super::launch::is_launch;
use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Era, Revision, Revisions, Role, Transport, json};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::{Event, EventKind};

checks! {
    INITIALIZE_FIRST = Check::client("client/initialize-first", Must, "basic/lifecycle#initialization", "Opens with initialize.")
        .with_revisions(Revisions::HANDSHAKE);
    AWAITS_INITIALIZE = Check::client("client/awaits-initialize", Should, "basic/lifecycle#initialization", "Sends nothing but pings until initialize is answered.")
        .with_revisions(Revisions::HANDSHAKE);
    INITIALIZED = Check::client("client/initialized", Must, "basic/lifecycle#initialization", "Follows the handshake with notifications/initialized.")
        .with_revisions(Revisions::HANDSHAKE);
    OFFERED_VERSION = Check::client("client/offered-version", Should, "basic/lifecycle#version-negotiation", "Offers the newest version with a handshake that it speaks.")
        .with_revisions(Revisions::HANDSHAKE);
    REMEMBERS_ERA = Check::client("client/remembers-era", Should, "basic/versioning#backward-compatibility-with-initialization-based-versions", "Does not probe a server again once it has fallen back to initialize.")
        .with_revisions(Revisions::STATELESS)
        .with_skip_reason("the client did not fall back to initialize");
}

#[derive(Default)]
pub(super) struct LifecycleRule {
    is_launched: bool,
    has_opened: bool,
    probe: Option<Arc<TrackedMessage>>,
    /// The response to `initialize`, until the client sends `notifications/initialized`.
    unconfirmed_reply: Option<Arc<TrackedMessage>>,
    /// The first request since that response.
    first_request: Option<Arc<TrackedMessage>>,
}

impl Rule for LifecycleRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        match (tracked.kind(), tracked.message.method()) {
            (Kind::Request, "server/discover") => self.judge_probe(context, tracked),
            _ if tracked.revision.is_stateless() => {}
            (_, "initialize") if self.has_opened => {}
            (_, "initialize") => {
                self.has_opened = true;
                context.pass(&INITIALIZE_FIRST);
                judge_offered_version(context, tracked);
            }
            (_, "notifications/initialized") => self.judge_initialized(context, tracked),
            (Kind::Request, method) if method != "ping" => self.judge_request(context, tracked),
            _ => {}
        }
    }

    fn on_server_outcome(&mut self, _context: &mut Context<'_>, outcome: &Outcome) {
        let is_agreed = outcome
            .result()
            .and_then(|result| Revision::from_date(result["protocolVersion"].as_str()?))
            .is_some();
        if outcome.method() == "initialize" && is_agreed {
            self.unconfirmed_reply = outcome.reply().filter(|reply| reply.is_valid()).cloned();
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        self.is_launched |= is_launch(event);
        if let EventKind::Close = event.kind
            && let Some((reply, request)) = self
                .unconfirmed_reply
                .as_ref()
                .zip(self.first_request.as_ref())
        {
            context.revision = reply.revision;
            let finding = Finding::new(
                &INITIALIZED,
                "missing",
                "went on without ever sending notifications/initialized",
            );
            context.report(finding.with_evidence([&reply.event, &request.event]));
        }
    }
}

impl LifecycleRule {
    fn judge_probe(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let connection = context.connection;
        // After a session has ended, the detected era may be stale.
        let is_era_known = connection.initialized
            && connection
                .session
                .as_ref()
                .is_none_or(|session| !session.ended);
        if let Some(first) = self.probe.replace(tracked.clone()).filter(|_| is_era_known) {
            let finding = Finding::new(
                &REMEMBERS_ERA,
                "probed-again",
                "probed a server again that it had found to need initialize",
            );
            context.report(finding.with_evidence([&first.event]));
        }
    }

    fn judge_initialized(&mut self, context: &mut Context<'_>, tracked: &TrackedMessage) {
        // Over HTTP, a request may overtake the notification.
        let premature_request = self
            .first_request
            .take()
            .filter(|_| context.connection.transport() == Transport::Stdio);
        if report_if_early(context, tracked) {
            return;
        }
        let Some(reply) = self.unconfirmed_reply.take() else {
            return;
        };
        let finding = premature_request.map(|request| {
            let message = format!(
                "sent {} before notifications/initialized",
                request.message.method()
            );
            Finding::new(&INITIALIZED, "late", message)
                .into_warning()
                .with_evidence([&request.event])
        });
        context.judge(&INITIALIZED, finding);
        context.pass(&AWAITS_INITIALIZE);
        let Some(call) = reply.call() else { return };
        let Some(offered) = call.message.params()["protocolVersion"]
            .as_str()
            .and_then(Revision::from_date)
        else {
            return;
        };
        let violation = match offered.era() {
            Era::Stateless => Some((
                "no-handshake",
                format!("offered {offered}, which has no initialize"),
            )),
            Era::Handshake => (offered < reply.revision).then(|| {
                (
                    "not-newest",
                    format!("offered {offered}, and yet accepted {}", reply.revision),
                )
            }),
        };
        let finding = violation.map(|(cause, message)| {
            Finding::new(&OFFERED_VERSION, cause, message)
                .with_evidence([&call.event, &reply.event])
        });
        context.judge(&OFFERED_VERSION, finding);
    }

    fn judge_request(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if !std::mem::replace(&mut self.has_opened, true) {
            // A recording may start mid-connection, but a stdio request with the id 0 or 1 is
            // assumed to be the first.
            let is_first = context.connection.transport() == Transport::Stdio
                && tracked.message.value["id"]
                    .as_u64()
                    .is_some_and(|id| id <= 1);
            if self.is_launched || is_first {
                let message = format!("sent {} before initialize", tracked.message.method());
                context.report(
                    Finding::new(&INITIALIZE_FIRST, "skipped", message).at_pointer("/method"),
                );
            }
        } else if !report_if_early(context, tracked)
            && self.unconfirmed_reply.is_some()
            && !context.connection.initialized
        {
            self.first_request.get_or_insert_with(|| tracked.clone());
        } else if let Some(probe) = &self.probe {
            let saved_revision = std::mem::replace(&mut context.revision, probe.revision);
            context.pass(&REMEMBERS_ERA);
            context.revision = saved_revision;
        }
    }
}

/// An unknown date is allowed, because it may be a draft or a newer revision.
fn judge_offered_version(context: &mut Context<'_>, initialize: &TrackedMessage) {
    let offered = &initialize.message.params()["protocolVersion"];
    if offered
        .as_str()
        .is_some_and(|text| Date::strptime("%F", text).is_err())
    {
        let message = format!(
            "offered {}, which is no protocol version",
            json::format_truncated(offered)
        );
        context.report(
            Finding::new(&OFFERED_VERSION, "malformed", message)
                .at_pointer("/params/protocolVersion"),
        );
    }
}

/// Reports `tracked` and returns true if it was sent before the first `initialize` was answered.
fn report_if_early(context: &mut Context<'_>, tracked: &TrackedMessage) -> bool {
    if context.connection.negotiated.is_some() {
        return false;
    }
    let Some(open) = context
        .pending_calls(Role::Client)
        .find(|open| open.method() == "initialize")
    else {
        return false;
    };
    let message = format!(
        "sent {} before initialize was answered",
        tracked.message.method()
    );
    context.report(
        Finding::new(&AWAITS_INITIALIZE, "early", message).with_evidence([&open.call.event]),
    );
    true
}
