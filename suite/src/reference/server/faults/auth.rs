//! Authorization faults. They intercept requests before the resource server does.
//!
//! A fault that accepts an invalid token replaces it with a previously observed valid token.

use serde_json::{Value, json};

use super::{Edit, Fault, HttpReplyHook, HttpRequestHook};
use crate::oauth::unix_time;
use crate::protocol::header;
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{
    self, AUTHORIZATION, CHALLENGE, Form, OPENID_METADATA, RESOURCE_METADATA, SERVER_METADATA,
};
use crate::transport::listen::Reply;

/// Memory keys for the token and the session id of the first user's latest request.
const VALID_TOKEN_KEY: &str = "good";
const SESSION_KEY: &str = "session";

#[rustfmt::skip]
pub(super) static FAULTS: &[Fault] = &[
    // The challenge and the resource metadata.
    Fault::new("auth/missing-token").on_http_reply(|hook| if hook.status() == 401 && get_bearer_token(hook.request).is_none_or(str::is_empty) { hook.reply.head.status = 403 }),
    Fault::new("auth/challenge").on_http_reply(|hook| if hook.status() == 401 { hook.reply.head.headers.remove(CHALLENGE) }),
    Fault::new("auth/challenge-scope").on_http_reply(|hook| if hook.status() == 401 { replace_in_challenge(hook, " scope=", " note=") }),
    Fault::new("auth/offline-access").on_http_reply(|hook| edit_document(hook, RESOURCE_METADATA, |document| document.push("/scopes_supported", "offline_access"))),
    Fault::new("auth/resource-metadata").on_http_reply(|hook| respond_not_found(hook, &[RESOURCE_METADATA])),
    Fault::new("auth/resource-metadata:resource").on_http_reply(|hook| edit_document(hook, RESOURCE_METADATA, |document| document.set("/resource", "https://other.invalid/mcp"))),
    Fault::new("auth/resource-metadata:no-issuer").on_http_reply(|hook| edit_document(hook, RESOURCE_METADATA, |document| document.set("/authorization_servers", json!([])))),
    Fault::new("auth/origin-endpoints").on_http_reply(|hook| respond_not_found(hook, &[SERVER_METADATA, "/authorize"])),

    // Tokens.
    Fault::new("auth/valid-token").on_http_request(|hook| if get_bearer_token(&hook.request).is_some() { hook.request.headers.set(AUTHORIZATION, "Bearer unknown") }),
    Fault::new("auth/invalid-token").on_http_reply(store_valid_token).on_http_request(|hook| if get_bearer_token(&hook.request).is_some() { substitute_valid_token(hook) }),
    Fault::new("auth/invalid-token:status").on_http_reply(|hook| if hook.status() == 401 && get_bearer_token(hook.request).is_some() { hook.reply.head.status = 500 }),
    Fault::new("auth/every-request").on_http_reply(store_valid_token).on_http_request(|hook| if get_bearer_token(&hook.request).is_none() && hook.request.headers.get(header::SESSION).is_some() { substitute_valid_token(hook) }),
    Fault::new("auth/every-request:tools-call").on_http_reply(store_valid_token).on_http_request(|hook| if get_bearer_token(&hook.request).is_none() && hook.message["method"] == "tools/call" { substitute_valid_token(hook) }),
    Fault::new("auth/query-token").on_http_request(|hook| if let Some(token) = Form::from_url(&hook.request.url).get("access_token") {
        hook.request.headers.set(AUTHORIZATION, format!("Bearer {token}"));
    }),
    Fault::new("auth/expired-token").on_http_reply(store_valid_token).on_http_request(|hook| if get_request_claims(&hook.request)["exp"].as_u64().is_some_and(|expiry| expiry < unix_time()) { substitute_valid_token(hook) }),
    Fault::new("auth/token-audience").on_http_reply(store_valid_token).on_http_request(|hook| if find_differing_claims(hook) == Some(vec!["aud"]) { substitute_valid_token(hook) }),
    Fault::new("auth/token-issuer").on_http_reply(store_valid_token).on_http_request(|hook| if find_differing_claims(hook) == Some(vec!["iss"]) { substitute_valid_token(hook) }),
    Fault::new("auth/token-signature").on_http_reply(store_valid_token).on_http_request(|hook| if find_differing_claims(hook) == Some(vec![]) && get_request_claims(&hook.request)["exp"].as_u64() > Some(unix_time()) { substitute_valid_token(hook) }),
    Fault::new("auth/insufficient-scope").on_http_reply(|hook| if is_insufficient_scope(hook) { hook.reply.head.status = 401 }),
    Fault::new("auth/insufficient-scope:challenge").on_http_reply(|hook| if is_insufficient_scope(hook) { replace_in_challenge(hook, " resource_metadata=", " note=") }),
    Fault::new("auth/scope-suffices").on_http_reply(|hook| if is_insufficient_scope(hook) { replace_in_challenge(hook, " tickets", "") }),
    Fault::new("auth/scope-suffices:inconsistent").on_http_reply(|hook| if is_insufficient_scope(hook) && hook.state.increment("refusals").is_multiple_of(2) { replace_in_challenge(hook, "tickets", "tickets extra") }),

    // The authorization server.
    Fault::new("auth/server-metadata").on_http_reply(|hook| respond_not_found(hook, &[SERVER_METADATA, OPENID_METADATA])),
    Fault::new("auth/server-metadata:issuer").on_http_reply(|hook| edit_document(hook, SERVER_METADATA, |document| document.set("/issuer", "https://other.invalid"))),
    Fault::new("auth/https").on_http_reply(|hook| edit_document(hook, SERVER_METADATA, |document| document.set("/revocation_endpoint", "http://issuer.invalid/revoke"))),
    Fault::new("auth/pkce-advertised").on_http_reply(|hook| edit_document(hook, SERVER_METADATA, |document| document.remove("/code_challenge_methods_supported"))),
    Fault::new("auth/metadata-documents").on_http_reply(|hook| edit_document(hook, SERVER_METADATA, |document| document.remove("/client_id_metadata_document_supported"))),
    Fault::new("auth/dynamic-registration").on_http_reply(|hook| edit_document(hook, SERVER_METADATA, |document| document.remove("/registration_endpoint"))),
    Fault::new("auth/iss").on_http_reply(|hook| edit_document(hook, SERVER_METADATA, |document| document.remove("/authorization_response_iss_parameter_supported"))),
    Fault::new("auth/redirect-uri").on_http_reply(|hook| if let (400, Some(uri)) = (hook.status(), Form::from_url(&hook.request.url).get("redirect_uri")) {
        *hook.reply = Reply::empty(302).header("Location", format!("{uri}?error=invalid_request"));
    }),
    Fault::new("auth/made-up-code").on_http_reply(|hook| if hook.json()["error"] == "invalid_grant" && Form::from_request(hook.request).get("code").is_some() {
        *hook.reply = Reply::json(200, &json!({"access_token": "for-the-asking", "token_type": "Bearer"}));
    }),
    Fault::new("auth/refresh-rotation").on_http_reply(|hook| if matches_path(hook.request, "/token") && hook.state.increment("grants") > 2 { hook.edit_json(|document| document.remove("/refresh_token")) }),
    Fault::new("auth/refresh-rotation:reusable").on_http_reply(|hook| if hook.json()["error"] == "invalid_grant" && Form::from_request(hook.request).get("refresh_token").is_some() {
        *hook.reply = Reply::json(200, &json!({"access_token": "from-a-superseded-token", "token_type": "Bearer"}));
    }),
    Fault::new("auth/uppercase-resource").on_http_request(|hook| if Form::from_request(&hook.request).get("resource").is_some_and(|resource| resource.starts_with("HTTP")) {
        hook.reply = Some(Reply::json(400, &json!({"error": "invalid_target"})));
    }),

    // Users.
    Fault::new("auth/session-isolation").on_http_reply(store_valid_token).on_http_request(|hook| if get_bearer_token(&hook.request).is_some() && hook.state.get(SESSION_KEY).as_str() == Some(hook.request.headers.get(header::SESSION).unwrap_or("")) { substitute_valid_token(hook) }),
    Fault::new("auth/task-isolation").on_http_reply(store_valid_token).on_http_request(|hook| if hook.message["method"] == "tasks/get" && find_differing_claims(hook) == Some(vec!["sub"]) {
        substitute_valid_token(hook);
        if let Some(session) = hook.state.get(SESSION_KEY).as_str() { hook.request.headers.set(header::SESSION, session) }
    }),
    Fault::new("auth/state-isolation").on_http_reply(store_valid_token).on_http_request(|hook| if hook.message["params"]["requestState"].is_string() && find_differing_claims(hook) == Some(vec!["sub"]) { substitute_valid_token(hook) }),
    Fault::new("auth/public-cache").on_http_reply(|hook| if hook.message["method"] == "prompts/list" && hook.json()["result"]["cacheScope"].is_string() {
        let user = get_request_claims(hook.request)["sub"].clone();
        hook.edit_json(|document| { document.set("/result/prompts/0/title", user); document.set("/result/cacheScope", "public") });
    }),
];

