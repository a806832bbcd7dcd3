//! The host's paths that flags and files add to a sandbox.

use std::path::{self, Path};

use agentbox_sandbox::Mount;
use anyhow::{Context, Result};

use super::args::Args;
use crate::{
    config::{Settings, values},
    trust,
};

/// The home that Agentfiles written for containers assume.
const AGENT_HOME: &str = "/home/agent";

/// A later mount replaces an earlier one of the same target.
pub fn mounts(args: &Args, settings: &Settings, is_native: bool) -> Result<Vec<Mount>> {
    let mut mounts: Vec<Mount> = Vec::new();
    let mut add = |named: &Path, target: Option<&Path>, read_only| -> Result<()> {
        let source = trust::resolve(named)?;
        source.metadata().with_context(|| format!("cannot mount {}", named.display()))?;
        let target = match target.map(|target| (target, target.strip_prefix(AGENT_HOME))) {
            Some((_, Ok(rest))) if is_native => Path::new("~").join(rest),
            Some((target, _)) => target.into(),
            None if values::has_parent(named) => source.clone(),
            None => path::absolute(named)?,
        };
        mounts.retain(|earlier| earlier.target != target);
        mounts.push(Mount { source, target, read_only });
        Ok(())
    };
    settings.mounts.iter().try_for_each(|m| add(&m.source, Some(&m.target), m.read_only))?;
    args.files.rw.iter().try_for_each(|path| add(path, None, false))?;
    args.files.ro.iter().try_for_each(|path| add(path, None, true))?;
    // A folder that is mounted later would cover the mounts inside it.
    mounts.sort_by_key(|mount| (mount.target.starts_with("~"), mount.target.components().count()));
    Ok(mounts)
}
