//! Lets a workload that is root share a user's files. Each shared path becomes an ID-mapped mount
//! on which that user is root, and no other user exists. So what root writes there is the user's, and
//! the host's kernel refuses it any other owner, even if gVisor would not.

use std::{
    fs::{self, File},
    io,
    os::fd::AsFd,
    path::Path,
    process::{Command, Stdio},
};

use anyhow::{Context, Result};
use rustix::{
    fs::CWD,
    mount::{
        MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount_change, move_mount, open_tree,
    },
    thread::UnshareFlags,
};
use serde_json::Value;

use crate::sys;

/// Points the spec's `mounts` for which `is_shared` holds at mapped copies in `bundle`. Those are in
/// a new mount namespace of this thread, which runsc inherits, so they need no removal.
pub fn remap(
    mounts: &mut [Value],
    owner: &str,
    bundle: &Path,
    is_shared: impl Fn(&Path) -> bool,
) -> Result<()> {
    let ids = owner.split_once(':').and_then(|(uid, gid)| uid.parse().ok().zip(gid.parse().ok()));
    let mapping = mapping(ids.with_context(|| format!("{owner:?} is not UID:GID"))?);
    let mapping = mapping.context("cannot make a user namespace")?;
    sys::unshare(UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    for (index, mount) in mounts.iter_mut().enumerate().filter(|(_, it)| it["type"] == "bind") {
        let source = Path::new(mount["source"].as_str().unwrap_or_default());
        if is_shared(source) {
            let copy = bundle.join(format!("agentbox-mount-{index}"));
            attach(source, &copy, &mapping).with_context(|| {
                format!(
                    "cannot share {source:?} with root, which takes a file system with ID-mapped \
                     mounts, such as ext4, XFS or Btrfs; move it there, or leave out --user root"
                )
            })?;
            mount["source"] = serde_json::to_value(copy)?;
        }
    }
    Ok(())
}

fn attach(source: &Path, copy: &Path, mapping: &File) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(CWD, source, flags | OpenTreeFlags::AT_RECURSIVE)?;
    sys::map_ids(tree.as_fd(), mapping.as_fd())?;
    if source.is_dir() {
        fs::create_dir_all(copy)?
    } else {
        fs::write(copy, "")?
    }
    Ok(move_mount(&tree, "", CWD, copy, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// The kernel takes a mapping only as a user namespace, and makes one only for a process.
fn mapping((uid, gid): (u32, u32)) -> io::Result<File> {
    let mut command = Command::new("cat");
    sys::in_new_user_namespace(command.stdin(Stdio::piped()).stdout(Stdio::null()));
    let mut child = command.spawn()?;
    let file = |name: &str| format!("/proc/{}/{name}", child.id());
    let namespace = fs::write(file("uid_map"), format!("{uid} 0 1"))
        .and_then(|()| fs::write(file("gid_map"), format!("{gid} 0 1")))
        .and_then(|()| File::open(file("ns/user")));
    child.wait().and(namespace)
}
