//! Mount tables, and what of the host a container has mounted.

use std::{collections::HashSet, fs, path::Path};

use agentbox_api::host::Mount;

const VIRTUAL: [&str; 5] = ["devpts", "mqueue", "proc", "sysfs", "tmpfs"];

pub struct MountTable(Vec<Mount>);

impl MountTable {
    /// The table of a pid, or of `self`. It is empty if it cannot be read.
    pub fn read(pid: impl std::fmt::Display) -> Self {
        Self::parse(&fs::read(format!("/proc/{pid}/mountinfo")).unwrap_or_default())
    }

    pub fn parse(mountinfo: &[u8]) -> Self {
        Self(agentbox_api::host::mounts(mountinfo).flatten().collect())
    }

    /// The topmost mount at `point`.
    pub fn at(&self, point: &str) -> Option<&Mount> {
        self.0.iter().rfind(|mount| mount.point == Path::new(point))
    }

    /// Whether `/etc/hosts` below `root` is a file that the engine writes at each start of the
    /// container. A file of its image, or a mount of the user's, would outlast a restart.
    pub fn has_engines_hosts_file(&self, root: &str, container: &str) -> bool {
        self.at(&format!("{root}/etc/hosts"))
            .is_some_and(|mount| mount.root.iter().any(|folder| folder == container))
    }

    /// A container's mounts, but for the file systems that its engine makes anew at each start.
    pub fn of_host(&self, host: &Self) -> impl Iterator<Item = &Mount> + use<'_> {
        // Podman mounts a container's `/dev/shm` on the host first.
        let is_engines = |it: &Mount| it.point.ends_with("shm") && !it.point.starts_with("/dev");
        let devices: HashSet<_> =
            host.0.iter().filter(|it| !is_engines(it)).map(|it| it.device.clone()).collect();
        self.0.iter().filter(move |mount| {
            let is_new = VIRTUAL.contains(&&*mount.fs_type) && !devices.contains(&mount.device);
            !is_new && mount.point != Path::new("/")
        })
    }

    /// The mounts below `root` that are of the host's `file`, or of a folder above it.
    pub fn exposing(&self, root: &str, host: &Self, file: &str) -> Vec<&Mount> {
        let above = host.0.iter();
        let above =
            above.filter_map(|it| Some((Path::new(file).strip_prefix(&it.point).ok()?, it)));
        let Some((rest, nearest)) = above.max_by_key(|(_, it)| it.point.as_os_str().len()) else {
            return Vec::new();
        };
        let on_device = nearest.root.join(rest);
        Vec::from_iter(self.0.iter().filter(|mount| {
            mount.device == nearest.device
                && on_device.starts_with(&mount.root)
                && mount.point.starts_with(root)
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(mounts: &[&str]) -> MountTable {
        let lines = mounts.iter().map(|mount| format!("9 8 {mount} - tmpfs tmpfs rw\n"));
        MountTable::parse(String::from_iter(lines).as_bytes())
    }

    #[test]
    fn a_socket_is_exposed_by_itself_or_its_folder_but_not_by_a_neighbour() {
        let host = table(&["8:1 / / rw", "0:20 / /run rw"]);
        for (mount, root, exposed) in [
            ("0:20 /docker.sock /x ro", "", true),
            ("0:20 / /host/run rw", "", true),
            ("0:20 /docker/hosts /etc/hosts rw", "", false),
            ("0:21 / /run rw", "", false),
            ("0:20 / /run rw", "/rootfs", false),
        ] {
            let found = table(&[mount]).exposing(root, &host, "/run/docker.sock").len();
            assert_eq!(found, usize::from(exposed), "{mount}");
        }
    }

    #[test]
    fn a_space_in_the_containers_root_hides_no_mount() {
        let host = table(&["0:20 / /run rw"]);
        let container = table(&[
            r"0:20 /docker.sock /my\040data/merged/x rw",
            r"8:1 /my\040data/containers/abc/hosts /my\040data/merged/etc/hosts rw",
        ]);
        assert_eq!(container.exposing("/my data/merged", &host, "/run/docker.sock").len(), 1);
        assert!(container.has_engines_hosts_file("/my data/merged", "abc"));
    }
}
