//! The options for check selection and result output.

mod rerun;
mod select;

use std::collections::HashSet;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::rerun::Invocation;
pub(super) use self::select::{SelectArgs, parse_check_glob};
use crate::files::versioned;
use crate::files::{self, canonicalize_path, check_writable, is_stdout};
use crate::model::{Report, Status};
use crate::report::baseline::Baseline;
use crate::report::profile::Profile;
use crate::report::terminal::{self, TerminalReport};
use crate::report::{Scored, Scoring, Verdict, html, junit, markdown, sarif};

/// The options that each specify a report file.
pub(super) const REPORT_OPTIONS: [&str; 5] = ["json", "junit", "sarif", "html", "markdown"];

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Results")]
pub(super) struct OutputArgs {
    /// Fail on warnings too
    #[arg(long)]
    pub strict: bool,
    /// Excuse the known findings in this file, and fail when one of them is gone
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Write this run's findings to the baseline, keeping its reasons
    #[arg(long, requires = "baseline")]
    update_baseline: bool,
    /// Score only the checks of this frozen set; later checks are shown but not scored
    #[arg(long, value_name = "NAME", value_parser = Profile::from_name)]
    pub profile: Option<&'static Profile>,
    /// Write the JSON report ("-" for stdout)
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write SARIF, for code scanning
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Write one self-contained web page
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write Markdown
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Append Markdown to a CI job's summary
    #[arg(long, value_name = "FILE", env = "MCP_PROCTOR_SUMMARY")]
    summary: Option<PathBuf>,
    /// Show passes and skips too, and collapse nothing
    #[arg(long, short)]
    pub verbose: bool,
    #[arg(skip)]
    is_stdout_reserved: bool,
}

type Render = fn(&Scored) -> Result<String>;

impl OutputArgs {
    /// Validates the baseline and report paths before the run starts.
    pub(super) fn validate_paths(&self) -> Result<()> {
        self.validate_paths_with([], [])
    }

    /// Like [`Self::validate_paths`], for a command with its own `inputs` and `outputs`. No file
    /// may overwrite another.
    pub(super) fn validate_paths_with<'a>(
        &'a self,
        inputs: impl IntoIterator<Item = &'a Path>,
        outputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<()> {
        self.load_scoring()?;
        let baseline = self.baseline.as_deref();
        let inputs = inputs.into_iter().filter(|path| !is_stdout(path));
        let read_only_baseline = baseline.filter(|_| !self.update_baseline);
        let mut used_paths: HashSet<_> = inputs
            .chain(read_only_baseline)
            .map(canonicalize_path)
            .collect();
        let reports = self.report_outputs().map(|(path, _)| path);
        let other_outputs = [
            self.summary.as_deref(),
            baseline.filter(|_| self.update_baseline),
        ];
        for path in reports
            .chain(other_outputs.into_iter().flatten())
            .chain(outputs)
        {
            ensure!(
                used_paths.insert(canonicalize_path(path)),
                "two options name {}",
                path.display()
            );
            check_writable(path)?;
        }
        Ok(())
    }

    /// Whether the JSON report overwrites `path`.
    pub(super) fn overwrites(&self, path: &Path) -> bool {
        self.json.as_deref().map(canonicalize_path) == Some(canonicalize_path(path))
    }

    /// Reserves stdout for a command that uses it for the protocol.
    pub(super) fn reserve_stdout(&mut self) -> Result<()> {
        ensure!(
            !self.report_outputs().any(|(path, _)| is_stdout(path)),
            "a report cannot go to stdout, which the host reads"
        );
        self.is_stdout_reserved = true;
        Ok(())
    }

    /// Publishes the partial `report`, then prints `problems`. Any problem turns a pass into
    /// `Verdict::Incomplete`.
    pub(super) fn finish_with_problems(
        &self,
        report: Report,
        problems: &[String],
    ) -> Result<ExitCode> {
        let mut scored = self.score(report)?;
        if !problems.is_empty() && scored.verdict == Verdict::Passed {
            scored.verdict = Verdict::Incomplete;
        }
        let text = self.build_terminal_view(&scored).to_string();
        scored.report.notes.extend_from_slice(problems);
        let code = self.publish_with_text(&scored, text)?;
        for problem in problems {
            terminal::print_to(anstream::stderr(), format_args!("error: {problem}\n"))?;
        }
        Ok(code)
    }

