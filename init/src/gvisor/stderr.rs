//! Writes a denial's line to a process's stderr. gVisor has no call that copies a descriptor, so
//! it is opened anew through `/proc`.

use std::{
    fs::{self, File},
    io::Write,
    iter,
    os::{
        fd::{AsRawFd, OwnedFd, RawFd},
        unix::fs::{FileTypeExt, OpenOptionsExt},
    },
};

use rustix::{
    process::{Pid, getpid},
    termios::{LocalModes, tcgetattr},
};

const MAX_ANCESTORS: usize = 64;

/// The added commands that run, the oldest first. Each has the stderr that it started with, unless
/// that is a terminal: a shell points its own elsewhere while it runs `program 2>/dev/null`.
#[derive(Default)]
pub struct Commands(Vec<(Pid, Option<OwnedFd>)>);

impl Commands {
    pub fn add(&mut self, command: Pid, stderr: Option<OwnedFd>) {
        self.0.push((command, stderr));
    }

    pub fn remove(&mut self, command: Pid) {
        self.0.retain(|(it, _)| *it != command);
    }

    /// If the process cannot be told, its command is, and for an unknown process the latest command.
    /// False leaves the line to the holder, who has the main command's stderr.
    pub fn tell(&self, pid: Option<i32>, line: &str) -> bool {
        let find = |pid| self.0.iter().find(|(it, _)| it.as_raw_pid() == pid);
        let command = match pid {
            Some(pid) if write(pid, 2, line).is_some() => return true,
            Some(_) => iter::successors(pid, |&it| parent(it)).take(MAX_ANCESTORS).find_map(find),
            None => self.0.last(),
        };
        command.is_some_and(|(command, stderr)| match stderr {
            Some(stderr) => write(getpid().as_raw_pid(), stderr.as_raw_fd(), line).is_some(),
            None => write(command.as_raw_pid(), 2, line).is_some(),
        })
    }
}

fn parent(pid: i32) -> Option<i32> {
    field(&format!("/proc/{pid}/status"), "PPid:", 10).filter(|&parent| parent > 1)
}

/// It never waits, and leaves a full-screen program's terminal alone. A socket cannot be opened.
fn write(pid: i32, number: RawFd, line: &str) -> Option<()> {
    let flags = field(&format!("/proc/{pid}/fdinfo/{number}"), "flags:", 8)?;
    let mut stderr = File::options()
        .append(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(format!("/proc/{pid}/fd/{number}"))
        .ok()?;
    let kind = stderr.metadata().ok()?.file_type();
    // Unless it appends too, the process would write over the line from its own offset.
    let is_fit = kind.is_fifo()
        || kind.is_file() && flags & libc::O_APPEND != 0
        || tcgetattr(&stderr).is_ok_and(|mode| mode.local_modes.contains(LocalModes::ICANON));
    let is_writable = flags & libc::O_ACCMODE != libc::O_RDONLY;
    (is_fit && is_writable).then(|| stderr.write_all(line.as_bytes()).ok())?
}

fn field(path: &str, name: &str, radix: u32) -> Option<i32> {
    let text = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&text);
    i32::from_str_radix(text.lines().find_map(|line| line.strip_prefix(name))?.trim(), radix).ok()
}
