//! What the sets should hold for each sandbox of a namespace, and keeping the kernel's the same.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use agentbox_policies::{Ports, check_intervals};
use anyhow::{Context, Result};
use netlink_packet_netfilter::nftables::{NfTablesMessage, RuleAttribute, RuleMessage};

use super::{
    dump::{self, Attributes},
    element::{Element, GrantSets},
    names::TABLE,
    scope::Scope,
    transaction::{Transaction, in_inet},
};
use crate::{host::cgroup::CgroupId, kernel::netlink::Netlink};

const LEARNED: GrantSets = GrantSets {
    ports: ["learned4", "learned6"],
    hosts: ["learned_hosts4", "learned_hosts6"],
    ranges: ["learned_ranges4", "learned_ranges6"],
};
const LISTED: GrantSets = GrantSets {
    ports: ["listed4", "listed6"],
    hosts: ["listed_hosts4", "listed_hosts6"],
    ranges: ["listed_ranges4", "listed_ranges6"],
};
const TUNNELS: &str = "tunnels";
/// Each set of flows, with the set of those among them that were just renewed.
const FLOWS: [[&str; 2]; 2] = [["flows4", "renewed4"], ["flows6", "renewed6"]];
const FINGERPRINT: &str = "fingerprint";
const COUNTERS: &str = "sandboxes";

/// Disjoint ranges of addresses, each with its open ports.
pub type Ranges = Vec<(RangeInclusive<IpAddr>, Ports)>;

pub struct Table {
    socket: Netlink,
    /// Set once the table is in force. Until then changes are only noted.
    installed: Option<Scope>,
    sandboxes: HashMap<CgroupId, SandboxElements>,
    tunnels: Vec<Element>,
}

/// One sandbox's part of the sets.
#[derive(Default)]
struct SandboxElements {
    /// All that does not come from DNS.
    fixed: Vec<Element>,
    learned: HashMap<IpAddr, Ports>,
}

impl Table {
    /// For the calling thread's network namespace.
    pub fn open() -> io::Result<Self> {
        let socket = Netlink::open(rustix::net::netlink::NETFILTER)?;
        Ok(Self { socket, installed: None, sandboxes: HashMap::new(), tunnels: Vec::new() })
    }

    pub fn scope(&self) -> Option<Scope> {
        self.installed
    }

    /// Replaces all elements in one step. Counters and flows carry on.
    pub fn fill(&mut self, scope: Scope) -> Result<()> {
        let mut transaction = Transaction::begin();
        let sets = [LEARNED, LISTED]
            .into_iter()
            .flat_map(|sets| [sets.ports, sets.hosts, sets.ranges])
            .flatten();
        sets.chain(["slice", "unmanaged", "marks", TUNNELS]).for_each(|set| transaction.flush(set));
        for (counter, _) in dump::elements(&self.socket, COUNTERS)? {
            if counter.owner().is_none_or(|owner| !self.sandboxes.contains_key(&owner)) {
                transaction.delete(&counter);
            }
        }
        super::ranges::replace_rules(
            &mut transaction,
            [LISTED.ranges, LEARNED.ranges],
            scope.sandbox_level,
        );
        transaction.add(&Element::cgroup("slice", scope.cgroup));
        self.tunnels.iter().for_each(|port| transaction.add(port));
        for (&id, sandbox) in &self.sandboxes {
            sandbox.elements(id).for_each(|element| transaction.add(&element));
        }
        transaction.commit(&self.socket).context("cannot fill the nftables sets")?;
        self.installed = Some(scope);

        let mut transaction = Transaction::begin();
        transaction.flush(FINGERPRINT);
        transaction.add(&self.fingerprint(scope)?);
        Ok(transaction.commit(&self.socket)?)
    }

    /// Whether the kernel has this daemon's rules, and nobody has added or deleted one.
    pub fn has_rules(&self, scope: Scope) -> bool {
        let found = dump::elements(&self.socket, FINGERPRINT).ok().and_then(|mut set| set.pop());
        found.is_some_and(|(found, _)| self.fingerprint(scope).is_ok_and(|now| now == found))
    }

    fn fingerprint(&self, scope: Scope) -> io::Result<Element> {
        let hash = super::rules::fingerprint(scope, self.count_rules()?);
        Ok(Element::with_key(FINGERPRINT, &hash.to_ne_bytes()))
    }

    /// Leaves a sandbox whose grants are unknown to the hooks. Call this before the table is installed.
    pub fn exempt(&mut self, id: CgroupId) {
        // The counter is named so that it is removed with the sandbox.
        self.sandboxes.entry(id).or_default().fixed =
            vec![Element::cgroup("unmanaged", id), Element::cgroup(COUNTERS, id)];
    }

    fn count_rules(&self) -> io::Result<usize> {
        let ours = RuleMessage { attributes: vec![RuleAttribute::Table(TABLE.into())] };
        Ok(self.socket.dump::<Attributes>(in_inet(NfTablesMessage::GetRule(ours)))?.len())
    }

