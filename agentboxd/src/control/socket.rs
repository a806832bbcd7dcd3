//! The control socket: peer-to-peer D-Bus, so that no bus is needed.

mod metered;
mod quota;

use std::{
    fs::{self, File, Permissions},
    io,
    os::unix::{
        fs::{PermissionsExt, chown},
        net,
    },
    sync::Arc,
    time::Duration,
};

use agentbox_api::{
    GROUP, OBJECT_PATH,
    paths::{BELL, CONTROL_SOCKET},
};
use anyhow::{Context, Result};
use rustix::{
    fs::{CWD, mkfifoat},
    io::Errno,
};
use tokio::{
    net::{UnixListener, UnixStream},
    task::JoinHandle,
    time::{sleep, timeout},
};
use zbus::{Guid, connection::Builder};

use self::quota::{Quota, Quotas};
use super::{
    Caller, caller,
    interface::{Interface, Peer},
};
use crate::{daemon::Daemon, host::files};

/// For the handshake, and for a refused caller to hear why.
const PATIENCE: Duration = Duration::from_secs(5);
/// The `FileDescriptorName` in `agentboxd.socket`.
const ACTIVATED: &str = "control";
const TOO_MANY: &str =
    "you have too many connections to agentboxd: end some of your agentboxctl processes";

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
        ring_bell().unwrap_or_else(|error| log::warn!("{BELL}: {error}"));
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

fn ring_bell() -> io::Result<()> {
    match mkfifoat(CWD, BELL, 0o644.into()) {
        // Opened for reading too, so that this does not wait for a reader.
        Ok(()) | Err(Errno::EXIST) => File::options().read(true).write(true).open(BELL).map(drop),
        Err(error) => Err(error.into()),
    }
}

async fn accept(daemon: Arc<Daemon>, listener: UnixListener) {
    let mut quotas = Quotas::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(peer) = stream.peer_cred() else { continue };
        let (daemon, quota) =
            (daemon.clone(), quotas.of(peer.uid(), daemon.host.options.max_sandboxes));
        tokio::spawn(async {
            converse(daemon, stream, quota)
                .await
                .unwrap_or_else(|error| log::debug!("a caller was dropped: {error:#}"));
        });
        // It is served or dropped before the next is taken, so that none wait uncounted.
        tokio::task::yield_now().await;
    }
}

async fn converse(daemon: Arc<Daemon>, stream: UnixStream, quota: Quota) -> Result<()> {
    let credentials = stream.peer_cred()?;
    let caller = Caller::new(&daemon, credentials.uid(), credentials.pid().unwrap_or(0) as u32);
    let (caller, slot) = match caller.map(|caller| (caller, quota.connection())) {
        Ok((caller, Some(slot))) => (Ok(caller), Some(slot)),
        Ok((_, None)) => (Err(TOO_MANY.into()), quota.turned_away()),
        Err(refusal) => (Err(refusal), quota.turned_away()),
    };
    let socket = metered::split(stream, slot.context(TOO_MANY)?, quota.bytes);
    let is_refused = caller.is_err();
    let interface = Interface { daemon, peer: Peer::Socket(caller) };
    let builder = Builder::socket(socket).server(Guid::generate()).p2p();
    let connection = timeout(PATIENCE, builder.serve_at(OBJECT_PATH, interface).build()).await??;
    if is_refused {
        let _ = timeout(PATIENCE, connection.closed()).await;
    } else {
        connection.closed().await;
    }
    Ok(connection.close().await?)
}
