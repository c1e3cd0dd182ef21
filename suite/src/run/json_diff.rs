//! The difference between two JSON values, as the lines of a unified diff.

use std::time::Duration;

use serde_json::Value;
use similar::TextDiff;

const CONTEXT_LINES: usize = 3;
const MAX_LINES: usize = 60;
const DIFF_TIMEOUT: Duration = Duration::from_secs(1);

/// Returns the changed lines with their context, each prefixed by `-`, `+` or a space.
pub(super) fn diff_values(before: Option<&Value>, after: Option<&Value>) -> Vec<String> {
    let [before, after] =
        [before, after].map(|value| value.map(format_for_diff).unwrap_or_default());
    let diff = TextDiff::configure()
        .timeout(DIFF_TIMEOUT)
        .diff_lines(&before, &after);
    let mut lines = Vec::new();
    for hunk in diff.grouped_ops(CONTEXT_LINES) {
        lines.extend((!lines.is_empty()).then(|| "  …".to_owned()));
        let changes = hunk.iter().flat_map(|op| diff.iter_changes(op));
        lines.extend(changes.map(|line| format!("{} {}", line.tag(), line.value().trim_end())));
    }
    if lines.len() > MAX_LINES {
        let more = format!("  … {} more lines", lines.len() - MAX_LINES);
        lines.splice(MAX_LINES.., [more]);
    }
    lines
}

/// Pretty-prints `value` and also breaks strings after escaped line feeds, so that a change in a
/// long text is one short line.
fn format_for_diff(value: &Value) -> String {
    let text = format!("{value:#}\n");
    let pieces: Vec<_> = text
        .split(r"\\")
        .map(|piece| piece.replace(r"\n", "\\n\n"))
        .collect();
    pieces.join(r"\\")
}
