//! The calls that have no safe wrapper.

#![expect(unsafe_code, reason = "this module exists to hold the crate's unsafe code")]

use std::{
    io,
    os::fd::{AsRawFd, OwnedFd},
};

use rustix::{
    fs::CWD,
    mount::{OpenTreeFlags, open_tree},
};
use tokio::io::{Interest, unix::AsyncFd};

/// Has the runtime watch a descriptor.
pub fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    register_for(descriptor, Interest::READABLE | Interest::WRITABLE)
}

pub fn register_for(descriptor: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, interest) }?)
}

/// A read-only mount of one file, which is attached nowhere. It takes `CAP_SYS_ADMIN`.
pub fn read_only_mount(path: &str) -> io::Result<OwnedFd> {
    let mount =
        open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    let change = libc::mount_attr {
        attr_set: libc::MOUNT_ATTR_RDONLY,
        attr_clr: 0,
        propagation: 0,
        userns_fd: 0,
    };
    let (fd, path, size) = (mount.as_raw_fd(), c"".as_ptr(), size_of_val(&change));
    // SAFETY: the kernel only reads the string and the structure, which outlive the call.
    match unsafe {
        libc::syscall(libc::SYS_mount_setattr, fd, path, libc::AT_EMPTY_PATH, &change, size)
    } {
        0 => Ok(mount),
        _ => Err(io::Error::last_os_error()),
    }
}
