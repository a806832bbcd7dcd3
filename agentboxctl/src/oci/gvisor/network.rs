//! Which of gVisor's two networks a container gets.

use std::{path::Path, process::Command};

use agentbox_api::gvisor::Network;
use anyhow::{Context, Result};
use rustix::thread::UnshareFlags;

use crate::{oci::runc::RuncCall, sys};

/// Older releases of runsc take a namespace that shows this file for the host's, and refuse to run
/// their own stack there. Newer kernels show it in every namespace.
const HOSTS_ONLY: &str = "/proc/sys/net/core/rmem_default";
const LAST_RELEASE_THAT_REFUSES: u32 = 2024_07_31;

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
    Ok(if refuses(&String::from_utf8_lossy(&version)) {
        Network::Hostinet
    } else {
        Network::Netstack
    })
}

/// A build without a date is given the benefit of the doubt, and fails closed if it is too old.
fn refuses(version: &str) -> bool {
    let mut numbers = version.split(|c: char| !c.is_ascii_digit());
    let date = numbers.find(|it| it.len() == 8 && it.starts_with("20"));
    date.and_then(|it| it.parse::<u32>().ok()).is_some_and(|it| it <= LAST_RELEASE_THAT_REFUSES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_date_is_found_in_debians_versions_and_in_upstreams() {
        assert!(refuses("runsc version 0.0~20221219.0\nspec: 1.0.2-dev"));
        assert!(refuses("runsc version 0.0~20240729.0"));
        assert!(!refuses("runsc version release-20240807.0\nspec: 1.1.0-rc.1"));
        assert!(!refuses("runsc version VERSION_MISSING"));
    }
}
