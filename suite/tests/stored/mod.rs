//! Files written by earlier releases, which must remain readable in any encoding and line-ending
//! style.
//!
//! A release directory is never modified. A release that changes a format adds a new one.

mod scoring;
mod upgrade;

use std::fs;
use std::path::Path;

use crate::support::{TestDirectory, map_in_parallel};

const STORED_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/suite/tests/stored");

/// Each file, a command that reads it, the exit code, and output text that shows that it was read
/// completely.
const READ_CASES: [(&str, &str, i32, &str); 8] = [
    (
        "vector.json",
        "replay vector.json --only vector -- sh server.sh",
        0,
        "1 passed",
    ),
    (
        "recording.json",
        "replay recording.json --only vector -- sh server.sh",
        0,
        "1 passed",
    ),
    (
        "transcript.jsonl",
        "judge transcript.jsonl",
        1,
        "an unknown method got error -32602",
    ),
    (
        "snapshots/2025-11-25__calls.snap",
        "snapshot --dir snapshots -- sh server.sh",
        0,
        "nothing differs",
    ),
    ("report.json", "merge report.json", 0, "(café 1)"),
    (
        "baseline.json",
        "judge transcript.jsonl --only jsonrpc --baseline baseline.json",
        0,
        "1 excused finding",
    ),
    (
        "certificate.json",
        "verify certificate.json --key vendor.pub",
        0,
        "tiny 1: certified",
    ),
    ("mcp-proctor.toml", "run café", 0, "profile 0."),
];

/// The same for the kinds of file that are stored since 0.2.0.
const LATER_USES: [(&str, &str, i32, &str); 2] = [
    (
        "client-certificate.json",
        "verify client-certificate.json --key vendor.pub",
        0,
        "certified",
    ),
    (
        "oauth-transcript.jsonl",
        "judge oauth-transcript.jsonl --only auth/refresh-rotation,auth/valid-token",
        0,
        "2 passed",
    ),
];

type Encoder = fn(&str) -> Vec<u8>;

const UNCHANGED_ENCODING: Encoder = |text| text.into();

/// Copies the files that 0.1.0 wrote, encoded with `encode`, and their server script to a new
/// directory.
fn copy_first_release(encode: Encoder) -> TestDirectory {
    copy_release("0.1.0", encode)
}

/// A copy of the files that `version` wrote, each encoded by `encode`, and of their server.
fn copy_release(version: &str, encode: Encoder) -> TestDirectory {
    let (directory, release) = (
        TestDirectory::new(),
        Path::new(STORED_DIRECTORY).join(version),
    );
    let entries = ["", "snapshots"].map(|name| fs::read_dir(release.join(name)).unwrap());
    for path in entries
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_file() {
            let name = path.strip_prefix(&release).unwrap().to_str().unwrap();
            directory.write(name, encode(&fs::read_to_string(&path).unwrap()));
        }
    }
    directory.write("server.sh", include_str!("server.sh"));
    directory
}

#[test]
fn each_file_is_read_in_every_encoding() {
    let encoders: [Encoder; 4] = [
        UNCHANGED_ENCODING,
        |text| format!("\n{}", text.replace('\n', "\n\n")).into(),
        // As Notepad saves it, and as PowerShell does.
        |text| format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")).into(),
        |text| {
            let text = format!("\u{feff}{}", text.replace('\n', "\r\n"));
            text.encode_utf16().flat_map(u16::to_le_bytes).collect()
        },
    ];
    map_in_parallel(&encoders, |&encode| {
        for (version, later_uses) in [("0.1.0", &[][..]), ("0.2.0", &LATER_USES)] {
            let directory = copy_release(version, encode);
            for (_, command, code, expected_text) in READ_CASES.iter().chain(later_uses) {
                directory
                    .run(command)
                    .assert_exit_code(*code)
                    .assert_output_contains(expected_text);
            }
        }
    });
}

#[test]
fn newer_format_is_rejected_with_file_name() {
    let format = regex::Regex::new(r#"(format"? ?[:=] ?)1"#).unwrap();
    for (file, command, ..) in READ_CASES {
        let directory = copy_first_release(UNCHANGED_ENCODING);
        directory.write(file, &*format.replace(&directory.read(file), "${1}2"));
        directory
            .run(command)
            .assert_exit_code(2)
            .assert_output_contains(file)
            .assert_output_contains("format 2");
    }
}

#[test]
fn output_never_overwrites_input() {
    let directory = copy_first_release(UNCHANGED_ENCODING);
    directory.write("mcp.json", r#"{"servers": {"a": {"command": "true"}}}"#);
    for (file, command) in [
        ("report.json", "merge report.json --html"),
        ("transcript.jsonl", "judge transcript.jsonl --summary"),
        ("vector.json", "replay vector.json --demo --transcript"),
        ("vector.json", "diff --demo --calls-from vector.json --json"),
        (
            "baseline.json",
            "server --demo --baseline baseline.json --transcript",
        ),
        ("mcp.json", "server --config mcp.json --json"),
        ("mcp.json", "record --config mcp.json --force -o"),
        ("mcp.json", "certify server --config mcp.json -o"),
    ] {
        let before = directory.read(file);
        directory
            .run(&format!("{command} {file}"))
            .assert_exit_code(2)
            .assert_output_contains("two options name");
        assert_eq!(directory.read(file), before);
    }
}

#[test]
fn file_size_limit_leaves_existing_file_unchanged() {
    let directory = copy_first_release(UNCHANGED_ENCODING);
    let listing = || directory.run_shell("cksum *.json; ls -A").stdout;
    let before = listing();
    // With a limit of 0 blocks, the write error is detected before the run.
    for (blocks, prints_verdict) in [(0, false), (1, true)] {
        let script =
            format!("ulimit -f {blocks}; mcp-proctor judge transcript.jsonl --json report.json");
        let ran = directory
            .run_shell(&script)
            .assert_exit_code(2)
            .assert_output_contains("cannot write report.json");
        assert_eq!(ran.stdout.contains("Failed"), prints_verdict);
        assert_eq!(listing(), before);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn full_disk_exits_with_2_and_other_reports_are_written() {
    let directory = copy_first_release(UNCHANGED_ENCODING);
    for redirection in [
        "--json /dev/full",
        "--summary /dev/full",
        ">/dev/full",
        ">/dev/full 2>&1",
    ] {
        let script =
            format!("rm -f out.md; mcp-proctor merge report.json --markdown out.md {redirection}");
        directory.run_shell(&script).assert_exit_code(2);
        assert!(directory.read("out.md").contains("Passed"));
    }
}
