//! `mcp-proctor run`: runs each target of a project file as a separate command.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{ArgMatches, CommandFactory, FromArgMatches};

use super::ERROR_EXIT_CODE;
use super::output::{REPORT_OPTIONS, SelectArgs};
use crate::report::terminal::{BOLD, print};
use crate::run::project::{Project, Target};
use crate::util::text::{escape_control_characters, join_display};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The targets to test [default: all]
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The project file. Commands run in its directory
    #[arg(long, value_name = "FILE", default_value = "mcp-proctor.toml")]
    file: PathBuf,
    /// Options for every target, which override those in the file
    #[arg(last = true, value_name = "OPTION")]
    overrides: Vec<String>,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let project = Project::read(&args.file)?;
    let commands =
        build_commands(&project, &args).with_context(|| format!("in {}", args.file.display()))?;
    let file = std::path::absolute(&args.file)?;
    let directory = file
        .parent()
        .context("the project file has no parent directory")?;
    let mut exit_codes = Vec::new();
    for (name, arguments) in &commands {
        if commands.len() > 1 {
            let separator = if exit_codes.is_empty() { "" } else { "\n" };
            print(format_args!(
                "{separator}{BOLD}== {}{BOLD:#}\n",
                escape_control_characters(name)
            ))?;
        }
        exit_codes.push(run_target(arguments, directory).await?);
    }
    // As within one run, a failure takes precedence over an incomplete run.
    let worst = [1, ERROR_EXIT_CODE]
        .into_iter()
        .find(|code| exit_codes.contains(code));
    Ok(worst.unwrap_or(0).into())
}

/// Returns the arguments of every selected target, validated before any of them runs.
fn build_commands<'a>(project: &'a Project, args: &Args) -> Result<Vec<(&'a str, Vec<String>)>> {
    ensure!(
        !project.targets.is_empty(),
        "there is no [targets.NAME] table"
    );
    if let Some(name) = args
        .names
        .iter()
        .find(|name| !project.targets.contains_key(*name))
    {
        bail!(
            "there is no target {name:?}, only {}",
            join_display(project.targets.keys(), ", ")
        );
    }
    for option in project.options.keys() {
        let is_accepted = project
            .targets
            .values()
            .any(|target| accepts_option(target, option));
        ensure!(
            is_accepted,
            "no target takes the option {option:?} of [options]"
        );
    }
    let mut commands = Vec::new();
    for (name, target) in &project.targets {
        if args.names.is_empty() || args.names.contains(name) {
            let arguments = project.build_arguments(name, target, &args.overrides, |key| {
                accepts_option(target, key)
            });
            commands.push((
                name.as_str(),
                arguments.with_context(|| format!("target {name:?}"))?,
            ));
        }
    }
    validate_commands(&commands)?;
    Ok(commands)
}

fn accepts_option(target: &Target, option: &str) -> bool {
    let root = super::Command::command();
    let mut names = target.run.split_whitespace();
    let command = names.try_fold(&root, |command, name| command.find_subcommand(name));
    // The argument parser reports an unknown command.
    command.is_none_or(|command| {
        command
            .get_arguments()
            .any(|known| known.get_long() == Some(option))
    })
}

/// Rejects invalid command lines, and two targets that write the same file.
fn validate_commands(commands: &[(&str, Vec<String>)]) -> Result<()> {
    let mut writers = BTreeMap::new();
    for (name, arguments) in commands {
        let matches = parse_arguments(arguments).with_context(|| format!("target {name:?}"))?;
        let updates = matches.try_get_one("update_baseline").ok().flatten() == Some(&true);
        for option in REPORT_OPTIONS
            .into_iter()
            .chain(updates.then_some("baseline"))
        {
            if let Ok(Some(path)) = matches.try_get_one::<PathBuf>(option)
                && let Some(other) = writers.insert(path.clone(), name)
                && other != name
            {
                let path = path.display();
                bail!("targets {other:?} and {name:?} both write {path}; put {{name}} in the path");
            }
        }
    }
    Ok(())
}

/// Returns the matches of the innermost subcommand.
fn parse_arguments(arguments: &[String]) -> Result<ArgMatches> {
    let parser = super::Command::command().no_binary_name(true);
    let mut matches = parser
        .try_get_matches_from(arguments)
        .map_err(|error| anyhow!(summarize_parse_error(&error)))?;
    ensure!(matches.subcommand_name() != Some("run"), "it runs `run`");
    while let Some((_, inner)) = matches.remove_subcommand() {
        matches = inner;
    }
    if matches.ids().any(|id| id == "SelectArgs") {
        SelectArgs::from_arg_matches(&matches)?.to_selection()?;
    }
    Ok(matches)
}

/// Returns the parser's error message without the usage text and command-line tips.
fn summarize_parse_error(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines().map(str::trim);
    let lines =
        lines.take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    join_display(
        lines.filter(|line| !line.is_empty() && !line.starts_with("tip: to pass")),
        "; ",
    )
}

async fn run_target(arguments: &[String], directory: &Path) -> Result<u8> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    let status = command
        .args(arguments)
        .current_dir(directory)
        .status()
        .await?;
    match status.code().map(u8::try_from) {
        Some(Ok(code @ 0..=ERROR_EXIT_CODE)) => Ok(code),
        _ => bail!("the run was stopped ({status})"),
    }
}
