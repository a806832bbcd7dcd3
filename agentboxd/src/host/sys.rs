//! All of the daemon's unsafe code.

#![expect(unsafe_code, reason = "each has its own note")]

use std::{
    ffi::{CStr, CString},
    io, mem,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use aya::maps::IterableMap;
use aya_obj::generated::{bpf_attach_type, bpf_attr, bpf_cmd, bpf_insn, bpf_prog_type};
use tokio::io::{Interest, unix::AsyncFd};

/// For waiting on a descriptor that tokio has no type for.
pub fn register(fd: OwnedFd, interest: Interest) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` is the same open descriptor for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, interest) }?)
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

/// Attaches a `setsockopt` hook. aya 0.14 can pin the link of every other kind of cgroup hook.
pub fn attach_setsockopt(hook: BorrowedFd<'_>, cgroup: BorrowedFd<'_>) -> io::Result<OwnedFd> {
    create_link(hook, cgroup.as_raw_fd(), bpf_attach_type::BPF_CGROUP_SETSOCKOPT)
}

/// Loads a program that can fail the kernel function with this BTF id, and returns its link.
pub fn attach_modify_return(
    code: &[bpf_insn],
    license: &CStr,
    function: u32,
) -> io::Result<OwnedFd> {
    let kind = bpf_attach_type::BPF_MODIFY_RETURN;
    let mut attributes = no_attributes();
    attributes.__bindgen_anon_3.prog_type = bpf_prog_type::BPF_PROG_TYPE_TRACING as u32;
    attributes.__bindgen_anon_3.expected_attach_type = kind as u32;
    attributes.__bindgen_anon_3.attach_btf_id = function;
    attributes.__bindgen_anon_3.insns = code.as_ptr().expose_provenance() as u64;
    attributes.__bindgen_anon_3.insn_cnt = code.len() as u32;
    attributes.__bindgen_anon_3.license = license.as_ptr().expose_provenance() as u64;
    // SAFETY: the kernel only reads the code and the licence, and returns a new descriptor.
    let program = unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_PROG_LOAD, &mut attributes)?) };
    create_link(program.as_fd(), 0, kind)
}

/// Keeps a link in force after the daemon has ended.
pub fn pin_link(link: BorrowedFd<'_>, pin: &Path) -> io::Result<()> {
    let path = CString::new(pin.as_os_str().as_bytes())?;
    let mut attributes = no_attributes();
    attributes.__bindgen_anon_4.pathname = path.as_ptr().expose_provenance() as u64;
    attributes.__bindgen_anon_4.bpf_fd = link.as_raw_fd() as u32;
    // SAFETY: the kernel only reads the path.
    unsafe { bpf(bpf_cmd::BPF_OBJ_PIN, &mut attributes) }.map(drop)
}

/// The link that is pinned at this path.
pub fn pinned_link(pin: &Path) -> io::Result<OwnedFd> {
    let path = CString::new(pin.as_os_str().as_bytes())?;
    let mut attributes = no_attributes();
    attributes.__bindgen_anon_4.pathname = path.as_ptr().expose_provenance() as u64;
    // SAFETY: the kernel only reads the path, and returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_OBJ_GET, &mut attributes)?) })
}

/// Takes a link's program off its cgroup now.
pub fn detach_link(link: BorrowedFd<'_>) -> io::Result<()> {
    let mut attributes = no_attributes();
    attributes.link_detach.link_fd = link.as_raw_fd() as u32;
    // SAFETY: the attributes hold no address.
    unsafe { bpf(bpf_cmd::BPF_LINK_DETACH, &mut attributes) }.map(drop)
}

/// The key of a BPF map that follows `key`. aya can walk a map only from its start.
pub fn next_key<K: aya::Pod, V>(map: &impl IterableMap<K, V>, key: &K) -> io::Result<Option<K>> {
    let (mut attributes, mut next) = (no_attributes(), *key);
    attributes.__bindgen_anon_2.map_fd = map.map().fd().as_fd().as_raw_fd() as u32;
    attributes.__bindgen_anon_2.key = std::ptr::from_ref(key).expose_provenance() as u64;
    attributes.__bindgen_anon_2.__bindgen_anon_1.next_key =
        (&raw mut next).expose_provenance() as u64;
    // SAFETY: aya has checked that the map's keys have the size of `K`, and any bytes are a `K`.
    match unsafe { bpf(bpf_cmd::BPF_MAP_GET_NEXT_KEY, &mut attributes) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(|_| Some(next)),
    }
}

fn create_link(hook: BorrowedFd<'_>, target: RawFd, kind: bpf_attach_type) -> io::Result<OwnedFd> {
    let mut attributes = no_attributes();
    attributes.link_create.__bindgen_anon_1.prog_fd = hook.as_raw_fd() as u32;
    attributes.link_create.__bindgen_anon_2.target_fd = target as u32;
    attributes.link_create.attach_type = kind as u32;
    // SAFETY: the attributes hold no address, and the kernel returns a new descriptor.
    Ok(unsafe { OwnedFd::from_raw_fd(bpf(bpf_cmd::BPF_LINK_CREATE, &mut attributes)?) })
}

fn no_attributes() -> bpf_attr {
    // SAFETY: every member of the union is made of integers.
    unsafe { mem::zeroed() }
}

/// # Safety
/// Each address in `attributes` must be valid for what the command does with it.
unsafe fn bpf(command: bpf_cmd, attributes: &mut bpf_attr) -> io::Result<RawFd> {
    // SAFETY: the caller answers for the addresses, and the size is that of the attributes.
    let result =
        unsafe { libc::syscall(libc::SYS_bpf, command as u32, attributes, size_of::<bpf_attr>()) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result as RawFd) }
}

/// Whether Landlock can keep a process from abstract Unix sockets, as from Linux 6.12 on.
pub fn has_landlock_scopes() -> bool {
    const GIVE_VERSION: u32 = 1;
    const FIRST_WITH_SCOPES: libc::c_long = 6;
    // SAFETY: with this flag the call takes no ruleset, and touches no memory.
    let version =
        unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, GIVE_VERSION) };
    version >= FIRST_WITH_SCOPES
}

/// Gives this thread a root and a current folder of its own, as entering a mount namespace needs.
pub fn unshare_folders() -> io::Result<()> {
    // SAFETY: this flag changes nothing in the process's memory or descriptors.
    Ok(unsafe { rustix::thread::unshare_unsafe(rustix::thread::UnshareFlags::FS) }?)
}

/// The user namespace that a namespace belongs to, and the user who made that.
pub fn namespace_owner(namespace: BorrowedFd<'_>) -> io::Result<(OwnedFd, u32)> {
    let check = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let mut uid: libc::uid_t = 0;
    // SAFETY: the first call returns a new descriptor, and the second writes one `uid_t`.
    unsafe {
        let users = check(libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))?;
        let users = OwnedFd::from_raw_fd(users);
        check(libc::ioctl(users.as_raw_fd(), libc::NS_GET_OWNER_UID, &raw mut uid))?;
        Ok((users, uid))
    }
}

/// Adds attributes to a mount and all below it, and sets their propagation.
pub fn change_mounts(top: BorrowedFd<'_>, attributes: u64, propagation: u64) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation, userns_fd: 0 };
    let (fd, path, size) = (top.as_raw_fd(), c"".as_ptr(), size_of_val(&change));
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: the kernel only reads the string and the structure, which outlive the call.
    match unsafe { libc::syscall(libc::SYS_mount_setattr, fd, path, flags, &change, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Gives freed memory back to the system, which glibc does not do for the middle of its heap.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only chunks that are free.
    unsafe {
        libc::malloc_trim(0);
    }
}
