//! Hides a path again after the host has replaced it, as an editor does with a file in `/etc`.
//!
//! The kernel then drops the mount over that path, and signals the change on the sandbox's mount
//! table. Unlike [redaction](crate::redaction), this takes no thread and no inotify instance.

use std::{
    fs::File,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use agentbox_api::{Mask, MaskKind, SandboxId};
use rustix::process::Pid;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::watch,
    task::{JoinHandle, spawn_blocking},
    time::sleep,
};

use crate::{daemon::Daemon, event::EventSender, lease::Lease, sys};

/// How often to look while there is no signal to wait for.
const INTERVAL: Duration = Duration::from_millis(100);

/// A path of the host that has a mount over it inside.
pub struct Covered {
    path: PathBuf,
    version: Option<Version>,
    mask: Mask,
}

/// A new file may get the inode number of the old one.
type Version = (u64, Option<SystemTime>);

impl Covered {
    /// The path `rest` below the host's folder `source`, which is mounted at `target`.
    pub fn new(source: &Path, target: &Path, rest: &Path) -> Option<Self> {
        let (path, folder) = (source.join(rest), source.metadata().ok()?);
        let bytes = |path: &Path| path.as_os_str().as_bytes().to_vec();
        let mask = Mask {
            folder: bytes(target),
            identity: (folder.dev(), folder.ino()),
            path: bytes(rest),
            kind: MaskKind::Empty,
        };
        Some(Self { version: version(&path), path, mask })
    }
}

fn version(path: &Path) -> Option<Version> {
    path.symlink_metadata().ok().map(|it| (it.ino(), it.created().ok()))
}

/// Works until it is stopped or dropped.
pub struct Rehider(JoinHandle<()>);

impl Rehider {
    pub fn spawn(covered: Vec<Covered>, init: Pid, lease: &Lease, events: EventSender) -> Self {
        Self(tokio::spawn(run(covered, init, lease.id.clone(), lease.daemons(), events)))
    }

    /// An open mount table keeps the namespace, and whoever closes it last waits for the unmounting.
    /// That should be the init.
    pub async fn stop(mut self) {
        self.0.abort();
        let _ = (&mut self.0).await;
    }
}

impl Drop for Rehider {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn run(
    mut covered: Vec<Covered>,
    init: Pid,
    sandbox: SandboxId,
    daemons: watch::Receiver<Daemon>,
    events: EventSender,
) {
    // A short run ends before this, and pays nothing.
    sleep(INTERVAL).await;
    // With `hidepid` it cannot be opened.
    let table = File::open(format!("/proc/{init}/mountinfo"))
        .and_then(|file| sys::register_for(file.into(), Interest::PRIORITY));
    loop {
        let paths = Vec::from_iter(covered.iter().map(|it| it.path.clone()));
        let look = move || Vec::from_iter(paths.iter().map(|path| version(path)));
        let Ok(versions) = spawn_blocking(look).await else { return };
        let mut is_settled = true;
        for (it, now) in covered.iter_mut().zip(versions).filter(|(it, now)| it.version != *now) {
            let daemon = daemons.borrow().clone();
            let masked = match now {
                Some(_) => daemon.mask(sandbox.as_str(), std::slice::from_ref(&it.mask)).await.ok(),
                None => None,
            };
            match masked {
                Some(mounted) if mounted == [true] => events.warn(format!(
                    "the hidden {:?} was replaced, and the sandbox could read it for a moment",
                    it.path
                )),
                Some(_) => {}
                // The path has yet to come back, or the daemon has.
                None => {
                    is_settled = false;
                    continue;
                }
            }
            it.version = now;
        }
        match table.as_ref().ok().filter(|_| is_settled) {
            Some(table) => changed(table).await,
            None => sleep(INTERVAL).await,
        }
    }
}

async fn changed(table: &AsyncFd<OwnedFd>) {
    match table.ready(Interest::PRIORITY).await {
        Ok(mut ready) => ready.clear_ready(),
        Err(_) => sleep(INTERVAL).await,
    }
}
