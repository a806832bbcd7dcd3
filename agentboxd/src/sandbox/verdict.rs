//! The verdicts on one lookup: whether its name may be asked for, and what its answer opens.

use std::{collections::HashMap, net::IpAddr};

use agentbox_api::log::Kind;
use agentbox_policies::{
    Destination, DomainName, Host as Machine, Policy, Ports, Protocol, Reason, Refusal,
};
use anyhow::Result;

use super::{Chain, Sandbox, State, learned::Lesson};
use crate::{clock, denial::Denial};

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
}

impl State {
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
}
