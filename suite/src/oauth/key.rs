//! Keys that sign JWTs.

use anyhow::{Context, Result};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse, ThumbprintHash};
use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header};
use p256::elliptic_curve::Generate;
use p256::pkcs8::{EncodePrivateKey, LineEnding};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct SigningKey {
    private: EncodingKey,
    algorithm: Algorithm,
    jwk: Jwk,
}

/// Seconds since the Unix epoch, as used in JWT claims.
pub fn unix_time() -> u64 {
    jsonwebtoken::get_current_timestamp()
}

/// Generates an unguessable string of 32 characters.
pub fn generate_random_string() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

impl SigningKey {
    /// A new P-256 key, as PKCS#8.
    pub fn generate_pem() -> Result<String> {
        Ok(p256::SecretKey::generate()
            .to_pkcs8_pem(LineEnding::LF)?
            .to_string())
    }

    pub fn generate() -> Result<Self> {
        Self::from_pem(&Self::generate_pem()?)
    }

    pub fn from_pem(pem: &str) -> Result<Self> {
        let pem = pem.as_bytes();
        let elliptic = EncodingKey::from_ec_pem(pem).map(|key| (key, Algorithm::ES256));
        let parsed =
            elliptic.or_else(|_| EncodingKey::from_rsa_pem(pem).map(|key| (key, Algorithm::RS256)));
        let key = parsed
            .ok()
            .and_then(|(key, algorithm)| Self::new(key, algorithm).ok());
        key.context("expected a P-256 or RSA private key in PKCS#8 PEM")
    }

    /// An HMAC key, for tokens that only the issuing process verifies.
    pub fn from_secret(secret: &str) -> Result<Self> {
        Self::new(
            EncodingKey::from_secret(secret.as_bytes())?,
            Algorithm::HS256,
        )
    }

    /// `kind` is the header's `typ`.
    pub fn sign(&self, kind: &str, claims: &Value) -> Result<String> {
        let kid = self.jwk.common.key_id.clone();
        Ok(jsonwebtoken::encode(
            &Header {
                kid,
                ..self.build_header(kind)
            },
            claims,
            &self.private,
        )?)
    }

    /// Signs with the public key in the header.
    pub fn sign_with_embedded_jwk(&self, kind: &str, claims: &Value) -> Result<String> {
        let jwk = self.public_jwk().cloned();
        Ok(jsonwebtoken::encode(
            &Header {
                jwk,
                ..self.build_header(kind)
            },
            claims,
            &self.private,
        )?)
    }

    /// Returns `None` for a symmetric key.
    pub fn public_jwk(&self) -> Option<&Jwk> {
        Some(&self.jwk).filter(|_| self.algorithm != Algorithm::HS256)
    }

    pub fn decoding_key(&self) -> Result<DecodingKey> {
        Ok(DecodingKey::from_jwk(&self.jwk)?)
    }

    fn new(private: EncodingKey, algorithm: Algorithm) -> Result<Self> {
        let mut jwk = Jwk::from_encoding_key(&private, algorithm)?;
        jwk.common.key_id = Some(jwk.thumbprint(ThumbprintHash::SHA256)?);
        jwk.common.public_key_use = Some(PublicKeyUse::Signature);
        Ok(Self {
            private,
            algorithm,
            jwk,
        })
    }

    fn build_header(&self, kind: &str) -> Header {
        Header {
            typ: Some(kind.to_owned()),
            ..Header::new(self.algorithm)
        }
    }
}
