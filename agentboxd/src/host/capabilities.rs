//! Giving up the parts of root that the daemon has no use for.

use anyhow::{Context, Result};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, capability_is_in_bounding_set,
    remove_capability_from_bounding_set, set_capabilities, set_no_new_privs,
};

/// `systemd/agentboxd.service` lists these with their uses. `CHOWN` is for the control socket,
/// which under systemd is not the daemon's to make.
const NEEDED: CapabilitySet = CapabilitySet::BPF
    .union(CapabilitySet::PERFMON)
    .union(CapabilitySet::NET_ADMIN)
    .union(CapabilitySet::SYS_ADMIN)
    .union(CapabilitySet::NET_BIND_SERVICE)
    .union(CapabilitySet::SYS_PTRACE)
    .union(CapabilitySet::DAC_READ_SEARCH)
    .union(CapabilitySet::SETUID)
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::KILL)
    .union(CapabilitySet::CHOWN);

/// Capabilities are a thread's own, so this must run before there is a second thread.
pub fn drop_unneeded() -> Result<()> {
    let shed = || {
        let held = capabilities(None)?.permitted;
        // Without SETPCAP the bounding set stays as it is, and this keeps `nft` from regaining it.
        set_no_new_privs(true)?;
        if held.contains(CapabilitySet::SETPCAP) {
            // By number, since the kernel may know more of them than rustix does.
            let all = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
            for capability in all.filter(|&capability| !NEEDED.contains(capability)) {
                if capability_is_in_bounding_set(capability) == Ok(true) {
                    remove_capability_from_bounding_set(capability)?;
                }
            }
        }
        let (kept, inheritable) = (held & NEEDED, CapabilitySet::empty());
        set_capabilities(None, CapabilitySets { effective: kept, permitted: kept, inheritable })
    };
    shed().context("cannot drop the capabilities that agentboxd does not need")
}
