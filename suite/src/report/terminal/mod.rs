//! The human-readable report, for a terminal or a log.

mod excerpt;

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};

use anstyle::{AnsiColor, Style};

use super::summary::{ResultGroup, StatusCounts, describe_suppression};
use super::{Scored, Verdict};
use crate::model::{CheckResult, Evidence, Status};
use crate::util::text::{escape_control_characters, format_count, join_display};

pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
const RED: Style = AnsiColor::Red.on_default().bold();
const GREEN: Style = AnsiColor::Green.on_default().bold();
const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
const MAGENTA: Style = AnsiColor::Magenta.on_default().bold();

/// The width of a log, or of anything else that is not a terminal.
pub const LOG_WIDTH: usize = 120;
const LABEL_WIDTH: usize = 10;
/// Causes of one check beyond this count get one line each, up to `MAX_BRIEF_CAUSES`, and then only
/// a count.
const MAX_DETAILED_CAUSES: usize = 2;
const MAX_BRIEF_CAUSES: usize = 8;

/// Displays with colours, which [`print`] strips if stdout does not support them.
#[derive(Debug)]
pub struct TerminalReport<'a> {
    pub scored: &'a Scored,
    pub width: usize,
    /// Show passes and skips, and collapse nothing.
    pub verbose: bool,
}

/// A finding's evidence and rerun instructions, for formats that embed the terminal output.
pub(super) struct FindingDetails<'a> {
    pub result: &'a CheckResult,
    pub width: usize,
}

/// Writes to stdout, with colour only if supported. A broken pipe is not an error.
pub fn print(text: impl Display) -> io::Result<()> {
    print_to(anstream::stdout(), text)
}

pub fn print_to(mut stream: impl Write, text: impl Display) -> io::Result<()> {
    let written = stream.write_all(text.to_string().as_bytes());
    match written.and_then(|()| stream.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

pub fn terminal_width() -> usize {
    terminal_size::terminal_size_of(io::stdout()).map_or(LOG_WIDTH, |(width, _)| width.0.into())
}

pub fn verdict_style(verdict: Verdict) -> Style {
    match verdict {
        Verdict::Passed => GREEN,
        Verdict::Failed => RED,
        Verdict::Incomplete => MAGENTA,
    }
}

impl Display for TerminalReport<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let report = &self.scored.report;
        write!(
            f,
            "{BOLD}Tested{BOLD:#} {}",
            escape_control_characters(&report.target)
        )?;
        if let Some(name) = &report.implementation {
            write!(f, " {DIM}({}){DIM:#}", escape_control_characters(name))?;
        }
        writeln!(f, "\n")?;
        if self.verbose {
            self.write_passes_and_skips(f)?;
        }
        self.write_problems(f)?;
        self.write_remarks(f)?;
        self.write_summary(f)
    }
}

impl TerminalReport<'_> {
    fn write_passes_and_skips(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let groups = self.scored.group_results();
        for group in groups
            .iter()
            .filter(|group| group.representative.status >= Status::Pass)
        {
            write_heading(f, group)?;
            if group.representative.status == Status::Skip {
                writeln!(
                    f,
                    "      {}",
                    escape_control_characters(&group.representative.message)
                )?;
            }
        }
        writeln!(f)
    }

    fn write_problems(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut problems = self.scored.problem_groups();
        problems.retain(|group| self.verbose || group.representative.excuse.is_none());
        let same_check = |group: &ResultGroup, next: &ResultGroup| {
            (&group.representative.id, group.representative.status)
                == (&next.representative.id, next.representative.status)
        };
        for causes in problems.chunk_by(same_check) {
            let detailed_count = if self.verbose {
                causes.len()
            } else {
                causes.len().min(MAX_DETAILED_CAUSES)
            };
            let (detailed, collapsed) = causes.split_at(detailed_count);
            for group in detailed {
                write_heading(f, group)?;
                let (result, width) = (group.representative, self.width);
                writeln!(f, "      {}", escape_control_characters(&result.message))?;
                writeln!(f, "{}", FindingDetails { result, width })?;
            }
            write_collapsed_causes(f, collapsed)?;
        }
        Ok(())
    }

    /// Writes the one-line items: suppressed findings, stale entries and notes.
    fn write_remarks(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut lines = Vec::new();
        for ResultGroup {
            representative: shown,
            ..
        } in self.scored.problem_groups()
        {
            if let Some(excuse) = shown.excuse.as_ref().filter(|_| !self.verbose) {
                let text = format!("{}: {}", shown.name(), describe_suppression(excuse));
                lines.push(format!(
                    "{DIM}{:5} {}{DIM:#}",
                    shown.status,
                    escape_control_characters(&text)
                ));
            }
        }
        for known in &self.scored.stale {
            let (name, reason) = (
                escape_control_characters(&known.to_string()),
                known.stale_reason(),
            );
            lines.push(format!("{RED}STALE{RED:#} {BOLD}{name}{BOLD:#}"));
            lines.push(format!("      {reason}; --update-baseline removes it"));
        }
        for note in &self.scored.report.notes {
            lines.push(format!(
                "{BOLD}note{BOLD:#}  {}",
                escape_control_characters(note)
            ));
        }
        if lines.is_empty() {
            return Ok(());
        }
        writeln!(f, "{}\n", lines.join("\n"))
    }

    fn write_summary(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for ((revision, transport), tally) in self.scored.count_by_scope() {
            writeln!(f, "{revision} {transport:5}  {}", format_counts(&tally))?;
        }
        let verdict = self.scored.verdict;
        let style = verdict_style(verdict);
        let (title, headline) = (verdict.title(), self.scored.headline());
        let statistics = self.scored.format_run_statistics();
        writeln!(
            f,
            "{style}{title}{style:#}: {headline} {DIM}({statistics}){DIM:#}"
        )
    }
}

