//! Which agent serves the node, while a rolling upgrade has two there.
//!
//! The new pod starts beside the old, and only then asks it to step aside. So the node is without a
//! daemon for one start of it, and not while an image is pulled. The old agent waits behind the new,
//! and serves again if that fails.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use agentbox_api::paths::RUN_DIR;
use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    signal::unix::{self, SignalKind},
    time::sleep,
};

const RETRY: Duration = Duration::from_millis(20);
/// Time for the agent that asked to take the lock.
const HEAD_START: Duration = Duration::from_secs(1);

pub struct Turn {
    /// Locked by the agent that serves. It holds that agent's pid: all are in the node's namespace.
    file: File,
    requests: unix::Signal,
    /// Only an agent that has just started asks, so that two do not take turns for ever.
    may_ask: bool,
}

impl Turn {
    pub fn new() -> Result<Self> {
        let file = File::options().mode(0o600).create(true).append(true).open(path());
        let file = file.with_context(|| format!("cannot open {}", path().display()))?;
        Ok(Self { file, requests: unix::signal(SignalKind::user_defined1())?, may_ask: true })
    }

    pub async fn take(&mut self) -> Result<()> {
        loop {
            match self.file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
            if self.may_ask && holder().is_some_and(|pid| kill_process(pid, Signal::USR1).is_ok()) {
                self.may_ask = false;
            }
            sleep(RETRY).await;
        }
        self.may_ask = false;
        self.file.set_len(0)?;
        Ok(self.file.write_all(std::process::id().to_string().as_bytes())?)
    }

    /// Waits until another agent asks for it.
    pub async fn is_wanted(&mut self) {
        self.requests.recv().await;
    }

    pub async fn give_up(&mut self) -> Result<()> {
        self.file.set_len(0)?;
        self.file.unlock()?;
        sleep(HEAD_START).await;
        Ok(())
    }
}

fn path() -> PathBuf {
    Path::new(RUN_DIR).join("node.lock")
}

fn holder() -> Option<Pid> {
    Pid::from_raw(fs::read_to_string(path()).ok()?.parse().ok()?)
}
