//! Finds a sandbox's processes among the host's. bubblewrap names only the sandbox's init, which
//! does not pass signals on.

use std::{fs, os::fd::OwnedFd};

use agentbox_api::paths::SANDBOX_GATE;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::sockets::SEAL;

/// The text of `/proc/PID/status`.
pub struct Status(String);

impl Status {
    pub fn of(pid: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    fn field(&self, key: &str) -> &str {
        self.0.lines().find_map(|line| line.strip_prefix(key)).unwrap_or_default().trim()
    }

    pub fn numbers(&self, key: &str) -> Vec<u32> {
        self.field(key).split_whitespace().filter_map(|word| word.parse().ok()).collect()
    }

    fn parent(&self) -> Option<u32> {
        self.numbers("PPid:").pop()
    }

    fn inner_pid(&self) -> Option<u32> {
        self.numbers("NSpid:").pop()
    }
}

/// A pidfd for the first child of `init`, once it is the command and no longer a step before it.
pub fn workload(init: u32) -> Option<OwnedFd> {
    let steps = ["bwrap", SEAL, SANDBOX_GATE].map(|path| path.rsplit('/').next());
    let found = find(|status| {
        status.parent() == Some(init)
            && status.inner_pid() == Some(2)
            && !steps.contains(&Some(status.field("Name:")))
    });
    Some(found?.1)
}

/// A pidfd for the init of the holder's sandbox, once its mounts are complete.
pub fn init(holder: u32) -> Option<OwnedFd> {
    let (pid, pidfd) = find(|status| {
        let grandparent = || Status::of(status.parent()?)?.parent();
        status.inner_pid() == Some(1) && grandparent() == Some(holder)
    })?;
    // It has no child until then.
    find(|status| status.parent() == Some(pid)).map(|_| pidfd)
}

/// What `read` first makes of a child of `parent`.
pub fn of_child<T>(parent: u32, read: impl Fn(u32) -> Option<T>) -> Option<T> {
    let is_child = |pid: &u32| Status::of(*pid).is_some_and(|it| it.parent() == Some(parent));
    pids()?.filter(is_child).find_map(read)
}

/// The process group that a child of `parent` leads.
pub fn group_below(parent: u32) -> Option<Pid> {
    let (pid, _) = find(|status| {
        status.parent() == Some(parent) && status.field("NSpgid:") == status.field("NSpid:")
    })?;
    Pid::from_raw(pid.cast_signed())
}

fn find(is_wanted: impl Fn(&Status) -> bool) -> Option<(u32, OwnedFd)> {
    let is_wanted = |pid| Status::of(pid).is_some_and(|status| is_wanted(&status));
    let pid = pids()?.find(|&pid| is_wanted(pid))?;
    let pidfd = open(pid)?;
    // The pid could have been reused before it was opened.
    is_wanted(pid).then_some((pid, pidfd))
}

fn pids() -> Option<impl Iterator<Item = u32>> {
    let entries = fs::read_dir("/proc").ok()?;
    Some(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()))
}

pub fn open(pid: u32) -> Option<OwnedFd> {
    pidfd_open(Pid::from_raw(pid.cast_signed())?, PidfdFlags::empty()).ok()
}
