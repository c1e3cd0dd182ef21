//! Detects the revisions that a server supports. A probe is judged only if it succeeds, since no
//! requirement applies in an unsupported revision.

mod unreachable;

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;

use self::unreachable::build_probe_error;
use super::selection::Selection;
use super::session::{RequestHandle, Session, SessionFactory};
use crate::judge::rules::server::{LISTED_VERSIONS_NOTE, SUPPORTS_HANDSHAKE_NOTE};
use crate::protocol::{Era, Revision, Revisions, Transport, code, json, jsonrpc};
use crate::tracking::Outcome;
use crate::transcript::EventKind;
use crate::util::text::join_display;

pub struct DetectionResult {
    /// The revisions to test, oldest first.
    pub supported: Vec<SupportedRevision>,
    /// Every revision that the server was observed to support.
    pub revisions: Vec<Revision>,
    pub notes: Vec<String>,
}

/// A supported revision, with a session whose catalog has been fetched.
pub struct SupportedRevision {
    pub revision: Revision,
    pub session: Session,
}

/// The result of probing one revision.
struct ProbeResult {
    session: Session,
    supported_revision: Option<Revision>,
    outcome: Option<Outcome>,
}

struct Detector<'a> {
    factory: &'a SessionFactory,
    selection: &'a Selection,
    detection: DetectionResult,
    /// The error of the first failed probe.
    failure: Option<anyhow::Error>,
    /// Whether the first probe got no response within the startup timeout.
    is_unresponsive: bool,
    /// The `supportedVersions` of `server/discover`.
    listed_versions: Value,
}

pub async fn detect_revisions(
    factory: &SessionFactory,
    selection: &Selection,
) -> Result<DetectionResult> {
    let detection = DetectionResult {
        supported: Vec::new(),
        revisions: Vec::new(),
        notes: Vec::new(),
    };
    let mut detector = Detector {
        factory,
        selection,
        detection,
        failure: None,
        is_unresponsive: false,
        listed_versions: Value::Null,
    };
    let started_at = Instant::now();
    let newest = detector.run_first_probe().await?;
    let outcome = newest.outcome.as_ref();
    let reply = outcome.and_then(Outcome::reply);
    let startup = reply.map(|_| started_at.elapsed());
    let supported = reply.map(|reply| reply.message.value["error"]["data"]["supported"].clone());
    detector.is_unresponsive = reply.is_none() && outcome.and_then(Outcome::status).is_none();
    detector.record_probe(newest, true).await;
    if factory.connector.transport() != Transport::Sse {
        detector.detect_stateless(startup).await?;
    }
    detector
        .probe_older_revisions(&supported.unwrap_or_default())
        .await?;
    detector.finish()
}

