//! Arming a network namespace for a sandbox: the nftables table, DNS, and the listeners on a
//! container's loopback.

use std::sync::Arc;

use agentbox_api::gvisor::Setup;
use anyhow::{Context, Result, ensure};
use tokio::task::{JoinSet, spawn_blocking};

use super::{broker, gvisor, inspection::listeners, ports};
use crate::{
    dns::{self, DnsContext},
    events::EventReader,
    host::{
        addresses,
        fd_store::FdStore,
        name_service::{Hosts, NameFile, ResolvConf},
        netns::{self, NetNs},
        process::Process,
        runtime,
    },
    kernel::{Kernel, namespace::Namespace, nft::Scope},
    sandbox::Sandbox,
    store::record::Container,
};

const SHARED_NETWORK: &str =
    "shared-network: it shares a network namespace, so only the eBPF hooks confine it";

pub struct Arming {
    pub kernel: Arc<Kernel>,
    pub dns: Arc<DnsContext>,
    pub events: Arc<EventReader>,
    pub fd_store: Arc<FdStore>,
}

/// A container's `resolv.conf` and `hosts`.
pub struct NameFiles {
    pub resolv_conf: ResolvConf,
    pub hosts: Hosts,
}

impl NameFiles {
    /// Under gVisor no process of the host has the files yet, so the runtime brings their text.
    pub fn of_gvisor(setup: &Setup) -> Self {
        let resolv_conf = ResolvConf::parse(setup.resolv_conf.as_bytes());
        Self { resolv_conf, hosts: Hosts::parse(setup.hosts.as_bytes()) }
    }

    /// The files below `root`, as `process` sees it.
    pub async fn read(process: Process, root: String) -> Result<Self> {
        let read = move || Self {
            resolv_conf: ResolvConf::of(process, &root),
            hosts: Hosts::of(process, &root),
        };
        Ok(spawn_blocking(read).await?)
    }
}

impl Arming {
    /// Arms the host's namespace for a native sandbox.
    pub fn arm_native(&self, sandbox: &Arc<Sandbox>) -> Result<()> {
        let (sockets, mut tasks) =
            (self.attach(sandbox, &self.kernel.namespaces.host)?, JoinSet::new());
        dns::serve(&self.dns, sandbox, sockets, &mut tasks)?;
        listeners::open(sandbox)?;
        sandbox.tasks.set_network(tasks);
        Ok(())
    }

    /// For a process of a container that has come to the gate: at the container's first start, at a
    /// later one, or through the engine's `exec`.
    pub async fn arm_at_gate(&self, sandbox: &Arc<Sandbox>, process: Process) -> Result<()> {
        let earlier = sandbox.record.lock().container.clone();
        let running = earlier.as_ref().and_then(|earlier| netns::identify(earlier.workload).ok());
        if let Some(armed) = running.filter(|_| sandbox.namespace().is_some()) {
            let is_same = netns::identify(process)? == armed;
            ensure!(is_same, "the sandbox already has a running container");
            return Ok(());
        }
        ensure!(!runtime::has_own_kernel(process, "")?, runtime::OWN_KERNEL);
        let is_apart = matches!(NetNs::of(process)?, NetNs::Other(_));
        ensure!(is_apart, "a container on the host's network cannot be confined: use --native");
        let files = match earlier {
            // The workload has run since, and may have changed them.
            Some(Container { resolv_conf, hosts, .. }) => NameFiles { resolv_conf, hosts },
            None => NameFiles::read(process, String::new()).await?,
        };
        self.arm_container(sandbox, process, files).await
    }

    /// For the container of a sandbox, which agentbox's runtime has created under gVisor.
    pub async fn arm_gvisor(
        &self,
        sandbox: &Arc<Sandbox>,
        process: Process,
        setup: &Setup,
    ) -> Result<()> {
        let files = match sandbox.record.lock().container.clone() {
            Some(earlier) if earlier.workload.is_alive() => {
                anyhow::bail!("the sandbox already has a running container")
            }
            Some(Container { resolv_conf, hosts, .. }) => NameFiles { resolv_conf, hosts },
            None => NameFiles::of_gvisor(setup),
        };
        let is_apart = matches!(NetNs::of(process)?, NetNs::Other(_));
        ensure!(is_apart, "a container on the host's network cannot be confined: use --native");
        gvisor::start::record(sandbox, gvisor::start::inspect(setup, &sandbox.cgroup)?)?;
        self.arm_container(sandbox, process, files).await
    }

