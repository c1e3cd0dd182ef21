//! Compares a client's subsequent messages and reported operations with a vector's expectations.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::{Value, json};

use super::behavior::{
    ClientBehavior, Termination, Verdict, evaluate_acceptance, evaluate_rejection, is_orderly_exit,
};
use super::launch::{Expect, Launch, Note, PLAIN, REFUSAL, Reaction};
use super::transport_choice::TransportChoice;
use super::vector_checks::{OLD_TRANSPORT, SURVIVES, VECTOR};
use crate::judge::{Check, Context, Finding, Rule, find_check, pattern};
use crate::protocol::jsonrpc::{self, Kind};
use crate::protocol::{Revision, Role, Transport, json};
use crate::tracking::{Exchange, TrackedMessage};
use crate::transcript::{Event, EventKind};

const SKIP_INCONCLUSIVE: &str =
    "the client's conduct does not tell: have it report its operations on stdout";

#[derive(Default)]
pub(super) struct ReactionsRule {
    current: Option<ActiveLaunch>,
    /// The client's behavior in the control launches, keyed by vector name and revision.
    controls: HashMap<(String, Revision), ClientBehavior>,
}

struct ActiveLaunch {
    launch: Launch,
    behavior: ClientBehavior,
    transport_choice: TransportChoice,
    pending: Vec<PendingExpectation>,
    last_request: Option<Arc<TrackedMessage>>,
    last_reply: Option<Arc<Event>>,
    /// The last output on stderr, and the exit or timeout.
    stderr: Option<Arc<Event>>,
    end_event: Option<Arc<Event>>,
}

struct PendingExpectation {
    expect: Expect,
    check: &'static Check,
    /// The method of the request whose reply is under test, if there is one.
    method: Option<String>,
    evidence: Vec<Arc<Event>>,
    has_reply: bool,
}

impl Rule for ReactionsRule {
    fn on_client_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        let Some(active) = &mut self.current else {
            return;
        };
        active.transport_choice.observe_message(context, tracked);
        active.match_message(context, &tracked.message.value, Role::Client);
        if tracked.kind() == Kind::Request {
            if !matches!(tracked.message.method(), "ping" | "subscriptions/listen") {
                let request_key = format!(
                    "{} {}",
                    tracked.message.method(),
                    tracked.subject().unwrap_or_default()
                );
                active
                    .behavior
                    .requests
                    .insert(request_key.trim_end().to_owned());
            }
            active.last_request = Some(tracked.clone());
        }
    }

    fn on_server_message(&mut self, context: &mut Context<'_>, tracked: &Arc<TrackedMessage>) {
        if let Some(active) = &mut self.current {
            active.match_message(context, &tracked.message.value, Role::Server);
        }
    }

    /// In the stateless era, a client cancels a request by closing its stream.
    fn on_exchange(&mut self, context: &mut Context<'_>, exchange: &Exchange) {
        let by_client = exchange.events.last().is_some_and(|end| {
            matches!(
                end.kind,
                EventKind::HttpEnd {
                    by: Role::Client,
                    ..
                }
            )
        });
        if let (Some(active), [call]) = (&mut self.current, exchange.calls.as_slice())
            && by_client
            && exchange.reply_count == 0
            && call.revision.is_stateless()
        {
            let notification = jsonrpc::build_notification(
                "notifications/cancelled",
                json!({"requestId": call.message.value["id"]}),
            );
            active.match_message(context, &notification, Role::Client);
        }
    }

    fn on_event(&mut self, context: &mut Context<'_>, event: &Arc<Event>) {
        match (Note::from_event(event), &mut self.current) {
            (Some(Note::Launch(launch)), None) => {
                self.current = Some(ActiveLaunch::new(launch, context.connection.transport()))
            }
            (Some(Note::LaunchEnd(())), Some(_)) => self.finish_launch(context),
            (Some(Note::Expect(expect)), Some(active)) => active.add_expectation(*expect),
            (Some(Note::Operation(operation)), Some(active)) => {
                active.behavior.operations.push(operation)
            }
            (Some(Note::Fetch(path)), Some(active)) => {
                active.match_message(context, &json!({"fetch": path}), Role::Client)
            }
            (None, Some(active)) => active.record_event(event),
            _ => {}
        }
    }
}

