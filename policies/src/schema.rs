//! The keys and values of a policy file.

use crate::{
    Inbound, Mode, Network, Node, Rule, Section, mapping, syntax::MAX_TEXT_BYTES, wording::quote,
};

/// The top-level keys of an Agentfile. A policy file may have them all; only `network` counts.
/// A profile has all but the last.
pub const FILE_KEYS: &[&str] = &[
    "network",
    "agent",
    "env",
    "workspace",
    "mounts",
    "redact",
    "container",
    "resources",
    "native",
    "credentials",
    "deny_all_else",
    "profiles",
];
/// The keys under `network:`.
const NETWORK_KEYS: &[&str] = &["presets", "allow", "deny", "inbound", "mode", "deny_all_else"];

const PRESET: &str = "the name of a preset, such as github";

pub(crate) fn read(root: Node<'_>) -> Network {
    let misplaced =
        |key: &str| NETWORK_KEYS.contains(&key).then_some("indent it under \"network:\"");
    let file = root.section_with(FILE_KEYS, |key| misplaced(key).map(Into::into));
    Network::from_section(&Network::section(file.get("network")))
}

impl Network {
    /// Checks the keys of a `network:` section.
    pub fn section(node: Node<'_>) -> Section<'_> {
        if !node.is_null() && !node.is_mapping() {
            node.add_problem(
                "\"network\" holds the keys presets, allow, deny, inbound and mode; \
                 write rules under \"allow:\"",
            );
        }
        let misplaced =
            |key: &str| FILE_KEYS.contains(&key).then_some("it belongs at the top level");
        node.section_with(NETWORK_KEYS, |key| misplaced(key).map(Into::into))
    }

    /// Reads a `network:` section. Its faults are noted in the document.
    pub fn from_section(section: &Section<'_>) -> Self {
        let modes = [("enforce", Mode::Enforce), ("audit", Mode::Audit)];
        Self {
            presets: list(section.get("presets"), |item| scalar(item, PRESET, |it| Ok(it.into()))),
            allow: list(section.get("allow"), Rule::from_node),
            deny: list(section.get("deny"), Rule::from_node),
            inbound: list(section.get("inbound"), Inbound::from_node),
            mode: section.get("mode").choice(&modes).unwrap_or_default(),
        }
    }
}

impl Rule {
    /// Reads one item of a list of rules. Its faults are noted in the document.
    pub fn from_node(item: Node<'_>) -> Option<Self> {
        if !item.is_mapping() {
            return scalar(item, mapping::PLAIN_RULE, |text| {
                text.parse::<Self>().map_err(|it| it.to_string())
            });
        }
        let (host, filter) = mapping::read(item);
        host.parse(mapping::HOST, |text| {
            let plain = Self::parse_plain(text).map_err(|it| format!("{}: {it}", quote(text)))?;
            plain.limited_to(filter)
        })
    }
}

fn list<'a, T>(node: Node<'a>, read: impl Fn(Node<'a>) -> Option<T>) -> Vec<T> {
    node.items().into_iter().take_while(|item| item.count_rule()).filter_map(read).collect()
}

fn scalar<T>(item: Node<'_>, expected: &str, parse: fn(&str) -> Result<T, String>) -> Option<T> {
    item.parse(expected, |text| match text {
        _ if item.is_number() => Err(format!("found the number {text}; write {expected}")),
        _ if text.len() > MAX_TEXT_BYTES => {
            Err(format!("found the overlong text {}; write {expected}", quote(text)))
        }
        _ => parse(text),
    })
}