    /// Arms the namespace of a container that has just started.
    pub async fn arm_container(
        &self,
        sandbox: &Arc<Sandbox>,
        workload: Process,
        NameFiles { resolv_conf, hosts }: NameFiles,
    ) -> Result<()> {
        let mut addresses = match NetNs::of(workload)? {
            NetNs::Host => Vec::new(),
            own => own.enter(addresses::list)?,
        };
        addresses.retain(|address| !address.is_loopback());
        let container = Container { workload, addresses, resolv_conf, hosts };
        sandbox.denials.lock().restart_nftables_count();
        let counts = sandbox.denials.lock().counts();
        sandbox.record.lock().try_update(|record| {
            (record.container, record.tally) = (Some(container.clone()), counts);
        })?;
        sandbox.firewall.lock().set_container(&container)?;
        // The DNS sockets of an earlier start are in a namespace that has gone.
        self.fd_store.take(sandbox.id.as_str());
        self.enter_container(sandbox, workload).await
    }

    /// Resumes serving a container that an earlier daemon armed, if it still runs.
    pub async fn resume_container(&self, sandbox: &Arc<Sandbox>) -> Result<()> {
        let workload = sandbox.record.lock().container.as_ref().map(|it| it.workload);
        match workload.filter(|workload| workload.is_alive()) {
            Some(workload) => self.enter_container(sandbox, workload).await,
            None => Ok(()),
        }
    }

    async fn enter_container(&self, sandbox: &Arc<Sandbox>, workload: Process) -> Result<()> {
        let (namespace, is_new) = self.kernel.namespaces.of(workload)?;
        // After a failure, the next try finds the namespace that this one has opened.
        let owns_table = is_new || sandbox.firewall.lock().owns_table;
        sandbox.firewall.lock().owns_table = owns_table;
        let (sockets, mut tasks) = (self.attach(sandbox, &namespace)?, JoinSet::new());
        if owns_table {
            let scope = match sandbox.is_adopted() {
                true => Scope::of_sandbox(&sandbox.cgroup),
                false => self.kernel.protect_slice().await?,
            };
            let installing = namespace.clone();
            spawn_blocking(move || installing.install(scope)).await??;
            tasks.spawn(self.events.clone().watch_nflog(namespace)?);
        } else {
            sandbox.flag(SHARED_NETWORK);
        }
        // Only now, since an answer must not be released before both walls have its addresses.
        dns::serve(&self.dns, sandbox, sockets, &mut tasks)?;
        sandbox.tasks.set_network(tasks);
        broker::listen_in_container(sandbox, &self.kernel.maps)?;
        listeners::open(sandbox)?;
        ports::forward_host_ports(sandbox)
    }

    /// Moves the sandbox's nftables elements to `namespace`, and steers its DNS to the sockets that
    /// are returned.
    fn attach(&self, sandbox: &Sandbox, namespace: &Arc<Namespace>) -> Result<dns::Sockets> {
        let sockets = match self.fd_store.take(sandbox.id.as_str()).and_then(dns::Sockets::inherit)
        {
            Some(sockets) => sockets,
            None => self.bind_dns(sandbox, &namespace.netns)?,
        };
        sandbox.firewall.lock().walls.attach_namespace(namespace.clone(), sockets.ports()?)?;
        Ok(sockets)
    }

    fn bind_dns(&self, sandbox: &Sandbox, netns: &NetNs) -> Result<dns::Sockets> {
        // Clients keep sockets connected to the old ports through a restart of the daemon.
        let ports = sandbox.firewall.lock().walls.resolver_ports();
        let sockets =
            netns.enter(|| dns::Sockets::bind(ports)).context("cannot open DNS sockets")?;
        for socket in sockets.descriptors() {
            self.kernel.maps.lock().stamp_resolver(sandbox.cgroup.id, &socket)?;
        }
        self.fd_store.store(sandbox.id.as_str(), &Vec::from_iter(sockets.descriptors()));
        Ok(sockets)
    }
}
