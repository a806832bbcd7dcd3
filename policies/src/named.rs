//! The administrator's policies, which have names and can extend each other.

use std::collections::{BTreeMap, HashSet};

use crate::{Document, FileError, Network, Presets, wording::suggest};

/// The text of a policy file, and where it came from.
pub struct Source {
    /// The name of the file, for errors.
    pub origin: String,
    /// What it holds.
    pub text: String,
}

/// Reads policies that may each have `extends: [NAME, ...]` beside `network:`. A policy gets the
/// rules of all that it extends, but not their mode. Presets are expanded.
pub fn read_named(
    sources: &BTreeMap<String, Source>,
    presets: &Presets,
) -> Result<BTreeMap<String, Network>, FileError> {
    let names: Vec<_> = sources.keys().map(String::as_str).collect();
    let mut own = BTreeMap::new();
    for (name, source) in sources {
        own.insert(name.as_str(), read(source, &names, presets)?);
    }
    let flatten = |name: &str| {
        let mut network = Network { mode: own[name].1.mode, ..Network::default() };
        // Each is taken once, so policies that extend each other come to the same rules.
        let (mut seen, mut queue) = (HashSet::from([name]), vec![name]);
        while let Some((parents, rules)) = queue.pop().map(|name| &own[name]) {
            network.allow.extend_from_slice(&rules.allow);
            network.deny.extend_from_slice(&rules.deny);
            network.inbound.extend_from_slice(&rules.inbound);
            queue.extend(parents.iter().map(String::as_str).filter(|parent| seen.insert(parent)));
        }
        (name.to_owned(), network.expand(presets).unwrap_or(network))
    };
    Ok(names.into_iter().map(flatten).collect())
}

fn read(
    source: &Source,
    names: &[&str],
    presets: &Presets,
) -> Result<(Vec<String>, Network), FileError> {
    let document = Document::parse(&source.text, &source.origin)?;
    let file = document.root().section(&["extends", "network"]);
    let parent = |name: &str| match names.contains(&name) {
        true => Ok(name.to_owned()),
        false => Err(format!("there is no policy {name:?} to extend; {}", suggest(name, names))),
    };
    let parents = file.get("extends").items().into_iter();
    let parents = parents.filter_map(|item| item.parse("the name of a policy", parent)).collect();
    let section = Network::section(file.get("network"));
    for item in section.get("presets").items() {
        item.parse("the name of a preset", |name| presets.require(name).map(drop));
    }
    let network = Network::from_section(&section).expand(presets).unwrap_or_default();
    document.problems().into_iter().next().map_or(Ok((parents, network)), Err)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Mode;

    fn named(files: &[(&str, &str)]) -> Result<BTreeMap<String, Network>, FileError> {
        let source = |&(name, text): &(&str, &str)| {
            (name.into(), Source { origin: name.into(), text: text.into() })
        };
        read_named(&files.iter().map(source).collect(), &Presets::builtin())
    }

    #[test]
    fn a_policy_has_the_rules_of_all_that_it_extends_and_its_own_mode() {
        let policies = named(&[
            ("base", "network: {presets: mistral, deny: a.test, mode: audit}"),
            ("team", "extends: [base, agent]\nnetwork: {allow: b.test}"),
            ("agent", "extends: team\nnetwork: {allow: [c.test, b.test]}"),
        ]);
        let agent = &policies.unwrap()["agent"];
        assert_eq!((agent.allow.len(), agent.deny.len(), agent.mode), (4, 1, Mode::Enforce));
    }

    #[test]
    fn an_unknown_parent_or_preset_is_reported_with_its_line() {
        for text in ["\nextends: bsae", "network:\n  presets: [gihtub]"] {
            let error = named(&[("base", ""), ("team", text)]).unwrap_err();
            assert_eq!((error.origin.as_str(), error.line), ("team", 2), "{error}");
        }
    }
}
