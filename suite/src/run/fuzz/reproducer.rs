//! Replays candidates separately from the search, to shrink and confirm a finding.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};

use super::Deadline;
use super::connection::{ensure_responsive, open_and_probe};
use crate::engine::executor;
use crate::engine::session::{RequestHandle, Session, SessionFactory};
use crate::engine::triage::{JsonReproducer, Reproducer, minimize};
use crate::generate::cases::CaseGenerator;
use crate::judge::FindingKey;
use crate::judge::rules::server::is_fatal;
use crate::model::CheckResult;
use crate::protocol::Revision;
use crate::vector::{self, Start, Vector, VectorFile};

pub(super) struct ServerReproducer {
    /// The number of messages sent, excluding those of the current `factory`.
    sent_count: u64,
    revision: Revision,
    /// The timeout for confirmation. Other replays use the shorter `replay_timeout`.
    timeout: Duration,
    pub replay_timeout: Duration,
    factory: SessionFactory,
    has_catalog: bool,
    session: Option<Session>,
}

/// Tests whether a smaller vector still reproduces a finding.
struct FindingReproducer<'a> {
    reproducer: &'a mut ServerReproducer,
    cases: &'a CaseGenerator,
    base_vector: &'a Vector,
    /// The finding as the smallest vector so far produces it.
    expected: FindingKey,
    /// The invalidity score of that vector's steps.
    invalidity_score: usize,
    restart_per_attempt: bool,
}

/// Finds the finding in `findings` that matches `expected`. For a crash or hang any cause matches,
/// since the judge's attribution is a heuristic that depends on the surrounding steps.
pub(super) fn find_matching_finding<'a>(
    expected: &FindingKey,
    findings: impl IntoIterator<Item = &'a FindingKey>,
) -> Option<&'a FindingKey> {
    let is_match = |finding: &&FindingKey| {
        *finding == expected
            || is_fatal(expected)
                && (finding.check, finding.status) == (expected.check, expected.status)
    };
    findings
        .into_iter()
        .filter(is_match)
        .max_by_key(|finding| (*finding == expected, &finding.cause))
}

impl ServerReproducer {
    pub(super) fn new(search_factory: &SessionFactory, revision: Revision) -> Self {
        Self {
            sent_count: 0,
            revision,
            timeout: search_factory.timeout,
            replay_timeout: search_factory.timeout,
            factory: search_factory.renew(search_factory.timeout),
            has_catalog: false,
            session: None,
        }
    }

    /// Returns the findings of `vector`, on a connection that earlier replays may have used.
    pub(super) async fn replay(&mut self, vector: &Vector) -> Result<HashSet<FindingKey>> {
        self.replay_with_timeout(vector, self.replay_timeout).await
    }

    /// Like [`Self::replay`] with the full timeout, so that a slow server reaches its crash.
    pub(super) async fn replay_with_full_timeout(
        &mut self,
        vector: &Vector,
    ) -> Result<HashSet<FindingKey>> {
        self.replay_with_timeout(vector, self.timeout).await
    }

    /// Returns the findings of `vector` as the `replay` command would: on a new process, with a new
    /// judge.
    pub(super) async fn confirm(
        &mut self,
        vector: &Vector,
    ) -> Result<HashMap<FindingKey, CheckResult>> {
        self.restart().await;
        let new_factory = self.factory.renew(self.timeout);
        self.sent_count += std::mem::replace(&mut self.factory, new_factory)
            .recorder
            .message_count();
        self.has_catalog = false;
        let session = self.get_session(vector).await?;
        let mut findings = self.execute_vector(session, vector).await?;
        if let Some(session) = &mut self.session {
            session.confirm_no_response(&RequestHandle::default()).await;
            findings.extend(session.take_findings());
        }
        let recorder = &self.factory.recorder;
        let results = recorder.build_report("").results;
        let with_result = |finding: FindingKey| {
            let cause = recorder.redact(&finding.cause);
            let result = results
                .iter()
                .find(|result| result.id == finding.check && result.cause == cause)?;
            Some((finding, result.clone()))
        };
        Ok(findings.into_iter().filter_map(with_result).collect())
    }

