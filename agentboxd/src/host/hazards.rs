//! Privileges with which a container could get past both walls.

use std::{fs, os::unix::fs::MetadataExt, path::Path};

use agentbox_api::paths::{CONFIG_DIR, STATE_DIR};

use super::process::Process;

/// With their numbers, and what each allows.
const CAPABILITIES: [(&str, u32, &str); 7] = [
    ("CAP_DAC_READ_SEARCH", 2, "open the host's files"),
    ("CAP_NET_ADMIN", 12, "change its firewall and make tunnels"),
    ("CAP_NET_RAW", 13, "send packets that no wall sees"),
    ("CAP_SYS_MODULE", 16, "change the kernel"),
    ("CAP_SYS_RAWIO", 17, "change the kernel"),
    ("CAP_SYS_ADMIN", 21, "leave its cgroup"),
    ("CAP_BPF", 39, "load its own eBPF programs"),
];
/// A read-only mount does not stop `connect`.
const SOCKETS: [&str; 5] = [
    "/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/containerd/containerd.sock",
    "/run/systemd/private",
    "/run/dbus/system_bus_socket",
];
/// Whoever can write to these can leave its cgroup, or change its policy.
const CONTROLS: [&str; 5] = [
    "/sys/fs/cgroup/cgroup.procs",
    "/sys/fs/cgroup/unified/cgroup.procs",
    crate::kernel::hooks::PINS,
    CONFIG_DIR,
    STATE_DIR,
];

/// Flags for a container's first process, whose root is or will be `root`.
pub fn of(process: Process, root: &str, capabilities: Option<&[String]>) -> Vec<String> {
    let bounding = process.status().map_or(u64::MAX, |status| status.bounding);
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
    let (mounts, host_mounts) = (mountinfo(process.pid), mountinfo("self"));
    let exposing = |file: &'static str| {
        let mounts = fs::exists(file).unwrap_or(false).then_some(mounts.as_str());
        exposing(mounts.unwrap_or_default(), root, &host_mounts, file)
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

/// Whether the container's `/etc/hosts` is one that its engine writes afresh at each start, and
/// not a file of its image or a mount of the user's, which outlast a restart.
pub fn has_fresh_hosts(process: Process, root: &str, container: &str) -> bool {
    let (mounts, hosts) = (mountinfo(process.pid), format!("{root}/etc/hosts"));
    let topmost = parse(&mounts).rfind(|mount| mount.point.as_os_str() == hosts.as_str());
    topmost.is_some_and(|mount| mount.source.iter().any(|folder| folder == container))
}

struct Mount<'a> {
    device: &'a str,
    /// The path on the device that is mounted.
    source: &'a Path,
    point: &'a Path,
    is_writable: bool,
}

fn mountinfo(pid: impl std::fmt::Display) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default()).into()
}

fn parse(mountinfo: &str) -> impl DoubleEndedIterator<Item = Mount<'_>> {
    mountinfo.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(2);
        Some(Mount {
            device: fields.next()?,
            source: fields.next()?.as_ref(),
            point: fields.next()?.as_ref(),
            is_writable: fields.next()?.starts_with("rw"),
        })
    })
}

/// The mounts below `root` that are of the host's `file`, or of a folder above it.
fn exposing<'a>(mounts: &'a str, root: &str, host_mounts: &str, file: &str) -> Vec<Mount<'a>> {
    let holders = parse(host_mounts)
        .filter_map(|mount| Some((Path::new(file).strip_prefix(mount.point).ok()?, mount)));
    let Some((rest, holder)) = holders.max_by_key(|(_, mount)| mount.point.as_os_str().len())
    else {
        return Vec::new();
    };
    let on_device = holder.source.join(rest);
    Vec::from_iter(parse(mounts).filter(|mount| {
        mount.device == holder.device
            && on_device.starts_with(mount.source)
            && mount.point.starts_with(root)
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_exposed_by_itself_or_its_folder_but_not_by_a_neighbour() {
        let host = "1 0 8:1 / / rw\n2 1 0:20 / /run rw";
        for (mount, root, exposed) in [
            ("9 8 0:20 /docker.sock /x ro", "", true),
            ("9 8 0:20 / /host/run rw", "", true),
            ("9 8 0:20 /docker/hosts /etc/hosts rw", "", false),
            ("9 8 0:21 / /run rw", "", false),
            ("9 8 0:20 / /run rw", "/rootfs", false),
        ] {
            assert_eq!(
                exposing(mount, root, host, "/run/docker.sock").len(),
                usize::from(exposed),
                "{mount}"
            );
        }
    }
}
