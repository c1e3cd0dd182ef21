//! Verifies JWTs.

use anyhow::{Context, Result};
use jsonwebtoken::jwk::JwkSet;
use jsonwebtoken::{DecodingKey, Validation};
use serde_json::Value;

use crate::oauth::client::OAuthHttpClient;
use crate::oauth::{self, SigningKey};
use crate::protocol::oauth::{Step, iter_strings};

/// An issuer and its signature verification keys.
#[derive(Clone, Debug)]
pub struct TrustedIssuer {
    pub issuer: String,
    keys: Vec<DecodingKey>,
}

impl TrustedIssuer {
    pub fn new(issuer: &str, key: &SigningKey) -> Result<Self> {
        Ok(Self {
            issuer: issuer.to_owned(),
            keys: vec![key.decoding_key()?],
        })
    }

    /// Fetches the keys at the `jwks_uri` of `issuer`.
    pub async fn fetch(http: &OAuthHttpClient, issuer: &str) -> Result<Self> {
        let metadata = oauth::client::fetch_server_metadata(http, issuer)
            .await?
            .unwrap_or_default();
        let jwks_uri = metadata["jwks_uri"]
            .as_str()
            .context("the issuer metadata has no jwks_uri")?;
        let key_set: JwkSet =
            serde_json::from_value(http.get(Step::Keys, &jwks_uri.parse()?).await?.document()?)?;
        let keys = key_set
            .keys
            .iter()
            .filter_map(|key| DecodingKey::from_jwk(key).ok());
        Ok(Self {
            issuer: issuer.to_owned(),
            keys: keys.collect(),
        })
    }

    /// Returns the claims of `token` if it is signed by this issuer and unexpired. The audience is
    /// not checked.
    pub fn verify(&self, token: &str) -> Result<Value, String> {
        let claims = self
            .keys
            .iter()
            .find_map(|key| verify_signature(token, key))
            .ok_or("is not signed by its issuer")?;
        if claims["iss"] != self.issuer {
            return Err("has another issuer".into());
        }
        match claims["exp"].as_f64() {
            Some(expiry) if expiry > oauth::unix_time() as f64 => Ok(claims),
            _ => Err("has expired".into()),
        }
    }
}

/// Returns the claims of `token` if `key` verifies its signature. The claims are not validated.
pub(super) fn verify_signature(token: &str, key: &DecodingKey) -> Option<Value> {
    let mut validation = Validation::new(jsonwebtoken::decode_header(token).ok()?.alg);
    validation.required_spec_claims.clear();
    (validation.validate_exp, validation.validate_aud) = (false, false);
    Some(jsonwebtoken::decode(token, key, &validation).ok()?.claims)
}

pub(super) fn iter_audiences(claims: &Value) -> impl Iterator<Item = &str> {
    claims["aud"]
        .as_str()
        .into_iter()
        .chain(iter_strings(&claims["aud"]))
}
