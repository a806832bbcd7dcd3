//! One sandbox's grants, written to both walls.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet, hash_map::Entry},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use agentbox_ebpf::{self as ebpf, SANDBOX_AUDIT, SANDBOX_HOST_NETWORK, SANDBOX_INSPECTS};
use agentbox_policies::{Mode, Moment, Policy, Ports, Protocol};
use anyhow::Result;
use ipnet::IpNet;
use parking_lot::Mutex;

use super::{maps::Maps, namespace::Namespace, nft::Ranges};
use crate::{
    host::{cgroup::CgroupId, netns::NetNs},
    policy::Target,
};

pub struct Walls {
    id: CgroupId,
    maps: Arc<Mutex<Maps>>,
    /// Where its nftables elements are. A container has none until it has started.
    namespace: Option<Arc<Namespace>>,
    entry: ebpf::Sandbox,
    /// What the BPF map holds; `None` for a target whose ports are not known.
    grants: HashMap<Target, Option<Ports>>,
    ranges: Ranges,
}

impl Walls {
    /// `found` is what an earlier daemon left in the map. It stays until it is overwritten.
    pub fn new(id: CgroupId, maps: Arc<Mutex<Maps>>, found: Vec<Target>) -> Self {
        let entry = maps.lock().sandbox(id).unwrap_or_default();
        let grants = found.into_iter().map(|target| (target, None)).collect();
        Self { id, maps, namespace: None, entry, grants, ranges: Ranges::new() }
    }

    pub fn namespace(&self) -> Option<&Arc<Namespace>> {
        self.namespace.as_ref()
    }

    pub fn resolver_ports(&self) -> [u16; 4] {
        self.entry.resolver_ports
    }

    pub fn maps(&self) -> &Arc<Mutex<Maps>> {
        &self.maps
    }

    /// Has the hooks look whether a connection to one of these ports must go to the broker.
    pub fn set_inspected_ports(&mut self, ports: &Ports) -> Result<()> {
        if !ports.is_empty() || self.grants.contains_key(&Target::InspectedPorts) {
            self.set_grant(Target::InspectedPorts, Some(ports))?;
        }
        let flags = self.flags_with(SANDBOX_INSPECTS, !ports.is_empty());
        if flags == self.entry.flags {
            return Ok(());
        }
        self.set_entry(ebpf::Sandbox { flags, ..self.entry })
    }

    /// Moves the second wall to `namespace`, and steers DNS to these ports there.
    pub fn attach_namespace(
        &mut self,
        namespace: Arc<Namespace>,
        resolver_ports: [u16; 4],
    ) -> Result<()> {
        let learned = self.grants.iter().filter_map(|(target, ports)| match target {
            Target::Learned(address) => Some((*address, ports.clone()?)),
            _ => None,
        });
        let learned: Vec<_> = learned.collect();
        self.namespace = Some(namespace.clone());
        namespace.write(|table| {
            table.set_listed(self.id, &self.ranges)?;
            table.set_learned(self.id, &learned)
        })?;
        let flags = self.flags_with(SANDBOX_HOST_NETWORK, matches!(namespace.netns, NetNs::Host));
        self.set_entry(ebpf::Sandbox { flags, resolver_ports, ..self.entry })
    }

    /// The ports that DNS answers have opened on an address.
    fn learned(&self, address: IpAddr) -> Option<&Ports> {
        self.grants.get(&Target::Learned(address))?.as_ref()
    }

    /// Whether a DNS answer has opened an address, if only through the broker.
    pub fn is_learned(&self, address: IpAddr) -> bool {
        self.learned(address).is_some() || self.grants.contains_key(&Target::Inspected(address))
    }

    /// Opens these ports as well as those that are open. If it fails, nothing has changed.
    pub fn add_learned(&mut self, additions: HashMap<IpAddr, Ports>) -> Result<()> {
        let sums = additions.into_iter().map(|(address, ports)| {
            (address, self.learned(address).map(|open| open.union(&ports)).unwrap_or(ports))
        });
        self.set_learned(sums.collect())
    }

    /// Opens exactly these ports on these addresses. If it fails, nothing has changed.
    pub fn set_learned(&mut self, mut changes: Vec<(IpAddr, Ports)>) -> Result<()> {
        changes.retain(|(address, ports)| match self.grants.get(&Target::Learned(*address)) {
            Some(old) => old.as_ref() != Some(ports),
            None => !ports.is_empty(),
        });
        if changes.is_empty() {
            return Ok(());
        }
        let before = |(address, _): &(IpAddr, _)| {
            (*address, self.learned(*address).cloned().unwrap_or_default())
        };
        let undo: Vec<_> = changes.iter().map(before).collect();
        self.write_learned(&changes).inspect_err(|_| drop(self.write_learned(&undo)))
    }

    fn write_learned(&mut self, changes: &[(IpAddr, Ports)]) -> Result<()> {
        if let Some(namespace) = &self.namespace {
            namespace.write(|table| table.set_learned(self.id, changes))?;
        }
        changes.iter().try_for_each(|(address, ports)| {
            self.set_grant(Target::Learned(*address), Some(ports).filter(|ports| !ports.is_empty()))
        })
    }

    /// Adds to the server names that connections may ask for.
    pub fn add_names(&mut self, names: HashMap<Target, Ports>) -> Result<()> {
        names.into_iter().try_for_each(|(target, ports)| {
            let known = self.grants.get(&target).and_then(Option::as_ref);
            let ports = known.map(|known| known.union(&ports)).unwrap_or(ports);
            self.set_grant(target, Some(&ports))
        })
    }

