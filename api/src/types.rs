//! The values that cross the bus. Those that may grow are dictionaries (`a{sv}`).

use std::fmt;

use serde::{Deserialize, Serialize};
use zbus::{DeserializeDict, OwnedFd, SerializeDict, Type};

use crate::{SandboxId, SandboxName, gvisor, pod::Pod};

/// What confines the workload's files and processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Type)]
#[serde(rename_all = "kebab-case")]
#[zbus(signature = "s")]
pub enum Backend {
    /// The host's own programs, in the host's network namespace.
    Native,
    /// Docker or Podman.
    Container,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Native => "native",
            Self::Container => "container",
        })
    }
}

/// Asks for a new sandbox.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct Request {
    /// Made up by the daemon if absent.
    pub name: Option<SandboxName>,
    /// The text of a policy file. Presets other than the built-in ones must be expanded.
    pub policy: String,
    /// What the caller will start in the sandbox.
    pub backend: Backend,
    /// Ask the resolver that the engine gave the container, which knows its siblings' names,
    /// instead of the host's.
    pub engine_resolver: Option<bool>,
    /// For a native sandbox, the most memory in bytes, with no swap beyond it.
    pub memory: Option<u64>,
    /// For a native sandbox, how many processors' worth of time it may use.
    pub cpus: Option<f64>,
    /// For a native sandbox, the most processes and threads.
    pub pids: Option<u64>,
    /// Have a listener for a credential broker handed over, as [`NoticeKind::Broker`].
    pub broker: Option<bool>,
    /// Plain rules for hosts whose requests are to be inspected, whatever allows them.
    pub inspect: Option<Vec<String>>,
    /// Where a denial says to change the policy, for a sandbox that ends before `allow` could help.
    pub policy_source: Option<String>,
    /// See [`Trust::replaced_files`](crate::trust::Trust::replaced_files).
    pub trusted_files: Option<Vec<String>>,
}

/// An armed, empty sandbox. It lasts until it is removed or the process that asked for it ends.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct Lease {
    /// The sandbox's id.
    pub id: SandboxId,
    /// The sandbox's name.
    pub name: SandboxName,
    /// Its cgroup, from the root of the hierarchy: the parent for an engine's cgroupfs driver.
    pub cgroup: String,
    /// Its systemd slice: the parent for an engine's systemd driver.
    pub slice: String,
    /// A folder to mount read-only at [`SANDBOX_DIR`](crate::paths::SANDBOX_DIR).
    pub runtime_dir: String,
    /// The [init](crate::paths::INIT): a static program to mount in the sandbox, and to put in front
    /// of the workload's command line. It waits until the daemon has armed its network namespace,
    /// runs the workload with every signal at its default, and exits with its status. It exits
    /// with 125 if the daemon does not answer, and 126 or 127 if the command cannot be run.
    pub gate: String,
    /// Whether the daemon's hooks keep the sandbox from the host's abstract Unix sockets.
    pub closes_abstract_sockets: bool,
    /// The credential broker's port on the sandbox's 127.0.0.1, if one was asked for.
    pub broker_port: Option<u16>,
    /// Whether it has a CA, which its workload must be made to [trust](crate::trust).
    pub has_ca: Option<bool>,
}

/// A request that a sandbox's credential broker did not pass on.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct BrokerRefusal {
    /// Where it would have gone, as `HOST:PORT`.
    pub upstream: Option<String>,
    /// Its method and path, and why it was refused. The daemon shortens and escapes this.
    pub request: String,
    /// Whether the administrator's bounds refused it, and not the credential's own.
    pub is_administrators: bool,
    /// The sandbox's own deny rule, if that refused it.
    pub deny_rule: Option<String>,
    /// How many earlier refusals the broker could only count.
    pub lost: u32,
}

/// Asks the daemon to confine a container that an engine started by itself.
#[derive(Clone, Debug, Default, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct Adoption {
    /// The engine's id for the container.
    pub container: String,
    /// The engine's name for it, from which the sandbox's is made.
    pub name: Option<String>,
    /// The value of its [`POLICY_LABEL`](crate::POLICY_LABEL).
    pub policy: String,
    /// Its first process, which has its cgroup, its network namespace and its mounts, and has not
    /// yet run the workload.
    pub pid: u32,
    /// Where that process sees the container's root, if it has not yet changed to it.
    pub root: Option<String>,
    /// The capabilities that the workload may have, such as `CAP_NET_RAW`; by default those that
    /// the process may have now.
    pub capabilities: Option<Vec<String>>,
    /// The folder from [`stage_view`](crate::DaemonProxy::stage_view), if the container has it.
    pub view: Option<String>,
    /// See [`Trust::replaced_files`](crate::trust::Trust::replaced_files).
    pub trusted_files: Option<Vec<String>>,
    /// Given only by agentbox's runtime for gVisor, which also arms the containers of sandboxes.
    pub gvisor: Option<gvisor::Setup>,
    /// The pod that the container is part of. Its `policy` is then a SandboxPolicy of that namespace.
    pub pod: Option<Pod>,
}

