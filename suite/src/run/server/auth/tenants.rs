//! Tests tenant isolation: a second user requests the first user's sessions, tasks and state.

use anyhow::Result;
use serde_json::{Value, json};

use crate::engine::login::AuthState;
use crate::engine::login::issuer::TokenFactory;
use crate::engine::login::prober::{Prober, with_token};
use crate::judge::rules::auth::{PUBLIC_CACHE, SESSION_ISOLATION, STATE_ISOLATION, TASK_ISOLATION};
use crate::protocol::http::HttpRequest;
use crate::protocol::method::{self, TASKS_EXTENSION_ID};
use crate::protocol::{Revisions, Role, header, jsonrpc};
use crate::schema_gen::Values;
use crate::transcript::auth::Probe;

/// Limits the resources that are compared, and the tools that are called to get a task or a
/// `requestState`.
const MAX_ITEMS: usize = 40;

struct IsolationProbes<'a> {
    prober: &'a mut Prober,
    /// The token and session id of the second user.
    token: String,
    session: Option<String>,
}

pub(super) async fn probe_tenant_isolation(
    prober: &mut Prober,
    auth_state: &AuthState,
) -> Result<()> {
    let generated_token = auth_state
        .token_factory
        .as_ref()
        .map(|token_factory| token_factory.create_token(TokenFactory::SECOND_USER))
        .transpose()?;
    let Some(token) = auth_state.second_token.clone().or(generated_token) else {
        return Ok(());
    };
    let initial_request = with_token(prober.build_initial_request(), &token);
    let response = prober.fetch(initial_request.clone()).await;
    if response.has_result() {
        IsolationProbes {
            session: response.session_id().map(str::to_owned),
            prober,
            token,
        }
        .run_probes()
        .await;
    } else {
        for check in [
            &SESSION_ISOLATION,
            &TASK_ISOLATION,
            &STATE_ISOLATION,
            &PUBLIC_CACHE,
        ] {
            prober.skip_check(check.id, "the server refuses the second user's token");
        }
    }
    prober.end_session(initial_request, &response).await;
    Ok(())
}

