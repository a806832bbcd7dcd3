//! The calls that concern a container.

use std::pin::pin;

use agentbox_engine::{Limit, State, found};
use anyhow::{Context, Result, ensure};
use bollard::{
    container::LogOutput,
    errors::Error as ApiError,
    models::{ContainerCreateBody, MountType},
    query_parameters::{
        CreateContainerOptions, LogsOptions, RemoveContainerOptions, WaitContainerOptions,
    },
};
use futures_util::TryStreamExt;

use super::{client::Engine, fitness, gvisor};

impl Engine {
    /// Returns the engine's warnings.
    pub(crate) async fn create(
        &self,
        name: &str,
        mut spec: ContainerCreateBody,
    ) -> Result<Vec<String>> {
        if fitness::has_security_option(&self.info, "selinux") {
            disable_selinux_label(&mut spec);
        }
        if self.is_gvisor {
            gvisor::choose_runtime(&mut spec);
        }
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        let created =
            self.client.call(Limit::Change, |it| it.create_container(Some(options), spec));
        Ok(created.await.context("cannot create the container")?.warnings)
    }

    pub(crate) async fn start(&self, name: &str) -> Result<()> {
        let started = self.client.call(Limit::Change, |it| it.start_container(name, None));
        started.await.context("cannot start the container")
    }

    /// `None` if there is no such container.
    pub(crate) async fn state(&self, name: &str) -> Result<Option<State>> {
        let container = self.client.inspect(name).await;
        Ok(container.context("lost the engine while the container ran")?.map(|it| it.state))
    }

    /// Waits until a container that was started is not running, and returns its exit status.
    pub(crate) async fn wait(&self, name: &str) -> Result<i64> {
        let options = WaitContainerOptions { condition: "not-running".into() };
        let ended = self.client.call(Limit::WhileAlive, async |it| {
            match pin!(it.wait_container(name, Some(options))).try_next().await {
                Err(ApiError::DockerContainerWaitError { code, .. }) => Ok(Some(code)),
                other => Ok(other?.map(|response| response.status_code)),
            }
        });
        let status = ended.await.context("lost the engine while the container ran")?;
        status.context("the engine stopped while the container ran; see its log")
    }

    /// The last line that the container wrote to its stderr.
    pub(crate) async fn last_words(&self, name: &str) -> Option<String> {
        let options = LogsOptions { stderr: true, tail: "1".into(), ..Default::default() };
        let line = self
            .client
            .call(Limit::Query, async |it| pin!(it.logs(name, Some(options))).try_next().await);
        Some(line.await.ok()??.to_string().trim_end().into())
    }

    /// All that the container writes to its stdout, unless that reaches `limit` bytes.
    pub(crate) async fn output(&self, name: &str, limit: usize) -> Result<Vec<u8>> {
        let options = LogsOptions { follow: true, stdout: true, ..Default::default() };
        let output = self.client.call(Limit::WhileAlive, async |it| {
            let (mut log, mut output) = (pin!(it.logs(name, Some(options))), Vec::new());
            while output.len() < limit
                && let Some(part) = log.try_next().await?
            {
                if let LogOutput::StdOut { message } = part {
                    output.extend(message);
                }
            }
            Ok(output)
        });
        let output = output.await?;
        ensure!(output.len() < limit, "the answer is too long");
        Ok(output)
    }

    /// Removes the container in whatever state it is. False if there is none.
    pub(crate) async fn remove(&self, name: &str) -> Result<bool> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let removed =
            self.client.call(Limit::Change, |it| it.remove_container(name, Some(options)));
        Ok(found(removed.await)?.is_some())
    }
}

/// SELinux keeps a container from the host's files and from the gate's socket. Relabelling would
/// change the user's files for good, and would still not let it connect to the daemon. A container
/// that mounts nothing of the host's keeps its label.
fn disable_selinux_label(spec: &mut ContainerCreateBody) {
    if let Some(host) = &mut spec.host_config
        && host.mounts.iter().flatten().any(|mount| mount.typ == Some(MountType::BIND))
    {
        host.security_opt.get_or_insert_default().push("label=disable".into());
    }
}
