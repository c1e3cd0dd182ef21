//! The result model from which every report is generated.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::protocol::{Revision, Transport};

/// The results of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// The version of the file format.
    pub format: u32,
    /// The version of mcp-proctor that ran.
    pub tool: String,
    /// The command, URL or file that was tested.
    pub target: String,
    /// The name and version that the target gave for itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub implementation: Option<String>,
    /// How many messages were sent to the target.
    pub messages: u64,
    /// The duration of the run, in milliseconds.
    pub duration_ms: u64,
    /// What a reader should know about the run as a whole, a line each.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// The part of the work that this run did, if it did not do all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// One per check, revision, transport and cause.
    pub results: Vec<CheckResult>,
}

/// The result of one check, in one revision and over one transport.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CheckResult {
    /// The id of the check, such as `jsonrpc/unknown-method`.
    pub id: String,
    /// The protocol revision that was tested.
    pub revision: Revision,
    /// The transport that was tested.
    pub transport: Transport,
    /// The outcome of the check.
    pub status: Status,
    /// Tells the findings of one check apart, the same way in every run. Empty for a pass or skip.
    pub cause: String,
    /// For a finding, the violation; for a skip, the reason; for a pass, the requirement that was
    /// met.
    pub message: String,
    /// What would have been right.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    /// The URL of the requirement in the specification.
    pub spec: String,
    /// The messages and events that show a finding.
    pub evidence: Vec<Evidence>,
    /// The file that reproduces a fuzz finding.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vector: Option<String>,
    /// The finding did not show on a new connection with no other traffic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_whole_run: bool,
    /// The oldest profile with a built-in vector that provoked the finding. Absent if the finding
    /// does not depend on a vector that was added after the first profile.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provoked_since: Option<String>,
    /// The command that shows a finding again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    /// Why this result does not count towards the verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excuse: Option<Excuse>,
}

/// The reason why a result is not scored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "by", rename_all = "lowercase")]
pub enum Excuse {
    /// The finding is a known one.
    Baseline {
        /// The reason that the baseline entry gives.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
    },
    /// The check, or every vector that provoked the finding, is not in the profile.
    Profile,
}

/// One of `count` parts of a run, numbered from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// The number of this part, from 1 to `count`.
    pub index: usize,
    /// The number of parts.
    pub count: usize,
}

/// Worst first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    /// The target violated a MUST requirement.
    Fail,
    /// The harness could not tell.
    Error,
    /// The target violated a SHOULD requirement.
    Warn,
    /// The target met the requirement.
    Pass,
    /// The check does not apply, or was not exercised.
    Skip,
}

/// One step of the exchange behind a result, redacted, and cut short around the mark if long.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Evidence {
    /// The origin of `text`.
    pub from: Source,
    /// The message, or a description of the event.
    pub text: String,
    /// The bytes of `text` that are wrong.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mark: Option<Range<usize>>,
}

/// The origin of a step of evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// A message from the client.
    Client,
    /// A message from the server.
    Server,
    /// The target's standard error.
    Stderr,
    /// What the harness saw happen: an exit, a timeout.
    Harness,
}

impl Report {
    /// The version of the file format that this release writes.
    pub const FORMAT: u32 = 1;

    /// Creates a report for this version of the tool, with default run metadata.
    pub fn new(target: impl Into<String>, results: Vec<CheckResult>) -> Self {
        Self {
            format: Self::FORMAT,
            tool: env!("CARGO_PKG_VERSION").to_owned(),
            target: target.into(),
            implementation: None,
            messages: 0,
            duration_ms: 0,
            notes: Vec::new(),
            shard: None,
            results,
        }
    }

    /// Counts the results that have `status`.
    pub fn count(&self, status: Status) -> usize {
        self.results
            .iter()
            .filter(|result| result.status == status)
            .count()
    }

    /// The failures and warnings.
    pub fn findings(&self) -> impl Iterator<Item = &CheckResult> {
        self.results
            .iter()
            .filter(|result| result.status.is_finding())
    }
}

impl CheckResult {
    /// Creates a result without a specification link.
    pub fn new(
        id: impl Into<String>,
        revision: Revision,
        transport: Transport,
        status: Status,
        message: impl Into<String>,
    ) -> Self {
        Self {
            id: id.into(),
            revision,
            transport,
            status,
            cause: String::new(),
            message: message.into(),
            expected: None,
            spec: String::new(),
            evidence: Vec::new(),
            vector: None,
            needs_whole_run: false,
            provoked_since: None,
            rerun: None,
            excuse: None,
        }
    }

    /// The id, with the cause if there is one.
    pub fn name(&self) -> String {
        match self.cause.as_str() {
            "" => self.id.clone(),
            cause => format!("{} ({cause})", self.id),
        }
    }

    /// The part of the specification that the check belongs to: its id up to the last slash.
    pub fn section(&self) -> &str {
        self.id.rsplit_once('/').map_or(&self.id, |(head, _)| head)
    }

    /// `spec`, if it is an HTTPS URL. A report that was read from a file is untrusted.
    pub fn link(&self) -> Option<&str> {
        let uri = fluent_uri::Uri::parse(self.spec.as_str()).ok()?;
        (uri.scheme().as_str() == "https").then_some(&self.spec)
    }
}

impl Status {
    /// Every status, worst first.
    pub const ALL: [Self; 5] = [Self::Fail, Self::Error, Self::Warn, Self::Pass, Self::Skip];

    /// The name in uppercase.
    pub fn title(self) -> String {
        self.to_string().to_uppercase()
    }

    /// Whether this is [`Self::Fail`] or [`Self::Warn`].
    pub fn is_finding(self) -> bool {
        matches!(self, Self::Fail | Self::Warn)
    }

    /// Whether the target's behavior was observed and judged.
    pub fn is_verdict(self) -> bool {
        self.is_finding() || self == Self::Pass
    }
}

impl Shard {
    /// Whether the work item at the zero-based `item_index` belongs to this shard.
    pub fn owns(self, item_index: usize) -> bool {
        item_index % self.count + 1 == self.index
    }
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.split_once('/')
            .and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()))
            .map(|(index, count)| Self { index, count })
            .filter(|shard| (1..=shard.count).contains(&shard.index))
            .ok_or("expected I/N with I from 1 to N, such as 1/4")
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Fail => "fail",
            Self::Error => "error",
            Self::Warn => "warn",
            Self::Pass => "pass",
            Self::Skip => "skip",
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Client => "client",
            Self::Server => "server",
            Self::Stderr => "stderr",
            Self::Harness => "harness",
        })
    }
}
