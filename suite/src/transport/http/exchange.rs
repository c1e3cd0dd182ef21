//! Runs the HTTP exchanges of one link, and reports each as a sequence of events.

use std::collections::HashMap;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep_until, timeout};

use super::client::{Client, PreparedRequest, Response};
use super::cookies::CookieJar;
use super::decode::DecodedBody;
use super::rate_limit::parse_retry_after;
use crate::protocol::Role;
use crate::protocol::http::HttpRequest;
use crate::protocol::lines::TooLong;
use crate::transcript::{EventKind, ExchangeId, ExchangeTap};
use crate::transport::launched::LaunchedServer;
use crate::transport::queue::EventQueue;
use crate::transport::{Resend, SendError};
use crate::util::sync::lock;

const MAX_REDIRECTS: u32 = 5;
const MAX_RETRIES: u32 = 4;
const MAX_RETRY_WAIT: Duration = Duration::from_secs(60);
/// Doubles with each retry whose response names no time.
const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
/// How long a failed exchange waits for a server exit that may explain it.
const EXIT_GRACE: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub(crate) struct Exchanges {
    shared: Arc<Shared>,
    tasks: JoinSet<()>,
    exchange_count: u32,
}

#[derive(Debug)]
struct Shared {
    client: Arc<Client>,
    server: Option<Arc<LaunchedServer>>,
    queue: Arc<EventQueue>,
    open_exchanges: Mutex<HashMap<ExchangeId, AbortHandle>>,
    throttled_until: Mutex<Option<Instant>>,
    cookies: Mutex<CookieJar>,
}

/// Why an exchange did not complete.
enum ExchangeError {
    Transport(anyhow::Error),
    Limit(String),
}

impl Exchanges {
    pub(crate) fn new(
        client: Arc<Client>,
        server: Option<Arc<LaunchedServer>>,
        queue: Arc<EventQueue>,
    ) -> Self {
        if let Some(server) = &server {
            server.subscribe_to_exit(&queue);
        }
        let shared = Shared {
            client,
            server,
            queue,
            open_exchanges: Mutex::default(),
            throttled_until: Mutex::default(),
            cookies: Mutex::default(),
        };
        Self {
            shared: Arc::new(shared),
            tasks: JoinSet::new(),
            exchange_count: 0,
        }
    }

    pub(crate) fn begin(
        &mut self,
        mut request: HttpRequest,
        resend: Resend,
    ) -> Result<ExchangeId, SendError> {
        lock(&self.shared.cookies).add_to(&mut request);
        let prepared = self.shared.client.prepare(&request);
        let mut prepared = prepared.map_err(|error| SendError::Unsendable(error.to_string()))?;
        prepared.resend = resend;
        while self.tasks.try_join_next().is_some() {}
        let exchange = ExchangeId(self.exchange_count);
        self.exchange_count += 1;
        let shared = self.shared.clone();
        let tap = ExchangeTap::new(exchange);
        shared.queue.push(tap.build_request_event(request));
        let mut open = lock(&self.shared.open_exchanges);
        open.insert(exchange, self.tasks.spawn(shared.run(exchange, prepared)));
        Ok(exchange)
    }

    pub(crate) fn abort(&mut self, exchange: ExchangeId) {
        if let Some(task) = self.shared.end_exchange(exchange, Role::Client, None) {
            task.abort();
        }
    }

    pub(crate) fn base_request(&self) -> HttpRequest {
        self.shared.client.base_request()
    }

    pub(crate) fn throttled_until(&self) -> Option<Instant> {
        *lock(&self.shared.throttled_until)
    }

    pub(crate) fn server(&self) -> Option<&LaunchedServer> {
        self.shared.server.as_deref()
    }
}

impl Shared {
    async fn run(self: Arc<Self>, exchange: ExchangeId, request: PreparedRequest) {
        match self.run_exchange(exchange, request).await {
            Ok(()) => self.end_exchange(exchange, Role::Server, None),
            Err(ExchangeError::Limit(what)) => {
                self.queue.push(EventKind::Limit { what });
                self.end_exchange(exchange, Role::Client, None)
            }
            Err(ExchangeError::Transport(error)) => {
                if let Some(server) = &self.server {
                    timeout(EXIT_GRACE, server.wait_for_exit()).await.ok();
                }
                self.end_exchange(exchange, Role::Server, Some(format!("{error:#}")))
            }
        };
    }

