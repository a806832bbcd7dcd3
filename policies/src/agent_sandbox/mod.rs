//! The policy file of mattolson/agent-sandbox, whose proxy passes HTTP and HTTPS to listed hosts.

use crate::{Network, Node, Presets, Rule, Target, wording::quote};

const KEYS: &[&str] = &["services", "domains"];
const MAPPING: &str = "a mapping here restricts methods, paths or repositories, which agentbox \
    does not see, and allowing its whole host would widen the policy; if that is what you want, \
    write the name alone";

pub(crate) fn is_used_by(root: Node<'_>) -> bool {
    root.is_mapping() && root.entries("").iter().any(|(name, ..)| KEYS.contains(name))
}

/// `None` for a file in our own format.
pub(crate) fn read(root: Node<'_>) -> Option<Network> {
    if !is_used_by(root) {
        return None;
    }
    let file = root.section_with(KEYS, |key| {
        (key == "network").then(|| "use either \"network\", or \"services\" and \"domains\"".into())
    });
    let mut network = Network::default();
    let shipped = Presets::builtin();
    for name in items(file.get("services"), "the name of a service", Ok) {
        // That proxy passes no SSH, so a preset with other ports would allow more.
        match shipped.get(name).filter(|preset| !preset.allow.iter().all(is_web)) {
            Some(preset) => {
                network.allow.extend(preset.allow.iter().filter(|r| is_web(r)).cloned())
            }
            None => network.presets.push(name.into()),
        }
    }
    network.allow.extend(items(file.get("domains"), "a host name", domain).into_iter().flatten());
    Some(network)
}

fn items<'a, T>(list: Node<'a>, expected: &str, parse: fn(&'a str) -> Result<T, String>) -> Vec<T> {
    let read = |item: Node<'a>| {
        if item.is_mapping() {
            item.add_problem(MAPPING);
        }
        item.parse(expected, parse)
    };
    list.items().into_iter().take_while(|item| item.count_rule()).filter_map(read).collect()
}

fn domain(text: &str) -> Result<Vec<Rule>, String> {
    let parse = |text: &str| text.parse::<Rule>().map_err(|error| error.to_string());
    let rule = parse(text)?;
    match rule.target() {
        Target::Name(_) | Target::Wildcard(_) if is_web(&rule) => Ok(vec![rule]),
        // Without a port, an address would be open on all.
        Target::Network(range) if is_web(&rule) && range.prefix_len() == range.max_prefix_len() => {
            let on = |port| parse(&std::net::SocketAddr::new(range.addr(), port).to_string());
            Ok(vec![on(80)?, on(443)?])
        }
        _ => Err(format!(
            "{} is not a host; ports and ranges need a file with \"network:\" and \"allow:\"",
            quote(text)
        )),
    }
}

fn is_web(rule: &Rule) -> bool {
    rule.ports().is_none()
}
