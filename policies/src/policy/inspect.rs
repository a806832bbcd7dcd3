//! Which connections are inspected, and by which rules their requests are judged.

use super::matches::ports_of;
use crate::{DomainName, Mode, Moment, Policy, Ports, RequestPolicy, Rule};

impl Policy {
    /// Has these hosts inspected whatever allows them. That allows nothing.
    #[must_use]
    pub fn inspecting(mut self, hosts: impl IntoIterator<Item = Rule>) -> Self {
        hosts.into_iter().for_each(|rule| self.index.inspect(rule));
        self
    }

    /// The TCP ports of a name on which requests are inspected, whether or not they are open.
    pub fn inspected(&self, name: &DomainName, now: Moment) -> Ports {
        let own = self.index.name(name, now).inspected();
        self.ceiling.iter().fold(own, |own, ceiling| own.union(&ceiling.inspected(name, now)))
    }

    /// The rules for the requests to one port of a name. `forbidden` are those of the deny rules
    /// that are the administrator's.
    pub fn for_requests(
        &self,
        name: &DomainName,
        port: u16,
        forbidden: &[Rule],
        now: Moment,
    ) -> RequestPolicy {
        let on_port = |rules: &[&(Rule, Moment)]| {
            let rules = rules.iter().map(|(rule, _)| rule);
            Vec::from_iter(rules.filter(|rule| rule.has_tcp_port(port)).cloned())
        };
        let mut matches = self.index.name(name, now);
        matches.deny_requests.retain(|(_, from)| *from <= now);
        let (forbidden, deny) =
            on_port(&matches.deny_requests).into_iter().partition(|it| forbidden.contains(it));
        RequestPolicy {
            allow: on_port(&matches.allow),
            deny,
            forbidden,
            ceiling: self.ceiling.as_ref().map(|it| on_port(&it.index.name(name, now).allow)),
            is_audit: self.mode == Mode::Audit,
        }
    }
}

impl Ports {
    /// The ports that these rules would open.
    pub fn of_rules<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        ports_of(rules)
    }
}
