//! JUnit XML: a suite per revision and transport, and a case per result.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use super::summary::describe_suppression;
use super::terminal::FindingDetails;
use super::{Scored, Verdict};
use crate::model::{CheckResult, Status};
use crate::util::text::escape_control_characters;

pub fn render(scored: &Scored) -> Result<String> {
    let mut suites: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for result in &scored.report.results {
        let name = format!("{} {}", result.revision, result.transport);
        suites
            .entry(name)
            .or_default()
            .push(build_test_case(scored, result));
    }
    for case in build_run_cases(scored) {
        suites.entry("run".to_owned()).or_default().push(case);
    }
    let mut report = Report::new("mcp-proctor");
    report.set_time(Duration::from_millis(scored.report.duration_ms));
    for (name, mut cases) in suites {
        // CI systems tell tests apart by class and name, and ignore the suite.
        for case in &mut cases {
            case.set_classname(format!("mcp-proctor.{}", name.replace(' ', ".")));
        }
        let mut suite = TestSuite::new(name);
        suite.add_property((
            "target",
            escape_control_characters(&scored.report.target).as_str(),
        ));
        suite.add_test_cases(cases);
        report.add_test_suite(suite);
    }
    // Jenkins's schema allows this count on a suite, but not on the root, where it comes first.
    let skipped = format!(r#" skipped="{}""#, report.skipped);
    Ok(report.to_string()?.replacen(&skipped, "", 1))
}

fn build_test_case(scored: &Scored, result: &CheckResult) -> TestCase {
    let name = escape_control_characters(&result.name());
    let message = escape_control_characters(&result.message);
    let details = || format!("{message}\n{}", FindingDetails::render_plain(result));
    let (mut status, status_message) = match (result.status, &result.excuse) {
        (Status::Pass, _) => return TestCase::new(name, TestCaseStatus::success()),
        (Status::Skip, _) => (TestCaseStatus::skipped(), message.clone()),
        (_, Some(excuse)) => (
            TestCaseStatus::skipped(),
            escape_control_characters(&describe_suppression(excuse)),
        ),
        (Status::Error, None) => (
            TestCaseStatus::non_success(NonSuccessKind::Error),
            message.clone(),
        ),
        _ if scored.is_fatal(result) => (
            TestCaseStatus::non_success(NonSuccessKind::Failure),
            message.clone(),
        ),
        // JUnit has no warnings.
        _ => {
            let mut case = TestCase::new(name, TestCaseStatus::success());
            case.set_system_out(format!("warning: {}", details()));
            return case;
        }
    };
    status.set_message(status_message);
    if result.status != Status::Skip {
        status.set_description(details());
    }
    TestCase::new(name, status)
}

/// Builds cases for run-level failures that are not results, so that the file fails whenever the
/// run does.
fn build_run_cases(scored: &Scored) -> Vec<TestCase> {
    let case = |name: String, kind, message: &str| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(message);
        TestCase::new(escape_control_characters(&name), status)
    };
    let stale = scored.stale.iter();
    let mut cases: Vec<_> = stale
        .map(|known| {
            case(
                format!("baseline: {known}"),
                NonSuccessKind::Failure,
                known.stale_reason(),
            )
        })
        .collect();
    if scored.verdict == Verdict::Incomplete && scored.report.count(Status::Error) == 0 {
        cases.push(case(
            "complete".to_owned(),
            NonSuccessKind::Error,
            &scored.headline(),
        ));
    }
    cases
}
