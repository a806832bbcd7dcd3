//! The allow rules that a run could have done without.

use std::collections::HashSet;

use agentbox_api::log::{Allowed, Kind};
use agentbox_policies::{Host, Mode, Moment, Network, Policy, Rule, yaml};

/// Comments for the top of the learned policy.
pub fn comments(network: &Network, allowed: &Allowed) -> String {
    let unneeded = find(network, allowed);
    if unneeded.is_empty() {
        return String::new();
    }
    if allowed.is_partial || allowed.lost() > 0 {
        return yaml::comment("Not all of this run was counted, so unneeded rules are not known.");
    }
    unneeded
        .iter()
        .map(|rule| yaml::comment(&format!("Never needed in this run: {rule}")))
        .collect()
}

fn find<'a>(network: &'a Network, allowed: &Allowed) -> Vec<&'a Rule> {
    let mut needed = HashSet::<Rule>::new();
    let all = policy_of(&network.allow);
    // Such a rule may be needed even where another one opens the same port.
    let unchecked = policy_of(network.allow.iter().filter(|rule| rule.is_unchecked()));
    let accesses = || allowed.rows.iter().map(|row| &row.access);
    for flow in accesses().filter(|it| matches!(it.kind, Kind::Connect | Kind::Packet)) {
        let hosts = [flow.name.clone().map(Host::Name), flow.address.map(Host::Address)];
        for to in hosts.into_iter().flatten().map(|host| flow.at(host)) {
            let rules = [&all, &unchecked].map(|policy| policy.decide(&to, Moment(0)).ok());
            needed.extend(rules.into_iter().flatten().cloned());
        }
    }
    // Any one rule for a name lets it be looked up.
    let for_flows = policy_of(&needed);
    for name in accesses().filter(|it| it.kind == Kind::Dns).filter_map(|it| it.destination()) {
        if for_flows.decide(&name, Moment(0)).is_err() {
            needed.extend(all.decide(&name, Moment(0)).ok().cloned());
        }
    }
    // Requests that pass are not logged, so of a host's request rules all or none were needed.
    let hosts = HashSet::<Rule>::from_iter(needed.iter().map(Rule::plain));
    let is_needed = |rule: &Rule| {
        needed.contains(rule) || rule.requests().is_some() && hosts.contains(&rule.plain())
    };
    network.allow.iter().filter(|rule| !is_needed(rule)).collect()
}

fn policy_of<'a>(allow: impl IntoIterator<Item = &'a Rule>) -> Policy {
    Policy::new(allow.into_iter().map(|rule| (rule.clone(), Moment::NEVER)), [], Mode::Enforce)
}
