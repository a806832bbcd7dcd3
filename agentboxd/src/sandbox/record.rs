//! What is kept on disk so that the next daemon can take a sandbox back.

use std::{
    fs,
    net::IpAddr,
    path::{Path, PathBuf},
};

use agentbox_api::{Backend, SandboxId, SandboxName, log::FileName, paths::STATE_DIR};
use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::rules::Rules;
use crate::host::{
    files,
    name_service::{Hosts, ResolvConf},
    process::Process,
};

pub const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    pub id: SandboxId,
    pub name: SandboxName,
    pub owner: u32,
    pub backend: Backend,
    pub holder: Process,
    pub started: Timestamp,
    pub engine_resolver: bool,
    #[serde(default)]
    pub has_broker: bool,
    pub rules: Rules,
    /// Of the administrator's files that it has followed.
    #[serde(default)]
    pub fleet_revision: u64,
    /// Known once the container has come to the gate.
    pub container: Option<Container>,
    pub adopted: Option<Adopted>,
    /// What weakens it.
    pub flags: Vec<String>,
    pub tally: Tally,
}

/// A container that its engine started, outside the slice.
#[derive(Clone, Serialize, Deserialize)]
pub struct Adopted {
    pub container: String,
    /// The name in its label.
    pub policy: String,
    pub cgroup: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    /// The gate, and so the workload, of the latest start.
    pub workload: Process,
    /// The two files as they were before the workload first ran, and could have changed them.
    pub resolv_conf: ResolvConf,
    pub hosts: Hosts,
    /// Its own addresses.
    pub addresses: Vec<IpAddr>,
}

/// How far the log has caught up with the kernel's counters.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub logged: u64,
    pub lost: u64,
    /// Of the hooks' count of lost events.
    pub ring: u64,
    /// Of nftables' count of refusals, logged or lost.
    pub nftables: u64,
    /// That count when it was last read, to notice that it began again.
    pub nftables_counter: u64,
}

pub fn root() -> PathBuf {
    Path::new(STATE_DIR).join("sandboxes")
}

pub fn directory(id: &SandboxId) -> PathBuf {
    root().join(id.as_str())
}

/// Those that have a folder, whatever is in it.
pub fn ids() -> impl Iterator<Item = SandboxId> {
    files::names_in(&root()).filter_map(|name| name.parse().ok())
}

impl Record {
    pub fn new(
        id: SandboxId,
        name: SandboxName,
        owner: u32,
        backend: Backend,
        holder: Process,
        rules: Rules,
    ) -> Self {
        Self {
            version: VERSION,
            id,
            name,
            owner,
            backend,
            holder,
            started: crate::clock::date(Default::default()),
            engine_resolver: false,
            has_broker: false,
            rules,
            fleet_revision: 0,
            container: None,
            adopted: None,
            flags: Vec::new(),
            tally: Tally::default(),
        }
    }

    /// `None` if the daemon died before it had finished making the sandbox.
    pub fn load(id: &SandboxId) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let text = match fs::read(directory(id).join("sandbox.json")) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            text => text?,
        };
        let Versioned { version } = serde_json::from_slice(&text)?;
        if version != VERSION {
            bail!("its state has version {version}, and this daemon knows {VERSION}");
        }
        Ok(Some(serde_json::from_slice(&text)?))
    }

    /// The first file of the run's log.
    pub fn log_name(&self) -> FileName {
        let (sandbox, id) = (self.name.clone(), self.id.clone());
        FileName { started: self.started.as_second(), sandbox, id, part: 0 }
    }

    pub fn save(&self) -> Result<()> {
        files::replace(&directory(&self.id).join("sandbox.json"), &serde_json::to_vec(self)?, 0o600)
    }
}
