//! `mcp-proctor coverage`.

use std::path::PathBuf;
use std::process::ExitCode;

use crate::files;
use crate::report::coverage::Coverage;
use crate::report::terminal;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// List the requirements that lack a check, instead of the figures
    #[arg(long)]
    open: bool,
    /// Write every requirement as JSON (- for stdout)
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write the figures and every requirement as Markdown (- for stdout)
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let coverage = Coverage::current();
    if let Some(path) = &args.json {
        files::write(path, coverage.render_json())?;
    }
    if let Some(path) = &args.markdown {
        files::write(path, coverage.render_markdown())?;
    }
    if !args
        .json
        .iter()
        .chain(&args.markdown)
        .any(|path| files::is_stdout(path))
    {
        let text = if args.open {
            coverage.render_open_list()
        } else {
            coverage.render_terminal()
        };
        terminal::print(text)?;
    }
    Ok(ExitCode::SUCCESS)
}
