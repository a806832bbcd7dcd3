//! slirp4netns, which turns the packets of gVisor's own network stack into sockets. gVisor's kernel
//! has a network namespace with nothing in it but the translator's tap device.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    net::IpAddr,
    os::fd::{AsFd, AsRawFd},
    process::{Child, Command, Stdio},
};

use agentbox_api::gvisor::GATEWAY;
use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};
use rustix::{
    io::{FdFlags, fcntl_setfd},
    mount::{MountFlags, MountPropagationFlags, mount, mount_change},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};

use crate::sys;

pub const TAP: &str = "tap0";
/// slirp4netns puts the gateway at the second address, and takes no smaller range.
const RANGE: &str = "192.0.0.0/25";
const ADDRESS: &str = "192.0.0.100/25";
/// Its range for IPv6 is fixed.
const ADDRESS6: &str = "fd00::100/64";
const GATEWAY6: &str = "fd00::2";
/// The most that it takes. Each packet costs system calls on both sides.
const MTU: u32 = 65_520;
const MISSING: &str = "gVisor's own network stack needs slirp4netns and iproute2; install them, or \
    give the runtime `--gvisor-network hostinet`";

/// Starts it in our cgroup and network namespace. It ends when its stdin is closed.
pub fn spawn(sentry: u32) -> Result<Child> {
    let (mut ready, writer) = io::pipe()?;
    fcntl_setfd(&writer, FdFlags::empty())?;
    let mut command = Command::new("slirp4netns");
    command.args(["--enable-sandbox", "--enable-seccomp", "--enable-ipv6", "--disable-dns"]);
    command.args([format!("--cidr={RANGE}"), format!("--mtu={MTU}"), "--exit-fd=0".into()]);
    command.arg(format!("--ready-fd={}", writer.as_raw_fd()));
    command.args(["--netns-type=path", &format!("/proc/{sentry}/ns/net"), TAP]);
    command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    // It reads hostile packets, and its own sandbox leaves it root's uid, `/etc` and `/run`. So it
    // gets no process to signal, and none of the host's sockets.
    let spawned = sys::unshared(UnshareFlags::NEWNS | UnshareFlags::NEWPID, || {
        mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
        for folder in ["/etc", "/run"] {
            mount("tmpfs", folder, "tmpfs", MountFlags::RDONLY, None)?;
        }
        command.spawn()
    });
    let mut child = spawned.context(MISSING)?;
    drop(writer);
    let messages = child.stderr.take();
    if ready.read(&mut [0])? == 0 {
        let messages = messages.map(io::read_to_string).transpose()?.unwrap_or_default();
        bail!("slirp4netns did not start: {}", messages.trim());
    }
    Ok(child)
}

/// Gives the tap device the addresses that runsc takes over. It gets one for IPv6 if the process
/// `outside` has one, so that programs choose as they would there.
pub fn configure(sentry: u32, outside: u32) -> Result<()> {
    let mut script = format!(
        "link set lo up\nlink set {TAP} mtu {MTU} up\naddress add {ADDRESS} dev {TAP}\n\
         route add default via {GATEWAY}\n"
    );
    let addresses = fs::read_to_string(format!("/proc/{outside}/net/if_inet6")).unwrap_or_default();
    let is_global = |line: &str| line.split_whitespace().nth(3) == Some("00");
    let has_ipv6 = addresses.lines().any(is_global);
    if has_ipv6 {
        script +=
            &format!("address add {ADDRESS6} dev {TAP} nodad\nroute add default via {GATEWAY6}\n");
    }
    let namespace = File::open(format!("/proc/{sentry}/ns/net"))?;
    let output = sys::unshared(UnshareFlags::empty(), || {
        move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        let mut up = getifaddrs()?.filter(|it| it.flags.contains(InterfaceFlags::IFF_UP));
        if let Some(other) = up.find(|it| !it.flags.contains(InterfaceFlags::IFF_LOOPBACK)) {
            return Ok(Err(other.interface_name));
        }
        // The translator's advertisements would add a second default route. Without IPv6 there is no such file.
        let _ = fs::write(format!("/proc/sys/net/ipv6/conf/{TAP}/accept_ra"), "0");
        let mut ip = Command::new("ip");
        ip.args(["-batch", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut ip = ip.spawn()?;
        ip.stdin.iter_mut().try_for_each(|input| input.write_all(script.as_bytes()))?;
        ip.wait_with_output().map(Ok)
    });
    // runsc would take it over too, and no wall would see those packets.
    let output = output.context(MISSING)?.map_err(|interface| {
        anyhow!("the engine gave gVisor the interface {interface}; give the runtime `--gvisor-network hostinet`")
    })?;
    let messages = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot configure gVisor's network: {}", messages.trim());
    Ok(())
}

/// The engine's `resolv.conf` for the inside. A query to loopback, as to Docker's resolver, would
/// never leave gVisor. The hooks steer it to the daemon whichever server it names.
pub fn resolv_conf(engines: &str) -> String {
    let server = |line: &str| line.strip_prefix("nameserver")?.trim().parse::<IpAddr>().ok();
    let kept = engines.lines().filter(|line| server(line).is_none_or(|it| !it.is_loopback()));
    let mut lines = Vec::from_iter(kept.map(String::from));
    if !lines.iter().any(|line| server(line).is_some()) {
        lines.push(format!("nameserver {GATEWAY}"));
    }
    lines.join("\n") + "\n"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_resolver_on_loopback_is_replaced() {
        let replaced = resolv_conf("nameserver 127.0.0.11\noptions ndots:0\n");
        assert_eq!(replaced, "options ndots:0\nnameserver 192.0.0.2\n");
        assert_eq!(resolv_conf("nameserver 192.0.2.53\n"), "nameserver 192.0.2.53\n");
    }
}
