//! Who is calling, by the kernel's word.

use std::os::fd::BorrowedFd;

use agentbox_api::{Error, GROUP};
use nix::unistd::Group;

use crate::{
    daemon::Daemon,
    host::{cgroup, process::Process},
};

/// Root, or a member of the group, outside any sandbox.
#[derive(Clone)]
pub struct Caller {
    pub uid: u32,
    pub process: Process,
}

pub fn group() -> Option<u32> {
    Some(Group::from_name(GROUP).ok()??.gid.as_raw())
}

impl Caller {
    /// The error says why the caller is refused.
    pub fn new(daemon: &Daemon, uid: u32, pid: u32) -> Result<Self, String> {
        let inspect = || {
            let process = Process::find(pid)?;
            std::io::Result::Ok((process, process.status()?, process.cgroup()?))
        };
        let (process, status, cgroup) = inspect()
            .map_err(|_| "agentboxd cannot see your process: call it from its own PID namespace")?;
        if cgroup::is_in_slice(&cgroup) || daemon.registry.lock().has_adopted(&cgroup) {
            Err("a sandbox cannot use agentboxd: ask the user to run this outside".into())
        } else if !status.uids.contains(&uid) {
            Err("your process has changed its user since it connected: connect again".into())
        } else if uid != 0 && !group().is_some_and(|gid| status.groups.contains(&gid)) {
            Err(format!(
                "only root and the group {GROUP} may use agentboxd: run `sudo usermod -aG {GROUP} \
                 $USER` and log in again"
            ))
        } else {
            Ok(Self { uid, process })
        }
    }

    /// The process behind a pidfd, if it is the caller's own child and has no more rights.
    pub fn child(&self, pidfd: BorrowedFd<'_>) -> Result<Process, Error> {
        let is_ours = |child: &Process| {
            child.status().is_ok_and(|status| {
                // A setuid bubblewrap keeps the caller's real uid, as does all that the caller may signal.
                status.parent == self.process.pid && status.uids.first() == Some(&self.uid)
            }) && child.cgroup().is_ok_and(|path| !cgroup::is_in_slice(&path))
        };
        let child = Process::from_pidfd(pidfd).ok().filter(is_ours);
        child.ok_or_else(|| {
            Error::NotPermitted("only a child of your own can be placed in a sandbox".into())
        })
    }
}
