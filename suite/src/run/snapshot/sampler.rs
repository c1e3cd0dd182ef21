//! Samples a server repeatedly to detect the values that vary.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use super::collector::{CallOptions, RequestPlan, SnapshotCollector};
use super::surface::{Masks, Surface, UNANSWERED};
use crate::engine::session::SessionFactory;
use crate::protocol::Revision;

const EXTRA_SAMPLE_COUNT: usize = 2;
/// Over 1 s, so that timestamps with second resolution differ between the first and the last
/// sample.
const MIN_SAMPLING_DURATION: Duration = Duration::from_millis(1050);

pub(crate) struct Sampler<'a> {
    factory: &'a SessionFactory,
    masks: &'a Masks,
    first_sample_ended_at: Instant,
    pub plan: RequestPlan,
    pub surface: Surface,
    pub message_count: u64,
}

/// The source of the requests for a sample.
#[derive(Clone, Copy)]
pub(crate) enum RequestSource<'a> {
    /// Requests generated from this server's catalog.
    Catalog(&'a CallOptions),
    /// The request plan of another server.
    Plan(&'a RequestPlan),
}

impl<'a> Sampler<'a> {
    pub(crate) async fn take_first_sample(
        factory: &'a SessionFactory,
        revision: Revision,
        source: RequestSource<'_>,
        masks: &'a Masks,
    ) -> Result<Self> {
        let collector = SnapshotCollector::start(factory, revision).await?;
        let plan = match source {
            RequestSource::Catalog(calls) => collector.build_plan(calls),
            RequestSource::Plan(plan) => plan.clone(),
        };
        let (mut surface, message_count) = collector.finish(&plan).await?;
        surface.apply_masks(masks);
        Ok(Self {
            factory,
            masks,
            first_sample_ended_at: Instant::now(),
            plan,
            surface,
            message_count,
        })
    }

    /// Takes more samples on new connections, and masks the values that differ.
    pub(crate) async fn detect_varying_values(&mut self) -> Result<()> {
        let mut plan = self.plan.clone();
        for remaining in (0..EXTRA_SAMPLE_COUNT).rev() {
            if remaining == 0 {
                // Requests that have timed out twice are not sent again.
                plan.retain(|(section, name), _| {
                    self.surface
                        .items(*section)
                        .get(name)
                        .is_none_or(|entry| entry["answer"] != UNANSWERED)
                });
                sleep_until(self.first_sample_ended_at + MIN_SAMPLING_DURATION).await;
            }
            // Restarts a launched HTTP server, since values generated at startup also vary.
            self.factory.connector.stop().await;
            let (mut sample, message_count) =
                SnapshotCollector::start(self.factory, self.surface.revision)
                    .await?
                    .finish(&plan)
                    .await?;
            sample.apply_masks(self.masks);
            self.surface.mask_varying_values(&sample);
            self.message_count += message_count;
        }
        Ok(())
    }
}
