//! The connection to a container engine, and the calls that we make to it.

mod containers;
mod fitness;
mod images;
mod locate;

use agentbox_api::Lease;
use anyhow::{Context, Result, bail};
use bollard::{
    API_DEFAULT_VERSION, ClientVersion, Docker,
    errors::Error,
    models::{SystemInfo, SystemInfoCgroupDriverEnum as CgroupDriver},
};
pub use images::Image;

use crate::run::Resources;

/// A container may run, and a build stay silent, for any length of time.
const TIMEOUT_SECONDS: u64 = 10 * 365 * 24 * 3600;
const GREETING_TIMEOUT_SECONDS: u64 = 120;

/// A local engine that can put a container in a sandbox's cgroup.
pub struct Engine {
    docker: Docker,
    socket: String,
    info: Box<SystemInfo>,
    is_podman: bool,
}

impl Engine {
    /// Connects to the engine that the `docker` command would use, or else to Podman's.
    pub async fn connect() -> Result<Self> {
        let socket = locate::socket()?;
        let unreachable = || {
            format!(
                "cannot reach a container engine at {socket}; check that it is running and \
                 that you may use it, or use --native"
            )
        };
        let open = |timeout, version: &ClientVersion| {
            Docker::connect_with_unix(&socket, timeout, version).with_context(unreachable)
        };
        let docker = open(GREETING_TIMEOUT_SECONDS, API_DEFAULT_VERSION)?;
        let (version, info) =
            tokio::try_join!(docker.version(), docker.info()).with_context(unreachable)?;
        let kernel = rustix::system::uname();
        if let Some(objection) = fitness::objection(&info, &kernel.release().to_string_lossy()) {
            bail!("the engine at {socket} {objection}, or use --native");
        }
        let theirs = version.api_version.as_deref().and_then(api_version);
        let agreed = theirs.filter(|theirs| theirs < API_DEFAULT_VERSION);
        let docker = open(TIMEOUT_SECONDS, agreed.as_ref().unwrap_or(API_DEFAULT_VERSION))?;
        let is_podman = version.components.iter().flatten().any(|it| it.name.contains("Podman"));
        Ok(Self { docker, socket, info: info.into(), is_podman })
    }

    pub fn socket(&self) -> &str {
        &self.socket
    }

    pub fn is_podman(&self) -> bool {
        self.is_podman
    }

    /// The sandbox's cgroup, as this engine's driver spells it.
    pub fn cgroup_parent(&self, lease: &Lease) -> String {
        match self.info.cgroup_driver {
            Some(CgroupDriver::SYSTEMD) => lease.slice.clone(),
            // Without systemd, Podman refuses a parent that is named like a slice.
            _ if self.is_podman => format!("{}/podman", lease.cgroup),
            _ => lease.cgroup.clone(),
        }
    }

    /// Refuses limits that would not hold.
    pub fn check_limits(&self, wanted: Resources) -> Result<()> {
        // Podman reports on version 1 of cgroups whichever is in use.
        match fitness::missing_controller(&self.info, wanted).filter(|_| !self.is_podman) {
            Some(name) => bail!(
                "the engine has no {name} controller, so that limit would not hold; \
                 enable the controller, or run without the limit"
            ),
            None => Ok(()),
        }
    }
}

fn api_version(text: &str) -> Option<ClientVersion> {
    let (major, minor) = text.split_once('.')?;
    Some(ClientVersion { major_version: major.parse().ok()?, minor_version: minor.parse().ok()? })
}

/// Turns the engine's 404 into `None`.
fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::DockerResponseServerError { status_code: 404, .. }) => Ok(None),
        other => other.map(Some),
    }
}
