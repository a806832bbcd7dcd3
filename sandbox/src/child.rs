//! A child of this process, followed by its pidfd so that no signal handler is needed.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::{Command, Stdio},
    thread,
};

use agentbox_api::paths;
use rustix::{
    io::retry_on_intr,
    process::{
        Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, WaitOptions, geteuid, kill_process,
        pidfd_open, pidfd_send_signal, waitid, waitpid,
    },
};
use tokio::io::unix::AsyncFd;

use crate::sys;

/// Dropping it leaves the process running, and reaps it when it ends.
pub struct Child {
    pub pid: Pid,
    pidfd: Option<AsyncFd<OwnedFd>>,
}

impl Child {
    /// Takes over a child that nothing else waits for. If that fails, the child is killed.
    pub fn adopt(pid: Pid) -> io::Result<Self> {
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).map_err(io::Error::from);
        pidfd.and_then(sys::register).map(|pidfd| Self { pid, pidfd: Some(pidfd) }).inspect_err(
            |_| {
                let _ = kill_process(pid, Signal::KILL)
                    .map(|()| waitpid(Some(pid), WaitOptions::empty()));
            },
        )
    }

    /// Starts the init's program under one of its other names, with nothing of ours but `stdin`.
    pub fn spawn_init(
        name: &str,
        stdin: impl Into<Stdio>,
        configure: impl FnOnce(&mut Command) -> &mut Command,
    ) -> io::Result<Self> {
        // Root's workload owns the file, and could reach it through a process's `exe` link. A root
        // that cannot mount is in a container or a user namespace.
        let read_only =
            geteuid().is_root().then(|| sys::read_only_mount(paths::INIT).ok()).flatten();
        let by_descriptor =
            read_only.as_ref().map(|fd| format!("/proc/self/fd/{}", fd.as_raw_fd()));
        let mut command = Command::new(by_descriptor.as_deref().unwrap_or(paths::INIT));
        command.arg0(name).env_clear().stdin(stdin).stdout(Stdio::null()).stderr(Stdio::null());
        Self::adopt(Pid::from_child(&configure(&mut command).spawn()?))
    }

    pub fn kill(&self) {
        let _ = pidfd_send_signal(self, Signal::KILL);
    }

    pub async fn wait(mut self) {
        if let Some(pidfd) = &self.pidfd
            && pidfd.readable().await.is_ok()
        {
            reap(pidfd.as_fd());
            self.pidfd = None;
        }
    }
}

fn reap(pidfd: BorrowedFd<'_>) {
    let _ = retry_on_intr(|| waitid(WaitId::PidFd(pidfd), WaitIdOptions::EXITED));
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_ref().expect("only `wait` and `drop` take the pidfd").as_fd()
    }
}

impl Drop for Child {
    /// On a thread, since the runtime may be shutting down.
    fn drop(&mut self) {
        if let Some(pidfd) = self.pidfd.take().map(AsyncFd::into_inner) {
            let _ = thread::Builder::new().spawn(move || reap(pidfd.as_fd()));
        }
    }
}
