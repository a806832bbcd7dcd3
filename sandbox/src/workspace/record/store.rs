//! The folder of records. Each has `record.json`, and the files that changed as they were, in `a`,
//! and as they became, in `b`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::workspace::{
    carry::Change,
    disk,
    repository::HostRepository,
    stored::{self, StoredPath},
};

pub const FORMAT: u32 = 1;
const FILE: &str = "record.json";
const MAX_AGE: SignedDuration = SignedDuration::from_hours(30 * 24);
const MAX_BYTES: u64 = 1 << 30;
/// Of runs that changed nothing.
const MAX_EMPTY: usize = 50;
const BLOCK: u64 = 4096;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Contents {
    pub format: u32,
    /// The sandbox's.
    pub id: String,
    pub name: String,
    /// The workspace, or the top of the repository above it.
    pub workspace: StoredPath,
    /// The ref of a private checkout. The files were then not the workspace's own.
    pub branch: Option<String>,
    /// Relative to the workspace.
    pub files: Vec<StoredPath>,
    pub unrecorded: Vec<StoredPath>,
    /// Those of `files` that the user seems to have changed too.
    pub doubtful: Vec<StoredPath>,
    /// What its commits or the index change, and the working tree does not show.
    pub committed: Vec<StoredPath>,
    pub commits: usize,
    pub repositories: Vec<RepositoryChanges>,
    /// What the user was told at the end.
    pub warnings: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RepositoryChanges {
    pub host: HostRepository,
    pub refs: BTreeMap<String, Change>,
    pub checkouts: Vec<CheckoutChanges>,
    /// The user's stashes that have left the stash, and those that have come back to it.
    pub dropped: Vec<String>,
    pub stashed: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckoutChanges {
    pub tree: StoredPath,
    pub git_dir: StoredPath,
    pub head: Option<Change>,
    /// By the name of a file such as `MERGE_HEAD`.
    pub files: BTreeMap<String, Change>,
    pub entries: Vec<(StoredPath, Change)>,
}

impl RepositoryChanges {
    pub fn is_empty(&self) -> bool {
        self.refs.is_empty()
            && self.dropped.is_empty()
            && self.stashed.is_empty()
            && self
                .checkouts
                .iter()
                .all(|it| it.head.is_none() && it.files.is_empty() && it.entries.is_empty())
    }
}

impl Contents {
    pub fn has_changes(&self) -> bool {
        !(self.files.is_empty() && self.unrecorded.is_empty() && self.repositories.is_empty())
    }

    pub fn is_empty(&self) -> bool {
        !self.has_changes() && self.warnings.is_empty()
    }

    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let contents: Option<Self> = stored::load(&folder.join(FILE))?;
        ensure!(
            contents.as_ref().is_none_or(|it| it.format == FORMAT),
            "{folder:?} is of a newer agentbox"
        );
        Ok(contents)
    }

    /// Makes `draft`, which has the files, a record, and prunes the others.
    pub fn store(&self, draft: &Path, state: &Path) -> Result<PathBuf> {
        fs::create_dir_all(draft)?;
        stored::save(&draft.join(FILE), self)?;
        let size = if self.is_empty() { 0 } else { size_of(draft, MAX_BYTES) };
        shelve(draft, &state.join("records"), size, "")
    }
}

/// Moves `draft` into `shelf`, and prunes what else is there. A `label` ends its new name.
pub(super) fn shelve(draft: &Path, shelf: &Path, size: u64, label: &str) -> Result<PathBuf> {
    stored::make_folder(shelf)?;
    // With the size in its name, pruning opens none.
    let now = Timestamp::now();
    let name = format!("{}-{size}-{label}", now.as_nanosecond());
    let folder = shelf.canonicalize()?.join(name.trim_end_matches('-'));
    disk::move_tree(draft, &folder).with_context(|| format!("cannot write {folder:?}"))?;
    for old in outdated(&on_shelf(shelf), now) {
        // Another run may be pruning too.
        let _ = crate::removal::remove_tree(&old.folder);
    }
    Ok(folder)
}

/// A record's two versions of a path that is relative to the workspace.
pub fn sides(folder: &Path, path: &Path) -> [PathBuf; 2] {
    ["a", "b"].map(|side| folder.join(side).join(path))
}

pub struct Stored {
    pub folder: PathBuf,
    time: Timestamp,
    size: u64,
}

/// The newest first.
pub fn list(state: &Path) -> Vec<Stored> {
    on_shelf(&state.join("records"))
}

fn on_shelf(shelf: &Path) -> Vec<Stored> {
    let Ok(records) = shelf.canonicalize() else { return Vec::new() };
    let parse = |(name, _): (std::ffi::OsString, _)| {
        let mut parts = name.to_str()?.split('-');
        let (time, size) = parts.next().zip(parts.next())?;
        let time = Timestamp::from_nanosecond(time.parse().ok()?).ok()?;
        Some(Stored { folder: records.join(&name), time, size: size.parse().ok()? })
    };
    disk::list(&records).unwrap_or_default().into_iter().rev().filter_map(parse).collect()
}

/// The newest that has changes stays whatever its size.
fn outdated(records: &[Stored], now: Timestamp) -> Vec<&Stored> {
    let (mut bytes, mut empty) = (0, 0);
    let is_outdated = |record: &&Stored| {
        let is_newest = bytes == 0;
        (bytes, empty) = (record.size.saturating_add(bytes), empty + usize::from(record.size == 0));
        now.duration_since(record.time) > MAX_AGE
            || if record.size == 0 { empty > MAX_EMPTY } else { bytes > MAX_BYTES && !is_newest }
    };
    records.iter().filter(is_outdated).collect()
}

/// It stops counting beyond `limit`. A folder that cannot be read counts as that large.
pub(super) fn size_of(top: &Path, limit: u64) -> u64 {
    let (mut size, mut paths) = (0, vec![top.to_owned()]);
    while let Some(path) = paths.pop().filter(|_| size <= limit) {
        let Ok(metadata) = path.symlink_metadata() else { continue };
        size = metadata.len().max(BLOCK).saturating_add(size);
        match metadata.is_dir().then(|| disk::list(&path)) {
            Some(Ok(names)) => paths.extend(names.into_iter().map(|(name, _)| path.join(name))),
            Some(Err(_)) => return limit.saturating_add(1),
            None => {}
        }
    }
    size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_go_by_age_and_size_and_empty_ones_push_out_no_others() {
        let now = Timestamp::now();
        let gone = |records: &[(i64, u64)]| {
            let record = |(at, &(days, size)): (usize, &(i64, u64))| Stored {
                folder: at.to_string().into(),
                time: now - SignedDuration::from_hours(days * 24),
                size,
            };
            let records = Vec::from_iter(records.iter().enumerate().map(record));
            Vec::from_iter(outdated(&records, now).iter().map(|it| it.folder.display().to_string()))
        };
        assert_eq!(gone(&[(0, 1), (29, 1), (31, 1)]), ["2"]);
        assert_eq!(gone(&[(0, 0), (0, MAX_BYTES + 1), (1, 1)]), ["2"]);
        assert_eq!(gone(&[(0, MAX_BYTES / 2), (1, MAX_BYTES / 2), (2, 1)]), ["2"]);
        assert_eq!(
            gone(&[&[(0, 0); MAX_EMPTY + 1][..], &[(1, 1)]].concat()),
            [MAX_EMPTY.to_string()]
        );
    }
}
