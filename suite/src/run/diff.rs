//! Sends the same traffic to two servers, or to one in two revisions.

use anyhow::{Result, bail};

use super::snapshot::{
    Comparison, Options, RequestSource, Sampler, Section, Surface, compare_lost_revision,
    detect_supported_revisions,
};
use crate::engine::selection::Selection;
use crate::engine::session::SessionFactory;
use crate::protocol::Revision;
use crate::util::text::join_display;

/// Returns the differences of `second` from `first`, and the message count. If `second` is `None`,
/// compares `first` with itself in two revisions.
pub(crate) async fn diff_servers(
    first: &SessionFactory,
    second: Option<&SessionFactory>,
    revision_pair: Option<(Revision, Revision)>,
    options: &Options,
) -> Result<(Vec<Comparison>, u64)> {
    let (pairs, lost) = match revision_pair {
        Some(revision_pair) => (vec![revision_pair], Vec::new()),
        None => pair_revisions(first, second).await?,
    };
    let describe_loss = |lost| compare_lost_revision(format!("server in {lost}"), lost);
    let mut comparisons: Vec<_> = lost.into_iter().map(describe_loss).collect();
    let mut message_count = 0;
    for (from, to) in pairs {
        let (sections, sent_count) =
            compare_pair((first, from), (second.unwrap_or(first), to), options).await?;
        comparisons.extend(sections);
        message_count += sent_count;
    }
    Ok((comparisons, message_count))
}

/// Pairs each era of the second side with the same era of the first, if it has that. Also gives
/// the revisions of the first side that the second has lost.
async fn pair_revisions(
    first: &SessionFactory,
    second: Option<&SessionFactory>,
) -> Result<(Vec<(Revision, Revision)>, Vec<Revision>)> {
    let supported = detect_supported_revisions(first, &Selection::default()).await?;
    let Some(second) = second else {
        let &[older, newer] = supported.as_slice() else {
            bail!(
                "the server supports only {}: name another with --against, or two revisions with --revision",
                join_display(supported, ", ")
            );
        };
        return Ok((vec![(older, newer)], Vec::new()));
    };
    stop_before_launch(first, second).await;
    let second_supported = detect_supported_revisions(second, &Selection::default()).await?;
    let counterpart = |to: Revision| {
        Some((
            *supported.iter().max_by_key(|from| from.era() == to.era())?,
            to,
        ))
    };
    let is_lost = |from: &Revision| {
        !second_supported
            .iter()
            .any(|to| to.era() == from.era() && to >= from)
    };
    let lost = supported.iter().copied().filter(is_lost).collect();
    Ok((
        second_supported
            .into_iter()
            .filter_map(counterpart)
            .collect(),
        lost,
    ))
}

/// Two versions of one server may share its files. A `next` that we do not launch may be a proxy
/// in front of `running`, which then has to stay up.
async fn stop_before_launch(running: &SessionFactory, next: &SessionFactory) {
    if next.connector.is_launched() {
        running.connector.stop().await;
    }
}

async fn compare_pair(
    first: (&SessionFactory, Revision),
    second: (&SessionFactory, Revision),
    options: &Options,
) -> Result<(Vec<Comparison>, u64)> {
    let mut before = Sampler::take_first_sample(
        first.0,
        first.1,
        RequestSource::Catalog(&options.calls),
        &options.masks,
    )
    .await?;
    // Restarts a launched server, so that both sides start in the same state.
    stop_before_launch(first.0, second.0).await;
    let mut after = Sampler::take_first_sample(
        second.0,
        second.1,
        RequestSource::Plan(&before.plan),
        &options.masks,
    )
    .await?;
    if compare_sections(&before.surface, &after.surface)
        .iter()
        .any(|section| !section.changes.is_empty())
    {
        before.detect_varying_values().await?;
        stop_before_launch(first.0, second.0).await;
        after.detect_varying_values().await?;
    }
    Ok((
        compare_sections(&before.surface, &after.surface),
        before.message_count + after.message_count,
    ))
}

fn compare_sections(before: &Surface, after: &Surface) -> Vec<Comparison> {
    let (from, to) = (before.revision, after.revision);
    let (before, after) = (before.carried_over(to), after.carried_over(from));
    let revisions = if from == to {
        format!("in {to}")
    } else {
        format!("from {from} to {to}")
    };
    let compare = |section: Section| {
        Comparison::new(
            format!("{} {revisions}", section.name()),
            to,
            section,
            before.items(section),
            after.items(section),
        )
    };
    Section::ALL.map(compare).into()
}
