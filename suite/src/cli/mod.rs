//! The command line.

mod certify;
mod client;
mod comparison;
mod completions;
mod coverage;
mod diff;
mod explain;
mod fuzz;
mod judge;
mod list;
mod login;
mod merge;
mod output;
mod project;
mod record;
mod reference;
mod reference_client;
mod reference_server;
mod replay;
mod server;
mod snapshot;
pub mod target;
mod verify;

use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::report::terminal::print_to;
use crate::transport::process::{Supervisor, wait_for_process_tasks};
use crate::util::text::{escape_control_characters, join_display};

/// Conformance suite and fuzzing harness for the Model Context Protocol.
///
/// Exits with 0 when nothing failed, 1 on findings, and 2 when it could not run or finish.
#[derive(Debug, Parser)]
#[command(name = "mcp-proctor", version)]
enum Command {
    /// Test a server
    Server(server::Args),
    /// Test a client
    Client(client::Args),
    /// Test the targets of a project file, mcp-proctor.toml
    Run(project::Args),
    /// Send generated messages, and save the smallest exchange for each finding
    Fuzz(fuzz::Args),
    /// Proxy a host's traffic to its server, and save it as a vector
    Record(record::Args),
    /// Judge transcripts, JSON Lines logs or HAR files, offline
    Judge(judge::Args),
    /// Run your own or recorded vectors
    Replay(replay::Args),
    /// Compare a server's public interface with stored snapshots
    Snapshot(snapshot::Args),
    /// Send the same traffic to two servers, or to one in two eras, and list the differences
    Diff(diff::Args),
    /// Test a target and write a certificate that others can verify
    Certify(certify::Args),
    /// Re-judge a certificate's evidence, and check its digests and signature
    Verify(verify::Args),
    /// Merge JSON reports into one
    Merge(merge::Args),
    /// List the checks
    List(list::Args),
    /// Show what a check requires, and its source in the specification
    Explain(explain::Args),
    /// Show which requirements of the specification are checked
    Coverage(coverage::Args),
    /// Run the reference server or client
    Reference(reference::Args),
    /// Print shell completions
    Completions(completions::Args),
}

const ERROR_EXIT_CODE: u8 = 2;

/// Logs to stderr at the levels that `RUST_LOG` gives, such as `mcp_proctor=debug`.
fn start_logging() -> anyhow::Result<()> {
    let Ok(directives) = std::env::var("RUST_LOG") else {
        return Ok(());
    };
    // A value in another program's syntax is meant for the target.
    let targets: Targets = directives.parse().unwrap_or_default();
    let output = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let subscriber = tracing_subscriber::registry().with(output).with(targets);
    Ok(subscriber.try_init()?)
}

pub fn main() -> ExitCode {
    execute(Command::parse()).unwrap_or_else(|error| {
        // The message may quote a target or a file.
        let message = join_display(
            format!("{error:#}").lines().map(escape_control_characters),
            "\n",
        );
        // If stderr is unwritable too, only the exit code reports the error.
        print_to(anstream::stderr(), format_args!("error: {message}\n")).ok();
        ExitCode::from(ERROR_EXIT_CODE)
    })
}

fn execute(command: Command) -> anyhow::Result<ExitCode> {
    start_logging()?;
    let _supervisor = Supervisor::start(ERROR_EXIT_CODE)?;
    // One thread leaves the other cores to the target.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(async {
        let outcome = tokio::select! {
            outcome = dispatch(command) => outcome,
            () = Supervisor::wait_for_unhandled_signal() => Err(anyhow::anyhow!("interrupted")),
        };
        wait_for_process_tasks().await;
        outcome
    });
    // A read of stdin cannot be cancelled, and must not delay the exit.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Server(args) => server::run(args).await,
        Command::Client(args) => client::run(args).await,
        Command::Run(args) => project::run(args).await,
        Command::Fuzz(args) => fuzz::run(args).await,
        Command::Record(args) => record::run(args).await,
        Command::Judge(args) => judge::run(args).await,
        Command::Replay(args) => replay::run(args).await,
        Command::Snapshot(args) => snapshot::run(args).await,
        Command::Diff(args) => diff::run(args).await,
        Command::Certify(args) => certify::run(args).await,
        Command::Verify(args) => verify::run(args).await,
        Command::Merge(args) => merge::run(args).await,
        Command::List(args) => list::run(args).await,
        Command::Explain(args) => explain::run(args).await,
        Command::Coverage(args) => coverage::run(args).await,
        Command::Reference(args) => reference::run(args).await,
        Command::Completions(args) => completions::run(args).await,
    }
}
