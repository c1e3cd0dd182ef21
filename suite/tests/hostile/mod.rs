//! Targets that try to break the harness. Each is tested with the real binary under memory and time
//! limits.

mod http;
mod processes;
mod stdio;

use std::fs::{self, File};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use mcp_proctor::judge::Report;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::{PROCTOR, Run, RunWithReport};

const MAX_RESIDENT_KIB: u64 = 512 << 10;
/// Long enough for an unoptimised build on a loaded machine, so that only a hang exceeds it.
const MAX_RUN_DURATION: Duration = Duration::from_secs(180);

/// Tests a server. The report is empty if none was written.
pub fn run_with_resource_limits(args: &[&str]) -> RunWithReport {
    let directory = tempfile::tempdir().unwrap();
    let [stdout, stderr, report] = ["out", "err", "json"].map(|name| directory.path().join(name));
    let child = Command::new(PROCTOR)
        .args([
            "server",
            "--timeout",
            "3s",
            "--revision",
            "2025-11-25",
            "--json",
        ])
        .arg(&report)
        .args(args)
        .stdout(File::create(&stdout).unwrap())
        .stderr(File::create(&stderr).unwrap())
        .spawn();
    let run = Run {
        code: wait_with_resource_limits(child.unwrap()),
        stdout: fs::read_to_string(stdout).unwrap(),
        stderr: fs::read_to_string(stderr).unwrap(),
    };
    assert!(
        run.code <= 2 && !run.stderr.contains("panicked"),
        "{run:#?}"
    );
    let report = fs::read(report).map(|text| serde_json::from_slice(&text).unwrap());
    let report = report.unwrap_or_else(|_| Report::new("", Vec::new()));
    RunWithReport { run, report }
}

fn wait_with_resource_limits(mut child: Child) -> i32 {
    let started_at = Instant::now();
    loop {
        if let Some(status) = child.try_wait().unwrap() {
            return status.code().expect("ended by a signal");
        }
        let (resident_kib, elapsed) = (read_resident_kib(&child), started_at.elapsed());
        if resident_kib > Some(MAX_RESIDENT_KIB) || elapsed > MAX_RUN_DURATION {
            send_signal(&child, Signal::SIGTERM);
            child.wait().unwrap();
            panic!("stopped at {resident_kib:?} KiB after {elapsed:?}");
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn send_signal(child: &Child, signal: Signal) {
    kill(Pid::from_raw(child.id().cast_signed()), signal).unwrap();
}

/// `None` where there is no `/proc`.
fn read_resident_kib(child: &Child) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).ok()?;
    let line = status.lines().find(|line| line.starts_with("VmRSS:"))?;
    line.split_whitespace().nth(1)?.parse().ok()
}

/// Runs a shell script as the server. In it, `serve` is the reference server.
fn run_server_script(text: &str) -> RunWithReport {
    let text = format!("serve() {{ \"$0\" reference server; }}; {text}");
    run_with_resource_limits(&["--", "sh", "-c", &text, PROCTOR])
}
