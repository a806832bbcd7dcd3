//! The first wall's state: the maps that the hooks read and write.

use std::{
    collections::HashSet,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::fd::AsRawFd,
    time::Duration,
};

use agentbox_ebpf::{
    self as ebpf, Budget, Endpoint, Grant, GrantKey, MAX_NAME, MAX_SPANS, NameKey, Sender,
    SenderKey, Stamp,
};
use agentbox_policies::{DomainName, Ports, Protocol};
use anyhow::{Context, Result};
use aya::maps::{HashMap, LpmTrie, MapData, MapError, SkStorage, lpm_trie::Key};
use ipnet::IpNet;

use super::{
    flows::FlowCounts,
    hooks::Object,
    inspectors::Inspectors,
    protocol::{PROTOCOLS, protocol_number},
};
use crate::{clock, host::cgroup::CgroupId, policy::Target};

/// After this long, a port that sent a query may be someone else's.
const SENDER_LIFE: Duration = Duration::from_secs(10);
/// The same for a query that had to wait for this daemon to start. It is glibc's longest timeout.
const WAITING_SENDER_LIFE: Duration = Duration::from_secs(30);
const BPF_NOEXIST: u64 = 1;

type Senders = HashMap<MapData, SenderKey, Sender>;

pub struct Maps {
    pub flows: FlowCounts,
    pub inspectors: Inspectors,
    sandboxes: HashMap<MapData, u64, ebpf::Sandbox>,
    grants: LpmTrie<MapData, GrantKey, Grant>,
    names: LpmTrie<MapData, NameKey, Grant>,
    stamps: SkStorage<MapData, Stamp>,
    dns_clients: Senders,
    udp_senders: Senders,
    budgets: HashMap<MapData, u64, Budget>,
    host_addresses: HashMap<MapData, [u8; 16], u8>,
    /// When this daemon opened the maps, since boot.
    opened_at: Duration,
}

impl Maps {
    pub fn take(object: &mut Object) -> Result<Self> {
        Ok(Self {
            flows: FlowCounts::take(object)?,
            inspectors: Inspectors::take(object)?,
            sandboxes: object.take_map("sandboxes")?.try_into()?,
            grants: object.take_map("grants")?.try_into()?,
            names: object.take_map("names")?.try_into()?,
            stamps: object.take_map("stamps")?.try_into()?,
            dns_clients: object.take_map("askers")?.try_into()?,
            udp_senders: object.take_map("diallers")?.try_into()?,
            budgets: object.take_map("budgets")?.try_into()?,
            host_addresses: object.take_map("host_addresses")?.try_into()?,
            opened_at: clock::since_boot(),
        })
    }

    pub fn sandboxes(&self) -> Vec<CgroupId> {
        self.budgets.keys().flatten().map(CgroupId).collect()
    }

    pub fn sandbox(&self, id: CgroupId) -> Option<ebpf::Sandbox> {
        self.sandboxes.get(&id.0, 0).ok()
    }

    pub fn set_sandbox(&mut self, id: CgroupId, sandbox: ebpf::Sandbox) -> Result<()> {
        let budget = self.budgets.insert(id.0, Budget::default(), BPF_NOEXIST);
        ignore(libc::EEXIST, budget).context("cannot write the sandbox to its BPF map")?;
        let has_run = self.sandbox(id).is_some();
        self.flows.start(id, has_run).context("cannot count the sandbox's flows")?;
        self.sandboxes.insert(id.0, sandbox, 0).context("cannot write the sandbox to its BPF map")
    }

    pub fn remove_sandbox(&mut self, id: CgroupId) -> Result<()> {
        let mut remove = || {
            ignore(libc::ENOENT, self.sandboxes.remove(&id.0))?;
            self.flows.remove(id)?;
            self.inspectors.remove(id)?;
            // Last, since it is what tells the next daemon that something is left.
            anyhow::Ok(ignore(libc::ENOENT, self.budgets.remove(&id.0))?)
        };
        remove().context("cannot remove the sandbox from its BPF map")
    }

    /// Tells the hooks where, besides loopback, a native sandbox may find listeners of its own.
    pub fn set_host_addresses(&mut self, addresses: &[IpAddr]) -> Result<()> {
        let wanted = addresses.iter().filter(|it| !it.is_loopback());
        let wanted: HashSet<_> = wanted.copied().map(ebpf::address_bytes).collect();
        let known: HashSet<_> = self.host_addresses.keys().collect::<Result<_, _>>()?;
        known.difference(&wanted).try_for_each(|old| self.host_addresses.remove(old))?;
        Ok(wanted.difference(&known).try_for_each(|new| self.host_addresses.insert(new, 0, 0))?)
    }

