//! The task that owns a server process. It outlives its handles, so that a process which is
//! no longer used still gets time to exit cleanly.

use std::sync::LazyLock;

use tokio::sync::watch;

/// Each running task holds one receiver.
static RUNNING_TASKS: LazyLock<watch::Sender<()>> = LazyLock::new(|| watch::Sender::new(()));

/// A handle to the task. Clones refer to the same task.
#[derive(Clone, Debug)]
pub(crate) struct ProcessTask {
    /// The value is whether a stop was requested. The task holds the only receivers.
    stop: watch::Sender<bool>,
}

/// Tells the task when to stop its process.
#[derive(Clone, Debug)]
pub(crate) struct StopSignal(watch::Receiver<bool>);

/// Resolves once every task has ended, and with it every server process.
pub(crate) async fn wait_for_process_tasks() {
    RUNNING_TASKS.closed().await;
}

impl ProcessTask {
    /// Spawns `supervise`, which must end its process once the [`StopSignal`] resolves.
    pub(crate) fn spawn<F>(supervise: impl FnOnce(StopSignal) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (stop, receiver) = watch::channel(false);
        let registrations = (RUNNING_TASKS.subscribe(), receiver.clone());
        let supervising = supervise(StopSignal(receiver));
        tokio::spawn(async move {
            supervising.await;
            drop(registrations);
        });
        Self { stop }
    }

    pub(crate) fn request_stop(&self) {
        self.stop.send_replace(true);
    }

    pub(crate) fn is_stop_requested(&self) -> bool {
        *self.stop.borrow()
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.stop.is_closed()
    }

    /// Requests the stop, and waits until the process has ended.
    pub(crate) async fn stop(&self) {
        self.request_stop();
        self.stop.closed().await;
    }
}

impl StopSignal {
    /// Resolves once a stop was requested or every handle was dropped. Cancel-safe.
    pub(crate) async fn wait(&mut self) {
        self.0.wait_for(|is_requested| *is_requested).await.ok();
    }
}
