//! Schemas built to hang or crash a validator. Reaching a harness limit is never a violation.

use mcp_proctor::protocol::schema::{PeerSchema, SchemaProblem};
use serde_json::{Map, Value, json};

fn assert_beyond_limits(schema: &Value) {
    let compiled = PeerSchema::compile(schema);
    assert!(
        matches!(compiled, Err(SchemaProblem::BeyondLimits(_))),
        "{compiled:?}"
    );
}

fn assert_undecided(schema: &Value, value: &Value) {
    let schema = PeerSchema::compile(schema).unwrap();
    assert_eq!(schema.check(value), None);
    assert!(!schema.is_valid(value) && schema.violations(value).is_empty());
}

/// Definitions that each wrap a reference to the next, down to a string.
fn build_reference_chain(length: usize, wrap: impl Fn(Value) -> Value) -> Value {
    let reference = |index: usize| json!({ "$ref": format!("#/$defs/{index}") });
    let mut definitions: Map<_, _> = (0..length)
        .map(|index| (index.to_string(), wrap(reference(index + 1))))
        .collect();
    definitions.insert(length.to_string(), json!({ "type": "string" }));
    json!({ "$ref": "#/$defs/0", "$defs": definitions })
}

fn nest_value(depth: usize, innermost: Value, wrap: impl Fn(Value) -> Value) -> Value {
    (0..depth).fold(innermost, |inner, _| wrap(inner))
}

fn build_nested_arrays(depth: usize) -> Value {
    nest_value(depth, json!(1), |inner| Value::Array(vec![inner]))
}

#[test]
fn reference_cycles_exceed_limits() {
    assert_beyond_limits(&json!({ "$ref": "#" }));
    assert_beyond_limits(&json!({ "$dynamicAnchor": "a", "not": { "$dynamicRef": "#a" } }));
    assert_beyond_limits(&json!({ "properties": {
        "a": { "$ref": "#/properties/b" },
        "b": { "anyOf": [{ "$ref": "#/properties/a" }] },
    } }));
}

#[test]
fn well_founded_recursion_is_validated() {
    let tree = json!({ "type": "array", "items": { "$ref": "#" } });
    let tree = PeerSchema::compile(&tree).unwrap();
    let violations = tree.check(&build_nested_arrays(120)).unwrap();
    assert_eq!(violations[0].pointer, "/0".repeat(120));
}

#[test]
fn exponential_combinators_exceed_limits() {
    for keyword in ["allOf", "anyOf", "oneOf"] {
        assert_beyond_limits(&build_reference_chain(
            60,
            |next| json!({ keyword: [next, next] }),
        ));
    }
    let closed = |inner| json!({ "anyOf": [inner], "unevaluatedProperties": false });
    assert_beyond_limits(&nest_value(50, json!({}), closed));
}

#[test]
fn exponential_recursion_on_deep_value_is_undecided() {
    let branch = json!({ "type": "array", "items": { "$ref": "#" } });
    let schema = json!({ "anyOf": [branch, branch] });
    assert_undecided(&schema, &build_nested_arrays(60));
    let shallow = PeerSchema::compile(&schema).unwrap();
    assert_eq!(shallow.violations(&build_nested_arrays(3)).len(), 1);
}

#[test]
fn unevaluated_keywords_on_deep_value_are_undecided() {
    let self_reference = json!({ "$ref": "#" });
    let arrays = build_nested_arrays(60);
    let objects = nest_value(60, json!(1), |inner| json!({ "a": inner }));
    for (mut schema, value) in [
        (
            json!({ "contains": self_reference, "unevaluatedItems": false }),
            &arrays,
        ),
        (json!({ "unevaluatedItems": self_reference }), &arrays),
        (
            json!({ "properties": { "a": self_reference }, "unevaluatedProperties": false }),
            &objects,
        ),
        (json!({ "unevaluatedProperties": self_reference }), &objects),
    ] {
        schema["type"] = json!(["array", "object"]);
        assert_undecided(&schema, value);
    }
    let contains = |inner| json!({ "contains": inner, "unevaluatedItems": false });
    assert_undecided(&nest_value(60, json!({}), contains), &arrays);
}

#[test]
fn long_reference_chains_are_bounded() {
    assert_beyond_limits(&build_reference_chain(5_000, |next| next));
    assert_beyond_limits(&build_reference_chain(
        30_000,
        |next| json!({ "items": next }),
    ));
    let long = PeerSchema::compile(&build_reference_chain(
        3_000,
        |next| json!({ "items": next }),
    ))
    .unwrap();
    assert!(long.is_valid(&build_nested_arrays(100)));
}

#[test]
fn deepest_allowed_traversal_fits_stack() {
    let wrap = |next| json!({ "anyOf": [next, false] });
    let schema = PeerSchema::compile(&build_reference_chain(195, wrap)).unwrap();
    assert_eq!(schema.violations(&json!(1)).len(), 1);
}

#[test]
fn deep_nesting_is_bounded() {
    let items = |inner| json!({ "items": inner });
    assert!(PeerSchema::compile(&nest_value(125, json!({}), items)).is_ok());
    assert_beyond_limits(&nest_value(200, json!({}), items));
    assert_undecided(&json!({}), &build_nested_arrays(200));
}

#[test]
fn catastrophic_patterns_terminate() {
    let backtracking_input = format!("{}!", "a".repeat(60));
    let regular = PeerSchema::compile(&json!({ "pattern": "^(a+)+$" })).unwrap();
    assert_eq!(regular.violations(&json!(backtracking_input)).len(), 1);
    let boundary = PeerSchema::compile(&json!({ "pattern": r"^(\Ba|a|a?)+\B$|!$" })).unwrap();
    assert_eq!(boundary.violations(&json!(backtracking_input)), []);
    let backtracking = r"^(a|a?)+\1(?=b)$";
    assert_undecided(
        &json!({ "pattern": backtracking }),
        &json!(backtracking_input),
    );
    assert_undecided(
        &json!({ "not": { "patternProperties": { backtracking: false } } }),
        &json!({ backtracking_input: 1 }),
    );
}

#[test]
fn oversized_or_too_many_patterns_exceed_limits() {
    assert_beyond_limits(&json!({ "pattern": "((a{999}b){999}c){999}" }));
    assert_beyond_limits(&json!({ "pattern": "(a)".repeat(10_000) }));
    let patterns = (0..1_000).map(|n| json!({ "pattern": format!("^{n}") }));
    assert_beyond_limits(&json!({ "anyOf": patterns.collect::<Value>() }));
}

#[test]
fn extreme_numbers_are_validated() {
    for (schema, value, valid) in [
        (json!({ "multipleOf": 1e-308 }), json!(0), true),
        (json!({ "multipleOf": 1e308 }), json!(5e-324), false),
        (json!({ "maximum": 1e308 }), json!(u64::MAX), true),
        (json!({ "minItems": u64::MAX }), json!([]), false),
        (json!({ "maxLength": 1e308 }), json!("a"), true),
    ] {
        let violations = PeerSchema::compile(&schema).unwrap().check(&value);
        assert_eq!(
            violations.map(|violations| violations.is_empty()),
            Some(valid),
            "{schema}"
        );
    }
}