    /// Every target that has a grant.
    pub fn targets(&self) -> Vec<(CgroupId, Target)> {
        let names = self.names.keys().flatten().map(|key| name_of(&key.data()));
        self.grants.keys().flatten().map(|key| target_of(&key)).chain(names).collect()
    }

    /// Opens exactly `ports` on `target`, or forgets it. `old` is what the map has, if that is known.
    pub fn set_grant(
        &mut self,
        id: CgroupId,
        target: &Target,
        ports: Option<&Ports>,
        old: Option<&Ports>,
    ) -> Result<()> {
        if let Target::Name(address, name) = target {
            // A name that is too long for the key, or has odd bytes, matches nothing and is refused.
            let Some(key) = name_key(id, *address, name) else { return Ok(()) };
            return match ports {
                Some(ports) => self.names.insert(&key, grant(ports, Protocol::Tcp)?, 0),
                None => ignore(libc::ENOENT, self.names.remove(&key)),
            }
            .context("cannot write to the BPF map of names");
        }
        for protocol in PROTOCOLS {
            let key = key(id, target, protocol);
            // A range with no ports must stay, to hide a wider range that has some.
            let needs_entry = |ports: &Ports| {
                matches!(target, Target::Listed(_) | Target::Inbound(_))
                    || ports.spans().iter().any(|span| span.protocol == protocol)
            };
            match ports.filter(|ports| needs_entry(ports)) {
                Some(ports) => self.grants.insert(&key, grant(ports, protocol)?, 0),
                None if old.is_some_and(|old| !needs_entry(old)) => Ok(()),
                None => ignore(libc::ENOENT, self.grants.remove(&key)),
            }
            .context("cannot write to the BPF map of grants")?;
        }
        Ok(())
    }

    /// Makes a socket of the daemon's count as this sandbox's resolver, which only it may reach.
    pub fn stamp_resolver(&mut self, id: CgroupId, socket: &impl AsRawFd) -> Result<()> {
        let stamp = Stamp { sandbox: id.0, flags: ebpf::STAMP_RESOLVER, ..Stamp::default() };
        self.stamps.insert(socket, stamp, 0).context("cannot stamp the DNS socket")
    }

    /// Makes a listener of the daemon's count as one that this sandbox opened itself.
    pub fn stamp_own(&mut self, id: CgroupId, socket: &impl AsRawFd) -> Result<()> {
        let stamp = Stamp { sandbox: id.0, ..Stamp::default() };
        self.stamps.insert(socket, stamp, 0).context("cannot stamp the broker's socket")
    }

    /// Stamps a socket that was made before the hooks were attached, unless it has a stamp by now.
    pub fn stamp_earlier(&mut self, id: CgroupId, socket: &impl AsRawFd) {
        let stamp = Stamp { sandbox: id.0, flags: ebpf::STAMP_UNJUDGED, ..Stamp::default() };
        // If this fails, the sandbox merely cannot connect to the socket.
        let _ = self.stamps.insert(socket, stamp, BPF_NOEXIST);
    }

    /// The process in the sandbox that has just sent a query from `address`.
    pub fn dns_client(
        &self,
        id: CgroupId,
        address: SocketAddr,
        protocol: Protocol,
    ) -> Option<ebpf::Process> {
        let sender = sender(&self.dns_clients, id, address, protocol)?;
        let has_waited = Duration::from_nanos(sender.time) < self.opened_at;
        let life = if has_waited { WAITING_SENDER_LIFE } else { SENDER_LIFE };
        (clock::age(sender.time) < life).then_some(sender.process)
    }

    /// The process in the sandbox that last connected a UDP socket to a denied `address`.
    pub fn udp_sender(&self, id: CgroupId, address: SocketAddr) -> Option<ebpf::Process> {
        Some(sender(&self.udp_senders, id, address, Protocol::Udp)?.process)
    }

    /// How many of the sandbox's denials have found no room in the ring buffer.
    pub fn lost(&self, id: CgroupId) -> u64 {
        self.budgets.get(&id.0, 0).map_or(0, |budget| budget.lost)
    }
}

fn sender(map: &Senders, id: CgroupId, address: SocketAddr, protocol: Protocol) -> Option<Sender> {
    let endpoint = Endpoint::new(address, protocol_number(protocol));
    map.get(&SenderKey { sandbox: id.0, endpoint, padding: 0 }, 0).ok()
}

fn ignore(errno: i32, result: Result<(), MapError>) -> Result<(), MapError> {
    match result {
        Err(MapError::SyscallError(error)) if error.io_error.raw_os_error() == Some(errno) => {
            Ok(())
        }
        other => other,
    }
}

const KEY_BITS: u32 = 8 * size_of::<GrantKey>() as u32;

