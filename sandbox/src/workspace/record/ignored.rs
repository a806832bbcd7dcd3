//! A private checkout goes at the end of its run, and its ignored files are not on the branch. They
//! may be what the run was for, such as a report or a build, so they are kept for a while.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{snapshot::Subject, store};
use crate::workspace::{disk, report};

/// More, as in `node_modules`, would soon crowd out the files of other runs.
const MAX_BYTES: u64 = 64 << 20;
/// How far into a folder that is too large it looks for parts that fit.
const MAX_DEPTH: usize = 3;

/// Moves as many as fit to the state folder, and says so. `draft` is a folder for it to use.
pub fn keep(
    checkout: Subject<'_>,
    draft: &Path,
    state: &Path,
    run: &str,
) -> Result<Option<String>> {
    let (tree, ignored) = (checkout.tree(), Vec::from_iter(checkout.ignored()?));
    let (mut left, mut room) = (ignored.clone(), MAX_BYTES);
    for _ in 0..=MAX_DEPTH {
        let sized = |path: PathBuf| (store::size_of(&tree.join(&path), room), path);
        let mut smallest_first = Vec::from_iter(left.drain(..).map(sized));
        smallest_first.sort();
        for (size, path) in smallest_first {
            if size <= room && disk::move_tree(&tree.join(&path), &draft.join(&path)).is_ok() {
                room -= size;
            } else {
                let parts = disk::list(&tree.join(&path)).unwrap_or_default();
                left.extend(parts.into_iter().map(|(name, _)| path.join(name)));
            }
        }
    }
    let among = |top: &Path| {
        let found = ignored.iter().filter(|it| top.join(it).symlink_metadata().is_ok());
        let found = Vec::from_iter(found.cloned());
        (!found.is_empty()).then(|| report::list(&found, "".as_ref()))
    };
    let mut parts = Vec::new();
    if let Some(kept) = among(draft) {
        let folder = store::shelve(draft, &state.join("ignored"), MAX_BYTES - room, run)?;
        parts.push(format!("{kept} kept in {folder:?}"));
    }
    let limit = MAX_BYTES >> 20;
    parts.extend(
        among(tree).map(|it| format!("not all of {it} could be kept (the limit is {limit} MiB)")),
    );
    Ok((!parts.is_empty())
        .then(|| format!("ignored files are not on the branch: {}", parts.join("; "))))
}
