//! Hides a path again after the host has replaced it, as an editor does with a file in `/etc`.
//!
//! The kernel then drops the mount over that path, and signals the change on the sandbox's mount
//! table. If the old file is only renamed, the mount moves with it and there is no signal, so this
//! also looks now and then. Unlike [redaction](crate::redaction), it takes no inotify instance, of
//! which a user has too few for every sandbox.

use std::{
    fs::File,
    future::pending,
    os::{
        fd::OwnedFd,
        unix::{ffi::OsStrExt, fs::MetadataExt},
    },
    path::{Path, PathBuf},
    slice,
    time::{Duration, SystemTime},
};

use agentbox_api::{Error as ApiError, Mask, MaskKind, SandboxId};
use rustix::process::Pid;
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::watch,
    task::{JoinHandle, spawn_blocking},
    time::{sleep, timeout},
};

use crate::{daemon::Daemon, error::Error, event::EventSender, lease::Lease, sys};

/// The pause between two looks doubles from the first of these to the second, after each signal.
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// A path of the host that has a mount over it inside, or is to get one if it appears.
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
    let mut pause = SHORTEST_PAUSE;
    sleep(pause).await;
    // With `hidepid` it cannot be opened.
    let table = File::open(format!("/proc/{init}/mountinfo"))
        .and_then(|file| sys::register_for(file.into(), Interest::PRIORITY))
        .ok();
    loop {
        let look = move || {
            let versions = Vec::from_iter(covered.iter().map(|it| version(&it.path)));
            (covered, versions)
        };
        let Ok((same, versions)) = spawn_blocking(look).await else { return };
        covered = same;
        let paths = covered.iter_mut().zip(versions);
        for (it, now) in paths.filter(|(it, now)| now.is_some() && it.version != *now) {
            let (daemon, path) = (daemons.borrow().clone(), &it.path);
            match daemon.mask(sandbox.as_str(), slice::from_ref(&it.mask)).await {
                Ok(mounted) if mounted == [true] => events.warn(format!(
                    "the hidden {path:?} is new or replaced, and the sandbox could read it for a moment"
                )),
                Ok(_) | Err(ApiError::NotFound(_)) => {}
                // It is tried again with the next daemon.
                Err(ApiError::ZBus(_)) => continue,
                Err(error) => events.warn(format!(
                    "the hidden {path:?} is new or replaced, and the sandbox can now read it: {}",
                    Error::from(error)
                )),
            }
            it.version = now;
        }
        pause = match timeout(pause, changed(table.as_ref())).await {
            Ok(()) => SHORTEST_PAUSE,
            Err(_) => LONGEST_PAUSE.min(2 * pause),
        };
    }
}

async fn changed(table: Option<&AsyncFd<OwnedFd>>) {
    let Some(table) = table else { return pending().await };
    match table.ready(Interest::PRIORITY).await {
        Ok(mut ready) => ready.clear_ready(),
        Err(_) => pending().await,
    }
}
