//! A sandbox as the daemon knows it: a cgroup behind the firewall, held by this process.

use std::{ops::Deref, os::fd::OwnedFd, thread, time::Duration};

use agentbox_api::{Error as ApiError, Request, SandboxId, paths};
use agentbox_broker::Broker;
use agentbox_policies::Rule;
use tokio::{runtime::Builder, sync::watch, task::JoinSet, time::timeout};

use crate::{
    caller::Caller,
    daemon::{self, Daemon},
    error::{Error, OLD_DAEMON, Result},
    event::EventSender,
    relay::Relay,
};

const REMOVE_TIMEOUT: Duration = Duration::from_secs(15);

/// What a policy's text cannot say about the public internet.
#[derive(Clone, Copy)]
pub struct Public<'a> {
    /// All of it is allowed.
    pub everything: bool,
    /// These rules open nothing else.
    pub only: &'a [Rule],
}

/// Dropping it has the daemon remove the sandbox.
pub struct Lease {
    terms: agentbox_api::Lease,
    /// The relay replaces the connection after a restart of the daemon.
    daemon: watch::Sender<Daemon>,
    relay: JoinSet<()>,
    is_removed: bool,
}

impl Lease {
    pub async fn create(daemon: Daemon, request: Request, public: Public<'_>) -> Result<Self> {
        // In a task, since a sandbox must get its guard even if the caller stops waiting for it.
        let created = tokio::spawn(async move {
            let terms = daemon.create(&request).await?;
            let daemon = watch::Sender::new(daemon);
            Result::<_>::Ok(Self { terms, daemon, relay: JoinSet::new(), is_removed: false })
        });
        let lease = created.await.map_err(std::io::Error::from)??;
        if lease.gate != paths::INIT {
            return Err(Error::Daemon(OLD_DAEMON.into()));
        }
        if public.everything || !public.only.is_empty() {
            let only = Vec::from_iter(public.only.iter().map(Rule::to_string));
            lease.daemon().set_public_access(lease.id.as_str(), public.everything, &only).await?;
        }
        Ok(lease)
    }

    /// Starts the relay. A denial's line that its process cannot be given goes to `stderr`.
    pub fn serve(
        &mut self,
        broker: Option<Broker>,
        caller: &Caller,
        stderr: Option<OwnedFd>,
        events: EventSender,
    ) {
        let relay =
            Relay::new(self.daemon.clone(), self.id.clone(), broker, caller, stderr, events);
        self.relay.spawn(relay.serve());
    }

    pub fn terms(&self) -> agentbox_api::Lease {
        self.terms.clone()
    }

    pub fn daemon(&self) -> Daemon {
        self.daemon.borrow().clone()
    }

    /// Changes each time the relay has reached a restarted daemon.
    pub fn daemons(&self) -> watch::Receiver<Daemon> {
        self.daemon.subscribe()
    }

    /// Kills what runs in the sandbox, and removes it.
    pub async fn kill(&self) -> Result<()> {
        let removal = timeout(REMOVE_TIMEOUT, remove(self.daemon(), self.id.clone())).await;
        removal.unwrap_or_else(|_| {
            Err(Error::Daemon(format!(
                "agentboxd has not removed {} within {REMOVE_TIMEOUT:?}, and will when it can; see \
                 its log",
                self.name
            )))
        })
    }

    pub async fn remove(mut self) -> Result<()> {
        let removed = self.kill().await;
        self.is_removed = removed.is_ok();
        removed
    }
}

async fn remove(daemon: Daemon, id: SandboxId) -> Result<()> {
    let removed = match daemon.remove(id.as_str()).await {
        Err(ApiError::ZBus(_)) => daemon::connect().await?.remove(id.as_str()).await,
        other => other,
    };
    match removed {
        Err(ApiError::NotFound(_)) => Ok(()),
        other => Ok(other?),
    }
}

impl Deref for Lease {
    type Target = agentbox_api::Lease;

    fn deref(&self) -> &Self::Target {
        &self.terms
    }
}

impl Drop for Lease {
    /// On a thread, since the runtime may be shutting down. A holder may live for months, so it
    /// keeps trying until a daemon answers.
    fn drop(&mut self) {
        let id = self.id.clone();
        let removal = async move {
            while let Err(ApiError::ZBus(_)) = daemon::reconnect().await.remove(id.as_str()).await {
            }
        };
        if !self.is_removed {
            let runtime = || Builder::new_current_thread().enable_io().enable_time().build();
            let _ = thread::Builder::new().spawn(move || runtime().map(|it| it.block_on(removal)));
        }
    }
}
