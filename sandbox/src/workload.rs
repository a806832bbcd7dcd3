//! What runs in a sandbox and which files it has, in terms that all back ends share.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    path::{Component, Path, PathBuf},
};

use agentbox_api::paths;
use anyhow::{Context, ensure};

use crate::{
    error::{Error, Result},
    globs::Globs,
};

const DEFAULT_PIDS: u64 = 4096;
/// The `PATH` of a sandbox that is given none.
pub const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// A sandbox that could write to these could change its own confinement.
const CONTROLS: [&str; 7] =
    [paths::RUN_DIR, paths::STATE_DIR, paths::LOG_DIR, paths::CONFIG_DIR, "/dev", "/proc", "/sys"];

/// What runs in a sandbox, and which files it has. The host's paths are absolute.
#[derive(Clone, Debug)]
pub struct Workload {
    /// The main command, with which the sandbox ends. Without one it lasts until it is removed.
    pub command: Vec<OsString>,
    /// The variables of every command, besides `HOME` and `PATH`.
    pub environment: BTreeMap<String, String>,
    /// The host's folder that commands work in. For a pod, it is a path inside.
    pub workspace: PathBuf,
    /// The folder of it in which they start, relative to it.
    pub start: PathBuf,
    /// Whether they can write to it.
    pub workspace_writable: bool,
    /// Mounted after the workspace, in this order.
    pub mounts: Vec<Mount>,
    /// Folders in memory. One at the place of the workspace stands in for that.
    pub scratch: Vec<Scratch>,
    /// Existing files and folders of the workspace, relative to it, that must be neither changed
    /// nor replaced, also not by renaming a folder above them. No symbolic link leads to them.
    pub protected: Vec<PathBuf>,
    /// Likewise, those that must look empty.
    pub redacted: Vec<PathBuf>,
    /// What these match looks empty too, also if it appears while the sandbox runs.
    pub redact: Globs,
    /// The host's folder to keep the home in, in place of a temporary one.
    pub home: Option<PathBuf>,
    /// What it may use.
    pub resources: Resources,
    /// Which system calls it may make.
    pub seccomp: Seccomp,
}

/// One more path of the host that a sandbox sees.
#[derive(Clone, Debug)]
pub struct Mount {
    /// The path on the host.
    pub source: PathBuf,
    /// Absolute, or starting with `~` for the home inside.
    pub target: PathBuf,
    /// Whether the sandbox cannot write to it.
    pub read_only: bool,
}

/// An empty, writable folder that goes with its sandbox, and counts towards its memory.
#[derive(Clone, Debug)]
pub struct Scratch {
    /// An absolute path inside.
    pub target: PathBuf,
    /// The most that it holds.
    pub bytes: u64,
}

/// Limits on a sandbox as a whole.
#[derive(Clone, Copy, Debug, Default)]
pub struct Resources {
    /// In bytes, with no swap beyond it.
    pub memory: Option<u64>,
    /// How many processors' worth of time.
    pub cpus: Option<f64>,
    /// Processes and threads.
    pub pids: Option<u64>,
}

/// Which system calls a sandbox may make.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Seccomp {
    /// Those that ordinary programs need.
    #[default]
    Allowlist,
    /// Those, and what a debugger needs for the sandbox's own processes.
    AllowlistAndPtrace,
    /// In a container, all. Natively, all that the firewall and the terminal can bear.
    Unconfined,
    /// A profile in the engine's format. Containers only.
    File(PathBuf),
}