    /// Reports the end of an exchange that is still open, and returns its task.
    fn end_exchange(
        &self,
        exchange: ExchangeId,
        by: Role,
        error: Option<String>,
    ) -> Option<AbortHandle> {
        let task = lock(&self.open_exchanges).remove(&exchange)?;
        self.queue
            .push(ExchangeTap::new(exchange).build_end_event(by, error));
        Some(task)
    }

    async fn run_exchange(
        &self,
        exchange: ExchangeId,
        request: PreparedRequest,
    ) -> Result<(), ExchangeError> {
        let Response { head, body, socket } = self.send_with_retries(request).await?;
        let mut tap = ExchangeTap::new(exchange);
        let body = DecodedBody::new(&head, body);
        self.queue.push(tap.begin_response(head));
        let body = body.map_err(|error| ExchangeError::Limit(error.to_string()))?;
        self.read_body(tap, body).await?;
        self.client.release_socket(socket);
        Ok(())
    }

    /// The first response that is not a redirect to follow, a 429, or a gateway error to retry.
    async fn send_with_retries(
        &self,
        mut request: PreparedRequest,
    ) -> Result<Response, ExchangeError> {
        let (mut redirect_count, mut retry_count) = (0, 0);
        loop {
            self.wait_for_rate_limit().await;
            let response = self
                .client
                .send(&request)
                .await
                .map_err(ExchangeError::Transport)?;
            let head = &response.head;
            let delay = parse_retry_after(head).unwrap_or(INITIAL_BACKOFF * (1 << retry_count));
            let can_retry = retry_count < MAX_RETRIES && delay <= MAX_RETRY_WAIT;
            let is_retryable_gateway_error =
                head.is_gateway_error() && request.resend != Resend::Never;
            if head.status == 429 && !can_retry {
                let what = "the server's rate limit (429) outlasted our retries";
                return Err(ExchangeError::Limit(what.into()));
            }
            // Once a gateway error has outlasted the retries, later requests get one retry each.
            let is_gateway_down = &self.client.is_gateway_down;
            let is_futile = retry_count > 0 && is_gateway_down.load(Ordering::Relaxed);
            if head.status == 429 || (is_retryable_gateway_error && can_retry && !is_futile) {
                retry_count += 1;
                self.client.rate_limiter.pause(delay);
            } else if redirect_count < MAX_REDIRECTS
                && self.client.apply_redirect(&mut request, head)
            {
                redirect_count += 1;
            } else {
                if retry_count > 0 {
                    is_gateway_down.store(head.is_gateway_error(), Ordering::Relaxed);
                }
                lock(&self.cookies).store(head, &request.url);
                return Ok(response);
            }
        }
    }

    async fn wait_for_rate_limit(&self) {
        if let Some(send_time) = self.client.rate_limiter.reserve() {
            *lock(&self.throttled_until) = Some(send_time);
            sleep_until(send_time.into()).await;
        }
    }

    async fn read_body(
        &self,
        mut tap: ExchangeTap,
        mut body: DecodedBody,
    ) -> Result<(), ExchangeError> {
        while let Some(chunk) = self.next_chunk(&mut body).await? {
            tap.push_chunk(&chunk, |event| self.queue.push(event))?;
        }
        if tap.has_partial_event() {
            let error = anyhow::anyhow!("the stream ended before the blank line after an event");
            return Err(ExchangeError::Transport(error));
        }
        if let Some(event) = tap.take_body() {
            self.queue.push(event);
        }
        Ok(())
    }

    async fn next_chunk(
        &self,
        body: &mut DecodedBody,
    ) -> Result<Option<bytes::Bytes>, ExchangeError> {
        self.queue.wait_for_capacity().await;
        body.read_chunk().await.map_err(ExchangeError::Transport)
    }
}

impl From<TooLong> for ExchangeError {
    fn from(limit: TooLong) -> Self {
        Self::Limit(limit.to_string())
    }
}
