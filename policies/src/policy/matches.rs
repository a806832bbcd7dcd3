//! Combines the allow and deny rules that match one host.

use crate::{Moment, Ports, Protocol, Reason, Refusal, Rule, Span, syntax::Service};

/// The rule that decides, or `None` if no rule matches.
pub(super) type Verdict<'a> = Option<Result<&'a Rule, Refusal<'a>>>;

/// The rules in force for one host, the most specific first.
#[derive(Default)]
pub(super) struct Matches<'a> {
    pub allow: Vec<&'a (Rule, Moment)>,
    pub deny: Vec<&'a Rule>,
    /// Deny rules that do not apply yet, each with the moment from which it will.
    pub deny_later: Vec<(&'a Rule, Moment)>,
    /// Deny rules for requests, each with the moment from which it applies.
    pub deny_requests: Vec<&'a (Rule, Moment)>,
    /// What is inspected whatever allows it.
    pub inspect: Vec<&'a Rule>,
}

impl<'a> Matches<'a> {
    pub fn on_port(&self, protocol: Protocol, port: u16) -> Verdict<'a> {
        let covers = |services: &[Service]| {
            services.iter().any(|service| service.0 == protocol && service.1.contains(port))
        };
        self.denial(|rule| covers(rule.closes()))
            .or_else(|| self.permit(|rule| covers(rule.opens())))
    }

    pub fn on_any_port(&self) -> Verdict<'a> {
        let allowed = self.allowed();
        let open = allowed.without(&self.denied());
        self.permit(|rule| overlap(&open, rule.opens()))
            .or_else(|| self.denial(|rule| rule.ports().is_none()))
            .or_else(|| self.denial(|rule| overlap(&allowed, rule.closes())))
    }

    /// The allow rule to show when none fits.
    pub fn nearest(&self) -> Option<&'a Rule> {
        self.allow.first().map(|(rule, _)| rule)
    }

    pub fn open(&self) -> Ports {
        until_denied(self.allowed().without(&self.denied()), &self.deny_later)
    }

    /// Adds the deny rules of another host.
    pub fn deny_like(&mut self, other: &Self) {
        self.deny.extend(&other.deny);
        self.deny_later.extend(&other.deny_later);
    }

    pub fn allowed(&self) -> Ports {
        self.allow.iter().flat_map(|(rule, deadline)| spans(rule.opens(), *deadline)).collect()
    }

    pub fn denied(&self) -> Ports {
        self.deny.iter().flat_map(|rule| spans(rule.closes(), Moment::NEVER)).collect()
    }

    /// The ports on which requests must be inspected. A lasting plain rule needs none inspected.
    pub fn inspected(&self) -> Ports {
        let limited = self.allow.iter().filter(|(rule, _)| rule.requests().is_some());
        let always = self.deny_requests.iter().map(|(rule, _)| rule).chain(self.inspect.clone());
        let (limited, always) = (ports_of(limited.map(|(rule, _)| rule)), ports_of(always));
        if limited.is_empty() {
            return always;
        }
        let plain =
            self.allow.iter().filter(|it| it.0.requests().is_none() && it.1 == Moment::NEVER);
        limited.without(&ports_of(plain.map(|(rule, _)| rule))).union(&always)
    }

    fn permit(&self, fits: impl Fn(&Rule) -> bool) -> Verdict<'a> {
        self.allow.iter().map(|(rule, _)| rule).find(|rule| fits(rule)).map(Ok)
    }

    fn denial(&self, fits: impl Fn(&Rule) -> bool) -> Verdict<'a> {
        let rule = self.deny.iter().find(|rule| fits(rule))?;
        Some(Err(Refusal { reason: Reason::DenyRule, rule: Some(rule) }))
    }
}

/// The same ports, each ending when the first of these deny rules that closes it begins.
pub(super) fn until_denied(open: Ports, deny_later: &[(&Rule, Moment)]) -> Ports {
    let end = |open: Ports, &(rule, from): &(&Rule, Moment)| {
        open.ending_with(&spans(rule.closes(), from).collect())
    };
    deny_later.iter().fold(open, end)
}

/// The ports that these rules would open.
pub(super) fn ports_of<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Ports {
    rules.into_iter().flat_map(|rule| spans(rule.opens(), Moment::NEVER)).collect()
}

fn overlap(set: &Ports, services: &[Service]) -> bool {
    services.iter().any(|&(protocol, ports)| set.first_within(protocol, ports).is_some())
}

fn spans(services: &[Service], deadline: Moment) -> impl Iterator<Item = Span> {
    services.iter().map(move |&(protocol, ports)| Span {
        protocol,
        ports,
        expires: deadline,
        deadline,
    })
}
