//! Restoring the sandboxes of an earlier daemon. The kernel has enforced their policies meanwhile.

use std::{collections::HashMap, sync::Arc, time::Duration};

use agentbox_api::{Backend, SandboxId};
use anyhow::{Result, anyhow};
use rustix::process::Signal;

use super::{
    activate::{activate, register},
    change::PolicyEditor,
    parts::Supervisor,
    remove::{log_errors, remove_unmanaged},
};
use crate::{
    clock,
    health::{Fault, Health, Subject},
    host::{
        bpffs,
        cgroup::{Cgroup, CgroupId},
        runtime, slice,
    },
    kernel::{Kernel, walls::Walls},
    policy::{CompiledPolicy, Target},
    sandbox::{Sandbox, Unmanaged},
    store::{Identity, Record, RecordFile, paths},
};

const RETRY: Duration = Duration::from_secs(1);

/// What the BPF maps hold for each sandbox that nobody has taken yet.
type Unclaimed = HashMap<CgroupId, Vec<Target>>;

/// The sandboxes' records, each with its id.
pub struct Stored(Vec<(Result<Record>, SandboxId)>);

impl Stored {
    pub fn read() -> Self {
        let records = paths::ids_in(&paths::state_root())
            .filter_map(|id| Some((Record::load(&id).transpose()?, id)));
        let mut records = Vec::from_iter(records);
        // Of containers that share a network namespace, the first has the table there.
        records.sort_by_key(|(record, _)| record.as_ref().map(|record| record.started).ok());
        Self(records)
    }
}

pub fn restore_all(supervisor: &Arc<Supervisor>, Stored(records): Stored) {
    let kernel = &supervisor.kernel;
    let mut unclaimed: Unclaimed =
        kernel.maps.lock().sandboxes().into_iter().map(|id| (id, Vec::new())).collect();
    for (cgroup, target) in kernel.maps.lock().targets() {
        unclaimed.entry(cgroup).or_default().push(target);
    }
    // As after a reboot. A sweep removes the records.
    if unclaimed.is_empty() {
        return;
    }
    let mut is_all_known = true;
    for (record, id) in records {
        let identity = match &record {
            Ok(record) => Some(record.identity()),
            Err(_) => identify(&id),
        };
        let found = identity.and_then(|it| Some((find_cgroup(kernel, &it, &unclaimed)?, it)));
        let Some((cgroup, identity)) = found else {
            if let Some(error) = record.err().filter(|_| is_untraceable(&id)) {
                let problem = format!("sandbox {id} stays confined, but cannot be managed");
                supervisor.health.set_problem(subject(&id), format!("{problem}: {error:#}"));
                supervisor.registry.lock().claim(&id);
                is_all_known = false;
            }
            continue;
        };
        if record.as_ref().is_ok_and(Record::is_stopped_container) {
            continue;
        }
        let grants = unclaimed.remove(&cgroup.id).unwrap_or_default();
        let restored =
            record.and_then(|it| restore(supervisor, it, cgroup.clone(), grants.clone()));
        if let Err(error) = restored {
            let (cause, removed) = (format!("{error:#}"), Default::default());
            keep_unmanaged(supervisor, Unmanaged { identity, cgroup, cause, grants, removed });
        }
    }
    for (cgroup, found) in unclaimed {
        if is_all_known {
            log_errors(Walls::new(cgroup, kernel.maps.clone(), found).remove());
        } else {
            // It may be the sandbox whose state could not be read. The hooks go on judging it.
            kernel.namespaces.host.table.lock().exempt(cgroup);
        }
    }
}

/// The stored identity. Without one the sandbox is root's, and goes by its id.
fn identify(id: &SandboxId) -> Option<Identity> {
    Identity::load(id).or_else(|| {
        Some(Identity {
            id: id.clone(),
            name: id.as_str().parse().ok()?,
            owner: 0,
            backend: Backend::Native,
            started: clock::date(Duration::ZERO),
            holder: None,
            cgroup: slice::path_of(id),
        })
    })
}

