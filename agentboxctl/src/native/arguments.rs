//! A native sandbox, as arguments to bubblewrap.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
};

use rustix::fs::{MemfdFlags, memfd_create};

use super::view::{Entry, Kind};

pub const ISOLATION: &str = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts \
    --unshare-cgroup --cap-drop ALL --die-with-parent";

#[derive(Default)]
pub struct Arguments {
    /// In the form that `--args` reads.
    pub encoded: Vec<u8>,
    /// The descriptors that they name.
    pub descriptors: Vec<OwnedFd>,
}

impl Arguments {
    pub fn add(&mut self, option: &str, values: &[&dyn AsRef<OsStr>]) {
        let values = values.iter().map(|value| value.as_ref().as_bytes());
        for word in [option.as_bytes()].into_iter().chain(values) {
            self.encoded.extend(word);
            self.encoded.push(0);
        }
    }

    /// Returns the number by which bubblewrap will know the descriptor.
    pub fn pass(&mut self, descriptor: impl Into<OwnedFd>) -> String {
        let descriptor = descriptor.into();
        let number = descriptor.as_raw_fd().to_string();
        self.descriptors.push(descriptor);
        number
    }

    pub fn add_environment(&mut self, environment: &BTreeMap<String, String>) -> io::Result<()> {
        for (name, value) in environment {
            // What followed would be read as further options.
            if name.contains('\0') || value.contains('\0') {
                return Err(io::Error::other(format!(
                    "the variable {name:?} has a NUL; remove it"
                )));
            }
            self.add("--setenv", &[name, value]);
        }
        Ok(())
    }

    pub fn add_mounts(&mut self, entries: &[Entry]) -> io::Result<()> {
        for Entry { target, kind } in entries {
            if target.as_os_str().as_bytes().contains(&0) {
                return Err(io::Error::other(format!("the path {target:?} has a NUL; remove it")));
            }
            match kind {
                Kind::Bind { source, writable: true } => self.add("--bind", &[source, target]),
                // Files come and go in the home while this list is on its way.
                Kind::Bind { source, .. } if !is_in_writable(entries, target) => {
                    self.add("--ro-bind-try", &[source, target]);
                }
                Kind::Bind { source, .. } => self.add("--ro-bind", &[source, target]),
                Kind::Link(content) => self.add("--symlink", &[content, target]),
                Kind::Private | Kind::EmptyFolder => self.add("--tmpfs", &[target]),
                Kind::EmptyFile => {
                    let empty = self.pass(File::open("/dev/null")?);
                    self.add("--ro-bind-data", &[&empty, target]);
                }
                Kind::Proc => self.add("--proc", &[target]),
                Kind::Dev => self.add("--dev", &[target]),
            }
        }
        // Only now, since mount points may have had to be made in them.
        for entry in entries.iter().filter(|entry| entry.kind == Kind::EmptyFolder) {
            self.add("--remount-ro", &[&entry.target]);
        }
        Ok(())
    }
}

fn is_in_writable(entries: &[Entry], path: &Path) -> bool {
    entries.iter().any(|entry| {
        matches!(entry.kind, Kind::Bind { writable: true, .. }) && path.starts_with(&entry.target)
    })
}

/// A file in memory, ready to be read.
pub fn memory_file(name: &str, content: &[u8]) -> io::Result<File> {
    let mut file = File::from(memfd_create(name, MemfdFlags::CLOEXEC)?);
    file.write_all(content)?;
    file.rewind()?;
    Ok(file)
}
