//! Schedules the resumption of response streams that the server closed before their reply.

use std::time::{Duration, Instant};

use crate::tracking::Exchange;
use crate::transcript::{EventKind, ExchangeId};

/// The delay if the stream had no `retry` field.
const DEFAULT_RETRY_MS: u64 = 100;

/// The streams of one connection that the client must resume.
#[derive(Debug, Default)]
pub(crate) struct StreamResumer(Vec<Resumption>);

#[derive(Debug)]
struct Resumption {
    /// The serial number of the call that awaits its reply.
    serial: u64,
    last_event_id: String,
    resume_at: Instant,
    /// The GET request that resumes the stream.
    exchange: Option<ExchangeId>,
}

impl StreamResumer {
    /// Schedules a resumption if `ended` has an event id and `is_awaited` holds for the serial
    /// number of its call. Returns the scheduled time, which is at most `max_delay` after `now`.
    pub(crate) fn schedule_resumption(
        &mut self,
        ended: &Exchange,
        is_awaited: impl FnOnce(u64) -> bool,
        now: Instant,
        max_delay: Duration,
    ) -> Option<Instant> {
        let resumed = (self.0.iter())
            .position(|resumption| resumption.exchange == Some(ended.id))
            .map(|index| self.0.swap_remove(index));
        let last_event_id = ended.last_event_id.clone()?;
        let serial = resumed
            .map(|resumption| resumption.serial)
            .or(ended.calls.first().map(|call| call.serial))
            .filter(|serial| is_awaited(*serial))?;
        let retry_ms = ended
            .events
            .iter()
            .rev()
            .find_map(|event| match &event.kind {
                EventKind::Sse { block, .. } => block.retry,
                _ => None,
            });
        let resume_at =
            now + Duration::from_millis(retry_ms.unwrap_or(DEFAULT_RETRY_MS)).min(max_delay);
        self.0.push(Resumption {
            serial,
            last_event_id,
            resume_at,
            exchange: None,
        });
        Some(resume_at)
    }

    /// Calls `send_request` with the last event id of each stream that is due at `now`, and drops
    /// the stream if that returns `None`. Returns the time of the next scheduled resumption.
    pub(crate) fn resume_streams(
        &mut self,
        now: Instant,
        mut send_request: impl FnMut(&str) -> Option<ExchangeId>,
    ) -> Option<Instant> {
        self.0.retain_mut(|resumption| {
            if resumption.exchange.is_some() || resumption.resume_at > now {
                return true;
            }
            resumption.exchange = send_request(&resumption.last_event_id);
            resumption.exchange.is_some()
        });
        (self.0.iter())
            .filter(|resumption| resumption.exchange.is_none())
            .map(|resumption| resumption.resume_at)
            .min()
    }

    /// Whether no stream is scheduled or being resumed.
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Cancels all resumptions.
    pub(crate) fn clear(&mut self) {
        self.0.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client_core::test_support::{TIMEOUT, at_ms, build_call};
    use crate::protocol::Revision;

    fn build_exchange(last_event_id: Option<&str>) -> Exchange {
        Exchange {
            id: ExchangeId(1),
            revision: Revision::Nov2025,
            is_mcp: true,
            defects: Vec::new(),
            calls: vec![build_call("ping")],
            reply_count: 0,
            events: Vec::new(),
            last_event_id: last_event_id.map(str::to_owned),
        }
    }

    #[test]
    fn stream_is_resumed_once_after_retry_delay() {
        let mut resumer = StreamResumer::default();
        resumer.schedule_resumption(&build_exchange(Some("7")), |_| true, at_ms(0), TIMEOUT);
        let mut requests = Vec::new();
        for (now_ms, expected) in [(99, Some(at_ms(100))), (100, None), (101, None)] {
            let next = resumer.resume_streams(at_ms(now_ms), |event_id| {
                requests.push((now_ms, event_id.to_owned()));
                Some(ExchangeId(2))
            });
            assert_eq!(next, expected);
        }
        assert_eq!(requests, [(100, "7".to_owned())]);
    }

    #[test]
    fn resumption_requires_event_id_and_awaited_call() {
        let mut resumer = StreamResumer::default();
        for (event_id, is_awaited) in [(None, true), (Some("7"), false)] {
            resumer.schedule_resumption(
                &build_exchange(event_id),
                |_| is_awaited,
                at_ms(0),
                TIMEOUT,
            );
            assert!(resumer.is_empty());
        }
    }

    #[test]
    fn resumed_stream_is_rescheduled_within_max_delay() {
        let mut resumer = StreamResumer::default();
        resumer.schedule_resumption(&build_exchange(Some("7")), |_| true, at_ms(0), TIMEOUT);
        resumer.resume_streams(at_ms(100), |_| Some(ExchangeId(2)));
        let resumed = Exchange {
            id: ExchangeId(2),
            calls: Vec::new(),
            ..build_exchange(Some("8"))
        };
        let max_delay = Duration::from_millis(30);
        let resume_at =
            resumer.schedule_resumption(&resumed, |serial| serial == 1, at_ms(200), max_delay);
        assert_eq!(resume_at, Some(at_ms(230)));
        resumer.resume_streams(at_ms(230), |_| None);
        assert!(resumer.is_empty());
    }
}
