//! Collects the rules' verdicts, one entry per check, revision, transport and cause.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;

use super::provenance::{Provenance, select_older};
use super::{Check, Finding, evidence};
use crate::model::{CheckResult, Status};
use crate::protocol::{Revision, Role, Transport, json};
use crate::transcript::{Event, EventKind, Redactor};

pub(super) type TestScope = (Revision, Transport);

/// Causes of one check beyond this count are merged into `FURTHER_CAUSES`.
const MAX_CAUSES: usize = 200;
/// Events above this size count towards [`MAX_LARGE_EVIDENCE_BYTES`].
const LARGE_EVENT_BYTES: usize = 256 << 10;
const MAX_LARGE_EVIDENCE_BYTES: usize = 32 << 20;
const FURTHER_CAUSES: &str = "further-causes";

#[derive(Debug, Default)]
pub(super) struct Verdicts {
    /// The scopes in which each role was tested, so that a check that was never exercised is
    /// reported as skipped.
    pub scopes: BTreeSet<(Role, TestScope)>,
    /// The findings of the current event, including previously recorded ones.
    pub finding_keys: Vec<FindingKey>,
    pub provenance: Provenance,
    /// The size of the large events that findings have had as evidence.
    large_evidence_bytes: usize,
    /// Keyed by the check's address, which hashes faster than its id.
    entries: HashMap<(usize, TestScope), Entry>,
}

/// Identifies a finding, so that a run can confirm or shrink it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FindingKey {
    pub check: &'static str,
    pub cause: String,
    pub status: Status,
}

#[derive(Debug, Default)]
struct Entry {
    pass: Option<Vec<Arc<Event>>>,
    skip: Option<String>,
    /// Each with the revision whose text it breaks, and its `provoked_since`.
    findings: BTreeMap<String, (Finding, Revision, Option<&'static str>)>,
}

impl Verdicts {
    pub(super) fn pass(
        &mut self,
        check: &'static Check,
        scope: TestScope,
        collect_evidence: impl FnOnce() -> Vec<Arc<Event>>,
    ) {
        self.entry(check, scope)
            .pass
            .get_or_insert_with(collect_evidence);
    }

    /// Keeps the lexicographically smallest `reason`, so that the result does not depend on event
    /// order or sharding.
    pub(super) fn skip(&mut self, check: &'static Check, scope: TestScope, reason: String) {
        let stored_reason = &mut self.entry(check, scope).skip;
        *stored_reason = stored_reason.take().into_iter().chain([reason]).min();
    }

    pub(super) fn report(
        &mut self,
        mut finding: Finding,
        scope: TestScope,
        revision: Revision,
        provoked_since: Option<&'static str>,
        collect_evidence: impl FnOnce() -> Vec<Arc<Event>>,
    ) {
        let key = (get_check_address(finding.check), scope);
        let findings = &mut self.entries.entry(key).or_default().findings;
        finding.cause = json::truncate_preview(&finding.cause);
        let key = FindingKey {
            check: finding.check.id,
            cause: finding.cause.clone(),
            status: finding.status,
        };
        if findings.len() >= MAX_CAUSES && !findings.contains_key(&finding.cause) {
            finding.cause = FURTHER_CAUSES.to_owned();
        }
        if let Some((existing, _, known_since)) = findings.get_mut(&finding.cause)
            && finding.status == existing.status
        {
            *known_since = select_older(*known_since, provoked_since);
        }
        if findings
            .get(&finding.cause)
            .is_none_or(|(existing, ..)| finding.status < existing.status)
        {
            finding.events.extend(collect_evidence());
            finding.events.sort_by_key(|event| event.at);
            let mut seen = foldhash::HashSet::default();
            finding
                .events
                .retain(|event| seen.insert(Arc::as_ptr(event)));
            limit_evidence(&mut finding.events, &mut self.large_evidence_bytes);
            findings.insert(finding.cause.clone(), (finding, revision, provoked_since));
        }
        self.finding_keys.push(key);
    }

    pub(super) fn collect_results(&self, redactor: &Redactor) -> Vec<CheckResult> {
        let all_scopes = Revision::ALL
            .into_iter()
            .flat_map(|revision| Transport::ALL.map(|transport| (revision, transport)));
        let mut results = Vec::new();
        for scope in all_scopes {
            for check in super::registry() {
                let is_in_scope = self.scopes.contains(&(check.role, scope))
                    && check.applies_to(scope.0, scope.1)
                    && !super::is_per_vector(check);
                match self.entries.get(&(get_check_address(check), scope)) {
                    Some(entry) => results.extend(entry.build_results(check, scope, redactor)),
                    None if is_in_scope => {
                        results.extend(Entry::default().build_results(check, scope, redactor))
                    }
                    None => {}
                }
            }
        }
        results
    }

    fn entry(&mut self, check: &'static Check, scope: TestScope) -> &mut Entry {
        self.entries
            .entry((get_check_address(check), scope))
            .or_default()
    }
}

impl Entry {
    fn build_results(
        &self,
        check: &Check,
        (revision, transport): TestScope,
        redactor: &Redactor,
    ) -> Vec<CheckResult> {
        let redact = |text: &str| redactor.redact_text(text).into_owned();
        let build_result = |status, message: &str| CheckResult {
            spec: check.spec_url(revision),
            ..CheckResult::new(check.id, revision, transport, status, redact(message))
        };
        let finding_results =
            self.findings
                .values()
                .map(|(finding, violated, since)| CheckResult {
                    provoked_since: since.map(str::to_owned),
                    cause: redact(&finding.cause),
                    expected: finding.expected.as_deref().map(redact),
                    spec: check.spec_url(*violated),
                    evidence: evidence::render_events(
                        &finding.events,
                        finding.mark.as_ref(),
                        evidence::MAX_FINDING_EVIDENCE_BYTES,
                        redactor,
                    ),
                    ..build_result(
                        finding.status,
                        &format_message(finding, *violated, revision),
                    )
                });
        match &self.pass {
            _ if !self.findings.is_empty() => finding_results.collect(),
            Some(events) => {
                let evidence = evidence::render_events(
                    events,
                    None,
                    evidence::MAX_PASS_EVIDENCE_BYTES,
                    redactor,
                );
                vec![CheckResult {
                    evidence,
                    ..build_result(Status::Pass, check.summary)
                }]
            }
            None => vec![build_result(
                Status::Skip,
                self.skip.as_deref().unwrap_or(check.skip_reason),
            )],
        }
    }
}

/// Names the `violated` revision if a test switched the connection to the other era, whose rules
/// then apply.
fn format_message(finding: &Finding, violated: Revision, tested: Revision) -> String {
    match violated.era() == tested.era() {
        true => finding.message.clone(),
        false => format!("{} (by the rules of {violated})", finding.message),
    }
}

/// Replaces each large event with its size once `retained_bytes` has reached the limit.
fn limit_evidence(events: &mut [Arc<Event>], retained_bytes: &mut usize) {
    for event in events
        .iter_mut()
        .filter(|event| event.kind.estimate_size() > LARGE_EVENT_BYTES)
    {
        let size = event.kind.estimate_size();
        if *retained_bytes >= MAX_LARGE_EVIDENCE_BYTES {
            let what = format!("a message of {} KiB is not shown", size >> 10);
            *event = Arc::new(Event {
                kind: EventKind::Limit { what },
                ..**event
            });
        }
        *retained_bytes += size;
    }
}

fn get_check_address(check: &'static Check) -> usize {
    std::ptr::from_ref(check).addr()
}
