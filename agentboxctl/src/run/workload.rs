//! What runs in a sandbox, in terms that both back ends share.

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use agentbox_api::paths;
use anyhow::{Context, Result, ensure};

/// The caller's variables that describe the terminal and the locale. The rest may hold secrets.
const INHERITED: [&str; 7] = ["TERM", "COLORTERM", "NO_COLOR", "LANG", "LANGUAGE", "LC_ALL", "TZ"];
/// A sandbox that could write to these could change its own confinement.
const PROTECTED: [&str; 7] =
    [paths::RUN_DIR, paths::STATE_DIR, paths::LOG_DIR, "/etc/agentbox", "/dev", "/proc", "/sys"];

pub struct Workload {
    /// Empty for an image's own.
    pub command: Vec<OsString>,
    /// The host's folder that the workload may write to, free of symbolic links.
    pub workspace: PathBuf,
    pub environment: BTreeMap<String, String>,
    /// It has no standard streams, and someone waits to hear that it has started.
    pub detached: bool,
    pub workspace_writable: bool,
    /// Mounted after the workspace, in this order.
    pub mounts: Vec<Mount>,
    /// Existing files and folders of the workspace, relative to it, that must be neither changed
    /// nor replaced, also not by renaming a folder above them. No symbolic link leads to them.
    pub protected: Vec<PathBuf>,
    /// Likewise, those that must look empty.
    pub redacted: Vec<PathBuf>,
    /// The host's folder to keep the home in, in place of a temporary one.
    pub home: Option<PathBuf>,
    pub resources: Resources,
    /// Whether it gets a terminal; `None` if that depends on having one.
    pub tty: Option<bool>,
    pub seccomp: Seccomp,
}

impl Workload {
    /// The host's paths that it can write to.
    pub fn writable(&self) -> Vec<&Path> {
        let workspace = self.workspace_writable.then_some(&self.workspace);
        let mounts = self.mounts.iter().filter(|mount| !mount.read_only).map(|mount| &mount.source);
        workspace.into_iter().chain(&self.home).chain(mounts).map(PathBuf::as_path).collect()
    }
}

pub struct Mount {
    /// Absolute, and it exists.
    pub source: PathBuf,
    /// Absolute, or starting with `~` for the home inside.
    pub target: PathBuf,
    pub read_only: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Resources {
    /// In bytes, with no swap beyond it.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
}

#[derive(Clone, Default, PartialEq)]
pub enum Seccomp {
    #[default]
    Allowlist,
    Unconfined,
    /// A profile in the engine's format. Containers only.
    File(PathBuf),
}

/// Resolves the workspace, and refuses one that would undo the sandbox.
pub fn workspace(folder: &Path) -> Result<PathBuf> {
    let advice =
        |what| format!("the workspace {} {what}; choose another with -w", folder.display());
    let path = folder.canonicalize().with_context(|| advice("cannot be opened".into()))?;
    ensure!(path.is_dir(), advice("is not a folder".into()));
    for protected in PROTECTED.map(Path::new) {
        let overlaps = protected.starts_with(&path)
            || path.starts_with(protected) && !path.starts_with("/dev/shm");
        ensure!(
            !overlaps,
            advice(format!("would let the sandbox write to {}", protected.display()))
        );
    }
    Ok(path)
}

/// The inherited variables, overridden by those given.
pub fn environment(given: &[(String, String)]) -> BTreeMap<String, String> {
    let inherited = INHERITED.iter().filter_map(|&name| Some((name.into(), env::var(name).ok()?)));
    inherited.chain(given.iter().cloned()).collect()
}

/// Reads `NAME=VALUE`, or `NAME` for the caller's own value.
pub fn variable(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some(("", _)) => Err("the name is missing; write NAME=VALUE".into()),
        Some((name, value)) => Ok((name.into(), value.into())),
        None => match env::var(text) {
            Ok(value) => Ok((text.into(), value)),
            Err(_) => Err(format!("{text:?} is not set; export it, or write NAME=VALUE")),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_that_holds_the_sandboxs_own_controls_is_refused() {
        for folder in ["/", "/run", "/var/lib", "/proc/sys", "/no/such/folder"] {
            assert!(workspace(Path::new(folder)).is_err(), "{folder}");
        }
        assert!(workspace(tempfile::tempdir().unwrap().path()).is_ok());
    }

    #[test]
    fn the_callers_other_variables_stay_outside() {
        let inside = environment(&[variable("TERM=a=b").unwrap()]);
        assert_eq!(inside["TERM"], "a=b");
        assert!(!inside.contains_key("PATH"));
    }
}
