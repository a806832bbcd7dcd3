//! Putting the policy and what was learned together: what to grant, and why something was denied.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
};

use agentbox_api::log::Kind;
use agentbox_policies::{
    Destination, DomainName, Host as Machine, Mode, Moment, Ports, Protocol, Reason, Refusal,
};
use anyhow::Result;

use super::{Chain, Sandbox, State, learned::Lesson};
use crate::{clock, daemon::Host, denial::Denial};

/// How many allowed names are followed to one alias.
const MAX_ORIGINS: usize = 8;

fn any_port(name: &DomainName) -> Destination {
    Destination { host: Machine::Name(name.clone()), port: None, protocol: Protocol::Tcp }
}

impl Sandbox {
    /// The ways in which `name` is allowed: by a rule, or as an alias of an allowed name.
    pub fn chains_to(&self, name: &DomainName) -> Result<Vec<Chain>, Denial> {
        let (state, now) = (self.state.lock(), clock::now());
        let verdict = state.policy.decide(&any_port(name), now);
        let mut chains = Vec::from_iter(verdict.is_ok().then(|| Chain::new(name.clone())));
        if !verdict.is_err_and(|refusal| refusal.reason == Reason::DenyRule) {
            let is_allowed =
                |chain: &&Chain| state.policy.decide(&any_port(chain.origin()), now).is_ok();
            let aliases = state.learned.leading_to(name, now).filter(is_allowed);
            chains.extend(aliases.take(MAX_ORIGINS).cloned());
        }
        match verdict {
            Err(refusal) if chains.is_empty() => Err(state.denial(Kind::Dns, Some(name), refusal)),
            _ => Ok(chains),
        }
    }

    /// Lets the targets in `chain` be looked up, unless a deny rule names one.
    pub fn follow(&self, chain: &Chain, ttl: u32) -> Result<(), Denial> {
        let (mut state, now) = (self.state.lock(), clock::now());
        for name in chain.names().iter().skip(1) {
            if let Err(refusal) = state.policy.decide(&any_port(name), now)
                && refusal.reason == Reason::DenyRule
            {
                return Err(state.denial(Kind::Dns, Some(name), refusal));
            }
        }
        state.learned.note_aliases(chain, self.host.expiry(ttl));
        Ok(())
    }

    /// Opens the addresses of an answer in both walls. Gives, for as many of them as the sandbox
    /// can hold, nothing or why it must be withheld. If this fails, nothing was opened.
    pub fn admit(&self, chains: &[Chain], answer: &[(IpAddr, u32)]) -> Result<Vec<Option<Denial>>> {
        let (mut state, now) = (self.state.lock(), clock::now());
        let chains = &chains[..chains.len().min(state.learned.capacity())];
        let room = state.learned.capacity() / chains.len().max(1);
        let (mut verdicts, mut lessons, mut grants) = (Vec::new(), Vec::new(), HashMap::new());
        for &(address, ttl) in answer.iter().take(room) {
            let (address, expires) = (address.to_canonical(), self.host.expiry(ttl));
            let is_own = self.host.addresses.lock().contains(address);
            let (mut admitted, mut denial) = (false, None);
            for chain in chains {
                match state.policy.admit(&chain.names(), address, is_own, now) {
                    Ok(ports) => {
                        let open = || state.walls.learned(address).cloned().unwrap_or_default();
                        let grant: &mut Ports = grants.entry(address).or_insert_with(open);
                        *grant = grant.union(&ports.expiring(expires));
                        admitted = true;
                    }
                    Err(refusal) => {
                        let refused = state.denial(Kind::Dns, Some(chain.origin()), refusal);
                        denial = Some(Denial { address: Some(address), ..refused });
                    }
                }
                if admitted || state.policy.mode() == Mode::Audit {
                    lessons.push(Lesson { address, chain: chain.clone(), expires });
                }
            }
            verdicts.push(denial.filter(|_| !admitted));
        }
        state.walls.set_learned(grants.into_iter().collect())?;

        let evicted = state.learned.add(lessons).into_iter();
        let evicted: HashMap<_, _> =
            evicted.map(|address| (address, state.ports(&self.host, address, now))).collect();
        if let Err(error) = state.walls.set_learned(evicted.into_iter().collect()) {
            log::warn!("{}: an old address stays open until it expires: {error:#}", self.name);
        }
        Ok(verdicts)
    }

