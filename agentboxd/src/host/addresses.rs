//! The addresses of a namespace's own interfaces.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::fd::OwnedFd,
    sync::Arc,
};

pub use agentbox_api::host::addresses as list;
use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, netlink::SocketAddrNetlink},
};

/// The address from which the calling thread's namespace would connect to `to`. Nothing is sent.
pub fn source_for(to: IpAddr) -> io::Result<IpAddr> {
    let any =
        if to.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind(SocketAddr::new(any, 0))?;
    socket.connect((to, 9))?;
    Ok(socket.local_addr()?.ip())
}

/// The host's addresses at one moment.
#[derive(Clone)]
pub enum HostAddresses {
    Known(Arc<[IpAddr]>),
    /// They could not be listed, so any address might be one of them.
    Unknown,
}

impl HostAddresses {
    pub fn contains(&self, address: IpAddr) -> bool {
        match self {
            Self::Known(addresses) => addresses.contains(&address),
            Self::Unknown => true,
        }
    }
}

/// Lists the host's addresses again only when the kernel says that they have changed.
pub struct AddressWatcher {
    changes: OwnedFd,
    known: Option<Arc<[IpAddr]>>,
}

impl AddressWatcher {
    pub fn new() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let changes = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        net::bind(&changes, &SocketAddrNetlink::new(0, groups as u32))?;
        Ok(Self { changes, known: None })
    }

    pub fn current(&mut self) -> HostAddresses {
        while matches!(
            net::recv(&self.changes, &mut [0; 1], RecvFlags::empty()),
            Ok(_) | Err(Errno::NOBUFS)
        ) {
            self.known = None;
        }
        if self.known.is_none() {
            self.known = list().ok().map(Into::into);
        }
        self.known.clone().map_or(HostAddresses::Unknown, HostAddresses::Known)
    }
}
