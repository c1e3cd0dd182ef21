//! The result of one launch, and its transfer to a recorder.

use std::time::{Duration, Instant};

use crate::engine::Recorder;
use crate::engine::event_buffer::{BufferedEvents, Timestamps};
use crate::judge::FindingKey;
use crate::judge::rules::client::launch::{Launch, Note};
use crate::mock::ObservedClientState;
use crate::protocol::{Revision, Transport};
use crate::transcript::{ConnectionInfo, EventKind, TestedRoles};
use crate::transport::process::Exit;

#[derive(Debug)]
pub struct LaunchResult {
    pub launch: Launch,
    pub client_state: ObservedClientState,
    pub termination: Termination,
    /// The tail of the client's output.
    pub output: String,
    pub(super) endpoint: String,
    pub(super) entries: BufferedEvents,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Termination {
    Exited(Exit),
    /// The harness stopped the client after this duration.
    Hung(Duration),
    /// The client was started externally.
    Unobserved,
}

impl LaunchResult {
    /// Whether the client sent anything, including an unauthenticated request or a malformed line.
    pub fn has_traffic(&self) -> bool {
        self.entries.events.iter().any(|(.., kind)| {
            matches!(
                kind,
                EventKind::Line { .. }
                    | EventKind::Unterminated { .. }
                    | EventKind::HttpRequest { .. }
            )
        })
    }

    pub fn events(&self) -> impl Iterator<Item = &EventKind> {
        self.entries.events.iter().map(|(.., kind)| kind)
    }

    pub fn has_report(&self) -> bool {
        self.entries
            .events
            .iter()
            .any(|(.., kind)| matches!(kind, EventKind::Note { name, .. } if name == "operation"))
    }

    pub fn has_hung(&self) -> bool {
        matches!(self.termination, Termination::Hung(_))
    }

    /// Returns the revision that the client used in a baseline launch, if it accepted the offered
    /// one.
    pub fn detect_revision(&self, allows_downgrade: bool) -> Option<Revision> {
        let (offered, client_state) = (self.launch.revision, &self.client_state);
        let continued_after_handshake = client_state
            .methods
            .iter()
            .any(|method| !matches!(&**method, "initialize" | "server/discover"));
        match client_state.negotiated {
            None => (!client_state.methods.is_empty()
                && (offered.is_stateless() || !client_state.sent_version_meta))
                .then_some(offered),
            Some(_) if offered.is_stateless() => None,
            Some(negotiated) => (allows_downgrade
                || (negotiated == offered && continued_after_handshake))
                .then_some(negotiated),
        }
    }

    pub fn started_at(&self) -> Instant {
        self.entries
            .events
            .first()
            .map_or_else(Instant::now, |(_, instant, _)| *instant)
    }

    /// Records the events starting no earlier than `clock`, and advances `clock` to their end.
    pub fn record_after(&self, recorder: &Recorder, clock: &mut Instant) -> Vec<FindingKey> {
        let start = self.started_at().max(*clock);
        *clock = start + self.duration();
        self.record_from(recorder, start)
    }

    /// From the first event to the last.
    pub fn duration(&self) -> Duration {
        let events = &self.entries.events;
        events
            .first()
            .zip(events.last())
            .map_or(Duration::ZERO, |(first, last)| last.1 - first.1)
    }

    /// Passes the events to the judge with timestamps shifted to begin at `start`, and returns the
    /// findings.
    pub fn record_from(&self, recorder: &Recorder, start: Instant) -> Vec<FindingKey> {
        let open_connection = |&transport| {
            let id = recorder.open_connection(build_opening(
                transport,
                self.get_opening_revision(),
                Some(self.endpoint.clone()),
            ));
            recorder.record(id, start, Note::Launch(self.launch.clone()).into());
            id
        };
        let ids: Vec<_> = self
            .entries
            .connections
            .iter()
            .map(open_connection)
            .collect();
        let mut findings = self
            .entries
            .commit(recorder, &ids, Timestamps::StartingAt(start));
        let end = start + self.duration();
        let launch_end = ids.last().map(|&id| (id, end, Note::LaunchEnd(()).into()));
        let close_events = ids.iter().map(|&id| (id, end, EventKind::Close));
        for (id, instant, kind) in launch_end.into_iter().chain(close_events) {
            findings.extend(recorder.record(id, instant, kind).finding_keys);
        }
        findings
    }

    /// Returns the revision to declare in the `Opening`, if the messages do not determine it: a
    /// stateless launch has no handshake, and a server that negotiates an older revision does so to
    /// test the launch's revision.
    fn get_opening_revision(&self) -> Option<Revision> {
        let (revision, client_state) = (self.launch.revision, &self.client_state);
        let is_needed = match revision.is_stateless() {
            true => !client_state.methods.contains("initialize"),
            false => client_state
                .negotiated
                .is_some_and(|negotiated| negotiated < revision),
        };
        is_needed.then_some(revision)
    }
}

impl Termination {
    pub(super) fn to_event(self) -> Option<EventKind> {
        match self {
            Self::Exited(exit) => Some(exit.into()),
            Self::Hung(waited) => Some(EventKind::Timeout {
                waited_ms: waited.as_millis().try_into().unwrap_or(u64::MAX),
            }),
            Self::Unobserved => None,
        }
    }
}

/// Records an empty connection, which tells the judge that `revision` was tested.
pub(super) fn declare_revision(recorder: &Recorder, transport: Transport, revision: Revision) {
    let id = recorder.open_connection(build_opening(transport, Some(revision), None));
    recorder.record(id, Instant::now(), EventKind::Close);
}

fn build_opening(
    transport: Transport,
    revision: Option<Revision>,
    endpoint: Option<String>,
) -> ConnectionInfo {
    ConnectionInfo {
        transport,
        tested: TestedRoles::Client,
        revision,
        remote: false,
        endpoint,
    }
}
