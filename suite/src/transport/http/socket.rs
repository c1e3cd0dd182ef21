//! One HTTP/1.1 connection, with or without TLS.

use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::Full;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

use super::quick_ack::QuickAckStream;

/// Dropping it closes the connection.
#[derive(Debug)]
pub(crate) struct Socket {
    pub sender: SendRequest<Full<Bytes>>,
    pub case: HeaderCase,
    _connection_task: JoinSet<hyper::Result<()>>,
}

/// The letter case in which a connection writes header names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HeaderCase {
    Title,
    Lower,
}

impl Socket {
    pub(crate) async fn from_stream(
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        case: HeaderCase,
    ) -> Result<Self> {
        let (sender, connection) = Builder::new()
            .title_case_headers(case == HeaderCase::Title)
            .handshake(TokioIo::new(stream))
            .await?;
        let mut connection_task = JoinSet::new();
        connection_task.spawn(connection);
        Ok(Self {
            sender,
            case,
            _connection_task: connection_task,
        })
    }

    pub(crate) async fn connect_tls(
        stream: QuickAckStream,
        host: &str,
        case: HeaderCase,
    ) -> Result<Self> {
        let name = ServerName::try_from(host.to_owned())?;
        let stream = tls_connector()?
            .connect(name, stream)
            .await
            .with_context(|| {
                format!("no TLS connection to {host} (to trust a private CA, set SSL_CERT_FILE)")
            })?;
        Self::from_stream(stream, case).await
    }
}

/// Trusts the system's roots, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
fn tls_connector() -> Result<&'static TlsConnector> {
    static CONNECTOR: OnceLock<TlsConnector> = OnceLock::new();
    if let Some(connector) = CONNECTOR.get() {
        return Ok(connector);
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[allow(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds anywhere"
    )]
    let provider = crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(CONNECTOR.get_or_init(|| Arc::new(config).into()))
}
