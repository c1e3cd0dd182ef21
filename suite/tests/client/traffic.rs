//! Client vector files, and the client rules on passively observed traffic.

use std::collections::BTreeSet;
use std::time::Duration;

use mcp_proctor::internal::judge::Judge;
use mcp_proctor::internal::run::client::{self, ClientRunner, Options, Timeouts};
use mcp_proctor::internal::transcript::{Event, EventKind, Redactor};
use mcp_proctor::internal::vector;
use mcp_proctor::judge::Status;
use mcp_proctor::protocol::Transport;
use mcp_proctor::transport::Launch;
use wildmatch::WildMatch;

use crate::support::PROCTOR;

/// Runs the reference client and returns the findings from its wire events alone, as for a
/// recording.
async fn collect_wire_findings(vectors: &str, options: &[&str]) -> BTreeSet<String> {
    let command: Vec<String> = [&[PROCTOR, "reference", "client"], options]
        .concat()
        .into_iter()
        .map(String::from)
        .collect();
    let timeout = Duration::from_secs(30);
    let runner = ClientRunner::new(
        Launch::from_command(&command).unwrap(),
        Transport::Http,
        Timeouts {
            startup: timeout,
            idle: timeout,
        },
        None,
    );
    let recorder = runner.recorder.clone().with_transcript();
    let run_options = Options {
        names: vec![WildMatch::new(vectors)],
        with_oauth: true,
        ..Options::default()
    };
    client::test_client(&runner, &run_options, vector::client::built_in())
        .await
        .unwrap();
    let mut judge = Judge::default();
    for event in recorder.take_events() {
        if !matches!(
            event.kind,
            EventKind::Note { .. } | EventKind::Exit { .. } | EventKind::Stderr { .. }
        ) {
            judge.observe(Event::clone(&event));
        }
    }
    let results = judge.collect_results(&Redactor::default());
    assert!(
        results
            .iter()
            .filter(|result| result.status == Status::Pass)
            .count()
            > 30
    );
    results
        .into_iter()
        .filter(|result| result.status < Status::Pass)
        .map(|result| result.id)
        .collect()
}

#[tokio::test]
async fn wire_events_alone_produce_no_false_positive() {
    assert_eq!(collect_wire_findings("*", &[]).await, BTreeSet::new());
}

#[tokio::test]
async fn wire_events_alone_detect_modified_request_state() {
    let finding_ids =
        collect_wire_findings("input-rounds", &["--fault", "client/request-state"]).await;
    assert_eq!(finding_ids, ["client/request-state".to_owned()].into());
}

#[test]
fn vector_file_error_includes_line_number() {
    let parse_error = |vector: &str| {
        let text = format!("{{\"format\": 1, \"role\": \"client\", \"vectors\": [\n{vector}]}}");
        vector::client::parse(&text).unwrap_err().to_string()
    };
    assert_eq!(
        parse_error(r#"{"name": "a", "checks": ["ping/answer"]}"#),
        "line 2: there is no client check \"ping/answer\""
    );
    assert!(
        parse_error(r#"{"name": "a", "forms": ["morse"]}"#)
            .starts_with("line 2: unknown variant `morse`")
    );
    assert!(
        parse_error(
            r#"{"name": "a", "replies": [{"on": "ping", "send": [{"result": "${nope}"}]}]}"#
        )
        .contains("no variable \"nope\"")
    );
}

#[test]
fn built_in_vectors_have_unique_names_and_descriptions() {
    let vectors = vector::client::built_in();
    let names: BTreeSet<_> = vectors.iter().map(|vector| &vector.name).collect();
    assert_eq!(names.len(), vectors.len());
    assert!(vectors.iter().all(|vector| vector.about.ends_with('.')));
}
