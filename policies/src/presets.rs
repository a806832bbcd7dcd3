//! Named lists of allow rules.

use crate::{
    Network, Rule,
    wording::{quote, suggest},
};

macro_rules! embed {
    ($($name:literal $(or $alias:literal)*),* $(,)?) => {
        &[$(($name, &[$($alias),*], include_str!(concat!("../presets/", $name, ".yaml")))),*]
    };
}

/// Name, aliases and text. Each is a policy file whose first line, a comment, describes it.
const BUILTIN: &[(&str, &[&str], &str)] = embed![
    "anthropic" or "claude",
    "bitbucket",
    "copilot",
    "dockerhub",
    "factory",
    "github",
    "gitlab",
    "go",
    "google-ai" or "gemini",
    "hermes",
    "huggingface",
    "jetbrains",
    "jetbrains-ai",
    "maven",
    "mistral",
    "openai" or "codex",
    "opencode",
    "pi",
    "rubygems",
    "vscode",
];

/// The hosts that one service needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Preset {
    /// Its name.
    pub name: String,
    /// Other names for it.
    pub aliases: Vec<String>,
    /// One line on what it is for.
    pub description: String,
    /// The rules that it stands for.
    pub allow: Vec<Rule>,
}

impl Preset {
    fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.aliases).map(String::as_str)
    }
}

/// The presets that a policy can name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Presets(Vec<Preset>);

/// A name that no preset has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown preset {}; {advice}", quote(.name))]
pub struct UnknownPreset {
    /// The name as it was written.
    pub name: String,
    advice: String,
}

impl Presets {
    /// The presets that ship with agentbox.
    pub fn builtin() -> Self {
        let presets = BUILTIN.iter().map(|&(name, aliases, text)| Preset {
            name: name.into(),
            aliases: aliases.iter().map(|&alias| alias.into()).collect(),
            description: text.lines().next().unwrap_or_default().trim_start_matches("# ").into(),
            allow: Network::from_yaml(text, name).expect("embedded presets are valid").allow,
        });
        Self(presets.collect())
    }

    /// Finds a preset by its name or an alias, in any case.
    pub fn get(&self, name: &str) -> Option<&Preset> {
        self.iter().find(|preset| preset.names().any(|known| known.eq_ignore_ascii_case(name)))
    }

    /// Like [`Presets::get`], with an error that suggests the nearest name.
    pub fn require(&self, name: &str) -> Result<&Preset, UnknownPreset> {
        self.get(name).ok_or_else(|| UnknownPreset {
            name: name.into(),
            advice: suggest(name, &Vec::from_iter(self.iter().flat_map(Preset::names))),
        })
    }

    /// Every preset once, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Preset> {
        self.0.iter()
    }
}
