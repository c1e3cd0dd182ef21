//! `mcp-proctor merge`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::output::OutputArgs;
use crate::files::versioned;
use crate::model::{Excuse, Report};
use crate::report::merge::merge;
use crate::report::profile::Profile;
use crate::report::{Scored, Verdict};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// JSON reports. Their --strict, --profile and baseline apply unless overridden
    #[arg(value_name = "REPORT", required = true)]
    reports: Vec<PathBuf>,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) async fn run(
    Args {
        reports,
        mut output,
    }: Args,
) -> Result<ExitCode> {
    // The output may overwrite one of the input reports.
    let input_paths = reports.iter().map(PathBuf::as_path);
    output.validate_paths_with(input_paths.filter(|path| !output.overwrites(path)), [])?;
    let overrides_profile = output.profile.is_some();
    let mut parts = Vec::new();
    let mut stale = Vec::new();
    let mut is_incomplete = false;
    for path in &reports {
        let part: Scored = versioned::read(path, "JSON report", Report::FORMAT)?;
        output.strict |= part.strict;
        if let (None, Some(name)) = (output.profile, &part.profile) {
            output.profile = Some(Profile::from_name(name)?);
        }
        is_incomplete |= part.verdict == Verdict::Incomplete;
        stale.extend(part.stale);
        parts.push(part.report);
    }
    let mut report = merge(parts)?;
    let overrides_baseline = output.baseline.is_some();
    if overrides_baseline {
        stale.clear();
    }
    for result in &mut report.results {
        result.excuse.take_if(|excuse| match excuse {
            Excuse::Baseline { .. } => overrides_baseline,
            Excuse::Profile => overrides_profile,
        });
    }
    let mut scored = output.score(report)?.with_stale(stale);
    if is_incomplete && scored.verdict == Verdict::Passed {
        scored.verdict = Verdict::Incomplete;
        scored
            .report
            .notes
            .push("One of the merged runs was incomplete.".to_owned());
    }
    output.publish(&scored)
}
