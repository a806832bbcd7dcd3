//! The calls that Rust cannot check.

#![expect(unsafe_code, reason = "each has its own note")]

use std::{
    ffi::CString,
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use tokio::io::{Interest, unix::AsyncFd};

/// For waiting on a descriptor that tokio has no type for.
pub fn readable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

/// The descriptors that systemd passed, with their names. Only the first call gets them.
pub fn passed() -> io::Result<Vec<(OwnedFd, String)>> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    if TAKEN.swap(true, Ordering::Relaxed) {
        return Ok(Vec::new());
    }
    // SAFETY: systemd opened them for this pid, and nothing else in the daemon takes them.
    let own = |(fd, name)| (unsafe { OwnedFd::from_raw_fd(fd) }, name);
    Ok(sd_notify::listen_fds_with_names(false)?.map(own).collect())
}

/// Attaches a `setsockopt` hook and pins its link. aya 0.14 can pin every other kind.
pub fn pin_setsockopt(hook: BorrowedFd<'_>, cgroup: BorrowedFd<'_>, pin: &Path) -> io::Result<()> {
    const OBJ_PIN: u32 = 6;
    const LINK_CREATE: u32 = 28;
    const CGROUP_SETSOCKOPT: i32 = 22;
    let bpf = |command: u32, attributes: [i32; 4]| {
        // SAFETY: both commands only read their attributes, and take the rest of them for zero.
        let result = unsafe { libc::syscall(libc::SYS_bpf, command, &attributes, 16) };
        if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as i32) }
    };
    let link = bpf(LINK_CREATE, [hook.as_raw_fd(), cgroup.as_raw_fd(), CGROUP_SETSOCKOPT, 0])?;
    // SAFETY: the kernel has just made it.
    let link = unsafe { OwnedFd::from_raw_fd(link) };
    let path = CString::new(pin.as_os_str().as_bytes())?;
    let [first, second]: [i32; 2] = bytemuck::cast(path.as_ptr().expose_provenance() as u64);
    bpf(OBJ_PIN, [first, second, link.as_raw_fd(), 0]).map(drop)
}

/// Gives freed memory back to the system, which glibc does not do for the middle of its heap.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only chunks that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}
