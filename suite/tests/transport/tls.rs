use std::process::Command;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::InterceptedServer;
use crate::support::PROCTOR;

/// Starts a TLS proxy for `backend_port`, and returns the proxy's port and certificate.
async fn terminate_tls(backend_port: u16) -> (u16, String) {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
    #[allow(deprecated, reason = "the product uses ring too")]
    let provider = crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key.into());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            socket.set_nodelay(true).unwrap();
            let accepting = acceptor.accept(socket);
            tokio::spawn(async move {
                let mut plain = TcpStream::connect(("127.0.0.1", backend_port)).await?;
                tokio::io::copy_bidirectional(&mut accepting.await?, &mut plain).await
            });
        }
    });
    (port, issued.cert.pem())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn https_requires_trusted_certificate() {
    let server = InterceptedServer::start(|_, _| None);
    let (port, certificate) = terminate_tls(server.url.port().unwrap()).await;
    let roots = tempfile::NamedTempFile::new().unwrap();
    let run = |host: &str| {
        let url = format!("https://{host}:{port}/mcp");
        let mut command = Command::new(PROCTOR);
        command.args(["server", "--strict", "--only", "http/*", "--url", &url]);
        let output = command.env("SSL_CERT_FILE", roots.path()).output().unwrap();
        (
            output.status.code(),
            String::from_utf8(output.stderr).unwrap(),
        )
    };
    let (code, untrusted_error) = run("localhost");
    assert!(
        code == Some(2) && untrusted_error.contains("SSL_CERT_FILE"),
        "{untrusted_error}"
    );
    std::fs::write(roots.path(), certificate).unwrap();
    assert_eq!(run("localhost"), (Some(0), String::new()));
    let (code, wrong_name_error) = run("127.0.0.1");
    assert!(
        code == Some(2) && wrong_name_error.contains("not valid for name"),
        "{wrong_name_error}"
    );
}
