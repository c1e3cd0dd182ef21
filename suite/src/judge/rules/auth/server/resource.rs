//! Judges the server's challenge and the resource metadata that it refers to.

use std::sync::Arc;

use serde_json::Value;
use url::Url;

use super::checks::{
    CHALLENGE, CHALLENGE_SCOPE, MISSING_TOKEN, OFFLINE_ACCESS, ORIGIN_ENDPOINTS, RESOURCE_METADATA,
    VALID_TOKEN,
};
use super::{RecordedResponse, is_served};
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Context, Finding};
use crate::protocol::oauth::{self, Challenge};
use crate::protocol::{Revisions, json};
use crate::transcript::Event;

#[derive(Default)]
pub(super) struct ResourceState {
    url: Option<Url>,
    accepts_own_token: bool,
    /// The 401 to a request without a token, and its challenge.
    unauthorized_response: Option<(Vec<Arc<Event>>, Option<Challenge>)>,
    /// A request that was served without a token.
    unauthenticated_response: Option<RecordedResponse>,
    requires_token: bool,
    metadata: Option<RecordedResponse>,
    /// The exchanges in which no metadata was found.
    failed_lookups: Vec<Arc<Event>>,
    has_origin_endpoint: Option<(bool, RecordedResponse)>,
}

impl ResourceState {
    /// `has_code_flow_token` is true if the token comes from the authorization-code flow that MCP
    /// prescribes.
    pub(super) fn judge_valid_token(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
        has_code_flow_token: bool,
    ) {
        self.accepts_own_token = is_served(exchange);
        let finding = match exchange.head.status {
            _ if self.accepts_own_token => return context.pass(&VALID_TOKEN),
            401 if has_code_flow_token => Finding::new(
                &VALID_TOKEN,
                "refused",
                "it refuses the token that its authorization server has just issued",
            ),
            401 | 403 => {
                let advice = "it refuses the credentials: check the token and its scopes, or that the server trusts --mock-issuer and has not cached an earlier run's key";
                Finding::new(&VALID_TOKEN, "credentials", advice).into_inconclusive()
            }
            _ => return,
        };
        context.report(finding.at_status());
    }

    pub(super) fn judge_missing_token(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) {
        self.url = Url::parse(&exchange.request.url).ok();
        let (status, challenge) = (
            exchange.head.status,
            Challenge::from_headers(&exchange.head.headers),
        );
        let is_first = self.unauthenticated_response.is_none();
        if is_served(exchange) {
            self.unauthenticated_response = Some(RecordedResponse::from_exchange(exchange));
        } else if status == 401 {
            self.unauthorized_response = Some((exchange.events.to_vec(), challenge));
            context.pass(&MISSING_TOKEN);
        } else if challenge.is_some() || (is_first && self.accepts_own_token) {
            self.requires_token = true;
            let message = format!(
                "a request without a token got HTTP {status}, so clients do not begin to log in"
            );
            context.report(
                Finding::new(&MISSING_TOKEN, "wrong-status", message)
                    .with_expected("HTTP 401")
                    .at_status(),
            );
        }
    }

    /// Judges the resource metadata and returns the authorization servers that it lists.
    pub(super) fn judge_metadata(
        &mut self,
        context: &mut Context<'_>,
        exchange: &AnnotatedExchange<'_>,
    ) -> Vec<String> {
        let Some(document) = exchange.parse_document() else {
            self.failed_lookups.extend_from_slice(exchange.events);
            return Vec::new();
        };
        let issuers: Vec<_> = oauth::iter_strings(&document["authorization_servers"])
            .map(str::to_owned)
            .collect();
        let identifies_server = |resource| {
            self.url
                .as_ref()
                .is_none_or(|url| oauth::identifies_server(resource, url))
        };
        let finding = if !document["resource"].as_str().is_some_and(identifies_server) {
            let message = format!(
                "`resource` is {}, which is not this server, so clients must not use the metadata",
                json::format_truncated(&document["resource"])
            );
            Some(Finding::new(&RESOURCE_METADATA, "resource", message).at_pointer("/resource"))
        } else if issuers.is_empty() || issuers.iter().any(|issuer| Url::parse(issuer).is_err()) {
            let message = "`authorization_servers` is not a list of one URL or more";
            Some(
                Finding::new(&RESOURCE_METADATA, "authorization-servers", message)
                    .at_pointer("/authorization_servers"),
            )
        } else {
            None
        };
        context.judge(&RESOURCE_METADATA, finding);
        self.metadata = Some(RecordedResponse::from_exchange(exchange));
        issuers
    }

