//! The task that waits for a sandbox's end and then removes it, whether or not anyone is waiting.

use std::sync::Arc;

use agentbox_api::{SandboxId, SandboxName};
use tokio::sync::watch;

use super::{
    freezer::Freezer,
    time_limit::{self, Exit},
};
use crate::{
    backend::Running,
    control::Control,
    daemon::Daemon,
    error::{Error, Result},
    lease::Lease,
    redaction::Guard,
    spec::TimeLimit,
    workspace::Workspace,
};

pub struct Supervisor {
    pub id: SandboxId,
    pub name: SandboxName,
    pub control: watch::Receiver<Arc<Control>>,
    pub freezer: Freezer,
    exit: watch::Receiver<Option<Result<Exit>>>,
    removal: watch::Receiver<Option<Result<()>>>,
    /// The task ends the sandbox when this is sent or dropped.
    stop: watch::Sender<()>,
}

impl Supervisor {
    pub fn spawn(
        mut running: impl Running,
        lease: Lease,
        limit: Option<TimeLimit>,
        guard: Guard,
        workspace: Workspace,
    ) -> Self {
        let (id, name, control) = (lease.id.clone(), lease.name.clone(), running.control());
        let (report, exit) = watch::channel(None);
        let freezer =
            Freezer { id: id.clone(), daemons: lease.daemons(), barrier: guard.barrier() };
        let main = control.clone();
        let ((report_removal, removal), (stop, mut stopped)) =
            (watch::channel(None), watch::channel(()));
        tokio::spawn(async move {
            let exit = tokio::select! {
                exit = time_limit::enforce(limit, running.wait(&lease), &lease, main.clone()) => Some(exit),
                failure = guard.failure() => {
                    // The init ends with its main command, even if the daemon is down.
                    let control = main.borrow().clone();
                    let _ = control.signal(libc::SIGKILL).await;
                    Some(Err(failure))
                }
                never = workspace.follow() => match never {},
                _ = stopped.changed() => None,
            };
            // The guard stays until a sandbox that is dropped has stopped running.
            if exit.is_some() {
                guard.finish().await;
                report.send_replace(exit);
            }
            running.remove().await;
            let removed = lease.remove().await;
            workspace.finish().await;
            report_removal.send_replace(Some(removed));
        });
        Self { id, name, control, freezer, exit, removal, stop }
    }

    pub fn daemon(&self) -> Daemon {
        self.freezer.daemons.borrow().clone()
    }

    pub async fn wait(&self) -> Result<Exit> {
        outcome(self.exit.clone()).await
    }

    pub async fn remove(&self) -> Result<()> {
        self.stop.send_replace(());
        outcome(self.removal.clone()).await
    }
}

async fn outcome<T: Clone>(mut report: watch::Receiver<Option<Result<T>>>) -> Result<T> {
    let outcome = report.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
    outcome.unwrap_or(Err(Error::Ended))
}
