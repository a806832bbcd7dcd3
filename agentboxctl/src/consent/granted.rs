//! What the user has granted to the Agentfile of one folder.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::permission::Permission;
use crate::{folders, trust};

/// The keys of permissions.
#[derive(Default, Serialize, Deserialize)]
pub struct Granted(BTreeSet<String>);

#[derive(Serialize, Deserialize)]
struct Record {
    /// Only for people who read the record. The file's name is a hash of this.
    folder: String,
    identity: Identity,
    granted: Granted,
}

/// A folder's inode and time of birth, which tell it from a later clone at the same path. Device
/// numbers can change at a reboot.
type Identity = (u64, Option<SystemTime>);

impl Granted {
    pub fn covers(&self, permission: &Permission) -> bool {
        [&permission.key].into_iter().chain(&permission.included_in).any(|key| self.0.contains(key))
    }

    /// `folder` is free of links.
    pub fn load(folder: &Path) -> Result<Self> {
        let path = file(folder)?;
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = || format!("{} is damaged; remove it, to be asked again", path.display());
        let record: Record = serde_json::from_slice(&bytes).with_context(damaged)?;
        Ok(if record.identity == identity(folder)? { record.granted } else { Self::default() })
    }

    /// Adds to what is stored.
    pub fn add(folder: &Path, keys: impl IntoIterator<Item = String>) -> Result<()> {
        let path = file(folder)?;
        let store = || -> Result<()> {
            let records = path.parent().context("it has no folder")?;
            folders::create(records)?;
            let lock = fs::File::open(records)?;
            lock.lock()?;
            let mut granted = Self::load(folder)?;
            let before = granted.0.len();
            granted.extend(keys);
            if granted.0.len() > before {
                let record = Record {
                    folder: folder.to_string_lossy().into(),
                    identity: identity(folder)?,
                    granted,
                };
                folders::replace_file(&path, &serde_json::to_vec_pretty(&record)?)?;
            }
            Ok(())
        };
        store().with_context(|| format!("cannot record your consent in {}", path.display()))
    }

    pub fn forget(folder: &Path) -> Result<()> {
        let path = file(folder)?;
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        }
    }
}

impl Extend<String> for Granted {
    fn extend<I: IntoIterator<Item = String>>(&mut self, keys: I) {
        self.0.extend(keys);
    }
}

impl FromIterator<String> for Granted {
    fn from_iter<I: IntoIterator<Item = String>>(keys: I) -> Self {
        Self(keys.into_iter().collect())
    }
}

fn identity(folder: &Path) -> Result<Identity> {
    let metadata = folder.metadata().with_context(|| format!("cannot read {folder:?}"))?;
    Ok((metadata.ino(), metadata.created().ok()))
}

fn file(folder: &Path) -> Result<PathBuf> {
    Ok(folders::state()?.join("granted").join(trust::digest(folder, &[]) + ".json"))
}
