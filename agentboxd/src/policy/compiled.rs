//! A sandbox's rules, compiled within the administrator's bounds.

use std::net::IpAddr;

use agentbox_api::Backend;
use agentbox_policies::{
    Destination, DomainName, Host, Mode, Moment, Policy, Ports, Protocol, Reason, Refusal,
    RequestPolicy, Rule, Rules, Span,
};

use super::fleet::Fleet;

/// Each `host:` port takes a listener in the container.
const MAX_RELAYED_PORTS: usize = 128;

pub struct CompiledPolicy {
    /// What the walls hold. In audit mode that is the administrator's bounds and the deny rules.
    pub enforced: Policy,
    /// In audit mode, the sandbox's own rules. Traffic that they would deny passes, and is logged.
    pub audited: Option<Policy>,
    /// The hosts and ports that may have to be inspected. With none, the sandbox needs no CA.
    pub inspected_hosts: Vec<Rule>,
    /// Who may connect in, in either mode.
    pub inbound: Policy,
    /// When the next timed change ends.
    pub next_change: Option<Moment>,
    /// The administrator's deny rules.
    forbidden: Vec<Rule>,
}

/// Why something is denied, in the terms of the deny log.
#[derive(Clone, Debug, PartialEq)]
pub struct Rejection {
    pub reason: Reason,
    pub name: Option<DomainName>,
    pub address: Option<IpAddr>,
    /// The deny rule that matched.
    pub rule: Option<Box<Rule>>,
    /// False in audit mode, where it is only logged.
    pub enforced: bool,
}

impl CompiledPolicy {
    pub fn new(
        rules: &Rules,
        backend: Backend,
        fleet: &Fleet,
        now: Moment,
    ) -> Result<Self, String> {
        rules.check()?;
        let forbidden = fleet.forbidden();
        let own = match fleet.compiled_ceiling() {
            Some(ceiling) => rules.compile(&forbidden).under(ceiling),
            None => rules.compile(&forbidden),
        };
        if backend == Backend::Container {
            check_relayable(&own.host_ports(now))?;
        }
        let ceiling = fleet.ceiling.iter().flat_map(|ceiling| &ceiling.allow);
        let inspected_hosts = rules.inspected(forbidden.iter().chain(ceiling));
        let next_change = rules.timed().iter().map(|change| change.until).min();
        let (enforced, audited) = match own.mode() {
            Mode::Enforce => (own, None),
            Mode::Audit => (rules.bind(fleet.compile_bounds(Mode::Audit)), Some(own)),
        };
        let inbound = compile_inbound(rules, fleet, &forbidden);
        Ok(Self { enforced, audited, inspected_hosts, inbound, next_change, forbidden })
    }

    /// The TCP ports of a name on which requests are inspected.
    pub fn inspected(&self, name: &DomainName, now: Moment) -> Ports {
        if self.inspected_hosts.is_empty() {
            return Ports::default();
        }
        self.own().inspected(name, now)
    }

    /// The rules for the requests to one port of a name.
    pub fn for_requests(&self, name: &DomainName, port: u16, now: Moment) -> RequestPolicy {
        self.own().for_requests(name, port, &self.forbidden, now)
    }

    /// Whether `caller` may connect to a port of the sandbox's.
    pub fn admit_caller(&self, caller: IpAddr, port: u16, now: Moment) -> Result<(), Rejection> {
        let call =
            Destination { host: Host::Address(caller), port: Some(port), protocol: Protocol::Tcp };
        let Err(Refusal { reason, rule }) = self.inbound.decide(&call, now) else { return Ok(()) };
        let rule = rule.filter(|_| reason == Reason::DenyRule);
        let reason = match reason {
            _ if rule.is_some_and(|rule| self.forbidden.contains(rule)) => Reason::Ceiling,
            Reason::Ceiling | Reason::DenyRule => reason,
            _ => Reason::UnlistedInbound,
        };
        let rule = rule.cloned().map(Box::new);
        Err(Rejection { reason, name: None, address: Some(caller), rule, enforced: true })
    }

    /// What the sandbox's rules allow, enforced or not.
    pub fn own(&self) -> &Policy {
        self.audited.as_ref().unwrap_or(&self.enforced)
    }

    /// Turns a refusal into a rejection. One that is the administrator's gets [`Reason::Ceiling`].
    pub(super) fn reject(
        &self,
        name: Option<&DomainName>,
        refusal: Refusal<'_>,
        enforced: bool,
    ) -> Rejection {
        let is_administrators = enforced && self.is_administrators(&refusal);
        let rule = refusal.rule.filter(|_| refusal.reason == Reason::DenyRule);
        Rejection {
            reason: if is_administrators { Reason::Ceiling } else { refusal.reason },
            name: name.cloned(),
            address: None,
            rule: rule.cloned().map(Box::new),
            enforced,
        }
    }

    /// Whether a refusal by [`Self::enforced`] is the administrator's, which no rule can lift.
    fn is_administrators(&self, refusal: &Refusal<'_>) -> bool {
        match refusal.reason {
            Reason::ExpiredAddress | Reason::UnresolvedName | Reason::UnreadableName => false,
            Reason::DenyRule => refusal.rule.is_some_and(|rule| self.forbidden.contains(rule)),
            _ => self.audited.is_some(),
        }
    }
}

fn compile_inbound(rules: &Rules, fleet: &Fleet, forbidden: &[Rule]) -> Policy {
    if rules.network.inbound.is_empty() {
        return Policy::for_inbound(&[], []);
    }
    let network = rules.effective();
    let own = Policy::for_inbound(&network.inbound, network.deny.iter().chain(forbidden));
    match &fleet.ceiling {
        Some(ceiling) => own.under(Policy::for_inbound(&ceiling.inbound, []).into()),
        None => own,
    }
}

fn check_relayable(ports: &Ports) -> Result<(), String> {
    let count = |span: &Span| usize::from(span.ports.last() - span.ports.first()) + 1;
    if ports.spans().iter().any(|span| span.protocol == Protocol::Udp) {
        Err("a container reaches the host's loopback over TCP only: use --native for host:PORT/udp"
            .into())
    } else if ports.spans().iter().map(count).sum::<usize>() > MAX_RELAYED_PORTS {
        Err(format!(
            "a container can have {MAX_RELAYED_PORTS} host: ports: list fewer, or use --native"
        ))
    } else {
        Ok(())
    }
}
