//! Runs the real binary, as a user would.

mod directory;
pub mod reference;
pub mod sdk;
pub mod traffic;

use std::collections::BTreeSet;
use std::process::Command;

use mcp_proctor::internal::judge::Check;
use mcp_proctor::judge::{Report, Status};

pub use self::directory::TestDirectory;

pub const PROCTOR: &str = env!("CARGO_BIN_EXE_mcp-proctor");

#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A run, with the JSON report that it wrote.
#[derive(Debug)]
pub struct RunWithReport {
    pub run: Run,
    pub report: Report,
}

pub fn run_cli<S: AsRef<std::ffi::OsStr>>(args: impl IntoIterator<Item = S>) -> Run {
    let output = Command::new(PROCTOR).args(args).output().unwrap();
    Run {
        code: output.status.code().expect("ended by a signal"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Runs a command that writes a report, and parses that report. `--json` is inserted before any
/// `--`.
pub fn run_cli_with_report<S: AsRef<str>>(args: impl IntoIterator<Item = S>) -> RunWithReport {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("report.json");
    let mut args: Vec<String> = args.into_iter().map(|arg| arg.as_ref().into()).collect();
    let separator_index = args
        .iter()
        .position(|arg| arg == "--")
        .unwrap_or(args.len());
    args.splice(
        separator_index..separator_index,
        ["--json".into(), path.display().to_string()],
    );
    let run = run_cli(&args);
    let text = std::fs::read_to_string(path)
        .unwrap_or_else(|_| panic!("no report from {args:?}: {run:#?}"));
    RunWithReport {
        run,
        report: serde_json::from_str(&text).unwrap(),
    }
}

/// The arguments that select the reference server as the target. `transport` is `stdio`, `http` or
/// `sse`.
pub fn build_reference_args(transport: &str, options: &[&str]) -> Vec<String> {
    let mut args = vec![
        "--".to_owned(),
        PROCTOR.into(),
        "reference".into(),
        "server".into(),
    ];
    if transport != "stdio" {
        let address = format!("127.0.0.1:{}", find_free_port());
        let path = if transport == "sse" { "sse" } else { "mcp" };
        args.splice(..0, ["--url".into(), format!("http://{address}/{path}")]);
        args.extend(["--listen".into(), address]);
    }
    args.extend(options.iter().map(|&option| option.into()));
    args
}

/// Returns a port below the ephemeral range, so that no other socket is assigned it before it is
/// bound.
pub fn find_free_port() -> u16 {
    static NEXT_OFFSET: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        let offset = NEXT_OFFSET.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        10_000
            + u16::try_from((std::process::id().wrapping_mul(997).wrapping_add(offset)) % 20_000)
                .unwrap()
    });
    let mut free_ports = candidates
        .take(1000)
        .filter(|&port| std::net::TcpListener::bind(("127.0.0.1", port)).is_ok());
    free_ports.next().expect("no free port")
}

/// Maps `items` on 8 threads, for operations that mostly wait. The order of the results is
/// unspecified.
pub fn map_in_parallel<T: Sync, R: Send>(
    items: &[T],
    operation: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let queue = std::sync::Mutex::new(items.iter());
    let next = || queue.lock().unwrap().next();
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..8)
            .map(|_| scope.spawn(|| std::iter::from_fn(next).map(&operation).collect::<Vec<_>>()))
            .collect();
        workers
            .into_iter()
            .flat_map(|worker| worker.join().unwrap())
            .collect()
    })
}

/// Asserts that every run exited with 0 and that each check passed in at least one run.
#[track_caller]
pub fn assert_all_pass<'a>(checks: impl Iterator<Item = &'a Check>, runs: &[RunWithReport]) {
    for run_result in runs {
        assert_eq!(run_result.run.code, 0, "{}", run_result.run.stdout);
    }
    let passed = runs
        .iter()
        .flat_map(|run_result| run_result.ids_with_status(Status::Pass));
    assert_covers(passed, checks, "these checks never passed");
}

/// Asserts that every check has a fault named after it.
#[track_caller]
pub fn assert_all_have_faults<'a>(
    checks: impl Iterator<Item = &'a Check>,
    faulted_ids: impl Iterator<Item = &'a str>,
) {
    assert_covers(faulted_ids, checks, "these checks have no fault");
}

#[track_caller]
fn assert_covers<'a, 'b>(
    ids: impl Iterator<Item = &'a str>,
    checks: impl Iterator<Item = &'b Check>,
    failure_message: &str,
) {
    let ids: BTreeSet<_> = ids.collect();
    let missing = checks.map(|check| check.id).filter(|id| !ids.contains(id));
    assert_eq!(missing.collect::<Vec<_>>(), [""; 0], "{failure_message}");
}

impl RunWithReport {
    /// The ids of the results whose status is `status`.
    pub fn ids_with_status(&self, status: Status) -> BTreeSet<&str> {
        let results = self
            .report
            .results
            .iter()
            .filter(|result| result.status == status);
        results.map(|result| result.id.as_str()).collect()
    }

    /// The ids of the failures, warnings and errors.
    pub fn finding_ids(&self) -> BTreeSet<&str> {
        [Status::Fail, Status::Warn, Status::Error]
            .into_iter()
            .flat_map(|status| self.ids_with_status(status))
            .collect()
    }
}
