//! The daemon's part in inspecting requests. The broker, which runs in the holder or the relay, reads
//! them. The daemon leads connections there, says which rules apply, and keeps the CA.

pub(super) mod ca;
mod interface;
pub(super) mod listeners;

pub use interface::InspectionInterface;

use anyhow::Result;

use crate::sandbox::Sandbox;

/// To be called whenever the policy in the walls has changed.
pub(super) fn follow_policy(sandbox: &Sandbox) -> Result<()> {
    sandbox.inspection.lock().announce_change();
    ca::renew(sandbox)?;
    let is_listening = sandbox.inspection.lock().is_listening;
    if is_listening { Ok(()) } else { listeners::open(sandbox) }
}
