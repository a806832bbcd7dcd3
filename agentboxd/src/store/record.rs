//! The format of `sandbox.json`, from which the next daemon restores a sandbox.
//!
//! The names of the fields are part of version 1. A field with a default is one that release 0.1.0
//! did not write.

use std::{collections::BTreeSet, fs, net::IpAddr, path::PathBuf, time::Duration};

use agentbox_api::{
    Backend, SandboxId, SandboxName, gvisor,
    log::FileName,
    pod::{Pod, PodPolicy},
};
use agentbox_init::link::Token;
use agentbox_policies::Rules;
use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{identity::Identity, paths};
use crate::{
    clock,
    host::{
        name_service::{Hosts, ResolvConf},
        process::Process,
        slice,
    },
    policy::Remedy,
};

const VERSION: u32 = 1;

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
    pub has_broker: bool,
    pub rules: Rules,
    /// The revision of the administrator's files that it follows.
    pub fleet_revision: u64,
    /// Known once the container has come to the gate.
    pub container: Option<Container>,
    pub adopted: Option<Adopted>,
    /// What weakens its confinement.
    pub flags: Vec<String>,
    pub tally: DenialCounts,
    #[serde(default)]
    pub time_limit: Option<TimeLimit>,
    /// The process that was given the listener of `init.sock`, at the latest start.
    #[serde(default)]
    pub init: Option<Process>,
    /// Whether its programs were told, at its start, to trust a CA.
    #[serde(default)]
    pub trusts_ca: bool,
    /// The files inside whose certificates go into its bundle.
    #[serde(default)]
    pub trusted_files: Vec<String>,
    /// Known once agentbox's runtime has reported the latest start.
    #[serde(default)]
    pub gvisor: Option<Gvisor>,
    #[serde(default)]
    pub pod: Option<AdoptedPod>,
    #[serde(default)]
    pub mounts: Option<FirstMounts>,
    /// See [`agentbox_api::Request::policy_source`].
    #[serde(default)]
    pub policy_source: Option<String>,
}

/// What of the host a container had mounted when it first started.
#[derive(Clone, Serialize, Deserialize)]
pub struct FirstMounts {
    pub sources: BTreeSet<String>,
    /// The [`Container::workload`] of the latest start that was compared with them.
    pub checked: Process,
}

/// A Kubernetes pod. Its holder is its pause container.
#[derive(Clone, Serialize, Deserialize)]
pub struct AdoptedPod {
    pub identity: Pod,
    /// The name in its annotation. Empty if it has none.
    pub policy: String,
    /// That of the SandboxPolicy in force. Empty if there is none.
    pub revision: String,
    /// The addresses from which the node's probes come.
    pub node_addresses: Vec<IpAddr>,
}

impl AdoptedPod {
    /// Its policy as `NAMESPACE/NAME`, if its annotation could name one.
    pub fn object(&self) -> Option<String> {
        self.policy_path().map(|_| format!("{}/{}", self.identity.namespace, self.policy))
    }

    pub fn policy_path(&self) -> Option<PathBuf> {
        PodPolicy::path(&self.identity.namespace, &self.policy)
    }
}

/// A container under gVisor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Gvisor {
    pub network: gvisor::Network,
    /// gVisor's file server. Its root is the workload's, and it connects to the gate for the init.
    pub gofer: Process,
    /// gVisor's kernel, and the number under which it has the container's stderr.
    pub stderr: Option<(Process, i32)>,
    /// Whether shared files show their owner as root.
    pub is_remapped: bool,
    /// What the init sent when it first came to the gate.
    pub token: Option<Token>,
}

