//! The background tasks of one sandbox.

use parking_lot::Mutex;
use tokio::task::JoinSet;

/// Each task holds on to its sandbox, so they must be ended by [`Self::abort_all`].
pub struct Tasks(Mutex<Option<Sets>>);

#[derive(Default)]
struct Sets {
    lifetime: JoinSet<()>,
    network: JoinSet<()>,
    link: JoinSet<()>,
}

impl Tasks {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Some(Sets::default())))
    }

    /// Runs a task for as long as the sandbox exists.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(sets) = &mut *self.0.lock() {
            sets.lifetime.spawn(task);
        }
    }

    /// Replaces the tasks that serve its network namespace. A container gets a new one at each start.
    pub fn set_network(&self, tasks: JoinSet<()>) {
        if let Some(sets) = &mut *self.0.lock() {
            sets.network = tasks;
        }
    }

    /// Replaces the task that talks to its init under gVisor.
    pub fn set_link(&self, task: impl Future<Output = ()> + Send + 'static) {
        if let Some(sets) = &mut *self.0.lock() {
            sets.link = JoinSet::from_iter([task]);
        }
    }

    pub fn has_network(&self) -> bool {
        self.0.lock().as_ref().is_some_and(|sets| !sets.network.is_empty())
    }

    /// Ends the tasks, and any that are added later.
    pub fn abort_all(&self) {
        self.0.lock().take();
    }
}
