//! Every view of a policy gives the verdict that reading its rules one by one gives.

use std::net::IpAddr;

use agentbox_policies::{
    Destination, DomainName, Host, Mode, Moment, Policy, PortRange, Ports, Protocol, Rule, Span,
    Target,
};
use proptest::{collection::vec, prelude::*, sample::select};

const NOW: Moment = Moment(1);
const PORTS: [u16; 9] = [0, 1, 2, 79, 80, 81, 443, 444, 65535];
const NAMES: &[&str] = &["a.test", "x.a.test", "y.x.a.test", "xa.test", "b.test"];
const TARGETS: &[&str] = &[
    "a.test",
    "*.a.test",
    "x.a.test",
    "*.x.a.test",
    "*.test",
    "host",
    "0.0.0.0/0",
    "0.0.0.0/1",
    "192.0.2.0/24",
    "192.0.2.0/25",
    "192.0.2.128/25",
    "192.0.2.0",
    "192.0.2.7",
    "192.0.2.255",
    "255.255.255.255",
    "[::/0]",
    "[::/64]",
    "[::/126]",
    "[2001:db8::/32]",
    "[2001:db8::1]",
    "[ffff::/16]",
];
const SERVICES: &[&str] =
    &["", ":*", ":*/udp", ":1", ":80", ":443", ":2-80", ":81-65535", ":80/udp"];
const ADDRESSES: &[&str] = &[
    "0.0.0.0",
    "0.0.0.1",
    "126.255.255.255",
    "127.0.0.1",
    "128.0.0.0",
    "192.0.1.255",
    "192.0.2.0",
    "192.0.2.1",
    "192.0.2.7",
    "192.0.2.8",
    "192.0.2.128",
    "192.0.2.255",
    "192.0.3.0",
    "255.255.255.254",
    "255.255.255.255",
    "::",
    "::1",
    "::2",
    "::4",
    "::ffff:192.0.2.7",
    "::ffff:127.0.0.1",
    "::1:0:0:0",
    "2001:db8::",
    "2001:db8::1",
    "2001:db8::2",
    "2001:db9::",
    "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
];

#[derive(Debug)]
struct Rules {
    allow: Vec<(Rule, Moment)>,
    deny: Vec<Rule>,
}

impl Rules {
    fn policy(&self) -> Policy {
        Policy::new(self.allow.clone(), self.deny.clone(), Mode::Enforce)
    }

    fn denies(&self, host: &Host, protocol: Protocol, port: u16) -> bool {
        self.deny.iter().any(|rule| covers(rule, host, protocol, port, false))
    }

    /// Until when a port is open.
    fn deadline(&self, host: &Host, protocol: Protocol, port: u16) -> Option<Moment> {
        let fitting =
            self.allow.iter().filter(|(rule, _)| covers(rule, host, protocol, port, true));
        let deadline = fitting.map(|(_, deadline)| *deadline).max();
        deadline.filter(|deadline| NOW < *deadline && !self.denies(host, protocol, port))
    }
}

fn covers(rule: &Rule, host: &Host, protocol: Protocol, port: u16, allowing: bool) -> bool {
    let on_host = match (rule.target(), host) {
        (Target::Name(listed), Host::Name(name)) => name == listed,
        (Target::Wildcard(parent), Host::Name(name)) => name.is_within(parent),
        (Target::Network(network), Host::Address(address)) => {
            !is_loopback(*address) && network.contains(&address.to_canonical())
        }
        (Target::Host, Host::Address(address)) => is_loopback(*address),
        (Target::Host, Host::Loopback) => true,
        _ => false,
    };
    on_host
        && match rule.ports() {
            Some((listed, ports)) => listed == protocol && ports.contains(port),
            None if allowing && matches!(host, Host::Name(_)) => {
                protocol == Protocol::Tcp && [80, 443].contains(&port)
            }
            None => port != 0,
        }
}

fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback() || address.is_unspecified()
}

fn services() -> impl Iterator<Item = (Protocol, u16)> {
    [Protocol::Tcp, Protocol::Udp]
        .into_iter()
        .flat_map(|protocol| PORTS.map(|port| (protocol, port)))
}

fn addresses() -> impl Iterator<Item = IpAddr> {
    ADDRESSES.iter().map(|address| address.parse().unwrap())
}

fn deadline_in(ports: Option<&Ports>, protocol: Protocol, port: u16) -> Option<Moment> {
    let span = ports?.find(protocol, port)?;
    assert_eq!(span.expires, span.deadline);
    Some(span.deadline)
}

fn rules() -> impl Strategy<Value = Rules> {
    let rule = || {
        (select(TARGETS), select(SERVICES))
            .prop_filter_map("host needs a port", |(target, service)| {
                format!("{target}{service}").parse().ok()
            })
    };
    (vec((rule(), (1..5u32).prop_map(Moment)), 0..14), vec(rule(), 0..5))
        .prop_map(|(allow, deny)| Rules { allow, deny })
}

