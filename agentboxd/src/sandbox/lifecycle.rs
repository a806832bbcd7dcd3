//! Making a sandbox, taking it back after a restart, and removing it.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    sync::Arc,
};

use agentbox_api::{Backend, Error, Lease, Request, SandboxId};
use agentbox_policies::{Network, Policy};
use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{
    Sandbox, State, gate,
    learned::Learned,
    live::compile,
    record::{self, Record},
    rules::Rules,
    view::{self, View},
};
use crate::{
    clock,
    control::{Caller, failed},
    daemon::Daemon,
    denial::{self, Relay, RunLog},
    host::{
        cgroup::{self, CgroupId},
        files,
        limits::Limit,
    },
    kernel::{maps::Target, walls::Walls},
};

/// Makes what all sandboxes need on disk.
pub fn prepare() -> Result<()> {
    files::make_dir(&record::root(), 0o700)?;
    files::make_dir(&view::root(), 0o711)?;
    gate::install()
}

pub async fn create(
    daemon: &Arc<Daemon>,
    caller: &Caller,
    request: Request,
    network: Network,
) -> Result<Lease, Error> {
    let host = &daemon.host;
    let rules = Rules { network, temporary: Vec::new() };
    let policy = compile(&rules, request.backend)?;
    let limits = Limit::all_in(&request).map_err(Error::Invalid)?;
    let (id, name) =
        daemon.registry.lock().reserve(caller.uid, request.name, host.options.max_sandboxes)?;
    let record = Record {
        version: record::VERSION,
        id: id.clone(),
        name: name.clone(),
        owner: caller.uid,
        backend: request.backend,
        holder: caller.process,
        started: clock::date(Default::default()),
        engine_resolver: request.engine_resolver.unwrap_or(false),
        rules,
        container: None,
        tally: Default::default(),
    };
    let made = async {
        host.guard().await?;
        let cgroup = host.cgroups.create(&id, &limits).await?;
        files::make_dir(&record::directory(&id), 0o700)?;
        record.save()?;
        let sandbox = assemble(daemon, record, policy, cgroup, Vec::new())?;
        start(daemon, &sandbox).inspect_err(|_| dismantle(daemon, &sandbox))
    };
    if let Err(error) = made.await {
        log::warn!("cannot make a sandbox for user {}: {error:#}", caller.uid);
        erase(daemon, &id).await;
        return Err(failed(error));
    }
    log::debug!("{name} ({id}) made for user {}", caller.uid);
    Ok(Lease {
        cgroup: cgroup::path(&id),
        slice: cgroup::slice_name(&id),
        runtime_dir: view::directory(&id).display().to_string(),
        gate: gate::program().display().to_string(),
        closes_abstract_sockets: host.hooks.lock().closes_abstract_sockets(),
        id,
        name,
    })
}

fn assemble(
    daemon: &Daemon,
    record: Record,
    policy: Arc<Policy>,
    cgroup: CgroupId,
    found: Vec<Target>,
) -> Result<Arc<Sandbox>> {
    let host = daemon.host.clone();
    let journal = record::directory(&record.id).join("learned.jsonl");
    let hosts = match (&record.container, record.backend) {
        (Some(container), _) => Arc::new(container.hosts.clone()),
        (None, Backend::Container) => Arc::default(),
        (None, Backend::Native) => host.hosts.lock().current(),
    };
    Ok(Arc::new(Sandbox {
        id: record.id.clone(),
        name: record.name.clone(),
        owner: record.owner,
        backend: record.backend,
        cgroup,
        holder: record.holder,
        relay: Relay::default(),
        lookups: 0.into(),
        state: Mutex::new(State {
            policy,
            hosts,
            learned: Learned::open(journal, host.options.max_addresses.into()),
            walls: Walls::new(cgroup, host.maps.clone(), found),
            log: RunLog::new(record.owner, record.log_name(), record.rules.network.clone()),
            view: View::open(&record.id, record.owner)?,
            network_tasks: JoinSet::new(),
            saved_tally: record.tally,
            record,
        }),
        host,
        tasks: Mutex::default(),
        removed: Default::default(),
    }))
}

