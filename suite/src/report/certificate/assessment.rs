//! Evaluates the events of a run under a profile, for both issuing and verifying.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tool_usage::{ToolUsage, UsageTracker};
use crate::judge::Judge;
use crate::model::{CheckResult, Status};
use crate::protocol::{Revision, Role, Transport};
use crate::report::Verdict;
use crate::report::profile::Profile;
use crate::tracking::ProtocolEvent;
use crate::transcript::{Event, EventKind, Redactor, TestedRoles};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Assessment {
    /// The worst verdict of the cells.
    pub verdict: CertificateVerdict,
    pub role: Role,
    /// The name and version that the target gave for itself.
    pub implementation: Option<String>,
    pub cells: Vec<ScopeResult>,
}

/// The verdict for one revision over one transport.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Cell")]
pub struct ScopeResult {
    pub revision: Revision,
    pub transport: Transport,
    pub verdict: CertificateVerdict,
    pub passed: Vec<String>,
    pub failed: Vec<CheckEntry>,
    /// What is required and got no verdict, and what the harness could not tell.
    pub untested: Vec<CheckEntry>,
    pub warned: Vec<CheckEntry>,
    /// The other checks that got no verdict, each with the reason.
    pub skipped: Vec<CheckEntry>,
    /// Each tool that the server lists, and whether a call to it succeeded. Before 0.3.0, a
    /// result with `isError` counted too.
    pub tools: BTreeMap<String, bool>,
    /// The tools for which a call got any result. It is derived from the evidence, not stored.
    #[serde(skip)]
    pub(super) answered_tools: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Remark")]
pub struct CheckEntry {
    /// A check's id, with the cause of a finding.
    pub check: String,
    pub message: String,
}

/// Worst first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Standing")]
pub enum CertificateVerdict {
    Failed,
    Incomplete,
    Certified,
}

/// Collects the facts about a run that its check results do not contain.
#[derive(Default)]
struct AssessmentBuilder {
    judge: Judge,
    usage: UsageTracker,
    roles: BTreeSet<Role>,
    /// The scopes in which the suite ran. Only in these is a check without a result reported as
    /// skipped.
    tested_scopes: BTreeSet<(Revision, Transport)>,
    cells: BTreeMap<(Revision, Transport), ScopeResult>,
}

impl Assessment {
    pub fn from_events(events: Vec<Event>, profile: &Profile) -> Result<Self> {
        let mut builder = AssessmentBuilder::default();
        events.into_iter().for_each(|event| builder.observe(event));
        let (Some(&role), 1) = (builder.roles.first(), builder.roles.len()) else {
            bail!("the evidence is not a test of one server or one client");
        };
        let report = builder.judge.build_report("", &Redactor::default());
        for result in &report.results {
            if profile.includes_result(result) {
                builder
                    .get_scope_result(result.revision, result.transport)
                    .add_result(result, profile);
            }
        }
        // Traffic in an untested revision can fail that revision but cannot certify it.
        builder.cells.retain(|scope, scope_result| {
            builder.tested_scopes.contains(scope) || !scope_result.failed.is_empty()
        });
        let mut cells: Vec<_> = builder.cells.into_values().collect();
        cells.iter_mut().for_each(ScopeResult::finalize);
        Ok(Self {
            verdict: Self::find_worst_verdict(&cells),
            role,
            implementation: report.implementation,
            cells,
        })
    }

    /// Returns the worst verdict in `cells`.
    pub(super) fn find_worst_verdict(cells: &[ScopeResult]) -> CertificateVerdict {
        let verdicts = cells.iter().map(|scope_result| scope_result.verdict);
        verdicts.min().unwrap_or(CertificateVerdict::Incomplete)
    }
}

impl AssessmentBuilder {
    fn observe(&mut self, event: Event) {
        let id = event.connection;
        if let EventKind::Open(opening) = &event.kind {
            self.tested_scopes.extend(
                opening
                    .revision
                    .map(|revision| (revision, opening.transport)),
            );
            let roles = [Role::Client, Role::Server].into_iter();
            self.roles
                .extend(roles.filter(|role| opening.tested.includes(*role)));
        }
        for protocol_event in self.judge.observe(event).protocol_events {
            let (ProtocolEvent::Outcome(outcome), Some(connection), Some(catalog)) = (
                protocol_event,
                self.judge.connection(id),
                self.judge.catalog(id),
            ) else {
                continue;
            };
            if connection.opening.tested != TestedRoles::Server {
                continue;
            }
            let (revision, transport) = (connection.revision, connection.opening.transport);
            for (name, usage) in self.usage.observe(&outcome, catalog) {
                let scope_result = self.get_scope_result(revision, transport);
                scope_result
                    .answered_tools
                    .extend((usage >= ToolUsage::Answered).then(|| name.clone()));
                *scope_result.tools.entry(name).or_default() |= usage == ToolUsage::Succeeded;
            }
        }
    }

    fn get_scope_result(&mut self, revision: Revision, transport: Transport) -> &mut ScopeResult {
        self.cells
            .entry((revision, transport))
            .or_insert(ScopeResult {
                revision,
                transport,
                verdict: CertificateVerdict::Incomplete,
                passed: Vec::new(),
                failed: Vec::new(),
                untested: Vec::new(),
                warned: Vec::new(),
                skipped: Vec::new(),
                tools: BTreeMap::new(),
                answered_tools: BTreeSet::new(),
            })
    }
}

impl ScopeResult {
    fn add_result(&mut self, result: &CheckResult, profile: &Profile) {
        let list = match result.status {
            Status::Pass => return self.passed.push(result.id.clone()),
            Status::Fail => &mut self.failed,
            Status::Warn => &mut self.warned,
            Status::Skip if !profile.required.contains(&result.id) => &mut self.skipped,
            Status::Skip | Status::Error => &mut self.untested,
        };
        list.push(CheckEntry {
            check: result.name(),
            message: result.message.clone(),
        });
    }

    fn finalize(&mut self) {
        if !self.tools.is_empty() && !self.tools.values().any(|has_succeeded| *has_succeeded) {
            let message = match self.answered_tools.is_empty() {
                true => "no tool was called with a result: name a safe one with --allow-tool",
                false => {
                    "no tool call succeeded: check the server's back end, or name another tool with --allow-tool"
                }
            };
            self.untested.push(CheckEntry {
                check: "tools/*".to_owned(),
                message: message.to_owned(),
            });
        }
        self.passed.sort();
        for list in [
            &mut self.failed,
            &mut self.untested,
            &mut self.warned,
            &mut self.skipped,
        ] {
            list.sort_by(|left, right| left.check.cmp(&right.check));
        }
        self.verdict = self.compute_verdict();
    }

    /// Derives the verdict from the check results.
    pub(super) fn compute_verdict(&self) -> CertificateVerdict {
        if !self.failed.is_empty() {
            CertificateVerdict::Failed
        } else if !self.untested.is_empty() || self.passed.is_empty() {
            CertificateVerdict::Incomplete
        } else {
            CertificateVerdict::Certified
        }
    }
}

impl From<CertificateVerdict> for Verdict {
    fn from(verdict: CertificateVerdict) -> Self {
        match verdict {
            CertificateVerdict::Failed => Self::Failed,
            CertificateVerdict::Incomplete => Self::Incomplete,
            CertificateVerdict::Certified => Self::Passed,
        }
    }
}

impl fmt::Display for CertificateVerdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Failed => "failed",
            Self::Incomplete => "incomplete",
            Self::Certified => "certified",
        })
    }
}
