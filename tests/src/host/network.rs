//! The host's only link: a veth to the namespace of the servers, which has no other.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::addresses::{GATEWAY, GATEWAY6, HOST, HOST6, SERVER_RANGES};
use crate::process::Process;
use crate::world::{self, NAMESPACE};

pub(super) fn set_up() -> Result<()> {
    skip_duplicate_address_detection()?;
    ip(&format!("netns add {NAMESPACE}"))?;
    world::enter(|| {
        // The servers bind addresses that are local by route alone.
        fs::write("/proc/sys/net/ipv6/ip_nonlocal_bind", "1")?;
        skip_duplicate_address_detection()
    })?;

    ip(&format!(
        "link add eth0 type veth peer name eth0 netns {NAMESPACE}
         link set lo up
         link set eth0 up
         address add {HOST}/30 dev eth0
         address add {HOST6}/64 dev eth0 nodad
         route add default via {GATEWAY}
         route add default via {GATEWAY6}"
    ))?;
    let ranges = SERVER_RANGES.map(|range| format!("route add local {range} dev lo\n")).concat();
    world::enter(|| {
        ip(&format!(
            "link set lo up
             link set eth0 up
             address add {GATEWAY}/30 dev eth0
             address add {GATEWAY6}/64 dev eth0 nodad
             route add 2001:db8:d::/48 via {HOST6}
             {ranges}"
        ))
    })
}

/// Detection would keep each new interface from speaking IPv6 for its first second.
fn skip_duplicate_address_detection() -> Result<()> {
    for scope in ["all", "default"] {
        fs::write(format!("/proc/sys/net/ipv6/conf/{scope}/accept_dad"), "0")?;
    }
    Ok(())
}

fn ip(commands: &str) -> Result<()> {
    let mut process = Process::spawn(Command::new("ip").args(["-batch", "-"]));
    process.write(format!("{commands}\n").as_bytes());
    let outcome = process.finish();
    ensure!(outcome.status == 0, "{commands}\n{}", outcome.stderr);
    Ok(())
}
