//! Privileges with which a container could get past both walls.

use std::{fs, os::unix::fs::MetadataExt};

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
const SOCKETS: [&str; 4] = [
    "/run/docker.sock",
    "/run/podman/podman.sock",
    "/run/containerd/containerd.sock",
    "/run/systemd/private",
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
    let mounts = fs::read(format!("/proc/{}/mountinfo", process.pid)).unwrap_or_default();
    let (mounts, host_mounts) =
        (String::from_utf8_lossy(&mounts), fs::read_to_string("/proc/self/mountinfo"));
    for socket in SOCKETS.into_iter().filter(|socket| fs::exists(socket).unwrap_or(false)) {
        if exposes(&mounts, root, host_mounts.as_deref().unwrap_or_default(), socket) {
            flags.push(format!(
                "privileged: through {socket} it can start what it likes; do not mount that"
            ));
        }
    }
    flags
}

/// Whether the container's `/etc/hosts` is one that its engine writes afresh at each start, and
/// not a file of its image or a mount of the user's, which outlast a restart.
pub fn has_fresh_hosts(process: Process, root: &str, container: &str) -> bool {
    let mounts = fs::read(format!("/proc/{}/mountinfo", process.pid)).unwrap_or_default();
    let (mounts, hosts) = (String::from_utf8_lossy(&mounts), format!("{root}/etc/hosts"));
    let topmost = parse(&mounts).rfind(|(_, _, point)| point.as_os_str() == hosts.as_str());
    topmost.is_some_and(|(_, source, _)| source.iter().any(|folder| folder == container))
}

/// Each mount's device, the path on it that is mounted, and where.
fn parse(
    mountinfo: &str,
) -> impl DoubleEndedIterator<Item = (&str, &std::path::Path, &std::path::Path)> {
    mountinfo.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(2);
        Some((fields.next()?, fields.next()?.as_ref(), fields.next()?.as_ref()))
    })
}

/// Whether a mount below `root` is of the host's `file`, or of a folder above it.
fn exposes(mounts: &str, root: &str, host_mounts: &str, file: &str) -> bool {
    let holders = parse(host_mounts).filter_map(|(device, source, point)| {
        Some((
            point.as_os_str().len(),
            device,
            source.join(std::path::Path::new(file).strip_prefix(point).ok()?),
        ))
    });
    let Some((_, device, on_device)) = holders.max_by_key(|(depth, ..)| *depth) else {
        return false;
    };
    parse(mounts).any(|(theirs, source, point)| {
        theirs == device && on_device.starts_with(source) && point.starts_with(root)
    })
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
            assert_eq!(exposes(mount, root, host, "/run/docker.sock"), exposed, "{mount}");
        }
    }
}
