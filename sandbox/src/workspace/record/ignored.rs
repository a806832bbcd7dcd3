//! A private checkout goes at the end of its run, and its ignored files are not on the branch. They
//! may be what the run was for, such as a report or a build, so the record keeps them.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{snapshot::Subject, store};
use crate::workspace::{disk, report};

/// More, as in `node_modules`, would crowd out the records that `undo` needs.
const MAX_BYTES: u64 = 64 << 20;
const FOLDER: &str = "ignored";

/// Paths are relative to the checkout.
#[derive(Default)]
pub struct IgnoredFiles {
    kept: Vec<PathBuf>,
    dropped: Vec<PathBuf>,
}

impl IgnoredFiles {
    /// Moves as many as fit into the draft of a record, the smallest first.
    pub fn keep(checkout: Subject<'_>, draft: &Path) -> Result<Self> {
        let sized = |path: PathBuf| (store::size_of(&checkout.tree().join(&path), MAX_BYTES), path);
        let mut paths = Vec::from_iter(checkout.ignored()?.map(sized));
        paths.sort();
        let (mut files, mut total) = (Self::default(), 0);
        for (size, path) in paths {
            total = size.saturating_add(total);
            let (from, to) = (checkout.tree().join(&path), draft.join(FOLDER).join(&path));
            match total <= MAX_BYTES && disk::move_tree(&from, &to).is_ok() {
                true => files.kept.push(path),
                false => files.dropped.push(path),
            }
        }
        Ok(files)
    }

    /// What to tell the user, if there were any. `record` is the record's folder, once it has one.
    pub fn describe(&self, record: Option<&Path>) -> Option<String> {
        let place =
            record.map_or("with its record".into(), |it| format!("in {:?}", it.join(FOLDER)));
        let parts =
            [(&self.kept, format!("kept {place}")), (&self.dropped, "too large to keep".into())];
        let parts = parts.iter().filter(|(paths, _)| !paths.is_empty());
        let parts = Vec::from_iter(
            parts.map(|(it, fate)| format!("{fate}: {}", report::list(it, "".as_ref()))),
        );
        (!parts.is_empty())
            .then(|| format!("ignored files are not on the branch; {}", parts.join("; ")))
    }
}