/// A running sandbox.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct SandboxStatus {
    /// The sandbox's id.
    pub id: SandboxId,
    /// The sandbox's name.
    pub name: SandboxName,
    /// The user it belongs to.
    pub owner: u32,
    /// The process that holds its lease; for an adopted container, its first process.
    pub holder: u32,
    /// What runs in it.
    pub backend: Backend,
    /// Its network, if it runs under gVisor.
    pub gvisor: Option<gvisor::Network>,
    /// `enforce` or `audit`.
    pub mode: String,
    /// When it was made, in RFC 3339.
    pub started: String,
    /// The allow rules in force.
    pub allow: Vec<String>,
    /// The deny rules in force.
    pub deny: Vec<String>,
    /// The inbound rules, such as `3000 from anywhere`.
    pub inbound: Option<Vec<String>>,
    /// The addresses that DNS answers have opened.
    pub learned: Vec<LearnedAddress>,
    /// Lookups answered.
    pub lookups: u64,
    /// Denials logged, repeats included.
    pub denials: u64,
    /// Denials that could only be counted.
    pub lost: u64,
    /// For an adopted container, the name of its policy; for a pod, `NAMESPACE/NAME`.
    pub policy: Option<String>,
    /// For an adopted container, the engine's id; for a pod, that of its pause container.
    pub container: Option<String>,
    /// What weakens its confinement, each as `keyword: explanation`.
    pub flags: Vec<String>,
}

/// An address that a DNS answer opened.
#[derive(Clone, Debug, Serialize, Deserialize, Type)]
pub struct LearnedAddress {
    /// The address.
    pub address: String,
    /// The allowed name that resolved to it.
    pub name: String,
    /// Seconds for which it takes new connections.
    pub expires_in: u32,
}

/// Work that the daemon leaves to the lease's holder, so that root does not do it.
#[derive(Debug, Serialize, Deserialize, Type)]
pub struct Notice {
    /// What to do.
    pub kind: NoticeKind,
    /// For a denial, the line to write: printable text that ends in a newline.
    pub line: String,
    /// The port to connect to.
    pub port: u16,
    /// The descriptors that [`NoticeKind`] describes.
    pub fds: Vec<OwnedFd>,
}

/// The kinds of [`Notice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Type)]
#[serde(rename_all = "kebab-case")]
#[zbus(signature = "s")]
pub enum NoticeKind {
    /// Write the line to the descriptor, which is the denied process's stderr and so of the
    /// sandbox's choosing. There is none if the process has gone.
    Denial,
    /// A denial whose line the sandbox's init has written, under gVisor.
    Explained,
    /// Accept on the descriptors, which listen on a container's loopback, and join each
    /// connection to the same port on the host's.
    HostPort,
    /// Accept on the descriptors, which listen on the host's loopback, and join each connection
    /// to that port of the container, through [`dial`](crate::DaemonProxy::dial).
    Publish,
    /// Accept on the descriptor, which listens on the sandbox's loopback, as its credential broker.
    Broker,
    /// Accept on the descriptors, to which the hooks lead the connections that are inspected. See
    /// [`InspectionProxy`](crate::InspectionProxy).
    Inspect,
}

/// A mount over one path inside a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Type)]
pub struct Mask {
    /// The absolute path, inside, of a folder that is shared with the host.
    pub folder: Vec<u8>,
    /// That folder's device and inode. The workload may be able to put another at its path.
    pub identity: (u64, u64),
    /// What to cover, relative to the folder.
    pub path: Vec<u8>,
    /// What to cover it with.
    pub kind: MaskKind,
}

/// What a [`Mask`] shows. Both kinds are read-only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Type)]
#[serde(rename_all = "kebab-case")]
#[zbus(signature = "s")]
pub enum MaskKind {
    /// An empty file or folder.
    Empty,
    /// What is there.
    ReadOnly,
}

/// What a sandbox has used so far. A figure is 0 if the sandbox has no limit of that kind and the host
/// does not count it anyway.
#[derive(Clone, Copy, Debug, Default, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct Usage {
    /// Processor time, in microseconds.
    pub cpu_microseconds: u64,
    /// The most memory at one time, in bytes.
    pub peak_memory: u64,
    /// The most processes and threads at one time.
    pub peak_pids: u64,
    /// Processes that the kernel killed for lack of memory.
    pub oom_kills: u64,
    /// Processes that it refused to make.
    pub refused_forks: u64,
}
