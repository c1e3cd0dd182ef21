//! Lays out one step of an exchange in rows, centred on its highlighted range.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

use crate::model::{Evidence, Source};
use crate::report::summary::highlight_range;
use crate::util::text::{format_count, push_escaped_char};

const ROWS_PER_LINE: usize = 3;
const MAX_LINES: usize = 14;

/// One screen row, with control characters escaped.
#[derive(Debug, Default)]
pub(super) struct Row {
    pub before: String,
    pub marked: String,
    pub after: String,
}

/// One character as it is shown.
struct Cell {
    text: String,
    marked: bool,
}

pub(super) fn lay_out_rows(evidence: &Evidence, width: usize) -> Vec<Row> {
    let mark = highlight_range(evidence);
    let lines = split_lines(&evidence.text, &mark);
    let marked = lines.iter().position(|(_, mark)| !mark.is_empty());
    // The relevant part of a traceback is at its end.
    let default = match evidence.from {
        Source::Stderr => lines.len(),
        _ => 0,
    };
    let visible = centered_range(marked.unwrap_or(default), MAX_LINES, lines.len());
    let gap = |count| {
        (count > 0).then(|| Row {
            before: format!("… {}", format_count(count, "more line")),
            ..Row::default()
        })
    };
    let mut rows = Vec::from_iter(gap(visible.start));
    for (line, mark) in &lines[visible.clone()] {
        rows.extend(wrap_cells(
            build_cells(line, mark, width * ROWS_PER_LINE),
            width,
        ));
    }
    rows.extend(gap(lines.len() - visible.end));
    rows
}

impl Row {
    /// The spaces and the carets that point at the mark from the row below.
    pub(super) fn caret_line(&self) -> Option<(String, String)> {
        let carets = "^".repeat(self.marked.width().max(1));
        (!self.marked.is_empty()).then(|| (" ".repeat(self.before.width()), carets))
    }
}

/// Each line, with the part of the mark that lies in it.
fn split_lines<'a>(text: &'a str, mark: &Range<usize>) -> Vec<(&'a str, Range<usize>)> {
    let mut start = 0;
    let with_mark = |raw_line: &'a str| {
        let line = raw_line.lines().next().unwrap_or_default();
        let clamp_to_line = |offset: usize| offset.saturating_sub(start).min(line.len());
        let mark = clamp_to_line(mark.start)..clamp_to_line(mark.end);
        start += raw_line.len();
        (line, mark)
    };
    let mut lines: Vec<_> = text.split_inclusive('\n').map(with_mark).collect();
    if lines.is_empty() {
        lines.push(("", 0..0));
    }
    lines
}

/// At most `size` of `total` positions, with `centre` near their middle.
fn centered_range(centre: usize, size: usize, total: usize) -> Range<usize> {
    let end = (centre.saturating_sub(size / 2) + size).min(total);
    end.saturating_sub(size)..end
}

/// Returns about `max_chars` characters of `line`, centred on `mark`.
fn build_cells(line: &str, mark: &Range<usize>, max_chars: usize) -> Vec<Cell> {
    let starts: Vec<usize> = line.char_indices().map(|(offset, _)| offset).collect();
    let centre = starts.partition_point(|&offset| offset < mark.start);
    let visible = centered_range(centre, max_chars.saturating_sub(2), starts.len());
    let ellipsis = |is_truncated: bool| {
        is_truncated.then(|| Cell {
            text: "…".to_owned(),
            marked: false,
        })
    };
    let cell = |offset: &usize| {
        let mut text = String::new();
        push_escaped_char(&mut text, &line[*offset..]);
        let marked = mark.contains(offset);
        Cell { text, marked }
    };
    ellipsis(visible.start > 0)
        .into_iter()
        .chain(starts[visible.clone()].iter().map(cell))
        .chain(ellipsis(visible.end < starts.len()))
        .collect()
}

fn wrap_cells(cells: Vec<Cell>, width: usize) -> Vec<Row> {
    let mut rows = Vec::new();
    let (mut row, mut used_width) = (Row::default(), 0);
    for Cell { text, marked } in cells {
        if used_width + text.width() > width {
            rows.push(std::mem::take(&mut row));
            used_width = 0;
        }
        used_width += text.width();
        let part = match marked {
            true => &mut row.marked,
            false if row.marked.is_empty() => &mut row.before,
            false => &mut row.after,
        };
        part.push_str(&text);
    }
    rows.push(row);
    rows
}
