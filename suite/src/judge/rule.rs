//! The `Rule` trait and the `Context` through which rules read state and record verdicts.

use std::sync::Arc;

use super::rules::server::describe_variation;
use super::verdicts::{TestScope, Verdicts};
use super::{Check, Finding};
use crate::model::Status;
use crate::protocol::{Revision, Role};
use crate::tracking::Tracker;
use crate::tracking::{Catalog, Connection, Exchange, Outcome, ProtocolEvent, TrackedMessage};
use crate::transcript::{Event, EventKind, TestedRoles};

/// Observes every connection of a run. A rule may keep state, and must drop per-connection state at
/// `EventKind::Close` unless it is wrapped in `PerConnection`.
/// The tracker's state already includes the current event.
pub trait Rule: Send {
    /// Called for each message from the client.
    fn on_client_message(&mut self, _context: &mut Context<'_>, _tracked: &Arc<TrackedMessage>) {}

    /// Called for each message from the server.
    fn on_server_message(&mut self, _context: &mut Context<'_>, _tracked: &Arc<TrackedMessage>) {}

    /// Called with the outcome of each call from the client to the server.
    fn on_server_outcome(&mut self, _context: &mut Context<'_>, _outcome: &Outcome) {}

    /// Called with the outcome of each call from the server to the client.
    fn on_client_outcome(&mut self, _context: &mut Context<'_>, _outcome: &Outcome) {}

    /// Called when an HTTP exchange ends.
    fn on_exchange(&mut self, _context: &mut Context<'_>, _exchange: &Exchange) {}

    /// Called for every event, after the protocol events derived from it.
    fn on_event(&mut self, _context: &mut Context<'_>, _event: &Arc<Event>) {}

    /// Dispatches the current protocol event to the matching handler.
    #[inline]
    fn apply(&mut self, context: &mut Context<'_>) {
        match context.protocol_event {
            None => self.on_event(context, context.event),
            Some(ProtocolEvent::Exchange(exchange)) => self.on_exchange(context, exchange),
            Some(ProtocolEvent::Message(tracked)) => match tracked.from {
                Role::Client => self.on_client_message(context, tracked),
                Role::Server => self.on_server_message(context, tracked),
            },
            Some(ProtocolEvent::Outcome(outcome)) => match outcome.call.from {
                Role::Client => self.on_server_outcome(context, outcome),
                Role::Server => self.on_client_outcome(context, outcome),
            },
        }
    }
}

/// Verdicts are discarded unless the check applies to the tested role, the revision and the
/// transport, so a rule need not test that. The current protocol event becomes their evidence.
pub struct Context<'a> {
    pub connection: &'a Connection,
    pub catalog: &'a Catalog,
    /// The revision of the current message, call or exchange.
    pub revision: Revision,
    pub(super) tracker: &'a Tracker,
    pub(super) verdicts: &'a mut Verdicts,
    pub(super) event: &'a Arc<Event>,
    pub(super) protocol_event: Option<&'a ProtocolEvent>,
    pub(super) has_finding: bool,
}

impl<'a> Context<'a> {
    /// Records that `check` was exercised and passed.
    pub fn pass(&mut self, check: &'static Check) {
        if let Some(scope) = self.resolve_scope(check) {
            let (connection, protocol_event, event) =
                (self.connection, self.protocol_event, self.event);
            self.verdicts.pass(check, scope, || {
                collect_evidence(connection, protocol_event, event)
            });
        }
    }

    pub fn report(&mut self, mut finding: Finding) {
        let Some(scope) = self.resolve_scope(finding.check) else {
            return;
        };
        self.has_finding = true;
        finding.bind_mark(self.subject_message());
        if let Some(variation) = self.describe_rejected_variation()
            && !finding.message.contains(&variation)
        {
            finding.message = format!("{} (the request had {variation})", finding.message);
        }
        let (connection, protocol_event, event) =
            (self.connection, self.protocol_event, self.event);
        let start = get_start_time(protocol_event).unwrap_or(event.at);
        let profile = self.verdicts.provenance.find_profile(connection.id, start);
        self.verdicts
            .report(finding, scope, self.revision, profile, || {
                collect_evidence(connection, protocol_event, event)
            });
    }

    /// Like [`Self::judge`], but does not suppress later rules for this event.
    pub fn record_independent_result(&mut self, check: &'static Check, finding: Option<Finding>) {
        let has_finding = self.has_finding;
        self.judge(check, finding);
        self.has_finding = has_finding;
    }

    /// Reports the finding if there is one, and otherwise passes the check.
    pub fn judge(&mut self, check: &'static Check, finding: Option<Finding>) {
        match finding {
            Some(finding) => self.report(finding),
            None => self.pass(check),
        }
    }

    /// Prevents later rules from reporting an event whose cause is uncertain.
    pub fn suppress_later_rules(&mut self) {
        self.has_finding = true;
    }

    /// Records why `check` cannot be decided. Any pass or finding takes precedence.
    pub fn skip(&mut self, check: &'static Check, reason: impl Into<String>) {
        if let Some(scope) = self.resolve_scope(check) {
            self.verdicts.skip(check, scope, reason.into());
        }
    }

    /// Whether an earlier rule has reported or suppressed this event. Used to report one finding
    /// per cause.
    pub fn has_finding(&self) -> bool {
        self.has_finding
    }

    /// Like [`Self::has_finding`], but only for findings with `Status::Fail`.
    pub fn has_failed(&self) -> bool {
        self.has_finding
            && self
                .verdicts
                .finding_keys
                .iter()
                .any(|key| key.status == Status::Fail)
    }

    /// The pending calls that `from` sent, oldest first.
    pub fn pending_calls(
        &self,
        from: Role,
    ) -> impl DoubleEndedIterator<Item = &'a Outcome> + use<'a> {
        self.tracker.pending_calls(from)
    }

    /// The timestamp of the current event, in microseconds.
    pub fn now(&self) -> u64 {
        self.event.at
    }

    fn resolve_scope(&self, check: &Check) -> Option<TestScope> {
        let opening = &self.connection.opening;
        let applies = opening.tested.includes(check.role)
            && check.applies_to(self.revision, opening.transport)
            && !self.is_unlisted_era();
        applies.then(|| (opening.revision.unwrap_or(self.revision), opening.transport))
    }

    /// Whether a test of the handshake era has sent a stateless request to a server that lists only
    /// handshake revisions. The stateless rules do not bind such a server.
    fn is_unlisted_era(&self) -> bool {
        let tested = self.connection.opening.revision;
        self.revision.is_stateless()
            && tested.is_some_and(|tested| !tested.is_stateless())
            && !self.catalog.versions.is_empty()
            && self.catalog.versions.iter().all(|version| {
                Revision::from_date(version).is_some_and(|listed| !listed.is_stateless())
            })
    }

    /// What was unusual in a valid request of the harness that got no result.
    fn describe_rejected_variation(&self) -> Option<String> {
        let ProtocolEvent::Outcome(outcome) = self.protocol_event? else {
            return None;
        };
        let is_probe = self.connection.opening.tested == TestedRoles::Server
            && self.connection.is_harness_client()
            && outcome.call.from == Role::Client;
        let is_rejected = outcome.is_conclusive() && outcome.result().is_none();
        (is_probe && is_rejected).then(|| describe_variation(&outcome.call))?
    }

    /// The message that a finding's JSON Pointer refers to.
    fn subject_message(&self) -> Option<&'a Arc<TrackedMessage>> {
        match self.protocol_event? {
            ProtocolEvent::Message(tracked) => Some(tracked),
            ProtocolEvent::Outcome(outcome) => outcome.reply(),
            ProtocolEvent::Exchange(_) => None,
        }
    }
}

/// The time of the request that led to `protocol_event`, which may be earlier than the running vector.
fn get_start_time(protocol_event: Option<&ProtocolEvent>) -> Option<u64> {
    Some(match protocol_event? {
        ProtocolEvent::Message(tracked) => tracked.call()?.event.at,
        ProtocolEvent::Outcome(outcome) => outcome.call.event.at,
        ProtocolEvent::Exchange(exchange) => exchange.events.first()?.at,
    })
}

/// Returns the events that serve as evidence for `protocol_event`.
fn collect_evidence(
    connection: &Connection,
    protocol_event: Option<&ProtocolEvent>,
    event: &Arc<Event>,
) -> Vec<Arc<Event>> {
    let events = match protocol_event {
        None => {
            let request = match &event.kind {
                EventKind::HttpHead { exchange, .. } | EventKind::Sse { exchange, .. } => {
                    connection
                        .exchanges
                        .get(exchange)
                        .and_then(|open| open.events.first())
                }
                _ => None,
            };
            vec![request, Some(event)]
        }
        Some(ProtocolEvent::Message(tracked)) => {
            vec![tracked.call().map(|call| &call.event), Some(&tracked.event)]
        }
        Some(ProtocolEvent::Exchange(exchange)) => return exchange.events.clone(),
        Some(ProtocolEvent::Outcome(outcome)) => vec![
            Some(&outcome.call.event),
            outcome.head.as_ref(),
            outcome.cancellation.as_ref().map(|notice| &notice.event),
            outcome.reply().map(|reply| &reply.event),
            outcome.end_event.as_ref(),
        ],
    };
    events.into_iter().flatten().cloned().collect()
}