fn spans() -> impl Strategy<Value = Vec<Span>> {
    let span = (
        select(&[Protocol::Tcp, Protocol::Udp]),
        select(&PORTS[1..]),
        select(&PORTS[1..]),
        1..4u32,
        1..4u32,
    );
    vec(
        span.prop_map(|(protocol, a, b, expires, deadline)| Span {
            protocol,
            ports: PortRange::new(a.min(b), a.max(b)).unwrap(),
            expires: Moment(expires),
            deadline: Moment(deadline),
        }),
        0..6,
    )
}

proptest! {
    #[test]
    fn deny_beats_allow_in_any_order(mut rules in rules()) {
        let forwards = rules.policy();
        rules.allow.reverse();
        rules.deny.reverse();
        let names = NAMES.iter().map(|name| Host::Name(name.parse().unwrap()));
        let hosts = Vec::from_iter(names.chain(addresses().map(Host::Address)).chain([Host::Loopback]));
        for policy in [forwards, rules.policy()] {
            for host in &hosts {
                let allows = |protocol, port| policy.decide(&Destination { host: host.clone(), port, protocol }, NOW).is_ok();
                let mut any = false;
                for (protocol, port) in services() {
                    let open = rules.deadline(host, protocol, port).is_some();
                    prop_assert_eq!(allows(protocol, Some(port)), open, "{}:{}/{}", host, port, protocol);
                    any |= open;
                }
                prop_assert_eq!(allows(Protocol::Tcp, None), any, "{}", host);
            }
        }
    }

    #[test]
    fn tables_agree_with_the_rules(rules in rules()) {
        let policy = rules.policy();
        let (networks, ranges, host) = (policy.networks(NOW), policy.ranges(NOW), policy.host_ports(NOW));
        prop_assert!(ranges.windows(2).all(|pair| pair[0].0.end() < pair[1].0.start()));
        for (range, ports) in &ranges {
            prop_assert!(!range.is_empty() && !ports.is_empty());
            prop_assert_eq!(range.start().is_ipv4(), range.end().is_ipv4());
            prop_assert!(!range.contains(&"::ffff:192.0.2.7".parse::<IpAddr>().unwrap()));
        }
        for address in addresses().map(|address| address.to_canonical()) {
            let covering = networks.iter().filter(|(network, _)| network.contains(&address));
            let by_prefix = covering.max_by_key(|(network, _)| network.prefix_len()).map(|entry| &entry.1);
            let by_range = ranges.iter().find(|(range, _)| range.contains(&address)).map(|entry| &entry.1);
            for (protocol, port) in services() {
                let expected = rules.deadline(&Host::Address(address), protocol, port);
                let (outside, inside) = if is_loopback(address) { (None, Some(&host)) } else { (expected, by_prefix) };
                prop_assert_eq!(deadline_in(inside, protocol, port), expected, "{}", address);
                prop_assert_eq!(deadline_in(by_prefix, protocol, port), outside, "{}", address);
                prop_assert_eq!(deadline_in(by_range, protocol, port), outside, "{}", address);
            }
        }
    }

    #[test]
    fn an_answer_opens_what_the_name_has_and_nothing_denies(
        rules in rules(),
        chain in vec(select(NAMES).prop_map(|name| name.parse::<DomainName>().unwrap()), 1..4),
        address in select(&["192.0.2.7", "::ffff:192.0.2.128", "2001:db8::1"]),
    ) {
        let address = address.parse().unwrap();
        let admitted = rules.policy().admit(&chain, address, false, NOW).ok();
        prop_assert_ne!(&admitted, &Some(Ports::default()));
        let hosts = Vec::from_iter(chain.into_iter().map(Host::Name).chain([Host::Address(address)]));
        for (protocol, port) in services() {
            let denied = hosts.iter().any(|host| rules.denies(host, protocol, port));
            let expected = rules.deadline(&hosts[0], protocol, port).filter(|_| !denied);
            prop_assert_eq!(deadline_in(admitted.as_ref(), protocol, port), expected);
        }
    }

    #[test]
    fn a_union_keeps_the_later_times_in_one_form(left in spans(), right in spans()) {
        let all = [right.clone(), left.clone()].concat();
        let union = Ports::from(left).union(&Ports::from(right));
        prop_assert_eq!(&union, &Ports::from(all.clone()));
        for (protocol, port) in services() {
            let covering = || all.iter().filter(|span| span.protocol == protocol && span.ports.contains(port));
            let latest = covering().map(|span| span.expires).max().zip(covering().map(|span| span.deadline).max());
            prop_assert_eq!(union.find(protocol, port).map(|span| (span.expires, span.deadline)), latest);
        }
        let capped = all.iter().map(|span| Span { expires: span.expires.min(Moment(2)), ..*span });
        prop_assert_eq!(union.expiring(Moment(2)), Ports::from_iter(capped));
    }
}
