//! `agentboxd cleanup`: leaving the host as if agentbox had never run.

use std::{collections::BTreeSet, fs};

use agentbox_api::{
    SandboxId,
    paths::{LOG_DIR, RUN_DIR, STATE_DIR},
};
use anyhow::{Context, Result, ensure};

use crate::{
    host::{
        apparmor, bpffs,
        files::or_absent,
        lock,
        slice::{self, Cgroups},
        systemd::Systemd,
    },
    kernel::nft,
    store::{Record, paths},
};

/// Goes on past errors, and reports them all.
pub async fn run(logs: bool) -> Result<()> {
    let _lock = lock::acquire()?;
    let cgroups = Cgroups::find().await?;
    let living = living_sandboxes(&cgroups);
    ensure!(
        living.is_empty(),
        "these sandboxes still run, and would be left open: {}; stop them first",
        living.join(", ")
    );
    // systemd would go on listening on a socket that has no name, and hand it to the next daemon.
    if let Some(systemd) = Systemd::connect().await? {
        systemd.stop("agentboxd.socket").await.unwrap_or_else(|error| log::debug!("{error:#}"));
    }
    let folders = [bpffs::PINS, STATE_DIR, RUN_DIR].into_iter().chain(logs.then_some(LOG_DIR));
    let remove = |folder| match or_absent(fs::remove_dir_all(folder)) {
        // A mount point, as in the daemon's container on a Kubernetes node. It is empty now.
        Err(_) if fs::read_dir(folder).is_ok_and(|mut left| left.next().is_none()) => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {folder}")),
    };
    let results = [cgroups.remove_all().await, nft::delete_table(), apparmor::unload()]
        .into_iter()
        .chain(folders.map(remove));
    let errors: Vec<_> =
        results.filter_map(|result| Some(format!("{:#}", result.err()?))).collect();
    ensure!(errors.is_empty(), errors.join("; "));
    if !logs && fs::exists(LOG_DIR)? {
        log::info!("the deny log in {LOG_DIR} is kept; --logs removes it too");
    }
    Ok(())
}

/// The sandboxes that have processes, as far as can be told without a daemon.
fn living_sandboxes(cgroups: &Cgroups) -> Vec<String> {
    let is_alive = |id: &SandboxId| match Record::load(id) {
        Ok(Some(Record { adopted: Some(adopted), pod: Some(_), .. })) => {
            cgroups.open(&adopted.cgroup).is_ok_and(|cgroup| cgroup.is_populated())
        }
        Ok(Some(Record { adopted: Some(_), holder, .. })) => holder.is_alive(),
        Err(_) if bpffs::container_pins(id).exists() => true,
        _ => cgroups.open(&slice::path_of(id)).is_ok_and(|cgroup| cgroup.is_populated()),
    };
    let ids: BTreeSet<_> = paths::ids_in(&paths::state_root()).chain(cgroups.list()).collect();
    ids.into_iter().filter(is_alive).map(String::from).collect()
}
