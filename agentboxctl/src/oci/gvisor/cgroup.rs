//! The container's cgroups. runsc joins that of version 2, which the walls go by, only on a host
//! that has no other.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use procfs::process::Process;

const MOUNTS: &str = "/sys/fs/cgroup";
const HYBRID: &str = "/sys/fs/cgroup/unified";

/// Whether a spec's cgroup is in a sandbox's, as either of the engine's drivers spells it.
pub fn is_sandboxes(cgroup: &str) -> bool {
    cgroup.starts_with("/agentbox.slice/")
        || cgroup.split_once(".slice:").is_some_and(|(slice, _)| slice.starts_with("agentbox-"))
}

/// On a hybrid host, makes the cgroup of version 2 and joins it, so that runsc's processes are born there.
pub fn join_unified(cgroup: &str) -> Result<Option<PathBuf>> {
    let path = cgroup.strip_prefix('/').filter(|_| Path::new(HYBRID).exists());
    let Some(folder) = path.map(|path| Path::new(HYBRID).join(path)) else { return Ok(None) };
    fs::create_dir_all(&folder).with_context(|| format!("cannot make the cgroup {folder:?}"))?;
    join(&folder).map(|()| Some(folder))
}

/// Joins the cgroups of another process, so that we are under its walls and its limits.
pub fn join_those_of(pid: u32) -> Result<()> {
    let ours = Process::myself()?.cgroups()?.0;
    for theirs in Process::new(pid.try_into()?)?.cgroups()?.0 {
        if ours
            .iter()
            .any(|it| (it.hierarchy, &it.pathname) == (theirs.hierarchy, &theirs.pathname))
        {
            continue;
        }
        let mount = match theirs.controllers.first().filter(|_| theirs.hierarchy != 0) {
            Some(name) => Path::new(MOUNTS).join(name.trim_start_matches("name=")),
            None if Path::new(HYBRID).exists() => HYBRID.into(),
            None => MOUNTS.into(),
        };
        join(&mount.join(theirs.pathname.trim_start_matches('/')))?;
    }
    Ok(())
}

fn join(folder: &Path) -> Result<()> {
    fs::write(folder.join("cgroup.procs"), "0").with_context(|| format!("cannot join {folder:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sandboxs_cgroup_is_known_under_both_drivers() {
        assert!(is_sandboxes("/agentbox.slice/agentbox-1a.slice/c1"));
        assert!(is_sandboxes("agentbox-1a.slice:docker:c1"));
        assert!(!is_sandboxes("/docker/c1") && !is_sandboxes("system.slice:docker:agentbox-1"));
    }
}
