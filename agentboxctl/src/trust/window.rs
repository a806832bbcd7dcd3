//! The time in which one sandbox can write to the host's folders.

use std::{path::Path, time::Duration};

use agentbox_api::{SandboxId, paths::SANDBOXES_DIR};
use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};

use super::ledger::{Ledger, SECOND, Time};

/// One that is never closed stays open until a later run finds its sandbox gone.
pub struct Window(SandboxId);

impl Window {
    /// To be called before the workload starts.
    pub async fn open(sandbox: &SandboxId, writable: &[&Path]) -> Result<Self> {
        let start = now(ClockId::Realtime);
        Ledger::update(|ledger| {
            for other in ledger.unclosed() {
                if Path::new(SANDBOXES_DIR).join(&other).try_exists().is_ok_and(|exists| !exists) {
                    ledger.close(&other, now(ClockId::Realtime));
                }
            }
            writable.iter().for_each(|path| ledger.open(sandbox.as_str(), path, start));
        })?;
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
