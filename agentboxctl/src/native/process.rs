//! Finds the workload among the host's processes. bubblewrap names only the sandbox's init, which
//! does not pass signals on.

use std::{fs, os::fd::OwnedFd};

use agentbox_api::paths::SANDBOX_GATE;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// A pidfd for the first child of `init`, once it is neither bubblewrap nor the gate.
pub fn workload(init: u32) -> Option<OwnedFd> {
    let mut pids = fs::read_dir("/proc")
        .ok()?
        .filter_map(|entry| Pid::from_raw(entry.ok()?.file_name().to_str()?.parse().ok()?));
    let pid = pids.find(|&pid| is_workload(pid, init))?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok()?;
    // The pid could have been reused before it was opened.
    is_workload(pid, init).then_some(pidfd)
}

fn is_workload(pid: Pid, init: u32) -> bool {
    let Ok(status) = fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())) else {
        return false;
    };
    let status = String::from_utf8_lossy(&status);
    let last_of = |key| {
        let values = status.lines().find_map(|line| line.strip_prefix(key));
        values.and_then(|values| values.rsplit('\t').next())
    };
    last_of("PPid:") == Some(&init.to_string())
        && last_of("NSpid:") == Some("2")
        && ![Some("bwrap"), SANDBOX_GATE.rsplit('/').next()].contains(&last_of("Name:"))
}
