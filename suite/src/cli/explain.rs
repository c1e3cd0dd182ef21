//! `mcp-proctor explain`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::bail;

use super::output::{parse_check_glob, print_value};
use crate::judge::find_check;
use crate::report::catalogue::Explanation;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The id of a check, as `list` and every finding give it
    id: String,
    /// Write the explanation as JSON ("-" for stdout)
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(super) async fn run(Args { id, json }: Args) -> anyhow::Result<ExitCode> {
    let Some(check) = find_check(&id) else {
        parse_check_glob(&id)?;
        bail!("{id:?} is not one check; `mcp-proctor list {id:?}` shows those that it matches");
    };
    print_value(&Explanation::from(check), json.as_deref())
}
