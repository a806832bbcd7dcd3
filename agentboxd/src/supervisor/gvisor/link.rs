//! The gate for an init under gVisor, and the connection over which it then gets its clients.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use agentbox_init::link::{Order, Token};
use anyhow::{Context, Result, ensure};
use rustix::{
    io::ioctl_fionbio,
    net::{SocketFlags, accept_with},
};
use tokio::{
    io::{AsyncReadExt, Interest, unix::AsyncFd},
    net::UnixStream,
    time::{sleep, timeout},
};

use super::{explain, loopback};
use crate::{
    host::{process::Process, sys},
    sandbox::{Link, Sandbox},
};

const TOKEN_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps a daemon that is out of descriptors from spinning.
const RETRY: Duration = Duration::from_millis(50);

/// Whether the caller at the gate is an init under gVisor. Every process inside calls through the
/// gofer. The first to do so is the init, and only its token opens the gate again.
pub async fn admits(sandbox: &Sandbox, caller: Process, peer: &mut UnixStream) -> Result<bool> {
    if sandbox.record.lock().gvisor.is_none_or(|it| it.gofer != caller) {
        return Ok(false);
    }
    let mut token = Token::default();
    let read = timeout(TOKEN_TIMEOUT, peer.read_exact(&mut token)).await;
    ensure!(matches!(read, Ok(Ok(_))), "it runs under gVisor unasked: add --runtime runsc");
    let mut record = sandbox.record.lock();
    match record.gvisor.and_then(|it| it.token) {
        Some(known) => ensure!(known == token, "the sandbox already has an init"),
        None => record.try_update(|record| {
            record.gvisor.iter_mut().for_each(|gvisor| gvisor.token = Some(token));
        })?,
    }
    Ok(true)
}

/// Returns the init's end of a new link. The clients that are waiting are in it already, so that they
/// hear of the main command however short that is.
pub fn open(sandbox: &Arc<Sandbox>) -> Result<OwnedFd> {
    sandbox.unlink();
    let listener = sandbox.init_socket.lock().take_listener()?;
    let listener = listener.context("the sandbox has no socket for its init")?;
    let (ours, theirs) = agentbox_init::pair()?;
    [&ours, &listener].into_iter().try_for_each(|it| ioctl_fionbio(it, true))?;
    let link = Arc::new(sys::register(ours, Interest::READABLE | Interest::WRITABLE)?);
    let listener = sys::register(listener, Interest::READABLE)?;
    sandbox.guest.set_link(Some(link.clone()));
    // Signals for the init go to the container's process, which passes them on.
    let mut record = sandbox.record.lock();
    record.update(|record| record.init = record.container.as_ref().map(|it| it.workload));
    drop(record);

    loopback::forward_all(sandbox);
    while let Ok(client) = accept(listener.get_ref()) {
        sandbox.guest.send(Order::Serve, Some(client.as_fd()))?;
    }
    sandbox.tasks.set_link(serve(sandbox.clone(), link, listener));
    Ok(theirs)
}

/// Until the init has ended. Later clients wait for the next one.
async fn serve(sandbox: Arc<Sandbox>, link: Link, listener: AsyncFd<OwnedFd>) {
    let pass_clients = async {
        loop {
            let Ok(client) = listener.async_io(Interest::READABLE, accept).await else {
                sleep(RETRY).await;
                continue;
            };
            let send = |_: &OwnedFd| sandbox.guest.send(Order::Serve, Some(client.as_fd()));
            // A client that is dropped connects again, or says that the sandbox has ended.
            let _ = link.async_io(Interest::WRITABLE, send).await;
        }
    };
    tokio::select! {
        () = pass_clients => {}
        () = explain::serve(&sandbox, &link) => sandbox.unlink(),
    }
}

fn accept(listener: &OwnedFd) -> io::Result<OwnedFd> {
    Ok(accept_with(listener, SocketFlags::CLOEXEC)?)
}
