//! Synthetic traffic for the judge.

use mcp_proctor::internal::judge::Judge;
use mcp_proctor::internal::protocol::{Revision, Role, Transport};
use mcp_proctor::internal::transcript::{
    ConnectionId, ConnectionInfo, Event, EventKind, TestedRoles,
};
use serde_json::Value;

pub const NO_FINDINGS: [&str; 0] = [];

/// A connection to a server, with 20 ms between events.
#[derive(Default)]
pub struct Traffic {
    judge: Judge,
    now_micros: u64,
    raised: Vec<&'static str>,
}

impl Traffic {
    /// If `revision` is `None`, the traffic is that of another client, observed passively.
    pub fn open(transport: Transport, revision: Option<Revision>) -> Self {
        let mut traffic = Self::default();
        traffic.observe_event(EventKind::Open(ConnectionInfo {
            transport,
            tested: TestedRoles::Server,
            revision,
            endpoint: None,
            remote: false,
        }));
        traffic
    }

    pub fn observe_event(&mut self, kind: EventKind) -> &mut Self {
        self.now_micros += 20_000;
        let observed = self.judge.observe(Event {
            at: self.now_micros,
            connection: ConnectionId(0),
            kind,
        });
        self.raised.extend(
            observed
                .finding_keys
                .iter()
                .map(|finding_key| finding_key.check),
        );
        self
    }

    pub fn send_line(&mut self, from: Role, message: &Value) -> &mut Self {
        self.observe_event(EventKind::Line {
            from,
            data: message.into(),
        })
    }

    /// The ids of the checks with a finding so far, before a `Quiet` event confirms that no
    /// response is coming.
    pub fn finding_ids(&self) -> &[&'static str] {
        &self.raised
    }

    /// The result messages that the report would contain for `check`.
    pub fn collect_messages(&self, check: &str) -> Vec<String> {
        let results = self.judge.collect_results(&Default::default()).into_iter();
        let matching_results = results.filter(|result| result.id == check);
        matching_results.map(|result| result.message).collect()
    }

    /// Sends a `Quiet` event and returns the ids of the checks with a finding since the last call.
    pub fn take_findings(&mut self) -> Vec<&'static str> {
        std::mem::take(&mut self.observe_event(EventKind::Quiet).raised)
    }
}
