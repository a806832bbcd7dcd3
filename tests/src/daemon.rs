//! The real `agentboxd`, running on the lab host.

use std::fs;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use nix::sys::signal::{Signal, kill};

use crate::process::pid_of;
use crate::wait::eventually;

/// The daemon's control socket.
pub const SOCKET: &str = "/run/agentboxd/control.sock";

/// The lab's daemon, running or not. Its log goes to this process's standard error.
#[derive(Default)]
pub struct Daemon(Mutex<Option<Child>>);

impl Daemon {
    /// Starts the daemon and waits until it takes calls.
    #[track_caller]
    pub fn start(&self) {
        self.restart_with("");
    }

    /// Kills the daemon if it runs, and starts it with these flags.
    #[track_caller]
    pub fn restart_with(&self, flags: &str) {
        self.kill();
        let mut child = Command::new("agentboxd")
            .args(flags.split_whitespace())
            .stdin(Stdio::null())
            .spawn()
            .expect("agentboxd is not built: run cargo build --workspace");
        eventually("agentboxd takes calls", || {
            let status = child.try_wait().expect("the child is ours");
            assert!(status.is_none(), "agentboxd ended at its start: {status:?}");
            UnixStream::connect(SOCKET).is_ok()
        });
        *self.0.lock().unwrap() = Some(child);
    }

    /// Ends the daemon with SIGKILL, which leaves it no time to tidy up.
    pub fn kill(&self) {
        if let Some(mut child) = self.0.lock().unwrap().take() {
            child.kill().expect("the child is ours");
            child.wait().expect("the child is ours");
        }
    }

    /// Sends a signal.
    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).expect("the child is not reaped yet");
    }

    /// Whether every thread sleeps, as none that spins ever does.
    pub fn is_idle(&self) -> bool {
        let threads = fs::read_dir(format!("/proc/{}/task", self.pid())).expect("the daemon runs");
        threads.flatten().all(|thread| {
            fs::read_to_string(thread.path().join("stat")).is_ok_and(|stat| stat.contains(") S "))
        })
    }

    /// The process.
    pub fn pid(&self) -> nix::unistd::Pid {
        pid_of(self.0.lock().unwrap().as_ref().expect("the daemon was started"))
    }
}