fn key(id: CgroupId, target: &Target, protocol: Protocol) -> Key<GrantKey> {
    let nowhere = IpAddr::from(Ipv6Addr::UNSPECIFIED).into();
    let (kind, network) = match *target {
        Target::Listed(network) => (ebpf::GRANT_LISTED, network),
        Target::Learned(address) => (ebpf::GRANT_LEARNED, address.into()),
        Target::Unchecked(address) | Target::Name(address, _) => {
            (ebpf::GRANT_UNCHECKED, address.into())
        }
        Target::Inspected(address) => (ebpf::GRANT_INSPECTED, address.into()),
        Target::Inbound(network) => (ebpf::GRANT_INBOUND, network),
        Target::Host => (ebpf::GRANT_HOST, nowhere),
        Target::InspectedPorts => (ebpf::GRANT_INSPECTED_PORTS, nowhere),
    };
    let data = GrantKey {
        sandbox: id.0.to_ne_bytes(),
        kind,
        protocol: protocol_number(protocol),
        ipv4: network.addr().is_ipv4().into(),
        address: ebpf::address_bytes(network.addr()),
    };
    Key::new(KEY_BITS - u32::from(network.max_prefix_len() - network.prefix_len()), data)
}

fn target_of(key: &Key<GrantKey>) -> (CgroupId, Target) {
    let data = key.data();
    let host_bits = (KEY_BITS - key.prefix_len()) as u8;
    let length = IpNet::from(data.ip()).max_prefix_len().saturating_sub(host_bits);
    let target = match data.kind {
        ebpf::GRANT_LISTED => Target::Listed(IpNet::new_assert(data.ip(), length)),
        ebpf::GRANT_LEARNED => Target::Learned(data.ip()),
        ebpf::GRANT_UNCHECKED => Target::Unchecked(data.ip()),
        ebpf::GRANT_INSPECTED => Target::Inspected(data.ip()),
        ebpf::GRANT_INSPECTED_PORTS => Target::InspectedPorts,
        ebpf::GRANT_INBOUND => Target::Inbound(IpNet::new_assert(data.ip(), length)),
        _ => Target::Host,
    };
    (CgroupId(u64::from_ne_bytes(data.sandbox)), target)
}

/// The prefix takes in the zero after the name, so that a longer name does not match.
fn name_key(id: CgroupId, address: IpAddr, name: &DomainName) -> Option<Key<NameKey>> {
    let name = Some(name.as_str().as_bytes())
        .filter(|name| name.len() < MAX_NAME && !name.contains(&b'\\'))?;
    let mut key = NameKey {
        sandbox: id.0.to_ne_bytes(),
        address: ebpf::address_bytes(address),
        ..NameKey::default()
    };
    key.name[..name.len()].copy_from_slice(name);
    Some(Key::new(8 * (size_of::<NameKey>() - MAX_NAME + name.len() + 1) as u32, key))
}

fn name_of(key: &NameKey) -> (CgroupId, Target) {
    let address = Ipv6Addr::from(key.address).to_canonical();
    (CgroupId(u64::from_ne_bytes(key.sandbox)), Target::Name(address, server_name(&key.name)))
}

/// The name in a key or an event, which ends at the first zero.
pub fn server_name(padded: &[u8]) -> DomainName {
    let text = padded.split(|&byte| byte == 0).next().unwrap_or_default();
    DomainName::from_labels(text.split(|&byte| byte == b'.'))
}

fn grant(ports: &Ports, protocol: Protocol) -> Result<Grant> {
    const _: () = assert!(MAX_SPANS == agentbox_policies::MAX_SPANS);
    ports.check_size().map_err(anyhow::Error::msg)?;
    let mut grant = Grant::default();
    for (index, span) in ports.spans().iter().filter(|span| span.protocol == protocol).enumerate() {
        grant.spans[index] = ebpf::Span {
            first: span.ports.first(),
            last: span.ports.last(),
            expires: span.expires.0,
            deadline: span.deadline.0,
        };
    }
    Ok(grant)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_reads_back_as_its_target() {
        let listed = ["0.0.0.0/0", "::/0", "192.0.2.0/24", "2001:db8::1/128"];
        let listed = listed.map(|network| Target::Listed(network.parse().unwrap()));
        let address = "192.0.2.1".parse().unwrap();
        let others = [
            Target::Learned(address),
            Target::Inspected(address),
            Target::Host,
            Target::InspectedPorts,
        ];
        for target in listed.into_iter().chain(others) {
            let id = CgroupId(0x0102_0304_0506);
            assert_eq!(target_of(&key(id, &target, Protocol::Udp)), (id, target));
        }
    }
}
