//! `mcp-proctor server`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;

use super::output::{OutputArgs, SelectArgs};
use super::target::TargetArgs;
use crate::engine::Recorder;
use crate::engine::session::SessionFactory;
use crate::files;
use crate::report::progress::create_progress_sink;
use crate::run::server::{self, Options};
use crate::transcript::file;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub(super) struct Args {
    /// Also write everything that was exchanged, for `judge`
    #[arg(long, value_name = "FILE")]
    pub transcript: Option<PathBuf>,
    #[command(flatten)]
    pub target: TargetArgs,
    #[command(flatten)]
    pub select: SelectArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    args.validate_paths([])?;
    let (factory, options) = args.start().await?;
    let report = server::test_server(&factory, &options).await;
    factory.connector.stop().await;
    let report = report?;
    let save_result = args.save_transcript(&factory.recorder, &report.target);
    let code = args.output.finish(report)?;
    save_result.map(|()| code)
}

impl Args {
    /// Validates the paths in the options, together with the command's `inputs`.
    pub(super) fn validate_paths<'a>(
        &'a self,
        inputs: impl IntoIterator<Item = &'a Path>,
    ) -> Result<()> {
        let inputs = inputs.into_iter().chain(self.target.config.as_deref());
        self.output
            .validate_paths_with(inputs, self.transcript.as_deref())
    }

    /// Connects to the server.
    pub(super) async fn start(&self) -> Result<(SessionFactory, Options)> {
        let mut options = Options {
            selection: self.select.to_selection()?,
            jobs: self.target.jobs,
            auth_state: Default::default(),
            events: create_progress_sink(),
        };
        let (connector, auth_state) = self.target.connect(false).await?;
        options.auth_state = auth_state;
        let factory = SessionFactory::new(connector, self.target.timeout);
        self.begin_transcript(&factory.recorder)?;
        Ok((factory, options))
    }

    /// Makes `recorder` keep its events, if `--transcript` was given.
    pub(super) fn begin_transcript(&self, recorder: &Recorder) -> Result<()> {
        if self.transcript.is_some() {
            recorder.spool_transcript()?;
        }
        Ok(())
    }

    /// Writes `--transcript`, if it was given. `target` is already redacted.
    pub(super) fn save_transcript(&self, recorder: &Recorder, target: &str) -> Result<()> {
        let Some(path) = &self.transcript else {
            return Ok(());
        };
        let (redactor, mut event_count) = (recorder.clone_redactor(), 0);
        recorder.for_each_event(|event| {
            redactor.discover(event);
            event_count += 1;
        })?;
        files::write_with(path, |output| {
            let mut writer = file::Writer::new(output, target, Some(event_count))?;
            let mut outcome = Ok(());
            recorder.for_each_event(|event| {
                if outcome.is_ok() {
                    outcome = writer.write(&redactor.redact_event(event));
                }
            })?;
            outcome
        })
    }
}
