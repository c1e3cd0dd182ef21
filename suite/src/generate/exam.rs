//! Judges an in-process server on input bytes from any fuzzer.

use std::collections::{HashMap, HashSet};

use memchr::memmem;
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::cases::{self, CaseGenerator, OutgoingFrame};
use crate::client_core::{ClientCore, Paginator, Permissions};
use crate::judge::{FindingKey, Judge};
use crate::model::{CheckResult, Status};
use crate::protocol::jsonrpc::Kind;
use crate::protocol::{Payload, Revision, Role, Transport, method};
use crate::schema_gen::Choices;
use crate::tracking::ProtocolEvent;
use crate::transcript::{
    ConnectionId, ConnectionInfo, Event, EventKind, LineTap, Redactor, TestedRoles,
};

/// Reuse one instance for all inputs: it fetches the server's catalog only once.
pub struct Exam {
    revisions: Vec<Revision>,
    allowed_tools: Vec<WildMatch>,
    suppressions: Vec<WildMatch>,
    judge: Judge,
    cases: HashMap<Revision, CaseGenerator>,
    connection_count: u32,
    event_count: u64,
}

/// One input's connection.
struct InProcessConnection<'a, F> {
    exam: &'a mut Exam,
    revision: Revision,
    server: F,
    lines: LineTap,
    client: ClientCore,
    finding_keys: HashSet<FindingKey>,
}

const MAX_CASES_PER_INPUT: usize = 8;
const MAX_PAGES: usize = 1000;
const MAX_ROUNDS: usize = 16;

impl Exam {
    /// For a server that supports `revisions`. No tool is called unless [`Self::allow_tool`]
    /// permits it.
    pub fn new(revisions: impl IntoIterator<Item = Revision>) -> Self {
        Self {
            revisions: revisions.into_iter().collect(),
            allowed_tools: Vec::new(),
            suppressions: Vec::new(),
            judge: Judge::default(),
            cases: HashMap::new(),
            connection_count: 0,
            event_count: 0,
        }
    }

    /// Allows calls to the tools whose names match `glob`.
    pub fn allow_tool(mut self, glob: &str) -> Self {
        self.allowed_tools.push(WildMatch::new(glob));
        self
    }

    /// Ignores known failures. `glob` is matched against `ID CAUSE`.
    pub fn excuse(mut self, glob: &str) -> Self {
        self.suppressions.push(WildMatch::new(glob));
        self
    }

    /// Runs one connection generated from `input`, and returns the MUST requirements that the
    /// server violated.
    ///
    /// `server` represents a new stdio server. It takes a line, including its line feed, and
    /// returns everything that the server writes until it is idle.
    pub async fn run(
        &mut self,
        input: &[u8],
        server: impl AsyncFnMut(&[u8]) -> Vec<u8>,
    ) -> Vec<CheckResult> {
        let choices = &mut Choices::from_bytes(input);
        let Some(&revision) = choices.pick(&self.revisions) else {
            return Vec::new();
        };
        self.connection_count += 1;
        let mut connection = InProcessConnection {
            exam: self,
            revision,
            server,
            lines: LineTap::new(Role::Server),
            client: ClientCore::without_capabilities(revision),
            finding_keys: HashSet::new(),
        };
        connection.open().await;
        for number in 0..=choices.below(MAX_CASES_PER_INPUT) {
            connection.run_pipelined_case(number as u64, choices).await;
        }
        connection.observe(EventKind::Close);
        let finding_keys = connection.finding_keys;
        self.collect_failures(&finding_keys, revision)
    }

    fn may_call(&self, tool: &str) -> bool {
        self.allowed_tools.iter().any(|glob| glob.matches(tool))
    }

    fn collect_failures(
        &self,
        finding_keys: &HashSet<FindingKey>,
        revision: Revision,
    ) -> Vec<CheckResult> {
        let is_suppressed = |key: &FindingKey| {
            let name = format!("{} {}", key.check, key.cause);
            self.suppressions.iter().any(|glob| glob.matches(&name))
        };
        let failed: Vec<_> = finding_keys
            .iter()
            .filter(|key| key.status == Status::Fail && !is_suppressed(key))
            .collect();
        if failed.is_empty() {
            return Vec::new();
        }
        let mut results = self.judge.collect_results(&Redactor::default());
        results.retain(|result| {
            let matches_result =
                |key: &&FindingKey| key.check == result.id && key.cause == result.cause;
            result.revision == revision && failed.iter().any(matches_result)
        });
        results
    }
}

