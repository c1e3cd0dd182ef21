//! `mcp-proctor fuzz`.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};

use super::output::{OutputArgs, SelectArgs};
use super::target::{TargetArgs, parse_duration};
use crate::engine::session::SessionFactory;
use crate::files;
use crate::files::check_writable;
use crate::generate::corpus;
use crate::protocol::{Revision, Role};
use crate::report::progress::create_progress_sink;
use crate::report::terminal;
use crate::run::fuzz::{self, Budget, Options};
use crate::util::text::format_count;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Fuzz a server
    Server(Box<ServerArgs>),
    /// Fuzz a client: each case is one launch, with generated replies
    Client(Box<ClientArgs>),
    /// Write a seed corpus and a dictionary, for libFuzzer, AFL++, Atheris, Jazzer and the like
    Corpus(CorpusArgs),
}

#[derive(Debug, clap::Args)]
struct ServerArgs {
    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Debug, clap::Args)]
#[group(skip)]
struct ClientArgs {
    #[command(flatten)]
    search: SearchArgs,
    #[command(flatten)]
    client: super::client::ClientArgs,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Debug, clap::Args)]
struct CorpusArgs {
    /// Write corpus/ and mcp.dict in this directory
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Whose parser the messages are for
    #[arg(long = "for", value_name = "ROLE", default_value = "server", value_parser = ["server", "client"])]
    receiver: String,
    /// Only messages of this revision (repeatable) [default: of all]
    #[arg(long, value_name = "DATE", value_delimiter = ',')]
    revision: Vec<Revision>,
    /// How many random messages to add to the minimal ones of each method
    #[arg(long, value_name = "N", default_value_t = 500)]
    cases: u64,
    /// The random seed
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

/// The options of the search, in either role.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Search")]
pub(super) struct SearchArgs {
    /// The random seed [default: a random one, printed in the summary]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Stop after this many cases; a seed then gives the same messages again
    #[arg(long, value_name = "N", conflicts_with = "duration", value_parser = clap::value_parser!(u64).range(1..))]
    cases: Option<u64>,
    /// Stop after this long
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    duration: Duration,
    /// Save the vector of each finding in this directory
    #[arg(long, value_name = "DIR", default_value = "findings")]
    out: PathBuf,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    match args.command {
        Command::Server(args) => run_server_fuzzer(*args).await,
        Command::Client(args) => run_client_fuzzer(*args).await,
        Command::Corpus(args) => write_corpus(&args),
    }
}

async fn run_server_fuzzer(args: ServerArgs) -> Result<ExitCode> {
    let options = args.search.build_options(&args.select)?;
    args.output.validate_paths()?;
    let factory = SessionFactory::new(args.target.start(true).await?, args.target.timeout);
    let report = fuzz::server::fuzz_server(&factory, &options).await;
    factory.connector.stop().await;
    args.output.finish(report?)
}

async fn run_client_fuzzer(args: ClientArgs) -> Result<ExitCode> {
    let options = args.search.build_options(&args.select)?;
    args.output.validate_paths()?;
    let report = fuzz::client::fuzz_client(&args.client.build_runner()?, &options).await?;
    args.output.finish(report)
}

fn write_corpus(args: &CorpusArgs) -> Result<ExitCode> {
    let sender = if args.receiver == "server" {
        Role::Client
    } else {
        Role::Server
    };
    let revisions = if args.revision.is_empty() {
        &Revision::ALL[..]
    } else {
        &args.revision
    };
    let (directory, dictionary) = (args.out.join("corpus"), args.out.join("mcp.dict"));
    let mut message_count = 0;
    for (name, bytes) in corpus::generate_entries(sender, revisions, args.seed, args.cases) {
        files::write(&directory.join(name), &*bytes)?;
        message_count += 1;
    }
    files::write(&dictionary, corpus::build_dictionary(revisions))?;
    let (directory, dictionary) = (directory.display(), dictionary.display());
    terminal::print(format!(
        "Wrote {} to {directory}, and {dictionary}\n",
        format_count(message_count, "message")
    ))?;
    Ok(ExitCode::SUCCESS)
}

impl SearchArgs {
    pub(super) fn build_options(&self, select: &SelectArgs) -> Result<Options> {
        let selection = select.to_selection()?;
        ensure!(
            selection.shard.is_none() || self.seed.is_some(),
            "--shard needs --seed, so that the shards divide the same cases"
        );
        check_writable(&self.out.join("finding.json"))?;
        Ok(Options {
            seed: self
                .seed
                .unwrap_or_else(|| RandomState::new().hash_one(()) % 1_000_000),
            budget: self
                .cases
                .map_or(Budget::Time(self.duration), Budget::Cases),
            output_directory: self.out.clone(),
            selection,
            events: create_progress_sink(),
        })
    }
}
