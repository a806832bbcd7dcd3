//! Ending a sandbox, and deleting all that it had. Each step goes on past errors, and logs them.

use std::{collections::BTreeSet, fs, sync::Arc};

use agentbox_api::SandboxId;

use super::{
    allowed::{self, Occasion},
    parts::Supervisor,
};
use crate::{
    host::{bpffs, cgroup::Cgroup, files},
    kernel::walls::Walls,
    sandbox::{Sandbox, Unmanaged},
    store::{paths, staged},
};

/// Kills the sandbox's processes. Its policy stays in force until the last of them has gone.
pub async fn remove(supervisor: &Supervisor, sandbox: &Sandbox) {
    let once = || async {
        kill_all(&sandbox.cgroup, sandbox.name.as_str()).await;
        sandbox.unlink();
        supervisor.events.drain(sandbox);
        allowed::write_log(&supervisor.kernel, sandbox, Occasion::SandboxEnds);
        deactivate(supervisor, sandbox);
        delete_state(supervisor, &sandbox.id).await;
        log::debug!("{} ({}) removed", sandbox.name, sandbox.id);
    };
    sandbox.removed.get_or_init(once).await;
}

/// Like [`remove`], for a sandbox that this daemon could not restore.
pub async fn remove_unmanaged(supervisor: &Supervisor, sandbox: &Unmanaged) {
    let (kernel, id, cgroup) = (&supervisor.kernel, &sandbox.identity.id, &sandbox.cgroup);
    let once = || async {
        kill_all(cgroup, id.as_str()).await;
        log_errors(Walls::new(cgroup.id, kernel.maps.clone(), sandbox.grants.clone()).remove());
        log_errors(kernel.namespaces.host.write(|table| table.remove(cgroup.id)).err());
        delete_state(supervisor, id).await;
    };
    sandbox.removed.get_or_init(once).await;
}

async fn kill_all(cgroup: &Cgroup, name: &str) {
    while let Err(error) = cgroup.kill().await {
        log::warn!("{name}: {error:#}; trying again");
    }
}

/// Takes a sandbox that has no processes out of the registry and the walls, and closes its log.
pub(super) fn deactivate(supervisor: &Supervisor, sandbox: &Sandbox) {
    supervisor.registry.lock().unlist(sandbox);
    sandbox.notices.close();
    sandbox.tasks.abort_all();
    sandbox.init_socket.lock().close();
    sandbox.inspection.lock().announce_change();
    log_errors(sandbox.firewall.lock().walls.remove());
    sandbox.denials.lock().close();
}

/// Removes the cgroup and the folders of an id, and frees the id.
pub(super) async fn delete_state(supervisor: &Supervisor, id: &SandboxId) {
    log_errors(supervisor.kernel.cgroups.remove(id).await.err());
    for folder in [paths::state_dir(id), paths::run_dir(id), bpffs::container_pins(id)] {
        log_errors(files::or_absent(fs::remove_dir_all(folder)).err().map(Into::into));
    }
    supervisor.fd_store.remove(id.as_str());
    supervisor.health.clear_problems_of(id);
    supervisor.registry.lock().release(id);
}

/// Deletes what belongs to no sandbox: left by a crash or a reboot, or made by an engine that
/// started a container just as its sandbox ended.
pub(super) fn sweep(supervisor: &Arc<Supervisor>) {
    staged::sweep();
    let roots = [paths::state_root(), paths::run_root(), bpffs::containers_root()];
    let with_folder = roots.iter().flat_map(|root| paths::ids_in(root));
    let ids: BTreeSet<_> = with_folder.chain(supervisor.kernel.cgroups.list()).collect();
    for id in ids.into_iter().filter(|id| supervisor.registry.lock().claim(id)) {
        let supervisor = supervisor.clone();
        tokio::spawn(async move { delete_state(&supervisor, &id).await });
    }
}

pub(super) fn log_errors(errors: impl IntoIterator<Item = anyhow::Error>) {
    errors.into_iter().for_each(|error| log::warn!("while removing a sandbox: {error:#}"));
}
