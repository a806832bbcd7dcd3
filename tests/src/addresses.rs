//! The lab's address plan. Nothing here is routed on the internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The server behind `allowed.test`.
pub const A: IpAddr = v4(198, 51, 100, 10);
/// The server behind `denied.test`.
pub const B: IpAddr = v4(203, 0, 113, 20);
/// A third server, which has no name until a test gives it one.
pub const C: IpAddr = v4(198, 51, 100, 30);
/// The IPv6 counterpart of [`A`].
pub const A6: IpAddr = v6(0xa, 0x10);
/// The IPv6 counterpart of [`B`].
pub const B6: IpAddr = v6(0xb, 0x20);
/// A server in a private range.
pub const PRIVATE: IpAddr = v4(10, 77, 0, 5);

/// The resolver in the lab host's `/etc/resolv.conf`.
pub const RESOLVER: IpAddr = v4(192, 0, 2, 53);
/// The IPv6 address of the same resolver.
pub const RESOLVER6: IpAddr = v6(0xa, 0x53);
/// An address where a test may start another resolver. Until then port 53 is closed there.
pub const SPARE_RESOLVER: IpAddr = v4(192, 0, 2, 54);

/// The lab host's end of the link to the servers.
pub const HOST: IpAddr = v4(192, 0, 2, 2);
/// The IPv6 counterpart of [`HOST`].
pub const HOST6: IpAddr = v6(1, 2);
/// The servers' end of the link.
pub const GATEWAY: IpAddr = v4(192, 0, 2, 1);
/// The IPv6 counterpart of [`GATEWAY`].
pub const GATEWAY6: IpAddr = v6(1, 1);
/// The lab host's address on the engine's default bridge.
pub const BRIDGE: IpAddr = v4(172, 17, 0, 1);
/// The IPv4 loopback address.
pub const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// The IPv6 loopback address.
pub const LOOPBACK6: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

/// The ranges in which the servers answer on every address.
pub(crate) const SERVER_RANGES: [&str; 7] = [
    "192.0.2.32/27",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "198.18.0.0/15",
    "10.77.0.0/16",
    "2001:db8:a::/48",
    "2001:db8:b::/48",
];

/// The address of `n<number>.example.test`, for tests that need many servers.
pub fn numbered(number: u16) -> IpAddr {
    let [high, low] = number.to_be_bytes();
    v4(198, 18, high, low)
}

/// The name that has this address, unless a test has changed that.
pub fn usual_name(address: IpAddr) -> Option<String> {
    match address.to_canonical() {
        A | A6 => Some("allowed.test".into()),
        B | B6 => Some("denied.test".into()),
        IpAddr::V4(address) => match address.octets() {
            [198, 18, high, low] => {
                Some(format!("n{}.example.test", u16::from_be_bytes([high, low])))
            }
            _ => None,
        },
        IpAddr::V6(_) => None,
    }
}

const fn v4(a: u8, b: u8, c: u8, d: u8) -> IpAddr {
    IpAddr::V4(Ipv4Addr::new(a, b, c, d))
}

const fn v6(network: u16, host: u16) -> IpAddr {
    IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, network, 0, 0, 0, 0, host))
}
