//! The control socket: peer-to-peer D-Bus, so that no bus is needed.

mod caller;
mod interface;

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    sync::Arc,
    time::Duration,
};

use agentbox_api::{Error, GROUP, OBJECT_PATH, paths::CONTROL_SOCKET};
use anyhow::{Context, Result};
use tokio::{
    net::{UnixListener, UnixStream},
    time::{sleep, timeout},
};
use zbus::{Guid, connection::Builder};

pub use self::caller::Caller;
use self::interface::Interface;
use crate::{daemon::Daemon, host::files};

/// For the handshake, and for a refused caller to hear why.
const PATIENCE: Duration = Duration::from_secs(5);

pub fn failed(error: anyhow::Error) -> Error {
    Error::Failed(format!("{error:#}"))
}

/// The socket appears under its name only when it is ready, and open to the right users.
pub fn listen() -> Result<UnixListener> {
    let draft = format!("{CONTROL_SOCKET}.new");
    files::or_absent(fs::remove_file(&draft))?;
    let listener = UnixListener::bind(&draft).context("cannot open the control socket")?;
    match caller::group() {
        Some(gid) => chown(&draft, None, Some(gid))?,
        None => log::info!("only root can use the daemon, as there is no group {GROUP}"),
    }
    fs::set_permissions(&draft, Permissions::from_mode(0o660))?;
    fs::rename(&draft, CONTROL_SOCKET)?;
    Ok(listener)
}

pub async fn serve(daemon: Arc<Daemon>, listener: UnixListener) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let interface =
            Interface { daemon: daemon.clone(), caller: Caller::of(&stream).map(Arc::new) };
        tokio::spawn(async {
            if let Err(error) = converse(stream, interface).await {
                log::debug!("a caller was dropped: {error:#}");
            }
        });
    }
}

async fn converse(stream: UnixStream, interface: Interface) -> Result<()> {
    let is_refused = interface.caller.is_err();
    let builder = Builder::unix_stream(stream.into_std()?).server(Guid::generate()).p2p();
    let connection = timeout(PATIENCE, builder.serve_at(OBJECT_PATH, interface).build()).await??;
    if is_refused {
        let _ = timeout(PATIENCE, connection.closed()).await;
    } else {
        connection.closed().await;
    }
    Ok(connection.close().await?)
}
