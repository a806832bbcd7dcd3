//! The connection to an engine.

use std::{fmt, sync::Arc};

use agentbox_api::Lease;
use agentbox_engine::{Client, Limit};
use anyhow::bail;
use bollard::{
    Docker,
    models::{SystemInfo, SystemInfoCgroupDriverEnum as CgroupDriver},
};

use super::{fitness, locate};
use crate::{
    caller::Caller,
    error::{Error, Result},
    workload::Resources,
};

/// Docker or Podman, on this kernel. Clones share the connection, and any number of sandboxes can.
#[derive(Clone)]
pub struct Engine {
    pub(crate) client: Arc<Client>,
    pub(super) info: Arc<SystemInfo>,
    pub(crate) is_gvisor: bool,
}

impl Engine {
    /// Connects to the engine that the caller's `docker` command would use, or else to Podman's.
    /// It refuses one whose containers the firewall could not confine.
    pub async fn connect(caller: &Caller) -> Result<Self> {
        let socket = locate::socket(caller).map_err(Error::engine)?;
        let explain = |error| match error {
            agentbox_engine::Error::Api(error) => {
                Error::engine(anyhow::Error::new(error).context(format!(
                    "cannot reach a container engine at {socket}; check that it is running and \
                     that you may use it, or use --native"
                )))
            }
            other => Error::engine(other.into()),
        };
        let client = Client::connect(&socket).await.map_err(explain)?;
        let info = client.call(Limit::Query, Docker::info).await.map_err(explain)?;
        let kernel = rustix::system::uname();
        match fitness::objection(&info, &kernel.release().to_string_lossy()) {
            Some(why) => {
                Err(Error::Engine(format!("the engine at {socket} {why}, or use --native")))
            }
            None => Ok(Self { client: client.into(), info: info.into(), is_gvisor: false }),
        }
    }

    /// The path of its socket.
    pub fn socket(&self) -> &str {
        self.client.socket()
    }

    /// The sandbox's cgroup, as this engine's driver spells it.
    pub(crate) fn cgroup_parent(&self, lease: &Lease) -> String {
        match self.info.cgroup_driver {
            Some(CgroupDriver::SYSTEMD) => lease.slice.clone(),
            // Without systemd, Podman refuses a parent that is named like a slice.
            _ if self.client.is_podman() => format!("{}/podman", lease.cgroup),
            _ => lease.cgroup.clone(),
        }
    }

    /// Refuses limits that would not hold.
    pub(crate) fn check_limits(&self, wanted: Resources) -> anyhow::Result<()> {
        // Podman reports on version 1 of cgroups whichever is in use.
        match fitness::missing_controller(&self.info, wanted).filter(|_| !self.client.is_podman()) {
            Some(name) => bail!(
                "the engine has no {name} controller, so that limit would not hold; \
                 enable the controller, or run without the limit"
            ),
            None => Ok(()),
        }
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Engine").field(&self.socket()).finish()
    }
}