    pub fn set_tunnels(&mut self, ports: &[u16]) -> Result<()> {
        let tunnels = ports.iter().map(|port| Element::with_key(TUNNELS, &port.to_be_bytes()));
        let tunnels: Vec<_> = tunnels.collect();
        self.replace(&self.tunnels, &tunnels)?;
        self.tunnels = tunnels;
        Ok(())
    }

    /// Adds a sandbox, or replaces its address rules.
    pub fn set_listed(&mut self, id: CgroupId, ranges: &Ranges) -> Result<()> {
        let mut fixed =
            vec![Element::cgroup(COUNTERS, id), Element::cgroup("marks", id).marked(mark(id))];
        check_intervals(ranges).map_err(anyhow::Error::msg)?;
        fixed.extend(listed(id, ranges));
        let old = self.sandboxes.get(&id).map(|sandbox| sandbox.fixed.as_slice());
        self.replace(old.unwrap_or_default(), &fixed)?;
        self.sandboxes.entry(id).or_default().fixed = fixed;
        Ok(())
    }

    /// Opens exactly these ports on these addresses.
    pub fn set_learned(&mut self, id: CgroupId, changes: &[(IpAddr, Ports)]) -> Result<()> {
        let sandbox =
            self.sandboxes.get(&id).context("the sandbox is not in the nftables table")?;
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for (address, ports) in changes {
            old.extend(
                sandbox.learned.get(address).into_iter().flat_map(|old| learned(id, *address, old)),
            );
            new.extend(learned(id, *address, ports));
        }
        self.replace(&old, &new)?;
        let sandbox = self.sandboxes.entry(id).or_default();
        for (address, ports) in changes {
            match ports.is_empty() {
                true => sandbox.learned.remove(address),
                false => sandbox.learned.insert(*address, ports.clone()),
            };
        }
        Ok(())
    }

    /// Ends the sandbox's UDP flows but for those to `keep`.
    pub fn end_flows(&self, id: CgroupId, keep: impl Fn(SocketAddr) -> bool) -> Result<()> {
        let mut ended = Vec::new();
        for sets in FLOWS.into_iter().filter(|_| self.installed.is_some()) {
            for (flow, _) in dump::elements(&self.socket, sets[0])? {
                if flow.owner() == Some(id) && !flow.destination().is_some_and(&keep) {
                    // From both, since a packet can renew the flow after this dump.
                    ended
                        .extend(sets.map(|set| Element { set, ..flow.clone() }.may_have_expired()));
                }
            }
        }
        self.replace(&ended, &[])
    }

    pub fn remove(&mut self, id: CgroupId) -> Result<()> {
        let Some(sandbox) = self.sandboxes.remove(&id) else { return Ok(()) };
        self.replace(&sandbox.elements(id).collect::<Vec<_>>(), &[])?;
        self.end_flows(id, |_| false)
    }

    /// The sandbox whose refused packets bear this mark.
    pub fn sandbox_with_mark(&self, packet_mark: u32) -> Option<CgroupId> {
        let likely = CgroupId(packet_mark.into());
        let known = self.sandboxes.contains_key(&likely).then_some(likely);
        known.or_else(|| self.sandboxes.keys().copied().find(|&id| mark(id) == packet_mark))
    }

    /// How many packets of each sandbox have been refused.
    pub fn refused(&self) -> io::Result<Vec<(CgroupId, u64)>> {
        let counters = dump::elements(&self.socket, COUNTERS)?.into_iter();
        Ok(counters.filter_map(|(counter, packets)| Some((counter.owner()?, packets))).collect())
    }

    fn replace(&self, old: &[Element], new: &[Element]) -> Result<()> {
        if self.installed.is_none() {
            return Ok(());
        }
        let mut transaction = Transaction::begin();
        missing(old, new).for_each(|element| transaction.delete(element));
        missing(new, old).for_each(|element| transaction.add(element));
        transaction.commit(&self.socket).context("cannot write to the nftables sets")
    }
}

impl SandboxElements {
    fn elements(&self, id: CgroupId) -> impl Iterator<Item = Element> {
        let from_dns =
            self.learned.iter().flat_map(move |(&address, ports)| learned(id, address, ports));
        self.fixed.iter().cloned().chain(from_dns)
    }
}

/// The elements that `others` lacks, each once.
fn missing<'a>(
    elements: &'a [Element],
    others: &'a [Element],
) -> impl Iterator<Item = &'a Element> {
    let mut seen: BTreeSet<_> = others.iter().collect();
    elements.iter().filter(move |&element| seen.insert(element))
}

fn listed(id: CgroupId, ranges: &Ranges) -> impl Iterator<Item = Element> {
    ranges.iter().flat_map(move |(addresses, ports)| {
        ports.spans().iter().map(move |span| Element::grant(&LISTED, id, addresses, span))
    })
}

fn learned(id: CgroupId, address: IpAddr, ports: &Ports) -> impl Iterator<Item = Element> {
    ports.spans().iter().map(move |span| Element::grant(&LEARNED, id, &(address..=address), span))
}

/// Cgroup ids count up, so the low half tells apart those that exist at one time.
fn mark(id: CgroupId) -> u32 {
    id.0 as u32
}
