//! Mounting over single paths in a sandbox's mount namespace.

use std::{
    ffi::OsStr,
    fs::File,
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    thread,
};

use agentbox_api::{
    Mask, MaskKind,
    paths::{EMPTY_DIR, EMPTY_FILE},
};
use anyhow::{Context, Result, ensure};
use nix::unistd::{setfsgid, setfsuid};
use procfs_core::process::Status;
use rustix::{
    fs::{
        CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Stat, StatVfsMountFlags, fstat, fstatvfs,
        openat2, stat,
    },
    io::Errno,
    mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree},
    thread::{LinkNameSpaceType, move_into_link_name_space, set_thread_groups},
};
use tokio::sync::oneshot;

use super::{process::Process, sys};

const PATH_ONLY: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE.union(OpenTreeFlags::OPEN_TREE_CLOEXEC);
const BY_DESCRIPTOR: MoveMountFlags =
    MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH.union(MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH);
const SEALED: u64 = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;

/// What became of one mask.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Mounted,
    AlreadyCovered,
    Missing,
}

pub struct MntNs(File);

impl MntNs {
    /// `None` if the process has ended.
    pub fn of(process: Process) -> io::Result<Option<Self>> {
        match process.open(|pid| File::open(format!("/proc/{pid}/ns/mnt"))) {
            Ok(file) => Ok(Some(Self(file))),
            Err(error) if error.kind() == io::ErrorKind::NotFound || !process.is_alive() => {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// Whether it is that of the host's init, of the daemon, or of `holder`.
    pub fn is_outside(&self, holder: Process) -> io::Result<bool> {
        let this = identity(fstat(&self.0)?);
        let is_in = |pid| stat(format!("/proc/{pid}/ns/mnt")).map(identity) == Ok(this);
        Ok([1, std::process::id(), holder.pid].into_iter().any(is_in))
    }

    /// Whether it belongs to a user namespace that `uid` made, who could then mount in it anyway.
    pub fn is_owned_by(&self, uid: u32) -> io::Result<bool> {
        let (users, maker) = sys::namespace_owner(self.0.as_fd())?;
        Ok(maker == uid && identity(fstat(users)?) != identity(stat("/proc/self/ns/user")?))
    }

    /// Places the masks, and looks their paths up with the rights of `user`. That is done on a
    /// thread that is never used again, and which a hung file system may keep. `permit` lasts as
    /// long as the thread.
    pub async fn cover(
        self,
        masks: Vec<Mask>,
        user: Status,
        permit: impl Send + 'static,
    ) -> Result<Vec<Outcome>> {
        let (report, outcomes) = oneshot::channel();
        thread::Builder::new().spawn(move || {
            let _permit = permit;
            let _ = report.send(Visit::begin(self, &user).and_then(|visit| {
                let cover = |mask: &Mask| {
                    let failure = || format!("cannot mount over {:?}", as_path(&mask.path));
                    visit.cover(mask).with_context(failure)
                };
                masks.iter().map(cover).collect()
            }));
        })?;
        outcomes.await?
    }

    /// Mounts a file of the daemon's, read-only, over the first of `targets` that is below `root`.
    pub async fn replace(
        self,
        root: String,
        targets: &'static [&str],
        file: PathBuf,
    ) -> Result<()> {
        let (report, outcome) = oneshot::channel();
        let replace = move || -> Result<()> {
            let tree = open_tree(CWD, &file, COPY)?;
            sys::change_mounts(tree.as_fd(), SEALED, libc::MS_PRIVATE)?;
            sys::unshare_folders()?;
            self.enter().context("cannot enter the sandbox's mount namespace")?;
            let root = rustix::fs::open(format!("/{root}"), PATH_ONLY, Mode::empty())?;
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
            let open = |path: &&str| openat2(&root, *path, PATH_ONLY, Mode::empty(), resolve).ok();
            let target = targets.iter().find_map(open).context("it has none of the usual files")?;
            // The image may lead into a volume, whose mount may be shared with the host.
            let whole = rustix::fs::open("/", PATH_ONLY, Mode::empty())?;
            sys::change_mounts(whole.as_fd(), 0, libc::MS_SLAVE)?;
            Ok(move_mount(&tree, "", &target, "", BY_DESCRIPTOR)?)
        };
        thread::Builder::new().spawn(move || drop(report.send(replace())))?;
        outcome.await?
    }

    fn enter(&self) -> io::Result<()> {
        Ok(move_into_link_name_space(self.0.as_fd(), Some(LinkNameSpaceType::Mount))?)
    }
}

/// A thread's stay in a sandbox's namespace.
struct Visit {
    own: MntNs,
    sandbox: MntNs,
    empty: [(u64, u64); 2],
}

impl Visit {
    fn begin(sandbox: MntNs, user: &Status) -> Result<Self> {
        let own = MntNs(File::open("/proc/thread-self/ns/mnt")?);
        let empty = [identity(stat(EMPTY_FILE)?), identity(stat(EMPTY_DIR)?)];
        sys::unshare_folders()?;
        sandbox.enter().context("cannot enter the sandbox's mount namespace")?;
        // Only the ids for files change. With the user's real id, they could signal the daemon.
        set_thread_groups(&Vec::from_iter(user.groups.iter().map(|&gid| Gid::from_raw(gid))))?;
        setfsgid(user.fgid.into());
        setfsuid(user.fuid.into());
        // A mount on a shared mount would appear in its peers' namespaces too.
        let root = rustix::fs::open("/", PATH_ONLY, Mode::empty())?;
        sys::change_mounts(root.as_fd(), 0, libc::MS_SLAVE)?;
        Ok(Self { own, sandbox, empty })
    }

    fn cover(&self, mask: &Mask) -> Result<Outcome> {
        let Some(target) = open(mask)? else { return Ok(Outcome::Missing) };
        let found = fstat(&target)?;
        let is_read_only = fstatvfs(&target)?.f_flag.contains(StatVfsMountFlags::RDONLY);
        let is_folder = FileType::from_raw_mode(found.st_mode).is_dir();
        let tree = match mask.kind {
            MaskKind::Empty if self.empty.contains(&identity(found)) => None,
            MaskKind::Empty => {
                Some(self.copy_own(if is_folder { EMPTY_DIR } else { EMPTY_FILE })?)
            }
            MaskKind::ReadOnly if is_read_only => None,
            // With the mounts below it, or the copy would show what they hide.
            MaskKind::ReadOnly => {
                let whole = OpenTreeFlags::AT_RECURSIVE | OpenTreeFlags::AT_EMPTY_PATH;
                Some(open_tree(&target, "", COPY | whole)?)
            }
        };
        let Some(tree) = tree else { return Ok(Outcome::AlreadyCovered) };
        // A copy starts as a peer of its original.
        sys::change_mounts(tree.as_fd(), SEALED, libc::MS_PRIVATE)?;
        match move_mount(&tree, "", &target, "", BY_DESCRIPTOR) {
            Ok(()) => Ok(Outcome::Mounted),
            Err(Errno::NOENT) => Ok(Outcome::Missing),
            Err(error) => Err(error.into()),
        }
    }

    /// The kernel copies only mounts of the caller's current namespace.
    fn copy_own(&self, path: &str) -> io::Result<OwnedFd> {
        self.own.enter()?;
        let copy = open_tree(CWD, path, COPY);
        self.sandbox.enter()?;
        Ok(copy?)
    }
}

/// `None` if the path has changed since the holder saw it, of which the holder hears too.
fn open(mask: &Mask) -> Result<Option<OwnedFd>> {
    let open =
        |from, path, resolve| openat2(from, as_path(path), PATH_ONLY, Mode::empty(), resolve);
    let moved = || format!("the shared folder is no longer at {:?}", as_path(&mask.folder));
    // An image may have links on the way to a mount point.
    let folder = open(CWD, &mask.folder, ResolveFlags::NO_MAGICLINKS).with_context(moved)?;
    ensure!(identity(fstat(&folder)?) == mask.identity, moved());
    match open(folder.as_fd(), &mask.path, ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
        target => Ok(Some(target?)),
    }
}

fn identity(file: Stat) -> (u64, u64) {
    (file.st_dev, file.st_ino)
}

fn as_path(bytes: &[u8]) -> &Path {
    OsStr::from_bytes(bytes).as_ref()
}
