//! `mcp-proctor judge`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::output::{OutputArgs, SelectArgs};
use crate::judge::Judge;
use crate::model::Report;
use crate::report::merge::merge;
use crate::run::record::HandshakeMonitor;
use crate::transcript::{Event, EventKind, Redactor, TestedRoles, import};
use crate::util::text::escape_control_characters;

const BUFFER_BYTES: usize = 1 << 16;
const MAX_QUEUED_BATCHES: usize = 4;
const NO_REPLY_PROBLEM: &str =
    "it holds no complete reply from the server (--side client judges only the client)";

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// Transcripts, logs or dumps of JSON-RPC messages, or HAR files ("-" for stdin)
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Which side to judge in a log or a HAR file
    #[arg(long, value_enum, default_value = "both")]
    side: Side,
    #[command(flatten)]
    select: SelectArgs,
    #[command(flatten)]
    output: OutputArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Side {
    Client,
    Server,
    Both,
}

pub(super) async fn run(args: Args) -> Result<ExitCode> {
    let selection = args.select.to_selection()?;
    ensure!(
        selection.shard.is_none(),
        "--shard does not apply here: give each job some of the files"
    );
    args.output
        .validate_paths_with(args.files.iter().map(PathBuf::as_path), [])?;
    let started_at = Instant::now();
    let (mut reports, mut problems) = (Vec::new(), Vec::new());
    for path in &args.files {
        match judge_file(path, args.side, &mut problems) {
            Ok(report) => reports.push(report),
            Err(error) => problems.push(format!("{error:#}")),
        }
    }
    let mut report = match reports.len() {
        0 => bail!("{}", problems.join("\nerror: ")),
        1 => reports.remove(0),
        _ => merge(reports)?,
    };
    report.duration_ms = started_at.elapsed().as_millis().try_into()?;
    selection.filter_report(&mut report);
    args.output.finish_with_problems(report, &problems)
}

/// Judges the readable part of `path`, and appends read errors to `problems`.
fn judge_file(path: &Path, side: Side, problems: &mut Vec<String>) -> Result<Report> {
    let input: Box<dyn Read + Send> = match path == Path::new("-") {
        true => Box::new(std::io::stdin()),
        false => {
            Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?)
        }
    };
    let text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(input);
    let (mut judge, mut redactor, mut has_traffic) = (Judge::default(), Redactor::default(), false);
    let mut handshakes = HandshakeMonitor::default();
    let imported = read_ahead(BufReader::with_capacity(BUFFER_BYTES, text), |mut event| {
        let connection = event.connection;
        handshakes.observe_event(connection, &event.kind);
        match &mut event.kind {
            EventKind::Open(opening) if opening.tested == TestedRoles::Both => {
                opening.tested = side.into();
            }
            // An importer opens such a connection for what shows only the server's conduct.
            EventKind::Open(opening)
                if side == Side::Client
                    && (opening.tested, opening.revision) == (TestedRoles::Server, None) =>
            {
                return;
            }
            EventKind::Open(_)
            | EventKind::Note { .. }
            | EventKind::Eof { .. }
            | EventKind::Close => {}
            _ => has_traffic |= judge.connection(connection).is_some(),
        }
        redactor.collect_secrets(&event);
        handshakes.observe_outcomes(connection, &judge.observe(event));
    });
    let name = path.display().to_string();
    let locate =
        |text: &str| escape_control_characters(&redactor.redact_text(&format!("{name}: {text}")));
    let mut messages: Vec<_> = imported.problems.iter().map(ToString::to_string).collect();
    if !has_traffic {
        let problem = messages.first().map(|problem| locate(problem));
        bail!(problem.unwrap_or_else(|| format!("{name} contains no MCP requests")));
    }
    if side != Side::Client {
        messages.extend(handshakes.list_failures());
        if messages.is_empty() && handshakes.lacks_replies() {
            messages.push(NO_REPLY_PROBLEM.to_owned());
        }
    }
    problems.extend(messages.iter().map(|problem| locate(problem)));
    let mut report = judge.build_report(imported.target.as_ref().unwrap_or(&name), &redactor);
    (report.notes).extend(imported.notes.iter().map(|note| locate(note)));
    Ok(report)
}

/// Reads `input` on a separate thread, at most `MAX_QUEUED_BATCHES` batches ahead of `consume`.
fn read_ahead(input: impl BufRead + Send, consume: impl FnMut(Event)) -> import::ImportSummary {
    let (sender, batches) = mpsc::sync_channel(MAX_QUEUED_BATCHES);
    thread::scope(|scope| {
        let reader = scope.spawn(move || {
            let (mut batch, mut byte_count) = (Vec::new(), 0);
            let imported = import::read(input, &mut |event| {
                byte_count += event.kind.estimate_size();
                batch.push(event);
                if byte_count >= BUFFER_BYTES {
                    sender.send(std::mem::take(&mut batch)).ok();
                    byte_count = 0;
                }
            });
            sender.send(batch).ok();
            imported
        });
        batches.into_iter().flatten().for_each(consume);
        reader
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

impl From<Side> for TestedRoles {
    fn from(side: Side) -> Self {
        match side {
            Side::Client => Self::Client,
            Side::Server => Self::Server,
            Side::Both => Self::Both,
        }
    }
}
