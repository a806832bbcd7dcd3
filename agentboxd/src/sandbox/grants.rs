//! Working out all of a sandbox's grants again, from its policy and what it has learned.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use agentbox_policies::{Moment, Ports};
use anyhow::Result;

use super::{Chain, Sandbox, State};
use crate::{clock, kernel::maps::Target, shared::Host};

impl Sandbox {
    /// Closes the addresses that were crowded out, to all but the connections that they have.
    pub(super) fn close_evicted(&self, state: &mut State) {
        if state.learned.evicted() == 0 {
            return;
        }
        let connections =
            state.walls.namespace().map(|it| it.connections.list(&self.cgroup.subtree()));
        let connections = connections.and_then(Result::ok).unwrap_or_default();
        let in_use: HashSet<_> =
            connections.iter().map(|connection| connection.remote().ip()).collect();
        let changed = state.learned.take_evicted(|address| in_use.contains(&address));
        state.regrant(&self.host, changed);
    }
}

impl State {
    /// Makes both walls hold what the policy and the lessons now come to.
    pub(super) fn sync(&mut self, host: &Host) -> Result<()> {
        let now = clock::now();
        let own = self.record.container.iter().flat_map(|container| &container.addresses);
        let addresses = self
            .learned
            .lessons()
            .chain(self.learned.retired())
            .map(|lesson| &lesson.address)
            .chain(self.hosts.0.keys());
        let (grants, names) = self.grants(host, &addresses.chain(own).copied().collect(), now);
        self.walls.set_names(names, |_| true)?;
        self.walls.set_policy(&self.policies.enforced, grants, now)
    }

    /// Brings the walls up to date for addresses that have lost a lesson.
    pub(super) fn regrant(&mut self, host: &Host, addresses: Vec<IpAddr>) {
        if addresses.is_empty() {
            return;
        }
        let addresses = HashSet::from_iter(addresses);
        let (grants, names) = self.grants(host, &addresses, clock::now());
        let written = self.walls.set_learned(grants.into_iter().collect());
        if let Err(error) = written.and(self.walls.set_names(names, |it| addresses.contains(&it))) {
            log::warn!(
                "{}: an old address stays open until it expires: {error:#}",
                self.record.name
            );
        }
    }

    /// A container's own address is its loopback by another name.
    pub(super) fn is_itself(&self, address: IpAddr) -> bool {
        self.record
            .container
            .as_ref()
            .is_some_and(|container| container.addresses.contains(&address))
    }

    /// The names behind an address, from DNS and from `/etc/hosts`.
    pub(super) fn chains_behind(&self, address: IpAddr) -> impl Iterator<Item = (Chain, Moment)> {
        let answered =
            self.learned.about(address).map(|lesson| (lesson.chain.clone(), lesson.expires));
        let listed = self.hosts.0.get(&address).into_iter().flatten();
        answered.chain(listed.map(|name| (Chain::new(name.clone()), Moment::NEVER)))
    }

    /// The open ports of these addresses, and the server names that may be asked for there.
    fn grants(
        &self,
        host: &Host,
        addresses: &HashSet<IpAddr>,
        now: Moment,
    ) -> (HashMap<IpAddr, Ports>, HashMap<Target, Ports>) {
        let (mut grants, mut names) = (HashMap::new(), HashMap::<_, Ports>::new());
        for &address in addresses {
            let (is_own, mut open) = (host.addresses.lock().contains(address), Ports::default());
            for (chain, expires) in self.chains_behind(address) {
                let ports = self
                    .policies
                    .enforced
                    .admit(&chain.names(), address, is_own, now)
                    .unwrap_or_default();
                open = open.union(&ports.clone().expiring(expires));
                for (target, ports) in self.name_grants(address, &chain, ports, expires, now) {
                    let known = names.entry(target).or_default();
                    *known = known.union(&ports);
                }
            }
            if self.is_itself(address) {
                open = Ports::everything();
                names.insert(Target::Unchecked(address), Ports::everything());
            }
            grants.insert(address, open);
        }
        (grants, names)
    }

    /// A name does not expire by itself: its address does, and renewing that is enough.
    pub(super) fn name_grants(
        &self,
        address: IpAddr,
        chain: &Chain,
        ports: Ports,
        expires: Moment,
        now: Moment,
    ) -> impl Iterator<Item = (Target, Ports)> + use<> {
        let unchecked = self.policies.enforced.unchecked(chain.origin(), address, &ports, now);
        [
            (Target::Unchecked(address), unchecked.expiring(expires)),
            (Target::Name(address, chain.origin().clone()), ports),
        ]
        .into_iter()
        .filter(|(_, ports)| !ports.is_empty())
    }
}
