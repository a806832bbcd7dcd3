//! The node's `agentboxd`.

use std::time::Duration;

use agentbox_api::{DaemonProxy, Error};
use anyhow::{Context, Result, anyhow};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    process::{Child, Command},
    time::sleep,
};

const RETRY: Duration = Duration::from_millis(50);

pub struct Daemon(Child);

impl Daemon {
    pub fn start(agentboxd: &mut Command) -> Result<Self> {
        agentboxd.kill_on_drop(true).spawn().map(Self).context("cannot start agentboxd")
    }

    /// Waits for it to end unasked. kubelet then starts the container again.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.0.wait().await {
            Ok(status) => anyhow!("agentboxd ended ({status}); running pods stay confined"),
            Err(error) => error.into(),
        }
    }

    pub async fn stop(mut self) -> Result<()> {
        if let Some(pid) = self.0.id().and_then(|pid| Pid::from_raw(pid.cast_signed())) {
            kill_process(pid, Signal::TERM)?;
        }
        Ok(self.0.wait().await.map(drop)?)
    }
}

/// Makes a call, as soon as the daemon takes calls. The error is its answer.
pub async fn ask<T>(
    call: impl AsyncFn(DaemonProxy<'static>) -> Result<T, Error>,
) -> Result<T, Error> {
    loop {
        if let Ok(daemon) = agentbox_api::connect().await {
            match call(daemon).await {
                Err(Error::ZBus(_)) => {}
                answer => return answer,
            }
        }
        sleep(RETRY).await;
    }
}
