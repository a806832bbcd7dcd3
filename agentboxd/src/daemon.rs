//! Starting and stopping the daemon.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use rustix::process::{self, Resource, Rlimit};
use sd_notify::NotifyState;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::spawn_blocking,
    time::timeout,
};

use crate::{
    control,
    host::{apparmor, capabilities, fd_store::FdStore, lock, sys, systemd::notify},
    options::Options,
    store::install,
    supervisor::{
        Supervisor,
        allowed::{self, Occasion},
        engines, housekeeping,
        reload::reload,
        restore::{Stored, restore_all},
    },
};

/// How long lookups that are under way get to finish when the daemon stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn run(options: Options) -> Result<()> {
    let fd_store = FdStore::inherit()?;
    let _lock = lock::acquire()?;
    // Under systemd the unit does this, since the daemon itself never has the capability.
    if capabilities::has_mac_admin() {
        apparmor::load().unwrap_or_else(|error| log::warn!("{error:#}"));
    }
    capabilities::drop_unneeded()?;
    // Each sandbox takes about ten descriptors.
    let files = process::getrlimit(Resource::Nofile);
    process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    install::make_directories()?;
    install::install()?;

    let stored = spawn_blocking(Stored::read);
    let supervisor = Arc::new(Supervisor::new(options, fd_store).await?);
    // In this order, the table goes from its old elements to the same ones in a single step.
    restore_all(&supervisor, stored.await?);
    supervisor.kernel.update_tunnels().await;
    supervisor.kernel.protect_slice().await?;
    // Loading the hooks parsed all of the kernel's types.
    sys::trim_heap();
    serve(&supervisor).await
}

async fn serve(supervisor: &Arc<Supervisor>) -> Result<()> {
    let Supervisor { registry, kernel, health, events, dns, fd_store, options, .. } = &**supervisor;
    tokio::spawn(events.clone().watch_nflog(kernel.namespaces.host.clone())?);
    tokio::spawn(events.clone().watch_ring()?);
    tokio::spawn(housekeeping::run(supervisor.clone()));
    engines::watch(supervisor);
    if let Some(address) = options.metrics {
        tokio::spawn(control::serve_metrics(health.clone(), registry.clone(), address));
    }
    let [terminate, interrupt, hangup] =
        [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()].map(signal);
    let (mut terminate, mut interrupt, mut hangup) = (terminate?, interrupt?, hangup?);
    control::offer_on_bus(supervisor).await;
    let socket = control::Socket::open(supervisor)?;
    fd_store.retain(|name| name.parse().is_ok_and(|id| registry.lock().is_claimed(&id)));
    log::info!("ready, with {} sandboxes", registry.lock().all().len());
    notify(&[NotifyState::Ready]);

    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => reload(supervisor).await.unwrap_or_else(|error| log::error!("{error:#}")),
        }
    }
    notify(&[NotifyState::Stopping]);
    drop(socket);
    let _ = timeout(DRAIN_TIMEOUT, dns.stop()).await;
    let sandboxes = registry.lock().all();
    events.count_losses(&sandboxes);
    sandboxes.iter().for_each(|it| allowed::write_log(kernel, it, Occasion::DaemonStops));
    log::info!("stopping; {} sandboxes stay confined", sandboxes.len());
    Ok(())
}