    /// Replaces the server names of the addresses that are `in_scope`.
    pub fn set_names(
        &mut self,
        names: HashMap<Target, Ports>,
        in_scope: impl Fn(IpAddr) -> bool,
    ) -> Result<()> {
        let is_stale = |target: &&Target| {
            target.checked_address().is_some_and(&in_scope) && !names.contains_key(target)
        };
        for stale in self.grants.keys().filter(is_stale).cloned().collect::<Vec<_>>() {
            self.set_grant(stale, None)?;
        }
        names.into_iter().try_for_each(|(target, ports)| self.set_grant(target, Some(&ports)))
    }

    /// Replaces all grants by those of `policy`, and by `learned`.
    pub fn set_policy(
        &mut self,
        policy: &Policy,
        mut learned: HashMap<IpAddr, Ports>,
        now: Moment,
    ) -> Result<()> {
        let audit = policy.mode() == Mode::Audit;

        for target in self.grants.keys() {
            if let Target::Learned(address) = *target {
                learned.entry(address).or_default();
            }
        }
        self.set_networks(Target::Listed, policy.networks(now))?;
        self.set_grant(Target::Host, Some(&policy.host_ports(now)))?;

        let ranges = policy.ranges(now);
        if let Some(namespace) = &self.namespace {
            namespace.write(|table| table.set_listed(self.id, &ranges))?;
        }
        self.ranges = ranges;

        self.set_learned(learned.into_iter().collect())?;
        let flags = self.flags_with(SANDBOX_AUDIT, audit);
        if self.maps.lock().sandbox(self.id).is_some_and(|entry| entry.flags == flags) {
            return Ok(());
        }
        self.set_entry(ebpf::Sandbox { flags, ..self.entry })
    }

    /// Lets in the callers that `policy` allows. Only the hooks judge those.
    pub fn set_inbound(&mut self, callers: Vec<(IpNet, Ports)>) -> Result<()> {
        self.set_networks(Target::Inbound, callers)
    }

    /// Replaces the grants of one `kind`.
    fn set_networks(
        &mut self,
        kind: fn(IpNet) -> Target,
        mut networks: Vec<(IpNet, Ports)>,
    ) -> Result<()> {
        let kept = HashSet::<_>::from_iter(networks.iter().map(|(network, _)| *network));
        let mut stale = Vec::from_iter(self.grants.keys().filter_map(|target| match *target {
            Target::Listed(network) | Target::Inbound(network) => {
                (kind(network) == *target && !kept.contains(&network)).then_some(network)
            }
            _ => None,
        }));
        // In this order, each address has at every moment either its old ports or its new ones.
        networks.sort_by_key(|(network, _)| Reverse(network.prefix_len()));
        stale.sort_by_key(|network| network.prefix_len());
        for (network, ports) in &networks {
            self.set_grant(kind(*network), Some(ports))?;
        }
        stale.into_iter().try_for_each(|network| self.set_grant(kind(network), None))
    }

    /// Has open flows judged again by the grants as they are now.
    pub fn rejudge_flows(&mut self, now: Moment) -> Result<()> {
        self.set_entry(ebpf::Sandbox {
            generation: self.entry.generation.wrapping_add(1),
            ..self.entry
        })?;
        let Some(namespace) = &self.namespace else { return Ok(()) };
        namespace
            .write(|table| table.end_flows(self.id, |to| self.keeps_open(to, Protocol::Udp, now)))
    }

    /// Whether a flow that is already open may go on.
    pub fn keeps_open(&self, to: SocketAddr, protocol: Protocol, now: Moment) -> bool {
        let allows =
            |ports: &Ports| ports.find(protocol, to.port()).is_some_and(|span| now < span.deadline);
        let granted =
            |target| self.grants.get(&target).and_then(Option::as_ref).is_some_and(allows);
        if to.ip().is_loopback() {
            return granted(Target::Host);
        }
        granted(Target::Learned(to.ip()))
            || self.ranges.iter().any(|(range, ports)| range.contains(&to.ip()) && allows(ports))
    }

    /// Removes the sandbox from both walls, going on past errors.
    pub fn remove(&mut self) -> Vec<anyhow::Error> {
        let mut results = vec![self.maps.lock().remove_sandbox(self.id)];
        for target in self.grants.keys().cloned().collect::<Vec<_>>() {
            results.push(self.set_grant(target, None));
        }
        if let Some(namespace) = self.namespace.take() {
            results.push(namespace.write(|table| table.remove(self.id)));
        }
        results.into_iter().filter_map(Result::err).collect()
    }

    fn flags_with(&self, flag: u32, is_set: bool) -> u32 {
        if is_set { self.entry.flags | flag } else { self.entry.flags & !flag }
    }

    fn set_entry(&mut self, entry: ebpf::Sandbox) -> Result<()> {
        self.maps.lock().set_sandbox(self.id, entry)?;
        self.entry = entry;
        Ok(())
    }

    fn set_grant(&mut self, target: Target, ports: Option<&Ports>) -> Result<()> {
        let (mut entry, old) = match self.grants.entry(target) {
            Entry::Occupied(entry) if ports.is_some() && entry.get().as_ref() == ports => {
                return Ok(());
            }
            // If the write fails halfway, the target must still be known, to be removed later.
            Entry::Occupied(mut entry) => {
                let old = entry.insert(None);
                (entry, old)
            }
            Entry::Vacant(place) => (place.insert_entry(None), Some(Ports::default())),
        };
        self.maps.lock().set_grant(self.id, entry.key(), ports, old.as_ref())?;
        match ports {
            Some(ports) => entry.insert(Some(ports.clone())),
            None => entry.remove(),
        };
        Ok(())
    }
}
