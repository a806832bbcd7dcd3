//! The kernel programs of agentbox, compiled and embedded, and the layouts of their maps.

mod layout;

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

pub use layout::*;

/// The hooks that judge IP traffic.
pub static FIREWALL: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/firewall.o"));

/// The hooks that close abstract Unix sockets. An object of its own, since it needs the BPF LSM.
pub static ABSTRACT_SOCKETS_LSM: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/abstract_sockets_lsm.o"));

/// The same as tracing programs, for a kernel without the BPF LSM.
pub static ABSTRACT_SOCKETS_TRACING: &[u8] =
    aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/abstract_sockets_tracing.o"));

/// An address in the form that the maps use.
pub fn address_bytes(address: IpAddr) -> [u8; 16] {
    match address {
        IpAddr::V4(address) => address.to_ipv6_mapped().octets(),
        IpAddr::V6(address) => address.octets(),
    }
}

impl GrantKey {
    /// The address, with IPv4 as IPv4.
    pub fn ip(&self) -> IpAddr {
        Ipv6Addr::from(self.address).to_canonical()
    }
}

impl Endpoint {
    /// An endpoint for an IP protocol number.
    pub fn new(address: SocketAddr, protocol: u8) -> Self {
        let (address, port) = (address_bytes(address.ip()), address.port());
        Self { address, port, protocol: protocol.into() }
    }

    /// The address and port, with IPv4 as IPv4.
    pub fn socket_addr(&self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.address).to_canonical(), self.port)
    }
}

macro_rules! map_types {
    ($($name:ty),*) => {$(
        #[expect(unsafe_code, reason = "aya has a marker trait of its own")]
        // SAFETY: each derives `bytemuck::Pod`: it has no padding, and any bytes are valid.
        unsafe impl aya::Pod for $name {}
    )*};
}

map_types!(Sandbox, GrantKey, NameKey, Grant, Stamp, SenderKey, Sender, Budget);
map_types!(FlowKey, Flow, FlowTotals, Inspector, Diversion);
