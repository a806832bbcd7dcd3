//! Accepts a sandbox's inspected connections.

use std::{io, os::fd::OwnedFd, sync::Arc};

use agentbox_api::{DaemonProxy, SandboxId};
use tokio::{
    sync::{Semaphore, watch},
    task::JoinSet,
};
use tokio_util::sync::DropGuard;

use super::{
    connection,
    context::{Context, LoadRoots},
};
use crate::{broker::Broker, daemon::DaemonClient, listener::Listener, tasks::Tasks};

/// Each takes two descriptors, of which the holder may have only 1024.
const MAX_CONNECTIONS: usize = 128;

/// Judges the requests on one sandbox's inspected connections. Dropping it closes them.
pub struct Inspector {
    context: Arc<Context>,
    slots: Arc<Semaphore>,
    tasks: Tasks,
    listening: JoinSet<()>,
    _cancel_tasks: DropGuard,
}

impl Inspector {
    /// `daemon` is the current connection to the daemon, which the caller replaces after a restart.
    pub fn new(
        broker: Option<&Broker>,
        roots: LoadRoots,
        daemon: watch::Receiver<DaemonProxy<'static>>,
        sandbox: SandboxId,
    ) -> Self {
        let (tasks, _cancel_tasks) = Tasks::new();
        let keys = broker.map(|it| it.host_keys.clone()).unwrap_or_default();
        let context = Context::new(DaemonClient::new(daemon, sandbox, tasks.clone()), keys, roots);
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { context: Arc::new(context), slots, tasks, listening: JoinSet::new(), _cancel_tasks }
    }

    /// Accepts on these sockets in place of any earlier ones, whose open connections go on. Call this
    /// within a Tokio runtime.
    pub fn listen(&mut self, listeners: impl IntoIterator<Item = OwnedFd>) -> io::Result<()> {
        self.listening = JoinSet::new();
        for listener in listeners {
            self.listening.spawn(accept(
                Listener::new(listener)?,
                self.context.clone(),
                self.slots.clone(),
                self.tasks.clone(),
            ));
        }
        Ok(())
    }
}

async fn accept(listener: Listener, context: Arc<Context>, slots: Arc<Semaphore>, tasks: Tasks) {
    loop {
        let (stream, client) = listener.accept().await;
        let Ok(slot) = slots.clone().acquire_owned().await else { return };
        let context = context.clone();
        tasks.spawn(async move {
            connection::serve(context, stream, client).await;
            drop(slot);
        });
    }
}
