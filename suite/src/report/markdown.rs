//! Markdown, for a job summary or a comment on a pull request.

use std::fmt::Write;

use anyhow::Result;

use super::summary::ResultGroup;
use super::terminal::FindingDetails;
use super::{Scored, Verdict};
use crate::model::Status;
use crate::util::text::{escape_control_characters, format_count, join_display};

/// Once the page is this long, findings are only counted: GitHub drops a summary over 1 MiB.
const MAX_PAGE_BYTES: usize = 200_000;

pub fn render(scored: &Scored) -> Result<String> {
    let report = &scored.report;
    let icon = match scored.verdict {
        Verdict::Passed => "✅",
        Verdict::Failed => "❌",
        Verdict::Incomplete => "⚠️",
    };
    let (title, headline) = (scored.verdict.title(), scored.headline());
    let mut page = format!("## {icon} {title}: {headline}\n\n");
    write!(
        page,
        "mcp-proctor {} tested {}",
        escape(&report.tool),
        format_inline_code(&report.target)
    )?;
    if let Some(name) = &report.implementation {
        write!(page, " ({})", format_inline_code(name))?;
    }
    writeln!(page, ": {}.\n", scored.format_run_statistics())?;
    write_totals(&mut page, scored)?;
    for note in &report.notes {
        writeln!(page, "- {}", escape(note))?;
    }
    for known in &scored.stale {
        writeln!(
            page,
            "- **Stale:** {}: {}",
            format_inline_code(&known.to_string()),
            known.stale_reason()
        )?;
    }
    let mut problems = scored.problem_groups().into_iter();
    while page.len() < MAX_PAGE_BYTES
        && let Some(group) = problems.next()
    {
        write_finding(&mut page, &group)?;
    }
    if problems.len() > 0 {
        let rest = format_count(problems.len(), "more finding");
        writeln!(page, "\nThe JSON and HTML reports have {rest}.")?;
    }
    Ok(page)
}

/// Escapes `text` so that it has no Markdown meaning within a line.
pub fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in escape_control_characters(text).chars() {
        if "\\`*_[]<>&|~$#@:".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}

pub fn format_inline_code(text: &str) -> String {
    let text = escape_control_characters(text);
    let ticks = build_fence(&text, 1);
    let space = if ticks.len() > 1 || text.is_empty() {
        " "
    } else {
        ""
    };
    format!("{ticks}{space}{text}{space}{ticks}")
}

/// Wraps `lines`, whose control characters must already be escaped, in a fenced code block.
pub fn format_code_block(lines: &str) -> String {
    let fence = build_fence(lines, 3);
    format!("{fence}text\n{lines}{fence}")
}

fn write_totals(page: &mut String, scored: &Scored) -> std::fmt::Result {
    page.push_str("| Revision | Transport | Fail | Error | Warn | Pass | Skip | Excused |\n");
    page.push_str("|---|---|--:|--:|--:|--:|--:|--:|\n");
    for ((revision, transport), tally) in scored.count_by_scope() {
        let counts = join_display(Status::ALL.map(|status| tally.count(status)), " | ");
        writeln!(
            page,
            "| {revision} | {transport} | {counts} | {} |",
            tally.suppressed_count
        )?;
    }
    writeln!(page)
}

fn write_finding(page: &mut String, group: &ResultGroup) -> std::fmt::Result {
    let result = group.representative;
    writeln!(
        page,
        "\n### {} {}\n",
        result.status.title(),
        format_inline_code(&result.id)
    )?;
    write!(page, "{}", group.format_scopes())?;
    if let Some(link) = result.link() {
        write!(page, " · [specification](<{link}>)")?;
    }
    let lines = format!(
        "{}\n{}",
        escape_control_characters(&result.message),
        FindingDetails::render_plain(result)
    );
    writeln!(page, "\n\n{}", format_code_block(&lines))
}

/// Returns a run of at least `min_length` backticks that is longer than any in `text`.
fn build_fence(text: &str, min_length: usize) -> String {
    let longest = text.split(|other| other != '`').map(str::len).max();
    "`".repeat(min_length.max(longest.unwrap_or(0) + 1))
}
