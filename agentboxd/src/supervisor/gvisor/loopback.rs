//! gVisor's own network stack has a loopback of its own. The init joins its ports to those of the
//! container's namespace, through the translator, so the walls judge these connections too.

use std::{
    net::{Ipv4Addr, SocketAddrV4, TcpListener},
    os::fd::OwnedFd,
    time::Duration,
};

use agentbox_api::gvisor::{GATEWAY, Network};
use agentbox_init::link::Order;
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::{clock, kernel::maps::Maps, sandbox::Sandbox, supervisor::broker::CONTAINER_PORT};

/// They fit in one packet.
const PORTS_AN_ORDER: usize = 4096;
const TIMEOUT: Duration = Duration::from_secs(10);

pub fn is_separate(sandbox: &Sandbox) -> bool {
    sandbox.record.lock().gvisor.is_some_and(|it| it.network == Network::Netstack)
}

/// Has the init listen on the broker's port and each `host:` port, where it does not yet.
pub fn forward_all(sandbox: &Sandbox) {
    if !is_separate(sandbox) || !sandbox.guest.has_link() {
        return;
    }
    let listed = sandbox.firewall.lock().policy().own().host_ports(clock::now());
    let ports = listed.spans().iter().flat_map(|span| span.ports.first()..=span.ports.last());
    let ports =
        Vec::from_iter(ports.chain(sandbox.record.lock().has_broker.then_some(CONTAINER_PORT)));
    for ports in ports.chunks(PORTS_AN_ORDER) {
        if let Err(error) = sandbox.guest.send(Order::Forward(GATEWAY, ports.into()), None) {
            log::warn!("{}: its host: ports are not relayed: {error}", sandbox.name);
        }
    }
}

/// A connection to a port inside. The init makes it from there, to a listener that takes only one.
pub async fn dial(sandbox: &Sandbox, maps: &Mutex<Maps>, port: u16) -> Result<OwnedFd> {
    ensure!(sandbox.guest.has_link(), "it has no init inside gVisor's network stack");
    let namespace = sandbox.namespace().context("it has stopped")?;
    let listener = namespace.netns.enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
    maps.lock().stamp_own(sandbox.cgroup.id, &listener)?;
    let outside = SocketAddrV4::new(GATEWAY, listener.local_addr()?.port());
    sandbox.guest.send(Order::Join(port, outside), None)?;
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    Ok(timeout(TIMEOUT, listener.accept()).await??.0.into_std()?.into())
}
