//! Legal traffic for tools, resources, prompts and tasks that the judge must accept, each paired
//! with the most similar traffic that produces a finding.

use mcp_proctor::internal::protocol::{
    Revision, Role, Transport, jsonrpc, meta, method, task, uri_template,
};
use serde_json::{Value, json};

use crate::support::traffic::{NO_FINDINGS, Traffic};

const JUN_2025: Revision = Revision::Jun2025;
const NOV_2025: Revision = Revision::Nov2025;
const STATELESS: Revision = Revision::Jul2026;
const TASK_ID: &str = "4f6c1d0e-93b7-4a52-8c1f-7e2d5a9b3c68";

/// A simulated server that declares every capability and lists the tool `work`.
struct SimulatedServer {
    traffic: Traffic,
    revision: Revision,
    /// The capabilities that the client declares.
    client_capabilities: Value,
    last_request_id: i64,
}

impl SimulatedServer {
    fn new(revision: Revision) -> Self {
        let extensions = json!({method::TASKS_EXTENSION_ID: {}});
        let mut server = Self {
            traffic: Traffic::open(Transport::Stdio, Some(revision)),
            revision,
            client_capabilities: json!({"sampling": {"tools": {}}, "elicitation": {"form": {}, "url": {}}, "extensions": extensions}),
            last_request_id: 0,
        };
        let capabilities = json!({
            "tools": {}, "resources": {}, "prompts": {}, "completions": {}, "extensions": extensions,
            "tasks": {"list": {}, "requests": {"tools": {"call": {}}}},
        });
        if revision.is_stateless() {
            let result = json!({"supportedVersions": [revision], "capabilities": capabilities});
            server.call_method("server/discover", json!({}), result);
        } else {
            let (version, info) = (revision, meta::implementation_info());
            let params = json!({"protocolVersion": version, "capabilities": server.client_capabilities, "clientInfo": info});
            let result = json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": info});
            server.call_method("initialize", params, result);
            let initialized = jsonrpc::build_notification("notifications/initialized", json!({}));
            server.traffic.send_line(Role::Client, &initialized);
        }
        assert_eq!(server.list_tool(json!({"type": "object"})), NO_FINDINGS);
        server
    }

    fn send_request(&mut self, name: &str, mut params: Value) -> &mut Self {
        self.last_request_id += 1;
        if self.revision.is_stateless() {
            params["_meta"] =
                meta::build_request_meta(self.revision, self.client_capabilities.clone()).into();
        }
        self.traffic.send_line(
            Role::Client,
            &jsonrpc::build_request(self.last_request_id, name, params),
        );
        self
    }

    fn send_result(&mut self, mut result: Value) -> Vec<&'static str> {
        if self.revision.is_stateless() {
            if result["resultType"].is_null() {
                result["resultType"] = "complete".into();
                result["ttlMs"] = 60_000.into();
                result["cacheScope"] = "private".into();
            }
            result["_meta"][meta::SERVER_INFO] = meta::implementation_info();
        }
        self.send_server_message(&jsonrpc::build_result(&self.last_request_id.into(), result))
    }

    fn send_error(&mut self, code: i64) -> Vec<&'static str> {
        self.send_server_message(&jsonrpc::build_error(
            &self.last_request_id.into(),
            code,
            "no",
        ))
    }

    fn send_server_message(&mut self, message: &Value) -> Vec<&'static str> {
        self.traffic
            .send_line(Role::Server, message)
            .take_findings()
    }

    fn call_method(&mut self, name: &str, params: Value, result: Value) -> Vec<&'static str> {
        self.send_request(name, params).send_result(result)
    }

    fn list_tool(&mut self, schema: Value) -> Vec<&'static str> {
        let tool = json!({"name": "work", "inputSchema": schema, "execution": {"taskSupport": "optional"}});
        self.call_method("tools/list", json!({}), json!({"tools": [tool]}))
    }

    fn call_work_tool(&mut self) -> &mut Self {
        self.send_request(
            "tools/call",
            json!({"name": "work", "arguments": {"link": "our text"}}),
        )
    }

    /// Returns the findings when the tool `work` requests client input, using the mechanism of the
    /// revision.
    fn request_client_input(&mut self, name: &str, params: Value) -> Vec<&'static str> {
        if self.call_work_tool().revision.is_stateless() {
            let requests = json!({"first": {"method": name, "params": params}});
            return self
                .send_result(json!({"resultType": "input_required", "inputRequests": requests}));
        }
        self.send_server_message(&jsonrpc::build_request(self.last_request_id, name, params))
    }

    fn with_task(revision: Revision) -> Self {
        let mut server = Self::new(revision);
        let findings = if revision.is_stateless() {
            server
                .call_work_tool()
                .send_result(build_task("working", json!({"resultType": "task"})))
        } else {
            let params = json!({"name": "work", "task": {}});
            server.call_method(
                "tools/call",
                params,
                json!({"task": build_task("working", json!({}))}),
            )
        };
        assert_eq!(findings, NO_FINDINGS);
        server
    }

    fn poll_task(&mut self, status: &str, details: Value) -> Vec<&'static str> {
        self.call_method(
            "tasks/get",
            json!({"taskId": TASK_ID}),
            build_task(status, details),
        )
    }
}

