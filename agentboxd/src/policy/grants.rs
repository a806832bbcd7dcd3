//! The grants that a policy and a sandbox's known names come to. A grant opens ports on a target.

use std::{
    collections::{HashMap, HashSet},
    net::IpAddr,
};

use agentbox_policies::{DomainName, Moment, Ports, is_private_address};
use ipnet::IpNet;

use super::{bindings::CnameChain, inputs::Inputs};

/// What a grant opens ports on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    /// A network in an address rule.
    Listed(IpNet),
    /// An address that an allowed name leads to.
    Learned(IpAddr),
    /// The host's loopback.
    Host,
    /// A server name at a learned address.
    Name(IpAddr, DomainName),
    /// A learned address, whatever the server name.
    Unchecked(IpAddr),
    /// An address of an inspected name. Connections to it go to the broker.
    Inspected(IpAddr),
    /// Every port on which some name is inspected. This opens nothing.
    InspectedPorts,
    /// Callers from a network. The ports are the sandbox's own.
    Inbound(IpNet),
}

impl Target {
    /// The address, for the targets that the check of server names reads.
    pub fn checked_address(&self) -> Option<IpAddr> {
        match self {
            Self::Name(address, _) | Self::Unchecked(address) | Self::Inspected(address) => {
                Some(*address)
            }
            _ => None,
        }
    }
}

/// The grants that come from names. Those of address rules come straight from the policy.
#[derive(Default)]
pub struct Grants {
    /// The open ports of each address. An address with none is to be closed.
    pub addresses: HashMap<IpAddr, Ports>,
    /// The server names that connections to those addresses may ask for.
    pub server_names: HashMap<Target, Ports>,
}

impl Grants {
    pub fn extend(&mut self, more: Self) {
        more.addresses.into_iter().for_each(|(key, ports)| merge(&mut self.addresses, key, ports));
        more.server_names.into_iter().for_each(|(key, it)| merge(&mut self.server_names, key, it));
    }

    /// Adds the `ports` that `chain` opens on `address`.
    pub(super) fn add(
        &mut self,
        inputs: &Inputs<'_>,
        chain: &CnameChain,
        address: IpAddr,
        ports: Ports,
        expires: Moment,
    ) {
        let inspected = ports.within(&inputs.policy.inspected(chain.origin(), inputs.now));
        let ports = ports.without(&inspected);
        if !inspected.is_empty() {
            merge(&mut self.server_names, Target::Inspected(address), inspected.expiring(expires));
        }
        let unchecked =
            inputs.policy.enforced.unchecked(chain.origin(), address, &ports, inputs.now);
        merge(&mut self.addresses, address, ports.clone().expiring(expires));
        if !unchecked.is_empty() {
            merge(&mut self.server_names, Target::Unchecked(address), unchecked.expiring(expires));
        }
        // A server name has no expiry. Its address has one, so a renewal writes only the address.
        if !ports.is_empty() {
            let short = inputs.search.iter().filter_map(|it| chain.origin().strip_suffix(it));
            // A pod's author chooses the search list, and a public address may serve other sites.
            let short = short.filter(|it| !it.looks_complete() || is_private_address(address));
            for name in short.chain([chain.origin().clone()]) {
                merge(&mut self.server_names, Target::Name(address, name), ports.clone());
            }
        }
    }
}

fn merge<K: Eq + std::hash::Hash>(grants: &mut HashMap<K, Ports>, key: K, ports: Ports) {
    grants.entry(key).and_modify(|open| *open = open.union(&ports)).or_insert(ports);
}

/// The grants of every address that the sandbox knows.
pub fn all(inputs: &Inputs<'_>) -> Grants {
    let named = inputs.bindings.addresses().chain(inputs.hosts.0.keys());
    of_addresses(inputs, &named.chain(inputs.own_addresses).copied().collect())
}

/// The grants of these addresses. Each of them is in the result, if only with no ports.
pub fn of_addresses(inputs: &Inputs<'_>, addresses: &HashSet<IpAddr>) -> Grants {
    let mut grants = Grants::default();
    for &address in addresses {
        grants.addresses.insert(address, Ports::default());
        for (chain, expires) in inputs.names_of(address) {
            if let Ok(ports) = inputs.ports_for(&inputs.policy.enforced, &chain, address) {
                grants.add(inputs, &chain, address, ports, expires);
            }
        }
        if inputs.own_addresses.contains(&address) {
            grants.addresses.insert(address, Ports::everything());
            grants.server_names.insert(Target::Unchecked(address), Ports::everything());
        }
    }
    grants
}

#[cfg(test)]
mod tests {
    use agentbox_policies::Protocol;

    use super::*;
    use crate::policy::{
        fixture::{Fixture, SERVER, compile, ip},
        fleet::Fleet,
    };

