//! Progress notifications from either role: the token is known, progress increases, and
//! notifications stop after the response.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashMap;

use crate::judge::evidence::clip_event;
use crate::judge::{Check, Context, Finding};
use crate::protocol::jsonrpc::Id;
use crate::protocol::{Role, Transport, meta};
use crate::tracking::is_large_integer;
use crate::tracking::{Outcome, TrackedMessage};
use crate::transcript::{Event, EventKind, ExchangeId};

const MAX_TRACKED_TOKENS: usize = 4096;
/// The maximum delay, in microseconds, of one HTTP stream relative to another.
const MAX_STREAM_SKEW_MICROSECONDS: u64 = 1_000_000;

/// The check for each progress requirement.
pub struct ProgressChecks {
    pub token: &'static Check,
    pub increases: &'static Check,
    pub stops: &'static Check,
}

/// The progress tokens that one side has sent on a connection.
#[derive(Default)]
pub struct ProgressTracker {
    operations: HashMap<Id, Operation>,
    insertion_order: VecDeque<Id>,
    /// The reporter may know a token that could not be parsed or has been evicted.
    is_incomplete: bool,
    has_large_token: bool,
}

struct Operation {
    call: Arc<TrackedMessage>,
    /// The latest notification.
    last: Option<Arc<TrackedMessage>>,
    response: Option<MessageSummary>,
    /// Another request with this token may still be running.
    is_shared: bool,
}

/// The position and the start of a message, which is all that is retained of a large response.
struct MessageSummary {
    serial: u64,
    exchange: Option<ExchangeId>,
    event: Arc<Event>,
}

impl MessageSummary {
    fn from_message(tracked: &TrackedMessage) -> Self {
        Self {
            serial: tracked.serial,
            exchange: tracked.exchange,
            event: clip_event(&tracked.event).map_or_else(|| tracked.event.clone(), Arc::new),
        }
    }
}

impl ProgressTracker {
    /// Processes a message from the side that requests progress.
    pub fn on_requester_message(&mut self, tracked: &Arc<TrackedMessage>) {
        self.is_incomplete |= may_hide_token(tracked);
        self.has_large_token |= tracked
            .message
            .meta(meta::PROGRESS_TOKEN)
            .is_some_and(is_large_integer);
        if let Some(token) = get_progress_token(tracked) {
            self.register_token(token, tracked);
        }
    }

    /// Processes a message from the side that reports progress.
    pub fn on_reporter_message(
        &mut self,
        context: &mut Context<'_>,
        checks: &ProgressChecks,
        tracked: &Arc<TrackedMessage>,
    ) {
        if tracked.message.method() != "notifications/progress" || !tracked.is_valid() {
            return;
        }
        let Some(token) = Id::from_value(&tracked.message.params()[meta::PROGRESS_TOKEN]) else {
            return;
        };
        match self.operations.get_mut(&token) {
            Some(operation) => operation.judge_notification(context, checks, tracked),
            // The reporter has rounded a token beyond 2^53-1, which is not a token of its own.
            None if self.has_large_token
                && is_large_integer(&tracked.message.params()[meta::PROGRESS_TOKEN]) => {}
            None if self.is_incomplete || context.connection.joined_late => {}
            None => {
                let message =
                    format!("progress was reported for the token {token}, which no request gave");
                let request = context
                    .connection
                    .recent_inputs
                    .back()
                    .filter(|_| tracked.from == Role::Server && tracked.call().is_none());
                let finding = Finding::new(checks.token, "unknown", message)
                    .at_pointer("/params/progressToken");
                context.report(finding.with_evidence(request.map(|request| &request.event)));
            }
        }
    }

