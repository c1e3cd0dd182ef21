//! The HTTP client. It corrects no protocol errors, uses no proxy, and stays on one origin.

mod client;
mod cookies;
mod decode;
mod exchange;
mod quick_ack;
mod rate_limit;
mod socket;

use anyhow::{Result, ensure};
use url::Url;

pub(crate) use client::Client;
pub(crate) use exchange::Exchanges;

use self::decode::DecodedBody;
use crate::protocol::MAX_MESSAGE_BYTES;
use crate::protocol::http::{Headers, HttpHead, HttpRequest};
use crate::protocol::lines::TooLong;

/// Sends `request` on a dedicated socket, outside any link. Used for authorization servers.
///
/// It follows no redirect and has no timeout.
pub async fn fetch(request: &HttpRequest) -> Result<(HttpHead, Vec<u8>)> {
    let client = Client::new(&Url::parse(&request.url)?, &Headers::default())?;
    let response = client.send(&client.prepare(request)?).await?;
    let mut body = DecodedBody::new(&response.head, response.body)?;
    let mut bytes = Vec::new();
    while let Some(chunk) = body.read_chunk().await? {
        ensure!(bytes.len() + chunk.len() <= MAX_MESSAGE_BYTES, TooLong);
        bytes.extend_from_slice(&chunk);
    }
    Ok((response.head, bytes))
}
