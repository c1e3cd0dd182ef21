//! `mcp-proctor client`.

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::io::AsyncReadExt;
use wildmatch::WildMatch;

use super::output::{OutputArgs, SelectArgs};
use super::target::{parse_duration, parse_env_options};
use crate::engine::Recorder;
use crate::model::Report;
use crate::protocol::Transport;
use crate::report::progress::create_progress_sink;
use crate::run::client::{self, ClientRunner, Options, Timeouts};
use crate::transport::Launch;
use crate::transport::process::{handle_interrupts, wait_for_interrupt};
use crate::vector;

pub(super) const DEFAULT_TIMEOUTS: Timeouts = Timeouts {
    startup: Duration::from_secs(30),
    idle: Duration::from_secs(10),
};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Args {
    #[command(flatten)]
    pub client: ClientArgs,

    /// Launch nothing: serve here, such as on 127.0.0.1:3000, until Enter or Ctrl-C
    #[arg(long, value_name = "ADDR", conflicts_with_all = ["command", "vector"])]
    pub listen: Option<SocketAddr>,

    /// Launch only the vectors with these names, and the baseline vector (repeatable)
    #[arg(long, value_name = "GLOB")]
    pub vector: Vec<String>,

    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

/// The options that name a client, the same for every command.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Client")]
pub(super) struct ClientArgs {
    /// The client's command. The server's URL, or on stdio its command, is appended
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<String>,

    /// How the client reaches the server
    #[arg(long, value_enum, default_value = "http")]
    pub transport: ClientTransport,

    /// Give the command a variable, besides the environment that it inherits (repeatable)
    #[arg(long, value_name = "NAME[=VALUE]")]
    pub env: Vec<String>,

    /// The client's inactivity timeout [default: 10s, and 30s until it connects]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    pub timeout: Option<Duration>,

    /// How many clients to run at once
    #[arg(long, value_name = "N", value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(1..=1024))]
    pub jobs: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum ClientTransport {
    /// Streamable HTTP
    Http,
    Stdio,
    /// The HTTP+SSE transport of 2024-11-05
    Sse,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let (report, _) = run_tests(&args, false).await?;
    args.output.finish(report)
}

/// Returns the report and its recorder, which retains a transcript if `keep_transcript` is set.
pub(super) async fn run_tests(args: &Args, keep_transcript: bool) -> Result<(Report, Recorder)> {
    let options = Options {
        selection: args.select.to_selection()?,
        names: args
            .vector
            .iter()
            .map(|name| WildMatch::new(name))
            .collect(),
        with_oauth: true,
        events: create_progress_sink(),
    };
    args.output.validate_paths()?;
    let configure_recorder = |recorder: Recorder| {
        if keep_transcript {
            recorder.with_transcript()
        } else {
            recorder
        }
    };
    if let Some(bind_address) = args.listen {
        let (recorder, transport) = (
            configure_recorder(Recorder::new([])),
            args.client.transport(),
        );
        let report = client::serve_manual_client(
            &recorder,
            None,
            bind_address,
            transport,
            &options.selection,
            async |address| wait_for_user(address, transport).await,
        )
        .await?;
        return Ok((report, recorder));
    }
    let runner = args.client.build_runner()?;
    let recorder = configure_recorder(runner.recorder.clone());
    Ok((
        client::test_client(&runner, &options, vector::client::built_in()).await?,
        recorder,
    ))
}

impl ClientArgs {
    pub(super) fn build_runner(&self) -> Result<ClientRunner> {
        let launch = Launch::from_command(&self.build_command_line())
            .context("name a client: `-- COMMAND`")?;
        let launch = Launch {
            env: parse_env_options(&self.env)?,
            inherit_env: true,
            ..launch
        };
        let timeouts = self.timeout.map_or(DEFAULT_TIMEOUTS, |duration| Timeouts {
            startup: duration,
            idle: duration,
        });
        Ok(ClientRunner::new(
            launch,
            self.transport(),
            timeouts,
            self.jobs,
        ))
    }

    pub(super) fn transport(&self) -> Transport {
        match self.transport {
            ClientTransport::Http => Transport::Http,
            ClientTransport::Stdio => Transport::Stdio,
            ClientTransport::Sse => Transport::Sse,
        }
    }

    /// A command line given as a single argument runs through the shell, as in other conformance
    /// runners.
    fn build_command_line(&self) -> Vec<String> {
        match self.command.as_slice() {
            [line] if cfg!(unix) && line.contains(' ') && !Path::new(line).exists() => {
                ["sh", "-c", &format!("{line} \"$@\""), "sh"]
                    .map(String::from)
                    .into()
            }
            arguments => arguments.to_vec(),
        }
    }
}

pub(super) async fn wait_for_user(address: &str, transport: Transport) {
    handle_interrupts();
    let instruction = if transport == Transport::Stdio {
        "Give the client this command"
    } else {
        "Connect the client to"
    };
    anstream::eprintln!(
        "{instruction}: {address}\nHave it call each tool, then press Enter or Ctrl-C for the report."
    );
    let mut key = [0];
    let mut stdin = tokio::io::stdin();
    tokio::select! {
        () = wait_for_interrupt() => {}
        // EOF on stdin does not count as a key press.
        Ok(1) = stdin.read(&mut key) => {}
    }
}
