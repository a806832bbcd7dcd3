//! The work that the daemon hands to a sandbox's holder, so that root does not do it.

mod ports;
mod stderr;

use std::{os::fd::OwnedFd, time::Duration};

use agentbox_api::{Error, NoticeKind, SandboxId};
use ports::Ports;
use tokio::sync::watch;

use crate::daemon::Daemon;

const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);

/// Serves the sandbox's notices until it ends, through restarts of the daemon.
pub async fn serve(daemon: Daemon, sandbox: SandboxId) {
    let mut ports = Ports::default();
    let current = watch::Sender::new(daemon);
    loop {
        let daemon = current.borrow().clone();
        match daemon.next_notice(sandbox.as_str()).await {
            Ok(notice) => {
                let mut fds = notice.fds.into_iter().map(OwnedFd::from);
                match notice.kind {
                    NoticeKind::Denial => stderr::tell(fds.next(), notice.line).await,
                    NoticeKind::HostPort => ports.open_host(notice.port, fds),
                    NoticeKind::Publish => {
                        ports.publish(current.subscribe(), sandbox.clone(), notice.port, fds);
                    }
                }
            }
            Err(Error::NotFound(_)) => return,
            Err(_) => drop(current.send_replace(reconnect().await)),
        }
    }
}

async fn reconnect() -> Daemon {
    loop {
        tokio::time::sleep(RECONNECT_INTERVAL).await;
        if let Ok(daemon) = agentbox_api::connect().await {
            return daemon;
        }
    }
}
