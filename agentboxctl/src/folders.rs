//! The user's own folders for agentbox.

use std::{
    env,
    fs::DirBuilder,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use agentbox_sandbox::Caller;
use anyhow::{Context, Result};

/// The user, as our environment describes them.
pub static CALLER: LazyLock<Caller> = LazyLock::new(|| Caller::new(env::vars_os()));

/// Holds the defaults file and the user's presets.
pub fn config() -> Result<PathBuf> {
    Ok(CALLER.config_folder()?)
}

/// Holds the trust ledger, the projects' homes and the history of runs.
pub fn state() -> Result<PathBuf> {
    Ok(CALLER.state_folder()?)
}

/// Makes a folder, and those above it, for the user alone.
pub fn create(folder: &Path) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make the folder {}", folder.display()))
}

/// Replaces a file in one step, since another run may be reading it. Only the user can read it.
pub fn replace_file(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.as_file().sync_data()?;
    file.persist(path)?;
    Ok(())
}
