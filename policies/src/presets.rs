//! Named lists of allow rules.

use std::{borrow::Cow, collections::HashSet, hash::Hash};

use crate::{
    Document, Network, Rule, narrow, schema,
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
    /// Takes the description from the comment on the first line of `text`, the preset's file.
    pub(crate) fn new(name: &str, text: &str, allow: Vec<Rule>) -> Self {
        let lines = text.trim_start_matches('\u{feff}').split(['\r', '\n']);
        let first = lines.map(str::trim).find(|line| !matches!(*line, "" | "---"));
        let comment = first.and_then(|line| line.strip_prefix('#')).unwrap_or_default();
        Self {
            name: name.into(),
            aliases: Vec::new(),
            description: Vec::from_iter(comment.split_whitespace()).join(" "),
            allow,
        }
    }

    /// Whether this is its name or an alias, in any case.
    fn is_called(&self, name: &str) -> bool {
        self.names().any(|known| known.eq_ignore_ascii_case(name))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.aliases).map(String::as_str)
    }
}

/// The presets that a policy can name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Presets(Vec<Preset>);

/// A name that no preset has, or a limit that the preset cannot take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct UnknownPreset {
    /// The name as it was written.
    pub name: String,
    message: String,
}

impl Presets {
    /// The presets that ship with agentbox.
    pub fn builtin() -> Self {
        let presets = BUILTIN.iter().map(|&(name, aliases, text)| {
            let network =
                Document::read(text, name, schema::read).expect("embedded presets are valid");
            let aliases = aliases.iter().map(|&alias| alias.into()).collect();
            Preset { aliases, ..Preset::new(name, text, network.allow) }
        });
        Self(presets.collect())
    }

    /// Adds a preset. One that goes by the same name is replaced, under all its names.
    pub fn insert(&mut self, new: Preset) {
        match self.0.iter_mut().find(|old| old.is_called(&new.name)) {
            Some(old) => (old.description, old.allow) = (new.description, new.allow),
            None => self.0.insert(self.0.partition_point(|old| old.name < new.name), new),
        }
    }

    /// Finds a preset by its name or an alias, in any case. After a colon the name may have a limit,
    /// as in `npm:read-only` and `github:acme/app`.
    pub fn get(&self, name: &str) -> Option<Cow<'_, Preset>> {
        self.require(name).ok()
    }

    /// Like [`Presets::get`], with an error that suggests the nearest name.
    pub fn require(&self, name: &str) -> Result<Cow<'_, Preset>, UnknownPreset> {
        let error = |message| UnknownPreset { name: name.into(), message };
        let (base, limit) = name.split_once(':').map_or((name, None), |it| (it.0, Some(it.1)));
        let preset = self.iter().find(|preset| preset.is_called(base)).ok_or_else(|| {
            let advice = suggest(base, &Vec::from_iter(self.iter().flat_map(Preset::names)));
            error(format!("unknown preset {}; {advice}", quote(base)))
        })?;
        let Some(limit) = limit else { return Ok(Cow::Borrowed(preset)) };
        let is_shipped = BUILTIN.iter().any(|(name, ..)| *name == preset.name);
        let allow =
            narrow::preset(&preset.name, is_shipped, &preset.allow, limit).map_err(|problem| {
                error(format!("cannot use the preset {}: {problem}", quote(name)))
            })?;
        let (name, description) = (format!("{}:{limit}", preset.name), preset.description.clone());
        Ok(Cow::Owned(Preset { name, aliases: Vec::new(), description, allow }))
    }

    /// Every preset once, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Preset> {
        self.0.iter()
    }
}

impl Network {
    /// Replaces the presets by their rules, which follow the file's own, and drops repeats.
    pub fn expand(&self, presets: &Presets) -> Result<Self, UnknownPreset> {
        let named = distinct(&self.presets).into_iter().map(|name| presets.require(&name));
        let named = named.collect::<Result<Vec<_>, _>>()?;
        let allow = self.allow.iter().chain(named.iter().flat_map(|preset| &preset.allow));
        Ok(Self {
            presets: Vec::new(),
            allow: distinct(allow),
            deny: distinct(&self.deny),
            inbound: distinct(&self.inbound),
            mode: self.mode,
        })
    }
}

fn distinct<'a, T: Clone + Eq + Hash + 'a>(items: impl IntoIterator<Item = &'a T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(*item)).cloned().collect()
}