impl<F: AsyncFnMut(&[u8]) -> Vec<u8>> InProcessConnection<'_, F> {
    async fn open(&mut self) {
        let revision = self.revision;
        self.observe(EventKind::Open(ConnectionInfo {
            transport: Transport::Stdio,
            tested: TestedRoles::Server,
            revision: Some(revision),
            endpoint: None,
            remote: false,
        }));
        if revision.is_stateless() {
            self.send_request(json!({"method": method::probe_method(revision)}))
                .await;
        } else {
            let params = self.client.build_initialize_params(revision);
            self.send_request(json!({"method": "initialize", "params": params}))
                .await;
            self.send_line_and_probe((&ClientCore::build_initialized_notification()).into())
                .await;
        }
        if !self.exam.cases.contains_key(&revision) {
            self.fetch_catalog().await;
        }
    }

    async fn fetch_catalog(&mut self) {
        let connection = ConnectionId(self.exam.connection_count);
        for list in
            method::sent_by(Role::Client, self.revision).filter(|method| method.list.is_some())
        {
            let catalog = self.exam.judge.catalog(connection);
            let is_declared = catalog
                .zip(list.capability)
                .is_some_and(|(catalog, capability)| catalog.declares(capability));
            let mut paginator = Paginator::new(json!({}), MAX_PAGES);
            while is_declared && let Ok(Some(params)) = paginator.take_next_params() {
                let page = self
                    .send_request(json!({"method": list.name, "params": params}))
                    .await;
                // Pages are not retained here, so they do not count toward the byte limit.
                paginator.record_page(page.get("result"), 0);
            }
        }
        let exam = &mut *self.exam;
        if let Some(catalog) = exam.judge.catalog(connection) {
            let cases = CaseGenerator::new(catalog, self.revision, Transport::Stdio, &|tool| {
                exam.may_call(tool)
            });
            exam.cases.insert(self.revision, cases);
        }
    }

    async fn run_pipelined_case(&mut self, number: u64, choices: &mut Choices<'_>) {
        let cases = self.exam.cases.get(&self.revision);
        let steps = cases
            .map(|cases| cases.generate_pipelined_steps(number, choices))
            .unwrap_or_default();
        for (frame, _) in
            cases::build_frames(steps, |request| self.client.complete_request(request))
        {
            let line = match frame {
                OutgoingFrame::Json(message) => (&message).into(),
                OutgoingFrame::Raw(bytes) => bytes,
            };
            if !self.names_forbidden_tool(&line) {
                self.send_line_and_probe(line).await;
            }
        }
    }

    /// Whether `line` names a tool that may not be called. Damage can turn one tool name into
    /// another.
    fn names_forbidden_tool(&self, line: &[u8]) -> bool {
        let catalog = self
            .exam
            .judge
            .catalog(ConnectionId(self.exam.connection_count));
        let mut tools = catalog
            .into_iter()
            .flat_map(|catalog| catalog.items("tools/list"));
        tools.any(|tool| {
            !self.exam.may_call(&tool.key)
                && memmem::find(line, Value::from(tool.key.as_str()).to_string().as_bytes())
                    .is_some()
        })
    }

    async fn send_request(&mut self, request: Value) -> Value {
        let request = self.client.complete_request(request);
        self.send_line((&request).into()).await
    }

    /// Sends `line` and, if it gets no response, a probe, to identify the line that stopped the
    /// server.
    async fn send_line_and_probe(&mut self, line: Payload) {
        if self.send_line(line).await.is_null() {
            self.send_request(json!({"method": method::probe_method(self.revision)}))
                .await;
        }
    }

    /// Sends `line`, rejects the server's requests other than `ping`, and returns its last
    /// response.
    async fn send_line(&mut self, line: Payload) -> Value {
        let (mut unsent, mut response) = (vec![line], Value::Null);
        for _ in 0..MAX_ROUNDS {
            let Some(data) = unsent.pop() else { break };
            let output = (self.server)(&[&data, &b"\n"[..]].concat()).await;
            self.observe(EventKind::Line {
                from: Role::Client,
                data,
            });
            let mut events = Vec::new();
            self.lines.push_chunk(&output, |event| events.push(event));
            let protocol_events: Vec<_> = events
                .into_iter()
                .flat_map(|event| self.observe(event))
                .collect();
            for protocol_event in protocol_events {
                match protocol_event {
                    ProtocolEvent::Message(sent) if sent.kind() == Kind::Request => {
                        let reply = self
                            .client
                            .build_response(&sent.message.value, Permissions::default());
                        unsent.push((&reply).into());
                    }
                    ProtocolEvent::Message(sent) if sent.kind() == Kind::Response => {
                        response = sent.message.value.clone()
                    }
                    _ => {}
                }
            }
        }
        // The server is idle, so pending requests will get no response.
        self.observe(EventKind::Quiet);
        self.observe(EventKind::Timeout { waited_ms: 0 });
        response
    }

    fn observe(&mut self, kind: EventKind) -> Vec<ProtocolEvent> {
        self.exam.event_count += 1;
        let observed = self.exam.judge.observe(Event {
            at: self.exam.event_count,
            connection: ConnectionId(self.exam.connection_count),
            kind,
        });
        self.finding_keys.extend(observed.finding_keys);
        observed.protocol_events
    }
}