fn build_task(status: &str, details: Value) -> Value {
    let time = "2027-01-02T09:30:00Z";
    let mut task = json!({"taskId": TASK_ID, "status": status, "createdAt": time, "lastUpdatedAt": time, "ttl": 60_000, "ttlMs": 60_000});
    for (key, value) in details.as_object().unwrap() {
        task[key] = value.clone();
    }
    task
}

fn build_image(data: &str, mime_type: &str) -> Value {
    json!({"type": "image", "data": data, "mimeType": mime_type})
}

fn build_text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

#[test]
fn formats_are_checked_only_in_protocol_defined_fields() {
    let mut server = SimulatedServer::new(NOV_2025);
    let vendor_object = json!({"uri": "no URI", "blob": "!", "mimeType": "text"});
    let block = json!({"type": "text", "text": "", "mimeType": "text", "resource": vendor_object});
    let result = json!({"content": [block, build_image("AAAA", "image/png ; a=b")], "resources": [vendor_object]});
    assert_eq!(server.call_work_tool().send_result(result), NO_FINDINGS);
    assert_eq!(
        server
            .call_work_tool()
            .send_result(json!({"content": [build_image("AAA", "image/png")]})),
        ["content/base64"]
    );
}

#[test]
fn formats_are_checked_in_sampling_requests() {
    for revision in [NOV_2025, STATELESS] {
        for (block, expected) in [
            (build_image("AAAA", "image/png"), &NO_FINDINGS[..]),
            (build_image("not Base64", "image/png"), &["content/base64"]),
            (build_image("AAAA", "png"), &["content/mime-types"]),
        ] {
            let params = json!({"messages": [{"role": "user", "content": block}], "maxTokens": 9});
            assert_eq!(
                SimulatedServer::new(revision)
                    .request_client_input("sampling/createMessage", params),
                expected
            );
        }
    }
}

#[test]
fn sampling_tool_results_require_user_role() {
    for (role, expected) in [
        ("user", &NO_FINDINGS[..]),
        ("assistant", &["sampling/tool-results"]),
    ] {
        let messages = json!([
            {"role": "assistant", "content": {"type": "tool_use", "id": "1", "name": "clock", "input": {}}},
            {"role": role, "content": {"type": "tool_result", "toolUseId": "1", "content": []}},
        ]);
        let params = json!({"messages": messages, "maxTokens": 9});
        assert_eq!(
            SimulatedServer::new(NOV_2025).request_client_input("sampling/createMessage", params),
            expected
        );
    }
}

