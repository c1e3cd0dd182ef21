//! Rate limiting of requests to remote servers.

use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use jiff::fmt::rfc2822::DateTimeParser;

use crate::protocol::http::HttpHead;
use crate::util::sync::lock;

/// Twenty requests a second.
const REMOTE_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Debug)]
pub(crate) struct RateLimiter {
    interval: Duration,
    next_send_time: Mutex<Instant>,
}

/// How long a response asks us to wait, in either form of `Retry-After`.
pub(super) fn parse_retry_after(head: &HttpHead) -> Option<Duration> {
    let value = head.headers.get("Retry-After")?;
    value.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = DateTimeParser::new().parse_timestamp(value).ok()?;
        let date = SystemTime::try_from(date).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    })
}

impl RateLimiter {
    pub(crate) fn new(is_remote: bool) -> Self {
        Self {
            interval: REMOTE_INTERVAL * u32::from(is_remote),
            next_send_time: Mutex::new(Instant::now()),
        }
    }

    /// Reserves the next send time. Returns `None` if the request may be sent now.
    pub(crate) fn reserve(&self) -> Option<Instant> {
        let now = Instant::now();
        let mut next_send_time = lock(&self.next_send_time);
        let send_time = now.max(*next_send_time);
        *next_send_time = send_time + self.interval;
        (send_time > now).then_some(send_time)
    }

    /// Delays every request, from any link, by `delay`.
    pub(crate) fn pause(&self, delay: Duration) {
        let mut next_send_time = lock(&self.next_send_time);
        *next_send_time = (Instant::now() + delay).max(*next_send_time);
    }
}
