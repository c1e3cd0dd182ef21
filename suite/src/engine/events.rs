//! Progress events of a run. The engine emits them, and the caller decides how to display them.

use std::fmt;
use std::sync::Arc;

use crate::protocol::Role;

/// A change in the progress of a run. It has no effect on the report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunEvent<'a> {
    /// Starts a phase, with a step count of zero. All other events occur inside a phase.
    PhaseStarted,
    /// Ends the phase, also if the run returns an error or is cancelled.
    PhaseFinished,
    /// The run is waiting for the first response or request of the target in this role.
    WaitingForTarget(Role),
    /// `count` steps were added to the phase. A step is one vector execution or OAuth scenario.
    StepsPlanned { count: usize },
    /// The run advanced by the step `name`.
    StepAdvanced { name: &'a str },
    /// Findings are being rerun on new connections.
    ConfirmingFindings,
    /// The current state of a fuzzer.
    FuzzProgress {
        /// The case count and coverage so far, as in the report's notes.
        summary: &'a str,
        finding_count: usize,
        /// What the fuzzer is doing besides searching. Empty if nothing.
        activity: &'a str,
    },
}

type EventHandler = dyn Fn(RunEvent<'_>) + Send + Sync;

/// Passes each [`RunEvent`] to a handler. The default sink discards them.
#[derive(Clone, Default)]
pub struct RunEventSink(Option<Arc<EventHandler>>);

/// Emits [`RunEvent::PhaseFinished`] when dropped.
#[must_use]
pub struct PhaseGuard<'a>(&'a RunEventSink);

impl RunEventSink {
    /// `handler` is called synchronously, so it must not block.
    pub fn new(handler: impl Fn(RunEvent<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(handler)))
    }

    pub fn emit(&self, event: RunEvent<'_>) {
        if let Some(handler) = &self.0 {
            handler(event);
        }
    }

    /// Starts a phase that lasts until the guard is dropped. Phases do not nest.
    pub fn start_phase(&self) -> PhaseGuard<'_> {
        self.emit(RunEvent::PhaseStarted);
        PhaseGuard(self)
    }
}

impl fmt::Debug for RunEventSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RunEventSink").finish_non_exhaustive()
    }
}

impl Drop for PhaseGuard<'_> {
    fn drop(&mut self) {
        self.0.emit(RunEvent::PhaseFinished);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn dropping_the_guard_finishes_the_phase() {
        let (sender, receiver) = mpsc::channel();
        let events = RunEventSink::new(move |event| sender.send(format!("{event:?}")).unwrap());
        let phase = events.start_phase();
        events.emit(RunEvent::ConfirmingFindings);
        assert_eq!(
            Vec::from_iter(receiver.try_iter()),
            ["PhaseStarted", "ConfirmingFindings"]
        );
        drop(phase);
        assert_eq!(Vec::from_iter(receiver.try_iter()), ["PhaseFinished"]);
    }
}
