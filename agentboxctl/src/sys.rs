//! The system calls that have no safe wrapper.

#![expect(unsafe_code, reason = "this module exists to hold the crate's unsafe code")]

use std::{
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::process::CommandExt,
    },
    panic,
    process::Command,
    ptr, thread,
};

use libc::c_int;
use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Makes the child independent of our terminal, process group and descriptors beyond 0 to 2.
pub fn detach(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes only system calls, which touch no memory.
    unsafe {
        command.pre_exec(|| {
            // Marked, not closed: the standard library reports a failed exec through one of them.
            if libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) < 0 {
                return Err(io::Error::last_os_error());
            }
            Ok(rustix::process::setsid().map(drop)?)
        });
    }
}

/// Whether this process ignores the signal.
pub fn is_ignored(signal: c_int) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: without a new action the call only fills `action`, for which zeroes are valid too.
    unsafe {
        libc::sigaction(signal, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn ignore(signal: c_int) {
    // SAFETY: an ignored signal runs no code.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

/// Stops our process group as Ctrl-Z would, even though we catch that, and returns once we are resumed.
pub fn stop_job() {
    let mut ours = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: the first call fills `ours`, and the last puts that back. The rest have no pointers.
    unsafe {
        libc::sigaction(libc::SIGTSTP, ptr::null(), ours.as_mut_ptr());
        ignore(libc::SIGTSTP);
        libc::kill(0, libc::SIGTSTP);
        // A signal to this very thread takes effect before the call returns.
        libc::signal(libc::SIGTSTP, libc::SIG_DFL);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, ours.as_ptr(), ptr::null_mut());
    }
}

/// Gives the calling thread new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only a table of descriptors of its own could harm other threads, and that is left out.
    Ok(unsafe { unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// Runs `work` in new namespaces, on a thread that is never used again.
pub fn unshared<T: Send>(
    namespaces: UnshareFlags,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new()
            .spawn_scoped(scope, || unshare(namespaces).and_then(|()| work()))?;
        thread.join().unwrap_or_else(|payload| panic::resume_unwind(payload))
    })
}

pub fn in_new_user_namespace(command: &mut Command) {
    // SAFETY: between fork and exec the closure makes only a system call, which touches no memory.
    unsafe { command.pre_exec(|| unshare(UnshareFlags::NEWUSER)) };
}

/// Changes a tree of mounts that is not yet attached. With `mapping`, a user namespace, it shows its
/// owners as that maps them.
pub fn restrict_mounts(
    tree: BorrowedFd<'_>,
    read_only: bool,
    mapping: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let attributes = libc::mount_attr {
        attr_set: mapping.map_or(0, |_| libc::MOUNT_ATTR_IDMAP)
            | if read_only { libc::MOUNT_ATTR_RDONLY } else { 0 },
        attr_clr: 0,
        propagation: 0,
        userns_fd: mapping.map_or(0, |it| it.as_raw_fd().unsigned_abs().into()),
    };
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the kernel only reads the string and the structure, which outlive the call.
    let result = unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size,
        )
    };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
