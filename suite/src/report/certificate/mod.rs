//! A certificate: a statement about one run, the transcripts that support it, and a signature.
//!
//! The signature covers the statement, which contains a digest of each transcript. Both are
//! computed over compact JSON, so that indentation and line endings do not affect them.

mod assessment;
pub mod badge;
mod comparison;
mod display;
mod evidence;
mod reduction;
mod release;
pub mod signature;
mod tool_usage;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use minisign::{PublicKey, SecretKey};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

pub use self::assessment::{Assessment, CertificateVerdict, CheckEntry, ScopeResult};
pub use self::comparison::Drift;
pub use self::evidence::Evidence;
use super::profile::Profile;
use crate::files::versioned;
use crate::transcript::{ConnectionId, Event};
use crate::util::text::sha256_hex;

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Certificate {
    format: u32,
    /// Kept as it was written, so that the signature does not depend on who reads it.
    #[schemars(with = "Statement")]
    statement: Box<RawValue>,
    /// A minisign signature of the statement as compact JSON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    signature: Option<String>,
    transcripts: Vec<Transcript>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Statement {
    /// The command or URL that was tested, without local paths.
    pub target: String,
    /// When, in RFC 3339.
    pub issued: String,
    /// The version of mcp-proctor that ran.
    pub tool: String,
    pub profile: String,
    /// All that follows from the transcripts.
    pub assessment: Assessment,
    pub notes: Vec<String>,
    /// The SHA-256 of each connection's events as compact JSON, in the order of `transcripts`.
    pub digests: Vec<String>,
}

/// All that happened on one connection, redacted.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Transcript {
    /// Pairs of a position in the whole run and an event.
    #[schemars(with = "Vec<(usize, Value)>")]
    events: Vec<Box<RawValue>>,
}

impl Certificate {
    pub const FORMAT: u32 = 1;

    /// Judges the redacted `events` of a run again, exactly as [`Self::verify`] does.
    pub fn issue(evidence: Evidence, profile: &Profile) -> Result<Self> {
        let Evidence {
            target,
            notes,
            events,
        } = evidence;
        let mut connections: BTreeMap<ConnectionId, Vec<_>> = BTreeMap::new();
        for indexed in events.iter().enumerate() {
            let events = connections.entry(indexed.1.connection).or_default();
            events.push(to_raw_value(&indexed)?);
        }
        let transcripts = connections
            .into_values()
            .map(|events| Transcript { events });
        let transcripts: Vec<_> = transcripts.collect();
        let statement = Statement {
            target,
            issued: format!("{:.0}", jiff::Timestamp::now()),
            tool: env!("CARGO_PKG_VERSION").to_owned(),
            profile: profile.name.clone(),
            assessment: Assessment::from_events(events, profile)?,
            notes,
            digests: transcripts
                .iter()
                .map(Transcript::compute_digest)
                .collect::<Result<_>>()?,
        };
        let indented = serde_json::to_string_pretty(&statement)?.replace('\n', "\n  ");
        Ok(Self {
            format: Self::FORMAT,
            statement: RawValue::from_string(indented)?,
            signature: None,
            transcripts,
        })
    }

    pub fn read(path: &Path) -> Result<Self> {
        versioned::read(path, "certificate", Self::FORMAT)
    }

    /// Parses the statement without verifying it.
    pub fn statement(&self) -> Result<Statement> {
        serde_json::from_str(self.statement.get()).context("the statement is malformed")
    }

    pub fn is_signed(&self) -> bool {
        self.signature.is_some()
    }

    pub fn sign(&mut self, key: &SecretKey) -> Result<()> {
        self.signature = Some(signature::sign(key, &to_compact_json(&self.statement)?)?);
        Ok(())
    }

    /// Fails with the first thing that does not hold. Without a key, no signature is checked.
    ///
    /// Returns what the evidence gives, and the checks that the issuing release judged otherwise.
    pub fn verify(
        &self,
        profile: &Profile,
        key: Option<&PublicKey>,
    ) -> Result<(Assessment, Vec<Drift>)> {
        if let Some(key) = key {
            let signed = self.signature.as_deref().context("it is not signed")?;
            signature::verify(key, signed, &to_compact_json(&self.statement)?)?;
        }
        let statement = self.statement()?;
        release::check_issuer(&statement.tool, &statement.profile)?;
        self.check_digests(&statement.digests)?;
        let judged = Assessment::from_events(self.parse_events()?, profile)?;
        let (stated, tool) = (&statement.assessment, &statement.tool);
        if tool == env!("CARGO_PKG_VERSION") {
            return comparison::require_same(stated, &judged).map(|()| (judged, Vec::new()));
        }
        comparison::require_consistent(stated, &judged, profile)?;
        // Only the signature distinguishes a check that has become stricter from a tampered
        // verdict.
        if key.is_none() {
            comparison::require_supported(stated, &judged).map_err(|reason| {
                anyhow!("{reason}; give the issuer's --key, or verify it with mcp-proctor {tool}, which issued it")
            })?;
        }
        let drift = comparison::find_drift(stated, &judged);
        Ok((judged, drift))
    }

    fn check_digests(&self, digests: &[String]) -> Result<()> {
        let (digest_count, transcript_count) = (digests.len(), self.transcripts.len());
        ensure!(
            digest_count == transcript_count,
            "it names {digest_count} transcripts and holds {transcript_count}"
        );
        for (number, (transcript, digest)) in (1..).zip(self.transcripts.iter().zip(digests)) {
            ensure!(
                transcript.compute_digest()? == *digest,
                "transcript {number} does not match its digest"
            );
        }
        Ok(())
    }

    /// Returns the events in run order, which matters if connections overlap.
    fn parse_events(&self) -> Result<Vec<Event>> {
        let stored = self
            .transcripts
            .iter()
            .flat_map(|transcript| &transcript.events);
        let mut indexed = stored
            .map(|text| serde_json::from_str(text.get()))
            .collect::<Result<Vec<(usize, Event)>, _>>()
            .context("an event is malformed")?;
        indexed.sort_by_key(|(index, _)| *index);
        let is_complete = indexed.iter().map(|(index, _)| *index).eq(0..indexed.len());
        ensure!(is_complete, "events of the run are missing");
        Ok(indexed.into_iter().map(|(_, event)| event).collect())
    }
}

impl Transcript {
    fn compute_digest(&self) -> Result<String> {
        let events = self.events.iter().map(|event| to_compact_json(event));
        Ok(sha256_hex(format!(
            "[{}]",
            events.collect::<Result<Vec<_>>>()?.join(",")
        )))
    }
}

fn to_compact_json(text: &RawValue) -> Result<String> {
    Ok(serde_json::from_str::<Value>(text.get())?.to_string())
}
