//! SARIF 2.1.0, for code scanning: a rule per check, and a result per finding.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};
use url::form_urlencoded::byte_serialize;

use super::summary::{ResultGroup, describe_suppression};
use super::{Scored, Verdict};
use crate::files::versioned;
use crate::judge::find_check;
use crate::model::{CheckResult, Status};
use crate::util::text::{escape_control_characters, join_display, sha256_hex};

const SCHEMA: &str =
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

pub fn render(scored: &Scored) -> Result<String> {
    let (findings, errors): (Vec<_>, Vec<_>) = scored
        .problem_groups()
        .into_iter()
        .partition(|group| group.representative.status.is_finding());
    let by_check = findings
        .iter()
        .map(|group| (&group.representative.id, group.representative));
    let rules: Vec<_> = BTreeMap::from_iter(by_check)
        .into_values()
        .map(build_rule)
        .collect();
    let source = find_source_file(&scored.report.target);
    let results: Vec<_> = findings
        .iter()
        .map(|group| build_result(scored, group, &source))
        .collect();
    versioned::to_json(&json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {
                "driver": { "name": "mcp-proctor", "version": scored.report.tool, "rules": rules },
            },
            "invocations": [build_invocation(scored, &errors)],
            "results": results,
        }],
    }))
}

fn build_rule(result: &CheckResult) -> Value {
    let summary = find_check(&result.id).map_or(result.id.as_str(), |check| check.summary);
    let mut rule = json!({
        "id": result.id,
        "shortDescription": build_message(summary),
        "help": build_message(&format!("{summary} {}", result.spec)),
    });
    if let Some(link) = result.link() {
        rule["helpUri"] = link.into();
    }
    rule
}

fn build_result(scored: &Scored, group: &ResultGroup, source: &str) -> Value {
    let representative = group.representative;
    let is_error = representative.status == Status::Fail || scored.strict;
    let suppressions = representative.excuse.iter();
    let suppressions: Vec<_> = suppressions
        .map(|excuse| json!({ "kind": "external", "justification": describe_suppression(excuse) }))
        .collect();
    json!({
        "ruleId": representative.id,
        "level": if is_error { "error" } else { "warning" },
        "message": build_message(&format!("{} ({})", representative.message, group.format_scopes())),
        "locations": [{
            "physicalLocation": {
                "artifactLocation": { "uri": encode_uri(representative.vector.as_deref().unwrap_or(source)) },
                "region": { "startLine": 1 },
            },
        }],
        // GitHub tells alerts apart by this member alone.
        "partialFingerprints": { "primaryLocationLineHash": sha256_hex(representative.name()) },
        "suppressions": suppressions,
        "properties": {
            "cause": representative.cause,
            "expected": representative.expected,
            "evidence": representative.evidence,
            "rerun": representative.rerun,
        },
    })
}

fn build_invocation(scored: &Scored, errors: &[ResultGroup]) -> Value {
    let notice = |level, text: String| json!({ "level": level, "message": build_message(&text) });
    let errors = errors.iter().map(|group| group.representative);
    let errors = errors.map(|error| notice("error", format!("{}: {}", error.id, error.message)));
    let stale = scored.stale.iter();
    let stale = stale.map(|known| notice("error", format!("{known}: {}", known.stale_reason())));
    let notes = scored
        .report
        .notes
        .iter()
        .map(|note| notice("note", note.clone()));
    json!({
        "executionSuccessful": scored.verdict != Verdict::Incomplete,
        "exitCode": scored.verdict.exit_code(),
        "toolExecutionNotifications": errors.chain(stale).chain(notes).collect::<Vec<_>>(),
    })
}

/// In a SARIF message, braces are placeholders and brackets are links.
fn build_message(text: &str) -> Value {
    let text = escape_control_characters(text)
        .replace('{', "{{")
        .replace('}', "}}");
    let text = text
        .replace('\\', "\\\\")
        .replace('[', "\\[")
        .replace(']', "\\]");
    json!({ "text": text })
}

/// Code scanning requires a file for every result. Uses the last relative file path in `target`, or
/// else `.`.
fn find_source_file(target: &str) -> String {
    let words = shlex::split(target).unwrap_or_default();
    let is_relative_file =
        |word: &String| Path::new(word).is_relative() && Path::new(word).is_file();
    words
        .into_iter()
        .rfind(is_relative_file)
        .unwrap_or_else(|| ".".to_owned())
}

fn encode_uri(path: &str) -> String {
    let segment =
        |name: &str| String::from_iter(byte_serialize(name.as_bytes())).replace('+', "%20");
    join_display(path.split('/').map(segment), "/")
}