    pub(super) fn record_origin_endpoint(&mut self, exchange: &AnnotatedExchange<'_>) {
        let exists = match exchange.request.url.ends_with(oauth::SERVER_METADATA) {
            true => exchange.parse_document().is_some(),
            false => !matches!(exchange.head.status, 401 | 404 | 405),
        };
        self.has_origin_endpoint = Some((exists, RecordedResponse::from_exchange(exchange)));
    }

    /// `has_issuer` is true if authorization server metadata was found.
    pub(super) fn finish(&self, context: &mut Context<'_>, has_issuer: bool) {
        if let Some((exists, response)) = &self.has_origin_endpoint {
            let message = "the server's origin has neither authorization server metadata nor /authorize, so clients of this revision cannot log in";
            context.judge(
                &ORIGIN_ENDPOINTS,
                (!exists).then(|| {
                    Finding::new(&ORIGIN_ENDPOINTS, "missing", message)
                        .with_evidence(&response.events)
                }),
            );
        }
        let Some((events, challenge)) = &self.unauthorized_response else {
            if let Some(unauthenticated_response) = self
                .unauthenticated_response
                .as_ref()
                .filter(|_| self.metadata.is_some() && !self.requires_token)
            {
                let message =
                    "it publishes resource metadata, yet serves requests that have no token";
                context.report(
                    Finding::new(&MISSING_TOKEN, "served", message)
                        .into_warning()
                        .with_evidence(&unauthenticated_response.events),
                );
            }
            return;
        };
        let has_metadata_url = challenge
            .as_ref()
            .is_some_and(|challenge| challenge.get("resource_metadata").is_some());
        // A server may use its own scheme, such as API keys. That violates only a SHOULD.
        let is_oauth = has_metadata_url || has_issuer || self.metadata.is_some();
        if self.metadata.is_none() && !self.failed_lookups.is_empty() {
            let message = match has_metadata_url {
                true => "there is no resource metadata where the challenge says",
                false => {
                    "it wants credentials but publishes no resource metadata, so clients cannot find out how to log in"
                }
            };
            context.report(
                Finding::new(&RESOURCE_METADATA, "missing", message)
                    .warn_if(!is_oauth)
                    .with_evidence(events)
                    .with_evidence(&self.failed_lookups),
            );
        } else if is_oauth {
            judge_challenge(context, challenge.as_ref(), events);
        }
        if let Some(challenge) = challenge {
            self.judge_scopes(context, challenge, events);
        }
    }

    fn judge_scopes(
        &self,
        context: &mut Context<'_>,
        challenge: &Challenge,
        events: &[Arc<Event>],
    ) {
        let supported = oauth::supported_scopes(
            self.metadata
                .as_ref()
                .map_or(&Value::Null, |response| &response.reply),
        );
        let challenged = challenge.scopes();
        if supported.is_empty() && challenged.is_empty() {
            return;
        }
        let missing_scope_finding = Finding::new(
            &CHALLENGE_SCOPE,
            "missing",
            "the server has scopes, but its challenge has no `scope`",
        );
        context.judge(
            &CHALLENGE_SCOPE,
            challenged.is_empty().then(|| {
                missing_scope_finding
                    .with_evidence(events)
                    .at_header(oauth::CHALLENGE)
            }),
        );
        let in_metadata = self
            .metadata
            .as_ref()
            .filter(|_| supported.contains("offline_access"))
            .map(|response| &response.events[..]);
        let evidence = in_metadata.or(challenged.contains("offline_access").then_some(events));
        let message = "it names `offline_access`, which is not a scope that a resource needs";
        context.judge(
            &OFFLINE_ACCESS,
            evidence.map(|events| {
                Finding::new(&OFFLINE_ACCESS, "named", message).with_evidence(events)
            }),
        );
    }
}

fn judge_challenge(
    context: &mut Context<'_>,
    challenge: Option<&Challenge>,
    events: &[Arc<Event>],
) {
    let is_optional = context.revision.has(Revisions::WELL_KNOWN_DISCOVERY);
    let finding = match challenge {
        None => Some(
            Finding::new(
                &CHALLENGE,
                "missing",
                "the 401 has no well-formed Bearer challenge",
            )
            .warn_if(is_optional),
        ),
        Some(challenge) if !is_optional && challenge.get("resource_metadata").is_none() => {
            Some(Finding::new(
                &CHALLENGE,
                "no-metadata",
                "the challenge has no `resource_metadata`",
            ))
        }
        Some(_) => None,
    };
    let expected_header = r#"WWW-Authenticate: Bearer resource_metadata="…""#;
    context.judge(
        &CHALLENGE,
        finding.map(|finding| {
            finding
                .with_expected(expected_header)
                .with_evidence(events)
                .at_header(oauth::CHALLENGE)
        }),
    );
}
