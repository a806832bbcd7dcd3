//! The policy file of mattolson/agent-sandbox, whose proxy passes HTTP and HTTPS to listed hosts.

mod domains;
mod secret;
mod services;

pub use self::secret::Secret;
use crate::{Network, Node, Rule, Target};

const KEYS: &[&str] = &["services", "domains"];

pub(crate) fn is_used_by(root: Node<'_>) -> bool {
    root.is_mapping() && root.entries("").iter().any(|(name, ..)| KEYS.contains(name))
}

/// `None` for a file in our own format.
pub(crate) fn read(root: Node<'_>) -> Option<(Network, Vec<Secret>)> {
    if !is_used_by(root) {
        return None;
    }
    let file = root.section_with(KEYS, |key| {
        (key == "network").then(|| "use either \"network\", or \"services\" and \"domains\"".into())
    });
    let (mut presets, mut allow, mut secrets) = (Vec::new(), Vec::new(), Vec::new());
    for service in services::read(file.get("services")) {
        presets.extend(service.preset);
        allow.extend(service.rules);
        secrets.extend(service.secret);
    }
    for entry in domains::read(file.get("domains")) {
        if let Some(replaced) = &entry.replaces {
            let stays = |rule: &Rule| rule.target() != replaced;
            allow.retain(stays);
            secrets.iter_mut().for_each(|secret: &mut Secret| secret.rules.retain(stays));
        }
        allow.extend(entry.rules);
        secrets.extend(entry.secrets);
    }
    secrets.retain(|secret| !secret.rules.is_empty());
    let allow = most_specific_first(allow);
    Some((Network { presets, allow, ..Network::default() }, secrets))
}

/// That proxy judges a host by its most specific entry alone, where our rules add up.
fn most_specific_first(rules: Vec<Rule>) -> Vec<Rule> {
    let wildcards = rules.iter().filter_map(|rule| match rule.target() {
        Target::Wildcard(name) => Some(name.as_str()),
        _ => None,
    });
    let wildcards: std::collections::HashSet<_> = wildcards.collect();
    let is_below_another = |rule: &Rule| match rule.target() {
        Target::Name(name) => name.ancestry().any(|parent| wildcards.contains(parent)),
        Target::Wildcard(name) => name.ancestry().skip(1).any(|parent| wildcards.contains(parent)),
        _ => false,
    };
    let alone = |rule: &Rule| {
        let is_limited = rule.requests().is_some() || rule.ports().is_some();
        let mut filter = rule.requests().cloned().unwrap_or_default();
        filter.only = is_limited && is_below_another(rule);
        rule.limited_to(filter).unwrap_or_else(|_| rule.clone())
    };
    rules.iter().map(alone).collect()
}
