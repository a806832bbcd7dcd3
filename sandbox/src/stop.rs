//! Ends a sandbox by its id, whichever process holds it.

use std::{path::Path, time::Duration};

use agentbox_api::{SandboxStatus, paths::SANDBOXES_DIR};
use tokio::time::{sleep, timeout};

use crate::{
    control::Control,
    daemon::Daemon,
    error::{Error, Result},
};

const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Sends TERM to the sandbox's main command, and kills what is left after `grace`.
pub async fn stop(daemon: &Daemon, sandbox: &SandboxStatus, grace: Duration) -> Result<()> {
    let id = sandbox.id.as_str();
    let stopped = async {
        // A signal from outside makes a container's holder wait for a restart, so that comes second.
        let control = Control::connect(daemon, sandbox).await;
        let is_signalled = match &control {
            Ok(control) => control.signal(libc::SIGTERM).await.is_ok(),
            Err(_) => daemon.terminate(id).await?,
        };
        // The holder removes the sandbox once it has the last of the output.
        let is_there = || is_signalled && Path::new(SANDBOXES_DIR).join(id).exists();
        let gone = async {
            while is_there() {
                sleep(POLL_INTERVAL).await;
            }
        };
        let _ = timeout(grace, gone).await;
        Ok(daemon.remove(id).await?)
    };
    match stopped.await {
        Err(Error::NotFound(_)) => Ok(()),
        other => other,
    }
}
