//! Serves recorded responses from a mock server, and launches a client against it.

use anyhow::{Result, bail, ensure};

use crate::engine::selection::Selection;
use crate::model::{CheckResult, Evidence, Report, Source, Status};
use crate::protocol::Era;
use crate::run::client::{ClientRunner, LaunchResult, Termination};
use crate::vector::client::ClientVector;
use crate::vector::{Scope, Vector};

/// The id of the result that reports whether the client succeeded.
const CLIENT_SUCCEEDS_ID: &str = "replay/client-succeeds";

/// Launches the client once per vector, or once per vector and selected revision.
pub(crate) async fn replay_to_client<'a>(
    runner: &ClientRunner,
    selection: &Selection,
    vectors: impl Iterator<Item = &'a Vector>,
) -> Result<Report> {
    ensure!(
        !selection.all_revisions,
        "specify the revisions that the client supports instead of \"all\""
    );
    let mut exit_results = Vec::new();
    for vector in selection.filter_shard(vectors) {
        let mut server = ClientVector::from_recording(vector);
        let recorded_revision = vector
            .recorded
            .as_ref()
            .map_or(Era::Stateless.newest(), |recorded| recorded.revision);
        let selected = selection
            .revisions
            .iter()
            .copied()
            .map(Some)
            .chain(selection.revisions.is_empty().then_some(None));
        for selected in selected {
            if let Some(revision) = selected {
                server.server.speaks = vec![Scope::from(revision)];
            }
            let launch_result = runner
                .launch(&server, selected.unwrap_or(recorded_revision))
                .await?;
            if !launch_result.has_traffic() {
                bail!(runner.build_launch_error("never connected", &launch_result));
            }
            runner.submit_launch(&launch_result);
            exit_results.push(build_exit_result(runner, &launch_result));
        }
    }
    let mut report = runner.build_report(selection, &[]);
    report.results.extend(exit_results);
    Ok(report)
}

fn build_exit_result(runner: &ClientRunner, launch_result: &LaunchResult) -> CheckResult {
    let name = &launch_result.launch.vector;
    let revision = launch_result
        .client_state
        .negotiated
        .unwrap_or(Era::Stateless.newest());
    let result = |status, message: String| {
        CheckResult::new(
            CLIENT_SUCCEEDS_ID,
            revision,
            runner.transport,
            status,
            message,
        )
    };
    let failure = match launch_result.termination {
        Termination::Exited(exit) if exit.code != Some(0) => exit.to_string(),
        Termination::Hung(waited) => format!("was stopped after {waited:.1?}"),
        Termination::Exited(_) | Termination::Unobserved => {
            return result(Status::Pass, format!("The client got through {name}."));
        }
    };
    let output = Evidence {
        from: Source::Stderr,
        text: runner.recorder.redact(launch_result.output.trim_end()),
        mark: None,
    };
    let evidence = Vec::from_iter(Some(output).filter(|output| !output.text.is_empty()));
    CheckResult {
        cause: name.clone(),
        evidence,
        ..result(
            Status::Fail,
            format!("against {name}, the client {failure}"),
        )
    }
}
