//! Snapshots of each report format, and escaping of hostile target output.

use insta::assert_snapshot;
use mcp_proctor::internal::files::versioned;
use mcp_proctor::internal::report::terminal::TerminalReport;
use mcp_proctor::internal::report::{Scored, Scoring, html, junit, markdown, sarif};
use mcp_proctor::judge::{CheckResult, Evidence, Source, Status};

use super::sample::{self, build_hostile_report, build_large_report, build_typical_report};

fn render_terminal(scored: &Scored, verbose: bool) -> String {
    let width = 80;
    let text = TerminalReport {
        scored,
        width,
        verbose,
    }
    .to_string();
    anstream::adapter::strip_str(&text).to_string()
}

#[test]
fn renderings() {
    let scored = build_typical_report();
    assert_snapshot!("terminal", render_terminal(&scored, false));
    assert_snapshot!("json", versioned::to_json(&scored).unwrap());
    assert_snapshot!("junit", junit::render(&scored).unwrap());
    assert_snapshot!("sarif", sarif::render(&scored).unwrap());
    assert_snapshot!("markdown", markdown::render(&scored).unwrap());
    let page = html::render(&scored).unwrap();
    let body = page.find("<body>").unwrap()..page.find("<script>").unwrap();
    assert_snapshot!("html", page[body]);
}

#[test]
fn verbose_output_shows_every_result() {
    let text = render_terminal(&build_typical_report(), true);
    assert_eq!(text.matches("WARN  desk/names").count(), 4);
    for line in ["PASS  desk/fine", "SKIP  wire/absent", "FAIL  desk/old"] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn hostile_text_cannot_inject_terminal_or_ci_commands() {
    let scored = build_hostile_report();
    let coloured = TerminalReport {
        scored: &scored,
        width: 40,
        verbose: true,
    }
    .to_string();
    assert!(!coloured.contains("\u{1b}[2J"));
    let texts = [
        render_terminal(&scored, true),
        markdown::render(&scored).unwrap(),
        junit::render(&scored).unwrap(),
    ];
    for text in texts {
        assert!(text.contains("owned"));
        assert!(!text.contains([
            '\u{1b}', '\u{9b}', '\u{7}', '\0', '\r', '\u{202e}', '\u{ffff}'
        ]));
        assert!(!text.contains("##["), "{text}");
        assert!(
            !text.lines().any(|line| line.trim_start().starts_with("::")),
            "{text}"
        );
    }
}

#[test]
fn hostile_text_cannot_inject_markup() {
    let page = html::render(&build_hostile_report()).unwrap();
    assert_eq!(page.matches("<script").count(), 1);
    assert!(!page.contains("<img") && !page.contains("href=\"javascript"));

    let page = markdown::render(&build_hostile_report()).unwrap();
    assert!(
        page.contains("\n````text\n") && page.ends_with("\n````\n"),
        "{page}"
    );
    assert!(
        page.contains(r"\<script\>") && page.contains(r"\[owned\](https\://"),
        "{page}"
    );
}

#[test]
fn any_evidence_mark_range_renders() {
    let text = "é\n\n漢字\r\n";
    for (start, end) in (0..14).flat_map(|start| (0..14).map(move |end| (start, end))) {
        let step = Evidence {
            from: Source::Server,
            text: text.to_owned(),
            mark: Some(start..end),
        };
        let finding = CheckResult {
            evidence: vec![step],
            ..sample::build_result("a/b", Status::Fail, "c")
        };
        let scored = Scoring::default().score(sample::build_report(vec![finding]));
        assert!(render_terminal(&scored, false).contains("漢字"));
        assert!(html::render(&scored).unwrap().contains('字'));
    }
}

#[test]
fn summary_stays_within_github_size_limit() {
    let page = markdown::render(&build_large_report()).unwrap();
    assert!(page.len() < 1 << 20 && page.ends_with("more findings.\n"));
}
