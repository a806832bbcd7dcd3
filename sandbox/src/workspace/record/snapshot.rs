//! A working tree as it was when a run began, and how it differs later.
//!
//! Git already has most of it, by the index. Only the files that differ from that are copied.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::workspace::{
    disk::{self, Found},
    git::{
        Git,
        config::Config,
        index,
        status::{STATUS, Status},
    },
    hidden::Hidden,
    repository::Repository,
    stamp::FileTime,
    stored::{self, StoredPath},
};

/// What is copied of one working tree, at the start and again at the end.
const MAX_BYTES: u64 = 512 << 20;
const MAX_FILE_BYTES: u64 = 64 << 20;
/// What even the smallest file counts for, which allows 32,768 of them.
const MIN_FILE_BYTES: u64 = 16 << 10;

/// One checkout of a repository.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub git: &'a Git,
    pub repository: &'a Repository,
    pub checkout: usize,
    pub hidden: &'a Hidden,
}

/// Paths are relative to the tree.
#[derive(Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// Those that were not as in the index. Each has a copy, unless it did not exist.
    copied: BTreeSet<StoredPath>,
    /// Those that could not be copied, with when they had last changed.
    uncopied: Vec<(StoredPath, Option<FileTime>)>,
    ignored: BTreeSet<StoredPath>,
}

/// Paths are absolute.
#[derive(Default)]
pub struct Difference {
    pub recorded: Vec<PathBuf>,
    /// What has changed, and was too large to keep or is a repository of its own.
    pub unrecorded: Vec<PathBuf>,
}

