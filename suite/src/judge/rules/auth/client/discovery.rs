//! Judges a client's metadata discovery and registration.

use serde_json::Value;
use url::Url;

use super::checks::{
    APPLICATION_TYPE, REDIRECT_URI, REFRESH_GRANT, RESOURCE_METADATA, SERVER_METADATA,
};
use super::{Flow, Registration, get_origin, judge_condition, parse_endpoint};
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Check, Context, Finding};
use crate::protocol::http::is_loopback;
use crate::protocol::{Revisions, oauth};

impl Flow {
    pub(super) fn judge_resource_metadata_lookup(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let ordered_urls =
            parse_endpoint(context).map(|server| oauth::resource_metadata_urls(&server));
        self.judge_lookup_order(
            context,
            &RESOURCE_METADATA,
            &ordered_urls.unwrap_or_default(),
            exchange,
        );
        self.resource_metadata = exchange
            .parse_document()
            .unwrap_or(self.resource_metadata.take());
    }

    pub(super) fn judge_server_metadata_lookup(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let issuer = self.resource_metadata["authorization_servers"][0]
            .as_str()
            .and_then(|issuer| issuer.parse().ok());
        let ordered_urls = issuer.map(|issuer| oauth::server_metadata_urls(&issuer));
        self.judge_lookup_order(
            context,
            &SERVER_METADATA,
            &ordered_urls.unwrap_or_default(),
            exchange,
        );
        self.server_metadata = exchange
            .parse_document()
            .unwrap_or(self.server_metadata.take());
    }

    pub(super) fn judge_registration(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let client_metadata = exchange.parse_request_body();
        let uris: Vec<_> = oauth::iter_strings(&client_metadata["redirect_uris"]).collect();
        uris.iter().for_each(|uri| judge_redirect_uri(context, uri));
        let is_local = !uris.is_empty()
            && uris
                .iter()
                .all(|uri| Url::parse(uri).is_ok_and(|url| is_loopback(&url)));
        let finding = match client_metadata["application_type"].as_str() {
            Some("web") if is_local => Some(
                Finding::new(
                    &APPLICATION_TYPE,
                    "web",
                    "a client that is redirected to localhost registers as `web`",
                )
                .into_warning(),
            ),
            Some("native" | "web") => None,
            _ => Some(Finding::new(
                &APPLICATION_TYPE,
                "missing",
                "the registration has no `application_type` of `native` or `web`",
            )),
        };
        context.judge(
            &APPLICATION_TYPE,
            finding.map(|finding| finding.at_pointer("/application_type")),
        );
        let answer = exchange.parse_reply();
        if let Some(id) = answer["client_id"].as_str().map(str::to_owned) {
            self.registrations.insert(
                id,
                Registration {
                    origin: get_origin(exchange),
                    answer,
                },
            );
        }
    }

    /// Checks that `client_id`, which requested or used a refresh token, registered that grant
    /// type.
    pub(super) fn judge_refresh_grant(&self, context: &mut Context<'_>, client_id: &str) {
        if let Some(Registration { answer, .. }) = self.registrations.get(client_id) {
            let grants: &Value = &answer["grant_types"];
            judge_condition(
                context,
                &REFRESH_GRANT,
                oauth::contains_string(grants, "refresh_token"),
                "unlisted",
                "it wants refresh tokens, but did not register `refresh_token` among its `grant_types`",
            );
        }
    }

    fn judge_lookup_order(
        &mut self,
        context: &mut Context<'_>,
        check: &'static Check,
        ordered_urls: &[Url],
        exchange: &AnnotatedExchange<'_>,
    ) {
        let Ok(url) = Url::parse(&exchange.request.url) else {
            return;
        };
        if let Some(index) = ordered_urls
            .iter()
            .position(|candidate| candidate.path() == url.path())
            && context.revision.has(Revisions::WELL_KNOWN_DISCOVERY)
            && let Some(skipped) = ordered_urls.iter().take(index).find(|earlier| {
                !self
                    .requested_paths
                    .iter()
                    .any(|path| path == earlier.path())
            })
        {
            context.report(Finding::new(
                check,
                "order",
                format!("it asked for {} before {}", url.path(), skipped.path()),
            ));
        }
        self.requested_paths.push(url.path().to_owned());
    }
}

pub(super) fn judge_redirect_uri(context: &mut Context<'_>, uri: &str) {
    let is_secure = Url::parse(uri).is_ok_and(|url| oauth::is_secure(&url));
    judge_condition(
        context,
        &REDIRECT_URI,
        is_secure,
        "insecure",
        format!("the redirect URI {uri:?} neither uses HTTPS nor is on localhost"),
    );
}
