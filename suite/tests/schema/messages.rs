//! Violations of the protocol's schemas name the field.

use mcp_proctor::internal::protocol::schema::{self, MAX_VIOLATIONS};
use mcp_proctor::internal::protocol::{Role, method};
use mcp_proctor::protocol::Revision::{self, Jul2026, Jun2025, Mar2025, Nov2024, Nov2025};
use serde_json::{Value, json};

use super::format_violations;

fn validate_call_result(revision: Revision, result: &Value) -> Vec<String> {
    format_violations(&schema::validate_result(revision, "tools/call", result))
}

#[test]
fn every_method_has_self_contained_schemas() {
    for revision in Revision::ALL {
        let senders = [Role::Client, Role::Server].into_iter();
        for method in senders.flat_map(|sender| method::sent_by(sender, revision)) {
            let name = method.name;
            let params = schema::params_schema(revision, name).expect(name);
            let result = schema::result_schema(revision, name);
            assert_eq!(result.is_none(), method.is_notification(), "{name}");
            let text = json!([params, result]).to_string();
            assert!(
                !text.contains("\"$ref\"") && !text.contains("\"x-"),
                "{name}"
            );
            let scalar = json!(5);
            assert_eq!(
                schema::validate_params(revision, name, Some(&scalar)).len(),
                1
            );
            let violations = schema::validate_result(revision, name, &scalar);
            assert_eq!(violations.len(), usize::from(result.is_some()), "{name}");
        }
    }
}

#[test]
fn union_violation_names_field() {
    let result = json!({ "content": [
        { "type": "text", "text": 5 },
        { "type": "image", "data": "AA==" },
        { "type": "resource", "resource": { "uri": "kb://a", "blob": null } },
        { "text": "untagged" },
        "bare",
    ] });
    assert_eq!(
        validate_call_result(Nov2025, &result),
        [
            "/content/0/text: expected a string, got 5",
            "/content/1/mimeType: missing",
            "/content/2/resource/blob: expected a string, got null",
            "/content/3/type: missing",
            "/content/4: expected an object, got \"bare\"",
        ]
    );
}

#[test]
fn variants_and_members_depend_on_revision() {
    let audio = json!({ "content": [{ "type": "audio", "data": "", "mimeType": "audio/wav" }] });
    assert!(validate_call_result(Mar2025, &audio).is_empty());
    assert_eq!(
        validate_call_result(Nov2024, &audio),
        [r#"/content/0/type: expected one of "text", "image", "resource", got "audio""#]
    );
    let list = json!({ "resultType": "complete", "content": [], "structuredContent": [] });
    let rejecting = |revision: &Revision| !validate_call_result(*revision, &list).is_empty();
    let rejecting: Vec<_> = Revision::ALL.into_iter().filter(rejecting).collect();
    assert_eq!(rejecting, [Jun2025, Nov2025]);
}

#[test]
fn result_type_selects_schema() {
    let absent = json!({ "content": [] });
    assert_eq!(
        validate_call_result(Jul2026, &absent),
        ["/resultType: missing"]
    );
    let input_required = json!({
        "resultType": "input_required",
        "inputRequests": { "a/b": { "method": "elicitation/create", "params": { "message": "?" } } },
    });
    assert_eq!(
        validate_call_result(Jul2026, &input_required),
        ["/inputRequests/a~1b/params/requestedSchema: missing"]
    );
    let task = json!({ "resultType": "task" });
    assert!(validate_call_result(Jul2026, &task).contains(&"/taskId: missing".to_owned()));
    let unknown = json!({ "resultType": "later" });
    assert!(validate_call_result(Jul2026, &unknown).is_empty());
    assert_eq!(
        validate_call_result(Nov2025, &unknown),
        ["/content: missing"]
    );
}

#[test]
fn task_result_is_valid_only_for_augmentable_requests() {
    let mut created = json!({ "task": {
        "taskId": "1", "status": "working", "createdAt": "t", "lastUpdatedAt": "t", "ttl": null,
    } });
    assert!(validate_call_result(Nov2025, &created).is_empty());
    assert_eq!(
        validate_call_result(Jun2025, &created),
        ["/content: missing"]
    );
    let listed = schema::validate_result(Nov2025, "tools/list", &created);
    assert_eq!(format_violations(&listed), ["/tools: missing"]);
    created["task"]["taskId"] = json!(1);
    assert_eq!(
        validate_call_result(Nov2025, &created),
        ["/task/taskId: expected a string, got 1"]
    );
}

#[test]
fn absent_params_and_data_report_missing_members() {
    let list = |revision| format_violations(&schema::validate_params(revision, "tools/list", None));
    assert!(list(Nov2025).is_empty());
    assert_eq!(list(Jul2026), ["/_meta: missing"]);
    let data = |revision| format_violations(&schema::validate_error_data(revision, -32022, None));
    assert!(data(Nov2025).is_empty());
    assert_eq!(
        data(Jul2026),
        ["/supported: missing", "/requested: missing"]
    );
}

#[test]
fn method_absent_from_revision_has_no_schema() {
    for method in ["ping", "no/such"] {
        assert!(schema::validate_params(Jul2026, method, Some(&json!(5))).is_empty());
        assert!(
            schema::validate_result(Jul2026, method, &json!({ "resultType": "task" })).is_empty()
        );
        assert_eq!(schema::params_schema(Jul2026, method), None);
    }
}

#[test]
fn violations_are_limited_in_count_and_length() {
    let many = json!({ "content": vec![json!("é".repeat(1_000)); 100] });
    let violations = validate_call_result(Nov2025, &many);
    assert_eq!(violations.len(), MAX_VIOLATIONS);
    assert!(violations.iter().all(|line| line.chars().count() < 100));
    let huge = json!({ "content": vec![0; 100_000] });
    assert_eq!(
        validate_call_result(Nov2025, &huge),
        ["/content/0: expected an object, got 0"]
    );
}