impl ReactionsRule {
    fn finish_launch(&mut self, context: &mut Context<'_>) {
        let Some(mut active) = self.current.take() else {
            return;
        };
        let Launch {
            vector,
            revision,
            comparable,
        } = active.launch.clone();
        let control = |name: &str| {
            self.controls
                .get(&(name.to_owned(), revision))
                .filter(|_| comparable)
        };
        let mut has_missed_expectation = false;
        for pending in std::mem::take(&mut active.pending) {
            if pending.check.id == OLD_TRANSPORT.id
                && active.transport_choice != TransportChoice::HttpSse
            {
                continue;
            }
            let verdict =
                pending.evaluate_at_end(&active.behavior, control(PLAIN), control(REFUSAL));
            has_missed_expectation |= matches!(verdict, Verdict::Missed(_));
            active.record_verdict(context, pending, verdict);
        }
        if !has_missed_expectation {
            active.judge_termination(context);
        }
        if [PLAIN, REFUSAL].contains(&vector.as_str()) {
            self.controls.insert((vector, revision), active.behavior);
        }
    }
}

impl ActiveLaunch {
    fn new(launch: Launch, transport: Transport) -> Self {
        Self {
            transport_choice: TransportChoice::new(transport),
            launch,
            behavior: ClientBehavior::default(),
            pending: Vec::new(),
            last_request: None,
            last_reply: None,
            stderr: None,
            end_event: None,
        }
    }

    fn add_expectation(&mut self, expect: Expect) {
        let check = expect
            .check
            .as_deref()
            .and_then(find_check)
            .unwrap_or(&VECTOR);
        let request = self.last_request.as_ref();
        let method = request.map(|request| request.message.method().to_owned());
        let evidence = request
            .map(|request| request.event.clone())
            .into_iter()
            .collect();
        self.pending.push(PendingExpectation {
            expect,
            check,
            method,
            evidence,
            has_reply: false,
        });
    }

    fn record_event(&mut self, event: &Arc<Event>) {
        self.transport_choice.observe_event(event);
        match &event.kind {
            EventKind::Stderr { .. } => self.stderr = Some(event.clone()),
            EventKind::Timeout { .. } | EventKind::Exit { .. } => {
                self.behavior.termination = Termination::from_event(event);
                self.end_event = Some(event.clone());
            }
            EventKind::HttpHead { head, .. } if head.is_success() => {}
            EventKind::Line {
                from: Role::Server, ..
            }
            | EventKind::HttpHead { .. }
            | EventKind::HttpBody { .. }
            | EventKind::Sse { .. } => {
                self.last_reply = Some(event.clone());
                for pending in self.pending.iter_mut().filter(|pending| !pending.has_reply) {
                    pending.evidence.push(event.clone());
                    pending.has_reply = !matches!(event.kind, EventKind::HttpHead { .. });
                }
            }
            _ => {}
        }
    }

    /// Resolves the pending expectations that `message` decides.
    fn match_message(&mut self, context: &mut Context<'_>, message: &Value, from: Role) {
        for pending in std::mem::take(&mut self.pending) {
            match pending.evaluate_message(message, from) {
                Some(verdict) => self.record_verdict(context, pending, verdict),
                None => self.pending.push(pending),
            }
        }
    }

    fn record_verdict(
        &self,
        context: &mut Context<'_>,
        pending: PendingExpectation,
        verdict: Verdict,
    ) {
        let saved_revision = std::mem::replace(&mut context.revision, self.launch.revision);
        let is_inferred = matches!(pending.expect.client, Reaction::Accepts | Reaction::Rejects);
        match verdict {
            Verdict::Met => context.pass(pending.check),
            Verdict::Inconclusive if is_inferred => context.skip(pending.check, SKIP_INCONCLUSIVE),
            Verdict::Inconclusive => {}
            Verdict::Missed(deviation) => context.report(self.build_finding(pending, &deviation)),
        }
        context.revision = saved_revision;
    }

    fn build_finding(
        &self,
        PendingExpectation {
            expect,
            check,
            evidence,
            ..
        }: PendingExpectation,
        deviation: &str,
    ) -> Finding {
        let concerns_termination = matches!(expect.client, Reaction::Survives | Reaction::Finishes);
        let message = match expect.otherwise {
            Some(failure_text) if concerns_termination || expect.client == Reaction::Accepts => {
                format!("{failure_text}: it {deviation}")
            }
            Some(failure_text) => failure_text,
            None => format!("the client {deviation}"),
        };
        let (cause, evidence) = match concerns_termination {
            true => (self.format_termination_cause(), self.last_exchange()),
            false => (self.launch.vector.clone(), evidence),
        };
        Finding::new(check, expect.cause.unwrap_or(cause), message)
            .warn_if(expect.warn)
            .with_evidence(evidence.iter().chain(self.termination_evidence()))
    }

