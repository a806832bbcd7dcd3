//! The D-Bus methods. [`agentbox_api::DaemonProxy`] documents them.

use std::{net::SocketAddr, os::fd::AsFd, time::Duration};

use agentbox_api::{
    Adoption, Backend, BrokerRefusal, Error, Lease, Mask, Notice, Request, SandboxStatus, Usage,
    pod::PodDenial,
};
use agentbox_policies::{MAX_RULES, Network, Rule};
use tokio::task::{JoinHandle, spawn_blocking};
use zbus::{Connection, OwnedFd, message::Header, object_server::SignalEmitter};

use super::{access::Interface, caller::Caller};
use crate::{
    error::failed,
    host::usage,
    policy::parse_network,
    sandbox::Sandbox,
    supervisor::{
        adoption::{Stage, adopt, stage_view},
        broker,
        change::PolicyEditor,
        create::create,
        init, masks, pods, ports,
        reload::reload,
        remove::{remove, remove_unmanaged},
        time_limit,
    },
};

impl Interface {
    fn editor<'a>(&'a self, sandbox: &'a Sandbox) -> PolicyEditor<'a> {
        PolicyEditor::new(sandbox, &self.supervisor.config, &self.supervisor.health)
    }
}

// Making and removing run as tasks of their own, so that a caller who hangs up cannot leave them
// half done.
#[zbus::interface(name = "org.agentbox.Daemon1")]
impl Interface {
    async fn create(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        request: Request,
    ) -> Result<Lease, Error> {
        let (supervisor, caller) = (self.supervisor.clone(), self.caller(bus, &call).await?);
        let network = parse_policy(request.policy.clone()).await?;
        let Caller { uid, process } = caller;
        let task = async move { create(&supervisor, uid, process, request, network).await };
        outcome(tokio::spawn(task)).await?
    }

    async fn adopt(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        adoption: Adoption,
    ) -> Result<(), Error> {
        let supervisor = self.root(bus, &call).await?;
        let task = async move { adopt(&supervisor, adoption, Stage::Created).await };
        outcome(tokio::spawn(task)).await?.map_err(failed)
    }

    async fn stage_view(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        policy: &str,
    ) -> Result<String, Error> {
        let folder = stage_view(&self.root(bus, &call).await?.config.fleet(), policy);
        Ok(folder.map_err(failed)?.unwrap_or_default().display().to_string())
    }

    async fn pod_view(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        uid: &str,
    ) -> Result<(String, bool), Error> {
        let (folder, has_ca) = pods::view(&*self.root(bus, &call).await?, uid).map_err(failed)?;
        Ok((folder.display().to_string(), has_ca))
    }

    async fn join_pod(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        container: Adoption,
    ) -> Result<(), Error> {
        pods::join(&*self.root(bus, &call).await?, container).await.map_err(failed)
    }

    async fn reload_pod_policy(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        namespace: &str,
        name: &str,
    ) -> Result<(), Error> {
        let supervisor = self.root(bus, &call).await?;
        pods::reload(&supervisor, |pod| pod.identity.namespace == namespace && pod.policy == name)
    }

