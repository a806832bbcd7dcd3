//! What `agentboxd` offers to other programs: its D-Bus interface, the format of its deny log,
//! and the places where both are found.

mod bus;
mod connection;
pub mod gvisor;
pub mod host;
mod inspection;
pub mod log;
mod names;
pub mod paths;
pub mod pod;
pub mod trust;
mod types;

pub use bus::{BUS_NAME, DaemonProxy, Error, OBJECT_PATH};
pub use connection::{CALL_TIMEOUT, connect, connect_over, connect_relay, is_stopped};
pub use inspection::{InspectionProxy, RefusedRequest, RequestRules, Route, RouteKind, RouteQuery};
pub use names::{InvalidName, SandboxId, SandboxName};
pub use types::{
    Adoption, Backend, BrokerRefusal, LearnedAddress, Lease, Mask, MaskKind, Notice, NoticeKind,
    Request, SandboxStatus, Usage,
};

/// The group whose members may use the daemon.
pub const GROUP: &str = "agentbox";

/// The keyword in [`SandboxStatus::flags`] of a sandbox whose rules the daemon does not know.
pub const UNMANAGED_FLAG: &str = "unmanaged";

/// The label that gives a container one of the policies in [`paths::CONFIG_DIR`], and the annotation
/// that gives a pod a SandboxPolicy of its namespace.
pub const POLICY_LABEL: &str = "agentbox.policy";

/// What programs in containers call the host. In a sandbox these names lead to loopback, where its
/// `host:` ports are.
pub const HOST_ALIASES: [&str; 2] = ["host.docker.internal", "host.containers.internal"];

/// The type of service of the connections that a holder makes for its container, by which
/// [`DaemonProxy::is_own_connection`] knows them. It is a code point for local use (RFC 2474).
pub const RELAYED_TOS: u8 = 0x0c;