impl FindingDetails<'_> {
    /// Without colours.
    pub(super) fn render_plain(result: &CheckResult) -> String {
        let width = LOG_WIDTH;
        anstream::adapter::strip_str(&FindingDetails { result, width }.to_string()).to_string()
    }

    fn write_step(&self, f: &mut Formatter<'_>, step: &Evidence) -> fmt::Result {
        let style = status_style(self.result.status);
        let available_width = self.width.saturating_sub(LABEL_WIDTH + 3).max(20);
        let mut label = step.from.to_string();
        for row in excerpt::lay_out_rows(step, available_width) {
            write!(f, "{DIM}{label:>LABEL_WIDTH$} │{DIM:#} {}", row.before)?;
            label.clear();
            if let Some((spaces, carets)) = row.caret_line() {
                writeln!(f, "{style}{}{style:#}{}", row.marked, row.after)?;
                write!(f, "{DIM}{label:LABEL_WIDTH$} │{DIM:#} ")?;
                write!(f, "{spaces}{style}{carets}{style:#}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}

impl Display for FindingDetails<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let result = self.result;
        for step in &result.evidence {
            self.write_step(f, step)?;
        }
        let excuse = result.excuse.as_ref().map(describe_suppression);
        let facts = [
            ("expected", result.expected.as_ref()),
            ("spec", Some(&result.spec).filter(|link| !link.is_empty())),
            ("vector", result.vector.as_ref()),
            ("rerun", result.rerun.as_ref()),
            ("excused", excuse.as_ref()),
        ];
        for (label, text) in facts {
            if let Some(text) = text {
                writeln!(
                    f,
                    "{DIM}{label:>LABEL_WIDTH$}{DIM:#}   {}",
                    escape_control_characters(text)
                )?;
            }
        }
        Ok(())
    }
}

fn write_heading(f: &mut Formatter<'_>, group: &ResultGroup) -> fmt::Result {
    let result = group.representative;
    let style = status_style(result.status);
    let status = result.status.title();
    let (id, scopes) = (escape_control_characters(&result.id), group.format_scopes());
    writeln!(
        f,
        "{style}{status:5}{style:#} {BOLD}{id}{BOLD:#}  {DIM}{scopes}{DIM:#}"
    )
}

fn write_collapsed_causes(f: &mut Formatter<'_>, causes: &[ResultGroup]) -> fmt::Result {
    let Some(first) = causes.first() else {
        return Ok(());
    };
    let (more, id) = (
        format_count(causes.len(), "more cause"),
        escape_control_characters(&first.representative.id),
    );
    writeln!(
        f,
        "      {BOLD}{more} of {id}{BOLD:#} {DIM}(--verbose shows all in full){DIM:#}"
    )?;
    for group in causes.iter().take(MAX_BRIEF_CAUSES) {
        writeln!(
            f,
            "      - {}",
            escape_control_characters(&group.representative.message)
        )?;
    }
    if causes.len() > MAX_BRIEF_CAUSES {
        writeln!(f, "      - …")?;
    }
    writeln!(f)
}

fn format_counts(tally: &StatusCounts) -> String {
    let count_and_style = |status| (tally.count(status), status_style(status));
    let parts = [
        (count_and_style(Status::Pass), "passed"),
        (count_and_style(Status::Fail), "failed"),
        (count_and_style(Status::Warn), "warned"),
        (count_and_style(Status::Error), "undecided"),
        ((tally.suppressed_count, DIM), "excused"),
        (count_and_style(Status::Skip), "skipped"),
    ];
    let parts = parts.into_iter().filter(|((count, _), _)| *count > 0);
    let parts = parts.map(|((count, style), word)| format!("{style}{count} {word}{style:#}"));
    join_display(parts, ", ")
}

fn status_style(status: Status) -> Style {
    match status {
        Status::Fail => RED,
        Status::Error => MAGENTA,
        Status::Warn => YELLOW,
        Status::Pass => GREEN,
        Status::Skip => DIM,
    }
}
