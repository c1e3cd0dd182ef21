//! Platform-specific code: process groups, signals, orphans and sockets.

#[cfg(not(unix))]
compile_error!("the harness needs Unix process groups; on Windows, use WSL");

use std::fs::File;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use super::Pipes;
use crate::util::sync::lock;

/// The environment variables that a launched process inherits by default.
pub(crate) const BASIC_VARIABLES: [&str; 9] = [
    "HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER",
];

const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

static LIVE_GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
/// Groups whose members may still have to be reaped.
static DEAD_GROUPS: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
/// Children that we did not start, such as the `tee` of a shell's `> >(tee log)`.
static INHERITED_CHILDREN: OnceLock<Vec<Pid>> = OnceLock::new();

#[derive(Debug)]
pub(super) struct ProcessGroup {
    leader: Option<Pid>,
    is_killed: bool,
}

#[derive(Debug)]
pub(super) struct Signals(Vec<unix::Signal>);

pub(super) fn set_new_process_group(command: &mut Command) {
    command.process_group(0);
}

pub(super) fn exit_signal(status: ExitStatus) -> Option<i32> {
    status.signal()
}

/// Converts stdin, stdout and stderr to files, for blocking I/O.
pub(crate) fn into_files(pipes: Pipes) -> io::Result<[File; 3]> {
    let descriptors = [
        pipes.stdin.into_owned_fd()?,
        pipes.stdout.into_owned_fd()?,
        pipes.stderr.into_owned_fd()?,
    ];
    Ok(descriptors.map(File::from))
}

/// Makes this process a subreaper, so that orphaned descendants outside their process group can be
/// found.
pub(super) fn adopt_orphans() {
    INHERITED_CHILDREN.get_or_init(list_children);
    set_subreaper(true);
}

/// Runs `start` with the subreaper disabled, for a daemon that must outlive the run, such as a
/// browser.
pub(crate) fn run_detached<T>(start: impl FnOnce() -> T) -> T {
    set_subreaper(false);
    let started = start();
    set_subreaper(INHERITED_CHILDREN.get().is_some());
    started
}

pub(super) fn kill_all() {
    for group in lock(&LIVE_GROUPS).drain(..) {
        killpg(group, Signal::SIGKILL).ok();
    }
    let Some(inherited) = INHERITED_CHILDREN.get() else {
        return;
    };
    // Killing a child reparents its children to this process, so repeat until none remain.
    let start_time = Instant::now();
    while start_time.elapsed() < CLEANUP_TIMEOUT {
        let mut remaining = list_children();
        remaining.retain(|child| !inherited.contains(child));
        if remaining.is_empty() {
            return;
        }
        for child in remaining {
            kill(child, Signal::SIGKILL).ok();
            waitpid(child, Some(WaitPidFlag::WNOHANG)).ok();
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}

impl ProcessGroup {
    pub(super) fn from_leader(child: &Child) -> Self {
        let leader = child.id().map(|id| Pid::from_raw(id.cast_signed()));
        lock(&LIVE_GROUPS).extend(leader);
        lock(&DEAD_GROUPS).retain(|&group| Some(group) != leader && reap(group));
        Self {
            leader,
            is_killed: false,
        }
    }

    pub(super) fn terminate(&self) {
        self.signal(Signal::SIGTERM);
    }

    /// Whether a process of the group is still running. Call it only after the leader was reaped.
    pub(super) fn has_members(&self) -> bool {
        self.leader.is_some_and(|leader| {
            reap(leader);
            killpg(leader, None).is_ok()
        })
    }

    pub(super) fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        // The group id may now be reused by an unrelated process.
        self.is_killed = true;
        lock(&LIVE_GROUPS).retain(|&group| Some(group) != self.leader);
    }

    fn signal(&self, signal: Signal) {
        if let Some(leader) = self.leader.filter(|_| !self.is_killed) {
            killpg(leader, signal).ok();
        }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.kill();
        lock(&DEAD_GROUPS).extend(self.leader);
    }
}

impl Signals {
    pub(super) fn listen() -> io::Result<Self> {
        // With a SIGXFSZ handler installed, exceeding the file size limit returns an error instead
        // of killing the process.
        drop(unix::signal(SignalKind::from_raw(Signal::SIGXFSZ as i32))?);
        let hangup = (!is_hangup_ignored()?).then(SignalKind::hangup);
        let kinds = [
            SignalKind::interrupt(),
            SignalKind::terminate(),
            SignalKind::quit(),
        ];
        let streams = kinds.into_iter().chain(hangup).map(unix::signal);
        streams.collect::<io::Result<_>>().map(Self)
    }

    pub(super) async fn next(&mut self) {
        let receivers = self.0.iter_mut().map(|stream| Box::pin(stream.recv()));
        futures_util::future::select_all(receivers).await;
    }
}

/// Whether our parent, such as `nohup`, has set SIGHUP to be ignored. Leaves it ignored.
fn is_hangup_ignored() -> io::Result<bool> {
    // SAFETY: `SigIgn` installs no handler, and the previous one is only compared, never called.
    let previous = unsafe { signal(Signal::SIGHUP, SigHandler::SigIgn) }?;
    Ok(matches!(previous, SigHandler::SigIgn))
}

/// Reaps the exited members of `group`, and returns whether any is still running.
fn reap(group: Pid) -> bool {
    loop {
        match waitpid(Pid::from_raw(-group.as_raw()), Some(WaitPidFlag::WNOHANG)) {
            Ok(WaitStatus::StillAlive) => return true,
            Ok(_) => {}
            Err(_) => return false,
        }
    }
}

#[cfg(target_os = "linux")]
fn list_children() -> Vec<Pid> {
    use nix::sys::wait::{Id, waitid};

    let peek = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    if waitid(Id::All, peek).is_err() {
        return Vec::new();
    }
    let own_pid = std::process::id().to_string();
    let as_child = |entry: io::Result<std::fs::DirEntry>| {
        let id = entry.ok()?.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(format!("/proc/{id}/stat")).ok()?;
        // The name in parentheses is followed by the state and then the parent.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit_once(')')?.1.split_whitespace().nth(1)?;
        (parent == own_pid).then(|| Pid::from_raw(id))
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten();
    entries.filter_map(as_child).collect()
}

#[cfg(not(target_os = "linux"))]
fn list_children() -> Vec<Pid> {
    Vec::new()
}

#[cfg(target_os = "linux")]
fn set_subreaper(is_enabled: bool) {
    nix::sys::prctl::set_child_subreaper(is_enabled).ok();
}

#[cfg(not(target_os = "linux"))]
fn set_subreaper(_: bool) {}

#[cfg(target_os = "linux")]
pub(crate) fn enable_quick_ack(stream: &TcpStream) {
    stream.set_quickack(true).ok();
}

#[cfg(not(target_os = "linux"))]
pub fn enable_quick_ack(_: &TcpStream) {}