fn get_bearer_token(request: &HttpRequest) -> Option<&str> {
    oauth::parse_authorization(&request.headers)
        .filter(|(scheme, _)| *scheme == "Bearer")
        .map(|(_, token)| token)
}

fn get_request_claims(request: &HttpRequest) -> Value {
    decode_claims(get_bearer_token(request).unwrap_or_default())
}

fn decode_claims(token: &str) -> Value {
    jsonwebtoken::dangerous::insecure_decode_claims(token).unwrap_or_default()
}

/// Returns the names of the claims that differ between the request's JWT and the stored valid
/// token.
fn find_differing_claims(hook: &HttpRequestHook<'_>) -> Option<Vec<&'static str>> {
    let (actual, valid) = (
        get_request_claims(&hook.request),
        decode_claims(hook.state.get(VALID_TOKEN_KEY).as_str()?),
    );
    let names = ["iss", "aud", "sub", "scope"].into_iter();
    actual
        .is_object()
        .then(|| names.filter(|name| actual[name] != valid[name]).collect())
}

fn store_valid_token(hook: &mut HttpReplyHook<'_>) {
    let Some(token) = get_bearer_token(hook.request).filter(|_| hook.reply.head.is_success())
    else {
        return;
    };
    if hook.state.get(VALID_TOKEN_KEY).is_null() {
        hook.state.set(VALID_TOKEN_KEY, token);
    }
    if hook.state.get(VALID_TOKEN_KEY) == token && hook.request.method == "POST" {
        hook.state
            .set(SESSION_KEY, hook.request.headers.get(header::SESSION));
    }
}

fn substitute_valid_token(hook: &mut HttpRequestHook<'_>) {
    if let Some(valid) = hook.state.get(VALID_TOKEN_KEY).as_str() {
        hook.request
            .headers
            .set(AUTHORIZATION, format!("Bearer {valid}"));
    }
}

fn matches_path(request: &HttpRequest, path: &str) -> bool {
    oauth::strip_query(&request.url).contains(path)
}

fn is_insufficient_scope(hook: &HttpReplyHook<'_>) -> bool {
    hook.status() == 403 && hook.reply.head.headers.get(CHALLENGE).is_some()
}

fn edit_document(hook: &mut HttpReplyHook<'_>, path: &str, edit: fn(&mut Value)) {
    if matches_path(hook.request, path) {
        hook.edit_json(edit);
    }
}

fn respond_not_found(hook: &mut HttpReplyHook<'_>, paths: &[&str]) {
    if paths.iter().any(|path| matches_path(hook.request, path)) {
        *hook.reply = Reply::empty(404);
    }
}

fn replace_in_challenge(hook: &mut HttpReplyHook<'_>, old: &str, new: &str) {
    let headers = &mut hook.reply.head.headers;
    if let Some(challenge) = headers.get(CHALLENGE) {
        headers.set(CHALLENGE, challenge.replace(old, new));
    }
}
