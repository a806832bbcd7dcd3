//! Sets of open ports, each with its lifetime.

use serde::{Deserialize, Serialize};

use crate::{Moment, PortRange, Protocol};

/// A run of open ports that share their times.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Span {
    /// The protocol of the ports.
    pub protocol: Protocol,
    /// The ports.
    pub ports: PortRange,
    /// When new connections stop being allowed.
    pub expires: Moment,
    /// When the last rule that allows these ports ends.
    pub deadline: Moment,
}

/// Open ports as sorted, disjoint [`Span`]s. Neighbours with equal times are merged, so equal
/// sets compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<Span>", into = "Vec<Span>")]
pub struct Ports(Vec<Span>);

impl Ports {
    /// Every port of both protocols, for good.
    pub fn everything() -> Self {
        let (expires, deadline) = (Moment::NEVER, Moment::NEVER);
        let all = |protocol| Span { protocol, ports: PortRange::ALL, expires, deadline };
        Self(vec![all(Protocol::Tcp), all(Protocol::Udp)])
    }

    /// The spans, TCP first and then by port.
    pub fn spans(&self) -> &[Span] {
        &self.0
    }

    /// Whether no port is open.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The span that holds a port, whatever its times.
    pub fn find(&self, protocol: Protocol, port: u16) -> Option<&Span> {
        self.first_within(protocol, PortRange::new(port, port)?)
    }

    /// The ports of both sets. Where they overlap, each time is the later one.
    #[must_use]
    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| match (ours, theirs) {
            (Some(ours), Some(theirs)) => Some(Span {
                expires: ours.expires.max(theirs.expires),
                deadline: ours.deadline.max(theirs.deadline),
                ..ours
            }),
            _ => ours.or(theirs),
        })
    }

    /// The same ports, expiring no later than `at`.
    #[must_use]
    pub fn expiring(self, at: Moment) -> Self {
        let mut capped = Self::default();
        for span in self.0 {
            capped.push(Span { expires: span.expires.min(at), ..span });
        }
        capped
    }

    /// The same ports. Where they overlap with `other`, each time is the earlier one.
    pub(crate) fn ending_with(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| match (ours, theirs) {
            (Some(ours), Some(theirs)) => Some(Span {
                expires: ours.expires.min(theirs.expires),
                deadline: ours.deadline.min(theirs.deadline),
                ..ours
            }),
            _ => ours,
        })
    }

    /// The ports that are not in `other`, whatever its times.
    #[must_use]
    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours.filter(|_| theirs.is_none()))
    }

    /// The ports that are in `other` too, whatever its times.
    #[must_use]
    pub fn within(&self, other: &Self) -> Self {
        self.combine(other, |ours, theirs| ours.filter(|_| theirs.is_some()))
    }

    /// The lowest span that overlaps a range.
    pub(crate) fn first_within(&self, protocol: Protocol, ports: PortRange) -> Option<&Span> {
        let below = |span: &Span| (span.protocol, span.ports.last()) < (protocol, ports.first());
        self.0
            .get(self.0.partition_point(below))
            .filter(|span| span.protocol == protocol && span.ports.first() <= ports.last())
    }

    /// Cuts the ports at every edge of either set, and lets `choose` give each piece its times.
    fn combine(
        &self,
        other: &Self,
        choose: impl Fn(Option<Span>, Option<Span>) -> Option<Span>,
    ) -> Self {
        // Fast path for the usual case in a DNS lookup. `choose` keeps or drops each span whole.
        if self.is_empty() || other.is_empty() {
            let ours = self.0.iter().map(|&span| choose(Some(span), None));
            let theirs = other.0.iter().map(|&span| choose(None, Some(span)));
            return Self(ours.chain(theirs).flatten().collect());
        }
        // An edge is named by the port below it, so that the one above 65535 fits a u16.
        let mut edges: Vec<_> = (self.0.iter().chain(&other.0))
            .flat_map(|span| {
                [span.ports.first() - 1, span.ports.last()].map(|port| (span.protocol, port))
            })
            .collect();
        edges.sort();
        edges.dedup();

        let mut combined = Self::default();
        for (&(protocol, below), &(next, last)) in edges.iter().zip(edges.iter().skip(1)) {
            let find = |set: &Self| set.find(protocol, last).copied();
            if protocol == next
                && let Some(ports) = PortRange::new(below + 1, last)
                && let Some(span) = choose(find(self), find(other))
            {
                combined.push(Span { ports, ..span });
            }
        }
        combined
    }

    /// Appends a span that lies above all others.
    fn push(&mut self, span: Span) {
        if let Some(last) = self.0.last_mut()
            && (Span { ports: span.ports, ..*last }) == span
            && last.ports.last() == span.ports.first() - 1
            && let Some(joined) = PortRange::new(last.ports.first(), span.ports.last())
        {
            last.ports = joined;
        } else {
            self.0.push(span);
        }
    }

    /// Halving keeps this from being quadratic in the number of spans.
    fn union_of(spans: &[Span]) -> Self {
        if spans.len() < 2 {
            return Self(spans.to_vec());
        }
        let (left, right) = spans.split_at(spans.len() / 2);
        Self::union_of(left).union(&Self::union_of(right))
    }
}

/// The union of spans in any order.
impl FromIterator<Span> for Ports {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        Self::union_of(&Vec::from_iter(spans))
    }
}

impl From<Vec<Span>> for Ports {
    fn from(spans: Vec<Span>) -> Self {
        Self::union_of(&spans)
    }
}

impl From<Ports> for Vec<Span> {
    fn from(ports: Ports) -> Self {
        ports.0
    }
}
