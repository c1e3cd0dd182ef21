//! Log messages: only on request, at the requested level, and without credentials.

use std::sync::Arc;

use foldhash::HashSet;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::{Revisions, Role, Transport, meta};
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::EventKind;

const PER_REQUEST_SPEC: &str = "server/utilities/logging#per-request-log-level";
const SKIP_REASON: &str = "no tool that may be called sent a log message";

checks! {
    ONLY_WHEN_ASKED = Check::server("logging/only-when-asked", Must, PER_REQUEST_SPEC, "Logs only for a request that names a log level, and only until it responds.")
        .with_revisions(Revisions::STATELESS).with_skip_reason(SKIP_REASON);
    LEVEL = Check::server("logging/level", Should, PER_REQUEST_SPEC, "Sends no log message below the level that the client chose.")
        .with_handshake_spec("server/utilities/logging#setting-log-level").with_skip_reason(SKIP_REASON);
    NO_CREDENTIALS = Check::server("logging/no-credentials", Must, "server/utilities/logging#security", "Keeps the credentials of a request out of its log messages.")
        .with_transports(&[Transport::Http, Transport::Sse]).with_skip_reason("the server logged nothing for a client that sent credentials");
}

/// The maximum delay of a log message after the response or the level change.
const MAX_DELAY_MICROSECONDS: u64 = 100_000;
const MIN_SECRET_LENGTH: usize = 8;

pub(super) type LoggingRule = PerConnection<LoggingState>;

#[derive(Default)]
pub(super) struct LoggingState {
    /// The response to the `logging/setLevel` that is in effect.
    set_level_response: Option<Arc<TrackedMessage>>,
    /// The latest response to a stateless request that named a level.
    last_logged: Option<Arc<TrackedMessage>>,
    /// Such a request was abandoned or cancelled, and may still be running.
    has_abandoned_requests: bool,
    /// Until it has served a stateless request, a process may treat the client as a handshake-era
    /// client.
    is_stateless: bool,
    /// The tools that have been seen to log.
    logging_tools: HashSet<String>,
    credential: Option<String>,
}

impl Rule for LoggingState {
    fn on_client_message(&mut self, _: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.message.method() == "logging/setLevel" {
            self.set_level_response = None;
        }
        if let EventKind::HttpRequest { request, .. } = &tracked.event.kind {
            let header = request
                .headers
                .get("Authorization")
                .or(request.headers.get("Proxy-Authorization"));
            let secret = header
                .and_then(|value| value.rsplit(' ').next())
                .filter(|secret| secret.len() >= MIN_SECRET_LENGTH);
            self.credential = secret.map(str::to_owned);
        }
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.message.method() != "notifications/message" || !tracked.is_valid() {
            return;
        }
        if let Some(secret) = &self.credential {
            let is_leaked = tracked.message.params().to_string().contains(secret);
            let leak = || {
                Finding::new(
                    &NO_CREDENTIALS,
                    "authorization",
                    "a log message holds the credentials that the client sent",
                )
                .at_pointer("/params/data")
            };
            context.judge(&NO_CREDENTIALS, is_leaked.then(leak));
        }
        match tracked.call() {
            // These are reported by `subscriptions/filter`.
            Some(call) if call.message.method() == "subscriptions/listen" => {}
            _ if tracked.revision.is_stateless() => self.judge_stateless(context, tracked),
            _ => self.judge_in_session(context, tracked),
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let (call, is_served) = (
            &outcome.call,
            outcome.was_valid() && outcome.result().is_some(),
        );
        self.is_stateless |= is_served && call.revision.is_stateless();
        if call.message.meta(meta::LOG_LEVEL).is_some() {
            self.has_abandoned_requests |=
                outcome.reply().is_none() || outcome.cancellation.is_some();
            self.last_logged = outcome.reply().cloned();
        } else if is_served
            && call
                .subject()
                .is_some_and(|tool| self.logging_tools.contains(tool))
        {
            context.pass(&ONLY_WHEN_ASKED);
        }
        if is_served && outcome.method() == "logging/setLevel" {
            // Without a session, a server cannot store the level.
            let can_store_level = context.connection.transport() != Transport::Http
                || context.connection.session.is_some();
            let has_no_pending_requests = context
                .pending_calls(Role::Client)
                .all(|open| open.call.message.id().is_none());
            self.set_level_response = outcome
                .reply()
                .filter(|_| can_store_level && has_no_pending_requests)
                .cloned();
        }
    }
}

impl LoggingState {
    fn judge_in_session(&self, context: &mut Context<'_>, log: &TrackedMessage) {
        let Some((response, request)) = self
            .set_level_response
            .as_ref()
            .and_then(|response| Some((response, response.call()?)))
        else {
            return;
        };
        let is_for_later_call = log.call().is_some_and(|call| call.serial > response.serial);
        let is_in_order = context.connection.transport() != Transport::Http
            && context
                .pending_calls(Role::Client)
                .any(|open| open.call.subject().is_some());
        if is_for_later_call
            || is_in_order
            || response.event.at + MAX_DELAY_MICROSECONDS < log.event.at
        {
            judge_level(
                context,
                log,
                request,
                request.message.params()["level"].as_str(),
            );
        }
    }

