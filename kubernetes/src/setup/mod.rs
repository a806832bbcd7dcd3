//! Putting the runtime handler on a node, and taking it off.
//!
//! Both run in a privileged container that shares the node's processes, and go on in the node's
//! mount namespace. The process must have one thread.

mod containerd;
mod handler;

use std::{
    fs::{self, File},
    os::{fd::AsFd, unix::fs::PermissionsExt},
    path::{Path, PathBuf},
    process::Command,
};

use agentbox_api::paths::{RUN_DIR, STATE_DIR};
use anyhow::{Context, Result, ensure};
use rustix::{
    mount::{MountFlags, mount},
    thread::{LinkNameSpaceType, move_into_link_name_space},
};

use self::handler::Programs;
use crate::files;

const BPFFS: &str = "/sys/fs/bpf";
const BPF_FS_MAGIC: u32 = 0xcafe_4a11;
const NODE_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The node's containerd.
pub struct Containerd {
    /// Its settings.
    pub config: PathBuf,
    /// The systemd unit that runs it. If this is empty, its settings are left to the administrator.
    pub unit: String,
}

/// Installs this release's handler. containerd is restarted only if its settings change, which
/// leaves its containers running.
pub fn prepare(containerd: &Containerd) -> Result<()> {
    let programs = Programs::open()?;
    enter_node()?;
    // In the daemon's container a mount would end with it, and every pin with the mount.
    if rustix::fs::statfs(BPFFS)?.f_type as u32 != BPF_FS_MAGIC {
        let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
        mount("bpf", BPFFS, "bpf", flags, c"mode=700").context("cannot mount bpffs on the node")?;
    }
    if containerd.unit.is_empty() {
        return programs.install("runc");
    }
    let config = &containerd.config;
    let present = files::read(config)?.unwrap_or_default();
    let wanted = containerd::with_handler(&present, handler::SCRIPT)
        .with_context(|| format!("cannot add the runtime handler to {}", config.display()))?;
    programs.install(&wanted.runc)?;
    if wanted.text != present {
        files::replace(&state_file("containerd-before.toml"), &present, 0o600)?.sync_all()?;
    } else if state_file("containerd-restarted").exists() {
        return Ok(());
    }
    files::remove(&state_file("containerd-restarted"))?;
    containerd.change(&present, &wanted.text)?;
    files::replace(&state_file("containerd-restarted"), "", 0o600).map(drop)
}

/// Leaves the node as it was, but for the deny log. `agentboxd` is the daemon's program. This is
/// refused while pods of the class run there.
pub fn remove(containerd: &Containerd, agentboxd: &Path) -> Result<()> {
    // The cleanup deletes it.
    let before = files::read(&state_file("containerd-before.toml"))?;
    let status = Command::new(agentboxd).arg("cleanup").status().context("cannot run agentboxd")?;
    ensure!(status.success(), "`agentboxd cleanup` failed, so the node keeps its handler");
    enter_node()?;
    let present = files::read(&containerd.config)?.unwrap_or_default();
    let wanted = containerd::without_handler(&present, before.as_deref(), handler::SCRIPT)?;
    if wanted != present && !containerd.unit.is_empty() {
        containerd.change(&present, &wanted)?;
    }
    [STATE_DIR, RUN_DIR].into_iter().try_for_each(|folder| files::remove(folder.as_ref()))
}

impl Containerd {
    /// If containerd does not start with the new settings, it gets the old ones back.
    fn change(&self, old: &str, new: &str) -> Result<()> {
        self.write(new)?;
        self.restart().or_else(|error| {
            self.write(old).and_then(|()| self.restart()).context(format!("{error:#}"))?;
            Err(error.context("containerd has its old settings again"))
        })
    }

    /// Empty settings are no file. A link stays one, and the file keeps its mode.
    fn write(&self, text: &str) -> Result<()> {
        let path = self.config.canonicalize().unwrap_or_else(|_| self.config.clone());
        let mode = fs::metadata(&path).map_or(0o644, |file| file.permissions().mode());
        if text.is_empty() {
            files::remove(&path)
        } else {
            Ok(files::replace(&path, text, mode)?.sync_all()?)
        }
    }

    fn restart(&self) -> Result<()> {
        let mut systemctl = Command::new("systemctl");
        systemctl.args(["restart", &self.unit]).env_clear().env("PATH", NODE_PATH);
        let status = systemctl.status().context("cannot run the node's systemctl")?;
        ensure!(status.success(), "`systemctl restart {}` failed; see its journal", self.unit);
        eprintln!("restarted {} with the settings in {}", self.unit, self.config.display());
        Ok(())
    }
}

fn state_file(name: &str) -> PathBuf {
    Path::new(STATE_DIR).join(name)
}

fn enter_node() -> Result<()> {
    let enter = || {
        let namespace = File::open("/proc/1/ns/mnt")?;
        anyhow::Ok(move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))?)
    };
    enter().context("cannot enter the node's mounts: the container needs hostPID and privileged")
}