#[test]
fn elicitation_secrets_are_detected_by_name_in_forms_and_urls() {
    let form_params = |name: &str, kind: &str| json!({"message": "?", "requestedSchema": {"type": "object", "properties": {name: {"type": kind}}}});
    let url_params = |url: &str| json!({"mode": "url", "message": "?", "url": url});
    for (params, expected) in [
        (form_params("has_password", "boolean"), &NO_FINDINGS[..]),
        (form_params("password_hint", "string"), &NO_FINDINGS),
        (
            form_params("db_password", "string"),
            &["elicitation/no-secrets"],
        ),
        (form_params("cvv", "integer"), &["elicitation/no-secrets"]),
        (
            url_params("http://host.docker.internal/?api_key="),
            &NO_FINDINGS,
        ),
        (
            url_params("https://shop.invalid/#access_token=abc"),
            &["elicitation/safe-url"],
        ),
        (
            url_params("file:///sign-in.html"),
            &["elicitation/safe-url"],
        ),
    ] {
        let findings = SimulatedServer::new(STATELESS)
            .request_client_input("elicitation/create", params.clone());
        assert_eq!(findings, expected, "{params}");
    }
}

#[test]
fn server_may_request_input_before_resolving_name() {
    let unknown =
        json!({"name": method::UNKNOWN_TOOL, "uri": format!("a:{}", method::UNKNOWN_TOOL)});
    for name in ["tools/call", "prompts/get", "resources/read"] {
        let interim = json!({"resultType": "input_required", "requestState": "later"});
        assert_eq!(
            SimulatedServer::new(STATELESS).call_method(name, unknown.clone(), interim),
            NO_FINDINGS
        );
    }
}

#[test]
fn protocol_error_for_valid_call_depends_on_revision_and_cause() {
    assert_eq!(
        SimulatedServer::new(JUN_2025)
            .call_work_tool()
            .send_error(-32602),
        NO_FINDINGS
    );
    assert_eq!(
        SimulatedServer::new(NOV_2025)
            .call_work_tool()
            .send_error(-32602),
        ["tools/execution-errors"]
    );

    let mut server = SimulatedServer::new(NOV_2025);
    server.request_client_input(
        "sampling/createMessage",
        json!({"messages": [], "maxTokens": 9}),
    );
    server.traffic.send_line(
        Role::Client,
        &jsonrpc::build_error(&server.last_request_id.into(), -1, "declined"),
    );
    assert_eq!(server.send_error(-32603), NO_FINDINGS);
}

#[test]
fn schema_dialect_is_enforced_only_where_revision_sets_default() {
    let draft_4 =
        json!({"type": "object", "properties": {"n": {"minimum": 0, "exclusiveMinimum": true}}});
    assert_eq!(
        SimulatedServer::new(JUN_2025).list_tool(draft_4.clone()),
        NO_FINDINGS
    );
    assert_eq!(
        SimulatedServer::new(NOV_2025).list_tool(draft_4),
        ["tools/input-schema"]
    );
}

#[test]
fn list_may_depend_on_client_capabilities() {
    let mut server = SimulatedServer::new(STATELESS);
    let original_capabilities = std::mem::replace(&mut server.client_capabilities, json!({}));
    assert_eq!(
        server.call_method("tools/list", json!({}), json!({"tools": []})),
        NO_FINDINGS
    );
    server.client_capabilities = original_capabilities;
    assert_eq!(
        server.call_method("tools/list", json!({}), json!({"tools": []})),
        ["stateless/same-lists"]
    );
}

#[test]
fn resource_read_returns_listed_uri_or_sub_resource() {
    for (contents, expected) in [
        (json!({"uri": "kb://a/b", "text": "x"}), &NO_FINDINGS[..]),
        (
            json!({"uri": "kb://a", "text": "", "blob": "AAAA"}),
            &NO_FINDINGS,
        ),
        (
            json!({"uri": "kb://a-other", "text": "x"}),
            &["resources/readable"],
        ),
        (
            json!({"uri": "kb://a", "text": "x", "blob": "AAAA"}),
            &["resources/readable"],
        ),
    ] {
        let mut server = SimulatedServer::new(NOV_2025);
        server.call_method(
            "resources/list",
            json!({}),
            json!({"resources": [{"uri": "kb://a", "name": "a"}]}),
        );
        assert_eq!(
            server.call_method(
                "resources/read",
                json!({"uri": "kb://a"}),
                json!({"contents": [contents]})
            ),
            expected
        );
    }
}

