//! `mcp-proctor list`.

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::{parse_check_glob, print_value};
use crate::judge::{Check, registry};
use crate::protocol::Revision;
use crate::report::catalogue::CheckList;
use crate::report::profile::Profile;

#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// List only the checks that match, such as 'tools/*'
    #[arg(value_name = "GLOB")]
    globs: Vec<String>,
    /// List only the checks on servers, or on clients
    #[arg(long, value_parser = ["server", "client"])]
    role: Option<String>,
    /// List only the checks of this revision
    #[arg(long, value_name = "DATE")]
    revision: Option<Revision>,
    /// List only the checks in this profile
    #[arg(long, value_name = "NAME", value_parser = Profile::from_name)]
    profile: Option<&'static Profile>,
    /// Write the list as JSON ("-" for stdout)
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

pub(super) async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let globs = args.globs.iter().map(|pattern| parse_check_glob(pattern));
    let globs: Vec<_> = globs.collect::<anyhow::Result<_>>()?;
    let catalogue: CheckList = registry()
        .filter(|check| globs.is_empty() || globs.iter().any(|glob| glob.matches(check.id)))
        .filter(|check| args.matches_filters(check))
        .collect();
    print_value(&catalogue, args.json.as_deref())
}

impl Args {
    fn matches_filters(&self, check: &Check) -> bool {
        self.role
            .as_ref()
            .is_none_or(|role| *role == check.role.to_string())
            && self
                .revision
                .is_none_or(|revision| revision.has(check.revisions))
            && self
                .profile
                .is_none_or(|profile| profile.checks.contains_key(check.id))
    }
}
