//! Putting the policy and what was learned together: what may be looked up, and what that opens.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use agentbox_api::log::Kind;
use agentbox_policies::{
    Destination, DomainName, Host as Machine, Moment, Policy, Ports, Protocol, Reason, Refusal,
};
use anyhow::Result;

use super::{Chain, Sandbox, State, learned::Lesson};
use crate::{clock, denial::Denial, kernel::maps::Target, shared::Host};

/// How many allowed names are followed to one alias.
const MAX_ORIGINS: usize = 8;

/// Evictions reach the walls each second, or as soon as there are this many.
const EVICTION_BATCH: usize = 512;
const RECENT_NAMES: usize = 64;

fn any_port(name: &DomainName) -> Destination {
    Destination { host: Machine::Name(name.clone()), port: None, protocol: Protocol::Tcp }
}

impl Sandbox {
    /// The ways in which `name` may be looked up: by a rule, or as an alias of an allowed name.
    pub fn chains_to(&self, name: &DomainName) -> Result<Vec<Chain>, Box<Denial>> {
        let state = self.state.lock();
        let chains = state.chains_to(&state.policies.enforced, name);
        chains.map_err(|refusal| state.denial(Kind::Dns, Some(name), refusal, true).into())
    }

    /// Why the sandbox's own rules refuse `name`, though in audit mode it is looked up anyway.
    pub fn objection_to(&self, name: &DomainName) -> Option<Denial> {
        let state = self.state.lock();
        let refusal = state.chains_to(state.policies.own(), name).err()?;
        Some(state.denial(Kind::Dns, Some(name), refusal, false))
    }

    /// Notes that a lookup of `name` was denied, and says whether one of `earlier` just was.
    pub fn note_denied(&self, name: &DomainName, earlier: &[DomainName]) -> bool {
        let recent = &mut self.state.lock().denied_names;
        if recent.len() == RECENT_NAMES {
            recent.pop_front();
        }
        recent.push_back(name.clone());
        earlier.iter().any(|name| recent.contains(name))
    }

    pub fn audits(&self) -> bool {
        self.state.lock().policies.audited.is_some()
    }

    /// Lets the targets in `chain` be looked up, unless a deny rule names one.
    pub fn follow(&self, chain: &Chain, ttl: u32) -> Result<(), Box<Denial>> {
        let (mut state, now) = (self.state.lock(), clock::now());
        for name in chain.names().iter().skip(1) {
            if let Err(refusal) = state.policies.enforced.decide(&any_port(name), now)
                && refusal.reason == Reason::DenyRule
            {
                return Err(state.denial(Kind::Dns, Some(name), refusal, true).into());
            }
        }
        state.learned.note_aliases(chain, self.host.expiry(ttl));
        Ok(())
    }

    /// Opens the addresses of an answer in both walls. Gives, for as many of them as the sandbox
    /// can hold, nothing or why it is denied. If this fails, nothing was opened.
    pub fn admit(&self, chains: &[Chain], answer: &[(IpAddr, u32)]) -> Result<Vec<Option<Denial>>> {
        let (mut state, now) = (self.state.lock(), clock::now());
        let chains = &chains[..chains.len().min(state.learned.capacity())];
        let room = state.learned.capacity() / chains.len().max(1);
        let (mut verdicts, mut lessons, mut grants) = (Vec::new(), Vec::new(), HashMap::new());
        let mut names = Vec::new();
        for &(address, ttl) in answer.iter().take(room) {
            let (address, expires) = (address.to_canonical(), self.host.expiry(ttl));
            let is_own = self.host.addresses.lock().contains(address);
            let judge = |policy: &Policy, enforced| {
                let admit = |chain: &Chain| policy.admit(&chain.names(), address, is_own, now);
                let refusals: Option<Vec<_>> =
                    chains.iter().map(|it| Some((it, admit(it).err()?))).collect();
                let (chain, refusal) = refusals?.into_iter().next()?;
                let denial = state.denial(Kind::Dns, Some(chain.origin()), refusal, enforced);
                Some(Denial { address: Some(address), ..denial })
            };
            let mut is_admitted = false;
            for chain in chains {
                let Ok(ports) = state.policies.enforced.admit(&chain.names(), address, is_own, now)
                else {
                    continue;
                };
                names.extend(state.name_grants(address, chain, ports.clone(), expires, now));
                let open = || state.walls.learned(address).cloned().unwrap_or_default();
                let grant: &mut Ports = grants.entry(address).or_insert_with(open);
                *grant = grant.union(&ports.expiring(expires));
                lessons.push(Lesson { address, chain: chain.clone(), expires });
                is_admitted = true;
            }
            verdicts.push(match is_admitted {
                true => state.policies.audited.as_ref().and_then(|own| judge(own, false)),
                false => judge(&state.policies.enforced, true),
            });
        }
        state.walls.set_learned(grants.into_iter().collect())?;
        let named = state.walls.add_names(names);
        if named.is_err() {
            state.regrant(
                &self.host,
                answer.iter().map(|(address, _)| address.to_canonical()).collect(),
            );
        }
        named?;

        state.learned.add(lessons);
        if state.learned.evicted() >= EVICTION_BATCH {
            self.close_evicted(&mut state);
        }
        Ok(verdicts)
    }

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
    fn regrant(&mut self, host: &Host, addresses: Vec<IpAddr>) {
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

    fn chains_to<'a>(
        &self,
        policy: &'a Policy,
        name: &DomainName,
    ) -> Result<Vec<Chain>, Refusal<'a>> {
        let now = clock::now();
        let verdict = policy.decide(&any_port(name), now);
        let mut chains = Vec::from_iter(verdict.is_ok().then(|| Chain::new(name.clone())));
        if !verdict.is_err_and(|refusal| refusal.reason == Reason::DenyRule) {
            let is_allowed = |chain: &&Chain| policy.decide(&any_port(chain.origin()), now).is_ok();
            let aliases = self.learned.leading_to(name, now).filter(is_allowed);
            chains.extend(aliases.take(MAX_ORIGINS).cloned());
        }
        match verdict {
            Err(refusal) if chains.is_empty() => Err(refusal),
            _ => Ok(chains),
        }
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
    fn name_grants(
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
