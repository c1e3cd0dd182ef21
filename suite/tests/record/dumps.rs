//! `judge` on JSON documents, single replies, and logs with very many sessions.

use std::collections::HashSet;

use mcp_proctor::internal::judge::Judge;
use mcp_proctor::internal::protocol::jsonrpc::{build_request, build_result};
use mcp_proctor::internal::protocol::meta;
use mcp_proctor::internal::transcript::{EventKind, Redactor, import};
use mcp_proctor::judge::Status;
use serde_json::{Value, json};

use super::host_logs::build_session;
use super::logs::{build_handshake, collect_findings, judge_text};

#[test]
fn arrays_and_indented_json_get_the_verdict_of_the_same_lines() {
    let formats: [fn(&[Value]) -> String; 7] = [
        |messages| json!(messages).to_string(),
        |messages| format!("{:#}\n", json!(messages)).replace('\n', "\r\n"),
        |messages| {
            messages
                .iter()
                .map(|message| format!("{message:#}\n"))
                .collect()
        },
        |messages| {
            messages
                .iter()
                .map(|message| format!("12:00:01 message: {message:#}\n"))
                .collect()
        },
        |messages| format!("{:#}", json!({"messages": messages})),
        |messages| {
            format!(
                "{:#}",
                messages
                    .iter()
                    .map(|message| json!({"time": 1, "payload": message}))
                    .collect::<Value>()
            )
        },
        |messages| {
            json!([
                {"in": messages[0], "back": messages[1]},
                {"request": messages[2]},
                {"request": messages[3], "response": messages[4]},
            ])
            .to_string()
        },
    ];
    for format in formats {
        for (schema_type, expected_code, expected_findings) in [
            ("object", 0, vec![]),
            ("list", 1, vec![("tools/input-schema", Status::Fail)]),
        ] {
            let text = format(&build_session(schema_type));
            let judged = judge_text(&text);
            assert_eq!(
                (
                    judged.run.code,
                    collect_findings(&judged),
                    judged.report.messages
                ),
                (expected_code, expected_findings, 5),
                "{text}"
            );
        }
    }
}

#[test]
fn a_truncated_document_is_judged_up_to_its_end() {
    let messages = build_session("object");
    let array = format!("{:#}", json!(messages));
    let values: String = messages
        .iter()
        .map(|message| format!("{message:#}\n"))
        .collect();
    for text in [array, values] {
        let judged = judge_text(&text[..text.len() - 40]);
        assert_eq!(
            (collect_findings(&judged), judged.report.messages),
            (vec![], 4)
        );
        judged
            .run
            .assert_exit_code(2)
            .assert_output_contains("the JSON is cut off");
    }
}

#[test]
fn a_reply_without_its_request_is_judged_by_the_shape_of_its_result() {
    let tool = |schema_type| json!([{"name": "walk", "inputSchema": {"type": schema_type}}]);
    let server_meta = json!({meta::SERVER_INFO: {"name": "shop", "version": "1"}});
    let cases = [
        (json!({"tools": tool("object")}), None),
        (json!({"tools": tool("list")}), Some("tools/input-schema")),
        (
            json!({"tools": tool("object"), "resultType": "complete", "ttlMs": 0, "cacheScope": "public", "_meta": server_meta}),
            None,
        ),
        (
            json!({"tools": tool("object"), "resultType": "complete", "_meta": server_meta}),
            Some("caching/hints"),
        ),
        (json!({"content": [{"type": "text", "text": "a"}]}), None),
        (
            json!({"content": [{"type": "text"}]}),
            Some("schema/result"),
        ),
        (
            json!({"contents": [{"uri": "shop://a", "text": "a"}]}),
            None,
        ),
        (
            json!({"messages": [{"role": "user", "content": {"type": "text", "text": "a"}}]}),
            None,
        ),
        (build_handshake()[1]["result"].clone(), None),
    ];
    for (value, expected_check) in cases {
        let text = format!("{:#}", build_result(&7.into(), value));
        let judged = judge_text(&text);
        let expected = Vec::from_iter(expected_check.map(|check| (check, Status::Fail)));
        assert_eq!(collect_findings(&judged), expected, "{text}");
        judged
            .run
            .assert_exit_code(expected_check.is_some().into())
            .assert_output_contains("inferred request");
    }
}

#[test]
fn a_reused_id_is_found_late_in_a_long_session() {
    // Pairs are swapped, so that ranges of ids have to be merged.
    let ids = (2..17_000_u64).map(|id| id ^ 1).chain([16_500]);
    let pings = ids.flat_map(|id| {
        [
            build_request(id, "ping", Value::Null),
            build_result(&id.into(), json!({})),
        ]
    });
    let lines = build_handshake().into_iter().chain(pings).map(|message| {
        let sender = message.get("method").map_or("server", |_| "client");
        format!("{}\n", json!({"from": sender, "message": message}))
    });
    let judged = judge_text(lines.collect::<String>());
    assert_eq!(
        collect_findings(&judged),
        [("client/request-id", Status::Fail)]
    );
    judged
        .run
        .assert_output_contains("the id 16500 was used before");
}

#[test]
fn the_count_of_open_sessions_is_bounded_and_eviction_blames_nobody() {
    let messages = build_session("object");
    let format_line = |session: usize, message: &Value| {
        format!("{}\n", json!({"session": session, "message": message}))
    };
    let session_count = 6000;
    let mut log: String = (0..session_count)
        .flat_map(|session| {
            messages[..2]
                .iter()
                .map(move |message| format_line(session, message))
        })
        .collect();
    // The first session has been evicted by now.
    log.extend(messages[2..].iter().map(|message| format_line(0, message)));
    let (mut judge, mut open_connections, mut max_open) = (Judge::default(), HashSet::new(), 0);
    let imported = import::read(log.as_bytes(), &mut |event| {
        match event.kind {
            EventKind::Open(_) => assert!(open_connections.insert(event.connection)),
            EventKind::Close => assert!(open_connections.remove(&event.connection)),
            _ => assert!(open_connections.contains(&event.connection)),
        }
        max_open = max_open.max(open_connections.len());
        judge.observe(event);
    });
    assert!(
        max_open <= 4097 && open_connections.is_empty(),
        "{max_open}"
    );
    assert_eq!(
        judge
            .build_report("log", &Redactor::default())
            .findings()
            .count(),
        0
    );
    assert!(imported.notes[0].contains("without their handshake"));
}
