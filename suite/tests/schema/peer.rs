//! Valid and invalid schemas as targets publish them.

use mcp_proctor::protocol::schema::{PeerSchema, SchemaProblem};
use serde_json::{Value, json};

use super::format_violations;

const DRAFT_7: &str = "http://json-schema.org/draft-07/schema#";

fn get_compile_error(schema: &Value) -> SchemaProblem {
    PeerSchema::compile(schema).unwrap_err()
}

fn validate_value(schema: &Value, value: &Value) -> Vec<String> {
    format_violations(&PeerSchema::compile(schema).unwrap().check(value).unwrap())
}

#[test]
fn invalid_schema_error_names_keyword() {
    for (property, pointer) in [
        (json!({ "type": "text" }), "/properties/a/type"),
        (json!({ "required": true }), "/properties/a/required"),
        (json!({ "items": [{}] }), "/properties/a/items"),
        (json!({ "pattern": "(a" }), "/properties/a/pattern"),
    ] {
        let error = get_compile_error(&json!({ "properties": { "a": property } }));
        let SchemaProblem::Invalid(violation) = error else {
            panic!("{pointer}: {error:?}");
        };
        assert_eq!(violation.pointer, pointer);
    }
}

#[test]
fn relative_ref_under_an_https_id_is_remote() {
    let schema = json!({ "$id": "https://schemas.invalid/tool.json", "$ref": "part.json" });
    let expected = SchemaProblem::RemoteRef("https://schemas.invalid/part.json".into());
    assert_eq!(get_compile_error(&schema), expected);
}

#[test]
fn declared_dialect_is_used() {
    let tuple = json!({ "$schema": DRAFT_7, "items": [{ "type": "string" }] });
    assert_eq!(
        validate_value(&tuple, &json!([1])),
        ["/0: expected a string, got 1"]
    );
    let unknown_dialect = "https://dialect.invalid/v1";
    assert_eq!(
        get_compile_error(&json!({ "$schema": unknown_dialect })),
        SchemaProblem::UnknownDialect(unknown_dialect.to_owned())
    );
}

#[test]
fn every_standard_dialect_has_its_metaschema() {
    for draft in [
        "draft-04",
        "draft-06",
        "draft-07",
        "draft/2019-09",
        "draft/2020-12",
    ] {
        let dialect = format!("https://json-schema.org/{draft}/schema");
        let with_item_type = |kind| json!({ "$schema": dialect, "items": { "type": kind } });
        assert_eq!(
            validate_value(&with_item_type("string"), &json!([1])).len(),
            1
        );
        assert!(matches!(
            get_compile_error(&with_item_type("text")),
            SchemaProblem::Invalid(_)
        ));
    }
}

#[test]
fn reference_with_non_uri_characters_is_never_invalid() {
    for name in ["Page<Item>", "a b", "List[é]"] {
        let reference = json!({ "$ref": format!("#/definitions/{name}") });
        let schema = json!({ "$schema": DRAFT_7, "items": reference, "definitions": { name: {} } });
        let compiled = PeerSchema::compile(&schema);
        assert!(
            matches!(compiled, Ok(_) | Err(SchemaProblem::BeyondLimits(_))),
            "{name}: {compiled:?}"
        );
    }
}

#[test]
fn dangling_reference_is_located() {
    for target in ["#/$defs/Gone", "#gone", "#/allOf/7"] {
        let schema = json!({ "allOf": [{}], "properties": { "a": { "$ref": target } } });
        let error = get_compile_error(&schema);
        let SchemaProblem::DanglingRef(violation) = error else {
            panic!("{target}: {error:?}");
        };
        assert_eq!(violation.pointer, "/properties/a/$ref");
    }
}

#[test]
fn remote_reference_is_not_fetched() {
    for target in ["https://schemas.invalid/a.json", "other.json"] {
        let expected = SchemaProblem::RemoteRef(target.to_owned());
        assert_eq!(get_compile_error(&json!({ "$ref": target })), expected);
    }
}

