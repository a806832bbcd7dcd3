//! The calls that we make to a container engine.

use std::{env, path::Path, pin::pin};

use agentbox_api::Lease;
use anyhow::{Context, Result, bail, ensure};
use bollard::{
    API_DEFAULT_VERSION, Docker,
    errors::Error,
    models::{ContainerCreateBody, SystemInfoCgroupDriverEnum as CgroupDriver},
    query_parameters::{
        CreateContainerOptions, CreateImageOptions, KillContainerOptions, RemoveContainerOptions,
        ResizeContainerTTYOptions, WaitContainerOptions,
    },
};
use futures_util::TryStreamExt;

use crate::terminal::say;

const DEFAULT_SOCKETS: [&str; 3] =
    ["/var/run/docker.sock", "/run/docker.sock", "/run/podman/podman.sock"];
/// Podman answers a wait only when it is over.
const WAIT_TIMEOUT_SECONDS: u64 = 10 * 365 * 24 * 3600;
const TIMEOUT_SECONDS: u64 = 300;

/// A local engine that can put a container in a sandbox's cgroup.
pub struct Engine {
    docker: Docker,
    socket: String,
    uses_systemd: bool,
}

impl Engine {
    /// Connects to the engine that `DOCKER_HOST` names, or else to the system's.
    pub async fn connect() -> Result<Self> {
        let socket = socket()?;
        let unreachable = || {
            format!(
                "cannot reach a container engine at {socket}; check that it is running and \
                 that you may use it, or use --native"
            )
        };
        let docker = Docker::connect_with_unix(&socket, TIMEOUT_SECONDS, API_DEFAULT_VERSION)
            .with_context(unreachable)?;
        let (docker, info) = tokio::try_join!(docker.clone().negotiate_version(), docker.info())
            .with_context(unreachable)?;
        let rootless = info.security_options.iter().flatten().any(|name| name == "name=rootless");
        ensure!(
            !rootless && info.cgroup_driver != Some(CgroupDriver::NONE),
            "the engine at {socket} is rootless, so it cannot put a container in the sandbox's \
             cgroup; use the system's engine, or --native"
        );
        Ok(Self { docker, socket, uses_systemd: info.cgroup_driver == Some(CgroupDriver::SYSTEMD) })
    }

    pub fn socket(&self) -> &str {
        &self.socket
    }

    /// The sandbox's cgroup, as this engine's driver spells it.
    pub fn cgroup_parent<'a>(&self, lease: &'a Lease) -> &'a str {
        if self.uses_systemd { &lease.slice } else { &lease.cgroup }
    }

    /// The image's own entrypoint and command.
    pub async fn default_command(&self, image: &str) -> Result<Vec<String>> {
        let config = self.pulling(image, || self.docker.inspect_image(image)).await?.config;
        let config = config.unwrap_or_default();
        let command: Vec<_> = config.entrypoint.into_iter().chain(config.cmd).flatten().collect();
        ensure!(!command.is_empty(), "the image {image:?} has no command; give one after --");
        Ok(command)
    }

    pub async fn create(&self, name: &str, spec: ContainerCreateBody) -> Result<()> {
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        let create = || self.docker.create_container(Some(options.clone()), spec.clone());
        let image = spec.image.as_deref().unwrap_or_default();
        self.pulling(image, create).await.map(drop).context("cannot create the container")
    }

    /// Makes a call that needs the image, and pulls it only if the call finds it missing.
    async fn pulling<T, F>(&self, image: &str, call: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        match call().await {
            Err(error) if is_not_found(&error) => {}
            other => return Ok(other?),
        }
        say(format!("pulling the image {image}"));
        let options = CreateImageOptions { from_image: Some(tagged(image)), ..Default::default() };
        let progress = self.docker.create_image(Some(options), None, None);
        progress.try_for_each(async |_| Ok(())).await.with_context(|| {
            format!("cannot pull {image:?}; check the name, or log in and `docker pull` it first")
        })?;
        Ok(call().await?)
    }

    pub async fn start(&self, name: &str) -> Result<()> {
        self.docker.start_container(name, None).await.context("cannot start the container")
    }

    /// Resolves to the exit status once the container is gone, which a restart does not cause.
    pub fn removal(&self, name: &str) -> impl Future<Output = Result<u8>> + use<> {
        let timeout = std::time::Duration::from_secs(WAIT_TIMEOUT_SECONDS);
        let (docker, name) = (self.docker.clone().with_timeout(timeout), name.to_owned());
        async move {
            let options = WaitContainerOptions { condition: "removed".into() };
            let status = match pin!(docker.wait_container(&name, Some(options))).try_next().await {
                Ok(Some(response)) => response.status_code,
                Err(Error::DockerContainerWaitError { code, .. }) => code,
                Ok(None) => bail!("the engine stopped while the container ran; see its log"),
                Err(error) => return Err(error).context("lost the engine while the container ran"),
            };
            status.try_into().with_context(|| format!("the engine gave the exit status {status}"))
        }
    }

    /// Sends a signal, unless the container has just ended.
    pub async fn signal(&self, name: &str, signal: i32) {
        let options = KillContainerOptions { signal: signal.to_string() };
        let _ = self.docker.kill_container(name, Some(options)).await;
    }

    /// Gives the container's terminal the size of ours, unless the container has just ended.
    pub async fn resize(&self, name: &str) {
        if let Ok(size) = rustix::termios::tcgetwinsize(rustix::stdio::stdout()) {
            let options =
                ResizeContainerTTYOptions { h: size.ws_row.into(), w: size.ws_col.into() };
            let _ = self.docker.resize_container_tty(name, options).await;
        }
    }

    /// Removes the container in whatever state it is. False if there is none.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match self.docker.remove_container(name, Some(options)).await {
            Err(error) if is_not_found(&error) => Ok(false),
            other => Ok(other.map(|()| true)?),
        }
    }
}

fn socket() -> Result<String> {
    let Some(host) = env::var("DOCKER_HOST").ok().filter(|host| !host.is_empty()) else {
        let found = DEFAULT_SOCKETS.into_iter().find(|path| Path::new(path).exists());
        return Ok(found.unwrap_or(DEFAULT_SOCKETS[0]).into());
    };
    host.strip_prefix("unix://").map(Into::into).with_context(|| {
        format!(
            "DOCKER_HOST is {host:?}, but only an engine on a local unix:// socket can be confined"
        )
    })
}

fn is_not_found(error: &Error) -> bool {
    matches!(error, Error::DockerResponseServerError { status_code: 404, .. })
}

/// Without a tag or digest the engine would pull every tag.
fn tagged(image: &str) -> String {
    let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
    if has_tag { image.into() } else { format!("{image}:latest") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_taken_for_a_tag() {
        assert_eq!(tagged("registry.test:5000/app"), "registry.test:5000/app:latest");
        assert_eq!(tagged("app:1"), "app:1");
        assert_eq!(tagged("app@sha256:00"), "app@sha256:00");
    }
}
