//! The vector files that the user specifies.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};

use super::Mismatch;
use crate::files;
use crate::files::versioned;
use crate::transcript::file::ReadError;
use crate::vector::client::ClientVector;
use crate::vector::{self, Expected, Vector, VectorFile};

#[derive(Debug, Default)]
pub(crate) struct VectorLibrary {
    files: Vec<(PathBuf, VectorFile)>,
    /// The vectors of the client vector files.
    pub client_vectors: Vec<ClientVector>,
    client_paths: Vec<PathBuf>,
}

impl VectorLibrary {
    /// Reads each file of `paths`, and every `.json` file under each directory.
    pub(crate) fn load(paths: &[PathBuf]) -> Result<Self> {
        let mut library = Self::default();
        paths.iter().try_for_each(|path| library.add_path(path))?;
        ensure!(
            paths.is_empty()
                || library.vectors().next().is_some()
                || !library.client_vectors.is_empty(),
            "there are no vectors to replay"
        );
        Ok(library)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        let paths = self.files.iter().map(|(path, _)| path);
        paths.chain(&self.client_paths).map(PathBuf::as_path)
    }

    pub(crate) fn vectors(&self) -> impl Iterator<Item = &Vector> {
        self.files.iter().flat_map(|(_, file)| &file.vectors)
    }

    /// Writes the accepted responses of `mismatches` to the files, and returns the changed paths.
    pub(crate) fn accept_mismatches(&mut self, mismatches: &[Mismatch]) -> Result<Vec<&Path>> {
        let (mut changed, mut vector_indices) = (Vec::new(), 0..);
        for (path, file) in &mut self.files {
            let mut is_changed = false;
            for (vector, vector_index) in file.vectors.iter_mut().zip(&mut vector_indices) {
                for mismatch in mismatches
                    .iter()
                    .filter(|mismatch| mismatch.vector_index == vector_index)
                {
                    *vector = vector.to_revision(mismatch.revision);
                    vector.steps[mismatch.step_index].expect =
                        Some(Expected::One(mismatch.accepted.clone()));
                    is_changed = true;
                }
            }
            if is_changed {
                files::write(path, versioned::to_json(file)?)?;
                changed.push(path.as_path());
            }
        }
        Ok(changed)
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let text = files::read_text(path)?;
        let with_location =
            |error: ReadError| anyhow!("{}:{}: {}", path.display(), error.line, error.problem);
        if vector::client::is_for_clients(&text).map_err(with_location)? {
            self.client_vectors
                .extend(vector::client::parse(&text).map_err(with_location)?);
            self.client_paths.push(path.to_owned());
        } else {
            self.files.push((
                path.to_owned(),
                vector::parse(&text).map_err(with_location)?,
            ));
        }
        Ok(())
    }

    fn add_path(&mut self, path: &Path) -> Result<()> {
        if !path.is_dir() {
            return self.add_file(path);
        }
        let entries =
            fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut entries: Vec<PathBuf> =
            entries.with_context(|| format!("cannot read {}", path.display()))?;
        entries.retain(|entry| {
            entry.is_dir()
                || entry
                    .extension()
                    .is_some_and(|extension| extension == "json")
        });
        entries.sort();
        entries.iter().try_for_each(|entry| self.add_path(entry))
    }
}
