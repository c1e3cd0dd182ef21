//! Authorization tests for servers and clients.

mod client;
mod echo;
mod login;
mod rotation;
mod sdks;
mod server;
mod wire;

use std::future::ready;
use std::sync::{Arc, Mutex};

use mcp_proctor::internal::transport::listen::{self, Reply};
use mcp_proctor::protocol::http::HttpRequest;

use crate::support::reference::{SECRET, create_temp_file, get_path_str};

/// An HTTP server on loopback that records every request.
struct RecordingHttpServer {
    origin: String,
    requests: Arc<Mutex<Vec<HttpRequest>>>,
    _runtime: tokio::runtime::Runtime,
}

impl RecordingHttpServer {
    /// `build_handler` receives the origin and returns the request handler.
    fn start<H, F>(build_handler: impl FnOnce(&str) -> H) -> Self
    where
        H: Fn(HttpRequest) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Reply> + Send + 'static,
    {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(listen::bind(([127, 0, 0, 1], 0).into()))
            .unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let (handler, log) = (build_handler(&origin), requests.clone());
        runtime.spawn(listen::serve(listener, move |request: HttpRequest| {
            log.lock().unwrap().push(request.clone());
            handler(request)
        }));
        Self {
            origin,
            requests,
            _runtime: runtime,
        }
    }

    fn with_responder(
        respond: impl Fn(&HttpRequest) -> Reply + Clone + Send + Sync + 'static,
    ) -> Self {
        Self::start(|_| move |request| ready(respond(&request)))
    }

    fn url(&self) -> String {
        format!("{}/mcp", self.origin)
    }

    /// Formats every recorded request as text.
    fn format_requests(&self) -> String {
        let requests = self.requests.lock().unwrap();
        let texts = requests.iter().map(|request| {
            format!(
                "{} {} {:?} {}\n",
                request.method,
                request.url,
                request.headers,
                request.body.text()
            )
        });
        texts.collect()
    }
}
