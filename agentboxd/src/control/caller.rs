//! Who is calling, by the kernel's word.

use std::os::fd::BorrowedFd;

use agentbox_api::{Error, GROUP};
use nix::unistd::Group;
use tokio::net::UnixStream;

use crate::host::{cgroup, process::Process};

/// Root, or a member of the group, outside any sandbox.
pub struct Caller {
    pub uid: u32,
    pub process: Process,
}

pub fn group() -> Option<u32> {
    Some(Group::from_name(GROUP).ok()??.gid.as_raw())
}

impl Caller {
    /// The error says why the caller is refused.
    pub fn of(stream: &UnixStream) -> Result<Self, String> {
        let inspect = || {
            let peer = stream.peer_cred()?;
            let process = Process::find(peer.pid().unwrap_or(0) as u32)?;
            std::io::Result::Ok((
                peer.uid(),
                process,
                process.status()?,
                cgroup::is_sandboxed(process)?,
            ))
        };
        let (uid, process, status, is_sandboxed) = inspect()
            .map_err(|_| "agentboxd cannot see your process: call it from its own PID namespace")?;
        if is_sandboxed {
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
            }) && cgroup::is_sandboxed(*child).is_ok_and(|sandboxed| !sandboxed)
        };
        let child = Process::from_pidfd(pidfd).ok().filter(is_ours);
        child.ok_or_else(|| {
            Error::NotPermitted("only a child of your own can be placed in a sandbox".into())
        })
    }
}
