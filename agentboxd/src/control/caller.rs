//! Who is calling, according to the kernel.

use std::{os::fd::BorrowedFd, sync::Arc};

use agentbox_api::{Error, GROUP};
use nix::unistd::Group;
use parking_lot::Mutex;

use crate::{
    host::{process::Process, slice},
    sandbox::{Registry, Sandbox},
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
    /// The sandbox of a name or id, if this is its holder.
    pub fn held(&self, registry: &Mutex<Registry>, sandbox: &str) -> Result<Arc<Sandbox>, Error> {
        let sandbox = registry.lock().find(self.uid, sandbox)?;
        let refusal =
            || Error::NotPermitted("only the process that made the sandbox may do this".into());
        (sandbox.holder == self.process).then_some(sandbox).ok_or_else(refusal)
    }

    /// The error says why the caller is refused.
    pub fn new(registry: &Mutex<Registry>, uid: u32, pid: u32) -> Result<Self, String> {
        let inspect = || {
            let process = Process::find(pid)?;
            std::io::Result::Ok((process, process.status()?, process.cgroup()?))
        };
        let (process, status, cgroup) = inspect()
            .map_err(|_| "agentboxd cannot see your process: call it from its own PID namespace")?;
        if slice::contains(&cgroup) || registry.lock().contains_cgroup(&cgroup) {
            Err("a sandbox cannot use agentboxd: ask the user to run this outside".into())
        } else if ![status.ruid, status.euid, status.suid, status.fuid].contains(&uid) {
            Err("your process has changed its user since it connected: connect again".into())
        } else if uid != 0
            && !group().is_some_and(|gid| status.egid == gid || status.groups.contains(&gid))
        {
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
                // The real uid, which all that the caller may signal has, setuid programs too.
                status.ppid as u32 == self.process.pid && status.ruid == self.uid
            }) && child.cgroup().is_ok_and(|path| !slice::contains(&path))
        };
        let child = Process::from_pidfd(pidfd).ok().filter(is_ours);
        child.ok_or_else(|| {
            Error::NotPermitted("only a child of your own can be placed in a sandbox".into())
        })
    }
}
