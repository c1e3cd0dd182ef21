//! The options and output that `snapshot` and `diff` share.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::{Map, Value, json};
use wildmatch::WildMatch;

use super::output::OutputArgs;
use super::target::TargetArgs;
use crate::model::{Report, Status};
use crate::protocol::Transport;
use crate::report::Scored;
use crate::report::diff::TerminalComparison;
use crate::report::terminal::BOLD;
use crate::run::replay::VectorLibrary;
use crate::run::snapshot::change::ChangeClass;
use crate::run::snapshot::{CallOptions, Comparison, Masks, Options};
use crate::util::text::{escape_control_characters, format_nonzero_counts, join_display};
use crate::vector::template;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Calls and masks")]
pub(super) struct ComparisonArgs {
    /// Also call a tool with these arguments, such as 'get_ticket={"id":42}' (repeatable)
    #[arg(long, value_name = "TOOL=JSON", value_parser = parse_call)]
    call: Vec<Value>,
    /// Also make the calls and reads of these vectors or recordings (repeatable)
    #[arg(long, value_name = "FILE_OR_DIR")]
    calls_from: Vec<PathBuf>,
    /// Skip the tools, prompts or resources with this name or URI (repeatable)
    #[arg(long, value_name = "GLOB")]
    skip_call: Vec<String>,
    /// Ignore text that matches (repeatable)
    #[arg(long, value_name = "REGEX")]
    mask: Vec<Regex>,
    /// Ignore the value of every member of this name (repeatable)
    #[arg(long, value_name = "NAME")]
    mask_member: Vec<String>,
    /// Fail only on breaking changes
    #[arg(long)]
    allow_compatible: bool,
}

impl ComparisonArgs {
    /// Validates the paths in the options, and loads the calls.
    pub(super) fn build_options(
        &self,
        target: &TargetArgs,
        output: &OutputArgs,
    ) -> Result<Options> {
        let library = VectorLibrary::load(&self.calls_from)?;
        output.validate_paths_with(library.paths().chain(target.config.as_deref()), [])?;
        let requests = library
            .vectors()
            .flat_map(|vector| &vector.steps)
            .filter(|step| step.condition.is_none());
        // A request that uses a variable cannot be sent outside its vector.
        let literal_requests =
            requests.filter_map(|step| template::fill(step.request.as_ref()?, &json!({})).ok());
        let named_requests = literal_requests.filter(|request| {
            request["params"]
                .get("name")
                .or(request["params"].get("uri"))
                .is_some()
        });
        let calls = CallOptions {
            extra: self.call.iter().cloned().chain(named_requests).collect(),
            skip: self
                .skip_call
                .iter()
                .map(|glob| WildMatch::new(glob))
                .collect(),
        };
        Ok(Options {
            calls,
            masks: Masks {
                text_patterns: self.mask.clone(),
                members: self.mask_member.clone(),
            },
        })
    }

    /// Prints the differences, adds them to `report` as `command/section`, and publishes it.
    pub(super) fn finish(
        &self,
        command: &str,
        comparisons: &[Comparison],
        transport: Transport,
        mut report: Report,
        output: &OutputArgs,
    ) -> Result<ExitCode> {
        let compatible = if self.allow_compatible {
            Status::Warn
        } else {
            Status::Fail
        };
        report.results.extend(
            comparisons
                .iter()
                .flat_map(|comparison| comparison.to_results(command, transport, compatible)),
        );
        let scored = output.score(report)?;
        let note =
            |note: &String| format!("{BOLD}note{BOLD:#}  {}\n", escape_control_characters(note));
        let text = format!(
            "{}{}{BOLD}{}{BOLD:#}: {}\n",
            join_display(comparisons.iter().map(TerminalComparison), ""),
            join_display(scored.report.notes.iter().map(note), ""),
            scored.verdict.title(),
            format_summary(comparisons, &scored),
        );
        output.publish_with_text(&scored, text)
    }
}

/// The cause of the result for a missing snapshot.
pub(super) const MISSING_SNAPSHOT_CAUSE: &str = "missing";

fn parse_call(text: &str) -> Result<Value> {
    let (name, arguments) = text.split_once('=').unwrap_or((text, "{}"));
    let arguments: Map<String, Value> =
        serde_json::from_str(arguments).context("the arguments are not a JSON object")?;
    Ok(json!({"method": "tools/call", "params": {"name": name, "arguments": arguments}}))
}

fn format_summary(comparisons: &[Comparison], scored: &Scored) -> String {
    let changes = comparisons
        .iter()
        .flat_map(|comparison| &comparison.changes);
    let count_class = |class| {
        changes
            .clone()
            .filter(|change| change.class == class)
            .count()
    };
    let results = scored.report.results.iter();
    let missing = results
        .clone()
        .filter(|result| result.cause == MISSING_SNAPSHOT_CAUSE);
    let excused = results.filter(|result| result.excuse.is_some());
    let counts = format_nonzero_counts([
        (count_class(ChangeClass::Breaking), "breaking change"),
        (count_class(ChangeClass::Compatible), "compatible change"),
        (missing.count(), "missing snapshot"),
        (excused.count(), "excuse"),
        (scored.stale.len(), "stale excuse"),
    ]);
    counts.unwrap_or_else(|| "nothing differs".to_owned())
}
