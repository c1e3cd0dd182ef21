//! List, call and read operations: pagination, caching, input round trips, tasks and result
//! validation.

use std::time::Duration;

use serde_json::{Map, Value, json};

use super::fault::Behavior;
use super::session::Client;
use super::{RequestError, handlers};
use crate::protocol::method::{self, List, Method};
use crate::protocol::schema::{self, PeerSchema};
use crate::protocol::{Role, annotation, code, json};

/// Limits on loops that a server could otherwise prolong indefinitely.
const MAX_PAGES: usize = 100;
const MAX_ROUNDS: usize = 10;
const MAX_POLLS: usize = 100;
const MAX_POLL_INTERVAL_MS: u64 = 5000;

impl Client {
    /// Runs the operation `name` to completion. A list operation returns the items of all its
    /// pages.
    pub(super) async fn run_operation(
        &mut self,
        name: &str,
        params: &Value,
    ) -> Result<Value, RequestError> {
        let method = method::find(name, Role::Client, self.revision)
            .filter(|method| self.is_supported(method))
            .ok_or_else(|| RequestError::Invalid(format!("the server does not offer {name}")))?;
        match (name, method.list) {
            ("tools/list", Some(list)) => self.list_tools(method, list).await,
            (_, Some(list)) => Ok(self.fetch_all_pages(method, list).await?.into()),
            ("tools/call", _) => self.call_tool(method, params).await,
            ("subscriptions/listen", _) => self.listen(params).await,
            _ => self.fetch_result(method, params).await,
        }
    }

    pub(super) fn is_supported(&self, method: &Method) -> bool {
        method
            .missing_capability(&self.server_capabilities, self.revision)
            .is_none()
    }

    async fn list_tools(&mut self, method: &Method, list: List) -> Result<Value, RequestError> {
        let mut tools = self.fetch_all_pages(method, list).await?;
        tools.retain(|tool| match self.find_exclusion_reason(tool) {
            Some(reason) => {
                anstream::eprintln!("skipping tool {}: {reason}", tool["name"]);
                false
            }
            None => true,
        });
        let tools_by_name = tools
            .iter()
            .filter_map(|tool| Some((tool["name"].as_str()?.into(), tool.clone())));
        self.tools = tools_by_name.collect();
        Ok(tools.into())
    }

    fn find_exclusion_reason(&self, tool: &Value) -> Option<String> {
        if tool["execution"]["taskSupport"] == "required" {
            return Some("it runs only as a task".to_owned());
        }
        if !self.revision.is_stateless() || self.connection.is_stdio() {
            return None;
        }
        let problem = annotation::find_problems(&tool["inputSchema"]).pop()?;
        Some(format!("{} {}", problem.pointer, problem.reason))
    }

    async fn fetch_all_pages(
        &mut self,
        method: &Method,
        list: List,
    ) -> Result<Vec<Value>, RequestError> {
        let mut items = Vec::new();
        let mut params = json!({});
        let mut may_restart = !self.fault.omits(Behavior::Relist);
        for _ in 0..MAX_PAGES {
            match self.fetch_result(method, &params).await {
                Ok(page) => {
                    items.extend_from_slice(json::items(&page[list.items]));
                    match page["nextCursor"].as_str() {
                        Some(cursor) => params = json!({"cursor": cursor}),
                        None => return Ok(items),
                    }
                }
                Err(_) if params.get("cursor").is_some() && may_restart => {
                    may_restart = false;
                    self.cache.invalidate(method.name);
                    (items, params) = (Vec::new(), json!({}));
                }
                Err(failure) => return Err(failure),
            }
        }
        Err(RequestError::Invalid(format!(
            "pagination exceeded {MAX_PAGES} pages"
        )))
    }

    async fn call_tool(&mut self, method: &Method, params: &Value) -> Result<Value, RequestError> {
        let result = match self.fetch_result(method, params).await {
            // The tool's annotations may have changed.
            Err(failure) if failure.code() == Some(code::HEADER_MISMATCH) => {
                self.cache.invalidate("tools");
                Box::pin(self.run_operation("tools/list", &json!({}))).await?;
                self.fetch_result(method, params).await?
            }
            outcome => outcome?,
        };
        let tool = params["name"]
            .as_str()
            .and_then(|name| self.tools.get(name));
        match tool.and_then(|tool| tool.get("outputSchema")) {
            Some(schema) if result["isError"] != true => validate_output(schema, &result)?,
            _ => {}
        }
        Ok(result)
    }

