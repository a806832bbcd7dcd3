//! The addresses that DNS answers have given a sandbox, and the names that they were given for.
//!
//! A binding holds names and no ports, so that the grants can be computed again under any policy. An
//! expired binding stays until it is evicted. It names the domain in a denial, and it keeps open
//! connections alive through a change of policy.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    net::IpAddr,
};

use agentbox_policies::{DomainName, Moment};
use serde::{Deserialize, Serialize};

const MAX_CHAIN: usize = 16;
const MAX_ALIASES: usize = 256;

/// A name that the policy allows, followed by the targets of its CNAME records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CnameChain {
    origin: DomainName,
    targets: Vec<DomainName>,
}

impl CnameChain {
    pub fn new(origin: DomainName) -> Self {
        Self { origin, targets: Vec::new() }
    }

    pub fn origin(&self) -> &DomainName {
        &self.origin
    }

    pub fn targets(&self) -> &[DomainName] {
        &self.targets
    }

    pub fn names(&self) -> Vec<DomainName> {
        [&self.origin].into_iter().chain(&self.targets).cloned().collect()
    }

    /// `None` if the result is longer than any resolver would follow.
    pub fn followed_by(&self, targets: &[DomainName]) -> Option<Self> {
        let targets = [&self.targets, targets].concat();
        (targets.len() <= MAX_CHAIN).then(|| Self { origin: self.origin.clone(), targets })
    }
}

/// An address that an allowed name resolved to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DnsBinding {
    pub address: IpAddr,
    pub chain: CnameChain,
    pub expires: Moment,
}

/// One sandbox's bindings. When it is full, the least recently answered is evicted.
pub struct BindingTable {
    capacity: usize,
    /// The least time that a binding lasts, in seconds.
    retention: u32,
    /// By serial number, so the least recently answered is first.
    bindings: BTreeMap<u64, DnsBinding>,
    by_address: HashMap<IpAddr, Vec<u64>>,
    /// Chains whose last name may be looked up because their first is allowed. Oldest first.
    aliases: VecDeque<(CnameChain, Moment)>,
    /// Evicted bindings that an open connection may still need. They allow no new connection.
    draining: HashMap<IpAddr, DnsBinding>,
    /// The addresses that have lost a binding since [`Self::take_evicted`].
    evicted: Vec<IpAddr>,
    dropped: u64,
}

impl BindingTable {
    pub fn new(capacity: usize, retention: u32) -> Self {
        Self {
            capacity,
            retention,
            bindings: BTreeMap::new(),
            by_address: HashMap::new(),
            aliases: VecDeque::new(),
            draining: HashMap::new(),
            evicted: Vec::new(),
            dropped: 0,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// When a record that arrives now expires. Clients remember addresses past their TTL, so it
    /// lasts for the retention at least. The extra second is for the part of `now` that has passed.
    pub fn expiry(&self, ttl: u32, now: Moment) -> Moment {
        Moment(now.0.saturating_add(ttl.max(self.retention)).saturating_add(1))
    }

    /// Least recently answered first.
    pub fn iter(&self) -> impl Iterator<Item = &DnsBinding> {
        self.bindings.values()
    }

    /// Every address that has a binding, evicted or not. An address may come more than once.
    pub fn addresses(&self) -> impl Iterator<Item = &IpAddr> {
        self.by_address.keys().chain(self.draining.keys())
    }

    /// The bindings of one address, most recently answered first.
    pub fn of(&self, address: IpAddr) -> impl Iterator<Item = &DnsBinding> {
        let serials = self.by_address.get(&address).into_iter().flatten().rev();
        serials.filter_map(|serial| self.bindings.get(serial)).chain(self.draining.get(&address))
    }

    /// Whether it has this binding, for at least as long.
    pub fn has(&self, binding: &DnsBinding) -> bool {
        self.of(binding.address)
            .any(|it| it.chain == binding.chain && it.expires >= binding.expires)
    }

    /// Adds a binding, or renews the one with the same address and origin.
    pub fn insert(&mut self, mut binding: DnsBinding) {
        let serial = self.bindings.last_key_value().map_or(0, |(last, _)| last + 1);
        let serials = self.by_address.entry(binding.address).or_default();
        let has_same_origin = |old: &u64| {
            self.bindings.get(old).is_some_and(|old| old.chain.origin == binding.chain.origin)
        };
        if let Some(index) = serials.iter().position(has_same_origin)
            && let Some(old) = self.bindings.remove(&serials.remove(index))
        {
            binding.expires = binding.expires.max(old.expires);
        }
        serials.push(serial);
        self.bindings.insert(serial, binding);
        if self.bindings.len() > self.capacity {
            self.evict_oldest();
        }
    }

    fn evict_oldest(&mut self) {
        let Some((oldest, binding)) = self.bindings.pop_first() else { return };
        let address = binding.address;
        let serials = self.by_address.entry(address).or_default();
        serials.retain(|&serial| serial != oldest);
        if serials.is_empty() {
            self.by_address.remove(&address);
        }
        self.draining.insert(address, DnsBinding { expires: Moment(0), ..binding });
        self.evicted.push(address);
        self.dropped += 1;
    }

    /// How many bindings and aliases have had to make room so far.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// How many evictions the walls have not been told of.
    pub fn pending_evictions(&self) -> usize {
        self.evicted.len()
    }

    /// Forgets the evicted bindings that no connection needs. Returns the addresses whose grants
    /// must be computed again.
    pub fn take_evicted(&mut self, in_use: impl Fn(IpAddr) -> bool) -> Vec<IpAddr> {
        let mut kept = 0;
        let unused = self.draining.extract_if(|&address, _| {
            kept += usize::from(in_use(address));
            !in_use(address) || kept > self.capacity
        });
        self.evicted.extend(unused.map(|(address, _)| address));
        std::mem::take(&mut self.evicted)
    }

    /// Lets each target in `chain` be looked up until `expires`.
    pub fn add_aliases(&mut self, chain: &CnameChain, expires: Moment) {
        for length in 1..=chain.targets.len() {
            let targets = chain.targets[..length].into();
            let alias = CnameChain { origin: chain.origin.clone(), targets };
            let known = self.aliases.iter().position(|(known, _)| *known == alias);
            let before = known.and_then(|index| self.aliases.remove(index));
            if self.aliases.len() == MAX_ALIASES {
                self.aliases.pop_front();
                self.dropped += 1;
            }
            self.aliases.push_back((alias, before.map_or(expires, |(_, old)| old.max(expires))));
        }
    }

    /// The unexpired chains that end in `name`, newest first.
    pub fn chains_ending_in(
        &self,
        name: &DomainName,
        now: Moment,
    ) -> impl Iterator<Item = &CnameChain> {
        let aliases = self.aliases.iter().rev().filter(move |(_, expires)| now < *expires);
        aliases.map(|(chain, _)| chain).filter(move |chain| chain.targets.last() == Some(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_answered_goes_first_and_a_shorter_life_never_cuts_a_longer() {
        let address = |last_byte| IpAddr::from([192, 0, 2, last_byte]);
        let mut table = BindingTable::new(2, 1);
        for (last_byte, expires) in [(1, 900), (2, 100), (1, 100), (3, 100)] {
            let chain = CnameChain::new("a.test".parse().unwrap());
            table.insert(DnsBinding {
                address: address(last_byte),
                chain,
                expires: Moment(expires),
            });
        }
        assert_eq!(table.take_evicted(|_| true), [address(2)]);
        let left = Vec::from_iter(table.iter().map(|it| (it.address, it.expires.0)));
        assert_eq!(left, [(address(1), 900), (address(3), 100)]);
    }
}
