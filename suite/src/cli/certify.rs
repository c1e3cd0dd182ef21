//! `mcp-proctor certify`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::output::{OutputArgs, SelectArgs};
use super::{client, server};
use crate::files;
use crate::files::versioned;
use crate::model::Report;
use crate::report::Verdict;
use crate::report::certificate::{Certificate, Evidence, badge, signature};
use crate::report::profile::Profile;
use crate::run;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Write the certificate here (required)
    #[arg(long = "output", short = 'o', value_name = "FILE", global = true)]
    certificate: Option<PathBuf>,
    /// Write the SVG badge here [default: beside the certificate]
    #[arg(long, value_name = "FILE", global = true)]
    badge: Option<PathBuf>,
    /// Sign with this minisign secret key. Its password is asked for, or MCP_PROCTOR_KEY_PASSWORD
    #[arg(long, value_name = "FILE", global = true)]
    sign: Option<PathBuf>,
    #[command(subcommand)]
    subject: Subject,
}

#[derive(Debug, clap::Subcommand)]
enum Subject {
    /// Certify a server
    Server(Box<server::Args>),
    /// Certify a client
    Client(Box<client::Args>),
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let path = args
        .certificate
        .context("specify the certificate path with -o FILE")?;
    ensure!(
        !files::is_stdout(&path),
        "a certificate must be written to a file, not to stdout"
    );
    let badge_path = args.badge.unwrap_or_else(|| path.with_extension("svg"));
    let (select, output) = args.subject.options();
    let output = build_fixed_scoring(select, output)?;
    let (input_path, transcript) = match &args.subject {
        Subject::Server(server) => (
            server.target.config.as_deref(),
            server.transcript.as_deref(),
        ),
        Subject::Client(_) => (None, None),
    };
    output.validate_paths_with(
        input_path.into_iter().chain(args.sign.as_deref()),
        transcript.into_iter().chain([&*path, &*badge_path]),
    )?;
    let key = args
        .sign
        .as_deref()
        .map(signature::load_secret_key)
        .transpose()?;

    let (report, evidence) = args.subject.run_tests().await?;
    let profile = output.profile.unwrap_or_else(Profile::newest);
    let mut certificate = Certificate::issue(evidence, profile)?;
    if let Some(key) = key {
        certificate.sign(&key)?;
    }
    let statement = certificate.statement()?;
    let scored = output.score(report)?;
    let verdict = Verdict::from(statement.assessment.verdict);
    output.publish(&scored)?;
    ensure!(
        (verdict == Verdict::Failed) == (scored.verdict == Verdict::Failed),
        "no certificate was written: once its secrets are redacted, the evidence gives another verdict"
    );
    ensure!(
        verdict != Verdict::Passed || scored.verdict == Verdict::Passed,
        "no certificate was written: the run is incomplete"
    );
    files::write(&path, versioned::to_json(&certificate)?)?;
    files::write(&badge_path, badge::render(&statement.assessment))?;

    let (path, badge_path) = (path.display(), badge_path.display());
    output.print_message(format_args!("\n{statement}Wrote {path} and {badge_path}\n"))?;
    Ok(verdict.exit_code().into())
}

/// Rejects the options that change scoring, so that certificates of one profile are comparable.
fn build_fixed_scoring(select: &SelectArgs, output: &OutputArgs) -> Result<OutputArgs> {
    let selection = select.to_selection()?;
    ensure!(
        !selection.has_check_filter() && selection.shard.is_none(),
        "a certificate needs every check: leave out --only, --skip and --shard"
    );
    ensure!(
        output.baseline.is_none() && !output.strict,
        "a certificate is scored by its profile alone: leave out --baseline and --strict"
    );
    let mut output = output.clone();
    output.profile.get_or_insert_with(Profile::newest);
    Ok(output)
}

impl Subject {
    fn options(&self) -> (&SelectArgs, &OutputArgs) {
        match self {
            Self::Server(args) => (&args.select, &args.output),
            Self::Client(args) => (&args.select, &args.output),
        }
    }

    async fn run_tests(&self) -> Result<(Report, Evidence)> {
        match self {
            Self::Server(args) => {
                let (factory, options) = args.start().await?;
                factory.recorder.spool_transcript()?;
                let report = run::server::test_server(&factory, &options).await;
                factory.connector.stop().await;
                let report = report?;
                args.save_transcript(&factory.recorder, &report.target)?;
                let launch = factory.connector.target().launch();
                let directory = launch.and_then(|launch| launch.cwd.as_deref());
                let evidence = Evidence::collect(&report, &factory.recorder, directory)?;
                Ok((report, evidence))
            }
            Self::Client(args) => {
                ensure!(
                    args.vector.is_empty() && args.listen.is_none(),
                    "a certificate needs every vector: leave out --vector and --listen"
                );
                let (report, recorder) = client::run_tests(args, true).await?;
                let evidence = Evidence::collect(&report, &recorder, None)?;
                Ok((report, evidence))
            }
        }
    }
}
