//! Cancellation, in both directions.
//!
//! A server may ignore a cancellation, and a cancellation may race with the response. So a response
//! is a finding only if the server demonstrably read the cancellation in time to act on it.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use crate::judge::Level::{Must, Should};
use crate::judge::check::checks;
use crate::judge::rules::common::cancellation::find_unnecessary_response;
use crate::judge::rules::per_connection::PerConnection;
use crate::judge::{Check, Context, Finding, Rule};
use crate::protocol::jsonrpc::{Id, Kind, Message};
use crate::protocol::{Revisions, Role, Transport, json, meta};
use crate::tracking::{Answer, Outcome, TrackedMessage};
use crate::transcript::{Event, EventKind};

const REQUIREMENTS_SPEC: &str = "basic/patterns/cancellation#behavior-requirements";
const HANDSHAKE_REQUIREMENTS_SPEC: &str = "basic/utilities/cancellation#behavior-requirements";
const SKIP_REASON: &str =
    "no call was seen to be stopped: that takes a slow tool that may be called, over stdio";

checks! {
    NO_RESPONSE = Check::server("cancellation/no-response", Should, REQUIREMENTS_SPEC, "Leaves a request unanswered once it has acted on its cancellation, whatever its id.")
        .with_handshake_spec(HANDSHAKE_REQUIREMENTS_SPEC).with_skip_reason(SKIP_REASON);
    SILENCE = Check::server("cancellation/silence", Must, "basic/transports/stdio#cancellation", "Sends nothing more for a request that it has cancelled.")
        .with_revisions(Revisions::STATELESS).with_transports(&[Transport::Stdio]).with_skip_reason(SKIP_REASON);
    OWN_REQUESTS = Check::server("cancellation/own-requests", Must, REQUIREMENTS_SPEC, "Cancels only its own requests or, without a handshake, only subscriptions.")
        .with_handshake_spec(HANDSHAKE_REQUIREMENTS_SPEC).with_skip_reason("the server cancelled nothing");
}

const MAX_WATCHED_CALLS: usize = 64;
const MAX_TRACKED_IDS: usize = 1 << 16;
/// The time allowed for a cancellation that has been read to stop the request's handler.
const REACTION_TIME_MICROSECONDS: u64 = 10_000;

/// The number of request ids that a server may have allocated without sending the requests.
const MAX_UNSENT_REQUESTS: i128 = 8;

pub(super) type CancellationRule = PerConnection<CancellationState>;

#[derive(Default)]
pub(super) struct CancellationState {
    watched: VecDeque<CancelledCall>,
    /// The ids that the server may cancel.
    cancellable: HashSet<Id>,
    /// The client has sent a cancellation.
    has_client_cancelled: bool,
}

/// A call over stdio that the client cancelled.
struct CancelledCall {
    call: Arc<TrackedMessage>,
    notification: Arc<TrackedMessage>,
    /// When the server answered a request that was sent after the cancellation.
    read_at: Option<u64>,
    /// How many identical calls have completed since the cancellation.
    completed_repeat_count: usize,
    /// The messages for the call that arrived more than `REACTION_TIME_MICROSECONDS` after
    /// `read_at`.
    progress: Option<Arc<TrackedMessage>>,
    response: Option<Arc<TrackedMessage>>,
    is_answered: bool,
}

impl Rule for CancellationState {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        self.has_client_cancelled |= tracked.message.method() == "notifications/cancelled";
        match tracked.message.method() {
            "subscriptions/listen" => self.record_cancellable(tracked),
            "notifications/cancelled"
                if tracked.is_valid() && context.connection.transport() == Transport::Stdio =>
            {
                self.watch_cancelled_call(context, tracked)
            }
            _ => {}
        }
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        match (tracked.kind(), tracked.message.method()) {
            (Kind::Request, _) => self.record_cancellable(tracked),
            (_, "notifications/cancelled") if tracked.is_valid() => {
                self.judge_server_cancellation(context, tracked)
            }
            (_, "notifications/progress") => {
                let token = tracked.message.params().get(meta::PROGRESS_TOKEN);
                let owner = self.watched.iter_mut().rfind(|entry| {
                    token.is_some() && entry.call.message.meta(meta::PROGRESS_TOKEN) == token
                });
                if let Some(owner) = owner.filter(|owner| owner.was_read_before(tracked)) {
                    owner.progress = Some(tracked.clone());
                }
            }
            (Kind::Response, _) => {
                let serial = tracked.call().map(|call| call.serial);
                if let Some(owner) = self
                    .watched
                    .iter_mut()
                    .rfind(|entry| Some(entry.call.serial) == serial)
                {
                    owner.is_answered = true;
                    owner.response = owner.was_read_before(tracked).then(|| tracked.clone());
                }
            }
            _ => {}
        }
    }

    fn on_server_outcome(&mut self, context: &mut Context<'_>, outcome: &Outcome) {
        let Answer::Reply(reply) = &outcome.answer else {
            return;
        };
        if outcome.cancellation.is_some() {
            // A POST's stream should end with a response, so over HTTP the two requirements
            // conflict.
            if context.connection.transport() != Transport::Http {
                judge_response(context, outcome);
            }
            return;
        }
        let undecided = self
            .watched
            .iter_mut()
            .filter(|entry| entry.read_at.is_none() || !entry.is_answered);
        for earlier in undecided.filter(|entry| entry.notification.serial < outcome.call.serial) {
            earlier.read_at.get_or_insert(reply.event.at);
            // Comparing calls is expensive, and only needed until the call is known to have stopped
            // or completed.
            if !earlier.is_answered && earlier.completed_repeat_count < 2 {
                earlier.completed_repeat_count +=
                    usize::from(is_same_call(&earlier.call, &outcome.call));
            }
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        if matches!(event.kind, EventKind::Quiet) {
            self.judge_watched_calls(context);
        }
    }
}

