//! What agentbox's runtime, the daemon and a holder must agree on about gVisor.

use std::{fmt, net::Ipv4Addr};

use serde::{Deserialize, Serialize};
use zbus::{DeserializeDict, SerializeDict, Type};

/// The name under which Docker knows `agentboxctl oci-runtime --runsc`.
pub const RUNTIME: &str = "agentbox-runsc";

/// On a sandbox's container: the `UID:GID` whose shared files its root user owns. Empty if the
/// workload is not root.
pub const OWNER_LABEL: &str = "agentbox.gvisor.owner";

/// On a container that is no sandbox, and gets no network at all.
pub const OFFLINE_LABEL: &str = "agentbox.gvisor.offline";

/// Where gVisor's own stack finds the loopback of the container's network namespace. It is in the
/// range for protocols within one host (RFC 7335), so it hides no real address.
pub const GATEWAY: Ipv4Addr = Ipv4Addr::new(192, 0, 0, 2);

/// Whose TCP/IP stack a workload talks to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Type)]
#[serde(rename_all = "kebab-case")]
#[zbus(signature = "s")]
pub enum Network {
    /// gVisor's. A translator turns its packets into sockets of the host, which the firewall judges.
    Netstack,
    /// The host's, in the container's network namespace.
    Hostinet,
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Netstack => "netstack",
            Self::Hostinet => "hostinet",
        })
    }
}

/// How agentbox's runtime has set a container up under gVisor.
#[derive(Clone, Debug, SerializeDict, DeserializeDict, Type)]
#[zbus(signature = "a{sv}")]
pub struct Setup {
    /// In either mode, only sockets in the cgroup and namespace of the container's process lead out.
    pub network: Network,
    /// The process that is gVisor's kernel.
    pub sentry: u32,
    /// The number under which that has the container's stderr.
    pub stderr: Option<i32>,
    /// Whether shared files show their owner as root.
    pub is_remapped: bool,
    /// The text of the container's `resolv.conf`.
    pub resolv_conf: String,
    /// The text of its `hosts`, if the engine has just written that.
    pub hosts: String,
}