impl Subject<'_> {
    /// `listing` is that of the checkout's first index.
    pub fn take(self, config: &Config, listing: &[u8]) -> Result<()> {
        let Status { modified, untracked, ignored, .. } = self.status()?;
        let overlooked = index::listed(listing)
            .filter(|it| it.is_overlooked && !it.is_gitlink)
            .map(|it| it.path.into());
        let overlooked =
            overlooked.filter(|path: &PathBuf| self.tree().join(path).symlink_metadata().is_ok());
        let paths =
            modified.into_iter().chain(overlooked).chain(self.filtered(config)?).chain(untracked);

        let mut snapshot = Snapshot {
            ignored: ignored.into_iter().map(Into::into).collect(),
            ..Snapshot::default()
        };
        let mut budget = MAX_BYTES;
        for path in paths.filter(|path| self.is_seen(path)) {
            let file = self.tree().join(&path);
            match keep(&file, &self.copies().join(&path), &mut budget) {
                true => drop(snapshot.copied.insert(path.into())),
                false => snapshot.uncopied.push((path.into(), changed_at(&file))),
            }
        }
        stored::save(&self.copies().with_extension("json"), &snapshot)
    }

    /// `None` if none was taken.
    pub fn load(self) -> Result<Option<Snapshot>> {
        stored::load(&self.copies().with_extension("json"))
    }

    /// Whether a path was not as in the index at the start, and has not changed since.
    pub fn is_as_copied(self, snapshot: &Snapshot, path: &Path) -> bool {
        let file = self.tree().join(path);
        snapshot.copied.contains(&path.into()) && is_same(&self.copies().join(path), &file)
            || snapshot
                .uncopied
                .iter()
                .any(|(it, time)| **it == *path && *time == changed_at(&file))
    }

    /// Puts each file that has changed, as it was and as it is, where `sides` says. `work` is a folder
    /// for it to use.
    pub fn compare(
        self,
        snapshot: &Snapshot,
        work: &Path,
        sides: impl Fn(&Path) -> [PathBuf; 2],
    ) -> Result<Difference> {
        let Status { mut modified, mut untracked, .. } = self.status()?;
        let uncopied =
            BTreeMap::from_iter(snapshot.uncopied.iter().map(|(path, time)| (&**path, *time)));
        let is_new = |path: &PathBuf| {
            self.is_seen(path)
                && !snapshot.copied.contains(&path.clone().into())
                && !uncopied.contains_key(&**path)
        };
        modified.retain(is_new);
        // A change to `.gitignore` must not make the user's own files look like the sandbox's.
        untracked.retain(|path| {
            is_new(path) && !path.ancestors().any(|it| snapshot.ignored.contains(&it.into()))
        });
        if !modified.is_empty() {
            fs::create_dir_all(work)?;
            let call = self.call("checkout-index --force -z --stdin").tree(work);
            // In a partial clone or a merge, some are not to be had.
            call.settings(self.repository.host.large_files.clone())
                .input(index::path_list(&modified))
                .ask()?;
        }

        let (mut difference, mut budget) = (Difference::default(), MAX_BYTES);
        let earlier = modified.iter().map(|path| (&**path, Some(work.join(path))));
        let earlier = earlier
            .chain(snapshot.copied.iter().map(|path| (&**path, Some(self.copies().join(path)))));
        for (path, old) in earlier.chain(untracked.iter().map(|path| (&**path, None))) {
            let file = self.tree().join(path);
            let [before, after] = sides(&file);
            let is_lost = old
                .as_ref()
                .is_some_and(|old| old.starts_with(work) && old.symlink_metadata().is_err());
            if old.as_ref().is_some_and(|old| is_same(old, &file)) && !is_lost {
                continue;
            }
            let is_repository =
                old.is_none() && file.symlink_metadata().is_ok_and(|it| it.is_dir());
            let is_kept = !is_lost && !is_repository && keep(&file, &after, &mut budget);
            if let Some(old) = old.as_ref().filter(|_| !is_lost) {
                disk::put(&before, disk::find(old)?)?;
                if !is_kept {
                    disk::write(&after, b"(too large to record, or unreadable)\n")?;
                }
            }
            if is_kept || old.is_some() && !is_lost {
                &mut difference.recorded
            } else {
                &mut difference.unrecorded
            }
            .push(file);
        }
        let uncopied = uncopied.into_iter().map(|(path, time)| (self.tree().join(path), time));
        difference.unrecorded.extend(
            uncopied.filter(|(file, time)| *time != changed_at(file)).map(|(file, _)| file),
        );
        crate::removal::remove_tree(work)?;
        Ok(difference)
    }

    /// The files and folders that git ignores now.
    pub(super) fn ignored(self) -> Result<impl Iterator<Item = PathBuf>> {
        Ok(self.status()?.ignored.into_iter().filter(move |path| self.is_seen(path)))
    }

    fn status(self) -> Result<Status> {
        Status::read(self.call(STATUS), &self.repository.checkouts[self.checkout].visible)
    }

    /// The files that git could give back only by running a filter.
    fn filtered(self, config: &Config) -> Result<Vec<PathBuf>> {
        let filters =
            config.0.iter().filter(|it| it.section() == "filter").filter_map(|it| it.subsection());
        let is_plain = |name: &&str| {
            *name != "lfs" && name.chars().all(|it| it.is_ascii_alphanumeric() || "-_".contains(it))
        };
        let patterns = BTreeSet::from_iter(
            filters.filter(is_plain).map(|name| format!(":(attr:filter={name})")),
        );
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let listing =
            self.call("ls-files -z --").env("GIT_LITERAL_PATHSPECS", "0").args(patterns).run()?;
        Ok(listing
            .split(|&byte| byte == 0)
            .filter(|it| !it.is_empty())
            .map(disk::to_path)
            .collect())
    }

    fn call(self, words: &str) -> crate::workspace::git::Call {
        self.repository
            .call(self.git, self.checkout, words)
            .index(&self.repository.first_index(self.checkout))
    }

    fn is_seen(self, path: &Path) -> bool {
        !self.repository.checkouts[self.checkout].hides(path, self.hidden)
    }

    pub(super) fn tree(&self) -> &Path {
        &self.repository.checkouts[self.checkout].tree
    }

    fn copies(self) -> PathBuf {
        self.repository.scratch.join(format!("snapshot-{}", self.checkout))
    }
}

/// What is at a path, as git sees it: a folder is nothing.
pub fn content(path: &Path) -> std::io::Result<Found> {
    Ok(match disk::find(path)? {
        Found::Other => Found::Nothing,
        found => found,
    })
}

pub fn is_same(a: &Path, b: &Path) -> bool {
    match (content(a), content(b)) {
        (Ok(Found::Nothing), Ok(Found::Nothing)) => true,
        _ => disk::is_same(a, b).unwrap_or(false),
    }
}

/// Copies a file or a link, if there is one. False if it is too large or cannot be read.
fn keep(from: &Path, to: &Path, budget: &mut u64) -> bool {
    let size = match content(from) {
        Ok(Found::Nothing) => return true,
        _ if *budget < MIN_FILE_BYTES => return false,
        Ok(Found::File(_)) => disk::copy(from, to, MAX_FILE_BYTES.min(*budget)),
        found => found.and_then(|link| disk::put(to, link)).map(|()| None),
    };
    size.map(|size| *budget -= size.unwrap_or(0).max(MIN_FILE_BYTES)).is_ok()
}

fn changed_at(file: &Path) -> Option<FileTime> {
    file.symlink_metadata().ok().map(|it| FileTime::of(&it))
}
