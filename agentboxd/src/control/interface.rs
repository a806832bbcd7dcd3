//! The D-Bus methods. [`agentbox_api::DaemonProxy`] documents them.

use std::{os::fd::AsFd, sync::Arc};

use agentbox_api::{Backend, Error, Lease, Notice, Request, SandboxStatus};
use agentbox_policies::{Network, Rule};
use tokio::task::{JoinHandle, spawn_blocking};
use zbus::OwnedFd;

use super::{Caller, failed};
use crate::{
    daemon::Daemon,
    sandbox::{self, Change, Sandbox},
};

/// What one connection sees.
pub struct Interface {
    pub daemon: Arc<Daemon>,
    pub caller: Result<Arc<Caller>, String>,
}

impl Interface {
    fn caller(&self) -> Result<&Arc<Caller>, Error> {
        self.caller.as_ref().map_err(|why| Error::NotPermitted(why.clone()))
    }

    fn find(&self, sandbox: &str) -> Result<Arc<Sandbox>, Error> {
        self.daemon.registry.lock().find(self.caller()?.uid, sandbox)
    }

    fn change(&self, sandbox: &str, change: Change) -> Result<bool, Error> {
        self.find(sandbox)?.change(change, self.caller()?.uid)
    }
}

// Making and removing run as tasks of their own, so that a caller who hangs up cannot leave them
// half done.
#[zbus::interface(name = "org.agentbox.Daemon1")]
impl Interface {
    async fn create(&self, request: Request) -> Result<Lease, Error> {
        let (daemon, caller) = (self.daemon.clone(), self.caller()?.clone());
        let network = parse_policy(request.policy.clone()).await?;
        outcome(tokio::spawn(
            async move { sandbox::create(&daemon, &caller, request, network).await },
        ))
        .await?
    }

    async fn place(&self, sandbox: &str, child: OwnedFd) -> Result<(), Error> {
        let (sandbox, child) = (self.find(sandbox)?, self.caller()?.child(child.as_fd())?);
        if sandbox.backend != Backend::Native {
            return Err(Error::Invalid("a container is placed by its engine".into()));
        }
        self.daemon.host.cgroups.place(&sandbox.id, child).await.map_err(failed)
    }

    async fn remove(&self, sandbox: &str) -> Result<(), Error> {
        let (daemon, sandbox) = (self.daemon.clone(), self.find(sandbox)?);
        outcome(tokio::spawn(async move { sandbox::remove(&daemon, &sandbox).await })).await
    }

    fn list(&self) -> Result<Vec<SandboxStatus>, Error> {
        let visible: Vec<_> =
            self.daemon.registry.lock().visible(self.caller()?.uid).cloned().collect();
        let mut list: Vec<_> = visible.iter().map(|sandbox| sandbox.status()).collect();
        list.sort_by(|a, b| a.started.cmp(&b.started));
        Ok(list)
    }

    async fn next_notice(&self, sandbox: &str) -> Result<Notice, Error> {
        let sandbox = self.find(sandbox)?;
        if sandbox.holder != self.caller()?.process {
            return Err(Error::NotPermitted(
                "notices go to the process that made the sandbox".into(),
            ));
        }
        sandbox
            .relay
            .next()
            .await
            .ok_or_else(|| Error::NotFound(format!("{} has ended", sandbox.name)))
    }

    fn publish(&self, sandbox: &str, listeners: Vec<OwnedFd>, port: u16) -> Result<(), Error> {
        self.find(sandbox)?.publish(port, listeners.into_iter().map(Into::into).collect())
    }

    async fn dial(&self, sandbox: &str, port: u16) -> Result<OwnedFd, Error> {
        Ok(self.find(sandbox)?.dial(port).await?.into())
    }

    fn allow(&self, sandbox: &str, rule: &str, seconds: u32) -> Result<(), Error> {
        self.change(sandbox, Change::Allow(parse_rule(rule)?, seconds)).map(drop)
    }

    fn revoke(&self, sandbox: &str, rule: &str, seconds: u32) -> Result<bool, Error> {
        self.change(sandbox, Change::Revoke(parse_rule(rule)?, seconds))
    }

    fn get_policy(&self, sandbox: &str) -> Result<String, Error> {
        Ok(self.find(sandbox)?.policy_text())
    }

    async fn set_policy(&self, sandbox: &str, policy: String) -> Result<(), Error> {
        self.find(sandbox)?;
        self.change(sandbox, Change::Replace(parse_policy(policy).await?)).map(drop)
    }
}

fn parse_rule(text: &str) -> Result<Rule, Error> {
    text.parse().map_err(|error| Error::Invalid(format!("{error}")))
}

async fn parse_policy(text: String) -> Result<Network, Error> {
    outcome(spawn_blocking(move || sandbox::parse_policy(&text))).await?.map_err(Error::Invalid)
}

async fn outcome<T>(task: JoinHandle<T>) -> Result<T, Error> {
    task.await.map_err(|error| failed(error.into()))
}