impl Detector<'_> {
    async fn connect(&mut self, revision: Revision) -> Result<Session> {
        self.factory.with_buffered_events().connect(revision).await
    }

    /// Also runs where that era is not selected: the probe lists the server's versions, and shows
    /// whether it can run twice at once.
    async fn detect_stateless(&mut self, startup: Option<Duration>) -> Result<()> {
        let mut probe = self.probe_stateless(startup).await?;
        let outcome = probe.outcome.as_ref();
        let is_selected = self.selection.revisions.is_empty()
            || (self.selection.revisions.iter()).any(|revision| revision.is_stateless());
        if let Some(head) = outcome.and_then(Outcome::http_head)
            && head.is_gateway_error()
            && is_selected
            && let Some(known) = self.detection.revisions.first()
        {
            bail!(
                "server/discover keeps getting HTTP {}, so we cannot tell whether the server \
                 speaks {}; --revision {known} tests it without that",
                head.status,
                Era::Stateless.newest()
            );
        }
        if let Some(result) = outcome.and_then(Outcome::result) {
            self.listed_versions = result["supportedVersions"].clone();
        }
        // A server may answer the probe only to say that it speaks earlier revisions.
        let listed_versions = json::items(&self.listed_versions);
        let is_handshake_revision = |version: &Value| {
            let revision = version.as_str().and_then(Revision::from_date);
            revision.is_some_and(|revision| !revision.is_stateless())
        };
        if !self.detection.revisions.is_empty()
            && !listed_versions.is_empty()
            && listed_versions.iter().all(is_handshake_revision)
        {
            probe.supported_revision = None;
        }
        self.record_probe(probe, true).await;
        Ok(())
    }

    /// Probes the older revisions that are selected, or that a server without a newer one may
    /// support.
    async fn probe_older_revisions(&mut self, supported: &Value) -> Result<()> {
        for revision in Revisions::HANDSHAKE.iter().rev().skip(1) {
            let known = &self.detection.revisions;
            let mut hints = json::items(supported)
                .iter()
                .chain(json::items(&self.listed_versions));
            let is_hinted = hints.any(|version| version == revision.date());
            let is_fallback = known.iter().all(|candidate| candidate.is_stateless())
                && (is_hinted || (known.is_empty() && !self.is_unresponsive));
            let is_selected =
                self.selection.all_revisions || self.selection.revisions.contains(&revision);
            if !known.contains(&revision) && (is_fallback || is_selected) {
                let probe = self.probe_handshake(revision).await?;
                self.record_probe(probe, is_fallback).await;
            }
        }
        Ok(())
    }

    /// If the URL rejects the POST, it may be the event stream of the legacy HTTP+SSE transport.
    async fn run_first_probe(&mut self) -> Result<ProbeResult> {
        let (connector, revision) = (&self.factory.connector, Era::Handshake.newest());
        let probe = self.probe_handshake(revision).await?;
        let may_be_legacy = probe.outcome.as_ref().is_some_and(|outcome| {
            let is_stateless = outcome
                .error_code()
                .is_some_and(|error| code::STATELESS.contains(&error));
            matches!(outcome.status(), Some(400 | 404 | 405)) && !is_stateless
        });
        if !may_be_legacy {
            return Ok(probe);
        }
        connector.use_legacy_sse(true);
        let stream = self.connect(revision).await?;
        let is_legacy = !stream.is_broken();
        stream.close().await;
        connector.use_legacy_sse(is_legacy);
        if is_legacy {
            self.probe_handshake(revision).await
        } else {
            Ok(probe)
        }
    }

    async fn probe_handshake(&mut self, revision: Revision) -> Result<ProbeResult> {
        let mut session = self.connect(revision).await?;
        let outcome = session.initialize().await;
        let supported_revision = outcome
            .as_ref()
            .and_then(Outcome::reply)
            .filter(|reply| is_initialize_result(&reply.message.value["result"]));
        Ok(ProbeResult {
            supported_revision: supported_revision.map(|reply| reply.revision),
            session,
            outcome,
        })
    }

    async fn probe_stateless(&mut self, startup: Option<Duration>) -> Result<ProbeResult> {
        let mut probe = self.send_discover_probe(startup).await?;
        let connector = &self.factory.connector;
        let is_concurrent = connector.transport() == Transport::Stdio
            && !connector.is_exclusive()
            && !self.detection.supported.is_empty();
        // A server that holds a lock or a port cannot run twice at once, whatever --jobs says.
        if is_concurrent
            && probe.session.has_exited()
            && probe.outcome.as_ref().and_then(Outcome::reply).is_none()
        {
            connector.set_exclusive(true);
            probe = self.send_discover_probe(startup).await?;
            connector.set_exclusive(!probe.session.has_exited());
        }
        Ok(probe)
    }

    async fn send_discover_probe(&mut self, startup: Option<Duration>) -> Result<ProbeResult> {
        let revision = Era::Stateless.newest();
        let mut session = self.connect(revision).await?;
        let request =
            session.complete_request(jsonrpc::build_notification("server/discover", Value::Null));
        let handle = session.send(request.into(), None)?;
        if let Some(startup) = startup.filter(|_| session.transport() == Transport::Stdio) {
            // A handshake-era server may ignore the probe. A response to a later `initialize`
            // confirms that.
            let timeout = 2 * startup + Duration::from_millis(500);
            if !session
                .wait_until(Instant::now() + timeout, |session| {
                    !session.is_pending(&handle)
                })
                .await
            {
                return self.handle_unanswered_probe(session, &handle).await;
            }
        }
        let deadline = Instant::now() + self.factory.timeout;
        if self.is_unresponsive
            && !session
                .wait_until(deadline, |session| !session.is_pending(&handle))
                .await
        {
            return Ok(ProbeResult {
                session,
                supported_revision: None,
                outcome: None,
            });
        }
        let outcome = session.wait_for_outcome(&handle).await;
        let mut is_supported = outcome.as_ref().is_some_and(indicates_stateless_support);
        let is_rejected = outcome
            .as_ref()
            .is_some_and(|outcome| outcome.error_code() == Some(code::UNSUPPORTED_VERSION));
        if !is_supported && !is_rejected && !session.is_broken() {
            // A stateless server without `server/discover` must get a finding rather than be
            // skipped.
            let list_outcome = session.call("tools/list", Value::Null).await;
            let required_keys = if self.detection.revisions.is_empty() {
                &["resultType"][..]
            } else {
                &["resultType", "ttlMs"]
            };
            is_supported = list_outcome
                .as_ref()
                .and_then(Outcome::result)
                .is_some_and(|result| required_keys.iter().all(|key| result.get(key).is_some()));
        }
        Ok(ProbeResult {
            session,
            supported_revision: is_supported.then_some(revision),
            outcome,
        })
    }

    async fn handle_unanswered_probe(
        &mut self,
        mut session: Session,
        handle: &RequestHandle,
    ) -> Result<ProbeResult> {
        let params = session
            .client()
            .build_initialize_params(Era::Handshake.newest());
        let sentinel =
            session.send(jsonrpc::build_request(0, "initialize", params).into(), None)?;
        session.wait_for_outcome(&sentinel).await;
        session
            .wait_until(Instant::now() + Duration::from_millis(500), |session| {
                !session.is_pending(handle)
            })
            .await;
        if session.is_pending(handle) || session.has_exited() {
            return Ok(ProbeResult {
                session,
                supported_revision: None,
                outcome: None,
            });
        }
        // The response was only slow. This process has now received requests of both eras, so a new
        // one is probed.
        session.close().await;
        Box::pin(self.send_discover_probe(None)).await
    }

    /// `is_default` marks the newest revision that the server supports in an era.
    async fn record_probe(&mut self, probe: ProbeResult, is_default: bool) {
        let ProbeResult {
            mut session,
            supported_revision,
            outcome,
        } = probe;
        let Some(revision) =
            supported_revision.filter(|revision| !self.detection.revisions.contains(revision))
        else {
            self.failure
                .get_or_insert_with(|| build_probe_error(&session, outcome.as_ref()));
            return session.close().await;
        };
        self.detection.revisions.push(revision);
        let selection = self.selection;
        if !(selection.all_revisions
            || selection.revisions.contains(&revision)
            || (is_default && selection.revisions.is_empty()))
        {
            return session.close().await;
        }
        session.commit(self.factory, revision);
        if !revision.is_stateless() {
            session.send_initialized().await;
        }
        session.fetch_catalog().await;
        self.detection
            .supported
            .push(SupportedRevision { revision, session });
    }

    fn finish(mut self) -> Result<DetectionResult> {
        let detection = &mut self.detection;
        detection.revisions.sort();
        detection
            .supported
            .sort_by_key(|supported| supported.revision);
        let revision_list = join_display(&detection.revisions, " and ");
        if detection.revisions.is_empty() {
            let failure = self
                .failure
                .unwrap_or_else(|| anyhow!("the server supports no known revision"));
            return Err(anyhow!(
                "{}",
                self.factory.recorder.redact(&format!("{failure:#}"))
            ));
        }
        let missing: Vec<_> = self
            .selection
            .revisions
            .iter()
            .filter(|revision| !detection.revisions.contains(revision))
            .collect();
        anyhow::ensure!(
            missing.is_empty(),
            "the server does not support {}; it supports {revision_list}",
            join_display(missing, " or ")
        );
        for era in Era::ALL
            .into_iter()
            .filter(|_| self.selection.revisions.is_empty())
        {
            if detection
                .revisions
                .iter()
                .all(|revision| revision.era() != era)
            {
                detection.notes.push(format!(
                    "The server supports {revision_list} but not {}, which was therefore not tested.",
                    era.newest()
                ));
            }
        }
        let supports_handshake = detection
            .revisions
            .iter()
            .any(|revision| !revision.is_stateless());
        for supported in &mut detection.supported {
            let (name, value) = match supported.revision.era() {
                Era::Stateless => (SUPPORTS_HANDSHAKE_NOTE, supports_handshake.into()),
                Era::Handshake if self.listed_versions.is_array() => {
                    (LISTED_VERSIONS_NOTE, self.listed_versions.clone())
                }
                Era::Handshake => continue,
            };
            supported.session.record_event(EventKind::Note {
                name: name.to_owned(),
                value,
            });
        }
        Ok(self.detection)
    }
}

/// Lenient, since a missing member is a finding and not a reason to abort.
fn is_initialize_result(result: &Value) -> bool {
    ["protocolVersion", "capabilities", "serverInfo"]
        .iter()
        .any(|member| result.get(member).is_some())
}

fn indicates_stateless_support(outcome: &Outcome) -> bool {
    let is_discovery = |result: &Value| {
        result.get("supportedVersions").is_some()
            || (result.get("resultType").is_some() && result.get("capabilities").is_some())
    };
    outcome.result().is_some_and(is_discovery)
        || matches!(
            outcome.error_code(),
            Some(code::HEADER_MISMATCH | code::MISSING_CAPABILITY)
        )
}
