//! One denial, as the layers above report it.

use std::{hash::Hash, net::IpAddr};

use agentbox_api::log::Kind;
use agentbox_policies::{DomainName, Protocol, Reason, Rule};
use hickory_proto::rr::RecordType;
use jiff::Timestamp;

use crate::{clock, policy::Rejection};

const MAX_REQUEST_CHARS: usize = 512;

#[derive(Clone, Debug)]
pub struct Denial {
    pub time: Timestamp,
    pub kind: Kind,
    pub reason: Reason,
    pub name: Option<DomainName>,
    pub address: Option<IpAddr>,
    pub port: Option<u16>,
    pub protocol: Option<Protocol>,
    /// For a lookup, what it asked for.
    pub query: Option<RecordType>,
    pub process: Option<agentbox_ebpf::Process>,
    /// The port that it was sent from, if it had one yet.
    pub source_port: Option<u16>,
    /// The deny rule that matched, or for an unlisted request a rule that would allow it.
    pub rule: Option<Rule>,
    /// For an outage, what failed. For an inspected request, what is wrong with it.
    pub cause: Option<String>,
    /// The method and path that the broker refused.
    pub request: Option<String>,
    /// Whether that was on an inspected connection. The answer at a base URL explains itself.
    pub is_inspected: bool,
    pub enforced: bool,
}

impl Denial {
    /// One that is enforced, and happens now.
    pub fn new(kind: Kind, reason: Reason) -> Self {
        Self {
            time: clock::date(Default::default()),
            kind,
            reason,
            name: None,
            address: None,
            port: None,
            protocol: None,
            query: None,
            process: None,
            source_port: None,
            rule: None,
            cause: None,
            request: None,
            is_inspected: false,
            enforced: true,
        }
    }

    pub fn from_rejection(kind: Kind, rejection: Rejection) -> Self {
        let Rejection { reason, name, address, rule, enforced } = rejection;
        Self { name, address, rule: rule.map(|rule| *rule), enforced, ..Self::new(kind, reason) }
    }

    /// What a process needs to be told only once.
    pub fn subject(&self) -> impl Hash {
        // One name may have many addresses, and clients try them all.
        let address = self.address.filter(|_| self.name.is_none());
        (&self.name, address, self.port, self.reason, &self.request)
    }

    pub(super) fn command(&self) -> Option<String> {
        command(&self.process.as_ref()?.name)
    }
}

/// A process's name, which the sandbox chose, as printable ASCII.
pub fn command(padded: &[u8]) -> Option<String> {
    let name = padded.split(|&byte| byte == 0).next()?;
    (!name.is_empty()).then(|| name.escape_ascii().to_string())
}

/// A broker's text, as short and printable ASCII.
pub fn printable(text: &str) -> String {
    let escaped = text.chars().flat_map(|c| {
        let is_plain = matches!(c, ' '..='~');
        is_plain.then_some(c).into_iter().chain(c.escape_default().filter(move |_| !is_plain))
    });
    escaped.take(MAX_REQUEST_CHARS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_logged_request_is_short_and_printable() {
        assert_eq!(printable("GET /'a\n\x1bé"), r"GET /'a\n\u{1b}\u{e9}");
        assert_eq!(printable(&"\n".repeat(9999)).len(), MAX_REQUEST_CHARS);
    }
}
