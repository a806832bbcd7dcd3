//! The control socket: peer-to-peer D-Bus, so that no bus is needed.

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
    Error, GROUP, OBJECT_PATH,
    paths::{CONTROL_SOCKET, READY_FIFO},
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

use super::{
    access::{Interface, Peer},
    caller::{self, Caller},
    metered,
    quota::{Quota, Quotas},
};
use crate::{
    host::files,
    supervisor::{Supervisor, inspection::InspectionInterface},
};

/// For the handshake, and for a refused caller to hear why.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// The `FileDescriptorName` in `agentboxd.socket`.
const ACTIVATED: &str = "control";
const TOO_MANY: &str =
    "you have too many connections to agentboxd: end some of your agentboxctl processes";

/// Takes callers until it is dropped.
pub struct Socket {
    accepting: JoinHandle<()>,
    is_activated: bool,
}

impl Socket {
    pub fn open(supervisor: &Arc<Supervisor>) -> Result<Self> {
        let activated = supervisor.fd_store.take(ACTIVATED).and_then(|mut fds| fds.pop());
        let is_activated = activated.is_some();
        let listener = activated.map_or_else(listen, |fd| Ok(fd.into()))?;
        listener.set_nonblocking(true)?;
        let accepting = tokio::spawn(accept(supervisor.clone(), UnixListener::from_std(listener)?));
        announce_ready().unwrap_or_else(|error| log::warn!("{READY_FIFO}: {error}"));
        Ok(Self { accepting, is_activated })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.accepting.abort();
        if !self.is_activated {
            fs::remove_file(CONTROL_SOCKET)
                .unwrap_or_else(|error| log::warn!("{CONTROL_SOCKET}: {error}"));
        }
    }
}

/// The socket appears under its name only when it is ready, and open to the right users.
fn listen() -> Result<net::UnixListener> {
    let temporary = format!("{CONTROL_SOCKET}.new");
    files::or_absent(fs::remove_file(&temporary))?;
    let listener = net::UnixListener::bind(&temporary).context("cannot open the control socket")?;
    match caller::group() {
        Some(gid) => chown(&temporary, None, Some(gid))?,
        None => log::info!("only root can use the daemon, as there is no group {GROUP}"),
    }
    fs::set_permissions(&temporary, Permissions::from_mode(0o660))?;
    fs::rename(&temporary, CONTROL_SOCKET)?;
    Ok(listener)
}

/// Wakes the holders who wait for a daemon. They see the end of the file when this writer closes it.
fn announce_ready() -> io::Result<()> {
    match mkfifoat(CWD, READY_FIFO, 0o644.into()) {
        // Opened for reading too, so that this does not wait for a reader.
        Ok(()) | Err(Errno::EXIST) => {
            File::options().read(true).write(true).open(READY_FIFO).map(drop)
        }
        Err(error) => Err(error.into()),
    }
}

async fn accept(supervisor: Arc<Supervisor>, listener: UnixListener) {
    let mut quotas = Quotas::default();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let Ok(peer) = stream.peer_cred() else { continue };
        let (supervisor, quota) =
            (supervisor.clone(), quotas.of(peer.uid(), supervisor.options.max_sandboxes));
        tokio::spawn(async {
            serve_connection(supervisor, stream, quota)
                .await
                .unwrap_or_else(|error| log::debug!("a caller was dropped: {error:#}"));
        });
        // It is served or dropped before the next is taken, so that none wait uncounted.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(
    supervisor: Arc<Supervisor>,
    stream: UnixStream,
    quota: Quota,
) -> Result<()> {
    let credentials = stream.peer_cred()?;
    let caller =
        Caller::new(&supervisor.registry, credentials.uid(), credentials.pid().unwrap_or(0) as u32);
    let (caller, slot) = match caller.map(|caller| (caller, quota.connection())) {
        Ok((caller, Some(slot))) => (Ok(caller), Some(slot)),
        Ok((_, None)) => (Err(TOO_MANY.into()), quota.refused()),
        Err(refusal) => (Err(refusal), quota.refused()),
    };
    let socket = metered::split(stream, slot.context(TOO_MANY)?, quota.bytes);
    let is_refused = caller.is_err();
    let (broker, registry) = (caller.clone(), supervisor.registry.clone());
    let inspection = InspectionInterface::new(supervisor.dns.clone(), move |sandbox| {
        broker.clone().map_err(Error::NotPermitted)?.held(&registry, sandbox)
    });
    let interface = Interface { supervisor, peer: Peer::Socket(caller) };
    let builder =
        Builder::socket(socket).server(Guid::generate()).p2p().serve_at(OBJECT_PATH, inspection);
    let connection =
        timeout(HANDSHAKE_TIMEOUT, builder.serve_at(OBJECT_PATH, interface).build()).await??;
    if is_refused {
        let _ = timeout(HANDSHAKE_TIMEOUT, connection.closed()).await;
    } else {
        connection.closed().await;
    }
    Ok(connection.close().await?)
}
