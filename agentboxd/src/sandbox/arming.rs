//! Arming a network namespace for a sandbox: the second wall, DNS, and a container's `host:` ports.

use std::{
    fs, io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener},
    os::fd::OwnedFd,
    path::PathBuf,
    sync::Arc,
};

use agentbox_policies::{Policy, Protocol, Span};
use anyhow::{Context, Result, bail, ensure};
use tokio::task::{JoinSet, spawn_blocking};

use super::{Sandbox, State, record::Container};
use crate::{
    clock, denial, dns,
    host::{
        addresses,
        name_service::{Hosts, NameFile, ResolvConf},
        netns::NetNs,
        process::Process,
    },
    kernel::namespace::Namespace,
};

/// Each takes a listener in the container.
const MAX_RELAYED_PORTS: usize = 128;

impl Sandbox {
    /// Opens the sandbox's DNS sockets in `namespace`, and moves its walls there.
    pub(super) fn settle_in(
        self: &Arc<Self>,
        state: &mut State,
        namespace: Arc<Namespace>,
    ) -> Result<()> {
        // Clients keep sockets connected to the old ports through a restart of the daemon.
        let ports = state.walls.resolver_ports();
        let sockets = namespace
            .netns
            .enter(|| dns::Sockets::bind(ports))
            .context("cannot open DNS sockets")?;
        for socket in sockets.descriptors() {
            self.host.maps.lock().stamp_resolver(self.cgroup, &socket)?;
        }
        state.walls.settle_in(namespace.clone(), sockets.ports()?)?;

        let mut tasks = JoinSet::new();
        sockets.serve(self, &mut tasks)?;
        if let NetNs::Other(_) = namespace.netns {
            let sandbox = self.clone();
            tasks.spawn(denial::watch_refusals(namespace, move |_| Some(sandbox.clone()))?);
        }
        state.network_tasks = tasks;
        Ok(())
    }

    /// A container has come to the gate, at its first start or a later one, or with `exec`.
    pub(super) async fn arm_container(self: &Arc<Self>, workload: Process) -> Result<()> {
        let earlier = self.state.lock().record.container.clone();
        let running = earlier.as_ref().and_then(|earlier| network_of(earlier.workload).ok());
        if let Some(armed) = running.filter(|_| self.namespace().is_some()) {
            ensure!(network_of(workload)? == armed, "the sandbox already has a running container");
            return Ok(());
        }
        let (namespace, addresses) = self.enter(workload).await?;
        let container = match earlier {
            Some(earlier) => Container { workload, addresses, ..earlier },
            None => {
                let read = move || (ResolvConf::of(workload), Hosts::of(workload));
                let (resolv_conf, hosts) = spawn_blocking(read).await?;
                Container { workload, addresses, resolv_conf, hosts }
            }
        };
        {
            let mut state = self.state.lock();
            state.hosts = Arc::new(container.hosts.clone());
            state.record.container = Some(container);
            state.record.tally.nftables = 0;
            state.record.save()?;
            state.sync(&self.host)?;
            self.settle_in(&mut state, namespace.clone())?;
            self.relay_host_ports(&state)?;
        }
        self.install(namespace).await
    }

    /// Takes back a container that an earlier daemon armed.
    pub(super) async fn rejoin_container(self: &Arc<Self>) -> Result<()> {
        let workload = self.state.lock().record.container.as_ref().map(|it| it.workload);
        let Some(workload) = workload.filter(|workload| workload.is_alive()) else { return Ok(()) };
        let (namespace, _) = self.enter(workload).await?;
        self.settle_in(&mut self.state.lock(), namespace.clone())?;
        self.relay_host_ports(&self.state.lock())?;
        self.install(namespace).await
    }

    async fn enter(&self, workload: Process) -> Result<(Arc<Namespace>, Vec<IpAddr>)> {
        let netns = NetNs::of(workload).context("cannot open the container's network namespace")?;
        if let NetNs::Host = netns {
            bail!("a container on the host's network cannot be confined: use --native");
        }
        let open = move || {
            let mut addresses = netns.enter(addresses::list)?;
            addresses.retain(|address| !address.is_loopback());
            Ok((Arc::new(Namespace::open(netns)?), addresses))
        };
        spawn_blocking(open).await?
    }

    async fn install(&self, namespace: Arc<Namespace>) -> Result<()> {
        let slice = self.host.guard().await?;
        spawn_blocking(move || namespace.install(slice)).await?
    }

    /// Listens on a container's loopback for each `host:` port, and has the holder relay it.
    pub(super) fn relay_host_ports(&self, state: &State) -> Result<()> {
        let Some(netns @ NetNs::Other(_)) = state.walls.namespace().map(|it| &it.netns) else {
            return Ok(());
        };
        let listed = state.policy.host_ports(clock::now());
        let spans = listed.spans().iter();
        let ports: Vec<_> = spans.flat_map(|span| span.ports.first()..=span.ports.last()).collect();
        if ports.is_empty() {
            return Ok(());
        }
        let listen = || ports.iter().map(|&port| Ok((port, listen(port)?))).collect();
        let listeners: io::Result<Vec<_>> = netns.enter(listen);
        for (port, listeners) in listeners.context("cannot listen for a host: port")? {
            self.relay.hand_over(port, listeners);
        }
        Ok(())
    }
}

/// What identifies a live process's network namespace.
fn network_of(process: Process) -> io::Result<PathBuf> {
    process.open(|pid| fs::read_link(format!("/proc/{pid}/ns/net")))
}

/// Why a container cannot have these `host:` rules, if it cannot.
pub fn check_host_ports(policy: &Policy) -> Result<(), String> {
    let ports = policy.host_ports(clock::now());
    let count = |span: &Span| usize::from(span.ports.last() - span.ports.first()) + 1;
    if ports.spans().iter().any(|span| span.protocol == Protocol::Udp) {
        Err("a container reaches the host's loopback over TCP only: use --native for host:PORT/udp"
            .into())
    } else if ports.spans().iter().map(count).sum::<usize>() > MAX_RELAYED_PORTS {
        Err(format!(
            "a container can have {MAX_RELAYED_PORTS} host: ports: list fewer, or use --native"
        ))
    } else {
        Ok(())
    }
}

/// None for a port that is taken: by the workload, or by a listener handed over before.
fn listen(port: u16) -> io::Result<Vec<OwnedFd>> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
        Ok(v4) => {
            let v6 = TcpListener::bind((Ipv6Addr::LOCALHOST, port)).ok();
            Ok([v4].into_iter().chain(v6).map(OwnedFd::from).collect())
        }
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}
