//! The addresses of a namespace's own interfaces.

use std::{io, net::IpAddr, os::fd::OwnedFd};

use rustix::{
    io::Errno,
    net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType, netlink::SocketAddrNetlink},
};

/// Those of the calling thread's namespace.
pub fn list() -> io::Result<Vec<IpAddr>> {
    let addresses = nix::ifaddrs::getifaddrs()?.filter_map(|interface| {
        let address = interface.address?;
        let v4 = address.as_sockaddr_in().map(|address| address.ip().into());
        v4.or_else(|| address.as_sockaddr_in6().map(|address| address.ip().into()))
    });
    Ok(addresses.collect())
}

/// The host's, listed again only when the kernel says that they changed.
pub struct HostAddresses {
    changes: OwnedFd,
    known: Option<Vec<IpAddr>>,
}

impl HostAddresses {
    pub fn watch() -> io::Result<Self> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let changes = net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, None)?;
        let groups = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        net::bind(&changes, &SocketAddrNetlink::new(0, groups as u32))?;
        Ok(Self { changes, known: None })
    }

    pub fn contains(&mut self, address: IpAddr) -> bool {
        while matches!(
            net::recv(&self.changes, &mut [0; 1], RecvFlags::empty()),
            Ok(_) | Err(Errno::NOBUFS)
        ) {
            self.known = None;
        }
        if self.known.is_none() {
            self.known = list().ok();
        }
        // If they cannot be listed, any address might be one of them.
        self.known.as_ref().is_none_or(|known| known.contains(&address))
    }
}
