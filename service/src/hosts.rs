//! What a sandbox may reach: what its caller asks for, within what the operator allows.

use agentbox_policies::{Mode, Network, Rule, Target};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const MAX_HOSTS: usize = 256;
/// Clients that cannot send an empty list ask for no network with this.
const NOTHING: &str = "localhost";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    /// As the caller wrote them.
    pub hosts: Vec<String>,
    pub network: Network,
    pub public_only: Vec<Rule>,
}

pub struct Hosts<'a> {
    pub own: &'a Network,
    /// Whether a caller may also ask for other public names.
    pub allows_public: bool,
}

impl Hosts<'_> {
    pub fn usual(&self) -> Access {
        let hosts = self.own.allow.iter().map(Rule::to_string).collect();
        Access { hosts, network: self.own.clone(), public_only: Vec::new() }
    }

    pub fn grant(&self, hosts: &[String]) -> Result<Access> {
        if hosts.len() > MAX_HOSTS {
            return Err(Error::Invalid(format!(
                "allowed_hosts can have {MAX_HOSTS} entries at most"
            )));
        }
        let wanted = hosts.iter().filter(|host| !host.eq_ignore_ascii_case(NOTHING));
        let allow: Vec<_> = wanted.map(|host| self.rule(host)).collect::<Result<_>>()?;
        // Only the operator's own word opens a private address.
        let public_only = allow.iter().filter(|rule| !self.is_named(rule)).cloned().collect();
        let network =
            Network { allow, inbound: Vec::new(), mode: Mode::Enforce, ..self.own.clone() };
        Ok(Access { hosts: hosts.into(), network, public_only })
    }

    fn rule(&self, host: &str) -> Result<Rule> {
        let rule: Rule =
            host.parse().map_err(|error| Error::Invalid(format!("allowed_hosts: {error}")))?;
        let is_name = matches!(rule.target(), Target::Name(_) | Target::Wildcard(_));
        let is_public = self.allows_public && is_name && rule.is_public(&[]);
        if is_public || self.own.allow.iter().any(|own| own.covers(&rule)) {
            return Ok(rule);
        }
        Err(Error::Forbidden(format!(
            "this service does not allow {rule}; its operator can add it with --allow"
        )))
    }

    fn is_named(&self, rule: &Rule) -> bool {
        self.own.allow.iter().any(|own| own.target() == rule.target() && own.covers(rule))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caller_gets_nothing_that_the_operator_has_not_allowed() {
        let text = "network: {allow: ['*.a.test', db.test:5432, 10.0.0.0/24], deny: x.a.test, inbound: 3000, mode: audit}";
        let own = &Network::from_yaml(text, "").unwrap();
        let grant = |allows_public, host: &str| Hosts { own, allows_public }.grant(&[host.into()]);
        for host in ["b.a.test", "*.b.a.test:443", "DB.test:5432", "10.0.0.5:22", "localhost"] {
            let Access { hosts, network, .. } = grant(false, host).unwrap();
            assert!(network.inbound.is_empty());
            assert_eq!(
                (hosts, &network.deny, network.mode),
                (vec![host.to_owned()], &own.deny, Mode::Enforce)
            );
        }
        for host in ["b.test", "a.test:22", "db.test"] {
            assert!(matches!(grant(false, host), Err(Error::Forbidden(_))), "{host}");
            assert_eq!(grant(true, host).unwrap().public_only.len(), 1);
        }
        for host in
            ["host:22", "10.0.0.0/16", "203.0.113.1", "nas.local", "a.test:443/unchecked", "*", ""]
        {
            assert!(grant(true, host).is_err(), "{host}");
        }
        assert_eq!(grant(false, "b.a.test").unwrap().public_only.len(), 1);
        assert_eq!(grant(false, "db.test:5432").unwrap().public_only, []);
    }
}
