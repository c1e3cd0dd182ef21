//! Values from JSON Schema.

use mcp_proctor::generate::values::Values;
use mcp_proctor::generate::{Choices, strategy};
use mcp_proctor::protocol::schema::PeerSchema;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};

const DRAFT_07: &str = "http://json-schema.org/draft-07/schema#";

fn compile_values(schema: &Value) -> Values {
    Values::new(schema).unwrap_or_else(|| panic!("cannot use {schema}"))
}

fn build_ticket_schema() -> Value {
    json!({
        "type": "object",
        "additionalProperties": false,
        "required": ["id", "title"],
        "properties": {
            "id": {"type": "integer", "minimum": 1, "maximum": 100},
            "title": {"type": "string", "maxLength": 10, "examples": ["Printer"]},
            "state": {"type": "string", "enum": ["open", "closed"]},
            "owner": {"anyOf": [{"$ref": "#/$defs/Person"}, {"type": "null"}], "default": null},
            "callbackUrl": {"type": "string", "examples": ["https://real.example.com/"]},
            "tags": {"type": "array", "items": {"type": "string", "pattern": "^[a-z]+$"}}
        },
        "$defs": {"Person": {
            "type": "object",
            "required": ["email"],
            "properties": {"email": {"type": "string", "format": "email"}}
        }}
    })
}

