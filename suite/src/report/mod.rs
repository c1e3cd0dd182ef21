//! Reports, one file per format, all made from one [`Scored`] run.

pub mod baseline;
pub(crate) mod catalogue;
pub(crate) mod certificate;
pub(crate) mod coverage;
pub(crate) mod diff;
pub(crate) mod html;
pub(crate) mod junit;
pub(crate) mod markdown;
pub(crate) mod merge;
pub(crate) mod profile;
pub(crate) mod progress;
mod regrade;
pub(crate) mod sarif;
pub(crate) mod score;
mod summary;
pub(crate) mod terminal;

pub(crate) use score::Scoring;
pub use score::{Scored, Verdict};
