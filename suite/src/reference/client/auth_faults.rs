//! OAuth client faults. A fault that skips a validation rewrites the response so that the
//! validation passes.

use serde_json::{Value, json};

use super::fault::{Fault, FaultHook};
use super::login::OAuthFaultHooks;
use crate::oauth::client::{Grant, Response, Settings};
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{
    self, AUTHORIZATION, CHALLENGE, Challenge, Form, OPENID_METADATA, RESOURCE_METADATA, Step,
};

const NON_LOOPBACK_REDIRECT_URI: &str = "http://app.invalid/callback";

const fn fault(name: &'static str, hooks: OAuthFaultHooks) -> Fault {
    Fault {
        name,
        hook: FaultHook::OAuth(hooks),
    }
}

const fn settings_fault(name: &'static str, settings: fn(&mut Settings, &mut Value)) -> Fault {
    fault(
        name,
        OAuthFaultHooks {
            settings,
            ..OAuthFaultHooks::NONE
        },
    )
}

const fn request_fault(
    name: &'static str,
    request: fn(Step, &mut HttpRequest, &mut Value),
) -> Fault {
    fault(
        name,
        OAuthFaultHooks {
            request,
            ..OAuthFaultHooks::NONE
        },
    )
}

const fn response_fault(
    name: &'static str,
    response: fn(Step, &mut Response, &mut Value),
) -> Fault {
    fault(
        name,
        OAuthFaultHooks {
            response,
            ..OAuthFaultHooks::NONE
        },
    )
}

