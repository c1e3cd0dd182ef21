//! File reading and atomic file writing.

pub mod versioned;

use std::fs;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// Bounds the read from a device or pipe that never reaches end of file.
const MAX_FILE_BYTES: u64 = 1 << 30;

/// Reads a text file. A byte order mark names its encoding; without one it is UTF-8.
pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let length = fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        length as u64 <= MAX_FILE_BYTES,
        "{} is over 1 GiB",
        path.display()
    );
    let (text, encoding, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !has_errors,
        "{} is not {} text",
        path.display(),
        encoding.name()
    );
    Ok(text.into_owned())
}

/// Replaces the file at `path` atomically, so that a failure leaves the old contents intact. `-` is
/// stdout.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    write_with(path, |output| output.write_all(contents.as_ref()))
}

/// Like [`write`], for contents that `produce` writes in parts.
pub fn write_with(
    path: &Path,
    produce: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    replace_atomically(path, produce).with_context(|| format_write_error(path))
}

/// Appends `text` to a file that other programs may also write.
pub fn append(path: &Path, text: &str) -> Result<()> {
    let append = || {
        create_parent_directory(&canonicalize_path(path))?;
        let mut file = fs::File::options().create(true).append(true).open(path)?;
        anyhow::Ok(file.write_all(text.as_bytes())?)
    };
    append().with_context(|| format_write_error(path))
}

/// Checks that `path` can be written, using a temporary file in its nearest existing ancestor
/// directory.
pub fn check_writable(path: &Path) -> Result<()> {
    ensure!(
        !is_directory_path(path),
        "{}: it is a directory",
        format_write_error(path)
    );
    if is_stdout(path) || path.exists() && !path.is_file() {
        return Ok(());
    }
    let file = canonicalize_path(path);
    let directory = file
        .ancestors()
        .skip(1)
        .find(|directory| directory.exists());
    // Write one byte, because creating an empty file succeeds on a full disk.
    tempfile::tempfile_in(directory.with_context(|| format_write_error(path))?)
        .and_then(|mut probe| probe.write_all(b"\n"))
        .with_context(|| format_write_error(path))
}

/// Whether `path` is an existing directory or ends with a separator.
pub fn is_directory_path(path: &Path) -> bool {
    path.is_dir() || path.to_string_lossy().ends_with(std::path::is_separator)
}

pub fn is_stdout(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdout")
}

/// Returns the canonical form of `path`, or its absolute form if it does not exist.
pub fn canonicalize_path(path: &Path) -> PathBuf {
    fs::canonicalize(path)
        .or_else(|_| std::path::absolute(path))
        .unwrap_or_else(|_| path.to_owned())
}

/// Creates the parent directory of the absolute `path` and returns it.
pub fn create_parent_directory(path: &Path) -> Result<&Path> {
    let directory = path.parent().context("the path has no file name")?;
    fs::create_dir_all(directory)?;
    Ok(directory)
}

fn format_write_error(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

fn replace_atomically(
    path: &Path,
    produce: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    if is_stdout(path) {
        return Ok(produce(&mut std::io::stdout())?);
    }
    let existing = fs::metadata(path).ok();
    // A rename would replace a device or a pipe with a regular file.
    if existing
        .as_ref()
        .is_some_and(|metadata| !metadata.is_file())
    {
        return Ok(produce(&mut fs::File::create(path)?)?);
    }
    let path = canonicalize_path(path);
    let directory = create_parent_directory(&path)?;
    let mut temporary_file =
        tempfile::Builder::new().make_in(directory, |name| fs::File::create_new(name))?;
    if let Some(metadata) = existing {
        temporary_file
            .as_file()
            .set_permissions(metadata.permissions())?;
    }
    produce(temporary_file.as_file_mut())?;
    temporary_file
        .persist(&path)
        .map_err(|persist_error| persist_error.error)?;
    Ok(())
}
