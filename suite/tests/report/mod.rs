//! Scoring, the report formats, and the commands around them.

mod action;
mod baseline;
mod commands;
mod formats;
mod generated;
mod merge;
pub mod runs;
mod sample;
mod tools;

use crate::support::TestDirectory;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
