//! Finds secrets in user-supplied values and in HTTP traffic.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::memmem;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::{Url, form_urlencoded};

use super::names::is_credential_name;
use super::secret::{Kind, Secret};
use crate::protocol::header;
use crate::protocol::http::Headers;
use crate::transcript::EventKind;

const AUTH_SCHEMES: [&str; 4] = ["basic", "bearer", "dpop", "token"];
/// Fields with signed JWTs, whose claims checks read. Only the signature is secret, because the JWT
/// is unusable without it.
const ASSERTION_FIELDS: [&str; 3] = ["assertion", "client_assertion", "dpop"];

/// Returns `value`, from a header, a variable or an argument, and the secrets inside it.
pub(super) fn in_user_value(value: &str) -> Vec<Secret> {
    let mut collector = SecretCollector::default();
    let value = value.trim();
    match Url::parse(value) {
        Ok(url) if url.has_host() => {
            collector.scan_url(value);
            let is_local = matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"));
            if !is_local {
                collector.add_credential(value);
            }
        }
        _ => collector.scan_authorization(value),
    }
    // A multi-line value such as a private key may be echoed line by line.
    if value.contains('\n') {
        value
            .lines()
            .for_each(|line| collector.add_credential(line));
    }
    collector.0
}

pub(super) fn in_event(event: &EventKind) -> Vec<Secret> {
    let mut collector = SecretCollector::default();
    match event {
        EventKind::HttpRequest { request, .. } => {
            collector.scan_url(&request.url);
            collector.scan_headers(&request.headers);
            collector.scan_body(&request.body);
        }
        EventKind::HttpHead { head, .. } => collector.scan_headers(&head.headers),
        EventKind::HttpBody { data, .. } => collector.scan_body(data),
        EventKind::Sse { block, .. } => block
            .endpoint()
            .iter()
            .for_each(|url| collector.scan_url(url)),
        _ => {}
    }
    collector.0
}

#[derive(Default)]
struct SecretCollector(Vec<Secret>);

impl SecretCollector {
    fn add_credential(&mut self, text: &str) {
        self.0.push(Secret::credential(text));
    }

    fn scan_headers(&mut self, headers: &Headers) {
        for (name, value) in &headers.0 {
            match name.to_ascii_lowercase().as_str() {
                "authorization" | "proxy-authorization" => self.scan_authorization(value),
                "cookie" => value.split(';').for_each(|cookie| self.scan_cookie(cookie)),
                "set-cookie" => value
                    .split(';')
                    .take(1)
                    .for_each(|cookie| self.scan_cookie(cookie)),
                "location" => self.scan_url(value),
                _ if name.eq_ignore_ascii_case(header::SESSION) => {
                    self.scan_field("sessionid", value)
                }
                // These headers mirror tool arguments, which the suite supplies.
                lowercase if lowercase.starts_with("mcp-") => {}
                lowercase => self.scan_field(lowercase, value),
            }
        }
    }

    /// The scheme is not redacted, because checks read it.
    fn scan_authorization(&mut self, value: &str) {
        let is_scheme = |word: &str| {
            AUTH_SCHEMES
                .iter()
                .any(|scheme| scheme.eq_ignore_ascii_case(word))
        };
        let split = value.trim().split_once(' ');
        let Some((scheme, token)) = split.filter(|(word, _)| is_scheme(word)) else {
            return self.add_credential(value);
        };
        if scheme.eq_ignore_ascii_case("basic")
            && let Ok(pair) = BASE64_STANDARD.decode(token.trim())
            && let Some((_, password)) = String::from_utf8_lossy(&pair).split_once(':')
        {
            self.add_credential(password);
        }
        self.add_credential(token);
    }

    fn scan_cookie(&mut self, cookie: &str) {
        let value = cookie.split_once('=').map_or(cookie, |(_, value)| value);
        self.add_credential(value.trim_matches('"'));
    }

    /// `url` may be relative.
    fn scan_url(&mut self, url: &str) {
        if url.contains('@')
            && let Ok(parsed) = Url::parse(url)
        {
            let secret = parsed.password().unwrap_or(parsed.username());
            self.add_credential(&percent_decode_str(secret).decode_utf8_lossy());
        }
        url.split(['?', '#'])
            .skip(1)
            .for_each(|query| self.scan_form(query));
    }

    /// Scans OAuth requests and responses. MCP messages have no field that is secret by name.
    fn scan_body(&mut self, body: &[u8]) {
        if memmem::find(body, b"\"jsonrpc\"").is_some() {
            return;
        }
        let Ok(Value::Object(fields)) = serde_json::from_slice(body) else {
            return self.scan_form(&String::from_utf8_lossy(body));
        };
        for (name, value) in fields {
            self.scan_field(&name, value.as_str().unwrap_or_default());
        }
    }

    fn scan_form(&mut self, form: &str) {
        for (name, value) in form_urlencoded::parse(form.as_bytes()) {
            match name {
                Cow::Borrowed("code") => self.add_credential(&value),
                name => self.scan_field(&name, &value),
            }
        }
    }

    fn scan_field(&mut self, name: &str, value: &str) {
        if is_credential_name(name) {
            self.add_credential(value);
        } else if ASSERTION_FIELDS.contains(&name) {
            self.add_credential(value.rsplit('.').next().unwrap_or(value));
        } else if name.replace('_', "").eq_ignore_ascii_case("sessionid") {
            self.0.push(Secret {
                kind: Kind::SessionId,
                ..Secret::credential(value)
            });
        }
    }
}
