//! A sandbox's bind mounts, as the host's kernel enforces them on gVisor's file server, which is root.
//!
//! Some releases of runsc keep a mount read-only only inside gVisor, so we make it so on the host.
//! For a workload that is root, each shared path also becomes an ID-mapped mount on which its user is
//! root and no other user exists. So what root writes there is the user's, and can get no other owner.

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

/// Points the spec's `mounts` at restricted copies in `bundle`. Those are in a new mount namespace of
/// this thread, which runsc inherits, so they need no removal. `owner` is that of the paths for which
/// `is_shared` holds, as `UID:GID`.
pub fn restrict(
    mounts: &mut [Value],
    owner: Option<&str>,
    bundle: &Path,
    is_shared: impl Fn(&Path) -> bool,
) -> Result<()> {
    let mapping = owner.map(mapping).transpose().context("cannot map the user to root")?;
    sys::unshare(UnshareFlags::NEWNS)?;
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    for (index, mount) in mounts.iter_mut().enumerate().filter(|(_, it)| it["type"] == "bind") {
        let source = Path::new(mount["source"].as_str().unwrap_or_default());
        let is_read_only = mount["options"].as_array().is_some_and(|it| it.contains(&"ro".into()));
        let mapping = mapping.as_ref().filter(|_| is_shared(source));
        if is_read_only || mapping.is_some() {
            let copy = bundle.join(format!("agentbox-mount-{index}"));
            attach(source, &copy, is_read_only, mapping).with_context(|| match mapping {
                None => format!("cannot mount {source:?} read-only"),
                Some(_) => format!(
                    "cannot share {source:?} with root, which takes a file system with ID-mapped \
                     mounts, such as ext4, XFS or Btrfs; move it there, or leave out --user root"
                ),
            })?;
            mount["source"] = serde_json::to_value(copy)?;
        }
    }
    Ok(())
}

fn attach(
    source: &Path,
    copy: &Path,
    is_read_only: bool,
    mapping: Option<&File>,
) -> io::Result<()> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let tree = open_tree(CWD, source, flags | OpenTreeFlags::AT_RECURSIVE)?;
    sys::restrict_mounts(tree.as_fd(), is_read_only, mapping.map(AsFd::as_fd))?;
    if source.is_dir() {
        fs::create_dir_all(copy)?;
    } else {
        fs::write(copy, "")?;
    }
    Ok(move_mount(&tree, "", CWD, copy, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
}

/// The kernel takes a mapping only as a user namespace, and makes one only for a process.
fn mapping(owner: &str) -> Result<File> {
    let ids = owner.split_once(':').and_then(|(uid, gid)| uid.parse().ok().zip(gid.parse().ok()));
    let (uid, gid): (u32, u32) = ids.with_context(|| format!("{owner:?} is not UID:GID"))?;
    let mut command = Command::new("cat");
    sys::in_new_user_namespace(command.stdin(Stdio::piped()).stdout(Stdio::null()));
    let mut child = command.spawn()?;
    let file = |name: &str| format!("/proc/{}/{name}", child.id());
    let namespace = fs::write(file("uid_map"), format!("{uid} 0 1"))
        .and_then(|()| fs::write(file("gid_map"), format!("{gid} 0 1")))
        .and_then(|()| File::open(file("ns/user")));
    Ok(child.wait().and(namespace)?)
}
