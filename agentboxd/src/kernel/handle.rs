//! The parts of the walls that belong to no single sandbox.

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    thread,
};

use agentbox_api::SandboxId;
use anyhow::{Result, anyhow};
use aya::maps::{MapData, RingBuf};
use parking_lot::{Mutex, MutexGuard};
use tokio::task::spawn_blocking;

use super::{
    hooks::{Hooks, Object},
    maps::Maps,
    namespaces::Namespaces,
    nft::{self, Scope, Support},
    tunnels::Tunnels,
};
use crate::host::{cgroup::Cgroup, slice::Cgroups};

const HOOKS_ALONE: &str = "the eBPF hooks confine sandboxes alone: nftables cannot match cgroups \
    here, which takes a kernel with CONFIG_NFT_SOCKET";

/// The ring buffer in which the hooks report denials.
pub type EventRing = RingBuf<MapData>;

pub struct Kernel {
    pub cgroups: Cgroups,
    pub maps: Arc<Mutex<Maps>>,
    pub namespaces: Namespaces,
    /// Set once the verifier has passed them. The daemon restores its sandboxes meanwhile.
    hooks: Arc<OnceLock<Result<Mutex<Hooks>>>>,
    tunnels: Mutex<Tunnels>,
}

impl Kernel {
    /// Loads the hooks, and finds out what the host supports. What an earlier daemon put in force
    /// stays as it is until [`Self::protect_slice`].
    pub async fn load() -> Result<(Self, EventRing)> {
        let probe = spawn_blocking(nft::probe);
        let mut object = Object::open()?;
        let events = object.take_map("events")?.try_into()?;
        let maps = Arc::new(Mutex::new(Maps::take(&mut object)?));
        let hooks = Arc::new(OnceLock::new());
        let loaded = hooks.clone();
        thread::Builder::new()
            .spawn(move || drop(loaded.set(Hooks::load(object).map(Mutex::new))))?;
        let nftables = probe.await??;
        if nftables != Support::Full {
            log::warn!("{HOOKS_ALONE}");
            // A table that nobody keeps up to date would refuse what is allowed.
            nft::delete_table()?;
        }
        let kernel = Self {
            cgroups: Cgroups::find().await?,
            maps,
            namespaces: Namespaces::open(nftables)?,
            hooks,
            tunnels: Mutex::default(),
        };
        Ok((kernel, events))
    }

    /// Makes sure that the slice exists, that it has all the hooks, and that the host's table
    /// applies to it. Returns the scope for the table of a container in the slice.
    pub async fn protect_slice(&self) -> Result<Scope> {
        let slice = self.cgroups.slice().await?;
        self.hooks()?.attach_to_slice(&slice)?;
        let (host, scope) = (&self.namespaces.host, Scope::of_slice(&slice));
        if host.table.lock().scope() != Some(scope) {
            host.install(scope)?;
        }
        Ok(scope)
    }

    /// Puts the hooks on the cgroup of an adopted container, which is outside the slice.
    pub fn protect_container(&self, id: &SandboxId, cgroup: &Cgroup) -> Result<()> {
        self.hooks()?.attach_to_container(id, cgroup)
    }

    /// The user who has a connection on the host's loopback, unless it is a sandbox's.
    pub async fn unconfined_owner(&self, from: SocketAddr, to: SocketAddr) -> Result<Option<u32>> {
        // First, so that a socket that is still open afterwards has had its cgroup listed.
        let slice = self.cgroups.slice().await?;
        let sandboxed = spawn_blocking(move || slice.subtree()).await?;
        let owner = self.namespaces.host.connections.owner(from, to)?;
        Ok(owner.filter(|(_, cgroup)| !sandboxed.contains(cgroup)).map(|(uid, _)| uid))
    }

    /// Tells the host's table of tunnels that have come or gone.
    pub async fn update_tunnels(&self) {
        let slice = self.cgroups.slice().await;
        slice
            .and_then(|slice| self.tunnels.lock().update(&self.namespaces.host, &slice))
            .unwrap_or_else(|error| log::debug!("{error:#}"));
    }

    pub fn closes_abstract_sockets(&self) -> bool {
        self.hooks().is_ok_and(|hooks| hooks.closes_abstract_sockets())
    }

    fn hooks(&self) -> Result<MutexGuard<'_, Hooks>> {
        self.hooks.wait().as_ref().map(Mutex::lock).map_err(|error| anyhow!("{error:#}"))
    }

    /// What this kernel lacks. Unlike a problem, a limitation leaves the daemon healthy.
    pub fn limitations(&self) -> Vec<String> {
        let has_nftables = self.namespaces.host.nftables == Support::Full;
        Vec::from_iter((!has_nftables).then(|| HOOKS_ALONE.into()))
    }
}
