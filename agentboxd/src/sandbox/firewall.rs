//! Keeping one sandbox's walls in step with its policy and its DNS answers.
//!
//! [`crate::policy`] computes the grants. This owns what they are computed from, and writes them.

use std::{
    collections::{BTreeMap, HashSet},
    mem,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use agentbox_api::{Backend, LearnedAddress, SandboxName};
use agentbox_policies::{DomainName, Ports, Protocol};
use anyhow::Result;

use crate::{
    clock,
    host::{cgroup::Cgroup, name_service::Hosts, network::HostNetwork},
    kernel::walls::Walls,
    policy::{
        BindingTable, CnameChain, CompiledPolicy, Inputs, Rejection,
        grants::{self, Grants},
        lookup::{self, Addresses},
    },
    store::{BindingJournal, Record, record::Container},
};

/// Evictions reach the walls each second, or as soon as there are this many.
const EVICTION_BATCH: usize = 512;

/// See [`lookup::Admission::verdicts`].
pub type Verdicts = Vec<Option<Rejection>>;

pub struct Firewall {
    pub walls: Walls,
    /// Set while the walls may differ from the policy, with the `host:` ports that they may have
    /// opened.
    pub needs_repair: Option<Ports>,
    /// Whether its container was the first in its network namespace, and so has the table there.
    pub owns_table: bool,
    name: SandboxName,
    cgroup: Cgroup,
    policy: CompiledPolicy,
    /// How often the policy was replaced or the grants were computed again.
    changes: u64,
    bindings: BindingTable,
    journal: BindingJournal,
    /// The sandbox's `/etc/hosts`.
    hosts: Arc<Hosts>,
    /// A container's own addresses.
    own_addresses: Vec<IpAddr>,
    pod: Option<Box<PodNetwork>>,
    host_network: Arc<HostNetwork>,
}

/// What a pod has beyond a container.
struct PodNetwork {
    search: Vec<DomainName>,
    /// These may call any port, whatever the policy and the ceiling say: probes come from them.
    node_addresses: Vec<IpAddr>,
}

impl Firewall {
    /// Fills `bindings` from the sandbox's journal. Nothing is written before [`Self::apply`].
    pub fn new(
        record: &Record,
        cgroup: Cgroup,
        policy: CompiledPolicy,
        mut bindings: BindingTable,
        walls: Walls,
        host_network: Arc<HostNetwork>,
    ) -> Self {
        let (hosts, own_addresses) = match (&record.container, record.backend) {
            (Some(container), _) => {
                (Arc::new(container.hosts.clone()), container.addresses.clone())
            }
            (None, Backend::Container) => Default::default(),
            (None, Backend::Native) => (host_network.hosts(), Vec::new()),
        };
        let pod = record.pod.as_ref().map(|pod| PodNetwork {
            search: record.container.iter().flat_map(|it| it.resolv_conf.search.clone()).collect(),
            node_addresses: pod.node_addresses.clone(),
        });
        Self {
            pod: pod.map(Box::new),
            walls,
            needs_repair: None,
            owns_table: false,
            name: record.name.clone(),
            cgroup,
            policy,
            changes: 0,
            journal: BindingJournal::replay(&record.id, &mut bindings),
            bindings,
            hosts,
            own_addresses,
            host_network,
        }
    }

    pub fn policy(&self) -> &CompiledPolicy {
        &self.policy
    }

    /// Changes whenever something may have been closed, other than by the passing of time.
    pub fn revision(&self) -> u64 {
        self.changes + self.bindings.dropped()
    }

    /// What the grants depend on, as of now.
    pub fn inputs(&self) -> Inputs<'_> {
        Inputs {
            policy: &self.policy,
            bindings: &self.bindings,
            hosts: &self.hosts,
            own_addresses: &self.own_addresses,
            search: self.pod.as_ref().map_or(&[], |pod| &pod.search),
            host_addresses: self.host_network.addresses(),
            now: clock::now(),
        }
    }

    /// Returns the old policy. The new one is in force after [`Self::apply`].
    pub fn replace_policy(&mut self, policy: CompiledPolicy) -> CompiledPolicy {
        self.changes += 1;
        mem::replace(&mut self.policy, policy)
    }

    /// Takes the files and addresses of a container that has just started.
    pub fn set_container(&mut self, container: &Container) -> Result<()> {
        self.hosts = Arc::new(container.hosts.clone());
        self.own_addresses.clone_from(&container.addresses);
        if let Some(pod) = &mut self.pod {
            pod.search.clone_from(&container.resolv_conf.search);
        }
        self.apply()
    }

    /// Takes the host's `/etc/hosts` for a native sandbox, if it has changed.
    pub fn set_hosts(&mut self, hosts: &Arc<Hosts>) -> Result<()> {
        if Arc::ptr_eq(hosts, &self.hosts) {
            return Ok(());
        }
        self.hosts = hosts.clone();
        self.apply()
    }

    /// Computes all grants again, and makes both walls hold exactly those.
    pub fn apply(&mut self) -> Result<()> {
        self.changes += 1;
        let inputs = self.inputs();
        let (Grants { addresses, server_names }, now) = (grants::all(&inputs), inputs.now);
        self.walls.set_inspected_ports(&Ports::of_rules(&self.policy.inspected_hosts))?;
        let node = self.node_addresses().iter().map(|&it| (it.into(), Ports::everything()));
        let callers =
            BTreeMap::from_iter(self.policy.inbound.networks(now).into_iter().chain(node));
        self.walls.set_inbound(callers.into_iter().collect())?;
        self.walls.set_names(server_names, |_| true)?;
        self.walls.set_policy(&self.policy.enforced, addresses, now)
    }

    fn node_addresses(&self) -> &[IpAddr] {
        self.pod.as_ref().map_or(&[], |pod| &pod.node_addresses)
    }

    /// See [`lookup::check_name`].
    pub fn check_name(
        &self,
        name: &DomainName,
        stems: &[DomainName],
    ) -> Result<Vec<CnameChain>, Rejection> {
        lookup::check_name(&self.policy, &self.bindings, name, stems, clock::now())
    }

    /// See [`lookup::audit_name`].
    pub fn audit_name(&self, name: &DomainName, stems: &[DomainName]) -> Option<Rejection> {
        lookup::audit_name(&self.policy, &self.bindings, name, stems, clock::now())
    }

    /// Lets the targets in `chain` be looked up, unless a deny rule names one.
    pub fn add_aliases(&mut self, chain: &CnameChain, ttl: u32) -> Result<(), Rejection> {
        let now = clock::now();
        lookup::check_aliases(&self.policy, chain, now)?;
        self.bindings.add_aliases(chain, self.bindings.expiry(ttl, now));
        Ok(())
    }

    /// Opens the addresses of these answers in both walls. If this fails, nothing was opened.
    pub fn admit(&mut self, answers: &[Addresses]) -> Result<Vec<Verdicts>> {
        let (inputs, mut verdicts) = (self.inputs(), Vec::with_capacity(answers.len()));
        let (mut grants, mut bindings) = (Grants::default(), Vec::new());
        for answer in answers {
            let admission = lookup::admit(&inputs, &answer.chains, &answer.addresses);
            verdicts.push(admission.verdicts);
            grants.extend(admission.grants);
            bindings.extend(admission.bindings);
        }
        self.walls.add_learned(grants.addresses)?;
        if let Err(error) = self.walls.add_names(grants.server_names) {
            // The bindings are not in the table yet, so this closes what has just been opened.
            self.reapply(bindings.iter().map(|binding| binding.address).collect());
            return Err(error);
        }
        self.journal.insert(&mut self.bindings, bindings);
        if self.bindings.pending_evictions() >= EVICTION_BATCH {
            self.close_evicted();
        }
        Ok(verdicts)
    }

    /// Closes evicted addresses to new connections. Those that are open go on.
    pub fn close_evicted(&mut self) {
        if self.bindings.pending_evictions() == 0 {
            return;
        }
        let open = self.walls.namespace().map(|it| it.connections.list(&self.cgroup.subtree()));
        let open = open.and_then(Result::ok).unwrap_or_default();
        let in_use: HashSet<_> = open.iter().map(|connection| connection.remote().ip()).collect();
        let changed = self.bindings.take_evicted(|address| in_use.contains(&address));
        self.reapply(changed.into_iter().collect());
    }

    /// Like [`Self::apply`], for these addresses only.
    fn reapply(&mut self, changed: HashSet<IpAddr>) {
        self.changes += 1;
        let Grants { addresses, server_names } = grants::of_addresses(&self.inputs(), &changed);
        let written = self.walls.set_learned(addresses.into_iter().collect());
        let named = self.walls.set_names(server_names, |address| changed.contains(&address));
        if let Err(error) = written.and(named) {
            log::warn!("{}: an old address stays open until it expires: {error:#}", self.name);
        }
    }

    /// Resets the connections that the walls no longer allow. The hooks would stop each at its next
    /// packet, but this tells both ends now. `host_ports` are those that were open before.
    pub fn end_denied_flows(&mut self, host_ports: &Ports) -> Result<()> {
        let now = clock::now();
        let rejudged = self.walls.rejudge_flows(now);
        let Some(namespace) = self.walls.namespace() else { return rejudged };
        let is_host_port = |to: SocketAddr| {
            to.ip().is_loopback() && host_ports.find(Protocol::Tcp, to.port()).is_some()
        };
        for connection in namespace.connections.list(&self.cgroup.subtree())? {
            let to = connection.remote();
            let needed_a_rule = !connection.is_local() || is_host_port(to);
            let is_admitted = || {
                self.policy.admit_caller(to.ip(), connection.port(), now).is_ok()
                    || self.node_addresses().contains(&to.ip().to_canonical())
            };
            if needed_a_rule && !self.walls.keeps_open(to, Protocol::Tcp, now) && !is_admitted() {
                namespace.connections.abort(connection, &self.cgroup);
            }
        }
        rejudged
    }

    /// The addresses that DNS answers have opened, and that take new connections.
    pub fn learned_addresses(&self) -> Vec<LearnedAddress> {
        let now = clock::now();
        let bindings = self.bindings.iter();
        let open = bindings.filter(|it| it.expires > now && self.walls.is_learned(it.address));
        Vec::from_iter(open.map(|binding| LearnedAddress {
            address: binding.address.to_string(),
            name: binding.chain.origin().to_string(),
            expires_in: binding.expires.0 - now.0,
        }))
    }
}
