//! Handling of SIGINT and other termination signals, and cleanup at exit.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use super::EXIT_GRACE;
use super::platform::{self, Signals};

/// How long a command has after a signal before we end it from outside. It covers both graces
/// of a server's shutdown.
const UNWIND_GRACE: Duration = EXIT_GRACE
    .saturating_mul(2)
    .saturating_add(Duration::from_millis(500));

static SIGNAL_COUNT: LazyLock<watch::Sender<u32>> = LazyLock::new(|| watch::Sender::new(0));
static HANDLED: AtomicBool = AtomicBool::new(false);

/// Listens for signals and, when dropped, kills every remaining child process.
///
/// It takes over signal handling and orphan adoption for the whole program, so only `main` should
/// create one.
#[derive(Debug)]
pub(crate) struct Supervisor(());

/// Resolves once SIGINT, SIGTERM, SIGQUIT or SIGHUP has arrived, also if that was before the call.
pub(crate) async fn wait_for_interrupt() {
    wait_for_signals(1).await;
}

/// Declares that the command awaits [`wait_for_interrupt`] and shuts down by itself. A second
/// signal still ends it.
pub(crate) fn handle_interrupts() {
    HANDLED.store(true, Ordering::Relaxed);
}

impl Supervisor {
    /// `exit_code` is used if the process has to be forced to exit.
    pub(crate) fn start(exit_code: u8) -> std::io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let mut signals = runtime.block_on(async { Signals::listen() })?;
        platform::adopt_orphans();
        std::thread::spawn(move || {
            runtime.spawn(async move {
                loop {
                    signals.next().await;
                    SIGNAL_COUNT.send_modify(|count| *count += 1);
                }
            });
            runtime.block_on(async {
                Self::wait_for_unhandled_signal().await;
                let seen_count = *SIGNAL_COUNT.borrow();
                timeout(UNWIND_GRACE, wait_for_signals(seen_count + 1))
                    .await
                    .ok();
            });
            platform::kill_all();
            std::process::exit(exit_code.into());
        });
        Ok(Self(()))
    }

    /// Resolves on a signal that the command does not handle.
    pub(crate) async fn wait_for_unhandled_signal() {
        wait_for_interrupt().await;
        if HANDLED.load(Ordering::Relaxed) {
            wait_for_signals(2).await;
        }
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        platform::kill_all();
    }
}

async fn wait_for_signals(signal_count: u32) {
    let mut receiver = SIGNAL_COUNT.subscribe();
    receiver.wait_for(|&count| count >= signal_count).await.ok();
}