impl IsolationProbes<'_> {
    async fn run_probes(&mut self) {
        self.prober
            .skip_check(SESSION_ISOLATION.id, "the server has no sessions");
        self.prober.skip_check(
            TASK_ISOLATION.id,
            "no tool that may be called gave a task; see --allow-tool",
        );
        self.prober.skip_check(
            STATE_ISOLATION.id,
            "no tool that may be called gave a requestState; see --allow-tool",
        );
        self.prober.session.fetch_catalog().await;
        if self.prober.session.revision().is_stateless() {
            self.probe_cache_scopes().await;
            self.prober
                .session
                .client_mut()
                .declare_extension(TASKS_EXTENSION_ID);
        } else {
            self.probe_session_isolation().await;
        }
        let (mut has_task, mut has_state) = (false, false);
        for params in self.build_tool_calls() {
            let result = self.call_tool(&params).await;
            if let Some(id) = result["taskId"]
                .as_str()
                .or(result["task"]["taskId"].as_str())
            {
                self.probe_task_isolation(id, !std::mem::replace(&mut has_task, true))
                    .await;
            } else if result["requestState"].is_string() && !has_state {
                has_state = self.probe_state_isolation(&params, &result).await;
            }
            if has_task && (has_state || !self.prober.session.revision().is_stateless()) {
                break;
            }
        }
    }

    async fn probe_session_isolation(&mut self) {
        let initialized = self.prober.session.build_http_request(
            jsonrpc::build_notification("notifications/initialized", Value::Null).into(),
        );
        self.prober
            .fetch(self.apply_second_user_credentials(initialized))
            .await;
        if self.session.is_some() {
            self.send_as_owner("ping", Value::Null).await;
            let request = with_token(self.prober.build_request("ping", Value::Null), &self.token);
            self.prober.send_probe(Probe::OthersSession, request).await;
        }
    }

    async fn probe_cache_scopes(&mut self) {
        let session = &self.prober.session;
        let lists = method::sent_by(Role::Client, session.revision())
            .filter(|method| method.list.is_some());
        let lists = lists
            .map(|list| list.name)
            .chain(["server/discover"])
            .map(|name| (name, Value::Null));
        let reads: Vec<_> = session.inspect(|_, catalog| {
            catalog
                .items("resources/list")
                .iter()
                .take(MAX_ITEMS)
                .map(|item| ("resources/read", json!({"uri": item.key})))
                .collect()
        });
        for (method, params) in lists.chain(reads).collect::<Vec<_>>() {
            if self
                .send_as_owner(method, params.clone())
                .await
                .get("cacheScope")
                .is_some()
            {
                self.send_as_second_user(Probe::OthersView, method, params.clone())
                    .await;
                self.send_as_owner(method, params).await;
            }
        }
    }

    /// Returns the params of each tool call that may return a task or a `requestState`.
    fn build_tool_calls(&self) -> Vec<Value> {
        let (session, filter) = (&self.prober.session, self.prober.factory.connector.filter());
        let tools = session.inspect(|_, catalog| catalog.items("tools/list").to_vec());
        let calls = tools.iter().filter(|tool| filter.allows(&tool.key) && !tool.changes_lists()).filter_map(|tool| {
            let mut params = json!({"name": tool.key, "arguments": Values::new(&tool.definition["inputSchema"])?.simplest()?});
            let supports_task = matches!(tool.definition["execution"]["taskSupport"].as_str(), Some("optional" | "required"));
            if supports_task && session.revision().has(Revisions::CORE_TASKS) {
                params["task"] = json!({});
            }
            (session.revision().is_stateless() || params.get("task").is_some()).then_some(params)
        });
        calls.take(MAX_ITEMS).collect()
    }

    async fn call_tool(&mut self, params: &Value) -> Value {
        let outcome = self.prober.session.call("tools/call", params.clone()).await;
        outcome
            .and_then(|outcome| outcome.result().cloned())
            .unwrap_or_default()
    }

    async fn probe_task_isolation(&mut self, id: &str, is_first: bool) {
        let params = json!({"taskId": id});
        if is_first {
            self.send_as_owner("tasks/get", params.clone()).await;
            self.send_as_second_user(Probe::OthersTask, "tasks/get", params.clone())
                .await;
        }
        if is_first && self.prober.session.revision().has(Revisions::CORE_TASKS) {
            self.send_as_second_user(Probe::OthersTask, "tasks/list", Value::Null)
                .await;
        }
        self.prober.session.call("tasks/cancel", params).await;
    }

    /// Returns whether the owner could complete the call. Each user gets a new `requestState`,
    /// since it may be single-use.
    async fn probe_state_isolation(&mut self, params: &Value, result: &Value) -> bool {
        let Some(retry) = self.prober.session.build_retry_params(params, result) else {
            return false;
        };
        if self.send_as_owner("tools/call", retry).await["resultType"] != "complete" {
            return false;
        }
        let result = self.call_tool(params).await;
        let Some(retry) = self.prober.session.build_retry_params(params, &result) else {
            return false;
        };
        self.send_as_second_user(Probe::OthersState, "tools/call", retry)
            .await;
        true
    }

    async fn send_as_owner(&mut self, method: &str, params: Value) -> Value {
        let request = self.prober.build_request(method, params);
        self.prober.send_probe(Probe::Owner, request).await.result()
    }

    async fn send_as_second_user(&mut self, probe: Probe, method: &str, params: Value) {
        let request = self.prober.build_request(method, params);
        self.prober
            .send_probe(probe, self.apply_second_user_credentials(request))
            .await;
    }

    fn apply_second_user_credentials(&self, request: HttpRequest) -> HttpRequest {
        let mut request = with_token(request, &self.token);
        if let Some(session) = &self.session {
            request.headers.set(header::SESSION, session);
        }
        request
    }
}
