//! What the broker is to do with a connection that the hooks have led to it.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr},
};

use agentbox_api::RouteKind;
use agentbox_policies::{Destination, DomainName, Host, Ports, Protocol, Target};

use super::{bindings::CnameChain, compiled::Rejection, explain, inputs::Inputs};

const MAX_ADDRESSES: usize = 8;
const MAX_OWN_LOOKUPS: usize = 32;

/// Judges a connection to `server` that gave this name, or none.
pub fn decide(
    inputs: &Inputs<'_>,
    server: SocketAddr,
    name: Option<&DomainName>,
) -> Result<RouteKind, Rejection> {
    let (policy, address, port) = (&inputs.policy.enforced, server.ip(), server.port());
    let allows = |host| {
        policy
            .decide(&Destination { host, port: Some(port), protocol: Protocol::Tcp }, inputs.now)
            .is_ok()
    };
    let is_inspected = |name: &DomainName| has(&inputs.policy.inspected(name, inputs.now), port);
    let chains = Vec::from_iter(inputs.names_of(address).map(|(chain, _)| chain));
    let is_named = chains.iter().any(|it| Some(it.origin()) == name && opens(inputs, it, server));
    let is_unchecked = |chain: &CnameChain| {
        let ports = inputs.ports_for(policy, chain, address).unwrap_or_default();
        has(&policy.unchecked(chain.origin(), address, &ports, inputs.now), port)
    };
    let is_open = || {
        allows(Host::Address(address))
            || inputs.own_addresses.contains(&address)
            || chains.iter().any(is_unchecked)
    };
    let kind = match name.filter(|name| is_inspected(name)) {
        Some(name) => (is_named || is_open() && allows(Host::Name(name.clone())))
            .then_some(RouteKind::Inspected),
        // An inspected site at this address could be asked for without its name.
        None if is_open() && !chains.iter().any(|chain| is_inspected(chain.origin())) => {
            Some(RouteKind::Unchecked)
        }
        None => is_named.then_some(RouteKind::Named),
    };
    kind.ok_or_else(|| explain::server_name(inputs, server, name.cloned()))
}

/// The server's address, then others of the same name. The client's connect has succeeded, so it
/// will not try those itself.
pub fn addresses(
    inputs: &Inputs<'_>,
    server: SocketAddr,
    name: Option<&DomainName>,
) -> Vec<IpAddr> {
    let others = inputs.bindings.iter().filter(|it| {
        Some(it.chain.origin()) == name
            && it.address != server.ip()
            && inputs.now < it.expires
            && opens(inputs, &it.chain, (it.address, server.port()).into())
    });
    let mut others = Vec::from_iter(others.map(|binding| binding.address));
    // The latest first, and before those the other family, in case this one has no route.
    others.reverse();
    others.sort_by_key(|address| address.is_ipv4() == server.is_ipv4());
    [server.ip()].into_iter().chain(others).take(MAX_ADDRESSES).collect()
}

/// The inspected names whose addresses must be known before a connection passes unchecked.
pub fn names_to_look_up(inputs: &Inputs<'_>) -> Vec<DomainName> {
    let exact = inputs.policy.inspected_hosts.iter().filter_map(|rule| match rule.target() {
        Target::Name(name) => Some(name),
        _ => None,
    });
    let is_allowed = |name: &&DomainName| {
        let to =
            Destination { host: Host::Name((*name).clone()), port: None, protocol: Protocol::Tcp };
        inputs.policy.enforced.decide(&to, inputs.now).is_ok()
    };
    exact.filter(is_allowed).take(MAX_OWN_LOOKUPS).cloned().collect()
}

/// The addresses that these names are bound to.
pub fn addresses_of(inputs: &Inputs<'_>, names: &[DomainName]) -> HashSet<IpAddr> {
    let bindings = inputs.bindings.iter().filter(|it| names.contains(it.chain.origin()));
    bindings.map(|binding| binding.address).collect()
}

/// Whether a name that may be inspected is bound to the address.
pub fn is_bound(inputs: &Inputs<'_>, address: IpAddr) -> bool {
    addresses_of(inputs, &names_to_look_up(inputs)).contains(&address)
}

fn opens(inputs: &Inputs<'_>, chain: &CnameChain, to: SocketAddr) -> bool {
    inputs.ports_for(&inputs.policy.enforced, chain, to.ip()).is_ok_and(|it| has(&it, to.port()))
}

fn has(ports: &Ports, port: u16) -> bool {
    ports.find(Protocol::Tcp, port).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::{Fixture, SERVER};

    #[test]
    fn at_an_inspected_names_address_only_names_that_resolved_to_it_pass() {
        let mut fixture =
            Fixture::new(&format!("allow: [{{host: a.test, methods: GET}}, b.test, {SERVER}]"));
        let routes = |fixture: &Fixture| {
            ["a.test", "b.test", "c.test", ""].map(|name| {
                decide(&fixture.inputs(), (SERVER, 443).into(), name.parse().ok().as_ref()).ok()
            })
        };
        let (inspected, unchecked) = (Some(RouteKind::Inspected), Some(RouteKind::Unchecked));
        assert_eq!(routes(&fixture), [inspected, unchecked, unchecked, unchecked]);
        fixture.bind("a.test", SERVER, 2000);
        fixture.bind("b.test", SERVER, 2000);
        assert_eq!(routes(&fixture), [inspected, Some(RouteKind::Named), None, None]);
    }
}
