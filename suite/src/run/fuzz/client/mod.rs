//! Fuzzes a client. A case is one launch with generated responses.

mod generator;

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;
use serde_json::{Value, json};

use self::generator::{Case, ClientCaseGenerator, GenerationMode};
use super::{Budget, Deadline, FindingStore, Options};
use crate::engine::events::RunEvent;
use crate::engine::triage::{JsonReproducer, Reproducer, TriageOutcome, log_outcome, minimize};
use crate::judge::FindingKey;
use crate::judge::rules::client::LEGAL_MESSAGES;
use crate::judge::rules::client::launch::PLAIN;
use crate::model::Report;
use crate::protocol::Revision;
use crate::run::client::{ClientRunner, LaunchResult, detect_revisions, find_built_in_vector};
use crate::schema_gen::Choices;
use crate::transport::process::handle_interrupts;
use crate::util::text::format_count;
use crate::vector::client::{ClientFile, ClientVector};

/// Multiplies the shrinking time of a server finding, since a launch is slow.
const SHRINKING_FACTOR: u32 = 3;
const MAX_SHRINKING_LAUNCHES: usize = 150;

struct ClientFuzzer<'a> {
    runner: &'a ClientRunner,
    options: &'a Options,
    run_deadline: Deadline,
    findings: FindingStore,
    /// The candidates that have been triaged.
    triaged: HashSet<(FindingKey, Revision)>,
    /// The minimized feature set of each valid case that the client rejected.
    rejected_feature_sets: Vec<(BTreeSet<String>, Revision)>,
    launch_count: u64,
}

/// Tests whether a smaller case still reproduces a finding.
struct ClientCaseReproducer<'a> {
    runner: &'a ClientRunner,
    generator: &'a ClientCaseGenerator,
    mode: GenerationMode,
    finding: &'a FindingKey,
}

pub(crate) async fn fuzz_client(runner: &ClientRunner, options: &Options) -> Result<Report> {
    let mut notes = Vec::new();
    let supported = detect_revisions(runner, &options.selection, &mut notes).await?;
    let generators = try_join_all(
        supported
            .into_iter()
            .map(|supported| ClientCaseGenerator::new(runner, supported)),
    )
    .await?;
    handle_interrupts();
    let _phase = options.events.start_phase();
    let mut fuzzer = ClientFuzzer {
        runner,
        options,
        run_deadline: Deadline::start(options.budget),
        findings: FindingStore::new(options.output_directory.clone()),
        triaged: HashSet::new(),
        rejected_feature_sets: Vec::new(),
        launch_count: 0,
    };
    for generator in &generators {
        generator
            .supported
            .launch_results
            .iter()
            .for_each(|launch_result| runner.submit_launch(launch_result));
        if let Some(baseline) = generator.supported.launch_results.first() {
            fuzzer.save_findings(&[], baseline, find_built_in_vector(PLAIN)?, |_| true)?;
        }
    }
    let usable: Vec<_> = generators
        .iter()
        .filter(|generator| {
            !generator
                .supported
                .launch_results
                .first()
                .is_some_and(LaunchResult::has_hung)
        })
        .collect();
    fuzzer.search(&usable).await?;
    let suffix = if fuzzer.run_deadline.is_interrupted() {
        ", until interrupted"
    } else {
        ""
    };
    notes.insert(
        0,
        format!(
            "Seed {}: {}{suffix}.",
            options.seed,
            format_count(fuzzer.launch_count as usize, "case")
        ),
    );
    let mut report = runner.build_report(&options.selection, &notes);
    // If no revision was detected there are no cases, and the detection findings are kept.
    if !generators.is_empty() {
        fuzzer.findings.merge_into_report(&mut report);
    }
    Ok(report)
}

