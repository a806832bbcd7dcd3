//! The narrowest ordinary rule that would have let a denied request through.

use agentbox_api::log::Entry;
use agentbox_policies::{Destination, Host, Protocol, Reason, Rule};

/// Where the entry was going, if an allow rule is the right answer to its denial.
pub fn destination(entry: &Entry) -> Option<Destination> {
    use Reason::{BareAddress, HostPort, PrivateAddress, UnlistedName, UnlistedPort};
    if !matches!(
        entry.reason?,
        UnlistedName | UnlistedPort | PrivateAddress | BareAddress | HostPort
    ) {
        return None;
    }
    entry.destination().filter(|destination| match &destination.host {
        Host::Name(name) => name.is_hostname(),
        // Without a port, an address rule opens them all.
        Host::Address(_) | Host::Loopback => destination.port.is_some(),
    })
}

/// The rule that would have let a request on an inspected connection through.
pub fn request_rule(entry: &Entry) -> Option<Rule> {
    entry.missing_rule.as_ref()?.parse().ok().filter(|rule: &Rule| rule.requests().is_some())
}

/// The narrowest rule that allows a destination. A bare name covers both web ports.
pub fn rule(need: &Destination) -> Option<Rule> {
    match (&need.host, need.protocol, need.port) {
        (Host::Name(name), Protocol::Tcp, Some(80 | 443)) => name.as_str().parse().ok(),
        _ => need.to_string().parse().ok(),
    }
}
