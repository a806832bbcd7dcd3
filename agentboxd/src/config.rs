//! Loading the administrator's files in `/etc/agentbox`.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use agentbox_api::{
    Backend,
    paths::{CONFIG_DIR, STATE_DIR},
};
use agentbox_policies::{Mode, Network, Preset, Presets, Rules, Source, read_named};
use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::{
    clock,
    health::{Health, Subject},
    host::files,
    policy::{CompiledPolicy, Fleet},
};

/// The files that were last read without a fault.
pub struct Config {
    fleet: Mutex<Arc<Fleet>>,
    health: Arc<Health>,
}

impl Config {
    /// If the files are bad, the last good ones hold. If there are none, everything is denied.
    pub fn load(health: Arc<Health>) -> Self {
        let saved = fs::read(last_good()).ok().and_then(|text| serde_json::from_slice(&text).ok());
        let config =
            Self { fleet: Mutex::new(Arc::new(saved.unwrap_or_else(Fleet::closed))), health };
        // A fault is reported as a problem, and the daemon starts all the same.
        let _ = config.replace(read());
        config
    }

    pub fn fleet(&self) -> Arc<Fleet> {
        self.fleet.lock().clone()
    }

    /// Reads the files again. If they are bad, nothing changes.
    pub async fn reload(&self) -> Result<()> {
        self.replace(spawn_blocking(read).await?)
    }

    fn replace(&self, read: Result<Fleet>) -> Result<()> {
        let mut fleet = read
            .context("the files in /etc/agentbox were not loaded, and the last good ones hold")
            .inspect_err(|error| self.health.set_problem(Subject::Config, format!("{error:#}")))?;
        self.health.clear_problem(Subject::Config);
        let last = self.fleet();
        fleet.revision = if fleet.has_same_rules(&last) { last.revision } else { rand::random() };
        save(&fleet).unwrap_or_else(|error| log::warn!("{error:#}"));
        *self.fleet.lock() = Arc::new(fleet);
        Ok(())
    }
}

/// A copy of the last good files, for a daemon that starts while they are bad.
fn last_good() -> PathBuf {
    Path::new(STATE_DIR).join("fleet-1.json")
}

fn save(fleet: &Fleet) -> Result<()> {
    files::replace(&last_good(), &serde_json::to_vec(fleet)?, 0o600)?;
    // Unlike the rest of the daemon's state, this file is needed after a reboot.
    Ok(fs::File::open(last_good())?.sync_all()?)
}

fn read() -> Result<Fleet> {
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
        deny.allow.is_empty() && deny.inbound.is_empty(),
        "{CONFIG_DIR}/deny.yaml can only deny: move its allow and inbound rules to ceiling.yaml"
    );
    let ceiling = alone("ceiling.yaml")?;
    let is_enforced = |network: &Network| network.mode == Mode::Enforce;
    ensure!(
        is_enforced(&deny) && ceiling.as_ref().is_none_or(is_enforced),
        "deny.yaml and ceiling.yaml in {CONFIG_DIR} are always enforced: remove their mode"
    );

    let policies = read_named(&sources_in(&root.join("policies"))?, &presets)?;
    let fleet = Fleet::new(policies, deny.deny, ceiling);
    if let Some(ceiling) = &fleet.ceiling {
        Rules::from(ceiling.clone())
            .check()
            .map_err(anyhow::Error::msg)
            .context("in ceiling.yaml")?;
    }
    for (name, network) in &fleet.policies {
        CompiledPolicy::new(&network.clone().into(), Backend::Container, &fleet, clock::now())
            .and_then(|policy| policy.enforced.check_size(clock::now()))
            .map_err(anyhow::Error::msg)
            .with_context(|| format!("in {CONFIG_DIR}/policies/{name}.yaml"))?;
    }
    Ok(fleet)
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
