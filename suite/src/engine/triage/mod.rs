//! Reduces a failure to a small input that reproduces it.
//!
//! A command implements [`Reproducer`] for its target, and passes it to [`bisect_prefix`] or
//! [`minimize`]. The rule that confirms the result differs between commands, so it is defined there.

mod bisect;
mod minimize;

pub use self::bisect::bisect_prefix;
pub use self::minimize::{JsonReproducer, minimize};

/// Runs an input against the target, to test whether it reproduces one specific failure.
pub trait Reproducer<Input: ?Sized> {
    /// What the caller needs from an attempt that reproduced the failure.
    type Failure;
    /// The reason that an attempt could not be made.
    type Error;

    /// Returns `Ok(None)` if `input` does not reproduce the failure.
    fn reproduce(
        &mut self,
        input: &Input,
    ) -> impl Future<Output = Result<Option<Self::Failure>, Self::Error>>;
}

/// The result of triaging one candidate failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TriageOutcome {
    /// It was discarded without a confirmation attempt.
    Dropped,
    Confirmed,
    /// An attempt to reproduce it failed.
    Unreproduced,
}

/// Logs `outcome` at debug level. `subject` is a check id or a vector name, never a finding's
/// cause, which may contain a secret.
pub fn log_outcome(subject: &str, outcome: TriageOutcome, reason: &str) {
    tracing::debug!(subject, ?outcome, "{reason}");
}
