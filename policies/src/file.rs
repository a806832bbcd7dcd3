//! Reads and writes whole policy files and preset files.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    Inbound, Mode, Network, Preset, Rule, Target, agent_sandbox,
    http::RequestFilter,
    schema,
    yaml::{self, Document, FileError},
};

impl Network {
    /// Reads a policy file or an Agentfile. `origin` names the file in errors.
    ///
    /// The text may be hostile: time and memory are bounded.
    pub fn from_yaml(text: &str, origin: &str) -> Result<Self, FileError> {
        Document::read(text, origin, |root| {
            agent_sandbox::read(root).map_or_else(|| schema::read(root), |(network, _)| network)
        })
    }

    /// Writes a whole policy file.
    pub fn to_yaml(&self) -> String {
        #[derive(Serialize)]
        struct Section<'a> {
            presets: &'a [String],
            allow: Vec<Item<'a>>,
            deny: Vec<Item<'a>>,
            #[serde(skip_serializing_if = "Vec::is_empty")]
            inbound: Vec<InboundItem>,
            mode: Mode,
        }
        let Self { presets, allow, deny, inbound, mode } = self;
        yaml::network_file(&Section {
            presets,
            allow: items(allow),
            deny: items(deny),
            inbound: inbound.iter().map(InboundItem::from).collect(),
            mode: *mode,
        })
    }
}

impl Preset {
    /// Reads a policy file that has only `allow`. A comment on its first line describes it.
    pub fn from_yaml(name: &str, text: &str, origin: &str) -> Result<Self, FileError> {
        let network = Network::from_yaml(text, origin)?;
        let misplaced = [
            ("deny", !network.deny.is_empty()),
            ("inbound", !network.inbound.is_empty()),
            ("presets", !network.presets.is_empty()),
            ("mode", network.mode != Mode::Enforce),
        ];
        if let Some((key, _)) = misplaced.iter().find(|(_, present)| *present) {
            let line = text.lines().position(|line| line.contains(&format!("{key}:")));
            return Err(FileError {
                origin: origin.into(),
                line: line.map_or(1, |index| index + 1),
                column: 1,
                message: format!("a preset holds only \"allow\"; move {key:?} to the policy"),
            });
        }
        Ok(Self::new(name, text, network.allow))
    }

    /// Writes its rules as a preset file.
    pub fn rules_as_yaml(&self) -> String {
        yaml::network_file(&BTreeMap::from([("allow", items(&self.allow))]))
    }
}

/// A rule as it stands in a file.
#[derive(Serialize)]
#[serde(untagged)]
enum Item<'a> {
    Text(&'a Rule),
    Mapping {
        host: Rule,
        #[serde(flatten)]
        filter: &'a RequestFilter,
    },
}

fn items(rules: &[Rule]) -> Vec<Item<'_>> {
    let item = |rule| match Rule::requests(rule) {
        Some(filter) => Item::Mapping { host: rule.plain(), filter },
        None => Item::Text(rule),
    };
    rules.iter().map(item).collect()
}

#[derive(Serialize)]
#[serde(untagged)]
enum InboundItem {
    Port(u16),
    Range(String),
    Mapping { port: Box<Self>, from: String },
}

impl From<&Inbound> for InboundItem {
    fn from(&Inbound { ports, from }: &Inbound) -> Self {
        let port = match ports.first() == ports.last() {
            true => Self::Port(ports.first()),
            false => Self::Range(ports.to_string()),
        };
        match from {
            Some(from) => {
                Self::Mapping { port: port.into(), from: Target::Network(from).to_string() }
            }
            None => port,
        }
    }
}
