//! Mount tables, and what of the host a container has mounted.

use std::{fs, path::Path};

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
    pub fn of_host<'a>(&'a self, host: &'a Self) -> impl Iterator<Item = &'a Mount> {
        self.0.iter().filter(move |mount| {
            let mut on_host =
                host.0.iter().filter(|it| it.device == mount.device).map(|it| &it.point);
            // Podman mounts a container's `/dev/shm` on the host first.
            let is_shm = mount.point == Path::new("/dev/shm");
            let is_new = VIRTUAL.contains(&&*mount.fs_type)
                && on_host.all(|at| is_shm && at.ends_with("shm") && !at.starts_with("/dev"));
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
    fn only_the_file_systems_that_are_made_for_a_container_are_not_the_hosts() {
        let host = table(&["0:20 / /run rw", "0:21 / /dev/shm rw", "0:22 / /engine/abc/shm rw"]);
        for (mount, is_hosts) in [
            ("0:30 / /tmp rw", false),
            ("0:22 / /dev/shm rw", false),
            ("0:20 / /data rw", true),
            ("0:21 / /dev/shm rw", true),
            ("0:22 / /data rw", true),
        ] {
            assert_eq!(table(&[mount]).of_host(&host).count(), usize::from(is_hosts), "{mount}");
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
