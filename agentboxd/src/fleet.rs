//! The administrator's files: named policies, and the bounds on every sandbox.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentbox_api::paths::{CONFIG_DIR, STATE_DIR};
use agentbox_policies::{Mode, Moment, Network, Policy, Preset, Presets, Rule, Source, read_named};
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::{
    clock,
    host::files,
    kernel::nft,
    sandbox::{Policies, Rules},
};

/// Read together and swapped whole.
#[derive(Default, Serialize, Deserialize)]
pub struct Fleet {
    pub policies: BTreeMap<String, Network>,
    pub deny: Vec<Rule>,
    pub ceiling: Option<Network>,
    /// Changes with the content. A sandbox stores the one that it has followed.
    #[serde(default)]
    pub revision: u64,
    #[serde(skip)]
    compiled: std::sync::OnceLock<Option<Arc<Policy>>>,
    #[serde(skip)]
    bounds: std::sync::OnceLock<Policy>,
}

/// A copy of the last files that were good, for a daemon that starts when they are not.
fn last_good() -> PathBuf {
    Path::new(STATE_DIR).join("fleet-1.json")
}

impl Fleet {
    pub fn read() -> Result<Self> {
        let root = Path::new(CONFIG_DIR);
        let mut presets = Presets::builtin();
        for (name, source) in sources_in(&root.join("presets"))? {
            presets.insert(Preset::from_yaml(&name, &source.text, &source.origin)?);
        }
        let alone = |file: &str| -> Result<Option<Network>> {
            let sources = source(&root.join(file))?.map(|source| (String::new(), source));
            Ok(read_named(&sources.into_iter().collect(), &presets)?.into_values().next())
        };
        let deny = alone("deny.yaml")?.unwrap_or_default();
        ensure!(
            deny.allow.is_empty(),
            "{CONFIG_DIR}/deny.yaml can only deny: move its allow rules to ceiling.yaml"
        );
        let ceiling = alone("ceiling.yaml")?;
        let is_enforced = |network: &Network| network.mode == Mode::Enforce;
        ensure!(
            is_enforced(&deny) && ceiling.as_ref().is_none_or(is_enforced),
            "deny.yaml and ceiling.yaml in {CONFIG_DIR} are always enforced: remove their mode"
        );

        let policies = read_named(&sources_in(&root.join("policies"))?, &presets)?;
        let fleet = Self { policies, deny: deny.deny, ceiling, ..Self::default() };
        if let Some(ceiling) = &fleet.ceiling {
            Rules::from(ceiling.clone())
                .check()
                .map_err(anyhow::Error::msg)
                .context("in ceiling.yaml")?;
        }
        for (name, network) in &fleet.policies {
            Policies::for_container(&network.clone().into(), &fleet)
                .map_err(anyhow::Error::msg)
                .and_then(|policies| nft::check_ranges(&policies.enforced.ranges(clock::now())))
                .with_context(|| format!("in {CONFIG_DIR}/policies/{name}.yaml"))?;
        }
        Ok(fleet)
    }

    /// Gives it its revision, as the successor of `last`.
    pub fn succeeding(self, last: &Self) -> Self {
        let is_same = (&self.policies, &self.deny, &self.ceiling)
            == (&last.policies, &last.deny, &last.ceiling);
        Self { revision: if is_same { last.revision } else { rand::random() }, ..self }
    }

    /// The deny rules that bind every sandbox.
    pub fn forbidden(&self) -> Vec<Rule> {
        self.deny
            .iter()
            .chain(self.ceiling.iter().flat_map(|ceiling| &ceiling.deny))
            .cloned()
            .collect()
    }

    pub fn save(&self) -> Result<()> {
        files::replace(&last_good(), &serde_json::to_vec(self)?, 0o600)?;
        // Unlike the rest of the daemon's state, it is of use after a reboot.
        Ok(fs::File::open(last_good())?.sync_all()?)
    }

    /// What was last read without fault. Failing that, a ceiling that allows nothing.
    pub fn fallback() -> Self {
        let saved = fs::read(last_good()).ok().and_then(|text| serde_json::from_slice(&text).ok());
        saved.unwrap_or_else(|| Self { ceiling: Some(Network::default()), ..Self::default() })
    }

    /// The most that any sandbox may reach.
    pub fn bounds(&self) -> &Policy {
        self.bounds.get_or_init(|| self.compile_bounds(Mode::Enforce))
    }

    pub fn compile_bounds(&self, mode: Mode) -> Policy {
        match &self.ceiling {
            None => Policy::anything(self.forbidden(), mode),
            Some(ceiling) => {
                let allow = ceiling.allow.iter().map(|rule| (rule.clone(), Moment::NEVER));
                Policy::new(allow, self.forbidden(), mode)
            }
        }
    }

    pub fn compiled_ceiling(&self) -> Option<Arc<Policy>> {
        self.compiled.get_or_init(|| self.ceiling.as_ref().map(|it| Arc::new(it.into()))).clone()
    }
}

fn source(path: &Path) -> Result<Option<Source>> {
    match fs::read_to_string(path) {
        // A link to nothing is more likely a mistake than a wish for no bounds.
        Err(error) if error.kind() == io::ErrorKind::NotFound && !path.is_symlink() => Ok(None),
        text => {
            let text = text.with_context(|| format!("cannot read {}", path.display()))?;
            Ok(Some(Source { origin: path.display().to_string(), text }))
        }
    }
}

fn sources_in(folder: &Path) -> Result<BTreeMap<String, Source>> {
    let mut sources = BTreeMap::new();
    for file in files::names_in(folder) {
        if let Some(name) = file.strip_suffix(".yaml").filter(|name| !name.starts_with('.')) {
            sources.extend(source(&folder.join(&file))?.map(|source| (name.to_owned(), source)));
        }
    }
    Ok(sources)
}
