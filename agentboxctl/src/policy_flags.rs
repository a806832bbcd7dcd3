//! A policy, from flags and a file.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use agentbox_policies::{MAX_FILE_BYTES, Network, Presets, Rule};
use anyhow::{Context, Result};

use crate::terminal::say;

#[derive(clap::Args)]
pub struct PolicyFlags {
    /// Allow a name, *.wildcard, NAME:PORT, address, range or host:PORT
    #[arg(long, value_name = "RULE")]
    allow: Vec<Rule>,
    /// Allow the hosts of a service, such as anthropic or github
    #[arg(long, value_name = "NAME")]
    preset: Vec<String>,
    /// Start from this policy file
    #[arg(long, value_name = "FILE")]
    pub policy: Option<PathBuf>,
}

impl PolicyFlags {
    /// The file's policy with the flags added and the presets expanded.
    pub fn network(&self) -> Result<Network> {
        let mut network = match &self.policy {
            Some(path) => parse(&read(path)?, path)?,
            None => Network::default(),
        };
        network.allow.extend_from_slice(&self.allow);
        network.presets.extend_from_slice(&self.preset);
        expand(&network)
    }
}

/// Reads a policy file, or enough of an oversized one for the parser to refuse it.
pub fn read(path: &Path) -> Result<String> {
    let mut text = String::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_string(&mut text))
        .with_context(|| format!("cannot read the policy file {}", path.display()))?;
    Ok(text)
}

pub fn parse(text: &str, path: &Path) -> Result<Network> {
    Ok(Network::from_yaml(text, &path.to_string_lossy())?)
}

/// Expands the presets of a policy that is about to be used, and warns of its wide rules.
pub fn expand(network: &Network) -> Result<Network> {
    network.allow.iter().for_each(warn);
    Ok(network.expand(&Presets::builtin())?)
}

pub fn warn(allowed: &Rule) {
    if let Some(warning) = allowed.warning() {
        say(format_args!("warning: {warning}"));
    }
}
