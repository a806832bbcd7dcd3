//! The `network:` section of a policy file.

use std::{collections::HashSet, fmt};

use serde::{Deserialize, Serialize};

use crate::{FileError, Presets, Rule, UnknownPreset, file};

/// What happens to traffic that the rules refuse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// It is stopped and logged.
    #[default]
    Enforce,
    /// It is logged and let through.
    Audit,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Enforce => "enforce",
            Self::Audit => "audit",
        })
    }
}

/// A policy as its author wrote it. The default allows nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Names of presets, whose rules are allowed too.
    pub presets: Vec<String>,
    /// What is allowed.
    pub allow: Vec<Rule>,
    /// What is denied even if it is allowed.
    pub deny: Vec<Rule>,
    /// Whether denials are enforced.
    pub mode: Mode,
}

impl Network {
    /// Reads a policy file or an Agentfile. `origin` names the file in errors.
    ///
    /// The text may be hostile: time and memory are bounded.
    pub fn from_yaml(text: &str, origin: &str) -> Result<Self, FileError> {
        file::read(text, origin)
    }

    /// Writes a whole policy file.
    pub fn to_yaml(&self) -> String {
        file::write(self)
    }

    /// Replaces the presets by their rules, which follow the file's own, and drops repeats.
    pub fn expand(&self, presets: &Presets) -> Result<Self, UnknownPreset> {
        let mut allow = Vec::from_iter(&self.allow);
        for name in &self.presets {
            allow.extend(&presets.require(name)?.allow);
        }
        Ok(Self {
            presets: Vec::new(),
            allow: distinct(allow),
            deny: distinct(&self.deny),
            mode: self.mode,
        })
    }
}

fn distinct<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> Vec<Rule> {
    let mut seen = HashSet::new();
    rules.into_iter().filter(|rule| seen.insert(*rule)).cloned().collect()
}
