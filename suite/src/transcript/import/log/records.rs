//! Splits a log into records: a line, an indented JSON value, or an item of an array.

use std::io::BufRead;
use std::sync::LazyLock;

use regex::bytes::Regex;
use serde::de::IgnoredAny;

use crate::transcript::file::{Lines, ReadError};
use crate::transcript::import::compile_pattern;

static ARRAY_START: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r#"^\s*\[\s*\{\s*""#));

/// Whether a file that begins with `start` is one JSON array, and not a log whose first line is.
pub(crate) fn is_array(start: &[u8]) -> bool {
    let mut values = serde_json::Deserializer::from_slice(start).into_iter::<IgnoredAny>();
    ARRAY_START.is_match(start)
        && !(matches!(values.next(), Some(Ok(_))) && values.next().is_some())
}

/// Calls `on_record` with each record, as one line, and the number of its first line.
pub(super) fn read_records(
    input: impl BufRead,
    mut on_record: impl FnMut(&[u8], usize),
) -> Result<(), ReadError> {
    let mut lines = Lines::new(input);
    let mut has_line = lines.advance()?;
    while has_line {
        let (line_number, indentation) = (lines.line_number(), lines.indentation());
        if !matches!(lines.current().last(), Some(b'{' | b'[' | b',')) {
            on_record(lines.current(), line_number);
            has_line = lines.advance()?;
            continue;
        }
        let mut record = lines.current().to_vec();
        loop {
            has_line = lines.advance()?;
            let is_closing = matches!(lines.current().first(), Some(b'}' | b']'));
            if !has_line || !(lines.indentation() > indentation || is_closing) {
                break;
            }
            record.extend_from_slice(lines.current());
        }
        on_record(&record, line_number);
    }
    Ok(())
}

/// Removes the line breaks and the indentation from a JSON text.
pub(super) fn join_lines(json: &str) -> String {
    json.lines().map(str::trim_ascii).collect()
}
