//! End-to-end runs against the reference server: shards, reruns and the project file.

use mcp_proctor::judge::Report;

use super::TestDirectory;
use crate::support::PROCTOR;

pub const FAULTY_SERVER_COMMAND: &str = "SELF reference server --fault jsonrpc/unknown-method";

fn read_report(directory: &TestDirectory, name: &str) -> Report {
    serde_json::from_str(&directory.read(name)).unwrap()
}

#[test]
fn four_merged_shards_equal_unsharded_run() {
    let directory = TestDirectory::new();
    directory
        .run(&format!(
            "server --json whole.json -- {FAULTY_SERVER_COMMAND}"
        ))
        .assert_exit_code(1);
    for index in 1..=4 {
        directory.run(&format!(
            "server --shard {index}/4 --json {index}.json -- {FAULTY_SERVER_COMMAND}"
        ));
    }
    directory
        .run("merge 1.json 2.json 3.json 4.json --json merged.json")
        .assert_exit_code(1);

    // A different exchange may have passed or failed the same rule, so evidence is not compared.
    let [unsharded, merged] = ["whole.json", "merged.json"].map(|name| {
        let mut report = read_report(&directory, name);
        report
            .results
            .iter_mut()
            .for_each(|result| result.evidence.clear());
        report
    });
    for (unsharded_result, merged_result) in unsharded.results.iter().zip(&merged.results) {
        assert_eq!(unsharded_result, merged_result);
    }
    assert_eq!(unsharded.results.len(), merged.results.len());
    assert_eq!(
        (unsharded.target, unsharded.notes),
        (merged.target, merged.notes)
    );
    assert!(read_report(&directory, "1.json").messages < unsharded.messages);
}

#[test]
fn rerun_command_reproduces_finding_and_contains_no_secret() {
    let directory = TestDirectory::new();
    let options = "--only jsonrpc --json=run.json --env 'API_KEY=hunter2 is secret' --env DEBUG=1";
    let run_output = directory
        .run(&format!(
            "server {options} --allow-tool 'get *' -- {FAULTY_SERVER_COMMAND}"
        ))
        .assert_exit_code(1);
    let report = read_report(&directory, "run.json");
    assert!(
        !run_output.stdout.contains("hunter2") && !directory.read("run.json").contains("hunter2")
    );

    let finding = report.findings().next().unwrap();
    let rerun = finding.rerun.as_deref().unwrap();
    assert!(
        rerun.contains("\"${API_KEY:?}\"") && rerun.contains("DEBUG=1"),
        "{rerun}"
    );
    assert!(!rerun.contains("--json"), "{rerun}");
    let rerun_output = directory.run_shell(&format!("API_KEY=another-secret; {rerun}"));
    let heading = format!("FAIL  {}  {} over stdio", finding.id, finding.revision);
    rerun_output
        .assert_exit_code(1)
        .assert_output_contains(&heading)
        .assert_output_contains("Failed: 1 failure (");
}

#[test]
fn project_runs_each_target_with_its_options_in_project_directory() {
    let directory = TestDirectory::new();
    let command = format!("['{PROCTOR}', 'reference', 'server'");
    let project = format!(
        "\u{feff}format = 1\r\n[options]\nonly = ['tools']\njson = '{{name}}.json'\n\
         [targets.good]\ncommand = {command}]\n\
         [targets.bad]\ncommand = {command}, '--fault', 'jsonrpc/unknown-method']\nonly = 'jsonrpc'"
    );
    directory.write("app/mcp-proctor.toml", project);
    directory
        .run("run --file app/mcp-proctor.toml")
        .assert_exit_code(1)
        .assert_output_contains("== good")
        .assert_output_contains("== bad");
    assert_eq!(directory.read_json("app/good.json")["verdict"], "passed");
    assert_eq!(directory.read_json("app/bad.json")["verdict"], "failed");

    directory
        .run("run --file app/mcp-proctor.toml good")
        .assert_exit_code(0);
    directory
        .run("run --file app/mcp-proctor.toml good -- --only jsonrpc")
        .assert_exit_code(0);
    assert!(!directory.read("app/good.json").contains("\"tools/list-"));
    directory
        .run("run --file app/mcp-proctor.toml other")
        .assert_exit_code(2)
        .assert_output_contains("only bad, good");
}
