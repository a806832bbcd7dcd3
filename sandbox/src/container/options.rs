//! What only a container can be asked for.

use std::{net::IpAddr, path::PathBuf};

use crate::engine::{Engine, Image};

/// The settings of a container.
#[derive(Clone, Debug)]
pub struct Container {
    /// The engine that runs it, perhaps [under gVisor](Engine::under_gvisor).
    pub engine: Engine,
    /// One of that engine's images.
    pub image: Image,
    /// Where the workspace is inside. It may start with `~`.
    pub mount_point: PathBuf,
    /// One of the engine's networks to join, and to resolve names as its containers do.
    pub network: Option<String>,
    /// Lines for its `/etc/hosts`.
    pub hosts: Vec<(String, IpAddr)>,
    /// Keys that start with `agentbox.` are refused.
    pub labels: Vec<(String, String)>,
    /// Leave it in the engine when it has ended.
    pub keep: bool,
    /// Only the home, `/tmp`, `/var/tmp` and the mounts are writable.
    pub readonly_root: bool,
    /// Setuid programs gain nothing.
    pub no_new_privileges: bool,
    /// The workload is root, and owns what the caller owns of the shared files. Only under gVisor.
    pub as_root: bool,
}

impl Container {
    /// Where the workspace is by default.
    pub const MOUNT_POINT: &str = "/workspace";

    /// The workspace is at `/workspace`, and every guard is on but a read-only root.
    pub fn new(engine: Engine, image: Image) -> Self {
        Self {
            engine,
            image,
            mount_point: Self::MOUNT_POINT.into(),
            network: None,
            hosts: Vec::new(),
            labels: Vec::new(),
            keep: false,
            readonly_root: false,
            no_new_privileges: true,
            as_root: false,
        }
    }

    /// Refuses a network that is another's namespace. The error is the reason.
    pub fn check_network(name: &str) -> Result<(), &'static str> {
        if name == "host" || name.contains(':') {
            return Err("a sandbox's container needs its own network namespace; \
                        name one of the engine's networks, or use --native to share the host's");
        }
        Ok(())
    }

    /// Refuses a label that is agentbox's own. The error is the reason.
    pub fn check_label(key: &str) -> Result<(), &'static str> {
        match key.starts_with("agentbox.") {
            true => Err("keys that start with `agentbox.` are agentbox's own; choose another"),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_that_share_a_namespace_are_refused() {
        for name in ["host", "container:db", "ns:/proc/1/ns/net"] {
            assert!(Container::check_network(name).is_err(), "{name}");
        }
        assert!(Container::check_network("project_default").is_ok());
    }
}
