//! Taking back the sandboxes of an earlier daemon. The kernel has enforced their policies meanwhile.

use std::{collections::HashMap, sync::Arc};

use agentbox_api::SandboxId;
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
    for id in record::ids() {
        if let Err(error) = restore(daemon, &id, &mut unclaimed) {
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

fn restore(daemon: &Arc<Daemon>, id: &SandboxId, unclaimed: &mut Unclaimed) -> Result<()> {
    let host = &daemon.host;
    let Some(record) = Record::load(id)? else { return Ok(()) };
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
    let found = unclaimed.get(&cgroup.id).cloned().unwrap_or_default();
    let sandbox = assemble(daemon, record, policies, cgroup, found)?;
    unclaimed.remove(&sandbox.cgroup.id);
    start(daemon, &sandbox)?;

    let (rejoining, is_stale) = (sandbox.clone(), host.fleet_changed_at_start);
    sandbox.tasks.lock().spawn(async move {
        let mut outcome = rejoining.rejoin_container().await;
        if is_stale {
            outcome = outcome.and(rejoining.follow_fleet(&fleet, None).map_err(Into::into));
        }
        if let Err(error) = outcome {
            let problem =
                format!("{} stays confined, but may have no DNS: {error:#}", rejoining.name);
            rejoining.host.complain(&rejoining.id, problem);
        }
    });
    Ok(())
}
