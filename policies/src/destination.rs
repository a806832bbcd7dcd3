//! Where a sandbox wants to go.

use std::{fmt, net::IpAddr, str::FromStr};

use crate::{DomainName, Protocol, RuleError, Target, address, syntax};

/// The machine that a destination is on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    /// Known by name.
    Name(DomainName),
    /// Known by address alone. A loopback address is judged and printed as [`Host::Loopback`],
    /// and a mapped one as IPv4.
    Address(IpAddr),
    /// The host's loopback.
    Loopback,
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) if !address::is_loopback(address.to_canonical()) => {
                address.to_canonical().fmt(f)
            }
            Self::Address(_) | Self::Loopback => f.pad("host"),
        }
    }
}

/// A question for [`Policy::decide`](crate::Policy::decide). It prints in the syntax of a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Destination {
    /// The machine.
    pub host: Host,
    /// The port, or `None` to ask about any port of either protocol.
    pub port: Option<u16>,
    /// The protocol of the port.
    pub protocol: Protocol,
}

impl Destination {
    fn parse(text: &str) -> Result<Self, String> {
        let (target, service) = syntax::parse(text)?;
        let host = match target {
            Target::Wildcard(name) => {
                return Err(format!("a destination is one host; write {name} or a name below it"));
            }
            Target::Network(network) if network.prefix_len() < network.max_prefix_len() => {
                return Err(format!("a destination is one address; write {}", network.addr()));
            }
            Target::Name(name) if !target.is_loopback() => Host::Name(name),
            Target::Network(network) if !target.is_loopback() => Host::Address(network.addr()),
            _ => Host::Loopback,
        };
        let (protocol, port) = match service {
            None => (Protocol::Tcp, None),
            Some((protocol, ports)) if ports.first() == ports.last() => {
                (protocol, Some(ports.first()))
            }
            Some((_, ports)) => {
                return Err(format!("a destination has one port; write :{}", ports.first()));
            }
        };
        Ok(Self { host, port, protocol })
    }
}

impl FromStr for Destination {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        Self::parse(text).map_err(|problem| RuleError::new(text, problem))
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let host = self.host.to_string();
        let suffix = self.protocol.suffix();
        f.pad(&match self.port {
            None => host,
            Some(port) if host.contains(':') => format!("[{host}]:{port}{suffix}"),
            Some(port) => format!("{host}:{port}{suffix}"),
        })
    }
}
