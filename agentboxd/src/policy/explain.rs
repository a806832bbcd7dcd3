//! Why the kernel denied a destination. The kernel knows only that there was no grant.

use std::net::{IpAddr, SocketAddr};

use agentbox_policies::{
    Destination, DomainName, Host, Policy, Protocol, Reason, Refusal, is_private_address,
};

use super::{compiled::Rejection, inputs::Inputs};

/// A sandbox can put thousands of names on one address. Only the latest few are considered.
const MAX_NAMES: usize = 8;

/// A refusal, and the name that leads to the address if there is one.
type Cause<'a> = (Option<DomainName>, Refusal<'a>);

const fn because(reason: Reason) -> Refusal<'static> {
    Refusal { reason, rule: None }
}

/// Explains a flow that the walls stopped (`enforced`), or that they saw pass in audit mode. `None`
/// for one that passed and that the sandbox's rules allow.
pub fn flow(
    inputs: &Inputs<'_>,
    to: SocketAddr,
    protocol: Protocol,
    enforced: bool,
) -> Option<Rejection> {
    let policy = if enforced { &inputs.policy.enforced } else { inputs.policy.audited.as_ref()? };
    let (name, refusal) = match find_cause(inputs, policy, to, protocol) {
        Some((_, refusal)) if !enforced && refusal.reason == Reason::ExpiredAddress => return None,
        Some(cause) => cause,
        None if !enforced => return None,
        // A rule has allowed it since, or it is one of the few places that no rule can open, such
        // as another sandbox's port.
        None if to.ip().is_loopback() => (None, because(Reason::HostPort)),
        None => match inspected_name(inputs, to).filter(|_| protocol == Protocol::Udp) {
            Some(name) => (Some(name), because(Reason::UnlistedPort)),
            None => (None, because(Reason::BareAddress)),
        },
    };
    let rejection = inputs.policy.reject(name.as_ref(), refusal, enforced);
    Some(Rejection { address: Some(to.ip()), ..rejection })
}

/// Explains a TCP connection that asked for the wrong server name, or for none.
pub fn server_name(inputs: &Inputs<'_>, to: SocketAddr, name: Option<DomainName>) -> Rejection {
    // An IP address in the place of a name counts as no name. `\091` is the escaped `[` of IPv6.
    let name = name.filter(|name| {
        name.as_str().parse::<IpAddr>().is_err() && !name.as_str().starts_with("\\091")
    });
    let refusal = name.clone().map_or(because(Reason::UnreadableName), |name| {
        let (host, port) = (Host::Name(name), Some(to.port()));
        let destination = Destination { host, port, protocol: Protocol::Tcp };
        let verdict = inputs.policy.enforced.decide(&destination, inputs.now);
        verdict.err().unwrap_or(because(Reason::UnresolvedName))
    });
    let name = name.or_else(|| Some(inputs.names_of(to.ip()).next()?.0.origin().clone()));
    Rejection { address: Some(to.ip()), ..inputs.policy.reject(name.as_ref(), refusal, true) }
}

/// The name behind an allowed flow that gave none: the latest of its address for which a rule opens
/// the port, or else the latest.
pub fn name_of_flow(inputs: &Inputs<'_>, to: SocketAddr, protocol: Protocol) -> Option<DomainName> {
    let chains = inputs.names_of(to.ip()).take(MAX_NAMES).map(|(chain, _)| chain);
    let best = chains.min_by_key(|chain| {
        let ports = inputs.ports_for(inputs.policy.own(), chain, to.ip());
        !ports.is_ok_and(|ports| ports.find(protocol, to.port()).is_some())
    });
    Some(best?.origin().clone())
}

/// A name of this address whose requests to the port are inspected. That closes HTTP/3 there.
fn inspected_name(inputs: &Inputs<'_>, to: SocketAddr) -> Option<DomainName> {
    let mut names = inputs.names_of(to.ip()).map(|(chain, _)| chain.origin().clone());
    names.find(|name| {
        inputs.policy.inspected(name, inputs.now).find(Protocol::Tcp, to.port()).is_some()
    })
}

/// `None` if an address rule allows the flow. If a name allows it, the cause is that name's expiry.
fn find_cause<'a>(
    inputs: &Inputs<'_>,
    policy: &'a Policy,
    to: SocketAddr,
    protocol: Protocol,
) -> Option<Cause<'a>> {
    let address = to.ip();
    let decide =
        |host| policy.decide(&Destination { host, port: Some(to.port()), protocol }, inputs.now);
    let by_address = decide(Host::Address(address)).err();
    let by_address = by_address.filter(|_| !inputs.own_addresses.contains(&address))?;
    let by_name = inputs.names_of(address).take(MAX_NAMES).map(|(chain, _)| {
        let by_rule = decide(Host::Name(chain.origin().clone()));
        let refusal = match (by_rule, inputs.ports_for(policy, &chain, address)) {
            (Err(refusal), _) | (_, Err(refusal)) => refusal,
            (_, Ok(ports)) if ports.find(protocol, to.port()).is_some() => {
                because(Reason::ExpiredAddress)
            }
            (_, Ok(ports)) if ports.is_empty() => by_address,
            _ if is_private_address(address) => because(Reason::PrivateAddress),
            _ => because(Reason::DenyRule),
        };
        (Some(chain.origin().clone()), refusal)
    });
    // Of the names that share the address, prefer one that needs no new rule, then the latest.
    let best = by_name.min_by_key(|(_, refusal)| refusal.reason != Reason::ExpiredAddress);
    // No name opens an address of the host's, so advice to allow one would not help.
    let helps = |(_, refusal): &Cause<'_>| {
        !inputs.host_addresses.contains(address)
            || !matches!(refusal.reason, Reason::UnlistedName | Reason::UnlistedPort)
    };
    Some(match best.filter(|best| !address.is_loopback() && helps(best)) {
        Some((name, _)) if by_address.reason == Reason::DenyRule => (name, by_address),
        Some(best) => best,
        None => (None, by_address),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixture::{Fixture, SERVER};

    fn summary(rejection: Rejection) -> (Reason, String) {
        (rejection.reason, rejection.name.map(|name| name.to_string()).unwrap_or_default())
    }

    #[test]
    fn a_flow_is_explained_by_the_name_that_needs_no_new_rule() {
        let mut fixture = Fixture::new("allow: [a.test, 'b.test:22']");
        let explain = |fixture: &Fixture, port| {
            summary(flow(&fixture.inputs(), (SERVER, port).into(), Protocol::Tcp, true).unwrap())
        };
        assert_eq!(explain(&fixture, 443), (Reason::BareAddress, String::new()));
        fixture.bind("a.test", SERVER, 1);
        fixture.bind("b.test", SERVER, 1);
        assert_eq!(explain(&fixture, 443), (Reason::ExpiredAddress, "a.test".into()));
        assert_eq!(explain(&fixture, 25), (Reason::UnlistedPort, "b.test".into()));
    }

    #[test]
    fn a_server_name_is_unlisted_unresolved_or_unreadable() {
        let mut fixture = Fixture::new("allow: [a.test, b.test]");
        fixture.bind("a.test", SERVER, 2000);
        let explain = |name: &str| {
            summary(server_name(&fixture.inputs(), (SERVER, 443).into(), name.parse().ok()))
        };
        assert_eq!(explain("c.test"), (Reason::UnlistedName, "c.test".into()));
        assert_eq!(explain("b.test"), (Reason::UnresolvedName, "b.test".into()));
        assert_eq!(explain(""), (Reason::UnreadableName, "a.test".into()));
    }
}
