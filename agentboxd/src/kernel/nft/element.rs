//! The elements of the table's sets.

use std::{
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use agentbox_policies::{Moment, PortRange, Protocol, Span};
use tinyvec::ArrayVec;

use crate::{host::cgroup::CgroupId, kernel::protocol::protocol_number};

/// At most a cgroup, an IPv6 address, a protocol and a port.
type Key = ArrayVec<[u8; 32]>;

/// The names of two sets with one purpose: for IPv4, and for IPv6.
pub type SetPair = [&'static str; 2];

/// The sets for the grants of one origin.
pub struct GrantSets {
    /// One port of one address.
    pub ports: SetPair,
    /// All ports of one address.
    pub hosts: SetPair,
    pub ranges: SetPair,
}

const PORT_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Element {
    pub key: Key,
    /// The upper corner, in an interval set.
    pub key_end: Option<Key>,
    pub mark: Option<u32>,
    pub expires: Moment,
    pub set: &'static str,
}

impl Element {
    pub fn cgroup(set: &'static str, id: CgroupId) -> Self {
        Self::with_key(set, &id.0.to_ne_bytes())
    }

    pub fn with_key(set: &'static str, bytes: &[u8]) -> Self {
        let key = bytes.iter().copied().take(Key::new().capacity()).collect();
        Self { set, key, key_end: None, mark: None, expires: Moment::NEVER }
    }

    /// For one read from a set whose elements time out.
    pub fn may_have_expired(self) -> Self {
        Self { expires: Moment(0), ..self }
    }

    pub fn marked(self, mark: u32) -> Self {
        Self { mark: Some(mark), ..self }
    }

    /// Open ports on addresses, in the cheapest of `sets` that can hold them.
    pub fn grant(
        sets: &GrantSets,
        id: CgroupId,
        addresses: &RangeInclusive<IpAddr>,
        span: &Span,
    ) -> Self {
        let (first, last) = (*addresses.start(), *addresses.end());
        let mut start = key(id, first, span.protocol, span.ports.first());
        let (pair, key_end) = if first == last && span.ports.first() == span.ports.last() {
            (sets.ports, None)
        } else if first == last && span.ports == PortRange::ALL {
            start.truncate(start.len() - PORT_BYTES);
            (sets.hosts, None)
        } else {
            (sets.ranges, Some(key(id, last, span.protocol, span.ports.last())))
        };
        let set = pair[usize::from(first.is_ipv6())];
        Self { set, key: start, key_end, mark: None, expires: span.expires }
    }

    pub fn owner(&self) -> Option<CgroupId> {
        self.key.first_chunk().map(|&id| CgroupId(u64::from_ne_bytes(id)))
    }

    /// The address and port in the key of a flow.
    pub fn destination(&self) -> Option<SocketAddr> {
        let (address, [_, _, _, _, high, low, _, _]) = self.key.get(8..)?.split_last_chunk()?;
        let v4 = <[u8; 4]>::try_from(address).map(IpAddr::from);
        let address = v4.or_else(|_| <[u8; 16]>::try_from(address).map(IpAddr::from)).ok()?;
        Some(SocketAddr::new(address, u16::from_be_bytes([*high, *low])))
    }
}

/// Each part of a concatenation is padded to four bytes.
fn key(id: CgroupId, address: IpAddr, protocol: Protocol, port: u16) -> Key {
    let mut key = Key::new();
    key.extend_from_slice(&id.0.to_ne_bytes());
    match address {
        IpAddr::V4(address) => key.extend_from_slice(&address.octets()),
        IpAddr::V6(address) => key.extend_from_slice(&address.octets()),
    }
    let [high, low] = port.to_be_bytes();
    key.extend_from_slice(&[protocol_number(protocol), 0, 0, 0, high, low, 0, 0]);
    key
}