    /// Returns the smallest vector that still produces `expected`. With `restart_per_attempt`, each
    /// attempt uses a new process.
    pub(super) async fn shrink(
        &mut self,
        vector: &Vector,
        expected: &FindingKey,
        cases: &CaseGenerator,
        run_deadline: Deadline,
        restart_per_attempt: bool,
    ) -> (Vector, FindingKey) {
        let deadline = Instant::now() + run_deadline.shrink_time_limit();
        let mut finding_reproducer = FindingReproducer {
            reproducer: self,
            cases,
            base_vector: vector,
            expected: expected.clone(),
            invalidity_score: cases.score_invalidity(vector),
            restart_per_attempt,
        };
        let mut initial = json!({"steps": vector.steps});
        if !vector.answers.is_empty() {
            initial["answers"] = vector.answers.clone().into();
        }
        let has_budget = |_| Instant::now() < deadline && !run_deadline.is_interrupted();
        let minimized = minimize(&mut finding_reproducer, initial, has_budget).await;
        (
            minimized.unwrap_or_else(|| vector.clone()),
            finding_reproducer.expected,
        )
    }

    /// Closes the connection, stops the process and returns the number of messages sent.
    pub(super) async fn finish(mut self) -> u64 {
        self.restart().await;
        self.sent_count + self.factory.recorder.message_count()
    }

    pub(super) async fn restart(&mut self) {
        if let Some(session) = self.session.take() {
            session.close().await;
        }
        self.factory.connector.stop().await;
    }

    async fn replay_with_timeout(
        &mut self,
        vector: &Vector,
        timeout: Duration,
    ) -> Result<HashSet<FindingKey>> {
        let mut session = self.get_session(vector).await?;
        session.drain_findings();
        session.set_timeout(timeout);
        self.execute_vector(session, vector).await
    }

    async fn get_session(&mut self, vector: &Vector) -> Result<Session> {
        self.factory.timeout = self.timeout;
        if !self.has_catalog {
            self.session = Some(self.open_session().await?);
        }
        if vector.connection != Start::Bare {
            return match self.session.take() {
                Some(session) => Ok(session),
                None => self.open_session().await,
            };
        }
        if let Some(session) = self.session.take() {
            session.close().await;
        }
        self.factory.connect(self.revision).await
    }

    async fn open_session(&mut self) -> Result<Session> {
        if self.has_catalog {
            return open_and_probe(&self.factory, self.revision).await;
        }
        // Fetching the catalog also waits for the server to start.
        let mut session = self.factory.open_session(self.revision).await?;
        ensure_responsive(&session)?;
        self.has_catalog = true;
        session.fetch_catalog().await;
        Ok(session)
    }

    async fn execute_vector(
        &mut self,
        mut session: Session,
        vector: &Vector,
    ) -> Result<HashSet<FindingKey>> {
        // Replays reuse the same request ids.
        session.factory().recorder.forget_ids(session.id());
        // If execution stops early, the findings so far still apply.
        executor::execute_vector(&mut session, vector, json!({}))
            .await
            .ok();
        let findings = session.take_findings();
        let is_broken = session.is_broken();
        if is_broken {
            session.stop_link().await;
        }
        let mixes_eras = session.inspect(|connection, _| connection.mixes_eras());
        if is_broken || mixes_eras || vector.connection == Start::Bare {
            session.close().await;
        } else {
            self.session = Some(session);
        }
        if is_broken {
            self.restart().await;
        }
        Ok(findings)
    }
}

impl JsonReproducer<Vector> for FindingReproducer<'_> {
    /// Returns `None` if the `replay` command could not load `candidate`.
    fn parse_input(&self, candidate: &Value) -> Option<Vector> {
        let mut vector = self.base_vector.clone();
        vector.steps = serde_json::from_value(candidate.get("steps")?.clone()).ok()?;
        vector.answers = candidate["answers"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        // Shrinking must not alter `answers`: a truncated one could be an invalid client response.
        let is_unchanged =
            |(method, answer)| self.base_vector.answers.get::<String>(method) == Some(answer);
        let text = serde_json::to_string(&VectorFile::new(vec![vector])).ok()?;
        let loaded = vector::parse(&text).ok()?.vectors.pop()?;
        let is_intact = loaded.answers.iter().all(is_unchanged);
        is_intact.then_some(loaded)
    }

    fn get_default_value(&self, root: &Value, pointer: &str) -> Option<Value> {
        self.cases.default_value_at(root, pointer)
    }
}

impl Reproducer<Vector> for FindingReproducer<'_> {
    type Failure = ();
    type Error = anyhow::Error;

    async fn reproduce(&mut self, vector: &Vector) -> Result<Option<()>> {
        // Prefers valid calls: a failure on valid input is more informative.
        let invalidity_score = self.cases.score_invalidity(vector);
        if invalidity_score > self.invalidity_score {
            return Ok(None);
        }
        if self.restart_per_attempt {
            self.reproducer.restart().await;
        }
        let findings = self.reproducer.replay(vector).await?;
        let Some(found) = find_matching_finding(&self.expected, &findings) else {
            return Ok(None);
        };
        (self.expected, self.invalidity_score) = (found.clone(), invalidity_score);
        Ok(Some(()))
    }
}
