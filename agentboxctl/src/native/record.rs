//! What `exec` needs to know of a running sandbox. The sandbox's holder keeps it open as a file
//! in memory: out of the sandbox's reach, never on disk, and gone when the holder is.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::arguments::memory_file;
use crate::seccomp::Filter;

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
    /// It can be found for as long as the file is open.
    pub fn publish(&self) -> io::Result<File> {
        memory_file(NAME, &serde_json::to_vec(self)?)
    }

    pub fn of(holder: u32) -> io::Result<Option<Self>> {
        let name = format!("/memfd:{NAME} (deleted)");
        let mut open = fs::read_dir(format!("/proc/{holder}/fd"))?.flatten().map(|fd| fd.path());
        let Some(path) = open.find(|fd| fd.read_link().is_ok_and(|it| it == Path::new(&name)))
        else {
            return Ok(None);
        };
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
        Ok(serde_json::from_reader(io::BufReader::new(file.take(MAX_BYTES))).ok())
    }
}
