//! One self-contained HTML page. It is readable without scripts, which only filter.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::Scored;
use super::summary::{ResultGroup, StatusCounts, describe_suppression, highlight_range};
use crate::judge::find_check;
use crate::model::{CheckResult, Evidence, Source, Status};
use crate::protocol::{Revision, Transport};
use crate::util::text::{escape_control_characters, join_display, push_escaped_char};

const STYLE: &str = include_str!("html/page.css");
const SCRIPT: &str = include_str!("html/page.js");
/// The number of findings that are expanded by default.
const OPEN_FINDINGS: usize = 3;

pub fn render(scored: &Scored) -> Result<String> {
    let groups = scored.group_results();
    let totals = groups.iter().map(|group| group.representative).collect();
    let (findings, others) = groups
        .into_iter()
        .partition(|group| group.representative.status < Status::Pass);
    // Newest first, so that a narrow window hides the oldest revisions.
    let mut columns: Vec<_> = scored.count_by_scope().into_keys().collect();
    columns.sort_by_key(|&(revision, _)| Reverse(revision));
    let page = Page {
        scored,
        totals,
        findings,
        others,
        sections: tally_sections(&scored.report.results),
        columns,
    };
    Ok(page.render()?)
}

type Column = (Revision, Transport);

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    scored: &'a Scored,
    totals: StatusCounts,
    findings: Vec<ResultGroup<'a>>,
    others: Vec<ResultGroup<'a>>,
    columns: Vec<Column>,
    sections: BTreeMap<&'a str, BTreeMap<Column, StatusCounts>>,
}

/// A step of an exchange, split at its highlighted range.
struct Step {
    from: Source,
    before: String,
    marked: String,
    after: String,
}

impl Page<'_> {
    /// The hash by which the page's Content Security Policy allows only `SCRIPT`.
    fn script_digest() -> String {
        BASE64_STANDARD.encode(Sha256::digest(SCRIPT))
    }

    fn escape_text(text: &str) -> String {
        escape_control_characters(text)
    }

    fn evidence_steps(result: &CheckResult) -> Vec<Step> {
        result.evidence.iter().map(Step::from).collect()
    }

    fn requirement_summary(result: &CheckResult) -> Option<&'static str> {
        find_check(&result.id).map(|check| check.summary)
    }

    fn suppression_text(result: &CheckResult) -> Option<String> {
        result.excuse.as_ref().map(describe_suppression)
    }

    /// The class name that the status filter and the colours use.
    fn status_class(result: &CheckResult) -> String {
        match result.excuse {
            Some(_) if result.status < Status::Pass => "excused".to_owned(),
            _ => result.status.to_string(),
        }
    }

    fn format_scopes(group: &ResultGroup) -> String {
        let cell = |result: &&CheckResult| format!("{}/{}", result.revision, result.transport);
        join_display(group.results.iter().map(cell), " ")
    }

    /// The counts that are not zero, worst first.
    fn nonzero_counts(tally: &StatusCounts) -> Vec<(String, usize)> {
        let mut counts = Status::ALL
            .map(|status| (status.to_string(), tally.count(status)))
            .to_vec();
        counts.insert(
            Status::Pass as usize,
            ("excused".to_owned(), tally.suppressed_count),
        );
        counts.retain(|(_, count)| *count > 0);
        counts
    }
}

impl From<&Evidence> for Step {
    fn from(evidence: &Evidence) -> Self {
        let mark = highlight_range(evidence);
        let text = evidence.text.trim_end_matches(['\r', '\n']);
        let [mut before, mut marked, mut after] = Default::default();
        for (offset, character) in text.char_indices() {
            let part: &mut String = match offset {
                _ if offset < mark.start => &mut before,
                _ if offset < mark.end => &mut marked,
                _ => &mut after,
            };
            match character {
                '\n' => part.push('\n'),
                _ => push_escaped_char(part, &text[offset..]),
            }
        }
        Self {
            from: evidence.from,
            before,
            marked,
            after,
        }
    }
}

fn tally_sections(results: &[CheckResult]) -> BTreeMap<&str, BTreeMap<Column, StatusCounts>> {
    let mut sections: BTreeMap<_, BTreeMap<_, StatusCounts>> = BTreeMap::new();
    for result in results {
        let row = sections.entry(result.section()).or_default();
        let column = (result.revision, result.transport);
        row.entry(column).or_default().add(result);
    }
    sections
}
