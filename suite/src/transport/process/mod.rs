//! Child processes that never outlive the run.

mod interrupt;
mod platform;
mod tail;
mod task;

use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Result, anyhow, ensure};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::{sleep, timeout};

pub(crate) use interrupt::{Supervisor, handle_interrupts, wait_for_interrupt};
pub(super) use platform::{BASIC_VARIABLES, enable_quick_ack};
pub(crate) use platform::{into_files, run_detached};
pub(crate) use tail::OutputTail;
pub(crate) use task::wait_for_process_tasks;
pub(super) use task::{ProcessTask, StopSignal};

use super::Launch;
use crate::transcript::EventKind;
use crate::util::text::escape_control_characters;

/// How long a server has to exit after its stdin closes, and again after SIGTERM. The clients of
/// the Python and TypeScript SDKs give it the same.
pub(crate) const EXIT_GRACE: Duration = Duration::from_secs(2);
const GROUP_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// How long the pipes of a process that has ended may take to close.
pub(crate) const DRAIN_GRACE: Duration = Duration::from_millis(250);

/// A process in a group of its own. Dropping it kills the whole group.
#[derive(Debug)]
pub(crate) struct Process {
    child: Child,
    group: platform::ProcessGroup,
}

#[derive(Debug)]
pub(crate) struct Pipes {
    pub stdin: ChildStdin,
    pub stdout: ChildStdout,
    pub stderr: ChildStderr,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Exit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
}

/// Builds the error for a command that failed before its first message. `reason` follows the
/// command in the message.
pub(crate) fn build_startup_error(launch: &Launch, reason: &str, stderr: &str) -> anyhow::Error {
    let mut message = format!("`{launch}` {reason}");
    let lines: Vec<_> = stderr.trim_end().lines().collect();
    for line in &lines[lines.len().saturating_sub(20)..] {
        message.push_str(&format!(
            "\n  | {}",
            escape_control_characters(&line.replace('\t', "    "))
        ));
    }
    if !launch.inherit_env {
        message.push_str(
            "\nIt was given a minimal environment, as hosts give: \
             pass variables with --env NAME[=VALUE], or all with --inherit-env.",
        );
    }
    anyhow!(message)
}

impl Process {
    pub(crate) fn spawn(launch: &Launch) -> Result<(Self, Pipes)> {
        let mut child = build_command(launch)?
            .spawn()
            .map_err(|error| match error.kind() {
                ErrorKind::NotFound => anyhow!("command not found: {}", launch.program),
                _ => anyhow!("cannot start {}: {error}", launch.program),
            })?;
        let group = platform::ProcessGroup::from_leader(&child);
        let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (Some(stdin), Some(stdout), Some(stderr)) = pipes else {
            return Err(anyhow!("cannot open pipes to {}", launch.program));
        };
        let pipes = Pipes {
            stdin,
            stdout,
            stderr,
        };
        Ok((Self { child, group }, pipes))
    }

    /// `None` once it has been waited for.
    pub(crate) fn id(&self) -> Option<u32> {
        self.child.id()
    }

    /// Waits for the process to exit, and kills the remaining members of its group. Cancel-safe.
    pub(crate) async fn wait(&mut self) -> Exit {
        let status = self.child.wait().await.ok();
        self.group.kill();
        Exit {
            code: status.and_then(|status| status.code()),
            signal: status.and_then(platform::exit_signal),
        }
    }

    /// Gives the process `grace` to end by itself, then sends its group SIGTERM, then SIGKILL.
    pub(crate) async fn stop(mut self, grace: Duration) {
        if timeout(grace, self.wait()).await.is_ok() {
            return;
        }
        self.group.terminate();
        // A launcher such as `sh -c` ends at once, while the server behind it is still saving.
        let group_exit = async {
            self.child.wait().await.ok();
            while self.group.has_members() {
                sleep(GROUP_POLL_INTERVAL).await;
            }
        };
        timeout(EXIT_GRACE, group_exit).await.ok();
        self.group.kill();
        timeout(EXIT_GRACE, self.wait()).await.ok();
    }
}

impl From<Exit> for EventKind {
    fn from(Exit { code, signal }: Exit) -> Self {
        Self::Exit { code, signal }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.signal) {
            (Some(code), _) => write!(f, "exited with code {code}"),
            (_, Some(signal)) => write!(f, "was killed by signal {signal}"),
            _ => f.write_str("exited"),
        }
    }
}

fn build_command(launch: &Launch) -> Result<Command> {
    let mut command = Command::new(&launch.program);
    if !launch.inherit_env {
        let basic_variables = BASIC_VARIABLES.iter();
        command
            .env_clear()
            .envs(basic_variables.filter_map(|name| Some((name, env::var_os(name)?))));
    }
    if let Some(directory) = &launch.cwd {
        ensure!(
            directory.is_dir(),
            "{} is not a directory",
            directory.display()
        );
        command.current_dir(directory);
    }
    command
        .args(&launch.args)
        .envs(launch.env.iter().cloned())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    platform::set_new_process_group(&mut command);
    Ok(command)
}