    fn last_exchange(&self) -> Vec<Arc<Event>> {
        let request = self.last_request.iter().map(|request| &request.event);
        request.chain(&self.last_reply).cloned().collect()
    }

    /// A crash is a finding in any launch. A hang in the `PLAIN` launch is inconclusive, because no
    /// baseline exists.
    fn judge_termination(&self, context: &mut Context<'_>) {
        context.revision = self.launch.revision;
        let finding = match &self.behavior.termination {
            Termination::Exited(_) => return context.pass(&SURVIVES),
            Termination::Crashed(kind) => Finding::new(&SURVIVES, self.format_termination_cause(), format!("the client {kind}")),
            Termination::Hung if self.launch.vector == PLAIN => {
                Finding::new(&SURVIVES, PLAIN, "the client did not end by itself against a plain server; --timeout gives it longer").into_inconclusive()
            }
            _ => return,
        };
        context.report(
            finding.with_evidence(
                self.last_exchange()
                    .iter()
                    .chain(self.termination_evidence()),
            ),
        );
    }

    fn format_termination_cause(&self) -> String {
        let kind = if self.behavior.termination == Termination::Hung {
            "hang"
        } else {
            "crash"
        };
        let last = self
            .last_request
            .as_ref()
            .map_or("start", |request| request.message.method());
        format!("{kind} after {last}")
    }

    fn termination_evidence(&self) -> impl Iterator<Item = &Arc<Event>> {
        let has_failed = !matches!(
            self.behavior.termination,
            Termination::Unobserved | Termination::Exited(0)
        );
        self.stderr
            .iter()
            .filter(move |_| has_failed)
            .chain(&self.end_event)
    }
}

impl PendingExpectation {
    fn evaluate_message(&self, message: &Value, from: Role) -> Option<Verdict> {
        let is_deadline = || {
            self.expect
                .by
                .as_ref()
                .is_some_and(|by| pattern::matches(by, message))
        };
        let is_client_match =
            |expected| from == Role::Client && pattern::matches(expected, message);
        match &self.expect.client {
            Reaction::Sends(expected) if is_client_match(expected) => Some(Verdict::Met),
            Reaction::Sends(expected) if is_deadline() => Some(build_not_sent_verdict(expected)),
            Reaction::Never(forbidden) if is_client_match(forbidden) => Some(Verdict::Missed(
                format!("sent {}", json::format_truncated(message)),
            )),
            Reaction::Never(_) if is_deadline() => Some(Verdict::Met),
            _ => None,
        }
    }

    fn evaluate_at_end(
        &self,
        observed: &ClientBehavior,
        baseline: Option<&ClientBehavior>,
        error_control: Option<&ClientBehavior>,
    ) -> Verdict {
        let reported = observed
            .operations
            .iter()
            .rfind(|operation| Some(&operation.method) == self.method.as_ref());
        let hangs_in_baseline =
            baseline.is_some_and(|baseline| baseline.termination == Termination::Hung);
        match (&self.expect.client, &observed.termination) {
            (Reaction::Sends(_) | Reaction::Never(_), _) if self.expect.by.is_some() => {
                Verdict::Inconclusive
            }
            (Reaction::Never(_), _) => Verdict::Met,
            (_, Termination::Unobserved) => Verdict::Inconclusive,
            (_, Termination::Hung) if self.expect.may_wait => Verdict::Inconclusive,
            (Reaction::Sends(expected), _) => build_not_sent_verdict(expected),
            (Reaction::Survives, Termination::Hung) if hangs_in_baseline => Verdict::Inconclusive,
            (Reaction::Finishes, Termination::Exited(0)) => Verdict::Met,
            (Reaction::Survives, Termination::Exited(code))
                if is_orderly_exit(*code, error_control) =>
            {
                Verdict::Met
            }
            (Reaction::Survives | Reaction::Finishes, end) => Verdict::Missed(end.describe()),
            (Reaction::Accepts, _) => evaluate_acceptance(observed, reported, baseline),
            (Reaction::Rejects, _) => {
                evaluate_rejection(observed, reported, baseline, error_control)
            }
        }
    }
}

fn build_not_sent_verdict(expected: &Value) -> Verdict {
    Verdict::Missed(format!("did not send {}", json::format_truncated(expected)))
}
