//! The other paths by which a file can be reached, where its file system is mounted more than once.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use agentbox_api::host::{self, Mount};

/// The mount table of this process.
pub struct MountTable(Vec<Mount>);

impl MountTable {
    pub fn read() -> io::Result<Self> {
        let mounts = fs::read("/proc/self/mountinfo").and_then(|it| host::mounts(&it).collect());
        let explain =
            |error| io::Error::other(format!("cannot read /proc/self/mountinfo: {error}"));
        mounts.map(Self).map_err(explain)
    }

    /// The other paths of `path`, which is free of links and need not exist yet.
    pub fn aliases(&self, path: &Path) -> Vec<PathBuf> {
        self.find(path, |on_device, other| {
            Some((path.into(), join(&other.point, on_device.strip_prefix(&other.root).ok()?)))
        })
    }

    /// Those, and the places where something below `path` is mounted.
    pub fn aliases_of_contents(&self, path: &Path) -> Vec<PathBuf> {
        let parts = self.find(path, |on_device, other| {
            Some((join(path, other.root.strip_prefix(on_device).ok()?), other.point.clone()))
        });
        [self.aliases(path), parts].concat()
    }

    /// `pair` gets the path on its device and another mount of that, and proposes two paths of one
    /// file. The table also lists mounts that are covered, so each proposal is checked.
    fn find(
        &self,
        path: &Path,
        pair: impl Fn(&Path, &Mount) -> Option<(PathBuf, PathBuf)>,
    ) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for holder in &self.0 {
            let Ok(rest) = path.strip_prefix(&holder.point) else { continue };
            let on_device = join(&holder.root, rest);
            let others = self.0.iter().filter(|other| other.device == holder.device);
            let pairs = others.filter_map(|other| pair(&on_device, other));
            found.extend(pairs.filter(|(a, b)| a != b && is_same(a, b)).map(|(_, alias)| alias));
        }
        found
    }
}

/// Whether they are one file, or would be if either were made.
fn is_same(a: &Path, b: &Path) -> bool {
    let identity = |path: &Path| path.symlink_metadata().ok().map(|it| (it.dev(), it.ino()));
    match (identity(a), identity(b)) {
        (None, None) => a.parent().zip(b.parent()).is_some_and(|(a, b)| is_same(a, b)),
        (a, b) => a == b,
    }
}

/// Unlike `Path::join`, it adds no slash for an empty `rest`.
fn join(top: &Path, rest: &Path) -> PathBuf {
    top.components().chain(rest.components()).collect()
}
