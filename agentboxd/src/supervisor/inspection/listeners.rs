//! The sockets to which the hooks lead inspected connections.

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use agentbox_api::NoticeKind;
use anyhow::{Context, Result};

use crate::sandbox::Sandbox;

/// Room for a package manager's burst while the broker is at its limit.
const BACKLOG: i32 = 1024;

/// Makes new ones, if the policy needs any, and has the broker accept on them. The daemon keeps no
/// copy, so that they close with the broker.
pub fn open(sandbox: &Sandbox) -> Result<()> {
    sandbox.inspection.lock().is_listening = false;
    let is_needed = !sandbox.firewall.lock().policy().inspected_hosts.is_empty();
    let Some(namespace) = sandbox.namespace().filter(|_| is_needed) else { return Ok(()) };
    let bind = || {
        let v4 = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let v6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).ok();
        std::io::Result::Ok(Vec::from_iter([v4].into_iter().chain(v6)))
    };
    let listeners =
        namespace.netns.enter(bind).context("cannot listen for inspected connections")?;

    let (maps, mut ports) = (sandbox.firewall.lock().walls.maps().clone(), [0; 2]);
    for (listener, port) in listeners.iter().zip(&mut ports) {
        rustix::net::listen(listener, BACKLOG)?;
        maps.lock().stamp_own(sandbox.cgroup.id, listener)?;
        *port = listener.local_addr()?.port();
    }
    let listeners = listeners.into_iter().map(Into::into).collect();
    sandbox
        .notices
        .push_listeners(NoticeKind::Inspect, ports[0], listeners)
        .map_err(anyhow::Error::msg)?;
    maps.lock().inspectors.set_ports(sandbox.cgroup.id, ports)?;
    sandbox.inspection.lock().is_listening = true;
    Ok(())
}
