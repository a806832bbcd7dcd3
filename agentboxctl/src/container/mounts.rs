//! What of the host a container sees, and where.

use std::{
    collections::BTreeMap,
    fs::File,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
};

use agentbox_api::{Lease, paths};
use anyhow::{Context, Result, ensure};
use bollard::models::{Mount, MountType};
use rustix::{
    fs::{Mode, OFlags, mkdirat, openat},
    io::Errno,
};

use super::{Options, image::Account, utf8};
use crate::run::Workload;

/// By target. The engine mounts parents first, whatever the order, and refuses a target twice.
#[derive(Default)]
struct Table(BTreeMap<PathBuf, Bind>);

struct Bind {
    source: PathBuf,
    read_only: bool,
}

pub fn list(
    options: &Options,
    workload: &Workload,
    account: &Account,
    lease: &Lease,
) -> Result<Vec<Mount>> {
    let workspace = account.expand(options.workspace());
    let mut table = Table::default();
    if let Some(home) = &workload.home {
        for folder in &account.folders {
            make_below(home, folder)
                .with_context(|| format!("cannot make {folder:?} in {}", home.display()))?;
        }
        table.cover(account.home, home, false);
    }
    table.cover(&workspace, &workload.workspace, !workload.workspace_writable);
    for mount in &workload.mounts {
        table.cover(account.expand(&mount.target), &mount.source, mount.read_only);
    }
    // Parents come last, so that no folder below a masked one is left pinned and writable.
    for path in deepest_first(&workload.protected) {
        table.pin_parents(&workspace, path, workload);
        table.cover(workspace.join(path), workload.workspace.join(path), true);
    }
    for path in deepest_first(&workload.redacted) {
        table.pin_parents(&workspace, path, workload);
        // Not a tmpfs, which Podman would fill with what it covers.
        let is_folder = workload.workspace.join(path).is_dir();
        let empty = if is_folder { paths::EMPTY_DIR } else { paths::EMPTY_FILE };
        table.cover(workspace.join(path), empty, true);
    }
    table.cover(paths::SANDBOX_DIR, &lease.runtime_dir, true);
    table.cover(paths::SANDBOX_GATE, &lease.gate, true);

    let mut mounts = Vec::new();
    if options.readonly_root == Some(true) && !table.0.contains_key(Path::new(account.home)) {
        // The engine fills a new volume from the image, and removes it with the container.
        let (typ, target) = (Some(MountType::VOLUME), Some(account.home.into()));
        mounts.push(Mount { typ, target, ..Default::default() });
    }
    for (target, Bind { source, read_only }) in table.0 {
        ensure!(target.is_absolute(), "cannot mount at {target:?}; start the path with / or ~");
        mounts.push(Mount {
            typ: Some(MountType::BIND),
            source: Some(utf8(source.as_os_str())?),
            target: Some(utf8(target.components().as_path().as_os_str())?),
            read_only: Some(read_only),
            ..Default::default()
        });
    }
    Ok(mounts)
}

impl Table {
    /// Hides whatever was mounted at or below the target, as a later mount does.
    fn cover(&mut self, target: impl Into<PathBuf>, source: impl Into<PathBuf>, read_only: bool) {
        let target = target.into();
        let below = self.0.range(target.clone()..).map(|(path, _)| path);
        let hidden: Vec<_> = below.take_while(|path| path.starts_with(&target)).cloned().collect();
        hidden.iter().for_each(|path| drop(self.0.remove(path)));
        self.0.insert(target, Bind { source: source.into(), read_only });
    }

    /// A mount point cannot be renamed, so each folder above `path` is mounted on itself.
    fn pin_parents(&mut self, workspace: &Path, path: &Path, workload: &Workload) {
        for parent in path.ancestors().skip(1) {
            let target = workspace.join(parent);
            let source = workload.workspace.join(parent);
            let holder = target.ancestors().find_map(|above| self.0.get(above));
            if holder.is_some_and(|it| !it.read_only && source.starts_with(&it.source)) {
                self.0.entry(target).or_insert(Bind { source, read_only: false });
            }
        }
    }
}

fn deepest_first(paths: &[PathBuf]) -> impl Iterator<Item = &PathBuf> {
    let mut sorted: Vec<_> = paths.iter().collect();
    sorted.sort();
    sorted.into_iter().rev()
}

/// Follows no link, since an earlier sandbox could write to `root`.
fn make_below(root: &Path, folder: &Path) -> Result<()> {
    let mut parent = OwnedFd::from(File::open(root)?);
    for name in folder {
        match mkdirat(&parent, name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        parent = openat(&parent, name, flags, Mode::empty())
            .with_context(|| format!("{name:?} is not a plain folder; remove it"))?;
    }
    Ok(())
}