impl ClientFuzzer<'_> {
    async fn search(&mut self, generators: &[&ClientCaseGenerator]) -> Result<()> {
        let count = match self.options.budget {
            Budget::Cases(count) => count,
            Budget::Time(_) => u64::MAX,
        };
        if generators.is_empty() {
            return Ok(());
        }
        let seed = self.options.seed;
        // A round has one case per revision. Sharding by round gives each shard every revision.
        let round_starts = (0..count).step_by(generators.len());
        let mut in_shard = (self.options.selection.filter_shard(round_starts))
            .flat_map(|first_number| (first_number..count).zip(generators));
        while !self.run_deadline.is_expired() {
            let batch = in_shard.by_ref().take(self.runner.jobs);
            let cases: Vec<_> = batch
                .map(|(number, &generator)| {
                    (
                        generator,
                        generator.generate_case(&mut Choices::seeded(seed, number)),
                    )
                })
                .collect();
            if cases.is_empty() {
                break;
            }
            let launch_results =
                try_join_all(cases.iter().map(|(generator, case)| {
                    launch_with_short_timeout(self.runner, generator, case)
                }))
                .await?;
            for ((generator, case), launch_result) in cases.iter().zip(&launch_results) {
                self.launch_count += 1;
                self.runner.submit_launch(launch_result);
                for finding in self
                    .runner
                    .collect_findings(&generator.supported.launch_results, launch_result)
                {
                    self.triage_candidate(generator, case, finding).await?;
                }
            }
            self.set_status("");
        }
        Ok(())
    }

    async fn triage_candidate(
        &mut self,
        generator: &ClientCaseGenerator,
        case: &Case,
        finding: FindingKey,
    ) -> Result<()> {
        let revision = generator.supported.revision;
        let is_rejection = finding.check == LEGAL_MESSAGES.id;
        let features = case.replies.feature_names();
        let is_known = match is_rejection {
            true => self
                .rejected_feature_sets
                .iter()
                .any(|(known, known_revision)| {
                    *known_revision == revision && known.is_subset(&features)
                }),
            false => self.triaged.contains(&(finding.clone(), revision)),
        };
        if is_known {
            log_outcome(
                finding.check,
                TriageOutcome::Dropped,
                "an equivalent case was already confirmed",
            );
            return Ok(());
        }
        if !self.options.selection.includes(finding.check) {
            log_outcome(
                finding.check,
                TriageOutcome::Dropped,
                "the check is not selected",
            );
            return Ok(());
        }
        self.set_status(&format!("shrinking {}", finding.check));
        let deadline = Instant::now() + self.run_deadline.shrink_time_limit() * SHRINKING_FACTOR;
        let mut reproducer = ClientCaseReproducer {
            runner: self.runner,
            generator,
            mode: case.mode,
            finding: &finding,
        };
        let has_budget =
            |launch_count| launch_count < MAX_SHRINKING_LAUNCHES && Instant::now() < deadline;
        let minimized = minimize(&mut reproducer, json!(case.replies), has_budget)
            .await
            .unwrap_or_else(|| case.clone());
        let vector = generator.build_finding_vector(&minimized);
        let launch_result = self.runner.relaunch(&vector, revision).await?;
        let matches_candidate = |found: &FindingKey| {
            found.check == finding.check && (is_rejection || found.cause == finding.cause)
        };
        if !self.save_findings(
            &generator.supported.launch_results,
            &launch_result,
            &vector,
            matches_candidate,
        )? {
            log_outcome(
                finding.check,
                TriageOutcome::Unreproduced,
                "the minimized case passes with the full timeout",
            );
            return Ok(());
        }
        log_outcome(
            finding.check,
            TriageOutcome::Confirmed,
            "the minimized case fails with the full timeout",
        );
        match is_rejection {
            true => self
                .rejected_feature_sets
                .push((minimized.replies.feature_names(), revision)),
            false => self.triaged.extend([(finding, revision)]),
        }
        Ok(())
    }

    /// Saves the findings of a launch for which `should_save` holds, and returns whether there are
    /// any.
    fn save_findings(
        &mut self,
        controls: &[LaunchResult],
        launch_result: &LaunchResult,
        vector: &ClientVector,
        should_save: impl Fn(&FindingKey) -> bool,
    ) -> Result<bool> {
        let (mut keys, report) = self.runner.evaluate_launch(controls, launch_result);
        keys.retain(|found| should_save(found) && self.options.selection.includes(found.check));
        let is_selected = |id: &str, cause: &str| {
            keys.iter().any(|found| {
                found.check == id && self.runner.recorder.redact(&found.cause) == cause
            })
        };
        for result in report
            .results
            .into_iter()
            .filter(|result| is_selected(&result.id, &result.cause))
        {
            let build_file = |name: &str| {
                ClientFile::new(vec![ClientVector {
                    name: name.to_owned(),
                    ..vector.clone()
                }])
            };
            self.findings
                .add(result, &self.runner.recorder, build_file)?;
        }
        Ok(!keys.is_empty())
    }

    fn set_status(&self, activity: &str) {
        self.options.events.emit(RunEvent::FuzzProgress {
            summary: &format_count(self.launch_count as usize, "case"),
            finding_count: self.findings.count(),
            activity,
        });
    }
}

impl Reproducer<Case> for ClientCaseReproducer<'_> {
    type Failure = ();
    type Error = anyhow::Error;

    async fn reproduce(&mut self, case: &Case) -> Result<Option<()>> {
        let launch_result = launch_with_short_timeout(self.runner, self.generator, case).await?;
        let controls = &self.generator.supported.launch_results;
        let findings = self.runner.collect_findings(controls, &launch_result);
        Ok(findings.contains(self.finding).then_some(()))
    }
}

impl JsonReproducer<Case> for ClientCaseReproducer<'_> {
    fn parse_input(&self, value: &Value) -> Option<Case> {
        self.generator.parse_shrunk_case(self.mode, value)
    }
}

/// Launches `case` with a reduced idle timeout. Failures are rerun with the full timeout.
async fn launch_with_short_timeout(
    runner: &ClientRunner,
    generator: &ClientCaseGenerator,
    case: &Case,
) -> Result<LaunchResult> {
    let context = runner
        .prepare_launch(&generator.build_vector(case), generator.supported.revision)
        .await?;
    runner
        .run_launch(
            context,
            generator.supported.shorten_timeouts(runner.timeouts),
        )
        .await
}
