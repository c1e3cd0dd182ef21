//! Fuzzing: search with generated cases, then shrink, confirm and save what the judge finds.
//!
//! The search only produces candidates. With many requests in flight a verdict could be attributed
//! to the wrong one, so a finding is reported only once its minimized vector reproduces it on a new
//! process.

mod adaptive_timeout;
mod candidate_queue;
pub(crate) mod client;
mod connection;
mod findings;
mod history;
mod pipeline;
mod reproducer;
mod revision_state;
mod schedule;
pub(crate) mod server;
mod statistics;
mod suppression_list;
mod window;
mod worker;

use std::path::PathBuf;

pub(crate) use findings::FindingStore;
pub(crate) use schedule::{Budget, Deadline};

use crate::engine::events::RunEventSink;
use crate::engine::selection::Selection;

#[derive(Clone, Debug)]
pub(crate) struct Options {
    pub seed: u64,
    pub budget: Budget,
    /// The directory for the vectors of findings.
    pub output_directory: PathBuf,
    pub selection: Selection,
    pub events: RunEventSink,
}
