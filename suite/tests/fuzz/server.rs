//! Fuzzing of the reference server. `suite/benches/fuzz-faults` runs every fault with several
//! seeds.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use mcp_proctor::internal::judge::rules::server::{ANSWERS_REQUESTS, STAYS_UP};
use mcp_proctor::judge::Report;
use serde_json::{Value, json};

use super::{read_vector_steps, run_server_fuzzer};
use crate::support::{
    PROCTOR, build_reference_args, map_in_parallel, run_cli, run_cli_with_report,
};

const HANDSHAKE_ARGS: [&str; 4] = ["--seed", "1", "--revision", "2025-11-25"];

fn build_call_steps(tool: &str, arguments: &Value) -> Value {
    json!([{"request": {"method": "tools/call", "params": {"name": tool, "arguments": arguments}}}])
}

/// The arguments for a reference server that copies the stdin of each process to a file in
/// `directory`.
fn build_logging_server_args(directory: &Path, options: &str) -> Vec<String> {
    let script = format!(r#"tee "$0/sent-$$" | "$1" reference server {options}"#);
    [
        "--",
        "sh",
        "-c",
        &script,
        directory.to_str().unwrap(),
        PROCTOR,
    ]
    .map(str::to_owned)
    .into()
}

/// Reads the stdin log of each server process.
fn read_stdin_logs(directory: &Path) -> Vec<String> {
    let paths = directory
        .read_dir()
        .unwrap()
        .map(|file| file.unwrap().path());
    paths
        .filter(|path| path.extension().is_none())
        .map(|path| String::from_utf8_lossy(&std::fs::read(path).unwrap()).into_owned())
        .collect()
}

#[test]
fn reference_server_has_no_findings() {
    map_in_parallel(&["stdio", "http"], |transport| {
        let output_directory = tempfile::tempdir().unwrap();
        let options = [
            "--seed",
            "2",
            "--cases",
            "2200",
            "--allow-tool",
            "*",
            "--strict",
        ];
        let run_result = run_server_fuzzer(
            output_directory.path(),
            &options,
            &build_reference_args(transport, &[]),
        );
        assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
        assert!(run_result.report.messages > 2000);
        assert!(run_result.report.notes[0].contains("5/5 tools"));
        assert_eq!(output_directory.path().read_dir().unwrap().count(), 0);
    });
}

#[test]
fn crash_is_shrunk_to_vector_that_fails_only_on_faulty_server() {
    map_in_parallel(&["stdio", "http"], |transport| {
        let output_directory = tempfile::tempdir().unwrap();
        let faulty = build_reference_args(transport, &["--fault", "fuzz/astral-character"]);
        let fuzz_result = run_server_fuzzer(
            output_directory.path(),
            &[&HANDSHAKE_ARGS[..], &["--cases", "700"]].concat(),
            &faulty,
        );
        let findings: Vec<_> = fuzz_result.report.findings().collect();
        let [crash] = findings[..] else {
            panic!("{}", fuzz_result.run.stdout)
        };
        assert_eq!(
            (fuzz_result.run.code, crash.id.as_str()),
            (1, "jsonrpc/stays-up")
        );
        assert_eq!(crash.cause, "tools/call lookup_order (order_id)");
        assert_eq!(
            read_vector_steps(crash),
            build_call_steps("lookup_order", &json!({"order_id": "😀"}))
        );
        let vector = crash.vector.clone().unwrap();
        let rerun = crash.rerun.as_ref().unwrap();
        assert!(
            rerun.starts_with(&format!("mcp-proctor replay {vector} --"))
                && !rerun.contains("--seed")
        );
        for (target, code) in [(faulty, 1), (build_reference_args(transport, &[]), 0)] {
            let replayed =
                run_cli_with_report([vec!["replay".to_owned(), vector.clone()], target].concat());
            assert_eq!(replayed.run.code, code, "{}", replayed.run.stdout);
        }
    });
}

#[test]
fn exit_on_unmatched_response_is_not_attributed_to_next_message() {
    let output_directory = tempfile::tempdir().unwrap();
    let vector = output_directory.path().join("stray.json");
    let steps = json!([
        {"message": {"jsonrpc": "2.0", "id": 1, "result": {}}},
        {"raw": "not JSON"},
    ]);
    let file =
        json!({"format": 1, "vectors": [{"name": "stray", "connection": "bare", "steps": steps}]});
    std::fs::write(&vector, file.to_string()).unwrap();
    let script = r#"while IFS= read -r line; do
        case $line in *'"result":{}}') exit;; esac; printf '%s\n' "$line"
    done | "$0" reference server"#;
    let replay = [
        "replay",
        vector.to_str().unwrap(),
        "--revision",
        "2025-11-25",
    ];
    let fuzz_result =
        run_cli_with_report([&replay[..], &["--", "sh", "-c", script, PROCTOR]].concat());
    let findings: Vec<_> = fuzz_result.report.findings().collect();
    let [exit] = findings[..] else {
        panic!("{}", fuzz_result.run.stdout)
    };
    assert_eq!(exit.id, STAYS_UP.id);
    assert!(exit.message.contains("response"), "{}", exit.message);
}

