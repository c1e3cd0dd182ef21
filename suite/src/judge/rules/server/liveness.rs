//! Checks that a server keeps running and answers requests.

use super::edge_case::EnvelopeEdgeCase;
use crate::judge::Level::Must;
use crate::judge::check::checks;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Role, Transport, method};
use crate::tracking::{Answer, Defect, Outcome, TrackedMessage};
use crate::transcript::{Event, EventKind};
use std::sync::Arc;

checks! {
    STAYS_UP = Check::server("jsonrpc/stays-up", Must, "basic/index#responses", "Keeps running, whatever it is sent.");
    ANSWERS_REQUESTS = Check::server("jsonrpc/answers-requests", Must, "basic/index#responses", "Answers every well-formed request.");
}

pub(super) type LivenessRule = PerConnection<LivenessState>;

/// The liveness state of one connection.
#[derive(Default)]
pub(super) struct LivenessState {
    /// The calls that were pending when the current event, an exit, occurred.
    interrupted_calls: Vec<Arc<TrackedMessage>>,
    /// The serial of the latest call that was answered.
    max_answered_serial: u64,
    /// The serial of the latest message that resembled a reply but could not be parsed.
    last_malformed_serial: u64,
    /// The first call after `max_answered_serial` that got no response. If the server then exits or
    /// stops responding, this call is the likely cause.
    first_unanswered: Option<Arc<TrackedMessage>>,
    /// The finding for an aborted exchange, deferred in case a subsequent exit explains it.
    aborted_finding: Option<Finding>,
    /// The finding for a probe that failed while an earlier request was open. Their responses may
    /// arrive in either order, so it is reported only if no other request fails.
    overlapping_probe_finding: Option<Finding>,
    /// In passively observed traffic, the serials of the last two consecutive call and reply pairs,
    /// newest first.
    round_trips: [(u64, u64); 2],
}

impl Rule for LivenessState {
    /// An unmatched response has no outcome, but may still cause a server to hang or exit.
    fn on_client_message(&mut self, _: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if tracked.is_unmatched_response() {
            self.record_unanswered(tracked);
        }
    }

