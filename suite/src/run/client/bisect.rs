//! Runs one vector, with additional launches only if the first is inconclusive.

use anyhow::Result;

use super::{ClientRunner, LaunchResult, SupportedRevision};
use crate::engine::triage::{Reproducer, TriageOutcome, bisect_prefix, log_outcome};
use crate::judge::rules::client::launch::{Expect, Reaction};
use crate::vector::client::{Action, ClientVector, Form};

/// Returns the launches to report for `vector`.
pub(super) async fn run_vector(
    runner: &ClientRunner,
    vector: &ClientVector,
    supported: &SupportedRevision,
) -> Result<Vec<LaunchResult>> {
    let mut vector_run = VectorRun {
        runner,
        vector,
        supported,
    };
    // A vector with explicit expectations is not bisected.
    if vector.forms.is_empty() || vector.expectations().next().is_some() {
        return Ok(vec![vector_run.launch_with_retry(vector).await?]);
    }
    vector_run.bisect_forms().await
}

struct VectorRun<'a> {
    runner: &'a ClientRunner,
    vector: &'a ClientVector,
    supported: &'a SupportedRevision,
}

impl VectorRun<'_> {
    /// Relaunches if the result could be caused by system load.
    async fn launch_with_retry(&self, vector: &ClientVector) -> Result<LaunchResult> {
        let result = self.runner.launch(vector, self.supported.revision).await?;
        let is_timing_sensitive = vector
            .actions()
            .any(|action| matches!(action, Action::Publish(_)));
        let is_inconclusive = (is_timing_sensitive || result.has_hung())
            && (!result.has_traffic()
                || !self
                    .runner
                    .collect_findings(self.controls(), &result)
                    .is_empty());
        match is_inconclusive {
            true => {
                log_outcome(
                    &vector.name,
                    TriageOutcome::Dropped,
                    "system load may have caused the result, so the client is relaunched",
                );
                self.runner.relaunch(vector, self.supported.revision).await
            }
            false => Ok(result),
        }
    }

    /// Launches with all forms. On failure, bisects for the failing form and continues with the
    /// rest.
    async fn bisect_forms(&mut self) -> Result<Vec<LaunchResult>> {
        let mut forms: Vec<_> = self
            .vector
            .forms
            .iter()
            .copied()
            .filter(|&form| form.is_supported_by(self.runner.transport))
            .collect();
        let mut launch_results = Vec::new();
        while !forms.is_empty() {
            let combined = self.launch_with_short_timeout(&forms).await?;
            if !self.has_failed(&combined) || (forms.len() == 1 && !combined.has_hung()) {
                launch_results.push(combined);
                break;
            }
            // The full list is known to fail, so only its proper prefixes are searched.
            let last_index = forms.len() - 1;
            let shortest = bisect_prefix(self, &forms[..last_index]).await?;
            let failing_index = shortest.map_or(last_index, |(length, ())| length - 1);
            launch_results.push(self.confirm_failure(&forms[..=failing_index]).await?);
            let failing_form = forms.remove(failing_index);
            forms.retain(|form| {
                failing_form != Form::Sse
                    || !(form.is_event_stream_form() || *form == Form::Notifications)
            });
        }
        Ok(launch_results)
    }

    /// Returns a launch that reproduces the failure of the last of `forms`: in isolation if
    /// possible, otherwise with the others.
    async fn confirm_failure(&self, forms: &[Form]) -> Result<LaunchResult> {
        let failing_form = &forms[forms.len() - 1..];
        let isolated = self
            .runner
            .relaunch(
                &self.build_vector(failing_form, failing_form),
                self.supported.revision,
            )
            .await?;
        let result = match self.has_failed(&isolated) || forms.len() == 1 {
            true => isolated,
            false => {
                let vector = self.build_vector(forms, failing_form);
                self.runner
                    .relaunch(&vector, self.supported.revision)
                    .await?
            }
        };
        let (outcome, reason) = match self.has_failed(&result) {
            true => (
                TriageOutcome::Confirmed,
                "the form fails with the full timeout",
            ),
            false => (
                TriageOutcome::Unreproduced,
                "the form passes with the full timeout",
            ),
        };
        log_outcome(&self.vector.name, outcome, reason);
        Ok(result)
    }

    /// Uses a reduced idle timeout. A false failure affects no verdict, since failures are rerun
    /// with the full timeout.
    async fn launch_with_short_timeout(&self, forms: &[Form]) -> Result<LaunchResult> {
        let context = self
            .runner
            .prepare_launch(&self.build_vector(forms, forms), self.supported.revision)
            .await?;
        self.runner
            .run_launch(
                context,
                self.supported.shorten_timeouts(self.runner.timeouts),
            )
            .await
    }

    /// Returns the vector with `forms`, and an expectation for each form in `judged`.
    fn build_vector(&self, forms: &[Form], judged: &[Form]) -> ClientVector {
        let suffix = if judged.len() < forms.len() {
            ", among other legal forms"
        } else {
            ""
        };
        let expect = |form: &Form| Expect {
            cause: Some(form.to_string()),
            warn: matches!(form, Form::UnknownEvents | Form::AllContent),
            otherwise: Some(format!(
                "did not get through replies {}{suffix}",
                form.describe()
            )),
            ..Expect::new(Reaction::Accepts, form.check().id)
        };
        let expect = judged.iter().map(expect).collect();
        ClientVector {
            forms: forms.to_vec(),
            expect,
            ..self.vector.clone()
        }
    }

    fn has_failed(&self, result: &LaunchResult) -> bool {
        let findings = self.runner.collect_findings(self.controls(), result);
        findings.iter().any(|finding| {
            self.vector
                .forms
                .iter()
                .any(|form| form.check().id == finding.check && form.to_string() == finding.cause)
        })
    }

    fn controls(&self) -> &[LaunchResult] {
        self.supported.launch_results.get(..1).unwrap_or_default()
    }
}

impl Reproducer<[Form]> for VectorRun<'_> {
    type Failure = ();
    type Error = anyhow::Error;

    async fn reproduce(&mut self, forms: &[Form]) -> Result<Option<()>> {
        let result = self.launch_with_short_timeout(forms).await?;
        Ok(self.has_failed(&result).then_some(()))
    }
}
