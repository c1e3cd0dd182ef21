//! Version negotiation and request/response matching.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::cache::Cache;
use super::connection::Connection;
use super::fault::{Behavior, Fault};
use super::{Options, RequestError, handlers};
use crate::client_core::immediate_tasks::ImmediateTasks;
use crate::protocol::jsonrpc::{self, Id, Kind, Message};
use crate::protocol::{Era, Revision, Revisions, code, json, meta};

const DEFAULT_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Timeout of `server/discover` on stdio, after which the server is assumed to be of the handshake
/// era.
const DISCOVER_TIMEOUT: Duration = Duration::from_secs(5);

const SIMULATED_WORK_DURATION: Duration = Duration::from_millis(500);

pub(super) struct Client {
    pub connection: Connection,
    pub fault: &'static Fault,
    pub revision: Revision,
    /// The server's capabilities.
    pub server_capabilities: Value,
    /// The tools that were last listed, by name.
    pub tools: HashMap<String, Value>,
    pub cache: Cache,
    /// Overrides `DEFAULT_REQUEST_TIMEOUT`.
    pub timeout: Option<Duration>,
    subscriptions: Vec<Value>,
    tasks: ImmediateTasks,
    last_id: u64,
}

impl Client {
    pub(super) async fn new(options: &Options) -> Result<Self, RequestError> {
        Ok(Self {
            connection: Connection::open(options).await?,
            fault: options.fault,
            revision: options.revision,
            server_capabilities: Value::Null,
            tools: HashMap::new(),
            cache: Cache::default(),
            timeout: None,
            subscriptions: Vec::new(),
            tasks: ImmediateTasks::default(),
            last_id: 0,
        })
    }

    pub(super) async fn connect(&mut self) -> Result<(), RequestError> {
        if self.revision.is_stateless() && self.discover().await? {
            return Ok(());
        }
        match self.initialize().await {
            Err(RequestError::Status(400 | 404 | 405))
                if self.connection.try_legacy_transport().await? =>
            {
                self.initialize().await
            }
            outcome => outcome,
        }
    }

    /// Sends a request, and retries once if the session or the server process has ended.
    pub(super) async fn request(
        &mut self,
        method: &str,
        params: &Value,
    ) -> Result<Value, RequestError> {
        let failure = match self.send_with_version_retry(method, params).await {
            Err(failure) => failure,
            result => return result,
        };
        match failure {
            RequestError::SessionEnded => self.initialize().await?,
            RequestError::Closed
                if self.connection.is_stdio() && !self.fault.omits(Behavior::Restart) =>
            {
                self.restart().await?;
            }
            _ => return Err(failure),
        }
        // A cursor is valid only within its session.
        if params.get("cursor").is_some() {
            return Err(failure);
        }
        self.send_with_version_retry(method, params).await
    }

    /// Opens a subscription, and returns when it is acknowledged.
    pub(super) async fn listen(&mut self, params: &Value) -> Result<Value, RequestError> {
        let acknowledgment = self
            .send_with_version_retry("subscriptions/listen", params)
            .await?;
        self.subscriptions.push(params.clone());
        Ok(acknowledgment)
    }

    /// Sends `server/discover` and returns whether the server is stateless.
    async fn discover(&mut self) -> Result<bool, RequestError> {
        self.timeout = self.connection.is_stdio().then_some(DISCOVER_TIMEOUT);
        let outcome = self
            .send_with_version_retry("server/discover", &json!({}))
            .await;
        self.timeout = None;
        let supported = match outcome {
            Ok(mut result) => {
                self.server_capabilities = result["capabilities"].take();
                result["supportedVersions"].take()
            }
            Err(RequestError::Rpc(error)) if error["code"] == code::UNSUPPORTED_VERSION => {
                error["data"]["supported"].clone()
            }
            Err(failure)
                if failure
                    .code()
                    .is_some_and(|code| code::STATELESS.contains(&code)) =>
            {
                return Err(failure);
            }
            Err(failure @ RequestError::Other(_)) => return Err(failure),
            Err(_) => json!([Era::Handshake.newest()]),
        };
        self.revision = find_newest_revision(&supported).ok_or_else(|| {
            RequestError::Invalid(format!("no supported protocol version in {supported}"))
        })?;
        Ok(self.revision.is_stateless())
    }

    async fn initialize(&mut self) -> Result<(), RequestError> {
        self.connection.reset_session();
        let params = json!({
            "protocolVersion": self.revision,
            "capabilities": handlers::build_capabilities(self.revision),
            "clientInfo": meta::implementation_info(),
        });
        let mut result = self.send_request("initialize", &params).await?;
        let version = &result["protocolVersion"];
        self.revision = find_newest_revision(&json!([version]))
            .filter(|revision| !revision.is_stateless())
            .ok_or_else(|| {
                RequestError::Invalid(format!("unsupported protocol version {version}"))
            })?;
        self.server_capabilities = result["capabilities"].take();
        self.connection.set_revision(self.revision);
        self.notify("notifications/initialized", Value::Null)
            .await?;
        self.connection.open_stream()
    }

    async fn restart(&mut self) -> Result<(), RequestError> {
        self.connection.restart_server().await?;
        self.connect().await?;
        for params in std::mem::take(&mut self.subscriptions) {
            if !self.fault.omits(Behavior::Resubscribe) {
                self.listen(&params).await?;
            }
        }
        Ok(())
    }