#[rustfmt::skip]
fn build_complex_schemas() -> Vec<Value> {
    vec![
        build_ticket_schema(),
        json!({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}),
        json!({"type": "integer", "minimum": 11, "maximum": 40, "multipleOf": 7}),
        json!({"type": "number", "maximum": -2.2, "multipleOf": 0.25}),
        json!({"type": "integer", "exclusiveMinimum": 9_007_199_254_740_992_i64}),
        json!({"type": "string", "pattern": r"^\d{3}-[\w.]+$", "minLength": 20, "maxLength": 24}),
        json!({"type": "string", "pattern": r"^(?=.*[A-Z])(?=.*\d)(?!\.).{8,}$"}),
        json!({"type": "string", "format": "uuid", "pattern": "^[0-9a-fA-F-]{36}$"}),
        json!({"type": "string", "default": 7, "not": {"const": "test"}}),
        json!({"type": "array", "items": {"type": "integer"}, "minItems": 5, "uniqueItems": true}),
        json!({"prefixItems": [{"type": "boolean"}, {"type": "null"}], "items": false, "minItems": 2}),
        json!({"type": "array", "contains": {"const": 9}, "minContains": 2}),
        json!({"$schema": DRAFT_07, "items": [{"$ref": "#/definitions/a%20b"}], "minItems": 1,
            "additionalItems": false, "definitions": {"a b": {"type": "integer", "minimum": 5}}}),
        json!({"required": ["next"], "type": "object",
            "properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}),
        json!({"$ref": "#tree", "$defs": {"t": {"$anchor": "tree", "type": "object", "required": ["kids"],
            "properties": {"kids": {"type": "array", "items": {"$ref": "#tree"}}}}}}),
        json!({"allOf": [{"required": ["a"], "properties": {"a": {"type": "integer", "minimum": 3}}},
            {"properties": {"a": {"maximum": 4}}}]}),
        json!({"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
            "properties": {"a": {"type": "string"}, "b": {"type": "string"}}}),
        json!({"required": ["kind"], "properties": {"kind": {"enum": ["x", "y"]}},
            "if": {"properties": {"kind": {"const": "x"}}},
            "then": {"required": ["x"]}, "else": {"required": ["y"]}}),
        json!({"patternProperties": {"^x-[a-z]+$": {"type": "integer"}}, "minProperties": 2,
            "additionalProperties": false}),
        json!({"required": ["a"], "dependentRequired": {"a": ["b"]}}),
    ]
}

#[test]
fn simplest_and_fullest_produce_realistic_arguments() {
    let values = compile_values(&build_ticket_schema());
    assert_eq!(
        values.simplest(),
        Some(json!({"id": 1, "title": "Printer"}))
    );
    let fullest = json!({
        "id": 1, "title": "Printer", "state": "open", "owner": {"email": "test@example.invalid"},
        "callbackUrl": "https://example.invalid/", "tags": ["aaaa"]
    });
    assert_eq!(values.fullest(), Some(fullest));
}

#[test]
fn invalid_values_start_with_one_per_keyword() {
    let invalid = compile_values(&build_ticket_schema()).invalid();
    let violations: Vec<_> = invalid
        .iter()
        .map(|sample| (sample.keyword, sample.pointer.as_str()))
        .collect();
    assert_eq!(
        violations[..3],
        [("required", "/id"), ("type", "/id"), ("enum", "/state")]
    );
    for expected in [
        ("additionalProperties", "/unexpected"),
        ("maximum", "/id"),
        ("minimum", "/id"),
        ("maxLength", "/title"),
        ("pattern", "/tags/0"),
        ("required", "/owner/email"),
    ] {
        assert!(
            violations.contains(&expected),
            "{expected:?} is not in {violations:?}"
        );
    }
    assert_eq!(
        invalid[2].value,
        json!({"id": 1, "title": "Printer", "state": "unexpected"})
    );
}

#[test]
fn boundaries_include_each_limit() {
    let boundaries = compile_values(&build_ticket_schema()).boundaries();
    for (member, boundary) in [
        ("id", json!(100)),
        ("title", json!("")),
        ("title", json!("😀".repeat(10))),
        ("state", json!("closed")),
        ("tags", json!([])),
    ] {
        assert!(
            boundaries.iter().any(|value| value[member] == boundary),
            "{boundary}"
        );
    }
}

#[test]
fn valid_values_validate_and_invalid_values_have_one_violation() {
    for schema in build_complex_schemas() {
        let (values, validator) = (
            compile_values(&schema),
            PeerSchema::compile(&schema).unwrap(),
        );
        let simplest = values
            .simplest()
            .unwrap_or_else(|| panic!("no value for {schema}"));
        let samples: Vec<_> = (0..40)
            .filter_map(|n| values.valid(&mut Choices::seeded(1, n)))
            .collect();
        assert!(
            samples.iter().any(|value| *value != simplest) || simplest == json!([false, null]),
            "{schema}"
        );
        for value in samples.iter().chain(&values.boundaries()) {
            assert!(validator.is_valid(value), "{value} for {schema}");
        }
        let invalid_samples =
            (0..20).filter_map(|n| values.any_invalid(&mut Choices::seeded(2, n)));
        for invalid in invalid_samples.chain(values.invalid()) {
            assert_eq!(validator.violations(&invalid.value).len(), 1, "{invalid:?}");
        }
    }
}

#[test]
fn unsatisfiable_or_oversized_schemas_yield_none() {
    for schema in [
        json!(false),
        json!({"type": "integer", "minimum": 2, "maximum": 1}),
        json!({"type": "object", "required": ["a"], "properties": {"a": {"$ref": "#"}}}),
        json!({"type": "string", "minLength": 4_000_000_000_u64}),
        json!({"$ref": "https://example.invalid/schema"}),
    ] {
        assert_eq!(
            Values::new(&schema).and_then(|values| values.simplest()),
            None
        );
    }
}

#[test]
fn proptest_shrinks_to_minimal_failing_value() {
    let values = compile_values(&build_ticket_schema());
    let mut runner = TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 20_000,
        ..Config::default()
    });
    let failure = runner.run(
        &strategy(|choices| values.valid(choices).unwrap()),
        |value| {
            proptest::prop_assert!(value["id"] != 100);
            Ok(())
        },
    );
    let Err(proptest::test_runner::TestError::Fail(_, smallest)) = failure else {
        panic!("the upper limit was never generated");
    };
    assert_eq!(smallest, json!({"id": 100, "title": "test"}));
}
