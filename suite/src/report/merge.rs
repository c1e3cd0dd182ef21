//! Merges the reports of shards, or of the jobs of a CI matrix.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};

use crate::judge::find_check;
use crate::judge::provenance::parse_release;
use crate::model::{CheckResult, Report, Shard, Status};
use crate::util::text::join_display;

/// Per check, revision and transport: the findings of all parts, else a pass, else a skip.
pub fn merge(mut parts: Vec<Report>) -> Result<Report> {
    check_shards(&parts)?;
    parts.sort_by_key(|part| part.shard.map(|shard| shard.index));
    let join_field =
        |field: fn(&Report) -> Option<&String>| distinct(parts.iter().filter_map(field)).join("; ");
    let implementation = join_field(|part| part.implementation.as_ref());
    Ok(Report {
        format: Report::FORMAT,
        tool: join_field(|part| Some(&part.tool)),
        target: join_field(|part| Some(&part.target)),
        implementation: Some(implementation).filter(|names| !names.is_empty()),
        messages: parts.iter().map(|part| part.messages).sum(),
        duration_ms: parts.iter().map(|part| part.duration_ms).max().unwrap_or(0),
        notes: distinct(parts.iter().flat_map(|part| &part.notes)),
        shard: None,
        results: merge_results(parts.into_iter().flat_map(|part| part.results)),
    })
}

/// Fails if a shard is missing, which would otherwise look like a shard without findings.
fn check_shards(parts: &[Report]) -> Result<()> {
    let mut copies: BTreeMap<_, BTreeMap<_, usize>> = BTreeMap::new();
    for part in parts {
        if let Some(Shard { index, count }) = part.shard {
            let run = copies.entry((count, &part.tool)).or_default();
            *run.entry(index).or_default() += 1;
        }
    }
    for ((count, tool), seen) in copies {
        let max_copy_count = seen.values().max();
        let missing = (1..=count).filter(|index| seen.get(index) != max_copy_count);
        let missing = join_display(missing.take(10).map(|index| Shard { index, count }), ", ");
        ensure!(
            missing.is_empty(),
            "the reports of mcp-proctor {tool} lack shard {missing}"
        );
    }
    Ok(())
}

fn merge_results(results: impl Iterator<Item = CheckResult>) -> Vec<CheckResult> {
    let mut results_by_scope: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for result in results {
        let scope = (result.id.clone(), result.revision, result.transport);
        results_by_scope.entry(scope).or_default().push(result);
    }
    results_by_scope
        .into_values()
        .flat_map(merge_scope_results)
        .collect()
}

fn merge_scope_results(mut results: Vec<CheckResult>) -> Vec<CheckResult> {
    if results.iter().any(|result| result.status < Status::Pass) {
        results.retain(|result| result.status < Status::Pass);
        results.sort_by_cached_key(|result| {
            let release = parse_release(result.provoked_since.as_deref());
            (
                result.cause.clone(),
                result.status,
                release,
                result.excuse.is_some(),
            )
        });
        results.dedup_by(|later, first| later.cause == first.cause);
        return results;
    }
    // A shard that did not run a check's vectors has only the general reason for its skip.
    let is_general = |result: &CheckResult| {
        find_check(&result.id).is_some_and(|check| check.skip_reason == result.message)
    };
    let best = results
        .into_iter()
        .min_by_key(|result| (result.status, is_general(result), result.message.clone()));
    Vec::from_iter(best)
}

fn distinct<'a>(texts: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    texts.filter(|text| seen.insert(*text)).cloned().collect()
}
