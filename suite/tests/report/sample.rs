//! Fixed reports. Their check ids are in no registry, so that no new check changes a snapshot.

use mcp_proctor::internal::report::profile::Profile;
use mcp_proctor::internal::report::{Scored, Scoring};
use mcp_proctor::judge::{CheckResult, Evidence, Report, Source, Status};
use mcp_proctor::protocol::{Revision, Transport};
use serde_json::json;

/// Injection payloads for every output format.
pub const HOSTILE_TEXT: &str = "\u{1b}[2J\u{9b}31m\u{7}\0\u{202e}\u{ffff}\r\n::error::owned\n ##[error]owned \
    </pre></script><script>window.owned=1</script><img src=x onerror=\"window.owned=1\"> ]]> \
    \n```\n# [owned](https://owned.invalid) {0} | &amp;";

pub fn build_result(id: &str, status: Status, cause: &str) -> CheckResult {
    CheckResult {
        id: id.to_owned(),
        revision: Revision::Nov2025,
        transport: Transport::Stdio,
        status,
        cause: cause.to_owned(),
        message: format!("{status} {cause}").trim().to_owned(),
        expected: None,
        spec: "https://spec.invalid/page#rule".to_owned(),
        evidence: Vec::new(),
        vector: None,
        needs_whole_run: false,
        provoked_since: None,
        rerun: None,
        excuse: None,
    }
}

pub fn build_report(results: Vec<CheckResult>) -> Report {
    Report {
        tool: "1.2.3".to_owned(),
        implementation: Some("help-desk 2.0".to_owned()),
        messages: 412,
        duration_ms: 1250,
        ..Report::new("python desk.py", results)
    }
}

pub fn build_evidence(from: Source, text: &str, marked_text: &str) -> Evidence {
    let start = text.find(marked_text).filter(|_| !marked_text.is_empty());
    Evidence {
        from,
        text: text.to_owned(),
        mark: start.map(|start| start..start + marked_text.len()),
    }
}

/// A report with every kind of result.
pub fn build_typical_report() -> Scored {
    let baseline = json!({ "format": 1, "profile": Profile::NEWEST, "known": [
        { "id": "desk/old", "cause": "known", "reason": "fixed upstream" },
        { "id": "desk/fine", "cause": "gone" },
    ]});
    let scoring = Scoring {
        baseline: serde_json::from_value(baseline).unwrap(),
        ..Scoring::default()
    };
    let mut results = vec![
        build_wrong_code_finding(Revision::Nov2025),
        build_wrong_code_finding(Revision::Jul2026),
        build_long_reply_finding(),
        build_result("desk/old", Status::Fail, "known"),
        build_result("desk/unclear", Status::Error, "limit"),
        build_result("desk/fine", Status::Pass, ""),
        build_result("wire/absent", Status::Skip, ""),
    ];
    results.extend(["a", "b", "c", "d"].map(|tool| build_result("desk/names", Status::Warn, tool)));
    scoring.score(Report {
        notes: vec!["1 tool was not called: --allow-tool cancel_order allows it".to_owned()],
        ..build_report(results)
    })
}

/// A report with `HOSTILE_TEXT` in every field that the target can influence.
pub fn build_hostile_report() -> Scored {
    let text = || HOSTILE_TEXT.to_owned();
    let finding = CheckResult {
        message: text(),
        expected: Some(text()),
        spec: "javascript:window.owned=1".to_owned(),
        evidence: vec![
            build_evidence(Source::Server, HOSTILE_TEXT, "#[err"),
            build_evidence(Source::Stderr, HOSTILE_TEXT, ""),
        ],
        vector: Some(text()),
        rerun: Some(text()),
        ..build_result(HOSTILE_TEXT, Status::Fail, HOSTILE_TEXT)
    };
    let skip = CheckResult {
        message: "::error::owned".to_owned(),
        ..build_result("desk/skip", Status::Skip, "")
    };
    Scoring::default().score(Report {
        implementation: Some(text()),
        notes: vec![text(), "  ::error::owned".to_owned()],
        ..Report::new(HOSTILE_TEXT, vec![finding, skip])
    })
}

/// 10,000 results, half of them findings with evidence.
pub fn build_large_report() -> Scored {
    let pair = |index: usize| {
        let finding = CheckResult {
            id: format!("part-{}/check-{index}", index % 20),
            ..build_wrong_code_finding(Revision::Nov2025)
        };
        [
            finding,
            build_result(&format!("fine/check-{index}"), Status::Pass, ""),
        ]
    };
    Scoring::default().score(build_report((0..5000).flat_map(pair).collect()))
}

fn build_wrong_code_finding(revision: Revision) -> CheckResult {
    let reply = r#"{"jsonrpc":"2.0","id":7,"error":{"code":-32602,"message":"無効"}}"#;
    CheckResult {
        revision,
        message: "an unknown method got error -32602".to_owned(),
        expected: Some("error -32601".to_owned()),
        evidence: vec![
            build_evidence(
                Source::Client,
                r#"{"jsonrpc":"2.0","id":7,"method":"no/such"}"#,
                "",
            ),
            build_evidence(Source::Server, reply, "-32602"),
        ],
        rerun: Some("mcp-proctor server --only wire/code -- python desk.py".to_owned()),
        ..build_result("wire/code", Status::Fail, "wrong-code")
    }
}

fn build_long_reply_finding() -> CheckResult {
    let filler = r#"{"name":"票"},"#.repeat(100);
    let reply =
        format!("HTTP 200\r\ncontent-type: application/json\r\n\r\n[{filler}null,{filler}0]");
    CheckResult {
        transport: Transport::Http,
        message: "a tool is null".to_owned(),
        evidence: vec![
            build_evidence(Source::Server, &reply, "null"),
            build_evidence(Source::Harness, "the server exited with status 1", ""),
        ],
        vector: Some("findings/null tool.json".to_owned()),
        ..build_result("desk/list", Status::Fail, "null")
    }
}
