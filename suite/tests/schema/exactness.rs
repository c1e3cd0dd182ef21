//! Patterns follow ECMA-262 and numbers compare exactly, or else the value is undecided.

use mcp_proctor::protocol::schema::{PeerSchema, SchemaProblem};
use serde_json::{Value, json};

/// Whether `value` is valid. `None` if that is undecided.
fn decide_validity(schema: &Value, value: &Value) -> Option<bool> {
    let schema = PeerSchema::compile(schema).unwrap();
    let is_valid = schema.check(value).map(|violations| violations.is_empty());
    assert_eq!(schema.is_valid(value), is_valid == Some(true));
    is_valid
}

#[test]
fn character_classes_and_boundaries_follow_ecma_262() {
    for (pattern, text, expected) in [
        (r"\bcaf\b", "café", true),
        (r"^caf\Bé$", "café", false),
        (r"\bé", "é", false),
        (r"\Bé\B", "é", true),
        (r"\bid\b", "用户id号", true),
        (r"\bid\b", "grid", false),
        (r"^\w+$", "café", false),
        (r"^\W$", "é", true),
        (r"^[^\w]$", "é", true),
        (r"^\d$", "٣", false),
        (r"^\D$", "٣", true),
        (r"^\s$", "\u{feff}", true),
        (r"^\s$", "\u{85}", false),
        (r"^\S*$", "\u{85}", true),
        (r"^.$", "\u{2028}", false),
        (r"^.$", "\r", false),
        (r"^.$", "😀", true),
        (r"^a$", "a\n", false),
        (r"^\p{L}+$", "café", true),
        (r"^(?!x)\w+$", "café", false),
        (r"^(?!x).*\bid\b", "an id", true),
    ] {
        let schema = json!({ "pattern": pattern });
        let actual = decide_validity(&schema, &text.into());
        assert_eq!(actual, Some(expected), "{pattern} on {text:?}");
    }
    let schema = json!({"patternProperties": {r"^caf\b": true}, "additionalProperties": false});
    assert_eq!(decide_validity(&schema, &json!({"café": 1})), Some(true));
}

#[test]
fn word_boundary_with_lookaround_is_undecided_on_non_ascii_text() {
    for schema in [
        json!({"pattern": r"(?!x)\bcaf\b"}),
        json!({"pattern": r"\bcaf\b", "allOf": [{"pattern": "^(?!x)"}]}),
    ] {
        assert_eq!(decide_validity(&schema, &"café".into()), None, "{schema}");
    }
}

#[test]
fn comparison_of_rounded_integers_is_correct_or_undecided() {
    // N is 2^64, and M is 2^64 + 1. Both parse as the same f64.
    for (schema, value, expected) in [
        (r#"{"uniqueItems": true}"#, "[N, M]", None),
        (r#"{"uniqueItems": true}"#, r#"[{"a": N}, {"a": M}]"#, None),
        (r#"{"uniqueItems": true}"#, "[N, 1e30]", Some(true)),
        (r#"{"uniqueItems": true}"#, "[N, 1, 1]", Some(false)),
        (
            r#"{"uniqueItems": true}"#,
            "[9007199254740992, 9007199254740993]",
            Some(true),
        ),
        (r#"{"exclusiveMinimum": N}"#, "M", None),
        (r#"{"exclusiveMaximum": M}"#, "N", None),
        (r#"{"maximum": 18446744073709551615}"#, "N", None),
        (
            r#"{"exclusiveMinimum": -9223372036854775809}"#,
            "-9223372036854775808",
            None,
        ),
        (r#"{"maximum": N}"#, "1e30", Some(false)),
        (r#"{"minimum": 0, "type": "integer"}"#, "M", Some(true)),
        (
            r#"{"maximum": 9007199254740992}"#,
            "9007199254740993",
            Some(false),
        ),
        (r#"{"not": {"const": N}}"#, "M", None),
        (
            r#"{"oneOf": [{"enum": [[N]]}, {"enum": [[M]]}]}"#,
            "[M]",
            None,
        ),
        (r#"{"enum": [N]}"#, "1", Some(false)),
        (r#"{"multipleOf": 274177}"#, "M", None),
        (r#"{"multipleOf": 3}"#, "9007199254740993", Some(true)),
        (r#"{"multipleOf": 0.01}"#, "19.99", Some(true)),
    ] {
        let actual = decide_validity(&parse_template(schema), &parse_template(value));
        assert_eq!(actual, expected, "{value} against {schema}");
    }
}

#[test]
fn enum_of_rounded_integers_is_not_an_invalid_schema() {
    let schema = r#"{"$schema": "http://json-schema.org/draft-04/schema#", "enum": [N, M]}"#;
    let problem = PeerSchema::compile(&parse_template(schema)).unwrap_err();
    assert!(
        matches!(problem, SchemaProblem::BeyondLimits(_)),
        "{problem}"
    );
}

/// Parses JSON in which the words `N` and `M` stand for 2^64 and 2^64 + 1.
fn parse_template(template: &str) -> Value {
    let placeholder = regex::Regex::new(r"\b[NM]\b").unwrap();
    let text = placeholder.replace_all(template, |found: &regex::Captures<'_>| {
        ((1_u128 << 64) + u128::from(&found[0] == "M")).to_string()
    });
    text.parse().unwrap()
}
