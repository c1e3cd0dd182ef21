//! Launches a client with bounded concurrency, and submits the selected launches to the judge.

use std::num::NonZero;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use tokio::sync::Semaphore;

use super::launch_context::{ANY_PORT, LaunchContext, Timeouts};
use super::launch_result::{self, LaunchResult, Termination};
use crate::engine::Recorder;
use crate::engine::selection::Selection;
use crate::judge::FindingKey;
use crate::model::Report;
use crate::protocol::{Revision, Transport};
use crate::transport::Launch;
use crate::transport::process::build_startup_error;
use crate::util::sync::lock;
use crate::vector::client::ClientVector;

pub struct ClientRunner {
    pub client: Launch,
    pub transport: Transport,
    pub timeouts: Timeouts,
    pub recorder: Recorder,
    pub jobs: usize,
    semaphore: Semaphore,
    /// The end time of the last recorded launch. Launches overlap, but the transcript lists them
    /// sequentially.
    clock: Mutex<Instant>,
}

impl ClientRunner {
    /// `jobs` defaults to slightly more than the core count, since launches also wait for I/O.
    pub fn new(
        client: Launch,
        transport: Transport,
        timeouts: Timeouts,
        jobs: Option<usize>,
    ) -> Self {
        let jobs = jobs.unwrap_or(get_core_count().min(8) + 2);
        Self {
            recorder: Recorder::new(client.secrets()),
            client,
            transport,
            timeouts,
            jobs,
            semaphore: Semaphore::new(jobs),
            clock: Mutex::new(Instant::now()),
        }
    }

    pub async fn prepare_launch(
        &self,
        vector: &ClientVector,
        revision: Revision,
    ) -> Result<LaunchContext> {
        LaunchContext::new(vector, revision, self.transport, ANY_PORT).await
    }

    pub async fn run_launch(
        &self,
        context: LaunchContext,
        timeouts: Timeouts,
    ) -> Result<LaunchResult> {
        let _permit = self.semaphore.acquire().await?;
        context.run(&self.client, timeouts).await
    }

    pub async fn launch(&self, vector: &ClientVector, revision: Revision) -> Result<LaunchResult> {
        self.run_launch(
            self.prepare_launch(vector, revision).await?,
            self.get_timeouts(vector),
        )
        .await
    }

    /// Reserves a full core, so that concurrent launches cannot slow the client down.
    pub async fn relaunch(
        &self,
        vector: &ClientVector,
        revision: Revision,
    ) -> Result<LaunchResult> {
        let _permits = self
            .semaphore
            .acquire_many(u32::try_from(
                self.jobs.saturating_sub(get_core_count()) + 1,
            )?)
            .await?;
        self.prepare_launch(vector, revision)
            .await?
            .run(&self.client, self.get_timeouts(vector))
            .await
    }

    /// Returns the findings of `result` that do not occur in `controls`, without recording them.
    pub fn collect_findings(
        &self,
        controls: &[LaunchResult],
        result: &LaunchResult,
    ) -> Vec<FindingKey> {
        evaluate_in_isolation(&self.recorder.create_isolated(), controls, result)
    }

    /// Like [`Self::collect_findings`], and also returns a report with their details.
    pub fn evaluate_launch(
        &self,
        controls: &[LaunchResult],
        result: &LaunchResult,
    ) -> (Vec<FindingKey>, Report) {
        let isolated = self.recorder.create_isolated();
        (
            evaluate_in_isolation(&isolated, controls, result),
            isolated.build_report(""),
        )
    }

    /// Marks `revision` as tested, so that its checks are reported even if they were never
    /// exercised.
    pub fn declare_revision(&self, revision: Revision) {
        launch_result::declare_revision(&self.recorder, self.transport, revision);
    }

    /// Records `result` for the report.
    pub fn submit_launch(&self, result: &LaunchResult) {
        append_launch(result, &self.recorder, &mut lock(&self.clock));
    }

    pub fn build_report(&self, selection: &Selection, notes: &[String]) -> Report {
        build_filtered_report(&self.recorder, &self.client.to_string(), selection, notes)
    }

    /// Builds the error for a client that cannot be tested, including its output.
    pub fn build_launch_error(&self, summary: &str, result: &LaunchResult) -> anyhow::Error {
        let description = match result.termination {
            Termination::Exited(exit) => format!("{summary}, and {exit}"),
            Termination::Hung(waited) => format!("{summary}, and was stopped after {waited:.1?}"),
            Termination::Unobserved => summary.to_owned(),
        };
        let argument_kind = if self.transport == Transport::Stdio {
            "command"
        } else {
            "URL"
        };
        let error = build_startup_error(
            &self.client,
            &format!("{description}. Its last argument is the server's {argument_kind}."),
            &result.output,
        );
        anyhow::anyhow!(self.recorder.redact(&error.to_string()))
    }

    /// Extends the idle timeout if the client may wait, since client timeouts often equal the
    /// harness default.
    fn get_timeouts(&self, vector: &ClientVector) -> Timeouts {
        let idle = self
            .timeouts
            .idle
            .mul_f32(if vector.may_wait() { 1.5 } else { 1.0 });
        Timeouts {
            idle,
            ..self.timeouts
        }
    }
}

pub(super) fn build_filtered_report(
    recorder: &Recorder,
    target: &str,
    selection: &Selection,
    notes: &[String],
) -> Report {
    let mut report = recorder.build_report(target);
    selection.finish_report(&mut report, recorder, notes);
    report
}

/// Recorder timestamps never decrease, so a launch recorded in the past would lose its intervals.
fn append_launch(
    result: &LaunchResult,
    recorder: &Recorder,
    clock: &mut Instant,
) -> Vec<FindingKey> {
    *clock = Instant::now().max(*clock);
    result.record_after(recorder, clock)
}

fn evaluate_in_isolation(
    isolated: &Recorder,
    controls: &[LaunchResult],
    result: &LaunchResult,
) -> Vec<FindingKey> {
    let mut clock = Instant::now();
    let control_findings: Vec<_> = controls
        .iter()
        .flat_map(|control| append_launch(control, isolated, &mut clock))
        .collect();
    let mut findings = append_launch(result, isolated, &mut clock);
    findings.retain(|finding| !control_findings.contains(finding));
    findings
}

fn get_core_count() -> usize {
    std::thread::available_parallelism().map_or(2, NonZero::get)
}
