//! A policy, from flags and a file.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use agentbox_policies::{Network, Presets, Rule};
use agentbox_sandbox::Workload;
use anyhow::Result;

use crate::{presets, proxy, terminal::say};

#[derive(Default, clap::Args)]
pub struct PolicyFlags {
    /// Allow a name, *.wildcard, NAME:PORT, address, range or host:PORT, or some requests: '{host: NAME, methods: [GET]}'
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Allow the hosts of a service, such as anthropic, npm:read-only or github:OWNER/REPO
    #[arg(long, value_name = "NAME")]
    preset: Vec<String>,
    /// Start from this policy file or list of hosts, in place of an Agentfile's network section
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

impl PolicyFlags {
    /// What `--allow` and `--preset` name.
    pub fn given(&self) -> Network {
        Network { allow: self.allow.clone(), presets: self.preset.clone(), ..Network::default() }
    }

    /// Adds the flags to `base`, or to the policy file, which `read` reads. Deny rules always stay.
    pub fn over(
        &self,
        base: Network,
        read: impl FnOnce(&Path) -> Result<String>,
    ) -> Result<Network> {
        let mut network = base;
        if let Some(path) = &self.policy {
            let file = parse(&read(path)?, path)?;
            network = Network { deny: [network.deny, file.deny].concat(), ..file };
        }
        self.allow.iter().for_each(warn_if_preset);
        network.allow.extend_from_slice(&self.allow);
        network.presets.extend_from_slice(&self.preset);
        Ok(network)
    }
}

pub fn parse(text: &str, path: &Path) -> Result<Network> {
    let (network, warnings) = Network::import(text, &path.to_string_lossy())?;
    warnings.iter().for_each(|it| say(format_args!("warning: {}: {it}", path.display())));
    Ok(network)
}

fn warn_if_preset(allowed: &Rule) {
    let name = allowed.to_string();
    if !name.contains(['.', ':']) && presets::known().is_ok_and(|known| known.get(&name).is_some())
    {
        say(format_args!(
            "warning: --allow {name} is a host's name; for the preset, write --preset {name}"
        ));
    }
}

/// Expands the presets of a policy that is about to be used, and warns of its wide rules.
pub async fn expand(
    network: &Network,
    image: Option<presets::Image<'_>>,
    workload: Option<&Workload>,
) -> Result<Network> {
    network.allow.iter().for_each(warn_if_shared);
    let expanded = presets::expand(network, image, workload).await?;
    proxy::warn_if_allowed(&expanded);
    warn_if_overridden(network, &expanded)?;
    Ok(expanded)
}

/// Warns of request rules that a plain rule makes useless: once for each pair of rules or presets
/// that the user has `written`. `expanded` is that policy with the rules of its presets.
pub fn warn_if_overridden(written: &Network, expanded: &Network) -> Result<()> {
    let narrow = expanded.allow.iter().filter(|rule| rule.requests().is_some());
    let overridden = Vec::from_iter(narrow.filter_map(|narrow| {
        Some((narrow, expanded.allow.iter().find(|plain| plain.overrides(narrow))?))
    }));
    if overridden.is_empty() {
        return Ok(());
    }
    let known = if written.presets.is_empty() { Presets::default() } else { presets::known()? };
    let named = Vec::from_iter(written.presets.iter().filter_map(|it| Some((it, known.get(it)?))));
    let origin = |rule: &Rule| match named.iter().find(|(_, preset)| preset.allow.contains(rule)) {
        Some((name, _)) if !written.allow.contains(rule) => format!("the preset {name}"),
        _ => format!("the rule {rule}"),
    };
    let mut hosts = BTreeMap::<_, BTreeSet<_>>::new();
    for (narrow, plain) in overridden {
        hosts
            .entry((origin(narrow), origin(plain)))
            .or_default()
            .insert(narrow.plain().to_string());
    }
    for ((narrow, plain), hosts) in hosts {
        say(format_args!(
            "warning: {narrow} limits nothing at {}, because {plain} allows every request there; \
             to have the limit, remove {plain}",
            Vec::from_iter(hosts).join(", ")
        ));
    }
    Ok(())
}

/// Warns of a rule that opens more than it seems to.
pub fn warn(allowed: &Rule) {
    warn_if_shared(allowed);
    proxy::warn_if_allowed(&Network { allow: vec![allowed.clone()], ..Network::default() });
}

fn warn_if_shared(allowed: &Rule) {
    if let Some(warning) = allowed.warning() {
        say(format_args!("warning: {warning}"));
    }
}
