//! Rules for the TCP connections that come in: `3000`, or `{port: 5432, from: 10.0.0.0/8}`.

use std::fmt;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

use crate::{Node, PortRange, Protocol, Rule, Target, syntax, wording::quote};

const KEYS: &[&str] = &["port", "from"];
const PORT: &str = "a TCP port or a range, such as 3000 or 8000-8100";
const SOURCE: &str = "an address or a range, such as 10.0.0.0/8";

/// Lets others connect to a sandbox's listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inbound {
    /// The ports that the sandbox listens on.
    pub ports: PortRange,
    /// Who may connect. `None` is anyone.
    pub from: Option<IpNet>,
}

impl Inbound {
    /// Reads one item of `inbound:`. Its faults are noted in the document.
    pub(crate) fn from_node(item: Node<'_>) -> Option<Self> {
        if !item.is_mapping() {
            return Some(Self { ports: item.parse(PORT, parse_ports)?, from: None });
        }
        let keys = item.section(KEYS);
        let (port, source) = (keys.get("port"), keys.get("from"));
        if port.is_null() {
            item.add_problem("an inbound rule needs a port; add \"port: 3000\"");
        }
        // A source that was forgotten must not open the port to all.
        let is_blank = source.text(SOURCE).is_none_or(|text| text.trim().is_empty());
        if is_blank && item.entries("").iter().any(|(name, ..)| *name == "from") {
            item.add_problem(format_args!("\"from\" needs {SOURCE}; remove it to let anyone in"));
        }
        let from = source.parse(SOURCE, parse_source);
        Some(Self { ports: port.parse(PORT, parse_ports)?, from })
    }

    /// The same as address rules, in which the address is the caller's and the port the listener's.
    pub(crate) fn as_rules(&self) -> impl Iterator<Item = Rule> {
        let anyone = || vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
        let sources = self.from.map_or_else(anyone, |network| vec![network]);
        sources.into_iter().map(|source| Rule::on_tcp(Target::Network(source), self.ports))
    }
}

impl fmt::Display for Inbound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.from {
            Some(source) => write!(f, "{} from {}", self.ports, Target::Network(source)),
            None => write!(f, "{} from anywhere", self.ports),
        }
    }
}

fn parse_ports(text: &str) -> Result<PortRange, String> {
    match syntax::parse_service(text.trim()) {
        Ok((Protocol::Tcp, ports)) => Ok(ports),
        Ok((Protocol::Udp, _)) => Err("inbound rules are for TCP only".into()),
        Err(_) if text.contains(':') => Err(format!(
            "{} is not a port; write the one inside the sandbox, or {{port: 3000, from: 10.0.0.0/8}}",
            quote(text)
        )),
        Err(_) => Err(format!("{} is not a port; write {PORT}", quote(text))),
    }
}

fn parse_source(text: &str) -> Result<IpNet, String> {
    match syntax::parse(text)? {
        (target, _) if target.is_loopback() => {
            Err("loopback needs no rule. What a container's engine publishes there comes from the \
                 gateway of its network"
                .into())
        }
        (Target::Network(network), None) => Ok(network),
        _ => Err(format!("{} is not a source; write {SOURCE}, without a port", quote(text))),
    }
}
