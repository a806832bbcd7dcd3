//! A sandbox that this daemon could not restore. The hooks go on enforcing the grants that it
//! had. It gets no DNS and no change of policy, but it is listed, and can be ended.

use std::time::Duration;

use agentbox_api::{SandboxStatus, UNMANAGED_FLAG};
use agentbox_ebpf::SANDBOX_AUDIT;
use agentbox_policies::Mode;
use tokio::{sync::OnceCell, time::sleep};

use crate::{
    host::{cgroup::Cgroup, slice},
    kernel::maps::Maps,
    policy::Target,
    store::Identity,
};

const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Unmanaged {
    pub identity: Identity,
    pub cgroup: Cgroup,
    /// Why it could not be restored.
    pub cause: String,
    /// What the BPF maps hold for it.
    pub grants: Vec<Target>,
    /// Makes all who remove the sandbox wait for the one removal.
    pub removed: OnceCell<()>,
}

impl Unmanaged {
    /// Says what is wrong, and what to do.
    pub fn problem(&self) -> String {
        let Identity { id, name, .. } = &self.identity;
        format!(
            "{name} ({id}) stays confined, without DNS, but cannot be managed: {}; end it with \
             `agentboxctl stop {id}`",
            self.cause
        )
    }

    /// Sends TERM. True if any process was signalled.
    pub fn terminate(&self) -> bool {
        // Outside the slice it is an adopted container, whose holder is its own first process.
        let first = self.identity.holder.filter(|_| !slice::contains(&self.cgroup.path));
        self.cgroup.terminate(first)
    }

    /// Waits for the end of its holder or, if that is unknown, of its last process.
    pub async fn ended(&self) {
        if let Some(holder) = self.identity.holder {
            return holder.ended().await;
        }
        while self.cgroup.is_populated() {
            sleep(POLL_INTERVAL).await;
        }
    }

    pub fn status(&self, maps: &Maps) -> SandboxStatus {
        let Identity { id, name, owner, backend, started, holder, .. } = &self.identity;
        let entry = maps.sandbox(self.cgroup.id).unwrap_or_default();
        let mode = if entry.flags & SANDBOX_AUDIT == 0 { Mode::Enforce } else { Mode::Audit };
        SandboxStatus {
            id: id.clone(),
            name: name.clone(),
            owner: *owner,
            holder: holder.map_or(0, |holder| holder.pid),
            backend: *backend,
            gvisor: None,
            mode: mode.to_string(),
            started: started.to_string(),
            allow: Vec::new(),
            deny: Vec::new(),
            inbound: None,
            learned: Vec::new(),
            lookups: 0,
            denials: 0,
            lost: maps.lost(self.cgroup.id),
            policy: None,
            container: None,
            flags: vec![format!("{UNMANAGED_FLAG}: {}", self.problem())],
        }
    }
}
