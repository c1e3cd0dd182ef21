//! `mcp-proctor replay`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};

use super::client::{ClientArgs, ClientTransport, DEFAULT_TIMEOUTS, wait_for_user};
use super::target::DemoTransport;
use crate::engine::Recorder;
use crate::engine::selection::Selection;
use crate::model::Report;
use crate::protocol::Transport;
use crate::report::diff::TerminalMismatch;
use crate::report::progress::create_progress_sink;
use crate::run::client;
use crate::run::replay::{ReplayResult, VectorLibrary, replay_to_client, replay_vectors};
use crate::util::text::{format_count, join_display};
use crate::vector::client::ClientVector;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Vector files, or directories of them
    #[arg(required = true, value_name = "FILE_OR_DIR")]
    paths: Vec<PathBuf>,
    /// Accept the responses that differ, and write them to the files
    #[arg(long)]
    update: bool,
    /// The command is a client: mock the server that the vectors describe
    #[arg(long, conflicts_with_all = ["update", "url", "config", "demo"])]
    client: bool,
    /// With --client, launch nothing: serve the first vector here until Enter or Ctrl-C
    #[arg(
        long,
        value_name = "ADDR",
        requires = "client",
        conflicts_with = "command"
    )]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    server: super::server::Args,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let output = &args.server.output;
    let mut library = VectorLibrary::load(&args.paths)?;
    args.server.validate_paths(library.paths())?;
    let selection = args.server.select.to_selection()?;
    if args.client || !library.client_vectors.is_empty() {
        let (report, recorder) = run_client_replay(&args, &library, selection).await?;
        args.server.save_transcript(&recorder, &report.target)?;
        return output.finish(clear_provenance(report));
    }
    ensure!(
        !args.update || (!selection.all_revisions && selection.revisions.len() < 2),
        "--update requires a single revision"
    );
    let (factory, options) = args.server.start().await?;
    let replay_result = replay_vectors(&factory, &options, &library).await;
    factory.connector.stop().await;
    let ReplayResult {
        mut report,
        mismatches,
        has_executed_steps,
    } = replay_result?;
    output.print_message(join_display(mismatches.iter().map(TerminalMismatch), ""))?;
    if args.update {
        let changed = library.accept_mismatches(&mismatches)?;
        report.results.retain(|result| {
            !mismatches
                .iter()
                .any(|mismatch| mismatch.is_cause_of(result))
        });
        let files = join_display(changed.iter().map(|path| path.display()), ", ");
        report.notes.extend((!changed.is_empty()).then(|| {
            format!(
                "Accepted {} into {files}.",
                format_count(mismatches.len(), "new response")
            )
        }));
    } else if !mismatches.is_empty() {
        report
            .notes
            .push("If the new responses are correct, --update accepts them.".to_owned());
    }
    args.server
        .save_transcript(&factory.recorder, &report.target)?;
    let problem = (!has_executed_steps && report.shard.is_none())
        .then(|| "no step could be executed".to_owned());
    output.finish_with_problems(clear_provenance(report), problem.as_slice())
}

/// A user's vector counts under every profile, even if a later built-in vector has the same name.
fn clear_provenance(mut report: Report) -> Report {
    for result in &mut report.results {
        result.provoked_since = None;
    }
    report
}

async fn run_client_replay(
    args: &Args,
    library: &VectorLibrary,
    selection: Selection,
) -> Result<(Report, Recorder)> {
    let (target, client_vectors) = (&args.server.target, &library.client_vectors);
    ensure!(
        client_vectors.is_empty() || library.vectors().next().is_none(),
        "some of the files are for clients and some for servers: replay them separately"
    );
    ensure!(
        !args.update,
        "--update does not apply to vectors for clients"
    );
    let transport = match (
        target.transport,
        client_vectors
            .first()
            .map(|vector| vector.transports.as_slice()),
    ) {
        (Some(DemoTransport::Stdio), _) | (None, Some([Transport::Stdio])) => {
            ClientTransport::Stdio
        }
        (None, Some([Transport::Sse])) => ClientTransport::Sse,
        _ => ClientTransport::Http,
    };
    let timeout = Some(target.timeout).filter(|timeout| *timeout != DEFAULT_TIMEOUTS.idle);
    let client_args = ClientArgs {
        command: target.command.clone(),
        transport,
        env: target.env.clone(),
        timeout,
        jobs: target.jobs,
    };
    if let Some(bind_address) = args.listen {
        let first = library
            .vectors()
            .next()
            .map(ClientVector::from_recording)
            .or_else(|| client_vectors.first().cloned());
        let (first, transport) = (
            first.context("there is no vector to serve")?,
            client_args.transport(),
        );
        let done = async |address: &str| wait_for_user(address, transport).await;
        let recorder = Recorder::new([]);
        args.server.begin_transcript(&recorder)?;
        let report = client::serve_manual_client(
            &recorder,
            Some(&first),
            bind_address,
            transport,
            &selection,
            done,
        );
        return Ok((report.await?, recorder.clone()));
    }
    let runner = client_args.build_runner()?;
    args.server.begin_transcript(&runner.recorder)?;
    let report = if client_vectors.is_empty() {
        replay_to_client(&runner, &selection, library.vectors()).await?
    } else {
        let options = client::Options {
            selection,
            events: create_progress_sink(),
            ..Default::default()
        };
        client::test_client(&runner, &options, client_vectors).await?
    };
    Ok((report, runner.recorder))
}
