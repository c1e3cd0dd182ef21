//! Launches a client in each OAuth scenario.

mod middleware;
mod scenario;

use anyhow::Result;
use futures_util::future::try_join_all;

pub use self::scenario::{Scenario, built_in_scenarios};
use super::{ClientRunner, LaunchResult, Options, SupportedRevision, Timeouts};
use crate::engine::events::{RunEvent, RunEventSink};
use crate::engine::triage::{TriageOutcome, log_outcome};
use crate::judge::registry;
use crate::protocol::oauth::Step;
use crate::protocol::{Revision, Transport};
use crate::transcript::auth::{Goal, GoalConstraint, Note};
use crate::util::text::join_display;

/// Submits the launches to the judge, and returns a note on those that were omitted.
pub async fn test_client_oauth(
    runner: &ClientRunner,
    options: &Options,
    supported_revisions: &[SupportedRevision],
) -> Result<Option<String>> {
    let terminates = |supported: &&SupportedRevision| {
        !supported
            .launch_results
            .first()
            .is_some_and(LaunchResult::has_hung)
    };
    let revisions = supported_revisions
        .iter()
        .filter(terminates)
        .filter(|_| runner.transport == Transport::Http)
        .map(|supported| supported.revision);
    let results_by_revision =
        try_join_all(revisions.map(|revision| run_scenarios(runner, options, revision))).await?;
    let (mut not_connected, mut logs_in) = (Vec::new(), false);
    for result in results_by_revision.iter().flatten() {
        logs_in |= has_started_login(result);
        match result.has_traffic() {
            true => runner.submit_launch(result),
            false if not_connected.contains(&&result.launch.vector) => {}
            false => not_connected.push(&result.launch.vector),
        }
    }
    if !logs_in
        && results_by_revision
            .iter()
            .flatten()
            .any(LaunchResult::has_traffic)
    {
        return Ok(Some(
            "The client does not log in with OAuth, which is optional.".to_owned(),
        ));
    }
    let names = join_display(&not_connected, ", ");
    Ok((!not_connected.is_empty()).then(|| {
        format!(
            "The client did not connect, possibly because the scenario is unsupported, in: {names}."
        )
    }))
}

/// If the client does not start a user login, the scenarios that require one are skipped.
async fn run_scenarios(
    runner: &ClientRunner,
    options: &Options,
    revision: Revision,
) -> Result<Vec<LaunchResult>> {
    let launch_all = async |scenarios: Vec<&Scenario>| {
        options.events.emit(RunEvent::StepsPlanned {
            count: scenarios.len(),
        });
        try_join_all(
            scenarios
                .into_iter()
                .map(|scenario| launch_scenario(runner, scenario, revision, &options.events)),
        )
        .await
    };
    let (baseline_scenarios, mut rest): (Vec<_>, Vec<_>) = select_scenarios(options, revision)
        .into_iter()
        .partition(|scenario| scenario.baseline);
    let mut launch_results = launch_all(baseline_scenarios).await?;
    let logs_in = launch_results.iter().any(has_started_login);
    rest.retain(|scenario| logs_in || scenario.standalone);
    launch_results.extend(launch_all(rest).await?);
    Ok(launch_results)
}

/// The baseline scenario runs whenever another does, and triggers the checks that no scenario
/// names.
fn select_scenarios(options: &Options, revision: Revision) -> Vec<&'static Scenario> {
    let Options {
        selection, names, ..
    } = options;
    let applicable_scenarios = || {
        built_in_scenarios()
            .iter()
            .filter(|scenario| scenario.revisions.contains(&revision))
    };
    let is_selected = |scenario: &Scenario| match scenario.baseline {
        true => registry()
            .any(|check| check.id.starts_with("client-auth/") && selection.includes(check.id)),
        false => scenario.named_checks().any(|id| selection.includes(id)),
    };
    let matching = applicable_scenarios().filter(|scenario| {
        names.is_empty() || names.iter().any(|name| name.matches(&scenario.name))
    });
    let in_shard = selection.filter_shard(matching.filter(|scenario| is_selected(scenario)));
    let selected: Vec<_> = in_shard.map(|scenario| &scenario.name).collect();
    applicable_scenarios()
        .filter(|scenario| {
            selected.contains(&&scenario.name) || (scenario.baseline && !selected.is_empty())
        })
        .collect()
}

async fn launch_scenario(
    runner: &ClientRunner,
    scenario: &Scenario,
    revision: Revision,
    events: &RunEventSink,
) -> Result<LaunchResult> {
    let attempt = async |timeouts| {
        let mut context = runner
            .prepare_launch(&scenario.to_vector(), revision)
            .await?;
        scenario.install_middleware(&mut context, revision).await?;
        runner.run_launch(context, timeouts).await
    };
    let mut result = attempt(runner.timeouts).await?;
    // Under system load a timeout may stop a client in mid-flow, so retry with longer timeouts.
    let must_reach_step = |goal: &Goal| matches!(goal.then, GoalConstraint::Reach(_));
    if result.has_hung() && scenario.goals.iter().any(must_reach_step) {
        log_outcome(
            &scenario.name,
            TriageOutcome::Dropped,
            "the client hung, so it is relaunched with longer timeouts",
        );
        let Timeouts { startup, idle } = runner.timeouts;
        result = attempt(Timeouts {
            startup: startup * 3,
            idle: idle * 3,
        })
        .await?;
    }
    events.emit(RunEvent::StepAdvanced {
        name: &scenario.name,
    });
    Ok(result)
}

fn has_started_login(result: &LaunchResult) -> bool {
    result.events().any(|event| matches!(Note::from_event(event), Some(Note::Sighting(observation)) if observation.step != Step::Resource))
}
