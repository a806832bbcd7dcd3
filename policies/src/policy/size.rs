//! How many address rules the firewall can hold.

use std::{net::IpAddr, ops::RangeInclusive};

use crate::{Moment, Policy, PortRange, Ports, Protocol, Span};

/// The most separate ports or ranges of one protocol on one address.
pub const MAX_SPANS: usize = 16;
/// Each change to an interval set of nftables costs as much as the set is large.
const MAX_INTERVALS: usize = 1024;

impl Policy {
    /// The error message, if no sandbox could have these address rules.
    pub fn check_size(&self, now: Moment) -> Result<(), String> {
        let ranges = self.ranges(now);
        ranges.iter().try_for_each(|(_, ports)| ports.check_size())?;
        check_intervals(&ranges)
    }
}

impl Ports {
    /// The error message, if one address cannot have all these open.
    pub fn check_size(&self) -> Result<(), String> {
        let count = |protocol| self.spans().iter().filter(|span| span.protocol == protocol).count();
        match [Protocol::Tcp, Protocol::Udp].into_iter().find(|&it| count(it) > MAX_SPANS) {
            None => Ok(()),
            Some(protocol) => Err(format!(
                "the policy opens more than {MAX_SPANS} separate {protocol} ports or ranges on one \
                 host: join some into a range, such as :8000-8100"
            )),
        }
    }
}

/// The error message, if too many of these are more than one address with one port, or with all.
pub fn check_intervals(ranges: &[(RangeInclusive<IpAddr>, Ports)]) -> Result<(), String> {
    let intervals = ranges.iter().flat_map(|(addresses, ports)| {
        let is_plain =
            |it: &Span| it.ports.first() == it.ports.last() || it.ports == PortRange::ALL;
        ports.spans().iter().filter(move |it| addresses.start() != addresses.end() || !is_plain(it))
    });
    match intervals.count() > MAX_INTERVALS {
        false => Ok(()),
        true => Err(format!(
            "the address rules come to more than {MAX_INTERVALS} separate ranges, TCP and UDP \
             counted apart: join some"
        )),
    }
}
