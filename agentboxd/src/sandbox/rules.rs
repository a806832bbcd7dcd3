//! A sandbox's rules, lasting and temporary, and what `allow` and `revoke` do to them.

use std::collections::HashSet;

use agentbox_policies::{MAX_RULES, Moment, Network, Policy, Presets, Rule, Target};
use serde::{Deserialize, Serialize};

/// The grants of address rules grow with the number of rules times this.
const MAX_ADDRESS_PORT_RANGES: usize = 64;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Rules {
    /// With its presets expanded.
    pub network: Network,
    pub temporary: Vec<Temporary>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Temporary {
    pub allows: bool,
    pub rule: Rule,
    pub until: Moment,
}

/// Reads a caller's policy. A large one takes a while, so this is not for the daemon's own thread.
pub fn parse_policy(text: &str) -> Result<Network, String> {
    let network = Network::from_yaml(text, "policy").map_err(|error| error.to_string())?;
    // agentboxctl sends them expanded, and reading them takes a millisecond.
    let presets = if network.presets.is_empty() { Presets::default() } else { Presets::builtin() };
    network.expand(&presets).map_err(|error| error.to_string())
}

impl From<Network> for Rules {
    fn from(network: Network) -> Self {
        Self { network, temporary: Vec::new() }
    }
}

impl Rules {
    /// Why these are too many, if they are.
    pub fn check(&self) -> Result<(), String> {
        let rules =
            || self.allowed().map(|(rule, _)| rule).chain(self.denied().map(|(rule, _)| rule));
        if rules().count() > MAX_RULES {
            return Err(format!(
                "a policy can have at most {MAX_RULES} rules: use wildcards or ranges"
            ));
        }
        let on_addresses = rules().filter(|rule| matches!(rule.target(), Target::Network(_)));
        if on_addresses.map(Rule::ports).collect::<HashSet<_>>().len() > MAX_ADDRESS_PORT_RANGES {
            return Err(format!(
                "address rules can name at most {MAX_ADDRESS_PORT_RANGES} different ports or \
                 ranges: join some, such as :8000-8100"
            ));
        }
        Ok(())
    }

    /// A temporary deny rule stays until [`Self::take_due`]: without the daemon, it stays closed.
    pub fn compile(&self, forbidden: &[Rule]) -> Policy {
        let allow = self.allowed().map(|(rule, until)| (rule.clone(), until));
        let deny = forbidden.iter().chain(self.denied().map(|(rule, _)| rule));
        Policy::new(allow, deny.cloned(), self.network.mode)
    }

    /// Also undoes a revocation of the same spelling.
    pub fn allow(&mut self, rule: &Rule, until: Moment) -> Result<(), String> {
        self.temporary.retain(|change| change.rule != *rule);
        if until == Moment::NEVER {
            self.network.deny.retain(|denied| denied != rule);
        }
        if let Some((denied, _)) = self.denied().find(|(denied, _)| denied.cancels(rule)) {
            return Err(format!(
                "the deny rule {denied} covers {rule}, and deny beats allow: remove it with \
                 `agentboxctl edit`"
            ));
        }
        if !self.network.allow.contains(rule) {
            self.add(true, rule, until);
        }
        Ok(())
    }

    /// True if it took a deny rule.
    pub fn revoke(&mut self, rule: &Rule, until: Moment) -> Result<bool, String> {
        // An address may also have been opened by a name, and it alone is enough to reach a name.
        let is_open = |rules: &Self| rules.allowed().any(|(allowed, _)| rule.narrows(allowed));
        let is_address = matches!(rule.target(), Target::Network(_));
        let was_open = is_open(self);
        if !was_open && !is_address {
            return Err(format!(
                "no rule allows {rule}: see `agentboxctl status` for those that there are"
            ));
        }
        if until == Moment::NEVER {
            self.temporary.retain(|change| change.rule != *rule);
            self.network.allow.retain(|allowed| allowed != rule);
        }
        let needs_deny = is_open(self) || !was_open;
        if needs_deny && !self.network.deny.contains(rule) {
            self.add(false, rule, until);
        }
        Ok(needs_deny)
    }

    /// Removes the temporary rules whose time is up.
    pub fn take_due(&mut self, now: Moment) -> Vec<Temporary> {
        self.temporary.extract_if(.., |change| change.until <= now).collect()
    }

    /// The rules in force, as one policy.
    pub fn effective(&self) -> Network {
        let allow = self.allowed().map(|(rule, _)| rule.clone()).collect();
        let deny = self.denied().map(|(rule, _)| rule.clone()).collect();
        Network { presets: Vec::new(), allow, deny, mode: self.network.mode }
    }

    /// The allow and the deny rules, for people.
    pub fn describe(&self, now: Moment) -> (Vec<String>, Vec<String>) {
        let describe = |(rule, until): (&Rule, Moment)| match until {
            Moment::NEVER => rule.to_string(),
            _ => format!("{rule} (for {}s)", until.0.saturating_sub(now.0)),
        };
        (self.allowed().map(describe).collect(), self.denied().map(describe).collect())
    }

    fn add(&mut self, allows: bool, rule: &Rule, until: Moment) {
        match (until, allows) {
            (Moment::NEVER, true) => self.network.allow.push(rule.clone()),
            (Moment::NEVER, false) => self.network.deny.push(rule.clone()),
            _ => self.temporary.push(Temporary { allows, rule: rule.clone(), until }),
        }
    }

    fn allowed(&self) -> impl Iterator<Item = (&Rule, Moment)> {
        self.list(&self.network.allow, true)
    }

    fn denied(&self) -> impl Iterator<Item = (&Rule, Moment)> {
        self.list(&self.network.deny, false)
    }

    fn list<'a>(
        &'a self,
        lasting: &'a [Rule],
        allows: bool,
    ) -> impl Iterator<Item = (&'a Rule, Moment)> {
        let temporary = self.temporary.iter().filter(move |change| change.allows == allows);
        let lasting = lasting.iter().map(|rule| (rule, Moment::NEVER));
        lasting.chain(temporary.map(|change| (&change.rule, change.until)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(policy: &str) -> Rules {
        parse_policy(policy).unwrap().into()
    }

    fn allows(rules: &Rules, destination: &str, now: u32) -> bool {
        rules.compile(&[]).decide(&destination.parse().unwrap(), Moment(now)).is_ok()
    }

    #[test]
    fn revoking_what_a_wildcard_allows_takes_a_deny_rule_which_allow_undoes() {
        let mut rules = rules("network: {allow: ['*.example.com', a.example.com]}");
        let rule = "a.example.com".parse().unwrap();
        assert_eq!(rules.revoke(&rule, Moment::NEVER), Ok(true));
        assert!(!allows(&rules, "a.example.com:443", 0) && allows(&rules, "b.example.com:443", 0));
        rules.allow(&rule, Moment::NEVER).unwrap();
        assert!(allows(&rules, "a.example.com:443", 0));
    }

    #[test]
    fn a_change_that_would_do_nothing_is_an_error() {
        let mut rules = rules("network: {allow: a.example.com, deny: '*.example.org'}");
        assert!(rules.revoke(&"b.example.com".parse().unwrap(), Moment::NEVER).is_err());
        assert!(rules.allow(&"a.example.org".parse().unwrap(), Moment::NEVER).is_err());
    }

    #[test]
    fn temporary_changes_end_and_leave_the_policy_as_it_was() {
        let mut rules = rules("network: {allow: a.example.com}");
        let before = rules.clone();
        rules.allow(&"b.example.com".parse().unwrap(), Moment(10)).unwrap();
        rules.revoke(&"a.example.com".parse().unwrap(), Moment(10)).unwrap();
        assert!(allows(&rules, "b.example.com:443", 9) && !allows(&rules, "a.example.com:443", 9));
        assert!(!allows(&rules, "b.example.com:443", 10));
        assert_eq!(rules.take_due(Moment(10)).len(), 2);
        assert!(rules == before);
    }
}
