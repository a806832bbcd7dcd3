//! What `exec` needs to know of a running sandbox. The sandbox's holder keeps it open as a file
//! in memory: out of the sandbox's reach, never on disk, and gone when the holder is.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, File},
    io::{self, Read},
    os::{fd::OwnedFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::process::{DumpableBehavior, dumpable_behavior};
use serde::{Deserialize, Serialize};

use super::{arguments::memory_file, process};
use crate::{seccomp::Filter, sys};

const NAME: &str = "agentbox-sandbox";
const MAX_BYTES: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub environment: BTreeMap<String, String>,
    pub workspace: PathBuf,
    pub filter: Filter,
    /// If Landlock closes sockets by path, where it leaves them open.
    pub open_sockets: Option<Vec<PathBuf>>,
}

impl Record {
    /// It can be found for as long as the descriptor is open.
    pub fn publish(&self) -> io::Result<OwnedFd> {
        let file = memory_file(NAME, &serde_json::to_vec(self)?)?;
        if dumpable_behavior()? == DumpableBehavior::Dumpable {
            return Ok(file.into());
        }
        // A holder that guards keys cannot be inspected. A child that waits on a pipe can be.
        let (reader, writer) = io::pipe()?;
        let mut keeper = Command::new("cat");
        keeper.env_clear().envs(env::var_os("PATH").map(|path| ("PATH", path)));
        keeper.stdin(reader).stdout(file).stderr(Stdio::null());
        sys::detach(&mut keeper);
        tokio::process::Command::from(keeper).spawn()?;
        Ok(writer.into())
    }

    pub fn of(holder: u32) -> io::Result<Option<Self>> {
        let kept = || process::of_child(holder, |child| Self::open_in(child).ok()?);
        match Self::open_in(holder) {
            Ok(None) => Ok(kept()),
            Err(error) => kept().map(Some).ok_or(error),
            found => found,
        }
    }

    fn open_in(pid: u32) -> io::Result<Option<Self>> {
        let name = format!("/memfd:{NAME} (deleted)");
        let mut open = fs::read_dir(format!("/proc/{pid}/fd"))?.flatten().map(|fd| fd.path());
        let Some(path) = open.find(|fd| fd.read_link().is_ok_and(|it| it == Path::new(&name)))
        else {
            return Ok(None);
        };
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        Ok(serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES))).ok())
    }
}