    pub fn on_outcome(
        &mut self,
        context: &mut Context<'_>,
        checks: &ProgressChecks,
        outcome: &Outcome,
    ) {
        let operation =
            get_progress_token(&outcome.call).and_then(|token| self.operations.get_mut(&token));
        let Some(operation) = operation.filter(|operation| {
            operation.call.serial == outcome.call.serial && !outcome.is_uncertain
        }) else {
            return;
        };
        // A task continues to report progress after the response that creates it.
        let is_task = outcome.result().is_some_and(|result| {
            outcome.final_result().is_none() && result["resultType"] != "input_required"
        });
        operation.response = outcome
            .reply()
            .filter(|_| !is_task)
            .map(|reply| MessageSummary::from_message(reply));
        if operation.response.is_some() && operation.last.is_some() {
            context.pass(checks.stops);
        }
    }

    fn register_token(&mut self, token: Id, call: &Arc<TrackedMessage>) {
        let earlier = self.operations.get(&token);
        let is_shared =
            earlier.is_some_and(|earlier| earlier.is_shared || earlier.response.is_none());
        let operation = Operation {
            call: call.clone(),
            last: None,
            response: None,
            is_shared,
        };
        if self.operations.insert(token.clone(), operation).is_none() {
            self.insertion_order.push_back(token);
        }
        if self.insertion_order.len() > MAX_TRACKED_TOKENS {
            let evicted = self
                .insertion_order
                .pop_front()
                .and_then(|oldest| self.operations.remove(&oldest));
            self.is_incomplete |= evicted.is_some_and(|operation| operation.response.is_none());
        }
    }
}

impl Operation {
    fn judge_notification(
        &mut self,
        context: &mut Context<'_>,
        checks: &ProgressChecks,
        tracked: &Arc<TrackedMessage>,
    ) {
        context.pass(checks.token);
        if self.is_shared {
            return;
        }
        let transport = context.connection.transport();
        let is_ordered_after = |earlier: &&MessageSummary| {
            transport != Transport::Http
                || earlier.exchange == tracked.exchange
                || tracked
                    .call()
                    .is_some_and(|stream_call| stream_call.serial > earlier.serial)
                || earlier.event.at + MAX_STREAM_SKEW_MICROSECONDS < tracked.event.at
        };
        let subject = self.call.subject().unwrap_or(self.call.message.method());
        if let Some(response) = self.response.as_ref().filter(is_ordered_after) {
            let finding = Finding::new(
                checks.stops,
                subject,
                format!("progress for {subject} came after its response"),
            );
            return context.report(
                finding
                    .with_evidence([&self.call.event, &response.event])
                    .at_pointer("/params/progressToken"),
            );
        }
        // Each client notification has its own POST, but a repeated value is a violation in any
        // order.
        let is_repeated = |last: &TrackedMessage| {
            tracked.from == Role::Client
                && last.message.params()["progress"] == tracked.message.params()["progress"]
        };
        if let Some(last) = self.last.as_ref().filter(|last| {
            is_ordered_after(&&MessageSummary::from_message(last)) || is_repeated(last)
        }) {
            let (previous_progress, current_progress) = (
                &last.message.params()["progress"],
                &tracked.message.params()["progress"],
            );
            let finding = (current_progress.as_f64() <= previous_progress.as_f64()).then(|| {
                let finding = Finding::new(
                    checks.increases,
                    subject,
                    format!(
                        "progress for {subject} went from {previous_progress} to {current_progress}"
                    ),
                );
                finding
                    .with_expected(format!("more than {previous_progress}"))
                    .with_evidence([&self.call.event, &last.event])
                    .at_pointer("/params/progress")
            });
            context.judge(checks.increases, finding);
        }
        self.last = Some(tracked.clone());
    }
}

pub fn get_progress_token(call: &TrackedMessage) -> Option<Id> {
    Id::from_value(call.message.meta(meta::PROGRESS_TOKEN)?)
}

/// Whether `call` has a progress token that a more lenient parser might find.
fn may_hide_token(call: &TrackedMessage) -> bool {
    let bytes = match &call.event.kind {
        _ if call.is_valid()
            || (get_progress_token(call).is_some() && call.message.ambiguity.is_none()) =>
        {
            return false;
        }
        EventKind::Line { data, .. } => data,
        EventKind::HttpRequest { request, .. } => &request.body,
        _ => return false,
    };
    memchr::memmem::find(bytes, meta::PROGRESS_TOKEN.as_bytes()).is_some()
}
