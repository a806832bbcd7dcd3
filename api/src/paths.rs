//! Where agentbox keeps things.

/// The daemon's peer-to-peer D-Bus socket.
pub const CONTROL_SOCKET: &str = "/run/agentboxd/control.sock";
/// A FIFO that each daemon opens and closes once it takes calls. Its readers then see the end of
/// the file, and can connect again at once.
pub const READY_FIFO: &str = "/run/agentboxd/bell";
/// The daemon's sockets, and the folders that sandboxes see.
pub const RUN_DIR: &str = "/run/agentboxd";
/// Has a folder named by the id of each sandbox, until the last of its processes has gone.
pub const SANDBOXES_DIR: &str = "/run/agentboxd/sandboxes";
/// Has the folders that labelled containers are to see, until their sandboxes exist.
pub const STAGED_DIR: &str = "/run/agentboxd/staged";
/// What the daemon needs to take its sandboxes back after a restart.
pub const STATE_DIR: &str = "/var/lib/agentbox";
/// On a Kubernetes node: a copy of each SandboxPolicy, in a folder for its namespace.
pub const CLUSTER_DIR: &str = "/var/lib/agentbox/cluster";
/// The static program that is the first process of every sandbox. It is not under `/run`, which
/// is often mounted `noexec`.
pub const INIT: &str = "/var/lib/agentbox/init";
/// What a sandbox sees in place of a redacted file.
pub const EMPTY_FILE: &str = "/var/lib/agentbox/empty-file";
/// What a sandbox sees in place of a redacted folder.
pub const EMPTY_DIR: &str = "/var/lib/agentbox/empty";
/// The administrator's files: `policies/`, `presets/`, `deny.yaml` and `ceiling.yaml`.
pub const CONFIG_DIR: &str = "/etc/agentbox";
/// The deny log.
pub const LOG_DIR: &str = "/var/log/agentbox";
/// Where [`Lease::runtime_dir`](crate::Lease::runtime_dir) is mounted inside a sandbox.
pub const SANDBOX_DIR: &str = "/run/agentbox";
/// Where a container has [`Lease::gate`](crate::Lease::gate).
pub const SANDBOX_INIT: &str = "/run/agentbox-init";