    /// Scores and prints `report`, writes the report files and returns the exit code.
    pub(super) fn finish(&self, report: Report) -> Result<ExitCode> {
        self.publish(&self.score(report)?)
    }

    pub(super) fn score(&self, mut report: Report) -> Result<Scored> {
        add_rerun_commands(&mut report);
        let mut scoring = self.load_scoring()?;
        if let Some(path) = self.baseline.as_ref().filter(|_| self.update_baseline) {
            scoring.update_baseline(report.clone());
            files::write(path, versioned::to_json(&scoring.baseline)?)?;
        }
        Ok(scoring.score(report))
    }

    pub(super) fn publish(&self, scored: &Scored) -> Result<ExitCode> {
        self.publish_with_text(scored, self.build_terminal_view(scored))
    }

    /// Prints `text` and writes the report files. A write error does not prevent the other files
    /// from being written.
    pub(super) fn publish_with_text(
        &self,
        scored: &Scored,
        text: impl Display,
    ) -> Result<ExitCode> {
        let mut outcomes = vec![self.print_message(text)];
        for (path, render) in self.report_outputs() {
            outcomes.push(render(scored).and_then(|text| write_output(path, &text)));
        }
        if let Some(path) = &self.summary {
            outcomes.push(files::append(path, &(markdown::render(scored)? + "\n")));
        }
        outcomes.into_iter().collect::<Result<()>>()?;
        Ok(scored.verdict.exit_code().into())
    }

    /// Prints human-readable text to stdout, or to stderr if stdout is reserved or receives a
    /// report.
    pub(super) fn print_message(&self, text: impl Display) -> Result<()> {
        if self.is_stdout_reserved || self.report_outputs().any(|(path, _)| is_stdout(path)) {
            return Ok(terminal::print_to(anstream::stderr(), text)?);
        }
        Ok(terminal::print(text)?)
    }

    fn build_terminal_view<'a>(&self, scored: &'a Scored) -> TerminalReport<'a> {
        TerminalReport {
            scored,
            width: terminal::terminal_width(),
            verbose: self.verbose,
        }
    }

    fn report_outputs(&self) -> impl Iterator<Item = (&Path, Render)> {
        let formats: [(_, Render); REPORT_OPTIONS.len()] = [
            (&self.json, |scored| versioned::to_json(scored)),
            (&self.junit, junit::render),
            (&self.sarif, sarif::render),
            (&self.html, html::render),
            (&self.markdown, markdown::render),
        ];
        formats
            .into_iter()
            .filter_map(|(path, render)| Some((path.as_deref()?, render)))
    }

    fn load_scoring(&self) -> Result<Scoring> {
        let baseline = match &self.baseline {
            Some(path) if path.exists() => Baseline::read(path)?,
            Some(path) if !self.update_baseline => anyhow::bail!(
                "there is no baseline {}; --update-baseline writes it",
                path.display()
            ),
            _ => Baseline::default(),
        };
        Ok(Scoring {
            strict: self.strict,
            baseline,
            profile: self.profile,
        })
    }
}

/// Prints `value`, and writes it to `json` if that is set.
pub(super) fn print_value(
    value: &(impl Display + serde::Serialize),
    json: Option<&Path>,
) -> Result<ExitCode> {
    if let Some(path) = json {
        write_output(path, &versioned::to_json(value)?)?;
    }
    if !json.is_some_and(is_stdout) {
        terminal::print(value)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn write_output(path: &Path, text: &str) -> Result<()> {
    if is_stdout(path) {
        return Ok(terminal::print_to(std::io::stdout(), text)?);
    }
    files::write(path, text)
}

fn add_rerun_commands(report: &mut Report) {
    let invocation = Invocation::current();
    for result in &mut report.results {
        if result.status < Status::Pass && result.rerun.is_none() {
            result.rerun = invocation.build_rerun_command(result);
        }
    }
}