impl Workload {
    /// No main command, a writable workspace, and at most 4,096 processes.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self {
            command: Vec::new(),
            environment: BTreeMap::new(),
            workspace: workspace.into(),
            start: PathBuf::new(),
            workspace_writable: true,
            mounts: Vec::new(),
            scratch: Vec::new(),
            protected: Vec::new(),
            redacted: Vec::new(),
            redact: Globs::default(),
            home: None,
            resources: Resources { pids: Some(DEFAULT_PIDS), ..Resources::default() },
            seccomp: Seccomp::default(),
        }
    }

    /// The host's paths that it can write to.
    pub fn writable(&self) -> Vec<&Path> {
        let workspace = self.workspace_writable.then_some(&self.workspace);
        let mounts = self.mounts.iter().filter(|mount| !mount.read_only).map(|mount| &mount.source);
        workspace.into_iter().chain(&self.home).chain(mounts).map(PathBuf::as_path).collect()
    }

    /// Checks it, and frees the host's paths of symbolic links.
    pub(crate) fn resolved(mut self) -> Result<Self> {
        self.workspace = resolve_workspace(&self.workspace)?;
        let sources = self.mounts.iter_mut().map(|mount| &mut mount.source);
        for path in sources.chain(&mut self.home) {
            let real = real_path(path).with_context(|| format!("cannot share {path:?}"));
            *path = real.map_err(Error::invalid)?;
        }
        self.check().map_err(Error::invalid)?;
        Ok(self)
    }

    pub(crate) fn check(&self) -> anyhow::Result<()> {
        for Mount { target, .. } in &self.mounts {
            let is_rooted = target.is_absolute() || target.starts_with("~");
            ensure!(is_rooted, "cannot mount at {target:?}; start the path with / or ~");
        }
        for Scratch { target, bytes } in &self.scratch {
            ensure!(
                target.is_absolute() && *bytes > 0,
                "{target:?} needs an absolute path and a size"
            );
        }
        for path in self.protected.iter().chain(&self.redacted).chain([&self.start]) {
            let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
            ensure!(is_plain, "{path:?} must be relative to the workspace, and have no . or ..");
        }
        check_command(&self.command, &self.environment)
    }
}

/// Refuses what `execve` cannot carry.
pub fn check_command(
    words: &[OsString],
    variables: &BTreeMap<String, String>,
) -> anyhow::Result<()> {
    for word in words {
        ensure!(!word.as_encoded_bytes().contains(&0), "the word {word:?} has a NUL; remove it");
    }
    for (name, value) in variables {
        let has_nul = name.contains('\0') || value.contains('\0');
        ensure!(!has_nul, "the variable {name:?} has a NUL; remove it");
        ensure!(!name.is_empty() && !name.contains('='), "{name:?} cannot be a variable's name");
    }
    Ok(())
}

/// Frees a workspace of symbolic links, and refuses one that would undo the sandbox.
pub fn resolve_workspace(folder: &Path) -> Result<PathBuf> {
    let advice = |what| format!("the workspace {} {what}; choose another", folder.display());
    let resolve = || {
        let path = real_path(folder).with_context(|| advice("cannot be opened".into()))?;
        ensure!(path.is_dir(), advice("is not a folder".into()));
        for control in CONTROLS.map(Path::new) {
            let overlaps = control.starts_with(&path)
                || path.starts_with(control) && !path.starts_with("/dev/shm");
            let risk = || format!("would let the sandbox write to {}", control.display());
            ensure!(!overlaps, advice(risk()));
        }
        Ok(path)
    };
    resolve().map_err(Error::invalid)
}

fn real_path(path: &Path) -> anyhow::Result<PathBuf> {
    ensure!(path.is_absolute(), "the path is not absolute");
    Ok(path.canonicalize()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workspace_that_holds_the_sandboxs_own_controls_is_refused() {
        for folder in ["/", "/run", "/var/lib", "/proc/sys", "/no/such/folder", "."] {
            assert!(resolve_workspace(Path::new(folder)).is_err(), "{folder}");
        }
        assert!(resolve_workspace(tempfile::tempdir().unwrap().path()).is_ok());
    }

    #[test]
    fn what_no_back_end_could_carry_out_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let is_refused = |spoil: fn(&mut Workload)| {
            let mut workload = Workload::new(folder.path());
            spoil(&mut workload);
            matches!(workload.resolved(), Err(Error::Invalid(_)))
        };
        assert!(!is_refused(|it| it.redacted.push("a/b".into())));
        assert!(is_refused(|it| it.redacted.push("../b".into())));
        assert!(is_refused(|it| it.protected.push("/etc".into())));
        assert!(is_refused(|it| it.command.push("a\0b".into())));
        assert!(is_refused(|it| drop(it.environment.insert("A=B".into(), "c".into()))));
        assert!(is_refused(|it| it.home = Some("home".into())));
    }
}
