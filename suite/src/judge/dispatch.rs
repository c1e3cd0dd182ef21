//! The [`Judge`], which dispatches each event to its connection's tracker and then to the rules.

use std::sync::Arc;

use foldhash::HashMap;
use serde_json::Value;

use super::verdicts::Verdicts;
use super::{Context, FindingKey, Rule, expectation, rules};
use crate::model::{CheckResult, Report};
use crate::protocol::{Revision, Role, meta};
use crate::tracking::{Catalog, Connection, Outcome, ProtocolEvent, TrackedMessage, Tracker};
use crate::transcript::{ConnectionId, ConnectionInfo, Event, EventKind, Redactor, TestedRoles};

pub struct Judge {
    trackers: HashMap<ConnectionId, Tracker>,
    catalogs: HashMap<CatalogKey, Catalog>,
    /// Each rule with the role that it judges; `None` for both roles.
    rules: Vec<(Option<Role>, Box<dyn Rule>)>,
    verdicts: Verdicts,
    message_count: u64,
    implementation: Option<String>,
}

/// The protocol events and findings derived from one event.
#[derive(Debug, Default)]
pub struct Observation {
    pub protocol_events: Vec<ProtocolEvent>,
    /// The findings that the event produced, including previously recorded ones.
    pub finding_keys: Vec<FindingKey>,
    /// For each finding, the index of the protocol event that produced it, or
    /// `protocol_events.len()` for the raw event.
    pub finding_event_indices: Vec<usize>,
}

/// Connections that the harness opens to a server share a catalog per revision. Any other
/// connection has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum CatalogKey {
    Shared(Revision),
    PerConnection(ConnectionId),
}

impl Default for Judge {
    fn default() -> Self {
        let for_role =
            |role, rules: Vec<Box<dyn Rule>>| rules.into_iter().map(move |rule| (role, rule));
        let rules = for_role(Some(Role::Server), rules::server::rules())
            .chain(for_role(Some(Role::Client), rules::client::rules()))
            .chain(for_role(None, rules::auth::rules()))
            // Runs last, so that it sees the findings of the other rules.
            .chain(for_role(
                None,
                vec![Box::new(expectation::Expectations::default())],
            ));
        Self {
            trackers: HashMap::default(),
            catalogs: HashMap::default(),
            rules: rules.collect(),
            verdicts: Verdicts::default(),
            message_count: 0,
            implementation: None,
        }
    }
}

impl Judge {
    /// Processes the next event. Ignores an event whose connection was never opened.
    pub fn observe(&mut self, event: impl Into<Arc<Event>>) -> Observation {
        self.observe_with_source(event.into(), None)
    }

    /// Like [`Self::observe`], but faster if `event` is a line and `source` is the JSON value that
    /// it was serialized from.
    pub fn observe_with_source(&mut self, event: Arc<Event>, source: Option<Value>) -> Observation {
        if let EventKind::Open(opening) = &event.kind {
            self.open_connection(event.connection, opening);
        }
        let Some(tracker) = self.trackers.get_mut(&event.connection) else {
            return Observation::default();
        };
        let catalog = self
            .catalogs
            .entry(CatalogKey::from_connection(&tracker.connection))
            .or_default();
        let protocol_events = tracker.track_event(&event, source, catalog);
        let connection = &tracker.connection;
        let mut context = Context {
            connection,
            catalog,
            revision: connection.revision,
            tracker,
            verdicts: &mut self.verdicts,
            event: &event,
            protocol_event: None,
            has_finding: false,
        };
        let tested = connection.opening.tested;
        let mut finding_event_indices = Vec::new();
        for (index, protocol_event) in protocol_events.iter().map(Some).chain([None]).enumerate() {
            context.protocol_event = protocol_event;
            context.revision = get_event_revision(protocol_event).unwrap_or(connection.revision);
            for (role, rule) in &mut self.rules {
                if role.is_none_or(|role| tested.includes(role)) {
                    rule.apply(&mut context);
                }
            }
            finding_event_indices.resize(context.verdicts.finding_keys.len(), index);
        }
        for protocol_event in &protocol_events {
            if let ProtocolEvent::Message(tracked) = protocol_event {
                self.record_message(tracked, tested);
            }
        }
        self.verdicts.provenance.observe_event(&event);
        if matches!(event.kind, EventKind::Close) {
            self.trackers.remove(&event.connection);
            self.catalogs
                .remove(&CatalogKey::PerConnection(event.connection));
        }
        Observation {
            protocol_events,
            finding_keys: std::mem::take(&mut self.verdicts.finding_keys),
            finding_event_indices,
        }
    }

