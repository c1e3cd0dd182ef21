//! A simulated host that connects to its server through `record`.

use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use mcp_proctor::internal::protocol::sse::SseDecoder;
use mcp_proctor::internal::protocol::{Revision, header, jsonrpc, meta};
use mcp_proctor::internal::transport::fetch;
use mcp_proctor::protocol::http::{HttpHead, HttpRequest};
use serde_json::{Value, json};

use crate::support::{PROCTOR, Run};

pub const ERAS: [Revision; 2] = [Revision::Nov2025, Revision::Jul2026];

pub struct Host {
    child: Child,
    output: BufReader<ChildStdout>,
    revision: Revision,
    last_id: u64,
    /// Where `record` listens, for an HTTP server.
    pub url: Option<String>,
    pub headers: Vec<(String, String)>,
}

impl Host {
    /// Starts `record -o FILE ARGS`, and opens the connection.
    pub fn start(file: &Path, args: &[impl AsRef<str>], revision: Revision) -> Self {
        let mut host = Self::spawn(file, args, revision);
        host.open_session();
        host
    }

    pub fn open_session(&mut self) {
        if self.revision.is_stateless() {
            self.call("server/discover", json!({}));
        } else {
            self.call("initialize", json!({"protocolVersion": self.revision, "capabilities": {"elicitation": {}}, "clientInfo": {"name": "host", "version": "1"}}));
            self.send(&jsonrpc::build_notification(
                "notifications/initialized",
                Value::Null,
            ));
        }
    }

    pub fn process_id(&self) -> u32 {
        self.child.id()
    }

    pub fn spawn(file: &Path, args: &[impl AsRef<str>], revision: Revision) -> Self {
        let args: Vec<_> = args.iter().map(AsRef::as_ref).collect();
        let mut command = Command::new(PROCTOR);
        command
            .args(["record", "-o"])
            .arg(file)
            .args(&args)
            .env("SHOP_API_KEY", "key-from-the-host-1");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut host = Self {
            child,
            output,
            revision,
            last_id: 0,
            url: None,
            headers: Vec::new(),
        };
        host.url = args
            .contains(&"--url")
            .then(|| host.read_line().trim().to_owned());
        host
    }

    /// Sends a request, accepts every elicitation from the server, and returns the result.
    pub fn call(&mut self, method: &str, mut params: Value) -> Value {
        let acceptance = json!({"action": "accept", "content": {"confirm": true}});
        if self.revision.is_stateless() {
            for (key, value) in meta::build_request_meta(self.revision, json!({"elicitation": {}}))
            {
                params["_meta"][key] = value;
            }
        }
        self.last_id += 1;
        let mut received = self.send(&jsonrpc::build_request(
            self.last_id,
            method,
            params.clone(),
        ));
        let reply = loop {
            let message = received
                .pop()
                .unwrap_or_else(|| serde_json::from_str(&self.read_line()).unwrap());
            match (message.get("method"), message.get("id")) {
                (None, _) => break message,
                (_, Some(id)) => drop(self.send(&jsonrpc::build_result(id, acceptance.clone()))),
                _ => {}
            }
        };
        let Some(input_requests) = reply["result"]["inputRequests"].as_object() else {
            return reply["result"].clone();
        };
        params["inputResponses"] = input_requests
            .keys()
            .map(|key| (key.clone(), acceptance.clone()))
            .collect();
        if let Some(state) = reply["result"].get("requestState") {
            params["requestState"] = state.clone();
        }
        self.call(method, params)
    }

    /// Calls the tool `name` and returns the text of its first content block.
    pub fn call_tool(&mut self, name: &str, arguments: Value) -> String {
        let result = self.call("tools/call", json!({"name": name, "arguments": arguments}));
        result["content"][0]["text"]
            .as_str()
            .unwrap_or_else(|| panic!("{name} gave {result}"))
            .to_owned()
    }

    pub fn list_tools(&mut self) {
        let mut page = self.call("tools/list", json!({}));
        while let Some(cursor) = page.get("nextCursor") {
            page = self.call("tools/list", json!({"cursor": cursor}));
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        self.child.stdin.as_mut().unwrap().write_all(bytes).unwrap();
    }

    pub fn read(&mut self, byte_count: usize) -> Vec<u8> {
        let mut bytes = vec![0; byte_count];
        self.output.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn post(&self, message: &Value) -> (HttpHead, Vec<u8>) {
        let default_headers = [
            ("Content-Type", "application/json"),
            ("Accept", "application/json, text/event-stream"),
            (header::VERSION, self.revision.date()),
        ];
        let mut request = HttpRequest {
            method: "POST".into(),
            url: self.url.clone().unwrap(),
            headers: default_headers.into_iter().collect(),
            body: message.into(),
        };
        for mirror in header::derive_mirrors(message, None)
            .iter()
            .filter(|_| self.revision.is_stateless())
        {
            request.headers.set(&mirror.name, mirror.encoded().unwrap());
        }
        self.headers
            .iter()
            .for_each(|(name, value)| request.headers.set(name, value));
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(fetch(&request)).unwrap()
    }

    /// Shuts down gracefully: closes stdin and, over HTTP, sends SIGINT.
    pub fn shut_down(mut self) -> Run {
        drop(self.child.stdin.take());
        if self.url.is_some() {
            Command::new("kill")
                .args(["-INT", &self.child.id().to_string()])
                .status()
                .unwrap();
        }
        let stdout = std::io::read_to_string(&mut self.output).unwrap();
        let stderr = std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap();
        Run {
            code: self.child.wait().unwrap().code().unwrap(),
            stdout,
            stderr,
        }
    }

    /// Over HTTP, returns the messages of the response.
    fn send(&mut self, message: &Value) -> Vec<Value> {
        if self.url.is_none() {
            self.write(format!("{message}\n").as_bytes());
            return Vec::new();
        }
        let (head, body) = self.post(message);
        self.headers.extend(
            head.headers
                .get(header::SESSION)
                .map(|id| (header::SESSION.to_owned(), id.to_owned())),
        );
        let mut messages = Vec::from_iter(serde_json::from_slice(&body).ok());
        SseDecoder::default()
            .push(&body, |block| {
                messages.extend(
                    block
                        .message()
                        .map(|data| serde_json::from_slice::<Value>(data).unwrap()),
                )
            })
            .unwrap();
        messages
    }

    fn read_line(&mut self) -> String {
        let mut line = String::new();
        assert_ne!(
            self.output.read_line(&mut line).unwrap(),
            0,
            "record ended: {:?}",
            self.child.stderr.take().map(std::io::read_to_string)
        );
        line
    }
}

/// Kills the process, like a host that exits without a graceful shutdown.
impl Drop for Host {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}
