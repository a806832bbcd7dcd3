//! Paths that both the host and the code inside it need.

use std::path::{Path, PathBuf};

/// The lab's own files. The folder exists only inside a lab.
pub const LAB_FILES: &str = "/run/agentbox-lab";
/// What `assets/clients` installs: the execution service's clients, and plain stubs.
pub const SERVICE_CLIENTS: &str = "/run/agentbox-lab/clients";

/// What a lab with a cluster borrows: `scripts/`, the programs in `kubernetes/`, and `manifests/`.
pub const CLUSTER_FILES: &str = "/run/agentbox-lab/cluster";

/// Where cargo kept the sources of the dependencies. It compiles them again if they move.
pub(crate) fn cargo_home() -> PathBuf {
    let default = || Path::new(option_env!("HOME").unwrap_or("/root")).join(".cargo");
    option_env!("CARGO_HOME").map_or_else(default, PathBuf::from)
}
