//! Reads and writes versioned JSON files, each of which declares its `format`.

use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::files;
use crate::util::format_version::{FormatHeader, check_format};

/// Reads a file of the given `kind`, such as "baseline", whose `format` must not exceed
/// `max_format`.
pub fn read<T: DeserializeOwned>(path: &Path, kind: &str, max_format: u32) -> Result<T> {
    parse(&files::read_text(path)?, max_format)
        .with_context(|| format!("cannot use {} as a {kind}", path.display()))
}

pub fn parse<T: DeserializeOwned>(text: &str, max_format: u32) -> Result<T> {
    let FormatHeader { format } = serde_json::from_str(text)?;
    check_format(format, max_format)?;
    Ok(serde_json::from_str(text)?)
}

pub fn to_json(value: &impl Serialize) -> Result<String> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}
