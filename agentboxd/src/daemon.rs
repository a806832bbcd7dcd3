//! Starting the daemon, and what it does every second.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
    time::Duration,
};

use agentbox_api::{
    Backend,
    paths::{CONTROL_SOCKET, LOG_DIR, RUN_DIR, STATE_DIR},
};
use agentbox_policies::Moment;
use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rustix::process::{self, Resource, Rlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::{
    clock, control,
    denial::{self, Archive, Events},
    host::{
        addresses::HostAddresses,
        cgroup::{CgroupId, Cgroups},
        files,
        name_service::{Hosts, ResolvConf, Watched},
        netns::NetNs,
    },
    kernel::{hooks::Hooks, maps::Maps, namespace::Namespace},
    options::Options,
    sandbox::{self, Registry},
};

pub struct Daemon {
    pub host: Arc<Host>,
    pub registry: Mutex<Registry>,
    pub events: Mutex<Events>,
    pub archive: Mutex<Archive>,
}

/// What all sandboxes share.
pub struct Host {
    pub options: Options,
    pub cgroups: Cgroups,
    pub hooks: Mutex<Hooks>,
    pub maps: Arc<Mutex<Maps>>,
    pub namespace: Arc<Namespace>,
    pub addresses: Mutex<HostAddresses>,
    pub resolv_conf: Mutex<Watched<ResolvConf>>,
    pub hosts: Mutex<Watched<Hosts>>,
}

impl Host {
    /// Makes sure that both walls stand around the slice, whatever has been done to them.
    pub async fn guard(&self) -> Result<CgroupId> {
        let slice = self.cgroups.slice().await?;
        self.hooks.lock().guard(slice)?;
        let id = CgroupId::of(slice)?;
        if self.namespace.table.lock().slice() != Some(id) {
            self.namespace.install(id)?;
        }
        Ok(id)
    }

    /// When what an answer opens is to end. Clients remember addresses past their TTL.
    pub fn expiry(&self, ttl: u32) -> Moment {
        clock::after(ttl.max(self.options.retention))
    }
}

pub async fn run(options: Options) -> Result<()> {
    let _lock = prepare()?;
    let mut hooks = Hooks::load()?;
    let daemon = Arc::new(Daemon {
        events: Mutex::new(hooks.take_map("events")?.try_into()?),
        host: Arc::new(Host {
            options,
            cgroups: Cgroups::find().await?,
            maps: Arc::new(Mutex::new(Maps::take(&mut hooks)?)),
            hooks: Mutex::new(hooks),
            namespace: Arc::new(Namespace::open(NetNs::Host)?),
            addresses: Mutex::new(HostAddresses::watch()?),
            resolv_conf: Mutex::default(),
            hosts: Mutex::default(),
        }),
        registry: Mutex::default(),
        archive: Mutex::default(),
    });
    // In this order, the table goes from its old elements to the same ones in a single step.
    sandbox::restore_all(&daemon);
    daemon.host.guard().await?;

    let finder = daemon.clone();
    let find = move |id| finder.registry.lock().get(id);
    tokio::spawn(denial::watch_refusals(daemon.host.namespace.clone(), find)?);
    tokio::spawn(denial::watch_events(daemon.clone())?);
    tokio::spawn(keep_house(daemon.clone()));
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    tokio::spawn(control::serve(daemon.clone(), control::listen()?));
    log::info!("ready, with {} sandboxes", daemon.registry.lock().all().len());

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    let sandboxes = daemon.registry.lock().all();
    denial::settle(&daemon, &sandboxes);
    log::info!("stopping; {} sandboxes stay confined", sandboxes.len());
    Ok(fs::remove_file(CONTROL_SOCKET)?)
}

/// Makes the daemon's folders, and gives the lock that keeps a second daemon out.
fn prepare() -> Result<File> {
    if !process::geteuid().is_root() {
        bail!("agentboxd loads eBPF programs, so it must run as root: sudo agentboxd");
    }
    process::umask(0o022.into());
    // Each sandbox takes half a dozen descriptors.
    let files = process::getrlimit(Resource::Nofile);
    process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    for directory in [RUN_DIR, STATE_DIR, LOG_DIR] {
        files::make_dir(Path::new(directory), 0o755)?;
    }
    // Not readable by users, any of whom could otherwise take the lock first.
    let path = Path::new(RUN_DIR).join("lock");
    let lock = File::options().mode(0o600).create(true).append(true).open(path)?;
    lock.try_lock().ok().context("another agentboxd is running")?;
    sandbox::prepare()?;
    Ok(lock)
}

async fn keep_house(daemon: Arc<Daemon>) {
    let host = &daemon.host;
    loop {
        let (sandboxes, hosts) = (daemon.registry.lock().all(), host.hosts.lock().current());
        sandboxes.iter().for_each(|sandbox| sandbox.keep_up(&hosts));
        denial::settle(&daemon, &sandboxes);
        let containers = sandboxes.iter().filter(|sandbox| sandbox.backend == Backend::Container);
        let namespaces = containers.filter_map(|sandbox| sandbox.namespace());
        for namespace in namespaces.chain([host.namespace.clone()]) {
            if let Err(error) = namespace.repair() {
                log::error!("only the eBPF hooks are in force: {error:#}");
            }
        }
        sandbox::sweep(&daemon);
        daemon.archive.lock().tidy(|| sandboxes.iter().map(|sandbox| sandbox.id.clone()).collect());
        drop(sandboxes);
        // On the second, which is when deadlines fall.
        tokio::time::sleep(
            Duration::from_secs(1)
                - Duration::from_nanos(clock::since_boot().subsec_nanos().into()),
        )
        .await;
    }
}
