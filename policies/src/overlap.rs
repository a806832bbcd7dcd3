//! Whether one rule overlaps another.

use crate::{DomainName, Rule, Target};

impl Target {
    fn includes(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Wildcard(parent), Self::Name(name) | Self::Wildcard(name)) => {
                name.is_within(parent)
            }
            (Self::Network(outer), Self::Network(inner)) => outer.contains(inner),
            _ => self == other,
        }
    }
}

impl Rule {
    /// Whether, as an allow rule, it is about this TCP port of a name.
    pub fn has_site(&self, name: &DomainName, port: u16) -> bool {
        self.target().includes(&Target::Name(name.clone())) && self.has_tcp_port(port)
    }

    /// Whether this rule, as a deny rule, would take away some of what `allow` opens. A name and
    /// an address are never compared: that takes a DNS answer.
    pub fn narrows(&self, allow: &Self) -> bool {
        let (ours, theirs) = (self.target(), allow.target());
        (ours.includes(theirs) || theirs.includes(ours))
            && self.requests().zip(allow.requests()).is_none_or(|(a, b)| a.overlaps(b))
            && allow.opens().iter().any(|(protocol, open)| {
                self.closes().iter().any(|(closed_protocol, closed)| {
                    closed_protocol == protocol
                        && (closed.contains(open.first()) || open.contains(closed.first()))
                })
            })
    }

    /// Whether this allow rule opens all that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.target().includes(other.target())
            && self.has_all_requests_of(other)
            && (self.is_unchecked() || !other.is_unchecked())
            && other.opens().iter().all(|(protocol, theirs)| {
                self.opens().iter().any(|(our_protocol, ours)| {
                    our_protocol == protocol
                        && ours.contains(theirs.first())
                        && ours.contains(theirs.last())
                })
            })
    }

    /// Whether this rule, as a deny rule, would take away all that `allow` opens.
    pub fn cancels(&self, allow: &Self) -> bool {
        self.target().includes(allow.target())
            && self.has_all_requests_of(allow)
            && allow.opens().iter().all(|(protocol, open)| {
                self.closes().iter().any(|(closed_protocol, closed)| {
                    closed_protocol == protocol
                        && closed.contains(open.first())
                        && closed.contains(open.last())
                })
            })
    }

    /// Whether, as an allow rule, it leaves the request rule `narrow` with no effect.
    pub fn overrides(&self, narrow: &Self) -> bool {
        let Some(filter) = narrow.requests() else { return false };
        self.requests().is_none()
            && self.covers(narrow)
            && (!filter.only || self.target() == narrow.target())
    }

    fn has_all_requests_of(&self, other: &Self) -> bool {
        self.requests().is_none() || self.requests() == other.requests()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_deny_rule_takes_none_some_or_all() {
        for (deny, allow, narrows, cancels) in [
            ("a.example.com", "a.example.com:22", true, true),
            ("a.example.com:443", "a.example.com", true, false),
            ("a.example.com:22", "a.example.com", false, false),
            ("a.example.com", "*.example.com", true, false),
            ("*.example.com", "a.example.com", true, true),
            ("a.example.com", "b.example.com", false, false),
            ("192.0.2.1", "192.0.2.0/24", true, false),
            ("192.0.2.0/24:1-100", "192.0.2.1:50-60", true, true),
            ("192.0.2.0/24:53/udp", "192.0.2.1:53", false, false),
            ("host:80", "host:80", true, true),
        ] {
            let (deny, allow): (Rule, Rule) = (deny.parse().unwrap(), allow.parse().unwrap());
            assert_eq!(
                (deny.narrows(&allow), deny.cancels(&allow)),
                (narrows, cancels),
                "{deny} {allow}"
            );
        }
    }
}
