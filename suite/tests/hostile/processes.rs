use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{run_server_script, send_signal, wait_with_resource_limits};
use crate::support::PROCTOR;
use crate::transport::wait_for_exit;

/// Builds a script that ignores SIGTERM and starts children, one outside its process group, and
/// appends each pid to `pid_file`.
fn build_sigterm_ignoring_script(pid_file: &Path) -> String {
    let detach_command = if cfg!(target_os = "linux") {
        "setsid"
    } else {
        ""
    };
    format!(
        "trap '' TERM; sleep 600 & child=$!; {detach_command} sleep 600 & echo $$ $child $! >> '{}'",
        pid_file.display()
    )
}

fn read_pids(pid_file: &Path) -> Vec<i32> {
    let text = std::fs::read_to_string(pid_file).unwrap_or_default();
    text.split_whitespace()
        .map(|pid| pid.parse().unwrap())
        .collect()
}

#[test]
fn no_process_outlives_run() {
    let pid_file = tempfile::NamedTempFile::new().unwrap();
    // Each launch of it costs both exit graces, so only the first is stubborn.
    let (path, stubborn) = (
        pid_file.path().display(),
        build_sigterm_ignoring_script(pid_file.path()),
    );
    let run_result = run_server_script(&format!(
        "[ -s '{path}' ] || {{ {stubborn}; }}; serve; wait"
    ));
    assert_eq!(run_result.run.code, 0, "{:#?}", run_result.run);
    let pids = read_pids(pid_file.path());
    assert!(pids.len() >= 3 && pids.into_iter().all(wait_for_exit));
}

#[test]
fn no_process_outlives_interrupt() {
    for interrupt in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP] {
        let pid_file = tempfile::NamedTempFile::new().unwrap();
        let server = format!("{}; wait", build_sigterm_ignoring_script(pid_file.path()));
        let mut command = Command::new(PROCTOR);
        command.args(["server", "--", "sh", "-c", &server]);
        let child = command.stderr(Stdio::null()).spawn().unwrap();
        let has_started = (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            read_pids(pid_file.path()).len() >= 3
        });
        send_signal(&child, interrupt);
        assert_eq!(wait_with_resource_limits(child), 2);
        assert!(has_started && read_pids(pid_file.path()).into_iter().all(wait_for_exit));
    }
}