    /// Why the kernel denied a destination. It knows only that there was no grant.
    pub fn explain(&self, kind: Kind, to: SocketAddr, protocol: Protocol) -> Denial {
        let (state, now) = (self.state.lock(), clock::now());
        let address = to.ip();
        let at = |host| Destination { host, port: Some(to.port()), protocol };
        let because = |reason| Refusal { reason, rule: None };
        let by_address = match state.policy.decide(&at(Machine::Address(address)), now) {
            Err(refusal) => refusal,
            // Allowed by now, or one of the few places that no rule leads to, such as a sibling.
            Ok(_) if address.is_loopback() => because(Reason::HostPort),
            Ok(_) => because(Reason::BareAddress),
        };
        let by_name = state.chains(address).map(|(chain, _)| {
            let is_own = self.host.addresses.lock().contains(address);
            let by_rule = state.policy.decide(&at(Machine::Name(chain.origin().clone())), now);
            let refusal = match (by_rule, state.policy.admit(&chain.names(), address, is_own, now))
            {
                (Err(refusal), _) | (_, Err(refusal)) => refusal,
                (_, Ok(ports)) if ports.find(protocol, to.port()).is_some() => {
                    because(Reason::ExpiredAddress)
                }
                (_, Ok(ports)) if ports.is_empty() => by_address,
                _ => because(Reason::DenyRule),
            };
            (Some(chain.origin().clone()), refusal)
        });
        // Of the names that share the address, the one that needs no new rule; else the latest.
        let best = by_name.min_by_key(|(_, refusal)| refusal.reason != Reason::ExpiredAddress);
        let (name, refusal) = match best.filter(|_| !address.is_loopback()) {
            Some((name, _)) if by_address.reason == Reason::DenyRule => (name, by_address),
            Some(best) => best,
            None => (None, by_address),
        };
        let denial = state.denial(kind, name.as_ref(), refusal);
        Denial { address: Some(address), port: Some(to.port()), protocol: Some(protocol), ..denial }
    }
}

impl State {
    /// Makes both walls hold what the policy and the lessons now come to.
    pub(super) fn sync(&mut self, host: &Host) -> Result<()> {
        let now = clock::now();
        let own = self.record.container.iter().flat_map(|container| &container.addresses);
        let addresses =
            self.learned.lessons().map(|lesson| &lesson.address).chain(self.hosts.0.keys());
        let mut grants = HashMap::new();
        for &address in addresses.chain(own) {
            grants.entry(address).or_insert_with(|| self.ports(host, address, now));
        }
        self.walls.set_policy(&self.policy, grants, now)
    }

    fn ports(&self, host: &Host, address: IpAddr, now: Moment) -> Ports {
        // A container's own address is its loopback by another name.
        if self.record.container.as_ref().is_some_and(|it| it.addresses.contains(&address)) {
            return Ports::everything();
        }
        self.chains(address).fold(Ports::default(), |all, (chain, expires)| {
            let is_own = host.addresses.lock().contains(address);
            let ports = self.policy.admit(&chain.names(), address, is_own, now).unwrap_or_default();
            all.union(&ports.expiring(expires))
        })
    }

    /// The names behind an address, from DNS and from `/etc/hosts`.
    fn chains(&self, address: IpAddr) -> impl Iterator<Item = (Chain, Moment)> {
        let answered =
            self.learned.about(address).map(|lesson| (lesson.chain.clone(), lesson.expires));
        let listed = self.hosts.0.get(&address).into_iter().flatten();
        answered.chain(listed.map(|name| (Chain::new(name.clone()), Moment::NEVER)))
    }

    fn denial(&self, kind: Kind, name: Option<&DomainName>, refusal: Refusal<'_>) -> Denial {
        Denial {
            name: name.cloned(),
            rule: refusal.rule.filter(|_| refusal.reason == Reason::DenyRule).cloned(),
            enforced: self.policy.mode() == Mode::Enforce,
            ..Denial::new(kind, refusal.reason)
        }
    }
}
