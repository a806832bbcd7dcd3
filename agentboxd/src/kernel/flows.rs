//! The hooks' counts of allowed flows. They only grow, and last as long as their sandbox, so that
//! reading them races with nothing and a restart of the daemon loses none.

use std::io;

use agentbox_ebpf::{Flow, FlowKey, FlowTotals};
use anyhow::Result;
use aya::maps::{HashMap, LpmTrie, MapData, lpm_trie::Key};

use super::hooks::Object;
use crate::host::{cgroup::CgroupId, sys};

pub struct FlowCounts {
    flows: LpmTrie<MapData, FlowKey, Flow>,
    totals: HashMap<MapData, u64, FlowTotals>,
}

impl FlowCounts {
    pub(super) fn take(object: &mut Object) -> Result<Self> {
        Ok(Self {
            flows: object.take_map("flows")?.try_into()?,
            totals: object.take_map("flow_totals")?.try_into()?,
        })
    }

    /// Has the hooks count a sandbox's flows, unless they do. `has_run` says that it is not new.
    pub(super) fn start(&mut self, id: CgroupId, has_run: bool) -> Result<()> {
        if self.totals(id).is_none() {
            let (seed, is_partial) = (rand::random(), has_run.into());
            self.flows.insert(&lowest_key(id), Flow::default(), 0)?;
            self.totals.insert(id.0, FlowTotals { seed, is_partial, ..Default::default() }, 0)?;
        }
        Ok(())
    }

    pub fn totals(&self, id: CgroupId) -> Option<FlowTotals> {
        self.totals.get(&id.0, 0).ok()
    }

    pub fn read(&self, id: CgroupId) -> Result<Vec<(FlowKey, Flow)>> {
        let read = |key: Key<FlowKey>| Ok((key.data(), self.flows.get(&key, 0)?));
        let mut flows = self.keys(id)?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        flows.retain(|(_, flow)| flow.count > 0);
        Ok(flows)
    }

    pub(super) fn remove(&mut self, id: CgroupId) -> Result<()> {
        if self.totals(id).is_some() {
            self.totals.remove(&id.0)?;
        }
        if self.flows.get(&lowest_key(id), 0).is_ok() {
            for key in self.keys(id)?.iter().chain([&lowest_key(id)]) {
                self.flows.remove(key)?;
            }
        }
        Ok(())
    }

    fn keys(&self, id: CgroupId) -> io::Result<Vec<Key<FlowKey>>> {
        let (mut keys, lowest) = (Vec::new(), lowest_key(id));
        while let Some(key) = sys::next_key(&self.flows, keys.last().unwrap_or(&lowest))?
            && key.data().sandbox == lowest.data().sandbox
        {
            keys.push(key);
        }
        Ok(keys)
    }
}

/// A trie is walked in order, but only from a key that it has. This one counts nothing, and is
/// there to start from.
fn lowest_key(id: CgroupId) -> Key<FlowKey> {
    let key = FlowKey { sandbox: id.0.to_ne_bytes(), ..FlowKey::default() };
    Key::new(8 * size_of::<FlowKey>() as u32, key)
}
