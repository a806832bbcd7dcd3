//! Which of gVisor's two networks a container gets.

use std::path::Path;

use agentbox_api::gvisor::Network;
use anyhow::{Context, Result, bail, ensure};
use rustix::thread::UnshareFlags;

use crate::sys;

/// Older releases of runsc take a namespace that shows this file for the host's, and refuse to run
/// their own stack there. Newer kernels show it in every namespace.
const HOSTS_ONLY: &str = "/proc/sys/net/core/rmem_default";
const LAST_RELEASE_THAT_REFUSES: u32 = 20240731;
/// On the host's stack, Debian 12's runsc fails a blocking `read` that would have to wait.
const LAST_RELEASE_THAT_FAILS_READS: u32 = 20221219;

pub fn parse(name: &str) -> Result<Network, &'static str> {
    let known = [Network::Netstack, Network::Hostinet];
    known.into_iter().find(|it| it.to_string() == name).ok_or("write netstack or hostinet")
}

/// The wanted one, or else gVisor's own stack unless the release of this date cannot run it on this
/// kernel. A build without a date is taken for a new one. If it is not, its start fails.
pub fn choose(wanted: Option<Network>, date: Option<u32>) -> Result<Network> {
    let is_newer_than = |last| date.is_none_or(|date| date > last);
    let is_shown = || {
        sys::unshared(UnshareFlags::NEWNET, || Ok(Path::new(HOSTS_ONLY).exists()))
            .context("cannot make a network namespace")
    };
    let network = match wanted {
        Some(Network::Netstack) if !is_newer_than(LAST_RELEASE_THAT_REFUSES) && is_shown()? => {
            bail!(
                "this runsc refuses its own network stack on this kernel; install one of August 2024 or \
             later, or take --gvisor-network out of Docker's daemon.json"
            )
        }
        Some(network) => network,
        None if is_newer_than(LAST_RELEASE_THAT_REFUSES) || !is_shown()? => Network::Netstack,
        None => Network::Hostinet,
    };
    ensure!(
        network == Network::Netstack || is_newer_than(LAST_RELEASE_THAT_FAILS_READS),
        "this runsc would use the host's network stack, where it fails reads that have to wait; \
         install a newer one, on Debian 12 from bookworm-backports"
    );
    Ok(network)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_release_gets_its_own_stack_and_a_broken_one_is_refused_the_hosts() {
        for date in [Some(20240807), None] {
            assert_eq!(choose(None, date).unwrap(), Network::Netstack);
            assert_eq!(choose(Some(Network::Hostinet), date).unwrap(), Network::Hostinet);
        }
        assert!(choose(Some(Network::Hostinet), Some(20221219)).is_err());
    }
}
