//! A credential as the files describe it. It holds no key.

use std::{collections::BTreeMap, fmt};

use agentbox_broker::{Credential, Endpoint, Header, HostCredential, OtherKeys};
use agentbox_policies::{Rule, http::Limits};

use super::source::Source;

pub const MAX_CREDENTIALS: usize = 32;

/// `source`, `route` and `header` are filled in file by file. The reader rejects an entry that
/// still lacks one.
#[derive(Clone, Default)]
pub struct CredentialConfig {
    pub name: String,
    pub source: Option<Source>,
    /// Whether a file gave the source, as opposed to the built-in service.
    pub has_named_source: bool,
    pub route: Option<Route>,
    pub other_keys: OtherKeys,
    pub header: Option<Header>,
    /// If the key is missing, the credential is skipped.
    pub is_optional: bool,
    /// The presets that a run with this credential does without.
    pub replaced_presets: Vec<String>,
    /// In the values, and in `args`, `{url}` is the base URL and `{key}` the stand-in.
    pub variables: BTreeMap<String, String>,
    pub args: Vec<String>,
    pub limits: Limits,
    pub requests_per_minute: Option<usize>,
}

/// How requests get the key.
#[derive(Clone)]
pub enum Route {
    /// Through a base URL.
    Upstream(Endpoint),
    /// On inspected connections.
    Hosts(Vec<Rule>),
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Upstream(upstream) => f.write_str(upstream.base()),
            Self::Hosts(rules) => {
                f.write_str(&Vec::from_iter(rules.iter().map(Rule::to_string)).join(", "))
            }
        }
    }
}

impl CredentialConfig {
    pub fn parts(&self) -> (&Source, &Route, &Header) {
        match (&self.source, &self.route, &self.header) {
            (Some(source), Some(route), Some(header)) => (source, route, header),
            _ => unreachable!("the reader refuses an incomplete credential"),
        }
    }

    /// Whether a run has it, or fails for want of its key.
    pub(super) fn is_used(&self) -> bool {
        !self.is_optional || self.parts().0.why_missing().is_none()
    }

    /// Each limit after a semicolon; empty if there is none.
    pub fn limits_in_words(&self) -> String {
        let rate = self.requests_per_minute.map(|rate| format!("; {rate} requests a minute"));
        format!("{}{}", self.limits, rate.unwrap_or_default())
    }

    pub(super) fn for_hosts(&self, hosts: &[Rule]) -> HostCredential {
        HostCredential {
            name: self.name.clone(),
            hosts: hosts.into(),
            header: self.parts().2.clone(),
            variables: self.variables.clone(),
            other_keys: self.other_keys,
        }
    }

    pub(super) fn for_upstream(&self, upstream: &Endpoint) -> Credential {
        let header = self.parts().2;
        Credential {
            name: self.name.clone(),
            upstream: upstream.clone(),
            header: header.clone(),
            variables: self.variables.clone(),
            args: self.args.clone(),
            limits: self.limits.clone(),
            requests_per_minute: self.requests_per_minute,
        }
    }

    pub(super) fn error_context(&self) -> String {
        format!("cannot use the credential {}", self.name)
    }
}

impl fmt::Display for CredentialConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (source, route, _) = self.parts();
        write!(f, "{} for {route} from {source}{}", self.name, self.limits_in_words())
    }
}
