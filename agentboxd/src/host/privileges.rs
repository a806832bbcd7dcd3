//! The privileges and mounts with which a container could get past both walls.

use std::{fs, os::unix::fs::MetadataExt};

use agentbox_api::paths::{CONFIG_DIR, STATE_DIR};

use super::{bpffs, mounts::MountTable, process::Process};

/// With their numbers, and what each allows.
const CAPABILITIES: [(&str, u32, &str); 7] = [
    ("CAP_DAC_READ_SEARCH", 2, "open the host's files"),
    ("CAP_NET_ADMIN", 12, "change its firewall and make tunnels"),
    ("CAP_NET_RAW", 13, "send packets that bypass the firewall"),
    ("CAP_SYS_MODULE", 16, "change the kernel"),
    ("CAP_SYS_RAWIO", 17, "change the kernel"),
    ("CAP_SYS_ADMIN", 21, "leave its cgroup"),
    ("CAP_BPF", 39, "load its own eBPF programs"),
];
/// A read-only mount does not stop `connect`.
const SOCKETS: [&str; 6] = [
    "/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/containerd/containerd.sock",
    "/run/snap.docker/containerd/containerd.sock",
    "/run/systemd/private",
    "/run/dbus/system_bus_socket",
];
/// Whoever can write to these can leave its cgroup, or change its policy.
const CONTROLS: [&str; 5] = [
    "/sys/fs/cgroup/cgroup.procs",
    "/sys/fs/cgroup/unified/cgroup.procs",
    bpffs::PINS,
    CONFIG_DIR,
    STATE_DIR,
];

/// Flags for a container's first process, whose root is or will be `root`.
pub fn flags(process: Process, root: &str, capabilities: Option<&[String]>) -> Vec<String> {
    let bounding = process.status().ok().and_then(|status| status.capbnd).unwrap_or(u64::MAX);
    let has = |name: &str, number: u32| match capabilities {
        Some(names) => names.iter().any(|given| given == name),
        None => bounding >> number & 1 == 1,
    };
    let held = CAPABILITIES.into_iter().filter(|&(name, number, _)| has(name, number));
    let mut flags: Vec<_> = held
        .map(|(name, _, power)| format!("privileged: with {name} it can {power}; drop it"))
        .collect();

    let identity = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    if identity(&format!("/proc/{}/ns/pid", process.pid)) == identity("/proc/self/ns/pid") {
        flags.push("privileged: it shares the host's processes".into());
    }
    // Not the daemon's own, which on a Kubernetes node are a container's.
    let (mounts, host_mounts) = (MountTable::read(process.pid), MountTable::read(1));
    let exposing = |file: &str| match fs::exists(format!("/proc/1/root{file}")) {
        Ok(true) => mounts.exposing(root, &host_mounts, file),
        _ => Vec::new(),
    };
    for socket in SOCKETS.into_iter().filter(|socket| !exposing(socket).is_empty()) {
        flags.push(format!(
            "privileged: through {socket} it can start what it likes; do not mount that"
        ));
    }
    for file in CONTROLS.into_iter().filter(|file| exposing(file).iter().any(|it| it.is_writable)) {
        flags.push(format!("privileged: it can write to {file}; mount that read-only, if at all"));
    }
    flags
}