    async fn next_pod_denial(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<PodDenial, Error> {
        let denial = self.root(bus, &call).await?.denial_sinks.pod_events.next().await;
        denial.ok_or_else(|| Error::Failed("agentboxd is stopping".into()))
    }

    async fn reload(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<(), Error> {
        let supervisor = self.root(bus, &call).await?;
        outcome(tokio::spawn(async move { reload(&supervisor).await })).await?.map_err(failed)
    }

    async fn limitations(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<Vec<String>, Error> {
        self.caller(bus, &call).await?;
        Ok(self.supervisor.kernel.limitations())
    }

    async fn problems(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<Vec<String>, Error> {
        let problems = self.supervisor.health.problems();
        // They can name other users' sandboxes.
        Ok(match (self.caller(bus, &call).await?.uid, problems.len()) {
            (0, _) | (_, 0) => problems,
            (_, count) => vec![format!("agentboxd has {count} problems, which root can see")],
        })
    }

    async fn place(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        child: OwnedFd,
    ) -> Result<(), Error> {
        let (sandbox, caller) = self.find(bus, &call, sandbox).await?;
        let child = caller.child(child.as_fd())?;
        if sandbox.backend != Backend::Native {
            return Err(Error::Invalid("a container is placed by its engine".into()));
        }
        self.supervisor.kernel.cgroups.place(&sandbox.id, child).await.map_err(failed)
    }

    async fn connect(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
    ) -> Result<OwnedFd, Error> {
        let (sandbox, _) = self.find(bus, &call, sandbox).await?;
        Ok(init::connect(&sandbox)?.into())
    }

    async fn mask(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        masks: Vec<Mask>,
    ) -> Result<Vec<bool>, Error> {
        let sandbox = self.held(bus, &call, sandbox).await?;
        masks::add(&sandbox, masks).await.map_err(failed)
    }

    async fn set_frozen(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        frozen: bool,
    ) -> Result<(), Error> {
        self.held(bus, &call, sandbox).await?.cgroup.set_frozen(frozen).await.map_err(failed)
    }

    async fn terminate(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
    ) -> Result<bool, Error> {
        let uid = self.caller(bus, &call).await?.uid;
        let unmanaged = self.supervisor.registry.lock().find_unmanaged(uid, sandbox);
        if let Some(sandbox) = unmanaged {
            return Ok(sandbox.terminate());
        }
        let sandbox = self.supervisor.registry.lock().find(uid, sandbox)?;
        Ok(init::terminate(&sandbox))
    }

    async fn remove(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
    ) -> Result<(), Error> {
        let (supervisor, uid) = (self.supervisor.clone(), self.caller(bus, &call).await?.uid);
        let unmanaged = supervisor.registry.lock().find_unmanaged(uid, sandbox);
        if let Some(sandbox) = unmanaged {
            let task = async move { remove_unmanaged(&supervisor, &sandbox).await };
            return outcome(tokio::spawn(task)).await;
        }
        let sandbox = supervisor.registry.lock().find(uid, sandbox)?;
        outcome(tokio::spawn(async move { remove(&supervisor, &sandbox).await })).await
    }

    async fn usage(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
    ) -> Result<Usage, Error> {
        let (sandbox, _) = self.find(bus, &call, sandbox).await?;
        Ok(usage::read(&self.supervisor.kernel.cgroups.directories(&sandbox.id)))
    }

    async fn is_own_connection(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        from: &str,
        to: &str,
    ) -> Result<bool, Error> {
        let uid = self.caller(bus, &call).await?.uid;
        let parse = |text: &str| {
            let address = text.parse().ok().filter(|it: &SocketAddr| it.ip().is_loopback());
            address.ok_or_else(|| Error::Invalid("give a loopback address and a port".into()))
        };
        let owner = self.supervisor.kernel.unconfined_owner(parse(from)?, parse(to)?).await;
        Ok(owner.map_err(failed)? == Some(uid))
    }

    async fn list(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
    ) -> Result<Vec<SandboxStatus>, Error> {
        let uid = self.caller(bus, &call).await?.uid;
        let visible: Vec<_> = self.supervisor.registry.lock().visible(uid).cloned().collect();
        let mut list: Vec<_> = visible.iter().map(|sandbox| sandbox.status()).collect();
        let unmanaged: Vec<_> = self.supervisor.registry.lock().unmanaged(uid).cloned().collect();
        list.extend(
            unmanaged.iter().map(|sandbox| sandbox.status(&self.supervisor.kernel.maps.lock())),
        );
        list.sort_by(|a, b| a.started.cmp(&b.started));
        Ok(list)
    }

    async fn next_notice(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
    ) -> Result<Notice, Error> {
        self.held(bus, &call, sandbox).await?.next_notice().await
    }

    async fn publish(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        listeners: Vec<OwnedFd>,
        port: u16,
    ) -> Result<(), Error> {
        let (sandbox, _) = self.find(bus, &call, sandbox).await?;
        ports::publish(&sandbox, port, listeners.into_iter().map(Into::into).collect())
    }

    async fn dial(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        port: u16,
    ) -> Result<OwnedFd, Error> {
        let sandbox = self.held(bus, &call, sandbox).await?;
        Ok(ports::dial_workload(&sandbox, &self.supervisor.kernel.maps, port).await?.into())
    }

    async fn may_reach(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        upstream: &str,
        address: &str,
    ) -> Result<bool, Error> {
        let sandbox = self.held(bus, &call, sandbox).await?;
        broker::may_reach(&sandbox, &self.supervisor.config.fleet(), upstream, address)
    }

    async fn log_refusal(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        refusal: BrokerRefusal,
    ) -> Result<(), Error> {
        let sandbox = self.held(bus, &call, sandbox).await?;
        broker::log_refusal(&sandbox, &refusal)
    }

    async fn allow(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        rule: &str,
        seconds: u32,
    ) -> Result<(), Error> {
        let (sandbox, caller) = self.find(bus, &call, sandbox).await?;
        self.editor(&sandbox).allow(&parse_rule(rule)?, seconds, caller.uid)
    }

    async fn revoke(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        rule: &str,
        seconds: u32,
    ) -> Result<bool, Error> {
        let (sandbox, caller) = self.find(bus, &call, sandbox).await?;
        self.editor(&sandbox).revoke(&parse_rule(rule)?, seconds, caller.uid)
    }

    async fn get_policy(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
    ) -> Result<String, Error> {
        Ok(self.find(bus, &call, sandbox).await?.0.record.lock().rules.network.to_yaml())
    }

    async fn set_policy(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        policy: String,
    ) -> Result<(), Error> {
        self.caller(bus, &call).await?;
        let network = parse_policy(policy).await?;
        let (sandbox, caller) = self.find(bus, &call, sandbox).await?;
        self.editor(&sandbox).edit(None, &network, caller.uid).map(drop)
    }

    async fn edit_policy(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        base: String,
        edited: String,
    ) -> Result<bool, Error> {
        self.caller(bus, &call).await?;
        let (base, edited) = (parse_policy(base).await?, parse_policy(edited).await?);
        let (sandbox, caller) = self.find(bus, &call, sandbox).await?;
        self.editor(&sandbox).edit(Some(&base), &edited, caller.uid)
    }

    async fn set_public_access(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        everything: bool,
        only: Vec<String>,
    ) -> Result<(), Error> {
        self.held(bus, &call, sandbox).await?;
        if only.len() > MAX_RULES {
            return Err(Error::Invalid(format!("a policy has at most {MAX_RULES} rules")));
        }
        let only = spawn_blocking(move || {
            only.iter().map(|rule| parse_rule(rule)).collect::<Result<_, _>>()
        });
        let only = outcome(only).await??;
        // Found again, since it may have been removed meanwhile.
        let sandbox = self.held(bus, &call, sandbox).await?;
        self.editor(&sandbox).set_public_access(everything, only)
    }

    async fn set_time_limit(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
        limit_ms: u64,
        grace_ms: u64,
    ) -> Result<(), Error> {
        let (sandbox, _) = self.find(bus, &call, sandbox).await?;
        time_limit::set(&sandbox, Duration::from_millis(limit_ms), Duration::from_millis(grace_ms))
    }

    async fn has_timed_out(
        &self,
        #[zbus(connection)] bus: &Connection,
        #[zbus(header)] call: Header<'_>,
        sandbox: &str,
    ) -> Result<bool, Error> {
        Ok(time_limit::was_enforced(&self.find(bus, &call, sandbox).await?.0))
    }

    #[zbus(signal)]
    pub async fn denied(
        emitter: &SignalEmitter<'_>,
        sandbox: &str,
        owner: u32,
        entry: &str,
    ) -> zbus::Result<()>;
}

fn parse_rule(text: &str) -> Result<Rule, Error> {
    text.parse().map_err(|error| Error::Invalid(format!("{error}")))
}

async fn parse_policy(text: String) -> Result<Network, Error> {
    outcome(spawn_blocking(move || parse_network(&text))).await?.map_err(Error::Invalid)
}

async fn outcome<T>(task: JoinHandle<T>) -> Result<T, Error> {
    task.await.map_err(|error| failed(error.into()))
}