#[test]
fn every_kind_of_local_reference_resolves() {
    let text = |key: &str, name: &str| json!({ key: name, "type": "string" });
    for schema in [
        json!({ "$ref": "#/definitions/a%20b", "definitions": { "a b": { "type": "string" } } }),
        json!({ "$ref": "#a", "$defs": { "a": text("$anchor", "a") } }),
        json!({ "$dynamicRef": "#a", "$defs": { "a": text("$dynamicAnchor", "a") } }),
        json!({ "$id": "https://a.invalid/x", "$ref": "y", "$defs": { "a": text("$id", "y") } }),
        json!({ "$id": "urn:a:b", "$ref": "#/$defs/a", "$defs": { "a": { "type": "string" } } }),
        json!({ "type": "string", "default": { "$ref": "#/gone" }, "properties": { "$ref": {} } }),
    ] {
        assert_eq!(
            validate_value(&schema, &json!(1)),
            ["expected a string, got 1"]
        );
    }
}

#[test]
fn metaschema_reference_resolves() {
    for dialect in [DRAFT_7, "https://json-schema.org/draft/2020-12/schema"] {
        let schema = json!({ "$ref": dialect });
        assert_eq!(
            validate_value(&schema, &json!({ "not": { "title": 1 } })).len(),
            1
        );
    }
}

#[test]
fn nullable_value_reports_violations_of_matching_alternative() {
    let address = json!({ "type": "object", "required": ["city"], "additionalProperties": false });
    let schema = json!({ "anyOf": [address, { "type": "null" }] });
    assert_eq!(validate_value(&schema, &json!({})), ["/city: missing"]);
    assert_eq!(
        validate_value(&schema, &json!(5)),
        ["5 fits none of the alternatives"]
    );
}

#[test]
fn formats_are_not_asserted() {
    let schema = json!({ "$schema": DRAFT_7, "format": "email" });
    assert!(validate_value(&schema, &json!("no address")).is_empty());
}

#[test]
fn content_keywords_are_not_asserted() {
    let schema = json!({
        "$schema": DRAFT_7, "contentEncoding": "base64", "contentMediaType": "application/json",
    });
    assert!(validate_value(&schema, &json!("neither")).is_empty());
}

#[test]
fn lookaround_patterns_are_evaluated() {
    let schema = json!({ "pattern": r"^(?!\.)(?!.*\.\.)[a-z.]+@[a-z]+$" });
    assert!(validate_value(&schema, &json!("a.b@c")).is_empty());
    assert_eq!(validate_value(&schema, &json!("a..b@c")).len(), 1);
}

#[test]
fn pattern_in_other_regex_dialect_is_never_invalid() {
    let python = [r"(?P<a>x)(?P=a)\Z", r"(?a)\w", r"\N{DASH}", r"a{,3}\-\_"];
    let ecma = [r"([^])", r"[[]", r"(?<=a+)b", r"\ud83d", "(a{999}){999}"];
    for pattern in python.into_iter().chain(ecma) {
        for schema in [
            json!({ "pattern": pattern }),
            json!({ "$schema": DRAFT_7, "patternProperties": { pattern: {} } }),
        ] {
            let compiled = PeerSchema::compile(&schema);
            assert!(
                matches!(compiled, Ok(_) | Err(SchemaProblem::BeyondLimits(_))),
                "{pattern}: {compiled:?}"
            );
        }
    }
}

#[test]
fn large_value_is_validated_with_violation_pointer() {
    let row =
        json!({ "properties": { "id": { "anyOf": [{ "type": "integer" }, { "type": "null" }] } } });
    let mut rows = vec![json!({ "id": 1 }); 100_000];
    rows.push(json!({ "id": "x" }));
    assert_eq!(
        validate_value(&json!({ "items": row }), &rows.into()),
        ["/100000/id: \"x\" fits none of the alternatives"]
    );
}
