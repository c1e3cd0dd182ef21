//! Which changes break clients, and which values are masked.

use mcp_proctor::internal::judge::mask;
use mcp_proctor::internal::run::snapshot::change::{
    ChangeClass, align_masked_values, find_changes,
};
use mcp_proctor::run::snapshot::{Items, Section};
use serde_json::{Value, json};

/// Describes the breaking changes from `before` to `after`, which must differ. `null` means that
/// the item is absent.
fn describe_breaking_changes(section: Section, name: &str, before: Value, after: Value) -> String {
    let [before, after] = [before, after]
        .map(|item| Items::from_iter((!item.is_null()).then(|| (name.to_owned(), item))));
    let all_changes = find_changes(section, &before, &align_masked_values(&before, &after));
    assert!(
        !all_changes.is_empty(),
        "{before:?} and {after:?} do not differ"
    );
    let breaking = all_changes
        .into_iter()
        .filter(|change| change.class == ChangeClass::Breaking);
    breaking
        .map(|change| change.description)
        .collect::<Vec<_>>()
        .join("; ")
}

fn build_tool_with_field(member: &str, field: &Value) -> Value {
    json!({member: {"type": "object", "properties": {"x": field}, "$defs": {"Text": {"type": "string"}}}})
}

#[test]
fn arguments_may_only_widen_and_results_only_narrow() {
    let wide_and_narrow = [
        (json!({"type": "number"}), json!({"type": "integer"})),
        (json!({}), json!({"type": "string"})),
        (
            json!({"type": ["string", "null"]}),
            json!({"type": "string"}),
        ),
        (
            json!({"anyOf": [{"$ref": "#/$defs/Text"}, {"type": "null"}]}),
            json!({"type": "string"}),
        ),
        (json!({"enum": ["a", "b"]}), json!({"enum": ["a"]})),
        (
            json!({"type": "string"}),
            json!({"type": "string", "enum": ["a"]}),
        ),
        (
            json!({"oneOf": [{"const": 1}, {"const": 2}]}),
            json!({"const": 2}),
        ),
        (
            json!({"type": "integer", "minimum": 0}),
            json!({"type": "integer", "exclusiveMinimum": 0}),
        ),
        (
            json!({"type": "string", "maxLength": 9}),
            json!({"type": "string", "maxLength": 8}),
        ),
        (
            json!({"type": "string"}),
            json!({"type": "string", "pattern": "^a"}),
        ),
        (
            json!({"type": "array"}),
            json!({"type": "array", "minItems": 1}),
        ),
        (
            json!({"type": "array", "items": {"type": "number"}}),
            json!({"type": "array", "items": {"type": "integer"}}),
        ),
        (
            json!({"type": "object", "properties": {"y": {}}}),
            json!({"type": "object", "properties": {"y": {}}, "required": ["y"]}),
        ),
    ];
    for (wide, narrow) in &wide_and_narrow {
        for (member, from, to) in [
            ("inputSchema", wide, narrow),
            ("outputSchema", narrow, wide),
        ] {
            let (from, to) = (
                build_tool_with_field(member, from),
                build_tool_with_field(member, to),
            );
            assert_ne!(
                describe_breaking_changes(Section::Tools, "t", from.clone(), to.clone()),
                "",
                "{from} to {to}"
            );
            assert_eq!(
                describe_breaking_changes(Section::Tools, "t", to.clone(), from.clone()),
                "",
                "{to} to {from}"
            );
        }
    }
}

#[test]
fn change_behind_recursive_reference_is_detected() {
    let tree = |kind| json!({"inputSchema": {"$ref": "#/$defs/Node", "$defs": {"Node": {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "size": {"type": kind}}}}}});
    assert!(
        describe_breaking_changes(Section::Tools, "t", tree("number"), tree("integer"))
            .contains("argument size no longer takes any number")
    );
}