    fn on_server_message(&mut self, _: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let is_stray_text = matches!(&tracked.event.kind, EventKind::Line { data, .. } if memchr::memmem::find(data, b"\"jsonrpc\"").is_none());
        if tracked.kind() == Kind::Other && !is_stray_text {
            self.last_malformed_serial = tracked.serial;
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        match &outcome.answer {
            Answer::ProcessExited => self.interrupted_calls.push(call.clone()),
            Answer::Reply(reply) => {
                if !context.connection.is_harness_client() && call.serial > self.round_trips[0].1 {
                    self.round_trips = [(call.serial, reply.serial), self.round_trips[0]];
                }
                self.max_answered_serial = self.max_answered_serial.max(call.serial);
                self.first_unanswered
                    .take_if(|first_unanswered| first_unanswered.serial < call.serial);
                context.pass(&ANSWERS_REQUESTS);
                context.pass(&STAYS_UP);
            }
            // The end of a subscription is judged by `subscriptions/graceful-end`.
            Answer::Ended
                if outcome.method() == "subscriptions/listen" && outcome.status() == Some(200) => {}
            Answer::NoResponse | Answer::Ended
                if call.requires_response() && outcome.is_conclusive() =>
            {
                self.judge_unanswered(context, outcome)
            }
            Answer::NoResponse => self.record_unanswered(call),
            Answer::Abandoned if context.connection.is_harness_client() && outcome.is_blocked() => {
                context.report(describe_blocked_call(outcome));
            }
            Answer::Abandoned => self.judge_abandoned(context, outcome),
            Answer::Ended => {}
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        match &event.kind {
            EventKind::Exit { code, .. } => self.judge_exit(context, *code),
            EventKind::Limit { what } => {
                let finding = Finding::new(
                    &ANSWERS_REQUESTS,
                    "our-limit",
                    format!("we stopped listening: {what}"),
                )
                .into_inconclusive();
                context.report(finding.with_evidence(context.connection.last_input()));
            }
            EventKind::Close => {
                let deferred = self.aborted_finding.take();
                if let Some(finding) = deferred.or(self.overlapping_probe_finding.take()) {
                    context.report(finding);
                }
            }
            _ => {}
        }
    }
}

/// Whether the call is a `ping` or `server/discover` whose HTTP exchange ended with an error status
/// while an earlier request still awaits its response.
fn is_overlapping_probe(context: &Context<'_>, outcome: &Outcome) -> bool {
    let call = &outcome.call;
    let is_earlier_request = |open: &Outcome| {
        open.call.serial < call.serial
            && open.call.requires_response()
            && open.method() != "subscriptions/listen"
    };
    matches!(outcome.answer, Answer::Ended)
        && outcome.status().is_some_and(|status| status >= 400)
        && outcome.method() == method::probe_method(call.revision)
        && context.pending_calls(Role::Client).any(is_earlier_request)
}

fn describe_blocked_call(outcome: &Outcome) -> Finding {
    let status = outcome.status().unwrap_or_default();
    let reason = match status {
        401 | 403 => "the login is missing, or no longer accepted",
        _ => "a gateway could not reach the server, or the server is unavailable",
    };
    let message = format!(
        "{} could not be tested: it got HTTP {status} ({reason})",
        outcome.call.describe()
    );
    let finding = Finding::new(&ANSWERS_REQUESTS, format!("http-{status}"), message);
    finding.into_inconclusive().at_status()
}

impl LivenessState {
    fn record_unanswered(&mut self, call: &Arc<TrackedMessage>) {
        if call.serial > self.max_answered_serial {
            self.first_unanswered.get_or_insert_with(|| call.clone());
        }
    }

    fn judge_unanswered(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        let is_rejection = outcome.status().is_some_and(|status| status >= 400)
            && call
                .defects
                .iter()
                .any(|defect| !matches!(defect, Defect::Unverified));
        // A host detects an HTTP+SSE server by this rejection.
        let is_fallback = !context.connection.is_harness_client()
            && outcome.method() == "initialize"
            && matches!(outcome.status(), Some(400 | 404 | 405));
        // Other checks report the rejection of a defective request, a malformed reply, and batches.
        if is_rejection
            || is_fallback
            || self.last_malformed_serial > call.serial
            || call.batch_index.is_some()
        {
            return;
        }
        let Some(finding) = self.attribute_missing_reply(outcome) else {
            return;
        };
        let may_be_slow = call.subject().is_some() && matches!(outcome.answer, Answer::NoResponse);
        let finding = finding.with_expected(if may_be_slow {
            "a result or an error; if it is only slow, raise --timeout"
        } else {
            "a result or an error"
        });
        // Whether a request with a malformed `_meta` gets a response is unspecified.
        let finding = finding.warn_if(call.has_invalid_meta());
        if is_overlapping_probe(context, outcome) {
            let events = [Some(&call.event), outcome.head.as_ref()]
                .into_iter()
                .flatten();
            self.overlapping_probe_finding
                .get_or_insert(finding.with_evidence(events));
            return;
        }
        self.overlapping_probe_finding = None;
        self.record_unanswered(call);
        match outcome.end_event.as_ref() {
            Some(end_event)
                if matches!(end_event.kind, EventKind::HttpEnd { error: Some(_), .. }) =>
            {
                self.aborted_finding
                    .get_or_insert_with(|| finding.with_evidence([&call.event, end_event]));
            }
            _ => context.report(finding),
        }
    }

    /// Builds a finding with the most likely cause of a missing reply, unless that cause was
    /// already reported.
    fn attribute_missing_reply(&self, outcome: &Outcome) -> Option<Finding> {
        let (call, actual) = (&outcome.call, outcome.describe());
        let earlier = self
            .first_unanswered
            .as_ref()
            .filter(|first_unanswered| first_unanswered.serial < call.serial);
        Some(match (earlier, EnvelopeEdgeCase::from_call(call)) {
            // Requests queued behind a hung request belong to the same hang.
            (Some(hung), _) if hung.requires_response() => return None,
            (Some(invalid_call), _)
                if invalid_call.message.method() != "notifications/initialized" =>
            {
                let message = format!(
                    "the server stopped answering after {}",
                    invalid_call.describe()
                );
                Finding::new(
                    &ANSWERS_REQUESTS,
                    format!("after {}", invalid_call.cause()),
                    message,
                )
                .with_evidence([&invalid_call.event])
            }
            (_, Some(edge_case)) => {
                let message = format!("a request with {} got {actual}", edge_case.description);
                Finding::new(&ANSWERS_REQUESTS, edge_case.cause, message)
                    .warn_if(edge_case.is_unspecified)
            }
            (_, None) => Finding::new(
                &ANSWERS_REQUESTS,
                call.cause(),
                format!("{} got {actual}", call.describe()),
            ),
        })
    }

    /// The end of the traffic is inconclusive, unless later requests were answered before it.
    fn judge_abandoned(&self, context: &mut Context<'_>, outcome: &Outcome) {
        let call = &outcome.call;
        let is_at_end = outcome
            .end_event
            .as_ref()
            .is_some_and(|end_event| matches!(end_event.kind, EventKind::Close));
        let may_stay_open = outcome.cancellation.is_some()
            || matches!(outcome.method(), "subscriptions/listen" | "tasks/result");
        let round_trips = self.round_trips.iter();
        let later_count = round_trips
            .filter(|(serial, _)| *serial > call.serial)
            .count();
        let may_be_slow = call.subject().is_some();
        if is_at_end
            && !may_stay_open
            && call.requires_response()
            && later_count > usize::from(may_be_slow)
        {
            let message = format!(
                "{} was never answered, although later requests were",
                call.describe()
            );
            let finding = Finding::new(&ANSWERS_REQUESTS, call.cause(), message)
                .with_expected("a result or an error");
            context.report(finding.warn_if(may_be_slow || later_count == 1));
        }
    }

    fn judge_exit(&mut self, context: &mut Context<'_>, code: Option<i32>) {
        let connection = context.connection;
        let Self {
            first_unanswered,
            interrupted_calls,
            ..
        } = std::mem::take(self);
        // The end of a subscription is judged by `subscriptions/graceful-end`.
        let has_unanswered_request = interrupted_calls.iter().any(|call| {
            call.requires_response() && call.message.method() != "subscriptions/listen"
        });
        // A server may exit voluntarily, and should when its input ends.
        let is_orderly_exit =
            code == Some(0) && !has_unanswered_request && !connection.is_harness_client();
        let is_uninvolved = interrupted_calls.is_empty()
            && connection.transport() != Transport::Stdio
            && first_unanswered.is_none()
            && connection.is_idle(context.now());
        if connection.input_closed || is_orderly_exit || is_uninvolved {
            return;
        }
        // An invalid or unusual message is a more likely cause than the valid request that followed
        // it.
        let is_unusual =
            |call: &&Arc<TrackedMessage>| match (call.message.method(), &call.defects[..]) {
                ("ping", [Defect::BeforeInitialize]) => false,
                (method, _) => !call.is_valid() || method == "notifications/cancelled",
            };
        let candidate = (interrupted_calls.iter().find(is_unusual))
            .or(first_unanswered.as_ref())
            .or(interrupted_calls
                .iter()
                .find(|call| call.kind() == Kind::Request))
            .or(connection.recent_inputs.back());
        let (cause, message) = match candidate {
            Some(call) => (
                call.cause(),
                format!("the server exited after {}", call.describe()),
            ),
            None => (
                "start".to_owned(),
                "the server exited before it was sent anything".to_owned(),
            ),
        };
        let inputs = interrupted_calls
            .iter()
            .rev()
            .take(3)
            .chain(candidate)
            .map(|call| &call.event);
        let finding = Finding::new(&STAYS_UP, cause, message).with_expected(
            "a reply, or silence where none is due, from a server that goes on running",
        );
        context.report(
            finding
                .with_evidence(inputs)
                .with_evidence(connection.stderr.back()),
        );
    }
}
