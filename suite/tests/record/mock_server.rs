//! An in-process mock HTTP server with mutable state, whose responses contain timestamps and random
//! values.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard};

use mcp_proctor::internal::protocol::{code, jsonrpc, meta};
use mcp_proctor::internal::transport::listen::{self, Reply};
use serde_json::{Value, json};
use uuid::Uuid;

pub struct MutableMockServer {
    pub url: String,
    state: Arc<Mutex<MockServerState>>,
    _runtime: tokio::runtime::Runtime,
}

pub struct MockServerState {
    pub tools: Vec<Value>,
    pub ticket: String,
    /// Overrides `ticket` for stateless clients.
    pub stateless_ticket: Option<String>,
    pub called_tools: Vec<String>,
    issued_ids: HashSet<String>,
}

impl MutableMockServer {
    pub fn start() -> Self {
        let tool = |name, read_only| json!({"name": name, "inputSchema": {"type": "object"}, "annotations": {"readOnlyHint": read_only}});
        let state = Arc::new(Mutex::new(MockServerState {
            tools: vec![
                tool("get_ticket", true),
                tool("clock", true),
                tool("add_note", false),
                tool("get_note", true),
                tool("count_notes", true),
            ],
            ticket: "Login fails.".to_owned(),
            stateless_ticket: None,
            called_tools: Vec::new(),
            issued_ids: HashSet::new(),
        }));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(listen::bind(([127, 0, 0, 1], 0).into()))
            .unwrap();
        let (url, shared_state) = (
            format!("http://{}/mcp", listener.local_addr().unwrap()),
            state.clone(),
        );
        runtime.spawn(listen::serve(listener, move |request| {
            let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            let token = request.headers.get("Authorization").unwrap_or_default();
            std::future::ready(match message.get("id") {
                Some(_) => shared_state.lock().unwrap().handle_request(&message, token),
                None => Reply::empty(if request.method == "POST" { 202 } else { 405 }),
            })
        }));
        Self {
            url,
            state,
            _runtime: runtime,
        }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, MockServerState> {
        self.state.lock().unwrap()
    }
}

impl MockServerState {
    fn handle_request(&mut self, request: &Value, token: &str) -> Reply {
        let (id, params) = (&request["id"], &request["params"]);
        let is_stateless = params["_meta"].get(meta::PROTOCOL_VERSION).is_some();
        let (info, capabilities) = (
            json!({"name": "shop", "version": "1"}),
            json!({"tools": {}}),
        );
        let mut result = match request["method"].as_str().unwrap() {
            "initialize" => {
                json!({"protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": info})
            }
            "server/discover" => {
                json!({"supportedVersions": ["2026-07-28"], "capabilities": capabilities})
            }
            "ping" => json!({}),
            "tools/list" => match params["cursor"].as_str() {
                None => json!({"tools": self.tools[..1], "nextCursor": self.issue_id()}),
                Some(cursor) if self.issued_ids.contains(cursor) => {
                    json!({"tools": self.tools[1..]})
                }
                Some(_) => {
                    return Reply::json(
                        200,
                        &jsonrpc::build_error(id, code::INVALID_PARAMS, "No such cursor"),
                    );
                }
            },
            "tools/call" if self.tools.iter().any(|tool| tool["name"] == params["name"]) => {
                self.call_tool(params, is_stateless, token)
            }
            "tools/call" => {
                return Reply::json(
                    200,
                    &jsonrpc::build_error(id, code::INVALID_PARAMS, "No such tool"),
                );
            }
            _ => {
                return Reply::json(
                    if is_stateless { 404 } else { 200 },
                    &jsonrpc::build_error(id, code::METHOD_NOT_FOUND, "No such method"),
                );
            }
        };
        if is_stateless {
            result["resultType"] = "complete".into();
            result["_meta"] = json!({meta::SERVER_INFO: info});
            if request["method"] != "tools/call" {
                (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
            }
        }
        Reply::json(200, &jsonrpc::build_result(id, result))
    }

    fn call_tool(&mut self, params: &Value, is_stateless: bool, token: &str) -> Value {
        let name = params["name"].as_str().unwrap();
        self.called_tools.push(name.to_owned());
        let text = match name {
            "get_ticket" if params["arguments"]["signed"] == true => {
                format!("{} Read with {token}", self.ticket)
            }
            "get_ticket" => self
                .stateless_ticket
                .clone()
                .filter(|_| is_stateless)
                .unwrap_or_else(|| self.ticket.clone()),
            "clock" => {
                let now = jiff::Timestamp::now();
                let random_text = format!("Draw {} won.", Uuid::new_v4().as_u128() % 1_000_000_000);
                let draw = if params["arguments"]["draw"] == false {
                    ""
                } else {
                    &random_text
                };
                format!(
                    "It is {now}, or {}. Request {}. {draw}",
                    now.as_millisecond(),
                    Uuid::new_v4()
                )
            }
            "add_note" => format!("Added note {}.", self.issue_id()),
            "count_notes" => self
                .called_tools
                .iter()
                .filter(|called| *called == "add_note")
                .count()
                .to_string(),
            _ => format!(
                "Known: {}",
                params["arguments"]["id"]
                    .as_str()
                    .is_some_and(|id| self.issued_ids.contains(id))
            ),
        };
        json!({"content": [{"type": "text", "text": text}]})
    }

    fn issue_id(&mut self) -> String {
        let id = Uuid::new_v4().to_string();
        self.issued_ids.insert(id.clone());
        id
    }
}