    /// Retries once if the server rejects `self.revision` but lists it as supported.
    async fn send_with_version_retry(
        &mut self,
        method: &str,
        params: &Value,
    ) -> Result<Value, RequestError> {
        match self.send_request(method, params).await {
            Err(RequestError::Rpc(error))
                if error["code"] == code::UNSUPPORTED_VERSION
                    && find_newest_revision(&error["data"]["supported"]) == Some(self.revision) =>
            {
                self.send_request(method, params).await
            }
            outcome => outcome,
        }
    }

    async fn send_request(&mut self, method: &str, params: &Value) -> Result<Value, RequestError> {
        self.last_id += 1;
        let mut request = jsonrpc::build_request(self.last_id, method, params.clone());
        if self.revision.is_stateless() {
            let capabilities = handlers::build_capabilities(self.revision);
            request["params"]["_meta"] =
                meta::build_request_meta(self.revision, capabilities).into();
        }
        if matches!(method, "tools/call" | "prompts/get") {
            request["params"]["_meta"][meta::PROGRESS_TOKEN] = self.last_id.into();
        }
        let tool = params["name"]
            .as_str()
            .and_then(|name| self.tools.get(name));
        let input_schema = tool
            .filter(|_| method == "tools/call")
            .map(|tool| tool["inputSchema"].clone());
        let timeout = self.timeout.unwrap_or(DEFAULT_REQUEST_TIMEOUT);
        let round_trip = async {
            self.connection
                .send(&mut request, input_schema.as_ref())
                .await?;
            self.wait_for_response(Id::from_value(&request["id"])).await
        };
        match tokio::time::timeout(timeout, round_trip).await {
            Ok(outcome) => outcome,
            Err(_) => {
                self.cancel_request(&request).await?;
                Err(RequestError::Timeout)
            }
        }
    }

    /// Handles server requests and notifications until the response to `id` arrives.
    async fn wait_for_response(&mut self, id: Option<Id>) -> Result<Value, RequestError> {
        loop {
            let message = self.connection.receive().await?;
            let subscription = message.meta(meta::SUBSCRIPTION_ID).and_then(Id::from_value);
            match message.kind {
                Kind::Response if message.id() == id => return parse_response(message),
                Kind::Request if !self.revision.is_stateless() => {
                    self.handle_request(&message).await?
                }
                Kind::Notification if subscription.is_some() && subscription == id => {
                    return Ok(message.params().clone());
                }
                Kind::Notification => self.handle_notification(message.method()),
                _ => {}
            }
        }
    }

    async fn handle_request(&mut self, request: &Message) -> Result<(), RequestError> {
        if request.defect.is_some() {
            return Ok(());
        }
        let id = &request.value["id"];
        let mut handler_result = match self.simulate_work(request).await? {
            true => handlers::handle_request(&request.value, self.revision),
            false if self.fault.omits(Behavior::DropCancelled) => Err((0, "Request cancelled")),
            false => return Ok(()),
        };
        if self.revision.has(Revisions::CORE_TASKS) {
            handler_result =
                self.tasks
                    .handle_request(&request.value, handler_result, Timestamp::now());
        }
        let mut response = match handler_result {
            Ok(result) => jsonrpc::build_result(id, result),
            Err((code, message)) => jsonrpc::build_error(id, code, message),
        };
        self.connection.send(&mut response, None).await
    }

    /// If `request` has a progress token, reports progress and waits up to
    /// `SIMULATED_WORK_DURATION`. Returns false if it is cancelled meanwhile.
    async fn simulate_work(&mut self, request: &Message) -> Result<bool, RequestError> {
        let Some(token) = request.meta(meta::PROGRESS_TOKEN) else {
            return Ok(true);
        };
        for progress in [1, 2] {
            let params = json!({meta::PROGRESS_TOKEN: token, "progress": progress});
            self.notify("notifications/progress", params).await?;
        }
        let Ok(next) =
            tokio::time::timeout(SIMULATED_WORK_DURATION, self.connection.receive()).await
        else {
            return Ok(true);
        };
        let next = next?;
        let is_cancelled = next.method() == "notifications/cancelled"
            && next.params()["requestId"] == request.value["id"];
        self.connection.requeue_message(next);
        Ok(!is_cancelled)
    }

    fn handle_notification(&mut self, method: &str) {
        if let ["notifications", feature, "list_changed" | "updated"] =
            method.split('/').collect::<Vec<_>>()[..]
        {
            self.cache.invalidate(feature);
        }
    }

    async fn cancel_request(&mut self, request: &Value) -> Result<(), RequestError> {
        let is_negotiation =
            request["method"] == "initialize" || request["method"] == "server/discover";
        if is_negotiation || self.fault.omits(Behavior::Cancel) {
            return Ok(());
        }
        if self.revision.is_stateless() && !self.connection.is_stdio() {
            self.connection.abort_pending_stream();
            return Ok(());
        }
        let params = json!({"requestId": request["id"], "reason": "timed out"});
        self.notify("notifications/cancelled", params).await
    }

    async fn notify(&mut self, method: &str, params: Value) -> Result<(), RequestError> {
        let mut notification = jsonrpc::build_notification(method, params);
        self.connection.send(&mut notification, None).await
    }
}

fn parse_response(mut response: Message) -> Result<Value, RequestError> {
    if let Some(flaw) = response.defect {
        return Err(RequestError::Invalid(flaw.describe().2.to_owned()));
    }
    match response.value["error"].take() {
        Value::Null => Ok(response.value["result"].take()),
        error => Err(RequestError::Rpc(error)),
    }
}

fn find_newest_revision(versions: &Value) -> Option<Revision> {
    let dates = json::items(versions).iter().filter_map(Value::as_str);
    dates.filter_map(Revision::from_date).max()
}
