//! The daemon's part in the credential broker, which runs in the holder. No key comes here.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, TcpListener},
};

use agentbox_api::{
    Backend, BrokerRefusal, Error, NoticeKind,
    log::{Access, Kind},
};
use agentbox_policies::{Destination, Host, Protocol, Reason};
use anyhow::{Context, Result};
use parking_lot::Mutex;

use crate::{
    denial::{Denial, printable},
    host::netns::NetNs,
    kernel::maps::Maps,
    policy::{Fleet, Inputs, upstream},
    sandbox::Sandbox,
};

/// A container's environment is fixed before it has a namespace to find a free port in. This one
/// is below the ephemeral ports, and no well-known service has it.
pub(super) const CONTAINER_PORT: u16 = 20707;

/// The broker's port in a new sandbox. A container's is opened later, at each start.
pub(super) fn assign_port(sandbox: &Sandbox, maps: &Mutex<Maps>) -> Result<u16> {
    match sandbox.backend {
        Backend::Native => listen(sandbox, maps, &NetNs::Host, 0),
        Backend::Container => Ok(CONTAINER_PORT),
    }
}

pub(super) fn listen_in_container(sandbox: &Sandbox, maps: &Mutex<Maps>) -> Result<()> {
    let has_broker = sandbox.record.lock().has_broker;
    match sandbox.namespace().filter(|_| has_broker) {
        Some(namespace) => listen(sandbox, maps, &namespace.netns, CONTAINER_PORT).map(drop),
        None => Ok(()),
    }
}

/// Listens on the sandbox's loopback, as one of its own sockets, and has the holder accept. Returns
/// the port, which the kernel chooses if `port` is 0.
fn listen(sandbox: &Sandbox, maps: &Mutex<Maps>, netns: &NetNs, port: u16) -> Result<u16> {
    let listener = match netns.enter(|| TcpListener::bind((Ipv4Addr::LOCALHOST, port))) {
        // The holder still has the one that an earlier daemon made.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && port != 0 => return Ok(port),
        listener => listener.context("cannot listen for the credential broker")?,
    };
    maps.lock().stamp_own(sandbox.cgroup.id, &listener)?;
    let port = listener.local_addr()?.port();
    let queued = sandbox.notices.push_listeners(NoticeKind::Broker, port, vec![listener.into()]);
    queued.map(|()| port).map_err(anyhow::Error::msg)
}

/// Whether the broker may connect to `upstream` at `address`, which may be empty.
pub fn may_reach(
    sandbox: &Sandbox,
    fleet: &Fleet,
    upstream: &str,
    address: &str,
) -> Result<bool, Error> {
    require_broker(sandbox)?;
    let address = Some(address).filter(|text| !text.is_empty()).map(str::parse::<IpAddr>);
    let address = address.transpose().map_err(|error| Error::Invalid(error.to_string()))?;
    let (address, to) = (address.map(|it| it.to_canonical()), parse(upstream)?);
    let is_allowed = judge_upstream(sandbox, fleet, &to, address)?;
    if is_allowed && address.is_some() {
        let name = if let Host::Name(name) = to.host { Some(name) } else { None };
        let (kind, port, protocol) = (Kind::Request, to.port, Some(Protocol::Tcp));
        sandbox.allowed.lock().count(Access { kind, name, address, port, protocol, command: None });
    }
    Ok(is_allowed)
}

fn judge_upstream(
    sandbox: &Sandbox,
    fleet: &Fleet,
    to: &Destination,
    address: Option<IpAddr>,
) -> Result<bool, Error> {
    let firewall = sandbox.firewall.lock();
    let Inputs { policy, host_addresses, now, .. } = firewall.inputs();
    let at = address.map(|address| (address, host_addresses.contains(address)));
    if !upstream::is_within(fleet.bounds(), to, at, now) {
        return Ok(false);
    }
    match upstream::deny_rule(policy.own(), to, address, now) {
        Some(rule) => Err(Error::Denied(rule.to_string())),
        None => Ok(true),
    }
}

pub fn log_refusal(sandbox: &Sandbox, refusal: &BrokerRefusal) -> Result<(), Error> {
    require_broker(sandbox)?;
    let upstream = refusal.upstream.as_deref().map(parse).transpose()?;
    let (name, address) = match upstream.as_ref().map(|upstream| &upstream.host) {
        Some(Host::Name(name)) => (Some(name.clone()), None),
        Some(Host::Address(address)) => (None, Some(*address)),
        Some(Host::Loopback) => (None, Some(Ipv4Addr::LOCALHOST.into())),
        None => (None, None),
    };
    let rule = refusal.deny_rule.as_deref().and_then(|text| text.parse().ok());
    let reason = match rule {
        _ if refusal.is_administrators => Reason::Ceiling,
        Some(_) => Reason::DenyRule,
        None => Reason::Credential,
    };
    sandbox.deny(&Denial {
        name,
        address,
        port: upstream.and_then(|upstream| upstream.port),
        protocol: Some(Protocol::Tcp),
        rule,
        request: Some(printable(&refusal.request)),
        ..Denial::new(Kind::Request, reason)
    });
    if refusal.lost > 0 {
        sandbox.denials.lock().add_lost(refusal.lost.into());
    }
    Ok(())
}

fn require_broker(sandbox: &Sandbox) -> Result<(), Error> {
    let has_broker = sandbox.record.lock().has_broker;
    has_broker
        .then_some(())
        .ok_or_else(|| Error::Invalid(format!("{} has no broker", sandbox.name)))
}

fn parse(upstream: &str) -> Result<Destination, Error> {
    let parsed = upstream.parse().ok().filter(|it: &Destination| it.port.is_some());
    parsed.ok_or_else(|| Error::Invalid("an upstream is written HOST:PORT".into()))
}
