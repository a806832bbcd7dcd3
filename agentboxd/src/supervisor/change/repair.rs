//! Bringing the walls back to a sandbox's policy after a write to them has failed.

use agentbox_policies::Ports;
use anyhow::Result;

use crate::{
    health::{Fault, Health, Subject},
    sandbox::Sandbox,
    supervisor::{inspection, ports},
};

/// Writes the sandbox's present policy to the kernel, and opens its `host:` ports.
pub fn enforce(sandbox: &Sandbox) -> Result<()> {
    let applied = sandbox.firewall.lock().apply();
    // The broker follows the policy even if the walls do not.
    applied.and(inspection::follow_policy(sandbox))?;
    ports::forward_host_ports(sandbox)
}

/// Enforces the policy, and resets the connections that it denies. `host_ports` are those that may
/// have been open.
pub fn enforce_and_reset(sandbox: &Sandbox, host_ports: &Ports) -> Result<()> {
    enforce(sandbox)?;
    sandbox.firewall.lock().end_denied_flows(host_ports)
}

/// Reports that the walls may be wrong, until [`retry`] succeeds.
pub fn schedule(sandbox: &Sandbox, health: &Health, host_ports: &Ports, error: &anyhow::Error) {
    let needs_repair = &mut sandbox.firewall.lock().needs_repair;
    *needs_repair = Some(needs_repair.take().unwrap_or_default().union(host_ports));
    let problem = format!("the kernel may not hold the policy of {}: {error:#}", sandbox.name);
    health.set_problem(Subject::Sandbox(sandbox.id.clone(), Fault::Walls), problem);
}

pub fn retry(sandbox: &Sandbox, health: &Health) {
    let Some(host_ports) = sandbox.firewall.lock().needs_repair.clone() else { return };
    if enforce_and_reset(sandbox, &host_ports).is_ok() {
        sandbox.firewall.lock().needs_repair = None;
        sandbox.denials.lock().log.policy_change("the policy is fully in force again".into(), None);
        health.clear_problem(Subject::Sandbox(sandbox.id.clone(), Fault::Walls));
    }
}
