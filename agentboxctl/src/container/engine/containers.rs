//! The calls that concern a container, or a command added to one.

use std::{collections::HashMap, pin::pin};

use anyhow::{Context, Result, bail, ensure};
use bollard::{
    container::LogOutput,
    errors::Error,
    models::{ContainerCreateBody, ContainerState, ExecConfig, ExecInspectResponse},
    query_parameters::{
        CreateContainerOptions, EventsOptions, KillContainerOptions, LogsOptions,
        RemoveContainerOptions, ResizeContainerTTYOptions, ResizeExecOptions, WaitContainerOptions,
    },
};
use futures_util::{StreamExt, TryStreamExt};
use jiff::Timestamp;
use rustix::{stdio::stdout, termios::tcgetwinsize};

use super::{Engine, found};
use crate::terminal::say;

impl Engine {
    /// Pulls the image first if it is missing.
    pub async fn create(&self, name: &str, spec: ContainerCreateBody) -> Result<()> {
        let options = CreateContainerOptions { name: Some(name.into()), ..Default::default() };
        let create = || self.docker.create_container(Some(options.clone()), spec.clone());
        let created = match found(create().await).transpose() {
            Some(created) => created,
            None => {
                self.pulled(spec.image.as_deref().unwrap_or_default()).await?;
                create().await
            }
        };
        created.context("cannot create the container")?.warnings.iter().for_each(say);
        Ok(())
    }

    pub async fn start(&self, name: &str) -> Result<()> {
        self.docker.start_container(name, None).await.context("cannot start the container")
    }

    /// `None` if there is no such container.
    pub async fn state(&self, name: &str) -> Result<Option<ContainerState>> {
        let container = found(self.docker.inspect_container(name, None).await);
        Ok(container.context("lost the engine while the container ran")?.and_then(|it| it.state))
    }

    /// The pid of the container's first process, if it is running.
    pub async fn pid(&self, name: &str) -> Option<i64> {
        let state = self.state(name).await.ok()??;
        state.pid.filter(|_| state.running == Some(true))
    }

    /// Waits until a container that was started is not running, and returns its exit status.
    pub async fn wait(&self, name: &str) -> Result<i64> {
        let options = WaitContainerOptions { condition: "not-running".into() };
        match pin!(self.docker.wait_container(name, Some(options))).try_next().await {
            Ok(Some(response)) => Ok(response.status_code),
            Err(Error::DockerContainerWaitError { code, .. }) => Ok(code),
            Ok(None) => bail!("the engine stopped while the container ran; see its log"),
            Err(error) => Err(error).context("lost the engine while the container ran"),
        }
    }

    /// Whether Docker has been asked to signal, stop or restart the container since then.
    pub async fn was_signalled(&self, name: &str, since: Timestamp) -> bool {
        let time =
            |time: Timestamp| format!("{}.{:09}", time.as_second(), time.subsec_nanosecond());
        let filters = [("container", name), ("event", "kill")];
        let filters = filters.map(|(key, value)| (key.to_owned(), vec![value.to_owned()]));
        let options = EventsOptions {
            since: Some(time(since)),
            until: Some(time(Timestamp::now())),
            filters: Some(HashMap::from(filters)),
        };
        matches!(pin!(self.docker.events(Some(options))).next().await, Some(Ok(_)))
    }

    /// The last line that the container wrote to its stderr.
    pub async fn last_words(&self, name: &str) -> Option<String> {
        let options = LogsOptions { stderr: true, tail: "1".into(), ..Default::default() };
        let line = pin!(self.docker.logs(name, Some(options))).next().await?.ok()?;
        Some(line.to_string().trim_end().into())
    }

    /// All that the container writes to its stdout, unless that reaches `limit` bytes.
    pub async fn output(&self, name: &str, limit: usize) -> Result<Vec<u8>> {
        let options = LogsOptions { follow: true, stdout: true, ..Default::default() };
        let (mut log, mut output) = (pin!(self.docker.logs(name, Some(options))), Vec::new());
        while let Some(part) = log.try_next().await? {
            if let LogOutput::StdOut { message } = part {
                output.extend(message);
            }
            ensure!(output.len() < limit, "the answer is too long");
        }
        Ok(output)
    }

    /// Sends a signal, unless the container has just ended.
    pub async fn signal(&self, name: &str, signal: i32) {
        let options = KillContainerOptions { signal: signal.to_string() };
        let _ = self.docker.kill_container(name, Some(options)).await;
    }

    /// Gives the container's terminal the size of ours, unless the container has just ended.
    pub async fn resize(&self, name: &str) {
        if let Ok(size) = tcgetwinsize(stdout()) {
            let options =
                ResizeContainerTTYOptions { h: size.ws_row.into(), w: size.ws_col.into() };
            let _ = self.docker.resize_container_tty(name, options).await;
        }
    }

    /// Removes the container in whatever state it is. False if there is none.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        Ok(found(self.docker.remove_container(name, Some(options)).await)?.is_some())
    }

    /// Prepares a further command in the container, and returns its id.
    pub async fn create_exec(&self, name: &str, config: ExecConfig) -> Result<String> {
        let created = self.docker.create_exec(name, config).await;
        Ok(created.context("cannot add a command to the container")?.id)
    }

    /// `None` once the container has gone.
    pub async fn exec_state(&self, exec: &str) -> Result<Option<ExecInspectResponse>> {
        found(self.docker.inspect_exec(exec).await).context("lost the engine while the command ran")
    }

    /// Like [`resize`](Self::resize), for an added command.
    pub async fn resize_exec(&self, exec: &str) {
        if let Ok(size) = tcgetwinsize(stdout()) {
            let options = ResizeExecOptions { h: size.ws_row.into(), w: size.ws_col.into() };
            let _ = self.docker.resize_exec(exec, options).await;
        }
    }
}