    /// Returns the complete result of `method`, after at most `MAX_ROUNDS` round trips.
    async fn fetch_result(
        &mut self,
        method: &Method,
        params: &Value,
    ) -> Result<Value, RequestError> {
        let key = self.fault.build_cache_key(params);
        if let Some(result) = self.cache.get(method.name, &key) {
            return Ok(result.clone());
        }
        let mut request_params = params.clone();
        for round in 0..MAX_ROUNDS {
            let result = self.request(method.name, &request_params).await?;
            let kind = result
                .get("resultType")
                .filter(|_| self.revision.is_stateless());
            match kind.map_or(Some("complete"), Value::as_str) {
                Some("complete") => {
                    self.validate_result(method, &result)?;
                    let may_cache = round == 0 || self.fault.omits(Behavior::SkipCachingRetries);
                    if method.cacheable && may_cache {
                        self.cache.put(method.name, &key, &result);
                    }
                    return Ok(result);
                }
                Some("input_required") if method.may_require_input => {
                    request_params = self.build_retry_params(params, &result)?;
                }
                Some("task") if method.name == "tools/call" => return self.poll_task(result).await,
                _ => return Err(invalid_value_error("resultType", &result["resultType"])),
            }
        }
        Err(RequestError::Invalid(format!(
            "the server still requires input after {MAX_ROUNDS} rounds"
        )))
    }

    fn build_retry_params(&self, params: &Value, interim: &Value) -> Result<Value, RequestError> {
        let mut retry = params.clone();
        if let Some(requests) = interim["inputRequests"].as_object() {
            retry["inputResponses"] = self.build_input_responses(requests.iter())?.into();
        }
        if let Some(state) = interim["requestState"].as_str() {
            retry["requestState"] = state.into();
        }
        Ok(retry)
    }

    fn build_input_responses<'a>(
        &self,
        requests: impl Iterator<Item = (&'a String, &'a Value)>,
    ) -> Result<Map<String, Value>, RequestError> {
        let respond = |(key, request): (&String, &Value)| match handlers::handle_request(
            request,
            self.revision,
        ) {
            Ok(response) => Ok((key.clone(), response)),
            Err(_) => Err(invalid_value_error("input request", request)),
        };
        requests.map(respond).collect()
    }

    /// Polls `task` until it ends, and responds once to each of its input requests.
    async fn poll_task(&mut self, mut task: Value) -> Result<Value, RequestError> {
        let id = json!({"taskId": task["taskId"].as_str().ok_or_else(|| invalid_value_error("task", &task))?});
        let mut answered = Map::new();
        for _ in 0..MAX_POLLS {
            let interval = task["pollIntervalMs"].as_u64().unwrap_or(200);
            tokio::time::sleep(Duration::from_millis(interval.min(MAX_POLL_INTERVAL_MS))).await;
            task = self.request("tasks/get", &id).await?;
            match task["status"].as_str() {
                Some("completed") => return Ok(task["result"].take()),
                Some("working" | "input_required") => {}
                _ => {
                    return Err(RequestError::Invalid(format!(
                        "the task is {}",
                        task["status"]
                    )));
                }
            }
            let requests = task["inputRequests"].as_object().into_iter().flatten();
            let responses = self
                .build_input_responses(requests.filter(|(key, _)| !answered.contains_key(*key)))?;
            if !responses.is_empty() {
                let update = json!({"taskId": id["taskId"], "inputResponses": responses});
                self.request("tasks/update", &update).await?;
                answered.extend(responses);
            }
        }
        Err(RequestError::Timeout)
    }

    /// Tolerates a missing result type and missing caching hints, which older servers omit.
    fn validate_result(&self, method: &Method, result: &Value) -> Result<(), RequestError> {
        let tolerated = ["/resultType", "/ttlMs", "/cacheScope"];
        let mut violations =
            schema::validate_result(self.revision, method.name, result).into_iter();
        match violations.find(|violation| !tolerated.contains(&violation.pointer.as_str())) {
            Some(violation) => Err(RequestError::Invalid(format!(
                "invalid result: {violation}"
            ))),
            None => Ok(()),
        }
    }
}

fn validate_output(schema: &Value, result: &Value) -> Result<(), RequestError> {
    let schema = PeerSchema::compile(schema)
        .map_err(|problem| RequestError::Invalid(format!("unusable output schema: {problem}")))?;
    match result.get("structuredContent") {
        Some(output) if schema.is_valid(output) => Ok(()),
        _ => Err(invalid_value_error(
            "structuredContent",
            &result["structuredContent"],
        )),
    }
}

fn invalid_value_error(description: &str, value: &Value) -> RequestError {
    RequestError::Invalid(format!(
        "invalid {description}: {}",
        json::format_truncated(value)
    ))
}
