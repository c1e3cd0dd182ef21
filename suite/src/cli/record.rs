//! `mcp-proctor record`.

use std::fs::File;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow, ensure};
use url::Url;

use super::output::OutputArgs;
use super::target::TargetArgs;
use crate::engine::Recorder;
use crate::files;
use crate::protocol::http::Headers;
use crate::report::terminal;
use crate::run::record::{
    Destination, RecordingSummary, Tap, create_numbered_file, proxy_http, proxy_stdio,
};
use crate::transcript::file;
use crate::transport::process::handle_interrupts;
use crate::transport::{Target, ToolCallFilter, inherited_secrets, listen, read_variables};
use crate::util::text::{escape_control_characters, format_count};

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The vector file to write, or a directory that gets a new file each time
    #[arg(short, long = "output", visible_alias = "out", value_name = "FILE")]
    out: PathBuf,
    /// Overwrite existing files
    #[arg(long)]
    force: bool,
    /// Also write everything that was exchanged, for `judge`
    #[arg(long, value_name = "FILE")]
    transcript: Option<PathBuf>,
    /// With an HTTP server, the loopback address or port that the host connects to [default: a free port]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    output: OutputArgs,
}

pub(super) async fn run(mut args: Args) -> Result<ExitCode> {
    let mut target = args.target.resolve()?;
    if let Target::Stdio(launch) = &mut target {
        ensure!(args.listen.is_none(), "--listen needs an HTTP target");
        args.output.reserve_stdout()?;
        // The host has already set the server's environment on this process, so it is inherited.
        launch.inherit_env = true;
    }
    let destination = args.resolve_destination()?;
    // A host passes the `env` of its configuration to this process, regardless of the transport.
    let inherited = inherited_secrets(&args.target.command.join(" "));
    let recorder = Recorder::new(target.secrets().into_iter().chain(inherited));
    let given = target
        .launch()
        .into_iter()
        .flat_map(|launch| launch.env.clone());
    recorder.name_variables(given.chain(read_variables()));
    let name = recorder.redact(&target.to_string());
    let transcript_path = args.create_transcript_file()?;
    let transcript = transcript_path
        .as_deref()
        .map(|path| create_transcript_writer(path, &name))
        .transpose()?;
    let tap = Tap::new(recorder, destination, transcript);
    handle_interrupts();
    match &target {
        Target::Stdio(launch) => proxy_stdio(launch, &tap).await?,
        Target::Http { url, headers, .. } => args.run_http_proxy(url, headers, &tap).await?,
    }
    finish_recording(&tap, &name, transcript_path.as_deref(), &args.output)
}

fn finish_recording(
    tap: &Tap,
    name: &str,
    transcript_path: Option<&Path>,
    output: &OutputArgs,
) -> Result<ExitCode> {
    let saved = tap.finish();
    let mut report = tap.recorder.build_report(name);
    let outcome = match saved {
        Ok(Some(RecordingSummary {
            path,
            step_count: steps,
        })) => Ok(format!(
            "recorded {} in {}",
            format_count(steps, "step"),
            path.display()
        )),
        Ok(None) if report.messages == 0 => {
            Err("the host sent nothing, so no file was written".to_owned())
        }
        Ok(None) => {
            Ok("no request was answered after the handshake, so no file was written".to_owned())
        }
        Err(error) => Err(format!("{error:#}")),
    };
    report.notes.extend(outcome.clone().ok());
    (report.notes)
        .extend(transcript_path.map(|path| format!("the transcript is {}", path.display())));
    let failures = tap.list_handshake_failures().into_iter();
    let failures =
        failures.map(|failure| escape_control_characters(&tap.recorder.redact(&failure)));
    let problems: Vec<_> = outcome.err().into_iter().chain(failures).collect();
    output.finish_with_problems(report, &problems)
}

impl Args {
    /// Validates the output paths, and returns the destination of the vectors.
    fn resolve_destination(&self) -> Result<Destination> {
        let is_directory = files::is_directory_path(&self.out);
        let file = (!is_directory).then_some(self.out.as_path());
        let outputs = file.into_iter().chain(self.transcript.as_deref());
        outputs
            .clone()
            .try_for_each(|path| validate_output_file(path, self.force || is_directory))?;
        self.output
            .validate_paths_with(self.target.config.as_deref(), outputs)?;
        if is_directory {
            let first_path = self.out.join("recording.json");
            files::check_writable(&first_path)?;
            return Ok(Destination::New(first_path));
        }
        Ok(match self.force {
            true => Destination::Overwrite(self.out.clone()),
            false => Destination::New(self.out.clone()),
        })
    }

    /// With an output directory, each start of the host gets a transcript file of its own.
    fn create_transcript_file(&self) -> Result<Option<PathBuf>> {
        let Some(path) = &self.transcript else {
            return Ok(None);
        };
        let created = match self.force {
            true => files::write(path, "").map(|()| path.clone())?,
            false => create_numbered_file(path)
                .with_context(|| format!("cannot write {}", path.display()))?,
        };
        Ok(Some(created))
    }

    async fn run_http_proxy(&self, url: &Url, headers: &Headers, tap: &Tap) -> Result<()> {
        let listener = listen::bind(self.listen.unwrap_or((Ipv4Addr::LOCALHOST, 0).into())).await?;
        let connection = self
            .target
            .connect_with_filter(ToolCallFilter::allow_all())
            .await;
        let (connector, auth_state) = connection
            .map_err(|error| anyhow!("{}", tap.recorder.redact(&format!("{error:#}"))))?;
        auth_state.check_login()?;
        for secret in connector.secrets() {
            tap.recorder.add_secret(&secret);
        }
        let proxy_url =
            tap.recorder
                .redact(&format!("http://{}{}", listener.local_addr()?, url.path()));
        self.output.print_message(format_args!("{proxy_url}\n"))?;
        terminal::print_to(
            anstream::stderr(),
            "Recording: point the host at this URL, and end with Ctrl-C.\n",
        )?;
        let result = proxy_http(listener, &connector, url, headers, tap).await;
        connector.stop().await;
        result
    }
}

fn validate_output_file(path: &Path, may_exist: bool) -> Result<()> {
    let name = path.display();
    ensure!(
        !files::is_stdout(path) && (path.is_file() || !path.exists()),
        "{name} is not a regular file"
    );
    ensure!(
        may_exist || !path.exists(),
        "{name} already exists: --force replaces it, and -o with a directory keeps every recording"
    );
    Ok(())
}

fn create_transcript_writer(path: &Path, target: &str) -> Result<file::CountingWriter<File>> {
    let file = File::options().write(true).open(path);
    file.and_then(|file| file::CountingWriter::new(file, target))
        .with_context(|| format!("cannot write {}", path.display()))
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    let port = text
        .parse::<u16>()
        .map(|port| (Ipv4Addr::LOCALHOST, port).into());
    port.or_else(|_| text.parse())
        .context("expected a port, or an address such as 127.0.0.1:8000")
}
