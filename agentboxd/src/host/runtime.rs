//! Whether a container's programs run on this kernel, where the firewall sees their sockets.
//!
//! Under gVisor or Kata, the process that the engine names is a second kernel or a virtual machine.
//! It sends the workload's packets through a packet socket or a tap device, past both walls. A
//! runtime can have any name, so we look at the process: every OCI container gets `/proc`, `/sys`
//! and `/dev/pts`, and this kernel has mounted them only if the workload runs on it. The workload
//! cannot change the mounts of the process that emulates it.

use anyhow::{Context, Result};
use rustix::io::Errno;

use super::{mounts::MountTable, process::Process};

/// Why a container is refused.
pub const OWN_KERNEL: &str = "its runtime gives it a kernel or network stack of its own, as gVisor \
     and Kata do, which the firewall cannot see into; use runc or crun, or for gVisor \
     the runtime agentbox-runsc";

/// `root` is where the process sees the container's files, if it has yet to change to them.
pub fn has_own_kernel(process: Process, root: &str) -> Result<bool> {
    let mounts = match process.read("mountinfo") {
        // It has ended, or its first thread has. It has no namespace to arm either.
        Err(error)
            if matches!(
                Errno::from_io_error(&error),
                Some(Errno::INVAL | Errno::NOENT | Errno::SRCH)
            ) =>
        {
            return Ok(false);
        }
        other => other.context("cannot read the container's mounts")?,
    };
    Ok(!runs_on_this_kernel(&MountTable::parse(&mounts), root, &MountTable::read(1)))
}

fn runs_on_this_kernel(mounts: &MountTable, root: &str, host_mounts: &MountTable) -> bool {
    // A server such as unbound calls chroot, and then sees no mounts. A runtime's root is a mount.
    let has_left_its_root = mounts.at("/").is_none();
    has_left_its_root
        || [root, ""].into_iter().any(|root| is_container_root(mounts, root, host_mounts))
}

fn is_container_root(mounts: &MountTable, root: &str, host_mounts: &MountTable) -> bool {
    let at = |path: &str| mounts.at(&format!("{root}{path}"));
    let has = |path, fs_type| at(path).is_some_and(|mount| mount.fs_type == fs_type);
    let is_hosts =
        at("/").zip(host_mounts.at("/")).is_some_and(|(it, host)| it.has_same_source(host));
    // The user may have mounted something else over one of the last two.
    !is_hosts && has("/proc", "proc") && (has("/sys", "sysfs") || has("/dev/pts", "devpts"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: &str = "1 0 8:1 / / rw shared:1 - ext4 /dev/sda1 rw
2 1 0:4 / /proc rw - proc proc rw
3 1 0:5 / /sys rw - sysfs sysfs rw";

    fn is_plain(mounts: &str, root: &str, host_mounts: &str) -> bool {
        let parse = |text: &str| MountTable::parse(text.as_bytes());
        runs_on_this_kernel(&parse(mounts), root, &parse(host_mounts))
    }

    fn container_at(root: &str) -> String {
        format!(
            "7 6 0:40 / {root}/ rw - overlay overlay rw
8 7 0:41 / {root}/proc rw - proc proc rw
9 7 0:42 / {root}/dev/pts rw - devpts devpts rw"
        )
    }

    #[test]
    fn a_container_of_runc_is_known_before_and_after_it_changes_its_root() {
        assert!(is_plain(&container_at(""), "", HOST));
        assert!(is_plain("", "", HOST));
        let before = format!("{HOST}\n{}", container_at("/my\\040data/merged"));
        assert!(is_plain(&before, "/my data/merged", HOST));
    }

    #[test]
    fn neither_a_virtual_machine_nor_gvisors_kernel_is_taken_for_a_container() {
        let sentry =
            "7 6 0:40 / / ro - tmpfs runsc-root rw\n8 7 0:41 / /proc ro - proc runsc-proc ro";
        for mounts in [HOST, sentry] {
            assert!(!is_plain(mounts, "", HOST));
            assert!(!is_plain(mounts, "/data/merged", HOST));
        }
    }
}
