//! Reading the elements of a set back from the kernel.

use std::{convert::Infallible, io};

use netlink_packet_core::{
    NLA_HEADER_SIZE, NetlinkDeserializable, NetlinkHeader, NlaBuffer, NlasIterator,
};
use netlink_packet_netfilter::nftables::NfTablesMessage;

use super::{
    element::Element,
    transaction::{
        NFTA_DATA_VALUE, NFTA_LIST_ELEM, NFTA_SET_ELEM_KEY, NFTA_SET_ELEM_LIST_ELEMENTS, in_inet,
        whole_set,
    },
};
use crate::kernel::netlink::Netlink;

const NFTA_SET_ELEM_EXPR: u16 = 7;
const NFTA_EXPR_DATA: u16 = 2;
const NFTA_COUNTER_PACKETS: u16 = 2;

/// The elements of a hashed set, each with the packets that it has counted.
pub fn elements(socket: &Netlink, set: &'static str) -> io::Result<Vec<(Element, u64)>> {
    const ELEMENTS: [u16; 2] = [NFTA_SET_ELEM_LIST_ELEMENTS, NFTA_LIST_ELEM];
    const KEY: [u16; 2] = [NFTA_SET_ELEM_KEY, NFTA_DATA_VALUE];
    const PACKETS: [u16; 3] = [NFTA_SET_ELEM_EXPR, NFTA_EXPR_DATA, NFTA_COUNTER_PACKETS];
    let read = |element: &[u8]| {
        let packets = nested(element, &PACKETS).pop().and_then(|bytes| bytes.try_into().ok());
        let key = nested(element, &KEY).pop()?;
        Some((Element::with_key(set, key), packets.map_or(0, u64::from_be_bytes)))
    };
    let replies: Vec<Attributes> =
        socket.dump(in_inet(NfTablesMessage::GetSetElement(whole_set(set))))?;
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
