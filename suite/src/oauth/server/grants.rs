//! The token endpoint of [`AuthorizationServer`].

use std::ops::RangeInclusive;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::authorization_server::build_error_reply;
use super::dpop::ProofError;
use super::jwt::iter_audiences;
use super::{AuthorizationServer, ObservedReply, TrustedIssuer};
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{self, DPOP, DPOP_NONCE, Form, Step};
use crate::transcript::auth::{CredentialPart, RequestObservation};
use crate::transport::listen::Reply;
use crate::util::sync::lock;

/// RFC 7636, section 4.1.
const VERIFIER_LENGTHS: RangeInclusive<usize> = 43..=128;

/// The state of one token request.
struct TokenRequest<'a> {
    server: &'a AuthorizationServer,
    request: &'a HttpRequest,
    form: Form,
    observation: RequestObservation,
}

impl AuthorizationServer {
    pub(super) fn handle_token_request(&self, request: &HttpRequest) -> ObservedReply {
        let mut token_request = TokenRequest {
            server: self,
            request,
            form: Form::from_request(request),
            observation: RequestObservation::from_step(Step::Token),
        };
        let reply = token_request.run().unwrap_or_else(|refusal| refusal);
        ObservedReply {
            observation: token_request.observation,
            reply: reply.header("Cache-Control", "no-store"),
        }
    }
}