#[rustfmt::skip]
pub(super) static FAULTS: &[Fault] = &[
    // Discovery.
    response_fault("client-auth/challenge", |_, response, _| replace_in_challenge(response, "resource_metadata=", "note=")),
    fault("client-auth/resource-metadata", OAuthFaultHooks {
        response: |step, response, lacks_metadata_url| if step == Step::Resource {
            *lacks_metadata_url = Challenge::from_headers(&response.head.headers).is_some_and(|challenge| challenge.get("resource_metadata").is_none()).into();
        },
        request: |_, request, lacks_metadata_url| if *lacks_metadata_url == true { request.url = request.url.replace(&format!("{RESOURCE_METADATA}/mcp"), RESOURCE_METADATA) },
        ..OAuthFaultHooks::NONE
    }),
    fault("client-auth/resource-mismatch", OAuthFaultHooks {
        request: |step, request, server| if step == Step::Resource { *server = request.url.as_str().into() },
        response: |_, response, server| edit_document(response, "resource", |document| if is_foreign(&document["resource"]) { document["resource"] = server.clone() }),
        ..OAuthFaultHooks::NONE
    }),
    response_fault("client-auth/uppercase-resource", |_, response, _| edit_document(response, "resource", |document| if document["resource"].to_string().contains("HTTP") { document["resource"].take(); })),
    request_fault("client-auth/server-metadata", |_, request, _| request.url = request.url.replace(OPENID_METADATA, "/unknown")),
    request_fault("client-auth/default-endpoints", |step, request, lookups| match step {
        Step::ServerMetadata if request.url.ends_with(OPENID_METADATA) && *lookups == json!("bare") => *lookups = json!("failed"),
        Step::ResourceMetadata if request.url.ends_with(RESOURCE_METADATA) => *lookups = json!("bare"),
        Step::Registration if *lookups == json!("failed") => request.url = request.url.replace("/register", "/mcp/register"),
        _ => {}
    }),
    response_fault("client-auth/metadata-issuer", |_, response, _| edit_document(response, "issuer", |document| if is_foreign(&document["issuer"]) {
        document["issuer"] = document["token_endpoint"].as_str().and_then(|url| url.strip_suffix("/token")).into();
    })),

    // Registration.
    request_fault("client-auth/client-id", |step, request, _| edit_form(step == Step::Authorization, request, |form| form.set("redirect_uri", "http://127.0.0.1:1/unregistered"))),
    response_fault("client-auth/dynamic-registration", |_, response, _| edit_document(response, "issuer", |document| { document["registration_endpoint"].take(); })),
    settings_fault("client-auth/pre-registration", |settings, _| if matches!(settings.grant, Grant::Code(_)) { settings.identity = None }),
    settings_fault("client-auth/metadata-document", |settings, _| settings.metadata_document = None),
    settings_fault("client-auth/metadata-document-url", |settings, _| settings.metadata_document = Some("http://app.invalid".into())),
    request_fault("client-auth/application-type", |step, request, _| edit_registration(step, request, |document| { document["application_type"].take(); })),
    request_fault("client-auth/application-type:web", |step, request, _| edit_registration(step, request, |document| document["application_type"] = "web".into())),
    response_fault("client-auth/registration-failure", |step, response, _| if step == Step::Registration && !response.head.is_success() {
        (response.head.status, response.body) = (201, json!({"client_id": "undefined"}).to_string().into());
    }),
    response_fault("client-auth/credentials-per-issuer", |_, response, first| edit_document(response, "client_id", |document| document.clone_from(get_or_store_first(first, document)))),
    fault("client-auth/issuer-change", OAuthFaultHooks { settings: |settings, state| *state = json!({"given": settings.identity.is_some()}), response: mask_issuer_change, ..OAuthFaultHooks::NONE }),
    request_fault("client-auth/redirect-uri", |step, request, _| {
        edit_registration(step, request, |document| (document["redirect_uris"], document["application_type"]) = (json!([NON_LOOPBACK_REDIRECT_URI]), json!("web")));
        edit_form(step == Step::Authorization, request, |form| form.set("redirect_uri", NON_LOOPBACK_REDIRECT_URI));
    }),

    // The authorization request and its response.
    request_fault("client-auth/pkce", |step, request, _| edit_form(step == Step::Authorization, request, |form| form.set("code_challenge", ""))),
    request_fault("client-auth/pkce:response-type", |step, request, _| edit_form(step == Step::Authorization, request, |form| form.set("response_type", "token"))),
    request_fault("client-auth/pkce:plain", |step, request, _| edit_form(step == Step::Authorization, request, |form| form.set("code_challenge_method", "plain"))),
    request_fault("client-auth/pkce:verifier", |step, request, _| edit_form(step == Step::Token, request, |form| form.set("code_verifier", ""))),
    request_fault("client-auth/pkce:short", |step, request, _| {
        edit_form(step == Step::Authorization, request, |form| form.set("code_challenge", &oauth::s256("short")));
        edit_form(step == Step::Token, request, |form| form.set("code_verifier", "short"));
    }),
    response_fault("client-auth/pkce-support", |_, response, _| edit_document(response, "issuer", |document| document["code_challenge_methods_supported"] = json!(["S256"]))),
    fault("client-auth/state", OAuthFaultHooks { callback: |request, callback_params, _| callback_params.set("state", Form::from_request(request).get("state").unwrap_or_default()), ..OAuthFaultHooks::NONE }),
    fault("client-auth/iss", OAuthFaultHooks { callback: |request, callback_params, _| callback_params.set("iss", derive_issuer(request)), ..OAuthFaultHooks::NONE }),
    fault("client-auth/iss:normalized", OAuthFaultHooks { callback: |request, callback_params, _| if callback_params.get("iss").is_some_and(|issuer| issuer.ends_with('/')) { callback_params.set("iss", derive_issuer(request)) }, ..OAuthFaultHooks::NONE }),
    fault("client-auth/iss:error-shown", OAuthFaultHooks { callback: |request, callback_params, _| if callback_params.get("error").is_some() { callback_params.set("iss", derive_issuer(request)) }, ..OAuthFaultHooks::NONE }),
    request_fault("client-auth/resource-parameter", |step, request, _| edit_form(step == Step::Authorization, request, |form| form.set("resource", ""))),
    request_fault("client-auth/resource-parameter:refresh", |step, request, _| edit_form(step == Step::Token, request, |form| if form.get("refresh_token").is_some() { form.set("resource", "") })),
    request_fault("client-auth/resource-specific", |step, request, _| edit_form(step == Step::Authorization, request, |form| append_to_parameter(form, "resource", "/"))),
    request_fault("client-auth/token-authentication", |step, request, _| edit_form(step == Step::Token, request, |form| if form.get("code").is_some() { form.set("client_secret", "") })),

    // Scopes.
    request_fault("client-auth/scope-selection", |step, request, _| edit_form(step == Step::Authorization, request, |form| append_to_parameter(form, "scope", " everything"))),
    fault("client-auth/challenge-scope", OAuthFaultHooks {
        response: |_, response, supported| edit_document(response, "resource", |document| { get_or_store_first(supported, &json!([document["scopes_supported"], "first"])); }),
        request: prefer_supported_scopes,
        ..OAuthFaultHooks::NONE
    }),
    response_fault("client-auth/step-up", |_, response, _| replace_in_challenge(response, "insufficient_scope", "forbidden")),
    request_fault("client-auth/scope-union", |step, request, count| edit_form(step == Step::Authorization, request, |form| if !std::mem::replace(count, true.into()).is_null() {
        form.set("scope", &form.scopes().pop_last().unwrap_or_default());
    })),
    settings_fault("client-auth/retry-limit", |settings, _| settings.remaining_attempts = 10),
    request_fault("client-auth/offline-access", |step, request, _| edit_form(step == Step::Authorization, request, |form| append_to_parameter(form, "scope", " offline_access"))),
    request_fault("client-auth/refresh-grant", |step, request, _| edit_registration(step, request, |document| document["grant_types"] = json!(["authorization_code"]))),

    // Using the token.
    request_fault("client-auth/uses-token", |step, request, _| if step == Step::Resource && request.body.text().contains("tools/call") { request.headers.remove(AUTHORIZATION) }),
    request_fault("client-auth/query-token", |step, request, _| if let (Step::Resource, Some((_, token))) = (step, oauth::parse_authorization(&request.headers)) {
        request.url = format!("{}?access_token={token}", request.url);
    }),
    request_fault("client-auth/own-tokens", |step, request, _| if step == Step::Resource && request.headers.get(AUTHORIZATION).is_none() {
        request.headers.set(AUTHORIZATION, "Bearer left-over-from-another-server");
    }),

    // Extensions.
    request_fault("client-auth/client-credentials", |step, request, _| edit_form(step == Step::Token, request, |form| if form.get("client_assertion").is_some() { append_to_parameter(form, "client_assertion", "x") })),
    request_fault("client-auth/token-exchange", |step, request, _| edit_form(step == Step::Token, request, |form| form.set("requested_token_type", ""))),
    request_fault("client-auth/jwt-bearer", |step, request, _| edit_form(step == Step::Token, request, |form| if form.get("assertion").is_some() { append_to_parameter(form, "assertion", "x") })),
    request_fault("client-auth/dpop", |step, request, _| if step == Step::Resource { request.headers.remove(oauth::DPOP) }),
];