impl CancellationState {
    fn record_cancellable(&mut self, request: &TrackedMessage) {
        if self.cancellable.len() < MAX_TRACKED_IDS {
            self.cancellable.extend(request.message.id());
        }
    }

    fn watch_cancelled_call(&mut self, context: &Context<'_>, notification: &Arc<TrackedMessage>) {
        let is_target = |open: &&Outcome| {
            open.cancellation
                .as_ref()
                .is_some_and(|cancellation| cancellation.serial == notification.serial)
        };
        let Some(open) = context
            .pending_calls(Role::Client)
            .rfind(is_target)
            .filter(|open| open.call.is_valid())
        else {
            return;
        };
        // A second cancellation must not add a duplicate entry that appears unanswered.
        if (self.watched.iter()).any(|entry| Arc::ptr_eq(&entry.call, &open.call)) {
            return;
        }
        if self.watched.len() == MAX_WATCHED_CALLS {
            self.watched.pop_front();
        }
        let (call, notification) = (open.call.clone(), notification.clone());
        self.watched.push_back(CancelledCall {
            call,
            notification,
            read_at: None,
            completed_repeat_count: 0,
            progress: None,
            response: None,
            is_answered: false,
        });
    }

    /// A request that has been answered may still be cancelled, because the two messages can race.
    fn judge_server_cancellation(&self, context: &mut Context<'_>, notification: &TrackedMessage) {
        let Some(id) = Id::from_value(&notification.message.params()["requestId"]).filter(|_| {
            self.cancellable.len() < MAX_TRACKED_IDS && !context.connection.joined_late
        }) else {
            return;
        };
        // If the client cancels a call that is about to send a request, that request's id may be
        // allocated but never sent.
        let is_plausible_id = matches!(id, Id::Integer(number) if (0..=self.cancellable.len() as i128 + MAX_UNSENT_REQUESTS).contains(&number));
        if is_plausible_id
            && !self.cancellable.contains(&id)
            && !notification.revision.is_stateless()
            && self.has_client_cancelled
        {
            return;
        }
        let finding = (!self.cancellable.contains(&id)).then(|| {
            let description = if notification.revision.is_stateless() {
                "a subscriptions/listen request"
            } else {
                "a request of its own"
            };
            Finding::new(
                &OWN_REQUESTS,
                "foreign",
                format!("the server cancelled id {id}, which is not {description}"),
            )
            .at_pointer("/params/requestId")
        });
        context.judge(&OWN_REQUESTS, finding);
    }

    /// Judges the calls that have had ample time to finish.
    fn judge_watched_calls(&mut self, context: &mut Context<'_>) {
        let watched = std::mem::take(&mut self.watched);
        let stopped: Vec<_> = watched
            .iter()
            .filter(|entry| entry.completed_repeat_count >= 2 && !entry.is_answered)
            .collect();
        for entry in &stopped {
            context.pass(&NO_RESPONSE);
            let finding = entry.progress.as_ref().map(|progress| {
                let finding = Finding::new(
                    &SILENCE,
                    "progress",
                    "progress went on for a request that was cancelled and never answered",
                );
                finding.with_evidence([
                    &entry.call.event,
                    &entry.notification.event,
                    &progress.event,
                ])
            });
            context.judge(&SILENCE, finding);
        }
        for entry in watched
            .iter()
            .filter(|entry| matches!(entry.call.message.id(), Some(Id::Integer(0))))
        {
            let identical_calls = stopped
                .iter()
                .filter(|other| is_same_call(&other.call, &entry.call));
            if let Some(response) = entry
                .response
                .as_ref()
                .filter(|_| identical_calls.count() >= 2)
            {
                let finding = Finding::new(
                    &NO_RESPONSE,
                    "id 0",
                    "a cancelled request with id 0 was answered, although the same call is stopped under other ids",
                );
                context.report(finding.with_expected("no response").with_evidence([
                    &entry.call.event,
                    &entry.notification.event,
                    &response.event,
                ]));
            }
        }
    }
}

impl CancelledCall {
    fn was_read_before(&self, tracked: &TrackedMessage) -> bool {
        self.read_at
            .is_some_and(|at| at + REACTION_TIME_MICROSECONDS < tracked.event.at)
    }
}

fn judge_response(context: &mut Context<'_>, outcome: &Outcome) {
    let check = if SILENCE.applies_to(context.revision, context.connection.transport()) {
        &SILENCE
    } else {
        &NO_RESPONSE
    };
    if let Some(finding) = find_unnecessary_response(check, outcome) {
        context.report(finding);
    }
}

pub(super) fn is_same_call(left: &TrackedMessage, right: &TrackedMessage) -> bool {
    let arguments = |call| json::member(Message::params(call), "arguments");
    left.message.method() == right.message.method()
        && left.subject() == right.subject()
        && json::json_eq(arguments(&left.message), arguments(&right.message))
}
