//! Judges the authorization server that a protected server names.

use std::sync::Arc;

use serde_json::Value;
use url::Url;

use super::RecordedResponse;
use super::checks::{
    DYNAMIC_REGISTRATION, HTTPS, ISS, MADE_UP_CODE, METADATA_DOCUMENTS, PKCE_ADVERTISED,
    REDIRECT_URI, REFRESH_ROTATION, SERVER_METADATA, UPPERCASE_RESOURCE,
};
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Check, Context, Finding};
use crate::protocol::json;
use crate::protocol::oauth::{self, Form};
use crate::transcript::Event;

#[derive(Default)]
pub(super) struct IssuerState {
    /// The issuers listed in the resource metadata.
    expected_issuers: Vec<String>,
    metadata: Option<RecordedResponse>,
    /// The exchanges in which no metadata was found.
    failed_lookups: Vec<Arc<Event>>,
    has_code_flow_token: bool,
}

impl IssuerState {
    pub(super) fn is_found(&self) -> bool {
        self.metadata.is_some()
    }

    /// Whether it has issued a token in the authorization-code flow.
    pub(super) fn has_code_flow_token(&self) -> bool {
        self.has_code_flow_token
    }

    pub(super) fn set_expected_issuers(
        &mut self,
        context: &mut Context<'_>,
        expected_issuers: Vec<String>,
    ) {
        if let Some(insecure) = expected_issuers
            .iter()
            .find(|issuer| is_insecure_url(issuer))
        {
            context.report(
                Finding::new(
                    &HTTPS,
                    "issuer",
                    format!("the authorization server {insecure} does not use HTTPS"),
                )
                .at_pointer("/authorization_servers"),
            );
        }
        self.expected_issuers = expected_issuers;
    }

    pub(super) fn judge_metadata(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let Some(document) = exchange.parse_document() else {
            return self.failed_lookups.extend_from_slice(exchange.events);
        };
        let grants = &document["grant_types_supported"];
        let supports_code_flow =
            grants.is_null() || oauth::contains_string(grants, "authorization_code");
        if !self.expected_issuers.is_empty() {
            context.judge(
                &SERVER_METADATA,
                self.find_metadata_violation(&document, supports_code_flow),
            );
        }
        let mut endpoints = document
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.ends_with("_endpoint") || *name == "jwks_uri");
        let insecure = endpoints.find(|(_, url)| url.as_str().is_some_and(is_insecure_url));
        context.judge(
            &HTTPS,
            insecure.map(|(name, _)| {
                Finding::new(&HTTPS, "endpoint", format!("`{name}` does not use HTTPS"))
                    .at_pointer(format!("/{name}"))
            }),
        );
        if supports_code_flow {
            judge_features(context, &document);
        }
        self.metadata = Some(RecordedResponse::from_exchange(exchange));
    }

    pub(super) fn judge_callback(&self, context: &mut Context<'_>, iss: Option<&str>) {
        let Some(RecordedResponse {
            reply: metadata,
            events,
        }) = &self.metadata
        else {
            return;
        };
        let is_advertised = metadata["authorization_response_iss_parameter_supported"] == true;
        let finding = match iss {
            None if is_advertised => Finding::new(
                &ISS,
                "missing",
                "the metadata promises `iss`, but the authorization response has none",
            ),
            None => Finding::new(&ISS, "not-sent", "the authorization response has no `iss`")
                .into_warning(),
            Some(iss) if metadata["issuer"] != iss => Finding::new(
                &ISS,
                "differs",
                format!("the authorization response has `iss` {iss:?}, which is not the issuer"),
            ),
            Some(_) if is_advertised => return context.pass(&ISS),
            Some(_) => Finding::new(
                &ISS,
                "unadvertised",
                "it sends `iss`, but its metadata lacks `authorization_response_iss_parameter_supported`",
            ),
        };
        context.report(finding.with_evidence(events));
    }

    pub(super) fn judge_token_response(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let (form, Some(response)) = (
            Form::from_request(exchange.request),
            exchange.parse_document(),
        ) else {
            return;
        };
        self.has_code_flow_token |= form.get("grant_type") == Some("authorization_code");
        let client_credential = exchange
            .request
            .headers
            .get(oauth::AUTHORIZATION)
            .or(form.get("client_secret"))
            .or(form.get("client_assertion"));
        if let Some(used) = form
            .get("refresh_token")
            .filter(|_| client_credential.is_none())
        {
            let is_unrotated = response["refresh_token"]
                .as_str()
                .is_none_or(|next| next == used);
            let finding = Finding::new(
                &REFRESH_ROTATION,
                "kept",
                "a public client's refresh token was used, and no new one took its place",
            );
            context.judge(&REFRESH_ROTATION, is_unrotated.then_some(finding));
        }
    }

    pub(super) fn finish(&self, context: &mut Context<'_>) {
        if self.metadata.is_none()
            && !self.expected_issuers.is_empty()
            && !self.failed_lookups.is_empty()
        {
            let message = "the authorization server has no metadata at any well-known address";
            context.report(
                Finding::new(&SERVER_METADATA, "missing", message)
                    .with_evidence(&self.failed_lookups),
            );
        }
    }

    fn find_metadata_violation(
        &self,
        document: &Value,
        supports_code_flow: bool,
    ) -> Option<Finding> {
        if !self
            .expected_issuers
            .iter()
            .any(|issuer| document["issuer"] == *issuer)
        {
            let message = format!(
                "`issuer` is {}, not the name that the server gives, so clients must not use the metadata",
                json::format_truncated(&document["issuer"])
            );
            return Some(
                Finding::new(&SERVER_METADATA, "issuer", message)
                    .with_expected(self.expected_issuers.join(" or "))
                    .at_pointer("/issuer"),
            );
        }
        let mut required = ["token_endpoint"]
            .into_iter()
            .chain(supports_code_flow.then_some("authorization_endpoint"));
        let missing = required.find(|name| {
            document[name]
                .as_str()
                .is_none_or(|url| Url::parse(url).is_err())
        })?;
        Some(
            Finding::new(
                &SERVER_METADATA,
                missing,
                format!("`{missing}` is missing, or not a URL"),
            )
            .at_pointer(format!("/{missing}")),
        )
    }
}

