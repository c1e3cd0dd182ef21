//! Verifies DPoP proofs (RFC 9449).

use std::sync::Mutex;

use foldhash::HashSet;
use jsonwebtoken::DecodingKey;
use jsonwebtoken::jwk::ThumbprintHash;
use serde_json::Value;
use url::Url;

use super::jwt::verify_signature;
use crate::oauth::{generate_random_string, unix_time};
use crate::protocol::http::HttpRequest;
use crate::protocol::oauth::{DPOP, s256, strip_query};
use crate::util::sync::lock;

const CLOCK_SKEW_SECONDS: f64 = 300.0;

#[derive(Debug)]
pub(super) struct Verifier {
    nonce: Option<String>,
    used_proof_ids: Mutex<HashSet<String>>,
}

#[derive(Debug)]
pub(super) enum ProofError {
    /// The proof is valid but must be repeated with this nonce.
    Nonce(String),
    Invalid(&'static str),
}

impl Verifier {
    pub(super) fn new(requires_nonce: bool) -> Self {
        Self {
            nonce: requires_nonce.then(generate_random_string),
            used_proof_ids: Mutex::default(),
        }
    }

    /// Verifies the proof in `request` and returns the thumbprint of its key.
    pub(super) fn verify(
        &self,
        request: &HttpRequest,
        access_token: Option<&str>,
    ) -> Result<String, ProofError> {
        let proof = request
            .headers
            .get(DPOP)
            .ok_or(ProofError::Invalid("the proof is missing"))?;
        let (thumbprint, claims) = decode_proof(proof).ok_or(ProofError::Invalid(
            "the proof is not a dpop+jwt signed by the key in it",
        ))?;
        let target_url = claims["htu"].as_str().and_then(|url| Url::parse(url).ok());
        let is_recent = claims["iat"]
            .as_f64()
            .is_some_and(|issued_at| (issued_at - unix_time() as f64).abs() < CLOCK_SKEW_SECONDS);
        let is_new = claims["jti"]
            .as_str()
            .is_some_and(|id| lock(&self.used_proof_ids).insert(id.to_owned()));
        let conditions = [
            (
                claims["htm"] == request.method
                    && target_url == Url::parse(strip_query(&request.url)).ok(),
                "the proof is for another request",
            ),
            (is_recent && is_new, "the proof is not fresh"),
            (
                access_token.is_none_or(|token| claims["ath"] == s256(token)),
                "the proof is for another token",
            ),
        ];
        if let Some((_, reason)) = conditions.into_iter().find(|(is_met, _)| !is_met) {
            return Err(ProofError::Invalid(reason));
        }
        match &self.nonce {
            Some(nonce) if claims["nonce"] != *nonce => Err(ProofError::Nonce(nonce.clone())),
            _ => Ok(thumbprint),
        }
    }
}

fn decode_proof(proof: &str) -> Option<(String, Value)> {
    let header = jsonwebtoken::decode_header(proof).ok()?;
    let key = header
        .jwk
        .filter(|_| header.typ.as_deref() == Some("dpop+jwt"))?;
    let claims = verify_signature(proof, &DecodingKey::from_jwk(&key).ok()?)?;
    Some((key.thumbprint(ThumbprintHash::SHA256).ok()?, claims))
}
