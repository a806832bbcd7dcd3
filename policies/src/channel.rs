//! What an allow rule lets out beyond the site that it seems to name.

use ipnet::IpNet;

use crate::{
    PortRange, Protocol, Rule, Target,
    address::{self, Scope},
};

const HTTPS: u16 = 443;
const DNS_OVER_TLS: u16 = 853;

const NAMES: &str = "lets data out in the names that are looked up, to whoever runs that domain's DNS; list the exact names if you can";
const STRANGERS: &str =
    "opens a large part of the internet, with no check of the server name; list names instead";
const EVERY_PORT: &str = "opens every port, and so any proxy or tunnel that listens there; list the ports that are needed";
const HOST: &str = "opens every service on this machine, any of which may lead further; list the ports that are needed";
const QUIC: &str = "opens QUIC, whose server name is not checked, and so every site at the same address; without it clients use TCP";
const RESOLVER: &str = "opens DNS over TLS or QUIC, through which any name can be looked up; the sandbox's own lookups need no rule";
const UNCHECKED: &str =
    "opens every site at the same address; keep it only for a client that sends no server name";
const STORAGE: &str = "is storage that anyone can rent, and so takes uploads to a stranger's account; limit it to the methods and paths that are needed";
/// Those that package managers and agents are often given.
const STORAGE_HOSTS: [&str; 2] = ["storage.googleapis.com", "www.googleapis.com"];

impl Rule {
    /// The ways out that allowing this opens, each as the rest of a sentence that begins with the
    /// rule. Many sound policies have some, so these are for review and not for every run.
    pub fn channels(&self) -> impl Iterator<Item = &'static str> + use<> {
        let is_name = matches!(self.target(), Target::Name(_) | Target::Wildcard(_));
        let is_vast = matches!(self.target(), Target::Network(network) if is_vast(network));
        let ports = self.ports().filter(|_| *self.target() != Target::Host);
        let is_every = ports.is_some_and(is_all);
        let opens = |port| !is_every && ports.is_some_and(|(_, ports)| ports.contains(port));
        let is_udp = matches!(ports, Some((Protocol::Udp, _)));
        let is_storage =
            matches!(self.target(), Target::Name(name) if STORAGE_HOSTS.contains(&name.as_str()));
        let channels = [
            (matches!(self.target(), Target::Wildcard(_)), NAMES),
            (is_vast, STRANGERS),
            (is_every, EVERY_PORT),
            (*self.target() == Target::Host && self.ports().is_some_and(is_all), HOST),
            (is_name && is_udp && (is_every || opens(HTTPS)), QUIC),
            (opens(DNS_OVER_TLS), RESOLVER),
            (self.is_unchecked(), UNCHECKED),
            (is_storage && self.requests().is_none(), STORAGE),
        ];
        channels.into_iter().filter_map(|(is_open, channel)| is_open.then_some(channel))
    }
}

fn is_all((_, ports): (Protocol, PortRange)) -> bool {
    ports == PortRange::ALL
}

/// Whether a range is larger than one organisation is likely to own, and is not wholly private.
fn is_vast(network: &IpNet) -> bool {
    let longest = if network.addr().is_ipv4() { 8 } else { 16 };
    let has_public_end =
        [network.network(), network.broadcast()].map(address::scope).contains(&Scope::Public);
    network.prefix_len() <= 2 || (network.prefix_len() <= longest && has_public_end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_has_the_channels_that_it_opens_and_no_others() {
        let cases: [(&str, &[&str]); 21] = [
            ("a.test", &[]),
            ("a.test:22", &[]),
            ("a.test:123/udp", &[]),
            ("10.0.0.0/8", &[]),
            ("fd00::/8", &[]),
            ("203.0.113.0/24", &[]),
            ("203.0.113.7:443/udp", &[]),
            ("host:853", &[]),
            ("*.a.test", &[NAMES]),
            ("0.0.0.0/0", &[STRANGERS]),
            ("[2000::/3]:443", &[STRANGERS]),
            ("::/0", &[STRANGERS]),
            ("*.a.test:*", &[NAMES, EVERY_PORT]),
            ("host:*", &[HOST]),
            ("a.test:443/udp", &[QUIC]),
            ("a.test:*/udp", &[EVERY_PORT, QUIC]),
            ("a.test:800-900", &[RESOLVER]),
            ("203.0.113.7:853", &[RESOLVER]),
            ("a.test:443/unchecked", &[UNCHECKED]),
            ("storage.googleapis.com", &[STORAGE]),
            ("{host: storage.googleapis.com, methods: [GET], paths: [/ours]}", &[]),
        ];
        for (text, channels) in cases {
            assert_eq!(
                Vec::from_iter(text.parse::<Rule>().unwrap().channels()),
                channels,
                "{text}"
            );
        }
    }
}