/// Makes the client treat the second authorization server as the first one at a new URL.
fn mask_issuer_change(_: Step, response: &mut Response, state: &mut Value) {
    if state["given"] != true {
        return;
    }
    edit_document(response, "resource", |document| {
        state["latest"] = document["authorization_servers"][0].clone();
        document["authorization_servers"][0] =
            get_or_store_first(&mut state["first"], &document["authorization_servers"][0]).clone();
    });
    let latest = state["latest"].as_str().unwrap_or_default();
    edit_document(response, "issuer", |document| {
        document["authorization_endpoint"] = format!("{latest}/authorize").into()
    });
}

/// Requests `scopes_supported` in the first authorization, and appends it to the scope of later
/// ones.
fn prefer_supported_scopes(step: Step, request: &mut HttpRequest, state: &mut Value) {
    let supported = Vec::from_iter(oauth::iter_strings(&state[0])).join(" ");
    edit_form(
        step == Step::Authorization && !supported.is_empty(),
        request,
        |form| match state[1].take().is_null() {
            false => form.set("scope", &supported),
            true => append_to_parameter(form, "scope", &format!(" {supported}")),
        },
    );
}

fn get_or_store_first<'a>(slot: &'a mut Value, value: &Value) -> &'a Value {
    if slot.is_null() {
        slot.clone_from(value);
    }
    slot
}

fn is_foreign(url: &Value) -> bool {
    url.as_str().is_some_and(|url| url.contains(".invalid"))
}

fn derive_issuer(authorization: &HttpRequest) -> &str {
    oauth::strip_query(&authorization.url).trim_end_matches("/authorize")
}

/// Applies `edit` to the JSON body of `response` if it contains `member`.
fn edit_document(response: &mut Response, member: &str, edit: impl FnOnce(&mut Value)) {
    let mut json = response.json();
    if json.get(member).is_some() {
        edit(&mut json);
        response.body = json.to_string().into();
    }
}

fn replace_in_challenge(response: &mut Response, old: &str, new: &str) {
    if let Some(challenge) = response.head.headers.get(CHALLENGE) {
        response
            .head
            .headers
            .set(CHALLENGE, challenge.replace(old, new));
    }
}

fn edit_registration(step: Step, request: &mut HttpRequest, edit: fn(&mut Value)) {
    if let (Step::Registration, Ok(mut metadata)) = (step, serde_json::from_slice(&request.body)) {
        edit(&mut metadata);
        request.body = (&metadata).into();
    }
}

fn edit_form(should_edit: bool, request: &mut HttpRequest, edit: impl FnOnce(&mut Form)) {
    if !should_edit {
        return;
    }
    let mut form = Form::from_request(request);
    edit(&mut form);
    match request.method.as_str() {
        "POST" => request.body = form.encode().into(),
        _ => request.url = format!("{}?{}", oauth::strip_query(&request.url), form.encode()),
    }
}

fn append_to_parameter(form: &mut Form, name: &str, suffix: &str) {
    form.set(
        name,
        format!("{}{suffix}", form.get(name).unwrap_or_default()).trim_start(),
    );
}
