//! Writes a denial's line to a process's stderr. gVisor has no call that copies a descriptor, so
//! it is opened anew through `/proc`.

use std::{
    fs::{self, File},
    io::Write,
    iter,
    os::unix::fs::{FileTypeExt, OpenOptionsExt},
};

use rustix::{
    process::Pid,
    termios::{LocalModes, tcgetattr},
};

const MAX_ANCESTORS: usize = 64;

/// If the process cannot be told, the added command that it belongs to is, and for an unknown process
/// the latest added command. False leaves the line to the holder, who has the main command's stderr.
pub fn tell(pid: Option<i32>, added: &[Pid], line: &str) -> bool {
    let mut added = added.iter().map(|it| it.as_raw_pid());
    let command = || match pid {
        Some(pid) => {
            let mut ancestors = iter::successors(parent(pid), |&it| parent(it)).take(MAX_ANCESTORS);
            ancestors.find(|&ancestor| added.clone().any(|it| it == ancestor))
        }
        None => added.next_back(),
    };
    pid.into_iter().chain(iter::once_with(command).flatten()).any(|it| write(it, line).is_some())
}

fn parent(pid: i32) -> Option<i32> {
    field(&format!("/proc/{pid}/status"), "PPid:", 10).filter(|&parent| parent > 1)
}

/// It never waits, and leaves a full-screen program's terminal alone. A socket cannot be opened.
fn write(pid: i32, line: &str) -> Option<()> {
    let flags = field(&format!("/proc/{pid}/fdinfo/2"), "flags:", 8)?;
    let mut stderr = File::options()
        .append(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
        .open(format!("/proc/{pid}/fd/2"))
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
