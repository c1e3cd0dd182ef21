//! Turns a transcript into verdicts, with no I/O and no clock.
//!
//! Pass every event to a `Judge` in order, then read its results. It tracks each connection,
//! determines the defects of each message and the call that each response answers, and passes the
//! resulting protocol events to the rules.

pub(crate) mod check;
pub(crate) mod dispatch;
pub(crate) mod evidence;
pub(crate) mod expectation;
mod finding;
pub(crate) mod mask;
pub(crate) mod pattern;
pub(crate) mod provenance;
pub(crate) mod registry;
mod rule;
pub(crate) mod rules;
pub(crate) mod verdicts;

pub(crate) use check::{Check, Level};
pub(crate) use dispatch::{Judge, Observation};
pub(crate) use finding::Finding;
pub(crate) use registry::{find_check, is_per_vector, registry};
pub(crate) use rule::{Context, Rule};
pub(crate) use verdicts::FindingKey;

pub use crate::model::{CheckResult, Evidence, Excuse, Report, Shard, Source, Status};
