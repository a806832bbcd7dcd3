//! What the runtime's `create` leaves for its `start` and `delete`, which are other processes.

use std::{
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use agentbox_api::gvisor::Network;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::release::NO_DIRECTFS;
use crate::oci::{read_json, runc::RuncCall};

const FOLDER: &str = "/run/agentbox-runsc";

#[derive(Serialize, Deserialize)]
pub struct Note {
    pub bundle: PathBuf,
    /// Has the pid that the engine takes for the container's.
    pub pid_file: PathBuf,
    pub network: Network,
    /// Whether agentboxctl started it, and not a user of the engine.
    pub is_sandbox: bool,
    pub is_remapped: bool,
    pub has_directfs: bool,
    /// The link in `/proc` to the container's stderr, unless that is a terminal.
    pub stderr: Option<PathBuf>,
    /// The engine's file, of which the workload may get a changed copy.
    pub resolv_conf: Option<PathBuf>,
    /// The engine's file, if it is new. Any other may have been written in an earlier start.
    pub hosts: Option<PathBuf>,
    /// The cgroup that we made for it.
    pub cgroup: Option<PathBuf>,
}

impl Note {
    pub fn save(&self, id: &str) -> Result<()> {
        let path = path(id)?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(FOLDER);
        let text = serde_json::to_vec(self)?;
        made.and_then(|()| fs::write(&path, text)).with_context(|| format!("cannot write {path:?}"))
    }

    pub fn load(id: &str) -> Result<Option<Self>> {
        let path = path(id)?;
        path.exists().then(|| read_json(&path)).transpose()
    }

    pub fn remove(id: &str) {
        let _ = path(id).map(fs::remove_file);
    }

    /// Where the monitor writes the pid of gVisor's kernel.
    pub fn sentry_file(&self) -> PathBuf {
        self.bundle.join("agentbox-sentry.pid")
    }

    pub fn resolv_conf_copy(&self) -> PathBuf {
        self.bundle.join("agentbox-resolv.conf")
    }

    /// runsc reads its flags anew at `create` and at `start`.
    pub fn configure(&self, call: &RuncCall) -> RuncCall {
        let network = match self.network {
            Network::Netstack => "--network=sandbox",
            Network::Hostinet => "--network=host",
        };
        // An annotation could otherwise change the network.
        let mut fixed = vec![network, "--net-raw=false", "--allow-flag-override=false"];
        if !self.is_sandbox {
            return call.with_flags(&fixed);
        }
        // The gate is a socket, and the workspace changes on both sides. A sandbox has a seccomp
        // profile only if its user gave one.
        fixed.extend(["--host-uds=open", "--file-access-mounts=shared", "--oci-seccomp=true"]);
        // With an overlay the engine would not see what a build or a kept container has written.
        fixed.push("--overlay2=none");
        // A mask keeps a file from being removed only for a process in its mount namespace.
        fixed.extend(self.has_directfs.then_some(NO_DIRECTFS));
        call.with_flags(&fixed)
    }
}

pub fn read_pid(file: &Path) -> Result<u32> {
    read_json(file)
}

fn path(id: &str) -> Result<PathBuf> {
    let is_plain =
        !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    ensure!(is_plain, "{id:?} is not the id of a container of Docker's");
    Ok(Path::new(FOLDER).join(id))
}
