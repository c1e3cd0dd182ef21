use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use mcp_proctor::internal::protocol::header;
use mcp_proctor::internal::transcript::{ConnectionId, Event, EventKind, ExchangeId, Redactor};
use mcp_proctor::protocol::http::{HttpHead, HttpRequest};
use mcp_proctor::transport::Launch;
use serde_json::{Value, json};

fn create_redactor(values: &[&str]) -> Redactor {
    let mut redactor = Redactor::default();
    values.iter().for_each(|value| redactor.add_secret(value));
    redactor
}

fn build_event(kind: EventKind) -> Event {
    Event {
        at: 0,
        connection: ConnectionId(0),
        kind,
    }
}

fn build_request_event(url: &str, headers: &[(&str, &str)], body: &str) -> Event {
    let request = HttpRequest {
        method: "POST".into(),
        url: url.into(),
        headers: headers.iter().copied().collect(),
        body: body.into(),
    };
    let exchange = ExchangeId(0);
    build_event(EventKind::HttpRequest { exchange, request })
}

#[test]
fn secret_is_redacted_in_every_encoding() {
    let redactor = create_redactor(&["Bearer s3\"cr/et é-0123456789"]);
    for (text, redacted) in [
        ("Bearer s3\"cr/et é-0123456789", "Bearer redacted-1"),
        (r#""s3\"cr/et \u00e9-0123456789""#, r#""redacted-1""#),
        (r#"\"s3\\\"cr/et é-0123456789\""#, r#"\"redacted-1\""#),
        ("?k=s3%22cr%2Fet%20%C3%A9-0123456789", "?k=redacted-1"),
        ("got s3\"cr/et é-01…", "got redacted-1…"),
    ] {
        assert_eq!(redactor.redact_text(text), redacted);
    }
}

#[test]
fn placeholders_are_distinct_and_keep_json_and_uris_valid() {
    let redactor = create_redactor(&["first-key", "second-key", "12345678", "pg://u:hunter22@db"]);
    let text = r#"["first-key","second-key",12345678,"pg://u:hunter22@db","hunter22"]"#;
    let redacted = r#"["redacted-1","redacted-2",90000003,"pg://redacted-5.invalid","redacted-4"]"#;
    assert_eq!(redactor.redact_text(text), redacted);
}

#[test]
fn short_values_and_protocol_text_are_not_redacted() {
    let values = [
        "1",
        "debug",
        "string",
        "result",
        "2025-11-25",
        "tools/list",
        "ticket",
    ];
    let text = r#"{"id":1,"result":{"type":"string"}} debug 2025-11-25 tools/list tickets"#;
    assert_eq!(create_redactor(&values).redact_text(text), text);
    assert_eq!(
        create_redactor(&["swordfish"]).redact_text("a swordfish"),
        "a redacted-1"
    );
}

#[test]
fn a_known_secret_is_found_in_every_encoding() {
    let secret = "Zq8/vK+2mW é\"Lx7=Rt5Yb3Nc9Hd";
    let hex: String = secret.bytes().map(|byte| format!("{byte:02X}")).collect();
    let percent: String = secret.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let escaped: String = secret
        .chars()
        .map(|c| format!("\\u{:04X}", u32::from(c)))
        .collect();
    let redactor = create_redactor(&[secret]);
    for encoded in [
        "Zq8/vK%2B2mW%20%C3%A9%22Lx7%3DRt5Yb3Nc9Hd",
        "Zq8%2FvK%2B2mW+%C3%A9%22Lx7%3DRt5Yb3Nc9Hd",
        &percent,
        &percent.replace('%', "%25"),
        &escaped,
        "Lx7=Rt5Yb3Nc9Hd",
    ] {
        assert_eq!(
            redactor.redact_text(&format!("a {encoded} b")),
            "a redacted-1 b"
        );
    }
    assert_eq!(redactor.redact_text("Zq8/vK+..."), "redacted-1...");
    assert_eq!(redactor.redact_text(&hex), "72656461637465642D31");
    for engine in [BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD] {
        for prefix in ["", "a", "ab", "user:"] {
            let encoded = engine.encode(format!("{prefix}{secret} and more"));
            let redacted = redactor.redact_text(&encoded);
            assert_eq!(redacted.len(), encoded.len());
            let decoded = engine.decode(&*redacted).unwrap();
            let leaks = |part: &[u8]| decoded.windows(4).any(|window| window == part);
            assert!(!secret.as_bytes().windows(4).any(leaks), "{redacted}");
            assert!(decoded.ends_with(b"more"));
        }
    }
}

#[test]
fn credentials_are_recognised_by_shape() {
    let token = format!("ghp_{}", "aB3".repeat(12));
    let key = format!(
        "-----BEGIN RSA {0}-----\nMIIBOgIB\nAAJBAKj3==\n-----END RSA {0}-----",
        "PRIVATE KEY"
    );
    for (text, secret) in [
        (&*token, "aB3aB3"),
        (&key, "AAJBAKj3"),
        (
            "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
            "c2lnbmF0dXJl",
        ),
        ("redis://:hunter@cache.invalid", "hunter"),
        ("Server=db;Password=tiger;", "tiger"),
        ("export STRIPE_API_KEY='q8Zr2LmX'", "q8Zr2LmX"),
        ("sent Bearer qZrLmXpWvT", "qZrLmXpWvT"),
        ("Basic dXNlcjpwYXNz", "dXNlcjpwYXNz"),
        ("{'client_secret': 'k3j2h1g0f9'}", "k3j2h1g0f9"),
        (
            r#"{"note":"use k3j2h1g0f9","accessToken":"k3j2h1g0f9"}"#,
            "k3j2h1g0f9",
        ),
        (r#"{"password":4711}"#, "4711"),
        (
            r#"{"properties":{"password":{"default":"tiger"}}}"#,
            "tiger",
        ),
    ] {
        let nested = json!({"text": format!("line\n{text}")}).to_string();
        let plain = Redactor::default().redact_text(text).into_owned();
        assert!(!plain.contains(secret), "{plain}");
        let redacted = Redactor::default().redact_text(&nested).into_owned();
        serde_json::from_str::<Value>(&redacted).unwrap();
        assert!(
            text.starts_with("{\"p") || !redacted.contains(secret),
            "{redacted}"
        );
    }
}

#[test]
fn text_that_only_resembles_a_credential_stays() {
    for text in [
        r#"{"progressToken":"a1b2c3d4e5","nextPageToken":"a1b2c3d4e5","cursor":"a1b2c3d4e5"}"#,
        r#"{"properties":{"password":{"type":"string","description":"Your password"}}}"#,
        r#"{"key":"PROJ-12345","token":"ether","max_tokens":4096,"secret":true}"#,
        r#"["Enter the password: ","next"]"#,
        r#"Bearer resource_metadata="https://a.invalid:8443/x", error="invalid_token""#,
        "Bearer authentication or Basic authentication; password: required",
        "Unexpected token: identifier1 in task-runner-for-everyone-2",
        "db://user:${PASSWORD}@host/{table}?token={token}",
    ] {
        assert_eq!(Redactor::default().redact_text(text), text);
    }
}

#[test]
fn configuration_is_no_secret_unless_its_value_could_be_one() {
    let variables = [
        ("REGION", "eu-west-1"),
        ("DB_NAME", "helpdesk"),
        ("API_URL", "https://api.example.invalid/v2"),
        ("DB_NAME", "x7Kq92LmZp"),
        ("DB_URL", "pg://app:tiger@db"),
        ("EXTRA", "swordfish"),
        ("KEY_NAME", "swordfish"),
    ];
    let launch = Launch {
        env: variables
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        ..Launch::default()
    };
    assert_eq!(launch.secrets(), variables.map(|(_, value)| value)[3..]);
}

#[test]
fn local_paths_keep_their_hierarchy() {
    let mut redactor = Redactor::default();
    redactor.hide_local_paths(&["/data/my project".to_owned()]);
    for (text, expected) in [
        (
            "open '/data/my project/a.db'.",
            "open '/path-1/path-2/path-3'.",
        ),
        (
            "file:///data/my%20project/{name}",
            "file:///path-1/path-2/{name}",
        ),
        (r"at C:\Users\ann", r"at C:\path-4\path-5"),
        (
            "https://a.invalid/home/ann #/home/x /result/id",
            "https://a.invalid/home/ann #/home/x /result/id",
        ),
    ] {
        assert_eq!(redactor.redact_text(text), expected);
    }
}

#[test]
fn credentials_are_detected_in_traffic() {
    let headers = [
        ("Authorization", "Bearer secret-a"),
        ("Cookie", "a=secret-b; b=secret-c"),
        ("X-Api-Key", "secret-d"),
    ];
    let events = [
        build_request_event("http://u:secret-e@h/?access_token=secret-f", &headers, ""),
        build_request_event(
            "http://h/token",
            &[],
            "code=secret-g&client_secret=secret-h",
        ),
        build_event(EventKind::HttpBody {
            exchange: ExchangeId(0),
            data: r#"{"refresh_token": "secret-i", "token_type": "Bearer"}"#.into(),
        }),
    ];
    let mut redactor = Redactor::default();
    for event in &events {
        redactor.collect_secrets(event);
        let redacted = serde_json::to_string(&redactor.redact_event(event)).unwrap();
        assert!(!redacted.contains("secret-"), "{redacted}");
    }
}

#[test]
fn session_id_placeholder_preserves_defects() {
    let placeholder = |id: &str| {
        let head = HttpHead {
            status: 200,
            headers: [(header::SESSION, id)].into_iter().collect(),
        };
        let exchange = ExchangeId(0);
        let mut redactor = Redactor::default();
        redactor.collect_secrets(&build_event(EventKind::HttpHead { exchange, head }));
        redactor.redact_text(id).into_owned()
    };
    assert_eq!(placeholder("3f9c2a7e-51b0-4d6a-9e11"), "redacted-1-1");
    assert_eq!(placeholder("sess-42"), "id-1");
    assert_eq!(placeholder("bad session"), "id- 1");
}

#[test]
fn redacted_base64_header_still_matches_body() {
    let encoded = header::encode("é top-secret");
    let sent = build_request_event("http://h/", &[("Mcp-Name", &encoded)], "é top-secret");
    let encoded = header::encode("é redacted-1");
    let redacted = build_request_event("http://h/", &[("Mcp-Name", &encoded)], "é redacted-1");
    assert_eq!(
        create_redactor(&["top-secret"]).redact_event(&sent),
        redacted
    );
}

#[test]
fn credentials_in_command_arguments_are_secrets() {
    let command = "serve --api-key one= --token=two -e DB_PASSWORD=three --port 80 pg://u:four@db";
    let args: Vec<_> = command.split(' ').map(String::from).collect();
    let secrets = Launch::from_command(&args).unwrap().secrets();
    assert_eq!(secrets, ["one=", "two", "three", "four"]);
}
