//! The time in which one sandbox can write to the host's folders.

use std::{path::Path, time::Duration};

use agentbox_api::SandboxId;
use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use super::ledger::{Ledger, SECOND, Time};
use crate::daemon::Daemon;

/// One that is never closed stays open until a later run finds its sandbox gone.
pub struct Window(SandboxId);

impl Window {
    /// To be called before the workload starts.
    pub async fn open(daemon: &Daemon, sandbox: &SandboxId, writable: &[&Path]) -> Result<Self> {
        let start = now(ClockId::Realtime);
        let mut others = Ledger::update(|ledger| {
            let others = ledger.unclosed();
            writable.iter().for_each(|path| ledger.open(sandbox.as_str(), path, start));
            others
        })?;
        if !others.is_empty()
            && let Ok(running) = daemon.list().await
        {
            others.retain(|other| running.iter().all(|sandbox| sandbox.id.as_str() != other));
            // The daemon may still be killing what it no longer lists.
            let end = now(ClockId::Realtime) + SECOND;
            Ledger::update(|ledger| others.iter().for_each(|other| ledger.close(other, end)))?;
        }
        pass(start).await;
        Ok(Self(sandbox.clone()))
    }

    /// To be called once nothing of the sandbox runs.
    pub async fn close(self) -> Result<()> {
        let end = now(ClockId::Realtime);
        Ledger::update(|ledger| ledger.close(self.0.as_str(), end))?;
        pass(end).await;
        Ok(())
    }
}

/// Files are stamped by a clock that lags by up to a tick. Waits until that shows a later time.
async fn pass(time: Time) {
    while (0..SECOND).contains(&(time - now(ClockId::RealtimeCoarse))) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

fn now(clock: ClockId) -> Time {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND + time.tv_nsec
}