/// An engine makes a restarted container's cgroup anew at the same path, with another id.
fn find_cgroup(kernel: &Kernel, identity: &Identity, unclaimed: &Unclaimed) -> Option<Cgroup> {
    kernel.cgroups.open(&identity.cgroup).ok().filter(|it| unclaimed.contains_key(&it.id))
}

/// Whether this is an adopted container, which may still run, and nothing says in which cgroup.
fn is_untraceable(id: &SandboxId) -> bool {
    Identity::load(id).is_none() && bpffs::container_pins(id).exists()
}

fn keep_unmanaged(supervisor: &Arc<Supervisor>, sandbox: Unmanaged) {
    let (supervisor, sandbox) = (supervisor.clone(), Arc::new(sandbox));
    supervisor.health.set_problem(subject(&sandbox.identity.id), sandbox.problem());
    supervisor.kernel.namespaces.host.table.lock().exempt(sandbox.cgroup.id);
    supervisor.registry.lock().insert_unmanaged(sandbox.clone());
    tokio::spawn(async move {
        sandbox.ended().await;
        remove_unmanaged(&supervisor, &sandbox).await;
    });
}

/// Kills a container that an earlier daemon took for confined, though it has a kernel of its own.
fn check_runtime(record: &mut Record) -> Result<()> {
    let Some(adopted) = record.adopted.as_mut().filter(|it| !it.is_runtime_checked) else {
        return Ok(());
    };
    if runtime::has_own_kernel(record.holder, "")? {
        log::warn!("killing the labelled container {}: {}", record.name, runtime::OWN_KERNEL);
        return Ok(record.holder.signal(Signal::KILL)?);
    }
    adopted.is_runtime_checked = true;
    Ok(())
}

fn restore(
    supervisor: &Arc<Supervisor>,
    mut record: Record,
    cgroup: Cgroup,
    found: Vec<Target>,
) -> Result<()> {
    check_runtime(&mut record)?;
    let fleet = supervisor.config.fleet();
    let policy = CompiledPolicy::new(&record.rules, record.backend, &fleet, clock::now())
        .map_err(|error| anyhow!(error))?;
    let is_stale = record.fleet_revision != fleet.revision;
    let record = RecordFile::loaded(record, supervisor.health.clone());
    let sandbox = supervisor.build_sandbox(record, policy, cgroup, found)?;
    register(supervisor, &sandbox);
    // Before the daemon fills the nftables table, so that no allowed packet is refused in between.
    let activated = activate(supervisor, &sandbox);

    let (supervisor, resuming) = (supervisor.clone(), sandbox.clone());
    sandbox.tasks.spawn(async move {
        let (sandbox, health, arming) = (&resuming, &supervisor.health, supervisor.arming());
        if activated.is_err() {
            keep_trying(sandbox, health, || async { activate(&supervisor, sandbox) }).await;
        }
        keep_trying(sandbox, health, || arming.resume_container(sandbox)).await;
        // These report their own failures.
        let editor = PolicyEditor::new(sandbox, &supervisor.config, health);
        if is_stale {
            let _ = editor.follow_fleet(None);
        }
        let _ = editor.follow_object();
        // The earlier daemon's is nearly always right, and lookups would wait for a thousand of them.
        tokio::time::sleep(RETRY).await;
        sandbox.write_view();
    });
    Ok(())
}

/// What fails at the daemon's start, such as for lack of room or descriptors, may work later.
async fn keep_trying<F: Future<Output = Result<()>>>(
    sandbox: &Sandbox,
    health: &Health,
    step: impl Fn() -> F,
) {
    while let Err(error) = step().await {
        let problem = "stays confined, but allowed traffic may fail until agentboxd can resume it";
        health.set_problem(subject(&sandbox.id), format!("{} {problem}: {error:#}", sandbox.name));
        tokio::time::sleep(RETRY).await;
    }
    health.clear_problem(subject(&sandbox.id));
}

fn subject(id: &SandboxId) -> Subject {
    Subject::Sandbox(id.clone(), Fault::Restore)
}
