//! The options that select revisions, checks and shards.

use anyhow::{Result, bail};

use crate::engine::selection::{CheckGlob, Selection, Shard};
use crate::judge::registry;
use crate::protocol::Revision;
use crate::util::suggest::find_most_similar;

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct SelectArgs {
    /// Test this revision, or "all" that the target supports [default: its newest in each era]
    #[arg(long, value_name = "DATE|all", value_delimiter = ',')]
    revision: Vec<String>,
    /// Run only the checks that match, such as 'tools/*' (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    only: Vec<String>,
    /// Skip the checks that match (repeatable)
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    skip: Vec<String>,
    /// Run shard I of N; `merge` combines the JSON reports
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
}

impl SelectArgs {
    /// For a command that has only `--revision`.
    pub(crate) fn from_revisions(revision: &[String]) -> Self {
        Self {
            revision: revision.to_vec(),
            ..Self::default()
        }
    }

    pub(crate) fn to_selection(&self) -> Result<Selection> {
        let dates = self.revision.iter().filter(|date| *date != "all");
        let mut revisions: Vec<Revision> =
            dates.map(|date| date.parse()).collect::<Result<_, _>>()?;
        revisions.sort();
        revisions.dedup();
        let all_revisions = self.revision.iter().any(|date| date == "all");
        if all_revisions {
            revisions.clear();
        }
        let globs = |patterns: &[String]| -> Result<_> {
            patterns
                .iter()
                .map(|pattern| parse_check_glob(pattern))
                .collect()
        };
        Ok(Selection {
            revisions,
            all_revisions,
            shard: self.shard,
            only: globs(&self.only)?,
            skip: globs(&self.skip)?,
        })
    }
}

/// Rejects a `pattern` that matches no check, which would otherwise pass silently.
pub(crate) fn parse_check_glob(pattern: &str) -> Result<CheckGlob> {
    let glob = CheckGlob::new(pattern);
    if registry().any(|check| glob.matches(check.id)) {
        return Ok(glob);
    }
    match find_similar_name(pattern) {
        Some(name) => bail!("no check matches {pattern:?}; did you mean {name:?}?"),
        None => bail!("no check matches {pattern:?}; `mcp-proctor list` shows them all"),
    }
}

/// The check or group with the most similar name.
fn find_similar_name(pattern: &str) -> Option<&'static str> {
    let query = pattern.trim_matches(['*', '/']);
    let candidates = registry().flat_map(|check| {
        let (group, name) = check.id.rsplit_once('/').unwrap_or((check.id, check.id));
        [(check.id, check.id), (group, group), (name, check.id)]
    });
    find_most_similar(query, candidates)
}
