//! Views for labelled containers. An engine mounts one before the container's sandbox exists.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use agentbox_api::{SandboxId, paths::STAGED_DIR};
use anyhow::{Context, Result, ensure};

use super::paths;
use crate::host::files;

/// Far longer than an engine takes from creating a container to starting it.
const LIFE: Duration = Duration::from_secs(3600);

pub fn create() -> Result<PathBuf> {
    files::make_dir(STAGED_DIR.as_ref(), 0o700)?;
    let folder = Path::new(STAGED_DIR).join(format!("{:016x}", rand::random::<u64>()));
    files::make_dir(&folder, 0o755).map(|()| folder)
}

/// Makes it the view of a new sandbox. The container's mount follows the folder.
pub fn take(folder: &Path, id: &SandboxId) -> Result<()> {
    ensure!(folder.parent() == Some(STAGED_DIR.as_ref()), "{folder:?} is not in {STAGED_DIR}");
    files::make_dir(&paths::run_dir(id), 0o700)?;
    fs::rename(folder, paths::view_dir(id))
        .context("the folder for its CA has gone; start it again")
}

/// Deletes those of containers that never started.
pub fn sweep() {
    for folder in files::names_in(STAGED_DIR.as_ref()).map(|it| Path::new(STAGED_DIR).join(it)) {
        let made = folder.metadata().and_then(|it| it.modified());
        if made.is_ok_and(|made| made.elapsed().is_ok_and(|age| age > LIFE)) {
            let _ = fs::remove_dir(folder);
        }
    }
}
