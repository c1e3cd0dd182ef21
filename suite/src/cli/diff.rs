//! `mcp-proctor diff`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::comparison::ComparisonArgs;
use super::output::OutputArgs;
use super::target::{TargetArgs, parse_url};
use crate::engine::session::SessionFactory;
use crate::model::Report;
use crate::protocol::Revision;
use crate::run::diff;
use crate::run::server::build_tool_notes;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The second server: a URL, or a command in quotes [default: the target, in its other era]
    #[arg(long, value_name = "URL|COMMAND")]
    against: Option<String>,
    /// Send a header to the second server, which gets none of --header (repeatable)
    #[arg(long, value_name = "NAME: VALUE", requires = "against")]
    against_header: Vec<String>,
    /// The revision for both sides, or one for each [default: the newest that they share in each era]
    #[arg(long, value_name = "DATE[,DATE]", value_delimiter = ',')]
    revision: Vec<Revision>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    comparison: ComparisonArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let options = args.comparison.build_options(&args.target, &args.output)?;
    let revision_pair = match (args.revision.as_slice(), &args.against) {
        ([], _) => None,
        (&[both], Some(_)) => Some((both, both)),
        (&[first, second], _) => Some((first, second)),
        _ => bail!("--revision takes two dates here, or one with --against"),
    };
    let second = args.build_second_target()?;
    let first = SessionFactory::new(args.target.start(false).await?, args.target.timeout);
    let second = match second {
        Some(second) => Some(SessionFactory::new(
            second.start(false).await?,
            second.timeout,
        )),
        None => None,
    };
    let comparisons = diff::diff_servers(&first, second.as_ref(), revision_pair, &options).await;
    let mut names = Vec::new();
    for factory in std::iter::once(&first).chain(&second) {
        factory.connector.stop().await;
        names.push(
            factory
                .recorder
                .redact(&factory.connector.target().to_string()),
        );
    }
    let (comparisons, messages) = comparisons?;
    let report = Report {
        messages,
        notes: build_tool_notes(&first),
        ..first.recorder.build_report(&names.join(" against "))
    };
    args.comparison.finish(
        "diff",
        &comparisons,
        first.connector.transport(),
        report,
        &args.output,
    )
}

impl Args {
    fn build_second_target(&self) -> Result<Option<TargetArgs>> {
        let Some(against) = &self.against else {
            return Ok(None);
        };
        let url = parse_url(against).ok();
        let command = match url {
            Some(_) => Vec::new(),
            None => shlex::split(against)
                .filter(|arguments| !arguments.is_empty())
                .context("--against takes a URL, or a command as a shell would read it")?,
        };
        let header = self.against_header.clone();
        Ok(Some(TargetArgs {
            url,
            command,
            header,
            // The first server's credentials must not be sent to the second.
            login: Default::default(),
            config: None,
            name: None,
            demo: false,
            transport: None,
            ..self.target.clone()
        }))
    }
}
