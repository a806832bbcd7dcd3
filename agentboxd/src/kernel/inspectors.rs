//! What the hooks and the daemon share about each sandbox's broker.

use std::{net::SocketAddr, time::Duration};

use agentbox_ebpf::{Diversion, Endpoint, Inspector, Process, SenderKey};
use agentbox_policies::Protocol;
use anyhow::{Context, Result};
use aya::maps::{HashMap, MapData};

use super::{hooks::Object, protocol::protocol_number};
use crate::{clock, host::cgroup::CgroupId};

/// How long a connection may wait for the broker. After that its port may be someone else's.
const MAX_WAIT: Duration = Duration::from_secs(300);

pub struct Inspectors {
    inspectors: HashMap<MapData, u64, Inspector>,
    diversions: HashMap<MapData, SenderKey, Diversion>,
}

impl Inspectors {
    pub(super) fn take(object: &mut Object) -> Result<Self> {
        Ok(Self {
            inspectors: object.take_map("inspectors")?.try_into()?,
            diversions: object.take_map("diversions")?.try_into()?,
        })
    }

    /// Has the hooks lead connections to these ports of `127.0.0.1` and `::1`.
    pub fn set_ports(&mut self, id: CgroupId, ports: [u16; 2]) -> Result<()> {
        self.set(id, Inspector { ports, ..self.get(id).unwrap_or_default() })
    }

    pub fn ca_key(&self, id: CgroupId) -> Option<Vec<u8>> {
        let Inspector { ca_key, ca_key_length, .. } = self.get(id)?;
        ca_key.get(..ca_key_length as usize).filter(|key| !key.is_empty()).map(Vec::from)
    }

    pub fn set_ca_key(&mut self, id: CgroupId, key: &[u8]) -> Result<()> {
        let mut entry =
            Inspector { ca_key_length: key.len() as u32, ..self.get(id).unwrap_or_default() };
        entry.ca_key.get_mut(..key.len()).context("the CA's key is too long")?.copy_from_slice(key);
        self.set(id, entry)
    }

    pub(super) fn remove(&mut self, id: CgroupId) -> Result<()> {
        self.get(id).map_or(Ok(()), |_| Ok(self.inspectors.remove(&id.0)?))
    }

    /// Where the connection from `client` was going. Only the first call has an answer, so that a
    /// process of the host that later gets the same port is not taken for the sandbox.
    pub fn claim(&mut self, id: CgroupId, client: SocketAddr) -> Option<SocketAddr> {
        let key = key(id, client);
        let found = self.diversions.get(&key, 0).ok();
        let found =
            found.filter(|it| it.is_claimed == 0 && clock::age(it.sender.time) < MAX_WAIT)?;
        self.diversions.insert(key, Diversion { is_claimed: 1, ..found }, 0).ok()?;
        Some(found.server.socket_addr())
    }

    /// The process that made the connection from `client`, unless that is long ago.
    pub fn process(&self, id: CgroupId, client: SocketAddr) -> Option<Process> {
        Some(self.diversions.get(&key(id, client), 0).ok()?.sender.process)
    }

    fn get(&self, id: CgroupId) -> Option<Inspector> {
        self.inspectors.get(&id.0, 0).ok()
    }

    fn set(&mut self, id: CgroupId, entry: Inspector) -> Result<()> {
        self.inspectors.insert(id.0, entry, 0).context("cannot write to the BPF map of brokers")
    }
}

fn key(id: CgroupId, client: SocketAddr) -> SenderKey {
    let endpoint = Endpoint::new(client, protocol_number(Protocol::Tcp));
    SenderKey { sandbox: id.0, endpoint, padding: 0 }
}
