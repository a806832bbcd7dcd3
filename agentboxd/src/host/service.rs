//! The daemon as a systemd service: readiness, the watchdog, and sockets that outlive it. Without
//! systemd, all of this does nothing.

use std::{
    collections::HashMap,
    os::fd::{BorrowedFd, OwnedFd},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use sd_notify::NotifyState;

use super::sys;

pub struct Service {
    /// From the socket unit and the descriptor store, by name.
    inherited: Mutex<HashMap<String, Vec<OwnedFd>>>,
}

impl Service {
    /// Must be called once, before the daemon opens any descriptor of its own.
    pub fn inherit() -> Result<Self> {
        let mut inherited = HashMap::<_, Vec<_>>::new();
        for (fd, name) in sys::passed().context("cannot take systemd's descriptors")? {
            inherited.entry(name).or_default().push(fd);
        }
        Ok(Self { inherited: Mutex::new(inherited) })
    }

    pub fn take(&self, name: &str) -> Option<Vec<OwnedFd>> {
        self.inherited.lock().remove(name)
    }

    /// Has systemd keep these open for the next daemon, in place of what it has by that name.
    pub fn store(&self, name: &str, fds: &[BorrowedFd<'_>]) {
        self.forget(name);
        let state = [NotifyState::FdStore, NotifyState::FdName(name)];
        if let Err(error) = sd_notify::notify_with_fds(false, &state, fds) {
            log::warn!("lookups of {name} will fail during a restart: {error}");
        }
    }

    pub fn forget(&self, name: &str) {
        self.take(name);
        notify(&[NotifyState::FdStoreRemove, NotifyState::FdName(name)]);
    }

    /// Lets go of what was stored for sandboxes that have ended.
    pub fn forget_all_but(&self, is_wanted: impl Fn(&str) -> bool) {
        let names: Vec<_> =
            self.inherited.lock().keys().filter(|name| !is_wanted(name)).cloned().collect();
        names.iter().for_each(|name| self.forget(name));
    }
}

pub fn notify(state: &[NotifyState<'_>]) {
    sd_notify::notify(false, state)
        .unwrap_or_else(|error| log::warn!("cannot notify systemd: {error}"));
}
