//! A client's observed behavior in one launch, and its comparison with the control launches.

use std::collections::BTreeSet;

use super::launch::Operation;
use crate::transcript::{Event, EventKind};

/// How a shell reports that its command died of SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE or SIGSEGV.
const FATAL_SIGNAL_CODES: [i32; 6] = [132, 133, 134, 135, 136, 139];
const RUST_PANIC: i32 = 101;

/// The externally observable behavior of a client.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ClientBehavior {
    /// Each as its method and subject name.
    pub requests: BTreeSet<String>,
    pub operations: Vec<Operation>,
    pub termination: Termination,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Termination {
    /// The user ended the run.
    #[default]
    Unobserved,
    Exited(i32),
    Crashed(String),
    Hung,
}

pub(super) enum Verdict {
    Met,
    /// Contains a description of the actual behavior.
    Missed(String),
    Inconclusive,
}

impl ClientBehavior {
    /// Returns the first deviation from `baseline`, the client's behavior with default responses.
    fn find_deviation(&self, baseline: &Self) -> Option<String> {
        let find_failed_method = |behavior: &Self| {
            behavior
                .operations
                .iter()
                .find(|operation| !operation.ok)
                .map(|operation| operation.method.clone())
        };
        if let Some(method) =
            find_failed_method(self).filter(|_| find_failed_method(baseline).is_none())
        {
            return Some(format!("reported that {method} failed"));
        }
        if self.termination != baseline.termination && self.termination != Termination::Exited(0) {
            return Some(self.termination.describe());
        }
        if self.requests.contains("initialize") && !baseline.requests.contains("initialize") {
            return Some("fell back to initialize".to_owned());
        }
        baseline
            .requests
            .difference(&self.requests)
            .next()
            .map(|request| format!("never got to {request}"))
    }
}

impl Termination {
    pub(super) fn from_event(event: &Event) -> Self {
        match event.kind {
            EventKind::Exit {
                code: Some(code), ..
            } if FATAL_SIGNAL_CODES.contains(&code) => {
                Self::Crashed(format!("was ended by signal {}", code - 128))
            }
            EventKind::Exit {
                code: Some(code), ..
            } => Self::Exited(code),
            EventKind::Exit { signal, .. } => Self::Crashed(format!(
                "was ended by signal {}",
                signal.unwrap_or_default()
            )),
            _ => Self::Hung,
        }
    }

    pub(super) fn describe(&self) -> String {
        match self {
            Self::Unobserved => "was stopped".to_owned(),
            Self::Exited(code) => format!("exited with code {code}"),
            Self::Crashed(description) => description.clone(),
            Self::Hung => "hung".to_owned(),
        }
    }
}

/// Exit code `RUST_PANIC` counts as a crash only if the client ends differently in `error_control`.
pub(super) fn is_orderly_exit(code: i32, error_control: Option<&ClientBehavior>) -> bool {
    code != RUST_PANIC
        || error_control
            .is_none_or(|error_control| error_control.termination == Termination::Exited(code))
}

pub(super) fn evaluate_acceptance(
    observed: &ClientBehavior,
    reported: Option<&Operation>,
    baseline: Option<&ClientBehavior>,
) -> Verdict {
    match (baseline, reported) {
        (Some(baseline), _) => match observed.find_deviation(baseline) {
            Some(deviation) => Verdict::Missed(deviation),
            // With one request and no report, the client may have failed in both launches.
            None if observed.requests.len() > 1
                || observed.operations.iter().any(|operation| operation.ok) =>
            {
                Verdict::Met
            }
            None => Verdict::Inconclusive,
        },
        (None, Some(Operation { ok: true, .. })) => Verdict::Met,
        (None, Some(Operation { method, .. })) => {
            Verdict::Missed(format!("reported that {method} failed"))
        }
        (None, None) => Verdict::Inconclusive,
    }
}

pub(super) fn evaluate_rejection(
    observed: &ClientBehavior,
    reported: Option<&Operation>,
    baseline: Option<&ClientBehavior>,
    error_control: Option<&ClientBehavior>,
) -> Verdict {
    let accepted = || Verdict::Missed("took the reply for a success".to_owned());
    match (reported, baseline) {
        (Some(operation), _) if operation.ok => accepted(),
        (Some(_), _) => Verdict::Met,
        _ if !matches!(observed.termination, Termination::Exited(_)) => Verdict::Inconclusive,
        (None, Some(baseline)) if observed.find_deviation(baseline).is_some() => Verdict::Met,
        // Unchanged behavior is conclusive only if an error response changes this client's
        // behavior.
        (None, Some(baseline))
            if error_control
                .is_some_and(|error_control| error_control.find_deviation(baseline).is_some()) =>
        {
            accepted()
        }
        (None, _) => Verdict::Inconclusive,
    }
}