#[test]
fn multiple_faults_are_all_found() {
    let output_directory = tempfile::tempdir().unwrap();
    let faults = [
        "fuzz/astral-character",
        "fuzz/empty-array",
        "fuzz/integer-overflow",
    ];
    let target = build_reference_args("stdio", &faults.map(|fault| ["--fault", fault]).concat());
    let run_result = run_server_fuzzer(
        output_directory.path(),
        &[&HANDSHAKE_ARGS[..], &["--cases", "4000"]].concat(),
        &target,
    );
    let causes: BTreeSet<_> = run_result
        .report
        .findings()
        .map(|finding| (finding.id.as_str(), finding.cause.as_str()))
        .collect();
    let expected = [
        ("jsonrpc/stays-up", "tools/call lookup_order (order_id)"),
        ("jsonrpc/stays-up", "tools/call quote_shipping (labels)"),
        ("tools/structured-content", "quote_shipping"),
    ];
    assert_eq!(causes, expected.into(), "{}", run_result.run.stdout);
}

#[test]
fn seed_is_deterministic_and_shards_partition_cases() {
    let stdin_logs = map_in_parallel(&["1/1", "1/1", "1/2", "2/2"], |&shard| {
        let directory = tempfile::tempdir().unwrap();
        let options = [&HANDSHAKE_ARGS[..], &["--cases", "600", "--shard", shard]].concat();
        let run_result = run_server_fuzzer(
            directory.path(),
            &options,
            &build_logging_server_args(directory.path(), ""),
        );
        assert_eq!(run_result.run.code, 0);
        (shard, read_stdin_logs(directory.path()).concat())
    });
    let (unsharded, sharded): (Vec<_>, Vec<_>) =
        stdin_logs.iter().partition(|(shard, _)| *shard == "1/1");
    // Request ids are numbered per connection.
    let id = regex::Regex::new(r#""(id|requestId)":\d{4}\b"#).unwrap();
    let lines = |log: &str| -> BTreeSet<String> {
        id.replace_all(log, "").lines().map(str::to_owned).collect()
    };
    assert_eq!(lines(&unsharded[0].1), lines(&unsharded[1].1));
    let (first, second) = (lines(&sharded[0].1), lines(&sharded[1].1));
    assert_eq!(&first | &second, lines(&unsharded[0].1));
    assert!(first.difference(&second).count() > 100 && second.difference(&first).count() > 100);
}

#[test]
fn tools_not_marked_read_only_are_never_called() {
    let directory = tempfile::tempdir().unwrap();
    let run_result = run_server_fuzzer(
        directory.path(),
        &["--seed", "3", "--cases", "1500"],
        &build_logging_server_args(directory.path(), ""),
    );
    let stdin_logs = read_stdin_logs(directory.path()).concat();
    assert!(
        stdin_logs.contains("lookup_order")
            && !stdin_logs.contains("create_ticket")
            && !stdin_logs.contains("cancel_order")
    );
    assert!(run_result.run.stdout.contains("--allow-tool"));
}

#[test]
fn unanswered_request_is_found_without_restarting_fuzzed_process() {
    let directory = tempfile::tempdir().unwrap();
    // Without `--jobs`, each handshake case and each triage would stop the fuzzed process.
    let options = ["--cases", "2000", "--timeout", "2s", "--jobs", "2"];
    let options = [&HANDSHAKE_ARGS[..], &options].concat();
    let target = build_logging_server_args(directory.path(), "--fault fuzz/encoded-uri");
    let run_result = run_server_fuzzer(directory.path(), &options, &target);
    let findings: Vec<_> = run_result.report.findings().collect();
    let [finding] = findings[..] else {
        panic!("{}", run_result.run.stdout)
    };
    assert_eq!(finding.id, ANSWERS_REQUESTS.id);
    assert_eq!(read_vector_steps(finding).as_array().unwrap().len(), 1);
    let mut fuzz_logs = read_stdin_logs(directory.path());
    // Reproduction processes receive only a few lines each.
    fuzz_logs.retain(|log| log.lines().count() > 100);
    assert_eq!(fuzz_logs.len(), 1);
    let (_, after_loss) = fuzz_logs[0].split_once("%25").unwrap();
    assert!(after_loss.lines().count() > 100);
}

#[test]
fn writable_tools_disable_concurrent_server_process() {
    for (allowed, process_count) in [("create_ticket", 1), ("lookup_order", 2)] {
        let directory = tempfile::tempdir().unwrap();
        let options = ["--duration", "4s", "--jobs", "2", "--allow-tool", allowed];
        let options = [&HANDSHAKE_ARGS[..], &options].concat();
        run_server_fuzzer(
            directory.path(),
            &options,
            &build_logging_server_args(directory.path(), ""),
        );
        // A process that only performs the handshake receives a few lines.
        let mut fuzz_logs = read_stdin_logs(directory.path());
        fuzz_logs.retain(|log| log.lines().count() > 15);
        assert_eq!(fuzz_logs.len(), process_count, "with {allowed}");
    }
}

#[test]
fn interrupt_preserves_concurrently_confirmed_findings() {
    let directory = tempfile::tempdir().unwrap();
    let (output_directory, json) = (
        directory.path().join("found"),
        directory.path().join("report.json"),
    );
    let faults = ["fuzz/astral-character", "fuzz/encoded-uri"];
    let faults = faults.map(|fault| ["--fault", fault]).concat();
    let mut child = Command::new(PROCTOR)
        .args(["fuzz", "server", "--duration", "120s", "--json"])
        .args([
            json.as_os_str(),
            "--out".as_ref(),
            output_directory.as_os_str(),
        ])
        .args(HANDSHAKE_ARGS)
        .args(["--timeout", "2s", "--jobs", "2"])
        .args(build_reference_args("stdio", &faults))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let saved_vector_count = || {
        let files = output_directory.read_dir().into_iter().flatten().flatten();
        let is_vector = |file: &DirEntry| file.path().extension() == Some("json".as_ref());
        files.filter(is_vector).count()
    };
    while saved_vector_count() < 2 && child.try_wait().unwrap().is_none() {
        std::thread::sleep(Duration::from_millis(50));
    }
    assert!(
        Command::new("kill")
            .args(["-INT", &child.id().to_string()])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let report: Report = serde_json::from_slice(&std::fs::read(json).unwrap()).unwrap();
    let finding_ids: BTreeSet<_> = report
        .findings()
        .map(|finding| finding.id.as_str())
        .collect();
    assert_eq!(finding_ids, [ANSWERS_REQUESTS.id, STAYS_UP.id].into());
    assert!(report.notes[0].contains("interrupted"));
}

#[test]
fn invalid_options_are_named_in_error() {
    for (options, expected_text) in [
        (&["--shard", "1/2"][..], "--seed"),
        (&["--cases", "5", "--duration", "1s"], "--duration"),
        (&["--out", "/dev/null/findings"], "/dev/null/findings"),
    ] {
        let run = run_cli([&["fuzz", "server", "--demo"], options].concat());
        assert_eq!(run.code, 2);
        assert!(run.stderr.contains(expected_text), "{}", run.stderr);
    }
}
