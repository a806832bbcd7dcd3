//! Processes, referred to so that a reused pid is never taken for them.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd},
        unix::fs::MetadataExt,
    },
    time::Duration,
};

use procfs_core::{
    FromRead, ProcessCGroups,
    process::{Stat, Status},
};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{
    Pid, PidfdFlags, PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_open, pidfd_send_signal,
};
use serde::{Deserialize, Serialize};
use tokio::io::Interest;

use super::sys;

const MAX_INSIDE_BYTES: u64 = 1 << 20;

/// A pid, and when its process started, in the ticks of `/proc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    started: u64,
}

impl Process {
    /// The process that has this pid now.
    pub fn find(pid: u32) -> io::Result<Self> {
        let stat: Stat = parse(&read_file(pid, "stat")?)?;
        Ok(Self { pid, started: stat.starttime })
    }

    pub fn from_pidfd(pidfd: BorrowedFd<'_>) -> io::Result<Self> {
        let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", pidfd.as_raw_fd()))?;
        // procfs has no parser for this file.
        let pid = info.lines().find_map(|line| line.strip_prefix("Pid:")?.trim().parse().ok());
        Self::find(pid.ok_or(io::ErrorKind::InvalidInput)?)
    }

    /// The process that a hook saw.
    pub fn from_hook(seen: &agentbox_ebpf::Process) -> Option<Self> {
        let tick =
            Duration::from_secs(1).as_nanos() as u64 / rustix::param::clock_ticks_per_second();
        (seen.pid != 0).then_some(Self { pid: seen.pid as u32, started: seen.started / tick })
    }

    pub fn is_alive(self) -> bool {
        Self::find(self.pid).is_ok_and(|now| now == self)
    }

    /// Whether a signal or a debugger has stopped it.
    pub fn is_stopped(self) -> bool {
        self.is_alive() && agentbox_api::is_stopped(self.pid)
    }

    pub fn signal(self, signal: Signal) -> io::Result<()> {
        Ok(pidfd_send_signal(self.pidfd()?, signal)?)
    }

    /// Opens something by pid, then makes sure that the pid was still this process's.
    pub fn open<T>(self, open: impl FnOnce(u32) -> io::Result<T>) -> io::Result<T> {
        let opened = open(self.pid)?;
        if self.is_alive() { Ok(opened) } else { Err(rustix::io::Errno::SRCH.into()) }
    }

    fn pidfd(self) -> io::Result<OwnedFd> {
        self.open(|pid| {
            let pid = Pid::from_raw(pid as i32).ok_or(io::ErrorKind::InvalidInput)?;
            Ok(pidfd_open(pid, PidfdFlags::empty())?)
        })
    }

    /// A copy of one of its descriptors.
    pub fn descriptor(self, number: i32) -> io::Result<OwnedFd> {
        Ok(pidfd_getfd(self.pidfd()?, number, PidfdGetfdFlags::empty())?)
    }

    /// Copies of its sockets.
    pub fn sockets(self) -> impl Iterator<Item = OwnedFd> {
        let pidfd = self.pidfd().ok();
        let entries =
            fs::read_dir(format!("/proc/{}/fd", self.pid)).into_iter().flatten().flatten();
        entries.filter_map(move |entry| {
            fs::read_link(entry.path()).ok()?.to_str()?.strip_prefix("socket:")?;
            let number = entry.file_name().to_str()?.parse().ok()?;
            pidfd_getfd(pidfd.as_ref()?, number, PidfdGetfdFlags::empty()).ok()
        })
    }

    pub async fn ended(self) {
        if let Ok(pidfd) = self.pidfd().and_then(|it| sys::register(it, Interest::READABLE))
            && pidfd.readable().await.is_ok()
        {
            return;
        }
        // Either it has ended, or the daemon is out of descriptors.
        while rustix::fs::stat(format!("/proc/{}", self.pid)).is_ok()
            && Self::find(self.pid).map_or(true, |now| now == self)
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// Its cgroup in the v2 hierarchy, from the root.
    pub fn cgroup(self) -> io::Result<String> {
        let ProcessCGroups(cgroups) = parse(&self.read("cgroup")?)?;
        let unified = cgroups.into_iter().find(|cgroup| cgroup.hierarchy == 0);
        Ok(unified.ok_or(io::ErrorKind::InvalidData)?.pathname)
    }

    /// The path of its root folder in its own mount namespace.
    pub fn root(self) -> io::Result<Vec<u8>> {
        let root = self.open(|pid| fs::read_link(format!("/proc/{pid}/root")))?;
        Ok(root.into_os_string().into_encoded_bytes())
    }

    pub fn status(self) -> io::Result<Status> {
        parse(&self.read("status")?)
    }

    /// The start of a regular file below `root`, as it sees that. Links cannot lead out. Unless `user`
    /// is root, the file must be theirs or for anyone to read.
    pub fn read_inside(self, root: &str, path: &str, user: u32) -> io::Result<Vec<u8>> {
        self.open(|pid| {
            let root = File::open(format!("/proc/{pid}/root/{root}"))?;
            // Not yet for reading, since merely opening a device can act on it.
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
            let found = File::from(openat2(root, path, flags, Mode::empty(), resolve)?);
            let (metadata, mut text) = (found.metadata()?, Vec::new());
            let is_readable = user == 0 || metadata.uid() == user || metadata.mode() & 0o004 != 0;
            // The kernel's own files, whose reads can have effects, have no length.
            if metadata.is_file() && is_readable && metadata.len() > 0 {
                let file = File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))?;
                file.take(MAX_INSIDE_BYTES).read_to_end(&mut text)?;
            }
            Ok(text)
        })
    }

    /// A file of its folder in `/proc`.
    pub fn read(self, file: &str) -> io::Result<Vec<u8>> {
        self.open(|pid| read_file(pid, file))
    }
}

/// These files report a size of 0, for which `fs::read` would start at 32 bytes a call.
fn read_file(pid: u32, file: &str) -> io::Result<Vec<u8>> {
    let mut content = Vec::with_capacity(4096);
    File::open(format!("/proc/{pid}/{file}"))?.read_to_end(&mut content)?;
    Ok(content)
}

/// A process chooses its own name, and perhaps its cgroup's. procfs would refuse a whole file for
/// one byte of those that is not UTF-8.
fn parse<T: FromRead>(file: &[u8]) -> io::Result<T> {
    T::from_read(String::from_utf8_lossy(file).as_bytes())
        .map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_process_of_the_same_pid_gives_up_nothing() {
        let this = Process::find(std::process::id()).unwrap();
        let earlier = Process { started: this.started - 1, ..this };
        assert!(this.descriptor(2).is_ok());
        assert!(earlier.descriptor(2).is_err());
        assert!(earlier.cgroup().is_err());
    }

    #[test]
    fn no_name_hides_or_forges_anything() {
        let this = Process::find(std::process::id()).unwrap();
        let status = this.status().unwrap();
        let original = this.read("comm").unwrap();
        for name in [&b") T 1 1 1 ("[..], b"\xff\xfe)", b"\nUid:\t7 7 7 7", b"\rPPid:\t7", b":"] {
            fs::write("/proc/self/comm", name).unwrap();
            assert_eq!(Process::find(this.pid).unwrap(), this);
            let now = this.status().unwrap();
            assert_eq!((now.ruid, now.ppid), (status.ruid, status.ppid));
            assert!(!this.is_stopped());
        }
        fs::write("/proc/self/comm", original.trim_ascii_end()).unwrap();
    }
}
