//! Which of gVisor's two networks a container gets.

use std::{path::Path, process::Command};

use agentbox_api::gvisor::Network;
use anyhow::{Context, Result, ensure};
use rustix::thread::UnshareFlags;

use crate::{oci::runc::RuncCall, sys};

/// Older releases of runsc take a namespace that shows this file for the host's, and refuse to run
/// their own stack there. Newer kernels show it in every namespace.
const HOSTS_ONLY: &str = "/proc/sys/net/core/rmem_default";
const LAST_RELEASE_THAT_REFUSES: u32 = 2024_07_31;
/// On the host's stack, Debian 12's runsc fails a blocking `read` that would have to wait.
const LAST_RELEASE_THAT_DROPS_READS: u32 = 2022_12_19;

pub fn parse(name: &str) -> Result<Network, &'static str> {
    let known = [Network::Netstack, Network::Hostinet];
    known.into_iter().find(|it| it.to_string() == name).ok_or("write netstack or hostinet")
}

/// gVisor's own stack, unless this runsc cannot run it on this kernel.
pub fn default(runsc: &RuncCall) -> Result<Network> {
    let is_shown = sys::unshared(UnshareFlags::NEWNET, || Ok(Path::new(HOSTS_ONLY).exists()));
    if !is_shown.context("cannot make a network namespace")? {
        return Ok(Network::Netstack);
    }
    let version = Command::new(runsc.program()).arg("--version").output();
    let version = version.with_context(|| runsc.missing())?.stdout;
    // A build without a date is taken for a new one. If it is not, it fails at the start.
    let Some(date) = release_date(&String::from_utf8_lossy(&version)) else {
        return Ok(Network::Netstack);
    };
    ensure!(
        date > LAST_RELEASE_THAT_DROPS_READS,
        "this runsc cannot run its own network stack on this kernel, and loses reads on the host's; \
         install a newer one, on Debian 12 from bookworm-backports"
    );
    Ok(if date > LAST_RELEASE_THAT_REFUSES { Network::Netstack } else { Network::Hostinet })
}

fn release_date(version: &str) -> Option<u32> {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    numbers.find(|it| it.len() == 8 && it.starts_with("20"))?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_date_is_found_in_debians_versions_and_in_upstreams() {
        assert_eq!(release_date("runsc version 0.0~20221219.0\nspec: 1.0.2-dev"), Some(2022_12_19));
        assert_eq!(release_date("runsc version release-20240807.0"), Some(2024_08_07));
        assert_eq!(release_date("runsc version VERSION_MISSING"), None);
    }
}