impl TokenRequest<'_> {
    fn run(&mut self) -> Result<Reply, Reply> {
        let client = self.authenticate()?;
        let bound_key = self.verify_dpop_proof()?;
        let grant_type = self.form.get("grant_type").unwrap_or_default().to_owned();
        let authorization_params = match grant_type.as_str() {
            _ if !oauth::contains_string(
                &self.server.metadata["grant_types_supported"],
                &grant_type,
            ) =>
            {
                return Err(build_error_reply(
                    "unsupported_grant_type",
                    "see grant_types_supported",
                ));
            }
            "authorization_code" => self.redeem_code(&client)?,
            "refresh_token" => self.consume_grant("refresh_token", &client)?,
            oauth::JWT_BEARER => self.redeem_assertion()?,
            oauth::TOKEN_EXCHANGE => return self.exchange_token(),
            _ if self.server.find_client(&client).is_none_or(|registered| {
                registered.secret.is_some() || registered.key.is_some()
            }) =>
            {
                self.form.clone()
            }
            _ => {
                return Err(build_error_reply(
                    "unauthorized_client",
                    "this client has to act for a user",
                ));
            }
        };
        self.issue_token(&client, authorization_params, bound_key)
    }

    /// Authenticates the client and returns its id.
    fn authenticate(&mut self) -> Result<String, Reply> {
        let form_client_id = self.form.get("client_id").map(str::to_owned);
        let (method, id, secret) = match (
            parse_basic_credentials(self.request),
            self.form.get("client_assertion"),
        ) {
            (Some((id, secret)), _) => ("client_secret_basic", Some(id), Some(secret)),
            (None, Some(assertion)) => (
                "private_key_jwt",
                form_client_id.or_else(|| decode_subject(assertion)),
                None,
            ),
            (None, None) => match self.form.get("client_secret") {
                Some(secret) => (
                    "client_secret_post",
                    form_client_id,
                    Some(secret.to_owned()),
                ),
                None => ("none", form_client_id, None),
            },
        };
        let id = id.unwrap_or_default();
        self.observation.client = Some((id.clone(), method.to_owned()));
        let problem = match self.server.find_client(&id) {
            None if self.server.config.lenient => None,
            None => Some("the client is not registered".to_owned()),
            Some(client) => match (client.key, client.secret) {
                (Some(key), _) => self
                    .verify_client_assertion(&key)
                    .err()
                    .map(|reason| format!("the client assertion {reason}")),
                (None, Some(expected_secret)) if Some(&expected_secret) != secret.as_ref() => {
                    Some("the client secret is missing or wrong".to_owned())
                }
                (None, _) => None,
            },
        };
        problem.map_or(Ok(()), |reason| {
            self.report_violation(
                CredentialPart::ClientAuthentication,
                "invalid_client",
                &reason,
            )
        })?;
        Ok(id)
    }

    fn verify_client_assertion(&self, key: &TrustedIssuer) -> Result<(), String> {
        let assertion = self
            .form
            .get("client_assertion")
            .filter(|_| self.form.get("client_assertion_type") == Some(oauth::CLIENT_ASSERTION));
        let claims =
            self.verify_audience(key.verify(assertion.ok_or("is missing, or of another type")?)?)?;
        (claims["sub"] == key.issuer)
            .then_some(())
            .ok_or_else(|| "has another subject than the client".into())
    }

    fn verify_audience(&self, claims: Value) -> Result<Value, String> {
        let is_own_audience = |audience: &str| {
            audience.trim_end_matches('/') == self.server.issuer
                || self.server.metadata["token_endpoint"] == audience
        };
        if iter_audiences(&claims).any(is_own_audience) {
            return Ok(claims);
        }
        Err("is addressed to another server".into())
    }

    /// Returns the thumbprint of the key to bind the token to, if DPoP is in use.
    fn verify_dpop_proof(&mut self) -> Result<Option<String>, Reply> {
        let is_supported = self.server.metadata["dpop_signing_alg_values_supported"].is_array();
        if !is_supported || self.request.headers.get(DPOP).is_none() {
            return Ok(None);
        }
        match self.server.dpop_verifier.verify(self.request, None) {
            Ok(thumbprint) => Ok(Some(thumbprint)),
            Err(ProofError::Nonce(nonce)) => Err(build_error_reply(
                "use_dpop_nonce",
                "the proof needs a nonce",
            )
            .header(DPOP_NONCE, nonce)),
            Err(ProofError::Invalid(reason)) => self
                .report_violation(CredentialPart::Dpop, "invalid_dpop_proof", reason)
                .map(|()| None),
        }
    }

    fn redeem_code(&mut self, client: &str) -> Result<Form, Reply> {
        let authorization_params = self.consume_grant("code", client)?;
        let Some(challenge) = authorization_params.get("code_challenge") else {
            return Ok(authorization_params);
        };
        let verifier = self.get_parameter("code_verifier");
        let computed_challenge = match authorization_params.get("code_challenge_method") {
            Some("S256") => oauth::s256(verifier),
            _ => verifier.to_owned(),
        };
        let reason = if computed_challenge != challenge {
            "code_verifier is missing, or does not fit code_challenge"
        } else if !VERIFIER_LENGTHS.contains(&verifier.len()) {
            "code_verifier does not have 43 to 128 characters"
        } else {
            return Ok(authorization_params);
        };
        self.report_violation(CredentialPart::Verifier, "invalid_grant", reason)?;
        Ok(authorization_params)
    }

    /// Removes the code or refresh token in `parameter` and returns its authorization request.
    fn consume_grant(&self, parameter: &str, client: &str) -> Result<Form, Reply> {
        let authorization_params = self
            .form
            .get(parameter)
            .and_then(|handle| lock(&self.server.grants).remove(handle));
        let authorization_params = authorization_params.filter(|authorization_params| {
            self.server.config.lenient || authorization_params.get("client_id") == Some(client)
        });
        authorization_params.ok_or_else(|| {
            build_error_reply(
                "invalid_grant",
                &format!("the {parameter} is unknown or used"),
            )
        })
    }

    fn redeem_assertion(&mut self) -> Result<Form, Reply> {
        let verified = self
            .verify_federated_jwt("assertion")
            .and_then(|claims| self.verify_audience(claims));
        if let Err(reason) = verified {
            self.report_violation(
                CredentialPart::Assertion,
                "invalid_grant",
                &format!("the assertion {reason}"),
            )?;
        }
        Ok(self.form.clone())
    }

    /// Acts as an identity provider: exchanges its own ID token for a grant for another server.
    fn exchange_token(&mut self) -> Result<Reply, Reply> {
        if let Err(reason) = self.verify_federated_jwt("subject_token") {
            self.report_violation(
                CredentialPart::Assertion,
                "invalid_grant",
                &format!("the subject token {reason}"),
            )?;
        }
        let mut claims = self.server.build_claims(
            "user",
            self.get_parameter("audience"),
            self.get_parameter("scope"),
        );
        claims["resource"] = self.get_parameter("resource").into();
        let grant = self
            .server
            .key
            .sign("oauth-id-jag+jwt", &claims)
            .map_err(|_| Reply::empty(500))?;
        Ok(Reply::json(
            200,
            &json!({"issued_token_type": oauth::ID_JAG, "access_token": grant, "token_type": "N_A", "expires_in": self.server.lifetime()}),
        ))
    }

    fn verify_federated_jwt(&self, parameter: &str) -> Result<Value, String> {
        self.server
            .federated_issuer
            .as_ref()
            .ok_or("has no trusted issuer")?
            .verify(self.get_parameter(parameter))
    }

    fn issue_token(
        &self,
        client: &str,
        authorization_params: Form,
        bound_key: Option<String>,
    ) -> Result<Reply, Reply> {
        let server = self.server;
        let mut scopes = authorization_params.scopes();
        scopes.remove(&server.config.withholds);
        let scope = oauth::format_scopes(&scopes);
        let audience = self
            .form
            .get("resource")
            .or(authorization_params.get("resource"));
        let mut claims = server.build_claims(client, audience.unwrap_or_default(), &scope);
        let mut body = json!({"token_type": bound_key.as_ref().map_or("Bearer", |_| DPOP), "expires_in": server.lifetime()});
        if let Some(thumbprint) = bound_key {
            claims["cnf"] = json!({"jkt": thumbprint});
        }
        body["access_token"] = server.sign(&claims).map_err(|_| Reply::empty(500))?.into();
        if !scope.is_empty() {
            body["scope"] = scope.into();
        }
        if server.config.refresh_tokens && authorization_params.get("response_type").is_some() {
            body["refresh_token"] = server.store_grant(authorization_params).into();
        }
        Ok(Reply::json(200, &body))
    }

    fn report_violation(
        &mut self,
        part: CredentialPart,
        error: &str,
        reason: &str,
    ) -> Result<(), Reply> {
        self.observation.record_failure(part, reason);
        if self.server.config.lenient {
            Ok(())
        } else {
            Err(build_error_reply(error, reason))
        }
    }

    fn get_parameter(&self, name: &str) -> &str {
        self.form.get(name).unwrap_or_default()
    }
}

fn parse_basic_credentials(request: &HttpRequest) -> Option<(String, String)> {
    let (_, encoded) = oauth::parse_authorization(&request.headers)
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("Basic"))?;
    let pair = String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()?;
    Form::parse(pair.replacen(':', "=", 1).as_bytes()).0.pop()
}

fn decode_subject(assertion: &str) -> Option<String> {
    let claims: Value = jsonwebtoken::dangerous::insecure_decode_claims(assertion).ok()?;
    claims["sub"].as_str().map(str::to_owned)
}
