//! A process that removes the container if we are killed. The daemon can only kill what runs.

use std::{
    env, io,
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};

use super::Engine;
use crate::sys;

/// The engine may still be working on the request to create the container.
const ATTEMPTS: u32 = 20;
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// A reaper that waits for the end of its stdin, which comes when we end.
pub struct Reaper(Child);

impl Reaper {
    pub fn spawn(container: &str) -> Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["reap", container]);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        sys::detach(&mut command);
        command.spawn().map(Self).context("cannot start the process that cleans up the container")
    }

    pub fn dismiss(mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The reaper's side.
pub async fn main(container: &str) -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let engine = Engine::connect().await?;
    for _ in 0..ATTEMPTS {
        if matches!(engine.remove(container).await, Ok(true)) {
            break;
        }
        tokio::time::sleep(RETRY_INTERVAL).await;
    }
    Ok(())
}