    /// When a TCP port of an address expires, if it has a grant.
    fn expiry(fixture: &Fixture, address: IpAddr, port: u16) -> Option<Moment> {
        let grants = all(&fixture.inputs());
        grants.addresses.get(&address)?.find(Protocol::Tcp, port).map(|span| span.expires)
    }

    #[test]
    fn each_name_on_an_address_opens_its_own_ports_for_its_own_time() {
        let mut fixture = Fixture::new("allow: [a.test, 'b.test:22']");
        fixture.bind("a.test", SERVER, 2000);
        fixture.bind("b.test", SERVER, 3000);
        let expiries = [443, 22, 25].map(|port| expiry(&fixture, SERVER, port));
        assert_eq!(expiries, [Some(Moment(2000)), Some(Moment(3000)), None]);

        let names = all(&fixture.inputs()).server_names;
        let a = &names[&Target::Name(SERVER, "a.test".parse().unwrap())];
        assert_eq!(a.find(Protocol::Tcp, 443).unwrap().expires, Moment::NEVER);
        assert!(a.find(Protocol::Tcp, 22).is_none());
    }

    #[test]
    fn an_inspected_port_leads_to_the_broker_and_is_open_in_neither_wall() {
        let mut fixture = Fixture::new("allow: [{host: a.test, methods: GET}, 'a.test:22']");
        fixture.bind("a.test", SERVER, 2000);
        assert_eq!([22, 443].map(|port| expiry(&fixture, SERVER, port).is_some()), [true, false]);
        let names = all(&fixture.inputs()).server_names;
        let has_https = |target| names[&target].find(Protocol::Tcp, 443).is_some();
        assert!(has_https(Target::Inspected(SERVER)));
        assert!(!has_https(Target::Name(SERVER, "a.test".parse().unwrap())));
    }

    #[test]
    fn a_new_policy_closes_an_address_and_the_old_one_opens_it_without_a_lookup() {
        let mut fixture = Fixture::new("allow: [b.test]");
        fixture.bind("a.test", SERVER, 2000);
        let closed = all(&fixture.inputs());
        assert!(closed.addresses[&SERVER].is_empty() && closed.server_names.is_empty());

        fixture.policy = compile("allow: [a.test]", &Fleet::default());
        assert_eq!(expiry(&fixture, SERVER, 443), Some(Moment(2000)));
    }

    #[test]
    fn deny_rules_are_subtracted_whether_the_sandboxs_or_the_administrators() {
        let mut fixture = Fixture::new("allow: [a.test], deny: ['198.51.100.0/24:80']");
        fixture.bind("a.test", SERVER, 2000);
        assert_eq!([80, 443].map(|port| expiry(&fixture, SERVER, port).is_some()), [false, true]);

        let fleet = Fleet::new(Default::default(), vec!["a.test".parse().unwrap()], None);
        fixture.policy = compile("allow: [a.test]", &fleet);
        assert_eq!(expiry(&fixture, SERVER, 443), None);
    }

    #[test]
    fn the_hosts_file_and_a_containers_own_address_never_expire() {
        let (mut fixture, own) = (Fixture::new("allow: [a.test]"), ip([172, 17, 0, 2]));
        fixture.hosts.0.insert(SERVER, vec!["a.test".parse().unwrap()]);
        fixture.own_addresses.push(own);
        assert_eq!(expiry(&fixture, SERVER, 443), Some(Moment::NEVER));
        assert_eq!(expiry(&fixture, own, 12345), Some(Moment::NEVER));
    }

    #[test]
    fn an_evicted_address_is_expired_while_it_is_in_use_and_then_closed() {
        let mut fixture = Fixture::new("allow: [a.test]");
        (1..=5).for_each(|n| fixture.bind("a.test", ip([198, 51, 100, n]), 2000));
        assert_eq!(fixture.bindings.take_evicted(|_| true), [SERVER]);
        assert_eq!(expiry(&fixture, SERVER, 443), Some(Moment(0)));

        let changed = fixture.bindings.take_evicted(|_| false).into_iter().collect();
        assert!(of_addresses(&fixture.inputs(), &changed).addresses[&SERVER].is_empty());
    }

    #[test]
    fn a_listed_name_may_be_given_without_its_search_domain() {
        let is_named = |listed: &str, search: &str, address, name: &str| {
            let mut fixture = Fixture::new(&format!("allow: [{listed}]"));
            fixture.search = vec![search.parse().unwrap()];
            fixture.bind(listed, address, 2000);
            let target = Target::Name(address, name.parse().unwrap());
            all(&fixture.inputs()).server_names.contains_key(&target)
        };
        let (service, cluster_ip) = ("web.dev.svc.cluster.local", [10, 96, 0, 7].into());
        assert!(is_named(service, "dev.svc.cluster.local", cluster_ip, "web"));
        assert!(is_named(service, "svc.cluster.local", cluster_ip, "web.dev"));
        assert!(!is_named("other.org.example.com", "example.com", SERVER, "other.org"));
    }
}