pub(super) fn judge_redirect(context: &mut Context<'_>, exchange: &AnnotatedExchange<'_>) {
    let location = exchange
        .head
        .headers
        .get("Location")
        .map(oauth::strip_query);
    if location.is_some() && location == Form::from_request(exchange.request).get("redirect_uri") {
        context.report(
            Finding::new(
                &REDIRECT_URI,
                "redirected",
                "it redirects to a URI that the client has not registered",
            )
            .at_header("Location"),
        );
    } else if exchange.head.status == 400 {
        context.pass(&REDIRECT_URI);
    }
}

pub(super) fn judge_unissued_code(context: &mut Context<'_>, exchange: &AnnotatedExchange<'_>) {
    let response = exchange.parse_reply();
    if response.get("access_token").is_some() {
        context.report(Finding::new(
            &MADE_UP_CODE,
            "accepted",
            "it gave a token for a code that it never issued",
        ));
    } else if response.get("error").is_some() {
        context.pass(&MADE_UP_CODE);
    }
}

pub(super) fn judge_refresh_token_reuse(
    context: &mut Context<'_>,
    exchange: &AnnotatedExchange<'_>,
) {
    let response = exchange.parse_reply();
    if exchange.head.is_success() && response["access_token"].is_string() {
        let message = "it gave an access token for a refresh token that it had already replaced, although the replacement had been used";
        context.report(
            Finding::new(&REFRESH_ROTATION, "reusable", message)
                .with_expected("HTTP 400 with `invalid_grant`")
                .at_status(),
        );
    } else if response.get("error").is_some() {
        context.pass(&REFRESH_ROTATION);
    }
}

pub(super) fn judge_uppercase_resource(
    context: &mut Context<'_>,
    exchange: &AnnotatedExchange<'_>,
) {
    if exchange.parse_reply()["error"] == "invalid_target" {
        context.report(
            Finding::new(
                &UPPERCASE_RESOURCE,
                "refused",
                "it refuses the server's identifier with the scheme and host in upper case",
            )
            .at_pointer("/error"),
        );
    } else if exchange.parse_document().is_some() {
        context.pass(&UPPERCASE_RESOURCE);
    }
}

fn judge_features(context: &mut Context<'_>, metadata: &Value) {
    let mut judge_member =
        |check: &'static Check, member: &str, is_met: fn(&Value) -> bool, failure_text: &str| {
            let finding = || {
                Finding::new(
                    check,
                    "missing",
                    format!("the authorization server's `{member}` {failure_text}"),
                )
                .at_pointer(format!("/{member}"))
            };
            context.judge(check, (!is_met(&metadata[member])).then(finding));
        };
    judge_member(
        &PKCE_ADVERTISED,
        "code_challenge_methods_supported",
        |methods| oauth::contains_string(methods, "S256"),
        "does not list S256",
    );
    judge_member(
        &METADATA_DOCUMENTS,
        "client_id_metadata_document_supported",
        |flag| flag == true,
        "is not true",
    );
    judge_member(
        &DYNAMIC_REGISTRATION,
        "registration_endpoint",
        Value::is_string,
        "is missing",
    );
}

fn is_insecure_url(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| !oauth::is_secure(&url))
}
