//! Compares the public interface of a server with stored snapshots.

pub(crate) mod change;
mod collector;
mod comparison;
mod sampler;
mod store;
mod surface;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

pub(crate) use self::collector::CallOptions;
pub(crate) use self::comparison::Comparison;
pub(crate) use self::sampler::{RequestSource, Sampler};
use self::store::SnapshotFile;
pub(crate) use self::surface::Masks;
pub use self::surface::{Items, Section, Surface};
use crate::engine::detect::detect_revisions;
use crate::engine::selection::Selection;
use crate::engine::session::SessionFactory;
use crate::protocol::Revision;

const REVISION_KEY: &str = "protocolVersion";

/// The requests to send and the values to mask.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub calls: CallOptions,
    pub masks: Masks,
}

/// The stored snapshots in a directory, and the server's current values.
pub(crate) struct Snapshots {
    directory: PathBuf,
    stored: BTreeMap<(Revision, Section), Items>,
    current: BTreeMap<(Revision, Section), Items>,
    pub message_count: u64,
}

/// Returns the selected revisions that the server supports, oldest first.
pub(crate) async fn detect_supported_revisions(
    factory: &SessionFactory,
    selection: &Selection,
) -> Result<Vec<Revision>> {
    let mut revisions = Vec::new();
    for supported in detect_revisions(&factory.with_discarded_events(), selection)
        .await?
        .supported
    {
        revisions.push(supported.revision);
        supported.session.close().await;
    }
    Ok(revisions)
}

/// The breaking change of a server that no longer speaks `revision`.
pub(crate) fn compare_lost_revision(title: String, revision: Revision) -> Comparison {
    let before = Items::from([(REVISION_KEY.to_owned(), revision.date().into())]);
    Comparison::new(title, revision, Section::Server, &before, &Items::new())
}

impl Snapshots {
    /// Reads the snapshots of `revisions`.
    pub(crate) fn load(directory: &Path, revisions: &[Revision]) -> Result<Self> {
        let mut stored = BTreeMap::new();
        for key in revisions
            .iter()
            .flat_map(|&revision| Section::ALL.map(|section| (revision, section)))
        {
            stored.extend(
                SnapshotFile::new(directory, key.0, key.1)
                    .read()?
                    .map(|items| (key, items)),
            );
        }
        Ok(Self {
            directory: directory.to_owned(),
            stored,
            current: BTreeMap::new(),
            message_count: 0,
        })
    }

    /// Captures the server in the selected revisions, and in any other revision that has snapshots.
    pub(crate) async fn capture(
        &mut self,
        factory: &SessionFactory,
        selection: &Selection,
        options: &Options,
    ) -> Result<()> {
        let mut revisions = detect_supported_revisions(factory, selection).await?;
        let stored: BTreeSet<_> = self.stored.keys().map(|(revision, _)| *revision).collect();
        if stored.iter().any(|revision| !revisions.contains(revision)) && !selection.all_revisions {
            let all_supported = detect_supported_revisions(
                factory,
                &Selection {
                    all_revisions: true,
                    ..Selection::default()
                },
            )
            .await?;
            revisions = all_supported
                .into_iter()
                .filter(|supported| stored.contains(supported) || revisions.contains(supported))
                .collect();
        }
        for revision in revisions {
            self.capture_revision(factory, revision, options).await?;
        }
        Ok(())
    }

    /// Takes one sample, and takes more only if it differs from the stored snapshot.
    async fn capture_revision(
        &mut self,
        factory: &SessionFactory,
        revision: Revision,
        options: &Options,
    ) -> Result<()> {
        let mut sampler = Sampler::take_first_sample(
            factory,
            revision,
            RequestSource::Catalog(&options.calls),
            &options.masks,
        )
        .await?;
        sampler.surface.insert(
            Section::Server,
            REVISION_KEY.to_owned(),
            revision.date().into(),
        );
        let matches_stored = |(section, items): (&Section, &Items)| {
            self.stored
                .get(&(revision, *section))
                .is_some_and(|stored| change::align_masked_values(stored, items) == *stored)
        };
        if !sampler.surface.sections.iter().all(matches_stored) {
            sampler.detect_varying_values().await?;
        }
        self.message_count += sampler.message_count;
        self.current.extend(
            sampler
                .surface
                .sections
                .into_iter()
                .map(|(section, items)| ((revision, section), items)),
        );
        Ok(())
    }

    /// Returns a comparison per stored snapshot. An unsupported revision is reported as a single
    /// change.
    pub(crate) fn compare(&self) -> Vec<Comparison> {
        let comparisons =
            self.stored
                .iter()
                .filter_map(|(&(revision, section), stored)| {
                    let title = self
                        .get_file((revision, section))
                        .path
                        .display()
                        .to_string();
                    match self.current.get(&(revision, section)) {
                        Some(current) => {
                            Some(Comparison::new(title, revision, section, stored, current))
                        }
                        None => (section == Section::Server)
                            .then(|| compare_lost_revision(title, revision)),
                    }
                });
        comparisons.collect()
    }

    pub(crate) fn find_missing(&self) -> impl Iterator<Item = (Revision, Section)> {
        self.current
            .keys()
            .copied()
            .filter(|key| !self.stored.contains_key(key))
    }

    /// Updates the snapshot files to the current values, and returns the number of changed files.
    pub(crate) fn update(&mut self) -> Result<usize> {
        let (before, mut changed_count) = (std::mem::take(&mut self.stored), 0);
        for (key, current) in &self.current {
            let items = before.get(key).map_or_else(
                || current.clone(),
                |stored| change::preserve_masks(stored, current),
            );
            if before.get(key) != Some(&items) {
                self.get_file(*key).write(&items)?;
                changed_count += 1;
            }
            self.get_file(*key).write_pending(None)?;
            self.stored.insert(*key, items);
        }
        for key in before.keys().filter(|key| !self.current.contains_key(key)) {
            self.get_file(*key).remove()?;
            changed_count += 1;
        }
        Ok(changed_count)
    }

    /// Writes a `.snap.new` file for each snapshot that differs or is missing.
    pub(crate) fn write_pending(&self) -> Result<()> {
        for (key, current) in &self.current {
            let stored = self.stored.get(key);
            let items = stored.map_or_else(
                || current.clone(),
                |stored| change::align_masked_values(stored, current),
            );
            self.get_file(*key)
                .write_pending(Some(&items).filter(|items| stored != Some(items)))?;
        }
        Ok(())
    }

    fn get_file(&self, (revision, section): (Revision, Section)) -> SnapshotFile {
        SnapshotFile::new(&self.directory, revision, section)
    }
}
