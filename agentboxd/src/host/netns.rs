//! Doing something in a sandbox's network namespace.

use std::{
    fs::{self, File},
    io,
    net::SocketAddr,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    panic, thread,
};

use rustix::{
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use super::process::Process;

pub enum NetNs {
    /// The daemon's own.
    Host,
    Other(File),
}

/// What tells a live process's network namespace from all others.
pub fn identify(process: Process) -> io::Result<u64> {
    process.open(|pid| Ok(fs::metadata(format!("/proc/{pid}/ns/net"))?.ino()))
}

impl NetNs {
    pub fn of(process: Process) -> io::Result<Self> {
        let file = process.open(|pid| File::open(format!("/proc/{pid}/ns/net")))?;
        let is_host = file.metadata()?.ino() == fs::metadata("/proc/self/ns/net")?.ino();
        Ok(if is_host { Self::Host } else { Self::Other(file) })
    }

    /// A non-blocking socket with which `peer` can be reached.
    pub fn socket(&self, peer: SocketAddr, kind: SocketType) -> io::Result<OwnedFd> {
        let family = if peer.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        self.enter(|| Ok(socket_with(family, kind, flags, None)?))
    }

    /// Runs `work` in the namespace. Sockets and children that it makes stay there. The thread is
    /// never used again, so nothing else can end up in the wrong place.
    pub fn enter<T: Send, E: From<io::Error> + Send>(
        &self,
        work: impl FnOnce() -> Result<T, E> + Send,
    ) -> Result<T, E> {
        let Self::Other(file) = self else { return work() };
        thread::scope(|scope| {
            let thread = thread::Builder::new().spawn_scoped(scope, || {
                move_into_link_name_space(file.as_fd(), Some(LinkNameSpaceType::Network))
                    .map_err(io::Error::from)?;
                work()
            })?;
            thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
        })
    }
}