/// Puts a sandbox's policy in force. Whatever happens next, it is removed when its holder ends.
fn start(daemon: &Arc<Daemon>, sandbox: &Arc<Sandbox>) -> Result<()> {
    daemon.registry.lock().insert(sandbox.clone());
    let (held, daemon) = (sandbox.clone(), daemon.clone());
    sandbox.tasks.lock().spawn(async move {
        held.holder.ended().await;
        // In a task of its own, since removal ends this one.
        tokio::spawn(async move { remove(&daemon, &held).await });
    });

    let mut state = sandbox.state.lock();
    state.sync(&sandbox.host)?;
    state.view.show_policy(&sandbox.name, &state.record.rules.effective())?;
    if sandbox.backend == Backend::Native {
        sandbox.settle_in(&mut state, sandbox.host.namespace.clone())?;
    }
    sandbox.tasks.lock().spawn(gate::serve(sandbox.clone(), gate::listen(&sandbox.id)?));
    Ok(())
}

/// Takes back the sandboxes of an earlier daemon. The kernel has enforced their policies meanwhile.
pub fn restore_all(daemon: &Arc<Daemon>) {
    let host = &daemon.host;
    let mut in_maps: HashMap<_, Vec<_>> =
        host.maps.lock().sandboxes().into_iter().map(|id| (id, Vec::new())).collect();
    for (cgroup, target) in host.maps.lock().targets() {
        in_maps.entry(cgroup).or_default().push(target);
    }
    for id in host.cgroups.list() {
        let Ok(cgroup) = CgroupId::of(&host.cgroups.directory(&id)) else { continue };
        let mut restore = || -> Result<()> {
            let record = Record::load(&id).inspect_err(|_| drop(in_maps.remove(&cgroup)))?;
            let Some(record) = record else { return Ok(()) };
            let found = in_maps.remove(&cgroup).unwrap_or_default();
            let policy = record.rules.compile().map_err(|error| anyhow!(error))?;
            let sandbox = assemble(daemon, record, Arc::new(policy), cgroup, found)?;
            start(daemon, &sandbox)?;
            let rejoining = sandbox.clone();
            sandbox.tasks.lock().spawn(async move {
                if let Err(error) = rejoining.rejoin_container().await {
                    log::error!("{} stays confined, but without DNS: {error:#}", rejoining.name);
                }
            });
            Ok(())
        };
        if let Err(error) = restore() {
            log::error!("sandbox {id} stays confined, but cannot be taken back: {error:#}");
            daemon.registry.lock().claim(&id);
        }
    }
    for (cgroup, found) in in_maps {
        report(Walls::new(cgroup, host.maps.clone(), found).remove());
    }
}

/// Ends a sandbox. Its policy stays in force until its last process has gone.
pub async fn remove(daemon: &Arc<Daemon>, sandbox: &Arc<Sandbox>) {
    let once = || async {
        while let Err(error) = daemon.host.cgroups.kill(&sandbox.id).await {
            log::warn!("{}: {error:#}; trying again", sandbox.name);
        }
        denial::catch_up(daemon, sandbox);
        dismantle(daemon, sandbox);
        erase(daemon, &sandbox.id).await;
        log::debug!("{} ({}) removed", sandbox.name, sandbox.id);
    };
    sandbox.removed.get_or_init(once).await;
}

fn dismantle(daemon: &Daemon, sandbox: &Sandbox) {
    daemon.registry.lock().withdraw(sandbox);
    sandbox.relay.close();
    *sandbox.tasks.lock() = JoinSet::new();
    let mut state = sandbox.state.lock();
    state.network_tasks = JoinSet::new();
    report(state.walls.remove());
    daemon.archive.lock().finish(state.log.close());
}

/// Removes the cgroup and the folders of an id, and frees it.
async fn erase(daemon: &Daemon, id: &SandboxId) {
    let cgroups = &daemon.host.cgroups;
    let folders = [record::directory(id), view::enclosure(id)];
    let folders = folders.map(|folder| Ok(files::or_absent(fs::remove_dir_all(folder))?));
    let cgroup = async { cgroups.kill(id).await.and(cgroups.remove(id).await) }.await;
    report(folders.into_iter().chain([cgroup]).filter_map(Result::err));
    daemon.registry.lock().release(id);
}

/// Removes what belongs to no sandbox: left by a crash or a reboot, or made by an engine that
/// started a container just as its sandbox ended.
pub fn sweep(daemon: &Arc<Daemon>) {
    let folders =
        [record::root(), view::root()].into_iter().flat_map(|root| files::names_in(&root));
    let ids: BTreeSet<_> =
        folders.filter_map(|name| name.parse().ok()).chain(daemon.host.cgroups.list()).collect();
    for id in ids.into_iter().filter(|id| daemon.registry.lock().claim(id)) {
        let daemon = daemon.clone();
        tokio::spawn(async move { erase(&daemon, &id).await });
    }
}

fn report(errors: impl IntoIterator<Item = anyhow::Error>) {
    errors.into_iter().for_each(|error| log::warn!("while removing a sandbox: {error:#}"));
}
