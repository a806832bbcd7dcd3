//! Why something is denied.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    Rule,
    wording::{quote, suggest},
};

/// The cause of a denial, as the log records it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    /// No allow rule matches the name.
    UnlistedName,
    /// The host is allowed, but on other ports.
    UnlistedPort,
    /// A deny rule matches.
    DenyRule,
    /// A name that only a wildcard, or a rule from someone else, allows resolved to a private address.
    PrivateAddress,
    /// A name resolved to a loopback, link-local, multicast, unspecified or metadata address, or
    /// to one of the host's own.
    LocalAddress,
    /// The address came from a DNS answer that is too old.
    ExpiredAddress,
    /// The address is in no rule and came from no allowed lookup.
    BareAddress,
    /// The port on the host's loopback is not listed.
    HostPort,
    /// A resolver tried a name with a search domain appended. Set only by the daemon.
    SearchSuffix,
    /// A raw or exotic socket. Set only by the daemon.
    SocketType,
    /// A packet with IP options or extension headers. Set only by the daemon.
    PacketShape,
    /// A DNS query that cannot be read. Set only by the daemon.
    MalformedQuery,
    /// A connection asked for an allowed name that had not resolved to that address. Set only by
    /// the daemon.
    UnresolvedName,
    /// A connection did not give exactly one server name. Set only by the daemon.
    UnreadableName,
    /// Not policy: the resolver is down or a kernel write failed. Set only by the daemon.
    Outage,
    /// The host's administrator allows it to no sandbox.
    Ceiling,
    /// The credential broker refused a request. Set only by the daemon.
    Credential,
    /// The host is allowed, but for other requests. Set only by the daemon.
    UnlistedRequest,
    /// A request to an inspected host could be read in two ways. Set only by the daemon.
    AmbiguousRequest,
    /// No inbound rule lists the caller and the port. Set only by the daemon.
    UnlistedInbound,
}

impl Reason {
    /// Every reason.
    pub const ALL: [Self; 20] = [
        Self::UnlistedName,
        Self::UnlistedPort,
        Self::DenyRule,
        Self::PrivateAddress,
        Self::LocalAddress,
        Self::ExpiredAddress,
        Self::BareAddress,
        Self::HostPort,
        Self::SearchSuffix,
        Self::SocketType,
        Self::PacketShape,
        Self::MalformedQuery,
        Self::UnresolvedName,
        Self::UnreadableName,
        Self::Outage,
        Self::Ceiling,
        Self::Credential,
        Self::UnlistedRequest,
        Self::AmbiguousRequest,
        Self::UnlistedInbound,
    ];

    /// The name in logs and filters, such as `unlisted-name`.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::UnlistedName => "unlisted-name",
            Self::UnlistedPort => "unlisted-port",
            Self::DenyRule => "deny-rule",
            Self::PrivateAddress => "private-address",
            Self::LocalAddress => "local-address",
            Self::ExpiredAddress => "expired-address",
            Self::BareAddress => "bare-address",
            Self::HostPort => "host-port",
            Self::SearchSuffix => "search-suffix",
            Self::SocketType => "socket-type",
            Self::PacketShape => "packet-shape",
            Self::MalformedQuery => "malformed-query",
            Self::UnresolvedName => "unresolved-name",
            Self::UnreadableName => "unreadable-name",
            Self::Outage => "outage",
            Self::Ceiling => "ceiling",
            Self::Credential => "credential",
            Self::UnlistedRequest => "unlisted-request",
            Self::AmbiguousRequest => "ambiguous-request",
            Self::UnlistedInbound => "unlisted-inbound",
        }
    }

    /// The reason as a clause that can follow "because".
    pub fn describe(&self) -> &'static str {
        match self {
            Self::UnlistedName => "no rule allows this name",
            Self::UnlistedPort => "no rule allows this port",
            Self::DenyRule => "a deny rule matches",
            Self::PrivateAddress => {
                "the name resolves to a private address, which only the user's rule for it opens"
            }
            Self::LocalAddress => "the name resolves to a local address, which no DNS answer opens",
            Self::ExpiredAddress => "the address has expired and its name must be looked up again",
            Self::BareAddress => "no rule or allowed lookup gave this address",
            Self::HostPort => "no rule allows this port on the host's loopback",
            Self::SearchSuffix => "no rule allows the name with a search domain appended",
            Self::SocketType => "only TCP and UDP sockets are allowed",
            Self::PacketShape => "packets with IP options or extension headers are not allowed",
            Self::MalformedQuery => "the DNS query is malformed",
            Self::UnresolvedName => "the server name did not resolve to this address",
            Self::UnreadableName => "the connection did not give exactly one server name",
            Self::Ceiling => "the host's administrator allows it to no sandbox",
            Self::Credential => "the credential may not be used for this request",
            Self::UnlistedRequest => "no rule allows this method and path",
            Self::AmbiguousRequest => "the request's length, path or host is ambiguous",
            Self::UnlistedInbound => "no inbound rule lets this caller reach this port",
            Self::Outage => {
                "the resolver or the firewall failed, which is an outage and not policy"
            }
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Text that names no [`Reason`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown reason {}; {}", quote(.0), suggest(.0, &Reason::ALL.map(|reason| reason.as_str())))]
pub struct UnknownReason(String);

impl FromStr for Reason {
    type Err = UnknownReason;

    fn from_str(text: &str) -> Result<Self, UnknownReason> {
        (Self::ALL.into_iter().find(|reason| reason.as_str() == text))
            .ok_or_else(|| UnknownReason(text.into()))
    }
}

/// Why a policy denies a destination. It prints as a clause that can follow "because".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal<'a> {
    /// The cause.
    pub reason: Reason,
    /// The deny rule that matched, or the allow rule that nearly fits.
    pub rule: Option<&'a Rule>,
}

impl Refusal<'_> {
    /// The administrator's ceiling does not allow it.
    pub(crate) const CEILING: Self = Self { reason: Reason::Ceiling, rule: None };
}

impl fmt::Display for Refusal<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let reason = self.reason.describe();
        match (self.reason, self.rule) {
            (_, None) => f.write_str(reason),
            (Reason::DenyRule, Some(rule)) => write!(f, "the deny rule {rule} matches"),
            (Reason::UnlistedPort, Some(rule))
                if rule.ports().is_none() && rule.opens() != rule.closes() =>
            {
                write!(f, "{reason} ({rule} opens TCP 80 and 443 only)")
            }
            (_, Some(rule)) => write!(f, "{reason} (the nearest rule is {rule})"),
        }
    }
}
