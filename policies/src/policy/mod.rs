//! The decision function.

mod admit;
mod ceiling;
mod inbound;
mod index;
mod inspect;
mod matches;
mod prefixes;
pub mod size;

use std::{collections::HashSet, sync::Arc};

use index::Index;

use crate::{
    Destination, Host, Mode, Moment, Network, Ports, PublicAccess, Reason, Refusal, Rule, address,
};

/// Rules, indexed for judging. A change of rules makes a new `Policy`.
///
/// Decisions ignore the [`Mode`]: in audit mode it is the caller that lets a refusal pass.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    index: Index,
    mode: Mode,
    ceiling: Option<Arc<Policy>>,
    public_only: HashSet<Rule>,
}

impl Policy {
    /// Indexes rules. Each allow rule comes with its deadline, from which on it counts as absent.
    pub fn new(
        allow: impl IntoIterator<Item = (Rule, Moment)>,
        deny: impl IntoIterator<Item = Rule>,
        mode: Mode,
    ) -> Self {
        Self { index: Index::new(allow, deny), mode, ..Self::default() }
    }

    /// Also allows the public internet, or limits some rules to public addresses, as `access` says.
    #[must_use]
    pub fn with(mut self, access: &PublicAccess) -> Self {
        access.rules().into_iter().for_each(|rule| self.index.allow(rule, Moment::NEVER));
        self.public_only.extend(access.only.iter().cloned());
        self
    }

    /// Adds deny rules that each apply from a moment on. What they will close is granted only
    /// until then.
    pub(crate) fn denying(mut self, deny: impl IntoIterator<Item = (Rule, Moment)>) -> Self {
        deny.into_iter().for_each(|(rule, from)| self.index.deny_from(rule, from));
        self
    }

    /// Whether refusals are to be enforced.
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// The most specific rule that allows a destination, or why none does.
    ///
    /// Without a port the question is whether any port is open; for a name, that is whether it may
    /// be looked up. An address is judged by address rules alone, not by what DNS answers opened.
    pub fn decide(&self, destination: &Destination, now: Moment) -> Result<&Rule, Refusal<'_>> {
        let (matches, unlisted, other_port) = match &destination.host {
            Host::Name(name) => {
                (self.index.name(name, now), Reason::UnlistedName, Reason::UnlistedPort)
            }
            Host::Address(address) if !address::is_loopback(address.to_canonical()) => {
                (self.index.address(*address, now), Reason::BareAddress, Reason::UnlistedPort)
            }
            Host::Address(_) | Host::Loopback => {
                (self.index.host(now), Reason::HostPort, Reason::HostPort)
            }
        };
        let verdict = match destination.port {
            Some(port) => matches.on_port(destination.protocol, port),
            None => matches.on_any_port(),
        };
        let verdict = verdict.unwrap_or_else(|| {
            let rule = matches.nearest();
            Err(Refusal { reason: if rule.is_some() { other_port } else { unlisted }, rule })
        });
        let is_denied = |verdict: &Result<_, Refusal<'_>>| {
            verdict.is_err_and(|it| it.reason == Reason::DenyRule)
        };
        match self.ceiling.as_ref().map(|ceiling| ceiling.decide(destination, now)) {
            _ if is_denied(&verdict) => verdict,
            // The ceiling's deny rule is reported as such: unlike a missing allow rule, it also
            // stops a CNAME target.
            Some(above) if is_denied(&above) => above,
            Some(Err(_)) => Err(Refusal::CEILING),
            _ => verdict,
        }
    }

    /// The open ports of the host's loopback.
    pub fn host_ports(&self, now: Moment) -> Ports {
        let open = self.index.host(now).open();
        self.ceiling.iter().fold(open, |open, ceiling| open.within(&ceiling.host_ports(now)))
    }
}

/// Takes the rules without deadlines. Presets count only once [`Network::expand`] has run.
impl From<&Network> for Policy {
    fn from(network: &Network) -> Self {
        let allow = network.allow.iter().map(|rule| (rule.clone(), Moment::NEVER));
        Self::new(allow, network.deny.iter().cloned(), network.mode)
    }
}
