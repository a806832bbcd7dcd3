//! The handler's files on the node: this program, and a script that containerd takes for runc.
//!
//! The node's C library may be older than the image's, or another one, so the program brings its own.

use std::{
    collections::BTreeSet,
    env,
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use procfs::process::{MMapPath, Process};

use crate::files;

/// containerd passes a runtime no arguments of ours.
pub const SCRIPT: &str = "/var/lib/agentbox/runc";
/// Has a folder for each installation, named by its time.
const RELEASES: &str = "/var/lib/agentbox/handler";
/// A call that has just read the old script still needs the old folder.
const KEPT_RELEASES: usize = 2;

/// This program, its loader and its libraries, open so that they can be read from other mounts.
pub struct Programs(Vec<(String, File)>);

impl Programs {
    pub fn open() -> Result<Self> {
        let mapped = Process::myself()?.maps()?.into_iter().filter_map(|map| match map.pathname {
            MMapPath::Path(path) => Some(path),
            _ => None,
        });
        let program = env::current_exe()?;
        let open = |path: PathBuf| {
            let name = path.file_name().filter(|_| path != program).and_then(|it| it.to_str());
            Ok((name.unwrap_or("agentboxctl").to_owned(), File::open(&path)?))
        };
        BTreeSet::from_iter(mapped).into_iter().map(open).collect::<Result<_>>().map(Self)
    }

    /// `runc` is the runtime that is to do the work.
    pub fn install(self, runc: &str) -> Result<()> {
        let folder = format!("{RELEASES}/{}", k8s_openapi::jiff::Timestamp::now().as_millisecond());
        let loader = self.0.iter().map(|(name, _)| name).find(|name| name.starts_with("ld-"));
        let loader = loader.map(|name| format!("{folder}/{name} --library-path {folder} "));
        let script = format!(
            "#!/bin/sh\nexec {}{folder}/agentboxctl oci-runtime --kubernetes --runc '{}' -- \"$@\"\n",
            loader.unwrap_or_default(),
            runc.replace('\'', r"'\''"),
        );
        self.copy_to(folder.as_ref()).with_context(|| format!("cannot write to {folder}"))?;
        files::replace(SCRIPT.as_ref(), &script, 0o755)?.sync_all()?;
        let mut others = BTreeSet::from_iter(files::list(RELEASES.as_ref()));
        others.remove(Path::new(&folder));
        others.iter().rev().skip(KEPT_RELEASES - 1).try_for_each(|old| files::remove(old))
    }

    fn copy_to(self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        self.0.into_iter().try_for_each(|(name, mut source)| {
            let mut copy =
                File::options().write(true).create_new(true).mode(0o755).open(folder.join(name))?;
            io::copy(&mut source, &mut copy).and_then(|_| copy.sync_all())
        })
    }
}
