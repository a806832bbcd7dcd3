//! Set elements and transactions, in the form that netlink takes.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, SocketAddr},
    ops::RangeInclusive,
};

use agentbox_policies::{Moment, PortRange, Protocol, Span};
use netlink_packet_core::{
    DefaultNla, NLA_HEADER_SIZE, NLM_F_CREATE, NetlinkDeserializable, NetlinkHeader, NlaBuffer,
    NlasIterator,
};
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterProtoFamily,
    nftables::{
        DataAttribute, ListAttribute, NfTablesMessage, SetElementAttribute as Attribute,
        SetElementList, SetElementMessage,
    },
    none::ControlMessage,
};

use super::TABLE;
use crate::{
    clock,
    host::cgroup::CgroupId,
    kernel::{
        netlink::{Netlink, Requests},
        protocol_number,
    },
};

const NFTA_DATA_VALUE: u16 = 1;
const NFTA_LIST_ELEM: u16 = 1;
const NFTA_SET_ELEM_LIST_ELEMENTS: u16 = 3;
const NFTA_SET_ELEM_KEY: u16 = 1;
const NFTA_SET_ELEM_EXPR: u16 = 7;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_COUNTER_PACKETS: u16 = 2;

/// The names of a set of IPv4 destinations and of its IPv6 twin.
pub type Twins = [&'static str; 2];

/// The sets for the grants of one origin.
pub struct Grants {
    /// One port of one address.
    pub ports: Twins,
    /// All ports of one address.
    pub hosts: Twins,
    pub ranges: Twins,
}

const PORT_BYTES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Element {
    set: &'static str,
    key: Vec<u8>,
    /// The upper corner, in an interval set.
    key_end: Option<Vec<u8>>,
    mark: Option<u32>,
    expires: Moment,
}

impl Element {
    pub fn cgroup(set: &'static str, id: CgroupId) -> Self {
        Self::with_key(set, id.0.to_ne_bytes().into())
    }

    pub fn with_key(set: &'static str, key: Vec<u8>) -> Self {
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
        sets: &Grants,
        id: CgroupId,
        addresses: &RangeInclusive<IpAddr>,
        span: &Span,
    ) -> Self {
        let (first, last) = (*addresses.start(), *addresses.end());
        let mut start = key(id, first, span.protocol, span.ports.first());
        let (twins, key_end) = if first == last && span.ports.first() == span.ports.last() {
            (sets.ports, None)
        } else if first == last && span.ports == PortRange::ALL {
            start.truncate(start.len() - PORT_BYTES);
            (sets.hosts, None)
        } else {
            (sets.ranges, Some(key(id, last, span.protocol, span.ports.last())))
        };
        Self {
            key_end,
            expires: span.expires,
            ..Self::with_key(twins[usize::from(first.is_ipv6())], start)
        }
    }

    pub fn is_interval(&self) -> bool {
        self.key_end.is_some()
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

    fn key_attributes(&self) -> Vec<Attribute> {
        let end = self.key_end.clone().map(|end| vec![DefaultNla::new(NFTA_DATA_VALUE, end)]);
        let key = Attribute::Key(DataAttribute::Value(self.key.clone()));
        [key].into_iter().chain(end.map(Attribute::KeyEnd)).collect()
    }
}

/// Each part of a concatenation is padded to four bytes.
fn key(id: CgroupId, address: IpAddr, protocol: Protocol, port: u16) -> Vec<u8> {
    let mut key = id.0.to_ne_bytes().to_vec();
    match address {
        IpAddr::V4(address) => key.extend(address.octets()),
        IpAddr::V6(address) => key.extend(address.octets()),
    }
    let [high, low] = port.to_be_bytes();
    key.extend([protocol_number(protocol), 0, 0, 0, high, low, 0, 0]);
    key
}

/// Changes that take effect together or not at all.
pub struct Transaction {
    requests: Requests,
    is_empty: bool,
    now: Moment,
}

impl Transaction {
    pub fn begin() -> Self {
        let mut requests = Requests::default();
        requests.push(0, batch_marker(ControlMessage::BatchBegin));
        Self { requests, is_empty: true, now: clock::now() }
    }

    /// Adding an element that is there does not renew it: delete it first.
    pub fn add(&mut self, element: &Element) {
        if element.expires > self.now {
            self.put(element);
        }
    }

    /// Deleting an absent element would fail the transaction, so one that may have timed out is
    /// added first.
    pub fn delete(&mut self, element: &Element) {
        if element.expires.0 <= self.now.0.saturating_add(60) {
            self.put(element);
        }
        let message = message(element.set, Some(element.key_attributes()));
        self.push(0, NfTablesMessage::DeleteSetElement(message));
    }

    pub fn flush(&mut self, set: &'static str) {
        self.push(0, NfTablesMessage::DeleteSetElement(message(set, None)));
    }

    pub fn commit(mut self, socket: &Netlink) -> io::Result<()> {
        if self.is_empty {
            return Ok(());
        }
        self.requests.push(0, batch_marker(ControlMessage::BatchEnd));
        socket.execute(&self.requests)
    }

    fn put(&mut self, element: &Element) {
        let mut attributes = element.key_attributes();
        if let Some(mark) = element.mark {
            attributes.push(Attribute::Data(DataAttribute::Value(mark.to_ne_bytes().into())));
        }
        if element.expires != Moment::NEVER {
            let seconds = element.expires.0.saturating_sub(self.now.0).max(1);
            attributes.push(Attribute::Timeout(u64::from(seconds) * 1000));
        }
        let message = message(element.set, Some(attributes));
        self.push(NLM_F_CREATE, NfTablesMessage::NewSetElement(message));
    }

    pub fn push(&mut self, flags: u16, message: NfTablesMessage) {
        self.is_empty = false;
        self.requests.push(flags, in_inet(message));
    }
}

/// The elements of a hashed set, each with the packets that it has counted.
pub fn dump(socket: &Netlink, set: &'static str) -> io::Result<Vec<(Element, u64)>> {
    const ELEMENTS: [u16; 2] = [NFTA_SET_ELEM_LIST_ELEMENTS, NFTA_LIST_ELEM];
    const KEY: [u16; 2] = [NFTA_SET_ELEM_KEY, NFTA_DATA_VALUE];
    const PACKETS: [u16; 3] = [NFTA_SET_ELEM_EXPR, NFTA_EXPR_DATA, NFTA_COUNTER_PACKETS];
    let read = |element: &[u8]| {
        let packets = nested(element, &PACKETS).pop().and_then(|bytes| bytes.try_into().ok());
        let key = nested(element, &KEY).pop()?.to_vec();
        Some((Element::with_key(set, key), packets.map_or(0, u64::from_be_bytes)))
    };
    let replies: Vec<Attributes> =
        socket.dump(in_inet(NfTablesMessage::GetSetElement(message(set, None))))?;
    Ok(replies.iter().flat_map(|reply| nested(&reply.0, &ELEMENTS)).filter_map(read).collect())
}

/// A reply's attributes, unparsed: netlink-packet-netfilter 0.4 drops the counter of an element.
pub struct Attributes(Vec<u8>);

impl NetlinkDeserializable for Attributes {
    type Error = Infallible;

    fn deserialize(_: &NetlinkHeader, payload: &[u8]) -> Result<Self, Infallible> {
        const NFGENMSG_BYTES: usize = 4;
        Ok(Self(payload.get(NFGENMSG_BYTES..).unwrap_or_default().to_vec()))
    }
}

/// The values at a path of attribute types.
fn nested<'a>(attributes: &'a [u8], path: &[u16]) -> Vec<&'a [u8]> {
    let Some((&kind, rest)) = path.split_first() else { return vec![attributes] };
    let matching = NlasIterator::new(attributes).flatten().filter(|nla| nla.kind() == kind);
    let value = |nla: NlaBuffer<&'a [u8]>| {
        let (length, whole) = (usize::from(nla.length()), nla.into_inner());
        &whole[NLA_HEADER_SIZE..length]
    };
    matching.flat_map(|nla| nested(value(nla), rest)).collect()
}

pub fn in_inet(message: NfTablesMessage) -> NetfilterMessage {
    NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Inet, 0, 0), message)
}

fn batch_marker(marker: ControlMessage) -> NetfilterMessage {
    let subsystem = libc::NFNL_SUBSYS_NFTABLES as u16;
    NetfilterMessage::new(NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, subsystem), marker)
}

fn message(set: &'static str, element: Option<Vec<Attribute>>) -> SetElementMessage {
    let mut attributes = vec![SetElementList::Table(TABLE.into()), SetElementList::Set(set.into())];
    attributes.extend(element.map(|it| SetElementList::Elements(vec![ListAttribute::Element(it)])));
    SetElementMessage { attributes }
}
