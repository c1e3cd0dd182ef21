//! `mcp-proctor snapshot`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use super::comparison::{ComparisonArgs, MISSING_SNAPSHOT_CAUSE};
use super::output::{OutputArgs, SelectArgs};
use super::target::TargetArgs;
use crate::engine::session::SessionFactory;
use crate::files::check_writable;
use crate::model::{CheckResult, Report, Status};
use crate::protocol::Revision;
use crate::report::diff::TerminalComparison;
use crate::run::server::build_tool_notes;
use crate::run::snapshot::Snapshots;
use crate::util::text::{format_count, join_display};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The snapshot directory
    #[arg(long, value_name = "DIR")]
    dir: PathBuf,
    /// Write the snapshots that differ or are missing
    #[arg(long)]
    update: bool,
    /// Capture this revision, or "all" that the server supports [default: its newest in each era]
    #[arg(long, value_name = "DATE|all", value_delimiter = ',')]
    revision: Vec<String>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    comparison: ComparisonArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let selection = SelectArgs::from_revisions(&args.revision).to_selection()?;
    let options = args.comparison.build_options(&args.target, &args.output)?;
    ensure!(
        !args.dir.is_file(),
        "{} is not a directory",
        args.dir.display()
    );
    if args.update {
        check_writable(&args.dir.join("server.snap"))?;
    }
    let revisions = if selection.revisions.is_empty() {
        &Revision::ALL[..]
    } else {
        &selection.revisions
    };
    let mut snapshots = Snapshots::load(&args.dir, revisions)?;
    let factory = SessionFactory::new(args.target.start(false).await?, args.target.timeout);
    let capture_result = snapshots.capture(&factory, &selection, &options).await;
    factory.connector.stop().await;
    capture_result?;
    let transport = factory.connector.transport();
    let mut report = factory
        .recorder
        .build_report(&factory.connector.target().to_string());
    report = Report {
        messages: snapshots.message_count,
        notes: build_tool_notes(&factory),
        ..report
    };
    if args.update {
        args.output.print_message(join_display(
            snapshots.compare().iter().map(TerminalComparison),
            "",
        ))?;
        report.notes.push(format!(
            "Updated {} in {}.",
            format_count(snapshots.update()?, "file"),
            args.dir.display()
        ));
    } else if let Err(error) = snapshots.write_pending() {
        report.notes.push(format!("{error:#}"));
    }
    let missing = snapshots
        .find_missing()
        .map(|(revision, section)| CheckResult {
            cause: MISSING_SNAPSHOT_CAUSE.to_owned(),
            ..CheckResult::new(
                format!("snapshot/{}", section.name()),
                revision,
                transport,
                Status::Fail,
                "the snapshot is missing; --update writes it",
            )
        });
    report.results.extend(missing);
    let comparisons = snapshots.compare();
    if !report.results.is_empty()
        || comparisons
            .iter()
            .any(|comparison| !comparison.changes.is_empty())
    {
        report.notes.push(get_acceptance_hint(&args.dir).to_owned());
    }
    args.comparison
        .finish("snapshot", &comparisons, transport, report, &args.output)
}

/// `cargo insta review` finds pending snapshots only inside a Cargo project.
fn get_acceptance_hint(snapshot_directory: &Path) -> &'static str {
    let is_in_cargo_project = snapshot_directory
        .canonicalize()
        .or_else(|_| std::path::absolute(snapshot_directory))
        .is_ok_and(|path| {
            path.ancestors()
                .any(|directory| directory.join("Cargo.toml").is_file())
        });
    match is_in_cargo_project {
        true => "If the changes are intended, --update or `cargo insta review` accepts them.",
        false => "If the changes are intended, --update accepts them.",
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn hint_suggests_cargo_insta_only_inside_a_cargo_project() {
        let root = tempfile::tempdir().unwrap();
        for directory in ["project/tests/snapshots", "other"] {
            fs::create_dir_all(root.path().join(directory)).unwrap();
        }
        fs::write(root.path().join("project/Cargo.toml"), "").unwrap();
        for (directory, expected) in [
            ("project/tests/snapshots", true),
            ("project/missing", true),
            ("other", false),
            ("project/../other", false),
        ] {
            let hint = get_acceptance_hint(&root.path().join(directory));
            assert_eq!(hint.contains("cargo insta review"), expected, "{directory}");
            assert!(hint.contains("--update"));
        }
    }
}
