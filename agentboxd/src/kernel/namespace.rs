//! The daemon's foothold in one network namespace: the host's, or a container's.

use anyhow::{Context, Result};
use parking_lot::Mutex;

use super::{
    connections::Connections,
    nft::{Refusals, Table},
};
use crate::host::{cgroup::CgroupId, netns::NetNs};

pub struct Namespace {
    pub netns: NetNs,
    pub table: Mutex<Table>,
    pub refusals: Refusals,
    pub connections: Connections,
}

impl Namespace {
    /// Opens the sockets. The table is not touched before [`Self::install`].
    pub fn open(netns: NetNs) -> Result<Self> {
        let (table, refusals, connections) = netns
            .enter(|| anyhow::Ok((Table::open()?, Refusals::subscribe()?, Connections::open()?)))
            .context("cannot open netlink sockets; the kernel needs nf_tables and nfnetlink_log")?;
        Ok(Self { netns, table: Mutex::new(table), refusals, connections })
    }

    /// Puts the table's rules and all its elements in force, whatever is there now.
    pub fn install(&self, slice: CgroupId) -> Result<()> {
        self.netns.enter(super::nft::install_rules)?;
        self.table.lock().fill(slice)
    }

    /// Puts the table back if it has been flushed, as by a reload of the host's firewall.
    pub fn repair(&self) -> Result<()> {
        let (slice, is_intact) = {
            let table = self.table.lock();
            (table.slice(), table.is_intact())
        };
        let Some(slice) = slice.filter(|_| !is_intact) else { return Ok(()) };
        log::warn!("the nftables table was changed from outside; putting it back");
        self.install(slice)
    }

    /// Changes the table. If it is no longer as the daemon left it, it is first put back.
    pub fn write(&self, change: impl Fn(&mut Table) -> Result<()>) -> Result<()> {
        let Err(error) = change(&mut self.table.lock()) else { return Ok(()) };
        let Some(slice) = self.table.lock().slice() else { return Err(error) };
        log::debug!("{error:#}; putting the table back");
        self.install(slice)?;
        change(&mut self.table.lock())
    }
}
