//! The vector format: loading, variables, patterns, and `replay` of user-written vectors.

use mcp_proctor::internal::judge::pattern;
use mcp_proctor::internal::vector::{self, template};
use mcp_proctor::judge::Status;
use serde_json::{Value, json};

use crate::support::{RunWithReport, run_cli, run_cli_with_report};

fn build_vector_file(steps: &Value) -> String {
    format!(
        "{:#}\n",
        json!({"format": 1, "vectors": [{"name": "mine", "steps": steps}]})
    )
}

fn replay_vector(text: &str, transport: &str) -> RunWithReport {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("my véctor.json");
    std::fs::write(&path, text).unwrap();
    run_cli_with_report([
        "replay",
        path.to_str().unwrap(),
        "--demo",
        "--transport",
        transport,
    ])
}

#[test]
fn built_in_vectors_load_as_user_files() {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/vectors/server");
    let mut vector_count = 0;
    let mut paths = vec![std::path::PathBuf::from(directory)];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let loaded = vector::parse(&std::fs::read_to_string(&path).unwrap());
        vector_count += loaded
            .unwrap_or_else(|error| panic!("{}: {error}", path.display()))
            .vectors
            .len();
    }
    assert_eq!(vector_count, vector::built_in().len());
}

#[test]
fn parse_error_includes_line_number() {
    let ping = json!({"method": "ping"});
    let cases = [
        (
            build_vector_file(
                &json!([{"request": ping, "expect": {"result": {"$not": {"$contians": 1}}}}]),
            ),
            7,
            r#"did you mean "$contains"?"#,
        ),
        (
            build_vector_file(&json!([{"reqest": ping}])),
            8,
            "unknown field `reqest`",
        ),
        (
            build_vector_file(&json!([{"request": ping, "notify": ping}])),
            7,
            "exactly one of",
        ),
        (
            build_vector_file(&json!([{"request": ping, "expect": {"reslt": {}}}])),
            11,
            "no member \"reslt\"",
        ),
        (
            build_vector_file(&json!([{"request": {"method": "${nope}"}}])),
            7,
            "no variable \"nope\"",
        ),
        (
            build_vector_file(&json!([{"await": "earlier"}])),
            7,
            "no earlier step",
        ),
        (
            build_vector_file(&json!([{"request": ping, "capture": {"a": "result.x"}}])),
            11,
            "not a JSON Pointer",
        ),
        (
            "{\n\"format\": 2,\n\"later\": []}".to_owned(),
            2,
            "format 2",
        ),
        (
            "{\"format\": 1,\n\"vectors\": [,]}".to_owned(),
            2,
            "expected value",
        ),
    ];
    for (text, line, problem) in cases {
        let error = vector::parse(&text).unwrap_err();
        assert!(
            error.line == line && error.problem.contains(problem),
            "{error} in {text}"
        );
    }
}

#[test]
fn malformed_file_is_reported_before_server_starts() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("broken.json");
    std::fs::write(&path, build_vector_file(&json!([{"reqest": {}}]))).unwrap();
    let run = run_cli(["replay", path.to_str().unwrap(), "--", "no-such-program"]);
    assert_eq!(run.code, 2);
    assert!(run.stderr.contains("broken.json:8:"), "{}", run.stderr);
}

#[test]
fn variables_keep_their_type_and_literals_are_not_expanded() {
    let variables = json!({"n": 7, "tool": {"name": "a"}});
    let filled = template::fill(
        &json!(["${n}", "#${n}", {"${tool/name}": "$${n}"}]),
        &variables,
    );
    assert_eq!(filled, Ok(json!([7, "#7", {"a": "${n}"}])));
    for text in ["${n}", "$${n}", "$$", "${", "a ${b} $${c}"] {
        assert_eq!(
            template::fill(&template::literal(&text.into()), &variables),
            Ok(text.into())
        );
    }
}

#[test]
fn pattern_difference_reports_pointer() {
    let value = json!({"a": [1.0, {"b": "some text"}], "c": null});
    let differs_at = |expected: Value| {
        pattern::find_difference(&expected, Some(&value)).map(|difference| difference.pointer)
    };
    assert_eq!(
        differs_at(json!({"a": [1, {"b": {"$contains": "text"}}], "d": {"$absent": true}})),
        None
    );
    assert_eq!(
        differs_at(json!({"a": {"$contains": {"b": {"$valid": {"type": "string"}}}}})),
        None
    );
    assert_eq!(
        differs_at(json!({"a": [1, {"b": "other"}]})).as_deref(),
        Some("/a/1/b")
    );
    assert_eq!(differs_at(json!({"a": [1]})).as_deref(), Some("/a"));
    assert_eq!(
        differs_at(json!({"c": {"$absent": true}})).as_deref(),
        Some("/c")
    );
    assert_eq!(
        differs_at(json!({"$exactly": {"c": null}})).as_deref(),
        Some("")
    );
}

#[test]
fn documented_vector_passes_with_bom_and_crlf() {
    let page = include_str!("../../docs/vectors.md");
    let example = page
        .split("```json\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let from_windows = format!("\u{feff}\r\n{}", example.replace('\n', "\r\n"));
    for (text, transport) in [(example, "stdio"), (&from_windows, "http")] {
        let run_result = replay_vector(text, transport);
        assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
        let passed_results =
            run_result.report.results.iter().filter(|result| {
                result.id == "vector/expectation" && result.status == Status::Pass
            });
        assert_eq!(passed_results.count(), 2, "one for each era");
    }
}

#[test]
fn unmet_expectation_marks_mismatched_value() {
    let call = json!({"method": "resources/read", "params": {"uri": "kb://returns-policy"}});
    let run_result = replay_vector(
        &build_vector_file(
            &json!([{"request": call, "expect": {"result": {"contents": [{"mimeType": "text/html"}]}}}]),
        ),
        "stdio",
    );
    let finding = run_result.report.findings().next().unwrap();
    let reply = finding.evidence.last().unwrap();
    assert_eq!(
        (
            run_result.run.code,
            &reply.text[reply.mark.clone().unwrap()]
        ),
        (1, "\"text/plain\"")
    );
}

#[test]
fn silence_expectation_passes_only_without_response() {
    for transport in ["stdio", "http"] {
        let no_response = replay_vector(
            &build_vector_file(
                &json!([{"notify": {"method": "notifications/other"}, "expect": "silence"}]),
            ),
            transport,
        );
        let answered = replay_vector(
            &build_vector_file(
                &json!([{"request": {"method": "tools/list"}, "expect": "silence"}]),
            ),
            transport,
        );
        assert!(
            no_response
                .ids_with_status(Status::Pass)
                .contains("vector/expectation"),
            "{}",
            no_response.run.stdout
        );
        assert!(
            answered
                .ids_with_status(Status::Fail)
                .contains("vector/expectation"),
            "{}",
            answered.run.stdout
        );
    }
}