#[test]
fn each_breaking_change_is_described_and_its_reverse_is_compatible() {
    let input = |schema| json!({"inputSchema": schema});
    let hint = |name: &str, value: bool| json!({"annotations": {name: value}});
    let answer = |answer| json!({"request": {}, "answer": answer});
    let cases = [
        (Section::Tools, json!({}), Value::Null, "is gone"),
        (Section::Resources, json!({}), Value::Null, "is gone"),
        (Section::Templates, json!({}), Value::Null, "is gone"),
        (Section::Prompts, json!({}), Value::Null, "is gone"),
        (
            Section::Tools,
            input(json!({"properties": {"x": {}}})),
            input(json!({"properties": {"x": {}}, "required": ["x"]})),
            "argument x is now required",
        ),
        (
            Section::Tools,
            input(json!({"properties": {"x": {}}})),
            input(json!({})),
            "argument x is gone",
        ),
        (
            Section::Tools,
            input(json!({})),
            input(json!({"additionalProperties": false})),
            "the input no longer takes other members",
        ),
        (
            Section::Tools,
            json!({"outputSchema": {"properties": {"x": {}}, "required": ["x"]}}),
            json!({"outputSchema": {}}),
            "output x is gone",
        ),
        (
            Section::Tools,
            json!({"outputSchema": {}}),
            json!({}),
            "no longer has an outputSchema",
        ),
        (
            Section::Tools,
            hint("readOnlyHint", true),
            hint("readOnlyHint", false),
            "is less safe: readOnlyHint is no longer true",
        ),
        (
            Section::Tools,
            hint("destructiveHint", false),
            json!({}),
            "is less safe: destructiveHint is no longer false",
        ),
        (
            Section::Tools,
            hint("idempotentHint", true),
            json!({}),
            "is less safe: idempotentHint is no longer true",
        ),
        (
            Section::Tools,
            hint("openWorldHint", false),
            hint("openWorldHint", true),
            "is less safe: openWorldHint is no longer false",
        ),
        (
            Section::Tools,
            json!({"execution": {"taskSupport": "optional"}}),
            json!({"execution": {"taskSupport": "required"}}),
            "taskSupport was optional, is required",
        ),
        (
            Section::Prompts,
            json!({"arguments": [{"name": "x"}]}),
            json!({"arguments": [{"name": "x", "required": true}]}),
            "argument x is now required",
        ),
        (
            Section::Prompts,
            json!({"arguments": [{"name": "x"}]}),
            json!({}),
            "argument x is gone",
        ),
        (
            Section::Resources,
            json!({"mimeType": "text/plain"}),
            json!({}),
            "mimeType was \"text/plain\", is absent",
        ),
        (
            Section::Server,
            json!({"tools": {"listChanged": true}}),
            json!({"tools": {"listChanged": false}}),
            "no longer declares tools.listChanged",
        ),
        (
            Section::Calls,
            answer(json!({"result": {}})),
            answer(json!({"result": {"isError": true}})),
            "gave a result, gives an isError result",
        ),
        (
            Section::Calls,
            answer(json!({"result": {}})),
            answer(json!("no answer")),
            "gave a result, gives no answer",
        ),
        (
            Section::Calls,
            answer(json!({"result": {"structuredContent": {"x": 1}}})),
            answer(json!({"result": {"structuredContent": {}}})),
            "no longer gives result.structuredContent.x",
        ),
    ];
    for (section, before, after, expected) in cases {
        assert_eq!(
            describe_breaking_changes(section, "capabilities", before.clone(), after.clone()),
            expected
        );
        assert_eq!(
            describe_breaking_changes(section, "capabilities", after, before),
            "",
            "the reverse of: {expected}"
        );
    }
    let error = |code, message| answer(json!({"error": {"code": code, "message": message}}));
    assert_eq!(
        describe_breaking_changes(Section::Errors, "e", error(1, "No"), error(2, "No")),
        "gave error 1, gives error 2"
    );
    assert_eq!(
        describe_breaking_changes(Section::Errors, "e", error(1, "No"), error(1, "Sorry")),
        ""
    );
    assert_eq!(
        describe_breaking_changes(
            Section::Tools,
            "t",
            json!({"description": "Old"}),
            json!({"description": "New"})
        ),
        ""
    );
}

#[test]
fn timestamps_and_random_ids_are_masked_but_other_numbers_are_not() {
    let times = [
        "2027-01-02T13:04:05.123+01:00",
        "2027-01-02 13:04",
        "Sat, 02 Jan 2027 13:04:05 GMT",
        "1/2/2027, 1:04:05\u{202f}PM",
        "13:04:05",
        "1798895045",
        "1798895045123",
        "1798895045.25",
    ];
    for time in times {
        assert_eq!(mask::mask_text(&format!("at {time}.")), "at [timestamp].");
    }
    assert_eq!(
        mask::mask_text("n_3F2504E0-4F89-41D3-9A0C-0305E82C3301 9f86d081884c7d659a2f"),
        "n_[uuid] [id]"
    );
    for plain in [
        "2026-07-28",
        "2147483647",
        "2000000000",
        "9007199254740991",
        "John 3:16",
        "1.2.3",
    ] {
        assert_eq!(mask::mask_text(plain), plain);
    }
}

#[test]
fn only_varying_words_are_masked() {
    let common = mask::merge_samples(
        &json!({"a": "Took 1.5 ms.", "b": 1, "c": true}),
        &json!({"a": "Took 22 ms.", "b": 2, "c": true}),
    );
    assert_eq!(
        common,
        json!({"a": "Took [varies] ms.", "b": "[varies]", "c": true})
    );
    assert!(
        mask::eq_masked(&common["a"], &json!("Took 7 ms."))
            && !mask::eq_masked(&common["a"], &json!("Took 7 s."))
    );
}
