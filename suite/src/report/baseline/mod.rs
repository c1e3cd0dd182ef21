//! Baselines: lists of known findings that do not fail a run.

pub(crate) mod file;

pub(crate) use file::Baseline;
pub use file::Known;
