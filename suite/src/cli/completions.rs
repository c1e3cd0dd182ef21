//! `mcp-proctor completions`.

use std::process::ExitCode;

use clap::CommandFactory;
use clap_complete::Shell;

use crate::report::terminal::print;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The shell to write them for
    shell: Shell,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut script = Vec::new();
    let mut command = super::Command::command();
    clap_complete::generate(args.shell, &mut command, "mcp-proctor", &mut script);
    print(String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