/// A container that its engine started, outside the slice.
#[derive(Clone, Serialize, Deserialize)]
pub struct Adopted {
    pub container: String,
    /// The name in its label.
    pub policy: String,
    pub cgroup: String,
    /// Whether it is known to run on this kernel. Release 0.1.0 did not look.
    #[serde(default)]
    pub is_runtime_checked: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Container {
    /// The first process to pass the gate at the latest start.
    pub workload: Process,
    /// The two files as they were before the workload first ran, and could have changed them.
    pub resolv_conf: ResolvConf,
    pub hosts: Hosts,
    /// Its own addresses.
    pub addresses: Vec<IpAddr>,
}

/// How far the deny log has caught up with the kernel's counters.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct DenialCounts {
    pub logged: u64,
    pub lost: u64,
    /// The hooks' count of events that found no room in the ring buffer, when it was last read.
    pub ring: u64,
    /// How many of nftables' refusals are accounted for, as logged or as lost.
    pub nftables: u64,
    /// nftables' own count when it was last read. A lower one means that the table was made anew.
    pub nftables_counter: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct TimeLimit {
    pub limit: Duration,
    pub grace: Duration,
    /// The first process to pass the gate, and when it did, by [`clock::monotonic`].
    pub start: Option<(Process, Duration)>,
    /// Whether the daemon has signalled the workload.
    pub enforced: bool,
}

pub(super) fn path(id: &SandboxId) -> PathBuf {
    paths::state_dir(id).join("sandbox.json")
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
            started: clock::date(Default::default()),
            engine_resolver: false,
            has_broker: false,
            rules,
            fleet_revision: 0,
            container: None,
            adopted: None,
            flags: Vec::new(),
            tally: DenialCounts::default(),
            time_limit: None,
            init: None,
            trusts_ca: false,
            trusted_files: Vec::new(),
            gvisor: None,
            pod: None,
            mounts: None,
            policy_source: None,
        }
    }

    /// `None` if the daemon died before it had finished making the sandbox.
    pub fn load(id: &SandboxId) -> Result<Option<Self>> {
        let path = path(id);
        let record = match fs::read(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            text => text.map_err(Into::into).and_then(|text| Self::parse(&text)),
        };
        record.map(Some).with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let Versioned { version } = serde_json::from_slice(text)?;
        if version != VERSION {
            bail!("it has version {version}, and this daemon knows {VERSION}");
        }
        Ok(serde_json::from_slice(text)?)
    }

    pub fn identity(&self) -> Identity {
        let adopted = self.adopted.as_ref().map(|adopted| adopted.cgroup.clone());
        Identity {
            id: self.id.clone(),
            name: self.name.clone(),
            owner: self.owner,
            backend: self.backend,
            started: self.started,
            holder: Some(self.holder),
            cgroup: adopted.unwrap_or_else(|| slice::path_of(&self.id)),
        }
    }

    /// Whether it is a container that has stopped. A pod's other containers can outlive its holder.
    pub fn is_stopped_container(&self) -> bool {
        self.adopted.is_some() && self.pod.is_none() && !self.holder.is_alive()
    }

    /// Who can change its policy, and how.
    pub fn remedy(&self) -> Remedy {
        match (&self.pod, &self.policy_source) {
            (Some(pod), _) => Remedy::Object(pod.object()),
            (None, Some(source)) => Remedy::Source(source.clone()),
            (None, None) => {
                Remedy::Command { sandbox: self.name.clone(), sudo: self.adopted.is_some() }
            }
        }
    }

    /// The first file of the run's log.
    pub fn log_name(&self) -> FileName {
        let (sandbox, id) = (self.name.clone(), self.id.clone());
        FileName { started: self.started.as_second(), sandbox, id, part: 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::name_service::NameFile;

    #[test]
    fn a_containers_record_from_the_first_release_is_read() {
        let record = Record::parse(include_bytes!("../../fixtures/container-0.1.0.json")).unwrap();
        assert_eq!(record.rules.effective().deny, ["allowed.test".parse().unwrap()]);
        let expected = ResolvConf::parse(b"nameserver 192.0.2.53");
        assert_eq!(record.container.unwrap().resolv_conf.timeout(), expected.timeout());
    }
}
