//! Snapshot files in insta's format, so that `cargo insta review` can accept or reject them.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::surface::{Items, Section};
use crate::files;
use crate::files::versioned;
use crate::protocol::Revision;
use crate::util::format_version::check_format;

const FORMAT: u32 = 1;
const SOURCE: &str = "source: mcp-proctor snapshot";

/// The file of one section in one revision.
#[derive(Debug)]
pub(super) struct SnapshotFile {
    pub path: PathBuf,
    title: String,
}

impl SnapshotFile {
    pub(super) fn new(directory: &Path, revision: Revision, section: Section) -> Self {
        let section = section.name();
        Self {
            path: directory.join(format!("{revision}__{section}.snap")),
            title: format!("{section} in {revision}"),
        }
    }

    pub(super) fn read(&self) -> Result<Option<Items>> {
        if !self.path.exists() {
            return Ok(None);
        }
        let items = parse_snapshot(&files::read_text(&self.path)?);
        items
            .map(Some)
            .with_context(|| format!("cannot use {} as a snapshot", self.path.display()))
    }

    pub(super) fn write(&self, items: &Items) -> Result<()> {
        files::write(&self.path, self.render(items)?)
    }

    pub(super) fn remove(&self) -> Result<()> {
        remove_if_exists(&self.path)
    }

    /// Writes `items` to the `.snap.new` file for review. With `None`, removes that file.
    pub(super) fn write_pending(&self, items: Option<&Items>) -> Result<()> {
        let path = self.path.with_extension("snap.new");
        match items {
            Some(items) => files::write(&path, self.render(items)?),
            None => remove_if_exists(&path),
        }
    }

    fn render(&self, items: &Items) -> Result<String> {
        Ok(format!(
            "---\n{SOURCE}\nexpression: {}\ninfo:\n  format: {FORMAT}\n---\n{}",
            self.title,
            versioned::to_json(items)?
        ))
    }
}

fn parse_snapshot(text: &str) -> Result<Items> {
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    let header_end = (0..lines.len())
        .filter(|&index| lines[index] == "---")
        .nth(1)
        .context("its header is truncated")?;
    let format = lines[..header_end]
        .iter()
        .find_map(|line| line.trim().strip_prefix("format: ")?.parse().ok());
    check_format(format.context("its header has no `format` field")?, FORMAT)?;
    // Replaces the header with blank lines, so that errors report the line number in the file.
    Ok(serde_json::from_str(
        &("\n".repeat(header_end + 1) + &lines[header_end + 1..].join("\n")),
    )?)
}

fn remove_if_exists(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            Err(error).with_context(|| format!("cannot remove {}", path.display()))
        }
        _ => Ok(()),
    }
}
