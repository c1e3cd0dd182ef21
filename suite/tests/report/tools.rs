//! Validates the reports and the action with the external tools that consume them.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use mcp_proctor::internal::report::{Scored, Scoring, html, junit, sarif};
use serde_json::Value;

use super::sample::{build_hostile_report, build_large_report, build_report, build_typical_report};
use super::{ROOT, TestDirectory};

fn get_installed_path(name: &str) -> PathBuf {
    Path::new(&env::var_os("MCP_PROCTOR_SDKS").expect("MCP_PROCTOR_SDKS")).join(name)
}

fn build_sample_reports() -> [Scored; 3] {
    [
        build_typical_report(),
        build_hostile_report(),
        Scoring::default().score(build_report(Vec::new())),
    ]
}

#[test]
#[ignore = "needs .ci/report-tools in MCP_PROCTOR_SDKS"]
fn sarif_matches_its_schema() {
    let schema = fs::read_to_string(get_installed_path("report-tools/sarif.json")).unwrap();
    // The pattern for `language`, which we do not use, has a stray bracket.
    let schema: Value = serde_json::from_str(&schema.replace("{2}]?$", "{2}$")).unwrap();
    let validator = jsonschema::options()
        .should_validate_formats(true)
        .build(&schema)
        .unwrap();
    for scored in build_sample_reports() {
        let log: Value = serde_json::from_str(&sarif::render(&scored).unwrap()).unwrap();
        validator.validate(&log).unwrap();
    }
}

#[test]
#[ignore = "needs .ci/report-tools in MCP_PROCTOR_SDKS"]
fn junit_matches_its_schema() {
    let directory = TestDirectory::new();
    for scored in build_sample_reports() {
        directory.write("junit.xml", junit::render(&scored).unwrap());
        let mut xmllint = Command::new("xmllint");
        xmllint
            .args(["--noout", "junit.xml", "--schema"])
            .arg(get_installed_path("report-tools/junit.xsd"));
        directory.execute(&mut xmllint).assert_exit_code(0);
    }
}

#[test]
#[ignore = "needs .ci/report-tools in MCP_PROCTOR_SDKS"]
fn html_report_works_in_browser() {
    let directory = TestDirectory::new();
    for (name, scored) in [
        ("typical", build_typical_report()),
        ("hostile", build_hostile_report()),
        ("huge", build_large_report()),
    ] {
        directory.write(&format!("{name}.html"), html::render(&scored).unwrap());
    }
    let mut node = Command::new(get_installed_path("node/bin/node"));
    node.arg(Path::new(ROOT).join("suite/tests/report/browser/page.test.mjs"));
    print!(
        "{}",
        directory.execute(&mut node).assert_exit_code(0).stdout
    );
}

#[test]
#[ignore = "needs .ci/report-tools in MCP_PROCTOR_SDKS"]
fn documented_workflows_pass_actionlint() {
    let directory = TestDirectory::new();
    // actionlint checks a step's inputs only if it can read the action.
    directory.write(".git/HEAD", "");
    directory.write("action.yml", include_str!("../../../action.yml"));
    let blocks = include_str!("../../../docs/ci.md").split("```");
    let workflows = blocks.filter_map(|block| block.strip_prefix("yaml\n# .github/workflows/"));
    for workflow in workflows {
        let (name, text) = workflow.split_once('\n').unwrap();
        let text = text.replace("OWNER/mcp-proctor@main", "./");
        directory.write(&format!(".github/workflows/{name}"), text);
    }
    let lint = || {
        directory.execute(&mut Command::new(get_installed_path(
            "report-tools/bin/actionlint",
        )))
    };
    lint().assert_exit_code(0);
    let workflow = ".github/workflows/mcp.yml";
    directory.write(
        workflow,
        directory.read(workflow).replace("args:", "arguments:"),
    );
    lint()
        .assert_exit_code(1)
        .assert_output_contains("arguments");
}
