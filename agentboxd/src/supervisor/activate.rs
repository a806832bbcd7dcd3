//! The steps that new, adopted and restored sandboxes have in common.

use std::sync::Arc;

use agentbox_api::Backend;
use anyhow::Result;

use super::{gate, parts::Supervisor, relay, remove::remove};
use crate::sandbox::Sandbox;

/// Lists the sandbox, and has it removed when its holder ends.
pub fn register(supervisor: &Arc<Supervisor>, sandbox: &Arc<Sandbox>) {
    supervisor.registry.lock().insert(sandbox.clone());
    let (supervisor, held) = (supervisor.clone(), sandbox.clone());
    sandbox.tasks.spawn(async move {
        held.holder.ended().await;
        // In a task of its own, since the removal aborts this one.
        tokio::spawn(async move { remove(&supervisor, &held).await });
    });
}

/// Writes the sandbox into the walls and opens its sockets. If this fails, it can be called again.
pub fn activate(supervisor: &Supervisor, sandbox: &Arc<Sandbox>) -> Result<()> {
    sandbox.firewall.lock().apply()?;
    let arming = supervisor.arming();
    if sandbox.backend == Backend::Native && !sandbox.tasks.has_network() {
        arming.arm_native(sandbox)?;
    }
    if sandbox.is_adopted() {
        supervisor.kernel.protect_container(&sandbox.id, &sandbox.cgroup)?;
        sandbox.tasks.spawn(relay::keep_running(sandbox.clone(), supervisor.dns.clone()));
    } else {
        sandbox.tasks.spawn(gate::serve(arming, sandbox.clone(), gate::listen(&sandbox.id)?));
    }
    Ok(())
}
