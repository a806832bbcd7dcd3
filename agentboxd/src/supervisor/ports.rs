//! Ports that cross between a container's loopback and the host's. The daemon makes the sockets
//! inside the container's namespace, and the holder relays the bytes.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener},
    os::fd::OwnedFd,
    time::Duration,
};

use agentbox_api::{Backend, Error, NoticeKind};
use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::{net::TcpSocket, time::timeout};

use super::gvisor::loopback;
use crate::{clock, host::netns::NetNs, kernel::maps::Maps, sandbox::Sandbox};

/// On loopback, only a full backlog takes this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Listens on a container's loopback for each `host:` port, and has the holder relay it.
pub(super) fn forward_host_ports(sandbox: &Sandbox) -> Result<()> {
    let namespace = sandbox.namespace();
    let Some(netns @ NetNs::Other(_)) = namespace.as_ref().map(|it| &it.netns) else {
        return Ok(());
    };
    let listed = sandbox.firewall.lock().policy().own().host_ports(clock::now());
    let spans = listed.spans().iter();
    let ports: Vec<_> = spans.flat_map(|span| span.ports.first()..=span.ports.last()).collect();
    if ports.is_empty() {
        return Ok(());
    }
    let listen = || ports.iter().map(|&port| Ok((port, listen(port)?))).collect();
    let listeners: io::Result<Vec<_>> = netns.enter(listen);
    for (port, listeners) in listeners.context("cannot listen for a host: port")? {
        if !listeners.is_empty()
            && let Err(error) =
                sandbox.notices.push_listeners(NoticeKind::HostPort, port, listeners)
        {
            log::warn!("host:{port} is not relayed: {error}");
        }
    }
    loopback::forward_all(sandbox);
    Ok(())
}

/// Gives no listener for a port that is taken, by the workload or by one that the holder has.
fn listen(port: u16) -> io::Result<Vec<OwnedFd>> {
    match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
        Ok(v4) => {
            let v6 = TcpListener::bind((Ipv6Addr::LOCALHOST, port)).ok();
            Ok([v4].into_iter().chain(v6).map(OwnedFd::from).collect())
        }
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

/// Has the holder relay from listeners on the host to a port of the container.
pub fn publish(sandbox: &Sandbox, port: u16, listeners: Vec<OwnedFd>) -> Result<(), Error> {
    if sandbox.backend == Backend::Native {
        return Err(Error::Invalid(
            "a native sandbox's ports are on the host's loopback already".into(),
        ));
    }
    if sandbox.is_adopted() && loopback::is_separate(sandbox) {
        return Err(Error::Invalid(
            "nothing connects into a labelled container on gVisor's own network stack: give its \
             runtime `--gvisor-network hostinet`"
                .into(),
        ));
    }
    if port == 0 || !(1..=2).contains(&listeners.len()) {
        return Err(Error::Invalid("give a port, and one listener for each address family".into()));
    }
    sandbox.notices.push_listeners(NoticeKind::Publish, port, listeners).map_err(Error::Failed)
}

/// Connects to a port on a container's loopback.
pub async fn dial(sandbox: &Sandbox, port: u16) -> Result<OwnedFd, Error> {
    let name = &sandbox.name;
    let namespace = sandbox.namespace().filter(|_| sandbox.backend == Backend::Container);
    let namespace =
        namespace.ok_or_else(|| Error::Failed(format!("{name} has no running container")))?;
    let connect = async |ip: IpAddr| {
        let new_socket = if ip.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
        let socket = namespace.netns.enter(new_socket)?;
        let stream = timeout(CONNECT_TIMEOUT, socket.connect(SocketAddr::new(ip, port))).await??;
        io::Result::Ok(OwnedFd::from(stream.into_std()?))
    };
    match connect(Ipv4Addr::LOCALHOST.into()).await {
        Ok(stream) => Ok(stream),
        Err(error) => connect(Ipv6Addr::LOCALHOST.into())
            .await
            .map_err(|_| Error::Failed(format!("port {port} of {name} does not answer: {error}"))),
    }
}

/// Like [`dial`], also where gVisor has a loopback of its own.
pub async fn dial_workload(
    sandbox: &Sandbox,
    maps: &Mutex<Maps>,
    port: u16,
) -> Result<OwnedFd, Error> {
    if !loopback::is_separate(sandbox) {
        return dial(sandbox, port).await;
    }
    let failure = |error| format!("port {port} of {} does not answer: {error:#}", sandbox.name);
    loopback::dial(sandbox, maps, port).await.map_err(|error| Error::Failed(failure(error)))
}
