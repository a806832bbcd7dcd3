//! A process that removes a container if its holder cannot. The daemon can only kill what runs.

use std::{
    io::{self, PipeWriter},
    os::unix::process::CommandExt,
};

use agentbox_init::REAPER;
use anyhow::{Context, Result};
use bollard::models::ContainerCreateBody;

use super::client::Engine;
use crate::child::Child;

/// If this is dropped, or the holder is killed, the reaper removes the container.
pub struct Reaper {
    process: Child,
    /// The reaper waits for this to close.
    alive: PipeWriter,
    engine: Engine,
    container: String,
}

impl Reaper {
    pub fn spawn(engine: &Engine, container: &str) -> Result<Self> {
        let (stdin, alive) = io::pipe()?;
        let path = engine.client.versioned(&format!("/containers/{container}?force=1&v=1"));
        let arguments = [engine.socket(), &path];
        let process = Child::spawn_init(REAPER, stdin, |it| {
            it.args(arguments).current_dir("/").process_group(0)
        })
        .context("cannot start the process that cleans up the container; restart agentboxd")?;
        Ok(Self { process, alive, engine: engine.clone(), container: container.into() })
    }

    /// Creates the container, and returns the engine's warnings. That goes on if the caller stops
    /// waiting, and the reaper waits for it: Podman keeps a broken entry for a container whose
    /// creation is abandoned, or that is removed meanwhile.
    pub async fn create(&self, body: ContainerCreateBody) -> Result<Vec<String>> {
        let (alive, engine, name) =
            (self.alive.try_clone()?, self.engine.clone(), self.container.clone());
        let creation = async move {
            let _alive = alive;
            engine.create(&name, body).await
        };
        tokio::spawn(creation).await?
    }

    /// Removes the container now. If that fails, the reaper is left to try again.
    pub async fn finish(self) {
        if self.engine.remove(&self.container).await.is_ok() {
            self.process.kill();
            self.process.wait().await;
        }
    }
}
