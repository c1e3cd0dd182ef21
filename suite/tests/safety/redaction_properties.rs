//! Seeded property tests: redaction changes no verdict and breaks no replay.

use base64::prelude::{BASE64_STANDARD, Engine};
use mcp_proctor::internal::judge::{Judge, pattern};
use mcp_proctor::internal::protocol::{Revision, Role, Transport, header, meta};
use mcp_proctor::internal::transcript::{
    ConnectionId, ConnectionInfo, Event, EventKind, ExchangeId, Redactor, TestedRoles,
};
use mcp_proctor::internal::vector::{response, template};
use mcp_proctor::judge::Status;
use mcp_proctor::protocol::http::{HttpHead, HttpRequest};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
struct Scenario {
    secret: String,
    /// Whether the redactor is given `secret`, or has to recognise it.
    is_known: bool,
    schema: Value,
    /// The string that is validated against `schema`.
    value: String,
    tool_name: String,
    uri: String,
    blob: String,
}

fn generate_scenario() -> impl Strategy<Value = Scenario> {
    let known = "[0-9a-f]{6}7a7[0-9a-f]{23}|[A-Z]{2}[a-z][0-9][A-Za-z0-9+/]{20}|k7Q[a-zé \"\\\\%{/]{9,30}Z9";
    let secrets = prop_oneof![
        known.prop_map(|secret| (secret, true)),
        "(ghp_|sk-|hf_)aB3[A-Za-z0-9]{33}".prop_map(|secret| (secret, false)),
    ];
    secrets.prop_flat_map(|(secret, is_known)| {
        let length = secret.chars().count();
        let prefix = regex::escape(&secret[..3]);
        let schemas = vec![
            json!({"pattern": "^[0-9a-f]{32}$"}),
            json!({"pattern": "^[a-z0-9-]+$"}),
            json!({"pattern": format!("^{prefix}.{{{}}}$", length - 3)}),
            json!({"not": {"pattern": "[A-Z]"}}),
            json!({"minLength": length, "maxLength": length}),
            json!({"maxLength": length - 1}),
            json!({"enum": [secret, "other"], "minLength": 12}),
            json!({"const": secret}),
            json!({"format": "uuid"}),
        ];
        let embed = |templates: &[&str]| {
            select(Vec::from_iter(
                templates.iter().map(|text| text.replace('@', &secret)),
            ))
        };
        let blobs =
            ["", "a", "ab"].map(|prefix| BASE64_STANDARD.encode(format!("{prefix}{secret}")));
        let parts = (
            select(schemas),
            embed(&["@", "@", "key @"]),
            embed(&["search", "@_search"]),
            embed(&["db://host/@", "db://host/?q=@", "@"]),
            select([&blobs[..], std::slice::from_ref(&secret)].concat()),
        );
        parts.prop_map(move |(schema, value, tool_name, uri, blob)| Scenario {
            secret: secret.clone(),
            is_known,
            schema,
            value,
            tool_name,
            uri,
            blob,
        })
    })
}

impl Scenario {
    fn create_redactor(&self) -> Redactor {
        let mut redactor = Redactor::default();
        if self.is_known {
            redactor.add_secret(&self.secret);
        }
        redactor
    }

    /// Each request's method and params, and its result.
    fn list_calls(&self) -> [(&str, Value, Value); 4] {
        let mut property = self.schema.clone();
        property["type"] = "string".into();
        let output = json!({"type": "object", "properties": {"value": property}});
        let mut input = output.clone();
        input["properties"]["value"][header::ANNOTATION] = "Value".into();
        let tool = json!({"name": self.tool_name, "inputSchema": input, "outputSchema": output});
        let structured = json!({"value": self.value, &self.secret: 1});
        let content = json!([
            {"type": "text", "text": structured.to_string()},
            {"type": "image", "mimeType": "image/png", "data": self.blob},
        ]);
        [
            ("tools/list", json!({}), json!({"tools": [tool]})),
            (
                "resources/list",
                json!({}),
                json!({"resources": [{"name": "a", "uri": self.uri}]}),
            ),
            (
                "tools/call",
                json!({"name": self.tool_name, "arguments": {"value": self.value}}),
                json!({"content": content, "structuredContent": structured}),
            ),
            (
                "resources/read",
                json!({"uri": self.uri}),
                json!({"contents": [{"uri": self.uri, "blob": self.blob}]}),
            ),
        ]
    }

