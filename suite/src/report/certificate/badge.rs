//! An SVG badge. It contains no text supplied by the target.

use std::collections::BTreeSet;

use super::{Assessment, CertificateVerdict};
use crate::util::text::join_display;

/// Each text is stretched to this width per character, so no font has to be measured.
const CHARACTER_WIDTH: usize = 6;
const PADDING: usize = 7;

pub fn render(assessment: &Assessment) -> String {
    let revisions = BTreeSet::from_iter(assessment.cells.iter().map(|cell| cell.revision));
    let label = format!("MCP {} {}", assessment.role, join_display(revisions, ", "));
    let verdict = assessment.verdict.to_string();
    let colour = match assessment.verdict {
        CertificateVerdict::Certified => "#16733a",
        CertificateVerdict::Incomplete => "#8c5a00",
        CertificateVerdict::Failed => "#bf2330",
    };
    let label_width = compute_width(&label);
    let total_width = label_width + compute_width(&verdict);
    let (label_panel, verdict_panel) = (
        render_panel(0, "#444b55", &label),
        render_panel(label_width, colour, &verdict),
    );
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{total_width}" height="20" role="img">
  <title>{label}: {verdict}</title>
  <clipPath id="round"><rect width="{total_width}" height="20" rx="3"/></clipPath>
  <g clip-path="url(#round)" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">
    {label_panel}
    {verdict_panel}
  </g>
</svg>
"##
    )
}

fn compute_width(text: &str) -> usize {
    text.len() * CHARACTER_WIDTH + 2 * PADDING
}

fn render_panel(x_offset: usize, colour: &str, text: &str) -> String {
    let width = compute_width(text);
    let (start, length) = (x_offset + PADDING, width - 2 * PADDING);
    format!(
        r##"<rect x="{x_offset}" width="{width}" height="20" fill="{colour}"/><text x="{start}" y="14" fill="#fff" textLength="{length}" lengthAdjust="spacingAndGlyphs">{text}</text>"##
    )
}
