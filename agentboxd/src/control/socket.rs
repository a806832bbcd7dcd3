//! The control socket: peer-to-peer D-Bus, so that no bus is needed.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{PermissionsExt, chown},
        net,
    },
    sync::Arc,
    time::Duration,
};

use agentbox_api::{GROUP, OBJECT_PATH, paths::CONTROL_SOCKET};
use anyhow::{Context, Result};
use tokio::{
    net::{UnixListener, UnixStream},
    task::JoinHandle,
    time::{sleep, timeout},
};
use zbus::{Guid, connection::Builder};

use super::{
    Caller, caller,
    interface::{Interface, Peer},
};
use crate::{daemon::Daemon, host::files};

/// For the handshake, and for a refused caller to hear why.
const PATIENCE: Duration = Duration::from_secs(5);
/// The `FileDescriptorName` in `agentboxd.socket`.
const ACTIVATED: &str = "control";

/// Takes callers until it is dropped.
pub struct Socket {
    accepting: JoinHandle<()>,
    is_systemds: bool,
}

impl Socket {
    pub fn open(daemon: &Arc<Daemon>) -> Result<Self> {
        let activated = daemon.host.service.take(ACTIVATED).and_then(|mut fds| fds.pop());
        let is_systemds = activated.is_some();
        let listener = activated.map_or_else(listen, |fd| Ok(fd.into()))?;
        listener.set_nonblocking(true)?;
        let accepting = tokio::spawn(accept(daemon.clone(), UnixListener::from_std(listener)?));
        Ok(Self { accepting, is_systemds })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.accepting.abort();
        if !self.is_systemds {
            fs::remove_file(CONTROL_SOCKET)
                .unwrap_or_else(|error| log::warn!("{CONTROL_SOCKET}: {error}"));
        }
    }
}

/// The socket appears under its name only when it is ready, and open to the right users.
fn listen() -> Result<net::UnixListener> {
    let draft = format!("{CONTROL_SOCKET}.new");
    files::or_absent(fs::remove_file(&draft))?;
    let listener = net::UnixListener::bind(&draft).context("cannot open the control socket")?;
    match caller::group() {
        Some(gid) => chown(&draft, None, Some(gid))?,
        None => log::info!("only root can use the daemon, as there is no group {GROUP}"),
    }
    fs::set_permissions(&draft, Permissions::from_mode(0o660))?;
    fs::rename(&draft, CONTROL_SOCKET)?;
    Ok(listener)
}

async fn accept(daemon: Arc<Daemon>, listener: UnixListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let daemon = daemon.clone();
        tokio::spawn(async {
            converse(daemon, stream)
                .await
                .unwrap_or_else(|error| log::debug!("a caller was dropped: {error:#}"));
        });
    }
}

async fn converse(daemon: Arc<Daemon>, stream: UnixStream) -> Result<()> {
    let credentials = stream.peer_cred()?;
    let caller = Caller::new(&daemon, credentials.uid(), credentials.pid().unwrap_or(0) as u32);
    let is_refused = caller.is_err();
    let interface = Interface { daemon, peer: Peer::Socket(caller) };
    let builder = Builder::unix_stream(stream.into_std()?).server(Guid::generate()).p2p();
    let connection = timeout(PATIENCE, builder.serve_at(OBJECT_PATH, interface).build()).await??;
    if is_refused {
        let _ = timeout(PATIENCE, connection.closed()).await;
    } else {
        connection.closed().await;
    }
    Ok(connection.close().await?)
}