    /// Stateless traffic over HTTP, where headers mirror the name and the argument.
    fn build_events(&self) -> Vec<Event> {
        let revision = Revision::from_date("2026-07-28");
        let opening = ConnectionInfo {
            revision,
            tested: TestedRoles::Both,
            ..ConnectionInfo::observed(Transport::Http, None)
        };
        let calls = self.list_calls();
        let input_schema = calls[0].2["tools"][0]["inputSchema"].clone();
        let mut kinds = vec![EventKind::Open(opening)];
        for (id, (method, mut params, mut result)) in (0..).zip(calls) {
            params["_meta"] =
                json!({meta::PROTOCOL_VERSION: revision, meta::CLIENT_CAPABILITIES: {}});
            result["resultType"] = "complete".into();
            result["ttlMs"] = 0.into();
            result["cacheScope"] = "private".into();
            let body = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
            let mirrors = header::derive_mirrors(&body, Some(&input_schema));
            let mirrors = mirrors
                .iter()
                .filter_map(|mirror| Some((mirror.name.clone(), mirror.encoded()?)));
            let content_type = [("Content-Type", "application/json")];
            let mut request = HttpRequest {
                method: "POST".into(),
                url: "http://127.0.0.1/mcp".into(),
                headers: content_type.into_iter().collect(),
                body: (&body).into(),
            };
            request.headers.0.extend(mirrors);
            let head = HttpHead {
                status: 200,
                headers: content_type.into_iter().collect(),
            };
            let data = (&json!({"jsonrpc": "2.0", "id": id, "result": result})).into();
            let exchange = ExchangeId(id);
            kinds.extend([
                EventKind::HttpRequest { exchange, request },
                EventKind::HttpHead { exchange, head },
                EventKind::HttpBody { exchange, data },
                EventKind::HttpEnd {
                    exchange,
                    by: Role::Server,
                    error: None,
                },
            ]);
        }
        let connection = ConnectionId(1);
        (1..)
            .zip(kinds)
            .map(|(at, kind)| Event {
                at,
                connection,
                kind,
            })
            .collect()
    }

    /// Whether `text` has the secret's last eight characters, as JSON writes them.
    fn is_leaked_in(&self, text: &str) -> bool {
        let start = self.secret.floor_char_boundary(self.secret.len() - 8);
        let suffix = json!(self.secret[start..]).to_string();
        text.contains(&suffix[1..suffix.len() - 1])
    }
}

fn judge_events(events: &[Event]) -> Vec<(String, Status)> {
    let mut judge = Judge::default();
    for event in events {
        judge.observe(event.clone());
    }
    let results = judge.collect_results(&Redactor::default()).into_iter();
    let results = results.filter(|result| result.status != Status::Skip);
    let mut verdicts: Vec<_> = results.map(|result| (result.id, result.status)).collect();
    verdicts.sort();
    verdicts
}

proptest! {
    #![proptest_config(Config {
        cases: 96,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    })]

    #[test]
    fn redaction_changes_no_verdict(scenario in generate_scenario()) {
        let (events, redactor) = (scenario.build_events(), scenario.create_redactor());
        events.iter().for_each(|event| redactor.discover(event));
        let redacted: Vec<_> = events.iter().map(|event| redactor.redact_event(event)).collect();
        let expected = judge_events(&events);
        prop_assert!(expected.iter().any(|(id, _)| id == "tools/structured-content"));
        prop_assert_eq!(judge_events(&redacted), expected);
        for event in redacted {
            let text = match event.kind {
                EventKind::HttpBody { data, .. } => data.text().into_owned(),
                EventKind::HttpRequest { request, .. } => format!("{:?} {}", request.headers, request.body.text()),
                _ => continue,
            };
            prop_assert!(!scenario.is_leaked_in(&text), "{}", text);
        }
    }

    #[test]
    fn redaction_breaks_no_replay(scenario in generate_scenario()) {
        let mut redactor = Redactor::default();
        redactor.add_secret(&scenario.secret);
        redactor.name_variables([("EXTRA".to_owned(), scenario.secret.clone())]);
        let variables = json!({"env": {"EXTRA": scenario.secret}});
        for (method, params, result) in scenario.list_calls() {
            let request = redactor.redact_template(&template::literal(&params));
            prop_assert_eq!(template::fill(&request, &variables).unwrap(), params);
            let reply = json!({"result": result});
            let expected = response::build_expectation(method, &reply, &scenario.create_redactor());
            let filled = template::fill(&expected, &variables).unwrap();
            prop_assert_eq!(pattern::find_difference(&filled, Some(&reply)), None);
            let stored = json!([request, expected]).to_string();
            prop_assert!(!scenario.is_leaked_in(&stored), "{}", stored);
        }
    }
}
