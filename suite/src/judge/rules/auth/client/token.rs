//! Judges a client's token requests and its use of tokens.

use super::checks::{
    CLIENT_CREDENTIALS, DPOP, JWT_BEARER, OWN_TOKENS, PKCE, QUERY_TOKEN, TOKEN_AUTHENTICATION,
    TOKEN_EXCHANGE, USES_TOKEN,
};
use super::{Flow, judge_condition, parse_endpoint};
use crate::judge::rules::auth::annotation::AnnotatedExchange;
use crate::judge::{Check, Context, Finding};
use crate::protocol::oauth::{self, Form};
use crate::transcript::auth::{CredentialPart, RequestObservation};

const SECRET_IN_BODY: &str = "client_secret_post";

impl Flow {
    pub(super) fn judge_token_request(
        &mut self,
        context: &mut Context<'_>,
        observation: &RequestObservation,
        exchange: &AnnotatedExchange<'_>,
    ) {
        let form = Form::from_request(exchange.request);
        let grant = form.get("grant_type").unwrap_or_default();
        if grant == oauth::TOKEN_EXCHANGE {
            return self.judge_token_exchange(context, observation, &form);
        }
        self.judge_authentication(context, observation, grant);
        judge_dpop_proof(context, observation, exchange);
        match grant {
            "authorization_code" if exchange.head.is_success() => judge_part(
                context,
                &PKCE,
                observation,
                CredentialPart::Verifier,
                "verifier",
            ),
            "refresh_token" => observation
                .client
                .iter()
                .for_each(|(id, _)| self.judge_refresh_grant(context, id)),
            oauth::JWT_BEARER => judge_part(
                context,
                &JWT_BEARER,
                observation,
                CredentialPart::Assertion,
                "assertion",
            ),
            _ => {}
        }
        // The extension's own example of that grant has no `resource`: the assertion contains it.
        if grant != oauth::JWT_BEARER {
            self.judge_resource(context, &form, "token");
        }
        self.issued_tokens.extend(
            exchange.parse_reply()["access_token"]
                .as_str()
                .map(str::to_owned),
        );
    }

    pub(super) fn judge_resource_request(
        &mut self,
        context: &mut Context<'_>,
        observation: &RequestObservation,
        exchange: &AnnotatedExchange<'_>,
    ) {
        match oauth::parse_authorization(&exchange.request.headers) {
            Some((_, token)) => {
                judge_condition(
                    context,
                    &OWN_TOKENS,
                    self.issued_tokens.contains(token),
                    "foreign",
                    "it sends the server something other than an access token from its authorization server",
                );
                judge_dpop_proof(context, observation, exchange);
            }
            // A stream may end long after it began.
            None if self.token_accepted_at.is_some_and(|since| {
                exchange
                    .events
                    .first()
                    .is_some_and(|request| request.at > since)
            }) =>
            {
                let message = format!(
                    "it has a token, but sends a {} without it",
                    exchange.request.method
                );
                context.report(Finding::new(
                    &USES_TOKEN,
                    exchange.request.method.to_ascii_lowercase(),
                    message,
                ));
            }
            None => {}
        }
        if !self.issued_tokens.is_empty() {
            let is_in_query = Form::from_url(&exchange.request.url)
                .0
                .iter()
                .any(|(_, value)| self.issued_tokens.contains(value));
            judge_condition(
                context,
                &QUERY_TOKEN,
                !is_in_query,
                "in-query",
                "it puts its token in the query string",
            );
        }
        match exchange.head.status {
            401 => (self.challenge, self.token_accepted_at) = (exchange.parse_challenge(), None),
            403 => {
                (self.required_scopes, self.token_accepted_at) =
                    (Some(exchange.parse_challenge().scopes()), None)
            }
            _ if exchange.request.method == "POST"
                && oauth::parse_authorization(&exchange.request.headers).is_some() =>
            {
                self.token_accepted_at.get_or_insert(context.now());
            }
            _ => {}
        }
    }

    fn judge_authentication(
        &self,
        context: &mut Context<'_>,
        observation: &RequestObservation,
        grant: &str,
    ) {
        let Some((id, method)) = &observation.client else {
            return;
        };
        if !self.registrations.contains_key(id)
            && self.provisioned_client_id.as_ref() != Some(id)
            && !id.is_empty()
        {
            return;
        }
        let is_client_credentials = grant == "client_credentials";
        let check = if is_client_credentials {
            &CLIENT_CREDENTIALS
        } else {
            &TOKEN_AUTHENTICATION
        };
        let supported = &self.server_metadata["token_endpoint_auth_methods_supported"];
        // The extension specifies that servers list the header method and that clients use the
        // body.
        let is_supported = supported.is_null()
            || oauth::contains_string(supported, method)
            || (is_client_credentials && method == SECRET_IN_BODY);
        if id.is_empty() && grant != oauth::JWT_BEARER {
            context.report(Finding::new(
                check,
                "anonymous",
                "the token request does not say which client makes it",
            ));
        } else if is_supported {
            judge_part(
                context,
                check,
                observation,
                CredentialPart::ClientAuthentication,
                "credentials",
            );
        } else {
            let supported_methods = Vec::from_iter(oauth::iter_strings(supported)).join(" or ");
            context.report(
                Finding::new(
                    check,
                    "method",
                    format!("it authenticates by `{method}`, which the server does not support"),
                )
                .with_expected(supported_methods),
            );
        }
    }

    fn judge_token_exchange(
        &self,
        context: &mut Context<'_>,
        observation: &RequestObservation,
        form: &Form,
    ) {
        let issuer = self.resource_metadata["authorization_servers"][0].as_str();
        let is_server = |resource| {
            parse_endpoint(context)
                .is_some_and(|server| oauth::identifies_server(resource, &server))
        };
        let parameters = [
            (
                "requested_token_type",
                form.get("requested_token_type") == Some(oauth::ID_JAG),
            ),
            (
                "subject_token_type",
                form.get("subject_token_type") == Some(oauth::ID_TOKEN),
            ),
            (
                "subject_token",
                observation
                    .find_failure(CredentialPart::Assertion)
                    .is_none(),
            ),
            (
                "audience",
                form.get("audience").is_some_and(|audience| {
                    issuer.is_none_or(|issuer| audience.trim_end_matches('/') == issuer)
                }),
            ),
            ("resource", form.get("resource").is_some_and(is_server)),
        ];
        let invalid_parameter = parameters.into_iter().find(|(_, is_valid)| !is_valid);
        context.judge(
            &TOKEN_EXCHANGE,
            invalid_parameter.map(|(name, _)| {
                Finding::new(
                    &TOKEN_EXCHANGE,
                    name,
                    format!("`{name}` is missing from the token exchange, or wrong"),
                )
            }),
        );
    }
}

fn judge_dpop_proof(
    context: &mut Context<'_>,
    observation: &RequestObservation,
    exchange: &AnnotatedExchange<'_>,
) {
    let is_bound = oauth::parse_authorization(&exchange.request.headers)
        .is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case(oauth::DPOP));
    if let Some(reason) = observation.find_failure(CredentialPart::Dpop) {
        context.report(Finding::new(&DPOP, reason.replace(' ', "-"), reason));
    } else if is_bound && exchange.head.is_success() {
        context.pass(&DPOP);
    }
}

fn judge_part(
    context: &mut Context<'_>,
    check: &'static Check,
    observation: &RequestObservation,
    part: CredentialPart,
    cause: &str,
) {
    context.judge(
        check,
        observation
            .find_failure(part)
            .map(|reason| Finding::new(check, cause, reason)),
    );
}
