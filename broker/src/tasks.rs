//! Ties background tasks to the life of a server.

use tokio_util::sync::{CancellationToken, DropGuard};

/// Spawns tasks that are cancelled together.
#[derive(Clone)]
pub struct Tasks(CancellationToken);

impl Tasks {
    /// Dropping the guard cancels every task, including those that are spawned later.
    pub fn new() -> (Self, DropGuard) {
        let token = CancellationToken::new();
        (Self(token.clone()), token.drop_guard())
    }

    pub fn spawn(&self, task: impl Future<Output: Send + 'static> + Send + 'static) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

impl<F: Future<Output: Send + 'static> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        self.spawn(task);
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::sync::oneshot;

    use super::*;

    #[tokio::test]
    async fn dropping_the_guard_ends_a_task_that_would_never_end() {
        let ((tasks, guard), (alive, ended)) = (Tasks::new(), oneshot::channel::<()>());
        tasks.spawn(async move {
            let _alive = alive;
            pending::<()>().await;
        });
        drop(guard);
        assert!(ended.await.is_err());
    }
}