#[test]
fn completion_has_more_must_match_total() {
    let params =
        json!({"ref": {"type": "ref/prompt", "name": "a"}, "argument": {"name": "b", "value": ""}});
    for (total, expected) in [
        (2, &NO_FINDINGS[..]),
        (1, &["completion/result"]),
        (-1, &["completion/result"]),
    ] {
        let result = json!({"completion": {"values": ["x"], "total": total, "hasMore": true}});
        assert_eq!(
            SimulatedServer::new(NOV_2025).call_method(
                "completion/complete",
                params.clone(),
                result
            ),
            expected
        );
    }
}

#[test]
fn inlined_task_result_is_validated_and_must_not_change() {
    let invalid_result = json!({"result": {"content": [build_image("not Base64", "image/png")]}});
    assert_eq!(
        SimulatedServer::with_task(STATELESS).poll_task("completed", invalid_result),
        ["content/base64"]
    );

    let mut server = SimulatedServer::with_task(STATELESS);
    for (text, expected) in [
        ("done", &NO_FINDINGS[..]),
        ("done", &NO_FINDINGS),
        ("other", &["tasks/result"]),
    ] {
        assert_eq!(
            server.poll_task("completed", json!({"result": build_text_result(text)})),
            expected
        );
    }
}

#[test]
fn task_may_request_only_declared_input() {
    let input_requests = json!({"inputRequests": {"where": {"method": "roots/list"}}});
    assert_eq!(
        SimulatedServer::with_task(STATELESS).poll_task("input_required", input_requests),
        ["input/declared-only"]
    );
}

#[test]
fn awaited_task_result_must_not_change() {
    for (second_text, expected) in [("done", &NO_FINDINGS[..]), ("other", &["tasks/result"])] {
        let fetch = |server: &mut SimulatedServer, text| {
            let mut result = build_text_result(text);
            result["_meta"] = json!({task::RELATED_TASK_KEY: {"taskId": TASK_ID}});
            server.call_method("tasks/result", json!({"taskId": TASK_ID}), result)
        };
        let mut server = SimulatedServer::with_task(NOV_2025);
        assert_eq!(fetch(&mut server, "done"), NO_FINDINGS);
        assert_eq!(server.poll_task("completed", json!({})), NO_FINDINGS);
        assert_eq!(fetch(&mut server, second_text), expected);
    }
}

#[test]
fn task_update_time_must_not_precede_creation() {
    let earlier_timestamp = json!({"lastUpdatedAt": "2027-01-02T09:29:00Z"});
    assert_eq!(
        SimulatedServer::with_task(NOV_2025).poll_task("working", earlier_timestamp),
        ["tasks/timestamps"]
    );
}

#[test]
fn task_list_pagination_must_terminate() {
    let page = json!({"tasks": [], "nextCursor": "2"});
    let at_second_page = || {
        let mut server = SimulatedServer::with_task(NOV_2025);
        assert_eq!(
            server.call_method("tasks/list", json!({}), page.clone()),
            NO_FINDINGS
        );
        server.send_request("tasks/list", json!({"cursor": "2"}));
        server
    };
    assert_eq!(at_second_page().send_error(-32602), ["tasks/list"]);
    assert_eq!(at_second_page().send_result(page.clone()), ["tasks/list"]);
}

#[test]
fn uri_template_expands_all_variables() {
    let template = "kb://{a,b:3}{/path*}{?q,page}";
    assert_eq!(
        Vec::from_iter(uri_template::variables(template)),
        ["a", "b", "path", "q", "page"]
    );
    assert_eq!(uri_template::expand(template, |_| None), "kb://1,1/1");
    assert_eq!(
        uri_template::expand(template, |name| Some(name.to_uppercase())),
        "kb://A,B/PATH?q=Q&page=PAGE"
    );
    let is_usable =
        |template| uri_template::find_problem(template).map(|problem| problem.is_usable);
    assert_eq!(
        [template, "kb://{user-id}", "kb://{id"].map(is_usable),
        [None, Some(true), Some(false)]
    );
}
