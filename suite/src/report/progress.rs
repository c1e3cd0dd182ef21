//! Renders [`RunEvent`]s as a progress line on stderr, if that is a terminal.

use std::io::{IsTerminal, stderr};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::engine::events::{RunEvent, RunEventSink};
use crate::protocol::Role;
use crate::util::sync::lock;
use crate::util::text::{escape_control_characters, format_count};

const TICK_INTERVAL: Duration = Duration::from_millis(100);

/// Returns a sink that draws one line per phase, and clears it when the phase ends.
pub(crate) fn create_progress_sink() -> RunEventSink {
    if !stderr().is_terminal() {
        return RunEventSink::default();
    }
    let current_bar = Mutex::new(None);
    RunEventSink::new(move |event| {
        let mut current_bar = lock(&current_bar);
        match event {
            RunEvent::PhaseStarted => *current_bar = Some(create_bar()),
            RunEvent::PhaseFinished => *current_bar = None,
            _ => current_bar.iter().for_each(|bar| update_bar(bar, event)),
        }
    })
}

/// The bar clears its line when it is dropped.
fn create_bar() -> ProgressBar {
    let bar = ProgressBar::new(0)
        .with_style(build_style("{spinner} {wide_msg}"))
        .with_finish(ProgressFinish::AndClear);
    if !bar.is_hidden() {
        bar.enable_steady_tick(TICK_INTERVAL);
    }
    bar
}

fn update_bar(bar: &ProgressBar, event: RunEvent<'_>) {
    let set_message = |text: &str| bar.set_message(escape_control_characters(text));
    match event {
        RunEvent::PhaseStarted | RunEvent::PhaseFinished => {}
        RunEvent::WaitingForTarget(Role::Server) => set_message("waiting for the server"),
        RunEvent::WaitingForTarget(Role::Client) => set_message("waiting for the client"),
        RunEvent::StepsPlanned { count } => {
            bar.set_style(build_style("{spinner} {pos}/{len} {wide_msg}"));
            bar.inc_length(count as u64);
        }
        RunEvent::StepAdvanced { name } => {
            bar.inc(1);
            set_message(name);
        }
        RunEvent::ConfirmingFindings => set_message("confirming findings"),
        RunEvent::FuzzProgress {
            summary,
            finding_count,
            activity,
        } => {
            let findings = format_count(finding_count, "finding");
            set_message(&format!("{summary}, {findings}  {activity}"));
        }
    }
}

fn build_style(template: &'static str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the progress templates are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_update_position_length_and_message() {
        let bar = ProgressBar::hidden();
        bar.set_length(0);
        update_bar(&bar, RunEvent::StepsPlanned { count: 2 });
        update_bar(&bar, RunEvent::StepsPlanned { count: 3 });
        update_bar(&bar, RunEvent::StepAdvanced { name: "ping" });
        assert_eq!((bar.position(), bar.length()), (1, Some(5)));
        assert_eq!(bar.message(), "ping");
    }

    #[test]
    fn fuzz_progress_escapes_control_characters() {
        let bar = ProgressBar::hidden();
        let event = RunEvent::FuzzProgress {
            summary: "7 cases",
            finding_count: 1,
            activity: "shrinking \u{1b}[2J",
        };
        update_bar(&bar, event);
        assert!(bar.message().starts_with("7 cases, 1 finding  shrinking "));
        assert!(!bar.message().contains('\u{1b}'));
    }
}
