//! Fuzzing statistics, for the status line and the summary.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::engine::Recorder;
use crate::engine::events::{RunEvent, RunEventSink};
use crate::protocol::method::Method;
use crate::util::text::format_count;

/// Shared by the workers and triage, which run on one thread.
pub(super) struct FuzzStatistics {
    pub finding_count: Cell<usize>,
    pub methods: Coverage,
    pub tools: Coverage,
    /// The recorder of the search. Shrinking and confirmation use other recorders.
    recorder: Recorder,
    case_count: Cell<u64>,
    /// The number of active workers, and the time at which it last changed.
    active_workers: Cell<(usize, Instant)>,
    search_duration: Cell<Duration>,
    activity: RefCell<String>,
    events: RunEventSink,
    emitted_at: Cell<Instant>,
}

/// Adds the time until it is dropped to the search duration.
pub(super) struct SearchTimer<'a>(&'a FuzzStatistics);

#[derive(Default)]
pub(super) struct Coverage {
    known: RefCell<BTreeSet<String>>,
    uncovered: RefCell<BTreeSet<String>>,
}

const REFRESH_INTERVAL: Duration = Duration::from_millis(100);

impl FuzzStatistics {
    pub(super) fn new(recorder: Recorder, events: RunEventSink) -> Self {
        Self {
            finding_count: Cell::default(),
            methods: Coverage::default(),
            tools: Coverage::default(),
            recorder,
            case_count: Cell::default(),
            active_workers: Cell::new((0, Instant::now())),
            search_duration: Cell::default(),
            activity: RefCell::default(),
            events,
            emitted_at: Instant::now().into(),
        }
    }

    pub(super) fn record_case(&self) {
        self.case_count.update(|case_count| case_count + 1);
    }

    /// Records the coverage of a message that is about to be sent.
    pub(super) fn record_coverage(&self, method: Option<&Method>, subject: Option<&str>) {
        let Some(method) = method else { return };
        self.methods.uncovered.borrow_mut().remove(method.name);
        if let Some(tool) = subject.filter(|_| method.name == "tools/call") {
            self.tools.uncovered.borrow_mut().remove(tool);
        }
    }

    pub(super) fn start_search_timer(&self) -> SearchTimer<'_> {
        self.update_worker_count(|count| count + 1);
        SearchTimer(self)
    }

    pub(super) fn refresh(&self) {
        if self.emitted_at.get().elapsed() > REFRESH_INTERVAL {
            self.emit_progress();
        }
    }

    /// Sets the activity that the status line shows in addition to the search statistics.
    pub(super) fn set_status(&self, activity: &str) {
        self.activity.replace(activity.to_owned());
        self.emit_progress();
    }

    pub(super) fn format_summary(&self) -> String {
        let message_count = self.recorder.message_count();
        let rate = message_count as f64 / self.total_search_duration().as_secs_f64().max(0.001);
        format!(
            "{}, {} at {rate:.0}/s, {} methods, {} tools",
            format_count(self.case_count.get() as usize, "case"),
            format_count(message_count as usize, "message"),
            self.methods,
            self.tools,
        )
    }

    fn emit_progress(&self) {
        self.emitted_at.set(Instant::now());
        self.events.emit(RunEvent::FuzzProgress {
            summary: &self.format_summary(),
            finding_count: self.finding_count.get(),
            activity: &self.activity.borrow(),
        });
    }

    fn total_search_duration(&self) -> Duration {
        match self.active_workers.get() {
            (0, _) => self.search_duration.get(),
            (_, since) => self.search_duration.get() + since.elapsed(),
        }
    }

    fn update_worker_count(&self, change: fn(usize) -> usize) {
        self.search_duration.set(self.total_search_duration());
        self.active_workers
            .update(|(count, _)| (change(count), Instant::now()));
    }
}

impl Drop for SearchTimer<'_> {
    fn drop(&mut self) {
        self.0.update_worker_count(|count| count - 1);
    }
}

impl Coverage {
    pub(super) fn register_names<'a>(&self, names: impl Iterator<Item = &'a str>) {
        for name in names {
            self.known.borrow_mut().insert(name.to_owned());
            self.uncovered.borrow_mut().insert(name.to_owned());
        }
    }
}

impl std::fmt::Display for Coverage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let known_count = self.known.borrow().len();
        write!(
            f,
            "{}/{known_count}",
            known_count - self.uncovered.borrow().len()
        )
    }
}
