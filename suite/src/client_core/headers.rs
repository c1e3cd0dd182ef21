//! The HTTP headers that a conforming client sends.

use serde_json::Value;

use super::ClientCore;
use crate::protocol::http::{EVENT_STREAM, Headers, JSON};
use crate::protocol::{Revision, Revisions, header, meta};
use crate::tracking::Catalog;

/// What the `initialize` exchange of a connection established.
#[derive(Clone, Copy, Debug)]
pub struct Handshake<'a> {
    /// The negotiated revision.
    pub revision: Revision,
    /// The `Mcp-Session-Id` that the server assigned.
    pub session_id: Option<&'a str>,
}

impl ClientCore {
    /// Sets `Accept` and `Content-Type` for a request with `http_method`.
    pub fn set_content_headers(headers: &mut Headers, http_method: &str) {
        match http_method {
            "GET" => headers.set("Accept", EVENT_STREAM),
            _ => headers.set("Accept", format!("{JSON}, {EVENT_STREAM}")),
        }
        if http_method == "POST" {
            headers.set("Content-Type", JSON);
        }
    }

    /// Sets the version header, and either the session id of `handshake` or the headers that mirror
    /// a stateless `message`. `catalog` supplies the input schema of a called tool.
    pub fn set_mcp_headers(
        &self,
        headers: &mut Headers,
        message: &Value,
        handshake: Option<Handshake<'_>>,
        catalog: &Catalog,
    ) {
        let is_stateless = message["params"]["_meta"]
            .get(meta::PROTOCOL_VERSION)
            .is_some();
        if message["method"] == "initialize" && !is_stateless {
            return;
        }
        if let Some(handshake) = handshake.filter(|_| !is_stateless) {
            if handshake.revision.has(Revisions::VERSION_HEADER) {
                headers.set(header::VERSION, handshake.revision.date());
            }
            if let Some(session_id) = handshake.session_id {
                headers.set(header::SESSION, session_id);
            }
        } else if is_stateless || self.revision.is_stateless() {
            headers.set(header::VERSION, self.revision.date());
            let input_schema = message["params"]["name"]
                .as_str()
                .filter(|_| message["method"] == "tools/call")
                .and_then(|name| catalog.find_tool(name))
                .map(|tool| &tool.definition["inputSchema"]);
            for mirror in header::derive_mirrors(message, input_schema) {
                if let Some(value) = mirror.encoded() {
                    headers.set(&mirror.name, value);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_headers(revision: Revision, request: Value) -> Headers {
        let (mut core, mut headers) = (ClientCore::new(revision), Headers::default());
        let message = core.complete_request(request);
        let handshake = Handshake {
            revision,
            session_id: Some("abc"),
        };
        core.set_mcp_headers(&mut headers, &message, Some(handshake), &Catalog::default());
        headers
    }

    #[test]
    fn initialize_has_no_mcp_headers() {
        let headers = build_headers(Revision::Nov2025, json!({"method": "initialize"}));
        assert_eq!(headers, Headers::default());
    }

    #[test]
    fn version_header_is_sent_only_in_revisions_that_define_it() {
        for (revision, expected) in [
            (Revision::Mar2025, None),
            (Revision::Jun2025, Some("2025-06-18")),
        ] {
            let headers = build_headers(revision, json!({"method": "ping"}));
            assert_eq!(headers.get(header::VERSION), expected);
            assert_eq!(headers.get(header::SESSION), Some("abc"));
        }
    }

    #[test]
    fn stateless_request_mirrors_method_and_name_without_session_id() {
        let request = json!({"method": "tools/call", "params": {"name": "add"}});
        let headers = build_headers(Revision::Jul2026, request);
        assert_eq!(headers.get(header::METHOD), Some("tools/call"));
        assert_eq!(headers.get(header::NAME), Some("add"));
        assert_eq!(headers.get(header::SESSION), None);
    }
}
