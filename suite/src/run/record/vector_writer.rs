//! A vector file that is whole after every step, because a host may kill us at any moment.
//!
//! Rewriting it for each step would take quadratic time, so each change is a patch in place.

use std::collections::HashMap;
use std::fs::File;
use std::io::{ErrorKind, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::layout::{Layout, Patch};
use crate::files;
use crate::transcript::ConnectionId;
use crate::vector::{Recorded, Step, Vector};

#[derive(Clone, Debug)]
pub(crate) enum Destination {
    /// Replaces the file when the first step is written.
    Overwrite(PathBuf),
    /// This path or, if it exists by then, the first unused numbered path in the same directory.
    New(PathBuf),
}

#[derive(Clone, Debug)]
pub(crate) struct RecordingSummary {
    pub path: PathBuf,
    pub step_count: usize,
}

#[derive(Debug)]
pub(super) enum Change {
    /// A change to a field other than the vector's steps.
    Head,
    Append {
        step: Box<Step>,
        /// The JSON Pointers into its answer that a later `Capture` may name.
        pointers: Vec<String>,
    },
    Capture {
        step: usize,
        name: String,
        pointer: String,
    },
}

#[derive(Debug)]
pub(super) struct IncrementalVectorWriter {
    destination: Destination,
    file: Option<(PathBuf, File)>,
    file_length: usize,
    layout: Layout,
    vector_indexes: HashMap<ConnectionId, usize>,
}

/// A kill can interrupt a long write, so a patch of this size replaces the file atomically.
const LARGE_PATCH_BYTES: usize = 64 << 10;
/// That is done only for a patch of at least this fraction of the file, to keep the cost linear.
const LARGE_PATCH_DIVISOR: usize = 8;

impl IncrementalVectorWriter {
    pub(super) fn new(destination: Destination) -> Self {
        Self {
            destination,
            file: None,
            file_length: 0,
            layout: Layout::default(),
            vector_indexes: HashMap::new(),
        }
    }

    /// Removes the reserved whitespace from the file. `None` if there is no file.
    pub(super) fn finish(&mut self) -> Result<Option<RecordingSummary>> {
        let Some((path, _)) = self.file.take() else {
            return Ok(None);
        };
        let text = self.layout.render(false);
        if text.len() < self.file_length {
            files::write(&path, text)?;
        }
        let step_count = self.layout.count_steps();
        Ok(Some(RecordingSummary { path, step_count }))
    }

    /// `head` is the connection's vector without a name or steps.
    pub(super) fn apply(
        &mut self,
        connection: ConnectionId,
        head: &Vector,
        changes: Vec<Change>,
    ) -> Result<()> {
        for change in changes {
            let known_index = self.vector_indexes.get(&connection).copied();
            let patch = match (change, known_index) {
                (Change::Append { step, pointers }, Some(index)) => {
                    self.layout.add_step(index, &step, &pointers)?
                }
                (Change::Append { step, pointers }, None) => {
                    let index = self.layout.count_vectors();
                    self.vector_indexes.insert(connection, index);
                    let mut patch = self.layout.add_vector(&self.complete_head(head, index))?;
                    let step_patch = self.layout.add_step(index, &step, &pointers)?;
                    patch.text.truncate(step_patch.offset - patch.offset);
                    patch.text += &step_patch.text;
                    patch
                }
                (Change::Head, Some(index)) => self
                    .layout
                    .set_head(index, &self.complete_head(head, index))?,
                (
                    Change::Capture {
                        step,
                        name,
                        pointer,
                    },
                    Some(index),
                ) => self.layout.add_capture(index, step, &name, &pointer)?,
                (_, None) => continue,
            };
            self.write_patch(&patch)
                .with_context(|| format!("cannot write {}", self.destination.path().display()))?;
        }
        Ok(())
    }

    fn complete_head(&self, head: &Vector, index: usize) -> Vector {
        let recorded = head.recorded.clone().map(|recorded| Recorded {
            continues: index > 0,
            ..recorded
        });
        Vector {
            name: self.format_vector_name(index),
            recorded,
            ..head.clone()
        }
    }

    fn format_vector_name(&self, index: usize) -> String {
        let stem = self
            .destination
            .path()
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy();
        match index {
            0 => stem.into_owned(),
            index => format!("{stem}, connection {}", index + 1),
        }
    }

    fn write_patch(&mut self, patch: &Patch) -> Result<()> {
        let is_large =
            patch.text.len() >= LARGE_PATCH_BYTES.max(self.file_length / LARGE_PATCH_DIVISOR);
        let Some((_, file)) = self.file.as_mut().filter(|_| !is_large) else {
            return self.replace_file();
        };
        // Trailing whitespace comes first, so that a full disk leaves the file valid.
        let growth = (patch.offset + patch.text.len()).saturating_sub(self.file_length);
        if growth > 0 {
            file.seek(SeekFrom::End(0))?;
            file.write_all(" ".repeat(growth).as_bytes())?;
            self.file_length += growth;
        }
        file.seek(SeekFrom::Start(patch.offset as u64))?;
        Ok(file.write_all(patch.text.as_bytes())?)
    }

    fn replace_file(&mut self) -> Result<()> {
        let path = match (self.file.take(), &self.destination) {
            (Some((path, _)), _) => path,
            (None, Destination::Overwrite(path)) => path.clone(),
            (None, Destination::New(path)) => create_numbered_file(path)?,
        };
        let text = self.layout.render(true);
        files::write(&path, &text)?;
        self.file_length = text.len();
        let file = File::options().write(true).open(&path)?;
        self.file = Some((path, file));
        Ok(())
    }
}

impl Destination {
    pub(crate) fn path(&self) -> &Path {
        match self {
            Self::Overwrite(path) | Self::New(path) => path,
        }
    }
}

/// Creates `path` or, if it exists, the first of `STEM-2.EXT`, `STEM-3.EXT` and so on that does not.
/// A host may run two instances of a server concurrently, so the path is reserved by creating the
/// file.
pub(crate) fn create_numbered_file(path: &Path) -> Result<PathBuf> {
    files::create_parent_directory(&files::canonicalize_path(path))?;
    let numbered = (2..u32::MAX).map(|number| {
        let mut name = path.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        path.with_file_name(name)
            .with_added_extension(path.extension().unwrap_or_default())
    });
    for candidate in std::iter::once(path.to_owned()).chain(numbered) {
        match File::create_new(&candidate) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            created => return Ok(created.map(|_| candidate)?),
        }
    }
    anyhow::bail!("all numbered file names already exist")
}
