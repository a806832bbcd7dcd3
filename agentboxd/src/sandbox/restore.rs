//! Taking back the sandboxes of an earlier daemon. The kernel has enforced their policies meanwhile.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Result, anyhow};

use super::{
    Policies,
    lifecycle::{assemble, report, start},
    record::{self, Record},
};
use crate::{
    daemon::Daemon,
    host::cgroup::{self, CgroupId},
    kernel::{maps::Target, walls::Walls},
};

/// What the BPF maps hold for each sandbox that nobody has taken yet.
type Unclaimed = HashMap<CgroupId, Vec<Target>>;

pub fn restore_all(daemon: &Arc<Daemon>) {
    let host = &daemon.host;
    let mut unclaimed: Unclaimed =
        host.maps.lock().sandboxes().into_iter().map(|id| (id, Vec::new())).collect();
    for (cgroup, target) in host.maps.lock().targets() {
        unclaimed.entry(cgroup).or_default().push(target);
    }
    // As after a reboot. A sweep removes the records.
    if unclaimed.is_empty() {
        return;
    }
    let mut is_all_known = true;
    let records = record::ids().filter_map(|id| Some((Record::load(&id).transpose()?, id)));
    let mut records = Vec::from_iter(records);
    // Of containers that share a network namespace, the first has the table there.
    records.sort_by_key(|(record, _)| record.as_ref().map(|record| record.started).ok());
    for (record, id) in records {
        if let Err(error) = record.and_then(|record| restore(daemon, record, &mut unclaimed)) {
            host.complain(
                &id,
                format!("sandbox {id} stays confined, but cannot be managed: {error:#}"),
            );
            is_all_known &= !daemon.registry.lock().claim(&id);
        }
    }
    for (cgroup, found) in unclaimed {
        if is_all_known {
            report(Walls::new(cgroup, host.maps.clone(), found).remove());
        } else {
            // It may be of the state that could not be read. The hooks go on judging it.
            host.namespace.table.lock().leave_to_hooks(cgroup);
        }
    }
}

fn restore(daemon: &Arc<Daemon>, record: Record, unclaimed: &mut Unclaimed) -> Result<()> {
    let (host, id) = (&daemon.host, &record.id);
    let path = record.adopted.as_ref().map_or_else(|| cgroup::path(id), |it| it.cgroup.clone());
    // An engine makes a restarted container's cgroup anew at the same path, with another id.
    let Some(cgroup) = host.cgroups.open(&path).ok().filter(|it| unclaimed.contains_key(&it.id))
    else {
        return Ok(());
    };
    if record.adopted.is_some() && !record.holder.is_alive() {
        return Ok(());
    }
    let fleet = host.fleet();
    let policies =
        Policies::new(&record.rules, record.backend, &fleet).map_err(|error| anyhow!(error))?;
    let is_stale = record.fleet_revision != fleet.revision;
    let found = unclaimed.get(&cgroup.id).cloned().unwrap_or_default();
    let sandbox = assemble(daemon, record, policies, cgroup, found)?;
    unclaimed.remove(&sandbox.cgroup.id);
    start(daemon, &sandbox)?;

    let rejoining = sandbox.clone();
    sandbox.tasks.lock().spawn(async move {
        if let Err(error) = rejoining.rejoin_container().await {
            let problem =
                format!("{} stays confined, but may have no DNS: {error:#}", rejoining.name);
            rejoining.host.complain(&rejoining.id, problem);
        }
        if is_stale {
            // It reports its own failure.
            let _ = rejoining.follow_fleet(&rejoining.host.fleet(), None);
        }
    });
    Ok(())
}
