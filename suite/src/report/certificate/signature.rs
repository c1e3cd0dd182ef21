//! Keys and signatures in minisign's formats.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};

use crate::files;

pub const PASSWORD_VARIABLE: &str = "MCP_PROCTOR_KEY_PASSWORD";

/// The password of an encrypted key is read from `PASSWORD_VARIABLE`, or else prompted for.
pub fn load_secret_key(path: &Path) -> Result<SecretKey> {
    let text = files::read_text(path)?;
    let boxed = || SecretKeyBox::from(text.trim().to_owned());
    SecretKey::from_unencrypted_box(boxed())
        .or_else(|_| SecretKey::from_box(boxed(), std::env::var(PASSWORD_VARIABLE).ok()))
        .with_context(|| {
            let path = path.display();
            format!("cannot use {path} as a minisign secret key (a password goes in {PASSWORD_VARIABLE})")
        })
}

/// `key_or_path` is the Base64 key or the path of a key file.
pub fn load_public_key(key_or_path: &str) -> Result<PublicKey> {
    if let Ok(key) = PublicKey::from_base64(key_or_path) {
        return Ok(key);
    }
    let text = files::read_text(Path::new(key_or_path))?;
    PublicKey::from_base64(text.trim().lines().last().unwrap_or_default())
        .with_context(|| format!("cannot use {key_or_path} as a minisign public key"))
}

pub(super) fn sign(key: &SecretKey, text: &str) -> Result<String> {
    let comment = Some("mcp-proctor certificate");
    Ok(minisign::sign(None, key, text.as_bytes(), comment, comment)?.into_string())
}

pub(super) fn verify(key: &PublicKey, signature: &str, text: &str) -> Result<()> {
    let signature = SignatureBox::from_string(signature).context("its signature is malformed")?;
    ensure!(
        signature.keynum() == key.keynum(),
        "it was signed with another key"
    );
    let (quiet, echo, allow_legacy) = (true, false, false);
    let text = std::io::Cursor::new(text);
    minisign::verify(key, &signature, text, quiet, echo, allow_legacy)
        .ok()
        .context("its statement is not the one that was signed")
}
