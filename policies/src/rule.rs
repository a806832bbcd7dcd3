//! One entry of an allow or deny list.

use std::{fmt, str::FromStr, sync::Arc};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use serde::{Deserialize, Serialize};

use crate::{
    DomainName, PortRange, Protocol, RuleError, Target,
    http::RequestFilter,
    mapping,
    suffix::{self, Registrants},
    syntax::{self, Service},
};

const WEB_PORTS: &[Service] =
    &[(Protocol::Tcp, PortRange::single(80)), (Protocol::Tcp, PortRange::single(443))];
const EVERY_PORT: &[Service] = &[(Protocol::Tcp, PortRange::ALL), (Protocol::Udp, PortRange::ALL)];

/// After the port of a name rule, in place of `/tcp`.
const UNCHECKED: &str = "/unchecked";

/// A target, with or without ports, and perhaps only for some requests. It prints in one canonical form, which parses back to it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    target: Target,
    service: Option<Service>,
    unchecked: bool,
    requests: Option<Arc<RequestFilter>>,
}

impl Rule {
    /// What the rule is about.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The ports that the rule spells out, if it does.
    pub fn ports(&self) -> Option<(Protocol, PortRange)> {
        self.service
    }

    /// Whether the rule opts out of the check of the server name on its ports.
    pub fn is_unchecked(&self) -> bool {
        self.unchecked
    }

    /// The requests that it is limited to, if it is a request rule.
    pub fn requests(&self) -> Option<&RequestFilter> {
        self.requests.as_deref()
    }

    /// The same target and ports, for any traffic.
    #[must_use]
    pub fn plain(&self) -> Self {
        Self { requests: None, ..self.clone() }
    }

    /// Why the requests that this plain rule allows cannot be inspected, if they cannot.
    pub fn check_inspectable(&self) -> Result<(), String> {
        let is_name = matches!(self.target, Target::Name(_) | Target::Wildcard(_));
        let is_one_port =
            |(protocol, ports): Service| protocol == Protocol::Tcp && ports.first() == ports.last();
        if is_name && !self.unchecked && self.service.is_none_or(is_one_port) {
            return Ok(());
        }
        Err(format!(
            "the requests to {self} cannot be inspected; that takes a name, with one TCP port at most"
        ))
    }

    /// The same target and ports, for these requests.
    pub(crate) fn limited_to(&self, filter: RequestFilter) -> Result<Self, String> {
        if filter == RequestFilter::default() {
            return Ok(self.plain());
        }
        self.check_inspectable()?;
        Ok(Self { requests: Some(Arc::new(filter)), ..self.clone() })
    }

    /// Whether, as an allow rule, it is about this TCP port.
    pub fn has_tcp_port(&self, port: u16) -> bool {
        self.opens()
            .iter()
            .any(|(protocol, ports)| *protocol == Protocol::Tcp && ports.contains(port))
    }

    /// Why allowing this opens more than it seems to. It does not apply to a deny rule.
    pub fn warning(&self) -> Option<String> {
        match &self.target {
            Target::Wildcard(name)
                if suffix::registrants(name.as_str()) == Registrants::Customers =>
            {
                Some(format!(
                    "{self} also allows strangers' servers, since anyone can get a name under {name}; list the exact names if you can"
                ))
            }
            _ => None,
        }
    }

    /// Rules that together allow everything, some of which a policy file cannot express.
    pub(crate) fn everything() -> impl Iterator<Item = Self> {
        let ranges = [Ipv4Net::default().into(), Ipv6Net::default().into()].map(Target::Network);
        let targets =
            ranges.into_iter().chain([Target::Wildcard(DomainName::from_labels([])), Target::Host]);
        targets.flat_map(Self::on_every_port)
    }

    /// The rules that open all of a target's TCP and UDP ports.
    pub(crate) fn on_every_port(target: Target) -> impl Iterator<Item = Self> {
        EVERY_PORT.iter().map(move |&service| Self {
            target: target.clone(),
            service: Some(service),
            unchecked: false,
            requests: None,
        })
    }

    pub(crate) fn on_tcp(target: Target, ports: PortRange) -> Self {
        Self { target, service: Some((Protocol::Tcp, ports)), unchecked: false, requests: None }
    }

    /// The ports that the rule opens in an allow list.
    pub(crate) fn opens(&self) -> &[Service] {
        match (&self.service, &self.target) {
            (Some(_), _) => self.service.as_slice(),
            (None, Target::Network(_)) => EVERY_PORT,
            (None, _) => WEB_PORTS,
        }
    }

    /// The ports that the rule closes in a deny list.
    pub(crate) fn closes(&self) -> &[Service] {
        if self.service.is_some() || self.requests.is_some() { self.opens() } else { EVERY_PORT }
    }

    /// Reads a rule that is no mapping.
    pub(crate) fn parse_plain(text: &str) -> Result<Self, String> {
        let checked = text.trim().strip_suffix(UNCHECKED);
        let (target, service) = syntax::parse(checked.unwrap_or(text))?;
        let is_name = matches!(target, Target::Name(_) | Target::Wildcard(_));
        if checked.is_some() && !(is_name && matches!(service, Some((Protocol::Tcp, _)))) {
            return Err(format!(
                "only a name's TCP ports are checked; write example.com:443{UNCHECKED}"
            ));
        }
        if target.is_loopback() && (target != Target::Host || service.is_none()) {
            return Err(format!(
                "a sandbox's own loopback needs no rule; for a port on the host's, {}",
                syntax::advise_loopback(service)
            ));
        }
        if let Target::Wildcard(name) = &target
            && suffix::registrants(name.as_str()) == Registrants::Public
        {
            return Err(format!(
                "{name} is a public suffix, shared by unrelated owners; write *.example.{name}"
            ));
        }
        Ok(Self { target, service, unchecked: checked.is_some(), requests: None })
    }
}

impl FromStr for Rule {
    type Err = RuleError;

    fn from_str(text: &str) -> Result<Self, RuleError> {
        let rule = match text.trim_start().starts_with('{') {
            true => mapping::parse(text)
                .and_then(|(host, filter)| Self::parse_plain(&host)?.limited_to(filter)),
            false => Self::parse_plain(text),
        };
        rule.map_err(|problem| RuleError::new(text, problem))
    }
}

impl TryFrom<String> for Rule {
    type Error = RuleError;

    fn try_from(text: String) -> Result<Self, RuleError> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> Self {
        rule.to_string()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(filter) = self.requests() {
            return f.pad(&mapping::write(&self.plain().to_string(), filter));
        }
        let target = &self.target;
        f.pad(&match (self.service, target) {
            (None, _) => target.to_string(),
            (Some((protocol, ports)), Target::Network(IpNet::V6(_))) => {
                format!("[{target}]:{ports}{}", protocol.suffix())
            }
            (Some((_, ports)), _) if self.unchecked => format!("{target}:{ports}{UNCHECKED}"),
            (Some((protocol, ports)), _) => format!("{target}:{ports}{}", protocol.suffix()),
        })
    }
}