    pub fn connection(&self, id: ConnectionId) -> Option<&Connection> {
        self.trackers.get(&id).map(|tracker| &tracker.connection)
    }

    /// The number of messages sent to the tested side.
    pub fn message_count(&self) -> u64 {
        self.message_count
    }

    /// Allows the client to reuse the ids of its settled calls without a `ReusedId` defect.
    pub fn forget_ids(&mut self, id: ConnectionId) {
        if let Some(tracker) = self.trackers.get_mut(&id) {
            tracker.forget_ids(Role::Client);
        }
    }

    /// Removes a pending call of the client without an outcome. A subsequent response to it is
    /// `Relation::Late`.
    pub fn forget_call(&mut self, id: ConnectionId, serial: u64) {
        if let Some(tracker) = self.trackers.get_mut(&id) {
            tracker.forget_call(Role::Client, serial);
        }
    }

    /// The catalog of the server on connection `id`.
    pub fn catalog(&self, id: ConnectionId) -> Option<&Catalog> {
        self.catalogs
            .get(&CatalogKey::from_connection(self.connection(id)?))
    }

    /// The pending calls that `from` sent on connection `id`, oldest first.
    pub fn pending_calls(&self, id: ConnectionId, from: Role) -> impl Iterator<Item = &Outcome> {
        self.trackers
            .get(&id)
            .into_iter()
            .flat_map(move |tracker| tracker.pending_calls(from))
    }

    /// The results so far. A check that applies to a tested revision and transport but was never
    /// exercised is reported as skipped.
    pub fn collect_results(&self, redactor: &Redactor) -> Vec<CheckResult> {
        self.verdicts.collect_results(redactor)
    }

    /// The results so far as a report, with no duration and no notes.
    pub fn build_report(&self, target: &str, redactor: &Redactor) -> Report {
        Report {
            implementation: self
                .implementation
                .as_deref()
                .map(|name| redactor.redact_text(name).into_owned()),
            messages: self.message_count,
            ..Report::new(redactor.redact_text(target), self.collect_results(redactor))
        }
    }

    fn open_connection(&mut self, id: ConnectionId, opening: &ConnectionInfo) {
        for role in [Role::Client, Role::Server] {
            if let Some(revision) = opening.revision.filter(|_| opening.tested.includes(role)) {
                self.verdicts
                    .scopes
                    .insert((role, (revision, opening.transport)));
            }
        }
        self.trackers.insert(id, Tracker::new(id, opening.clone()));
    }

    fn record_message(&mut self, tracked: &TrackedMessage, tested: TestedRoles) {
        self.message_count += u64::from(tested.includes(tracked.from.other()));
        let tested_role = if tested == TestedRoles::Client {
            Role::Client
        } else {
            Role::Server
        };
        if self.implementation.is_none() && tracked.from == tested_role {
            let (result, params) = (&tracked.message.value["result"], tracked.message.params());
            let info_candidates = [
                &result["serverInfo"],
                &result["_meta"][meta::SERVER_INFO],
                &params["clientInfo"],
                &params["_meta"][meta::CLIENT_INFO],
            ];
            self.implementation = info_candidates.iter().find_map(|info| {
                let name_and_version = format!(
                    "{} {}",
                    info["name"].as_str()?,
                    info["version"].as_str().unwrap_or_default()
                );
                Some(crate::protocol::json::truncate_preview(
                    name_and_version.trim(),
                ))
            });
        }
    }
}

impl CatalogKey {
    fn from_connection(connection: &Connection) -> Self {
        match (connection.opening.tested, connection.opening.revision) {
            (TestedRoles::Server, Some(revision)) => Self::Shared(revision),
            _ => Self::PerConnection(connection.id),
        }
    }
}

fn get_event_revision(protocol_event: Option<&ProtocolEvent>) -> Option<Revision> {
    Some(match protocol_event? {
        ProtocolEvent::Message(tracked) => tracked.revision,
        ProtocolEvent::Outcome(outcome) => outcome.reply().unwrap_or(&outcome.call).revision,
        ProtocolEvent::Exchange(exchange) => exchange.revision,
    })
}
