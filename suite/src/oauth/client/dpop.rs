//! Proofs that the sender of a token holds the key which it is bound to (RFC 9449).

use anyhow::Result;
use foldhash::HashMap;
use serde_json::json;

use crate::oauth::{SigningKey, generate_random_string, unix_time};
use crate::protocol::http::{HttpHead, HttpRequest};
use crate::protocol::oauth::{DPOP, DPOP_NONCE, s256, strip_query};

#[derive(Debug)]
pub(super) struct DpopSigner {
    key: SigningKey,
    /// The latest nonce of each endpoint.
    nonces: HashMap<String, String>,
}

impl DpopSigner {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            key: SigningKey::generate()?,
            nonces: HashMap::default(),
        })
    }

    pub(super) fn add_proof(
        &self,
        request: &mut HttpRequest,
        access_token: Option<&str>,
    ) -> Result<()> {
        let url = strip_query(&request.url);
        let mut claims = json!({"jti": generate_random_string(), "htm": request.method, "htu": url, "iat": unix_time()});
        if let Some(token) = access_token {
            claims["ath"] = s256(token).into();
        }
        if let Some(nonce) = self.nonces.get(url) {
            claims["nonce"] = nonce.as_str().into();
        }
        request
            .headers
            .set(DPOP, self.key.sign_with_embedded_jwk("dpop+jwt", &claims)?);
        Ok(())
    }

    /// Stores the nonce in `head` for `url`, and returns whether it is new.
    pub(super) fn update_nonce(&mut self, url: &str, head: &HttpHead) -> bool {
        head.headers.get(DPOP_NONCE).is_some_and(|nonce| {
            self.nonces
                .insert(strip_query(url).to_owned(), nonce.to_owned())
                .as_deref()
                != Some(nonce)
        })
    }
}
