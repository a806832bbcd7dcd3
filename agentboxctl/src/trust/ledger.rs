//! When sandboxes could write to which folders, and which contents are known to be the user's.

use std::{
    collections::BTreeMap,
    fs::{self, File, Metadata},
    io,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    time::UNIX_EPOCH,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::folders;

/// Nanoseconds since 1970.
pub type Time = i64;
pub const SECOND: Time = 1_000_000_000;

/// Beyond this, a folder's oldest windows are joined, which can only make more files suspect.
const MAX_WINDOWS: usize = 64;
/// Beyond this, the records of paths that no longer exist are dropped.
const MAX_RECORDS: usize = 1000;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    folders: Vec<Folder>,
    /// Only the latest content of each path counts, so that a sandbox cannot bring back an older
    /// one, or another file's.
    known: BTreeMap<String, Known>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Folder {
    path: String,
    /// Device and inode, which still find it after a rename.
    identity: (u64, u64),
    windows: Vec<Window>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Window {
    sandbox: String,
    start: Time,
    /// `None` until the sandbox is known to be gone.
    end: Option<Time>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Known {
    digest: String,
    /// Its change time when it was confirmed. Earlier timestamps no longer make it suspect.
    changed: Time,
}

impl Window {
    fn contains(&self, stamp: Time) -> bool {
        // Some file systems round down to one or two seconds.
        let slack = if stamp % SECOND == 0 { 2 * SECOND } else { 0 };
        self.start - slack <= stamp && self.ends_after(stamp)
    }

    fn ends_after(&self, stamp: Time) -> bool {
        self.end.is_none_or(|end| stamp <= end)
    }
}

impl Ledger {
    /// Lets `change` work on the user's ledger under a lock, and stores what it changed.
    pub fn update<T>(change: impl FnOnce(&mut Self) -> T) -> Result<T> {
        let folder = folders::state()?;
        let advice = || format!("cannot keep the trust ledger in {}", folder.display());
        let unwritable = || format!("{}; set XDG_STATE_HOME to a folder of yours", advice());
        folders::create(&folder).with_context(unwritable)?;
        let lock = File::create(folder.join("trust.lock")).with_context(unwritable)?;
        lock.lock().with_context(advice)?;

        let path = folder.join("trust.json");
        let old: Self = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Self::default(),
            bytes => serde_json::from_slice(&bytes.with_context(advice)?).with_context(|| {
                format!("{} is damaged; check your Agentfiles, then remove it", path.display())
            })?,
        };
        let mut new = old.clone();
        let result = change(&mut new);
        if new != old {
            new.prune();
            folders::replace_file(&path, &serde_json::to_vec(&new)?).with_context(advice)?;
        }
        Ok(result)
    }

    fn prune(&mut self) {
        let exists = |path: &str| fs::symlink_metadata(path).is_ok();
        if self.known.len() > MAX_RECORDS {
            self.known.retain(|path, _| exists(path));
        }
        if self.folders.len() > MAX_RECORDS {
            self.folders.retain(|folder| exists(&folder.path));
        }
        for Folder { windows, .. } in &mut self.folders {
            let mut closed = (0..windows.len()).filter(|&at| windows[at].end.is_some());
            if let (Some(first), Some(second)) = (closed.next(), closed.next())
                && windows.len() > MAX_WINDOWS
            {
                let Window { start, end, .. } = windows.remove(second);
                let joined = &mut windows[first];
                (joined.start, joined.end) = (joined.start.min(start), joined.end.max(end));
            }
        }
    }

    /// Notes that a sandbox can write to `path`, which is free of links, from `start` on.
    pub fn open(&mut self, sandbox: &str, path: &Path, start: Time) {
        let identity = path.metadata().as_ref().map(identity).unwrap_or_default();
        let window = Window { sandbox: sandbox.into(), start, end: None };
        let path = key(path);
        match self.folders.iter_mut().find(|old| old.path == path && old.identity == identity) {
            Some(folder) => folder.windows.push(window),
            None => self.folders.push(Folder { path, identity, windows: vec![window] }),
        }
    }

    pub fn close(&mut self, sandbox: &str, end: Time) {
        let windows = self.folders.iter_mut().flat_map(|folder| &mut folder.windows);
        windows.filter(|window| window.sandbox == sandbox).for_each(|w| w.end = Some(end));
    }

    /// The sandboxes whose windows have no end.
    pub fn unclosed(&self) -> Vec<String> {
        let windows = self.folders.iter().flat_map(|folder| &folder.windows);
        windows.filter(|window| window.end.is_none()).map(|w| w.sandbox.clone()).collect()
    }

    /// Says whether the file or link at `path` can be taken for the user's, and if so records it.
    /// `content` must have been read before this call, so that a change since then shows.
    pub fn admit(&mut self, path: &Path, content: &[u8]) -> bool {
        if self.knows(path, content) {
            return true;
        }
        let known = self.known.get(&key(path));
        let is_users =
            self.may_be_sandbox_written(path, known.map(|known| known.changed)) == Some(false);
        if is_users {
            self.confirm(path, content);
        }
        is_users
    }

    pub fn knows(&self, path: &Path, content: &[u8]) -> bool {
        self.known.get(&key(path)).is_some_and(|known| known.digest == digest(path, content))
    }

    pub fn confirm(&mut self, path: &Path, content: &[u8]) {
        let changed = path.symlink_metadata().as_ref().map_or(0, changed);
        self.known.insert(key(path), Known { digest: digest(path, content), changed });
    }

    /// Whether the file's timestamps, or those of a folder above it, fall in a sandbox's window.
    /// `None` if the path is changing under us.
    fn may_be_sandbox_written(&self, path: &Path, settled: Option<Time>) -> Option<bool> {
        let chain = path.ancestors().map(|step| Some((key(step), step.symlink_metadata().ok()?)));
        let chain: Vec<_> = chain.collect::<Option<_>>()?;
        let own = &chain[0].1;
        // A sandbox cannot forge the change time, but a later chmod or edit overwrites it.
        let older = [
            birth_time(own),
            Some(own.mtime().saturating_mul(SECOND).saturating_add(own.mtime_nsec())),
        ];
        let older = older.into_iter().flatten().filter(|&stamp| Some(stamp) > settled);
        let stamps = Vec::from_iter(older.chain([changed(own)]));

        Some(self.folders.iter().any(|folder| {
            let is_root = |(path, metadata): &(String, Metadata)| {
                *path == folder.path || identity(metadata) == folder.identity
            };
            let Some(root) = chain.iter().rposition(is_root) else { return false };
            folder.windows.iter().any(|window| {
                // Renaming a folder moves what is in it without touching that.
                let moved = |(_, above): &(String, Metadata)| {
                    window.contains(changed(above))
                        || birth_time(above).is_some_and(|at| window.contains(at))
                };
                stamps.iter().any(|&stamp| window.contains(stamp))
                    || window.ends_after(changed(own)) && chain[..root].iter().skip(1).any(moved)
            })
        }))
    }
}

/// The SHA-256 of a path and its content, in hexadecimal.
pub fn digest(path: &Path, content: &[u8]) -> String {
    let hash = Sha256::new().chain_update(path.as_os_str().as_bytes()).chain_update([0]);
    hash.chain_update(content).finalize().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn key(path: &Path) -> String {
    path.to_string_lossy().into()
}

fn identity(metadata: &Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub fn changed(metadata: &Metadata) -> Time {
    metadata.ctime().saturating_mul(SECOND).saturating_add(metadata.ctime_nsec())
}

fn birth_time(metadata: &Metadata) -> Option<Time> {
    metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joining_old_windows_bounds_the_ledger_and_forgets_no_moment() {
        let mut ledger = Ledger::default();
        ledger.open("killed", Path::new("/"), 1_000_000);
        for run in 1..200 {
            ledger.open(&run.to_string(), Path::new("/"), run * 10);
            ledger.close(&run.to_string(), run * 10 + 2);
            ledger.prune();
        }
        let windows = &ledger.folders[0].windows;
        let is_held = |stamp| windows.iter().any(|window| window.contains(stamp));
        assert_eq!((windows.len(), ledger.unclosed()), (MAX_WINDOWS, vec!["killed".into()]));
        assert!((1..200).all(|run| is_held(run * 10 + 1)) && !is_held(1985));
    }
}
