//! Reads a response body in its `Content-Encoding`.

use std::io::Write;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use flate2::write::{MultiGzDecoder, ZlibDecoder};
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::protocol::http::HttpHead;

/// DEFLATE expands at most about 1,000 times, so this bounds one decoded chunk at 4 MiB.
const MAX_ENCODED_CHUNK_BYTES: usize = 4 << 10;

/// A response body that yields decoded chunks as they arrive.
#[derive(Debug)]
pub(super) struct DecodedBody {
    body: Incoming,
    decoder: Option<Decoder>,
    /// Received and not yet decoded.
    encoded: Bytes,
}

#[derive(Debug)]
enum Decoder {
    Gzip(Box<MultiGzDecoder<Vec<u8>>>),
    Deflate(Box<ZlibDecoder<Vec<u8>>>),
}

impl DecodedBody {
    /// Fails if `head` names an encoding other than `gzip`, `deflate` or `identity`.
    pub(super) fn new(head: &HttpHead, body: Incoming) -> Result<Self> {
        let encoding = head.headers.get("Content-Encoding").unwrap_or_default();
        let decoder = match encoding.to_ascii_lowercase().as_str() {
            "" | "identity" => None,
            "gzip" | "x-gzip" => Some(Decoder::Gzip(MultiGzDecoder::new(Vec::new()).into())),
            "deflate" => Some(Decoder::Deflate(ZlibDecoder::new(Vec::new()).into())),
            _ => bail!("the response has Content-Encoding {encoding:?}, which we cannot decode"),
        };
        Ok(Self {
            body,
            decoder,
            encoded: Bytes::new(),
        })
    }

    /// The next chunk, which may be empty, or `None` at the end of the body.
    pub(super) async fn read_chunk(&mut self) -> Result<Option<Bytes>> {
        if self.encoded.is_empty() {
            let Some(frame) = self.body.frame().await.transpose()? else {
                return Ok(None);
            };
            self.encoded = frame.into_data().unwrap_or_default();
        }
        let Some(decoder) = &mut self.decoder else {
            return Ok(Some(std::mem::take(&mut self.encoded)));
        };
        let length = self.encoded.len().min(MAX_ENCODED_CHUNK_BYTES);
        let decoded = decoder.decode(&self.encoded.split_to(length));
        let decoded = decoded.context("the body does not match its Content-Encoding")?;
        Ok(Some(decoded.into()))
    }
}

impl Decoder {
    fn decode(&mut self, encoded: &[u8]) -> std::io::Result<Vec<u8>> {
        let write =
            |writer: &mut dyn Write| writer.write_all(encoded).and_then(|()| writer.flush());
        let decoded = match self {
            Self::Gzip(decoder) => write(decoder).map(|()| decoder.get_mut()),
            Self::Deflate(decoder) => write(decoder).map(|()| decoder.get_mut()),
        };
        decoded.map(std::mem::take)
    }
}