    /// Over stdio a log message identifies no request, so it is valid if it matches any running
    /// request.
    fn judge_stateless(&mut self, context: &mut Context<'_>, log: &TrackedMessage) {
        let running: Vec<_> = match log.call() {
            Some(call) => vec![call],
            None if self.has_abandoned_requests
                || !self.is_stateless
                || context.connection.joined_late =>
            {
                return;
            }
            None => context
                .pending_calls(Role::Client)
                .map(|open| &open.call)
                .collect(),
        };
        let recent = self.last_logged.as_ref().filter(|response| {
            log.call().is_none() && log.event.at < response.event.at + MAX_DELAY_MICROSECONDS
        });
        let get_severity = |call: &TrackedMessage| {
            call.message
                .meta(meta::LOG_LEVEL)
                .map(|level| level.as_str().and_then(meta::severity_index))
        };
        let calls_with_level = running
            .iter()
            .copied()
            .filter(|call| get_severity(call).is_some());
        if let Some(running) = calls_with_level
            .clone()
            .next()
            .and_then(|call| call.subject())
            .filter(|tool| context.catalog.find_tool(tool).is_some())
        {
            self.logging_tools.insert(running.to_owned());
        }
        let candidates = calls_with_level
            .clone()
            .chain(recent.and_then(|response| response.call()));
        let (Some(_), Some(most_verbose)) = (
            calls_with_level.clone().next(),
            candidates.min_by_key(|call| get_severity(call)),
        ) else {
            return report_unrequested(context, &running, recent);
        };
        judge_level(
            context,
            log,
            most_verbose,
            most_verbose
                .message
                .meta(meta::LOG_LEVEL)
                .and_then(|level| level.as_str()),
        );
    }
}

fn report_unrequested(
    context: &mut Context<'_>,
    running: &[&Arc<TrackedMessage>],
    recent: Option<&Arc<TrackedMessage>>,
) {
    let finding = match recent {
        // It may be late for one request or unrequested by the other. A later call decides.
        Some(_) if running.iter().any(|call| call.subject().is_some()) => return,
        _ if !running.iter().all(|call| call.is_valid()) => return,
        Some(response) => Finding::new(
            &ONLY_WHEN_ASKED,
            "after-response",
            "a log message came after the response to its request",
        )
        .with_evidence([&response.event])
        .into_warning(),
        None => Finding::new(
            &ONLY_WHEN_ASKED,
            "unasked",
            "a log message came, although no running request names a log level",
        )
        .with_evidence(running.last().map(|call| &call.event)),
    };
    context.report(
        finding
            .with_expected("no log message")
            .at_pointer("/method"),
    );
}

fn judge_level(
    context: &mut Context<'_>,
    log: &TrackedMessage,
    request: &TrackedMessage,
    minimum_level: Option<&str>,
) {
    // No level is below `debug`, so that level cannot be violated.
    let Some(minimum_level) =
        minimum_level.filter(|minimum_level| meta::severity_index(minimum_level) > Some(0))
    else {
        return;
    };
    let level = log.message.params()["level"].as_str().unwrap_or_default();
    let finding = (meta::severity_index(level) < meta::severity_index(minimum_level)).then(|| {
        let message = format!(
            "a log message has the level {level}, although the client chose {minimum_level}"
        );
        Finding::new(&LEVEL, "below-level", message)
            .with_evidence([&request.event])
            .at_pointer("/params/level")
    });
    context.judge(&LEVEL, finding);
}
