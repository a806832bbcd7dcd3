//! Where a key comes from, and whether a sandbox could see it or tamper with it there.

use std::{
    env, fmt,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::command::Helper;
use crate::{config, native, run::Workload, trust};

pub(super) const MAX_KEY_BYTES: usize = 16 << 10;

#[derive(Clone)]
pub enum Source {
    /// The first of these that is set.
    Variable(Vec<String>),
    File(PathBuf),
    /// A relative program is in `folder`.
    Command {
        words: Vec<String>,
        folder: PathBuf,
    },
    /// A file in `$CREDENTIALS_DIRECTORY`.
    Systemd(String),
}

/// What a sandbox sees of the host's files.
#[derive(Clone, Copy)]
pub enum Sight<'a> {
    Container,
    Native(&'a native::Options),
}

impl Source {
    /// Why there is no key, as far as that shows without fetching it.
    pub(super) fn absence(&self) -> Option<String> {
        match (self, self.file()) {
            (Self::Variable(names), _) if first_set(names).is_none() => {
                Some(format!("{self} is unset or empty; export it"))
            }
            (Self::Systemd(name), file) if file.as_ref().is_none_or(|file| !file.exists()) => {
                Some(format!(
                    "systemd gave no credential {name}; add LoadCredential={name}:PATH to the unit"
                ))
            }
            (_, Some(file)) if config::present(file.clone()).is_none() => {
                Some(format!("{self} does not exist; create it, or correct the path"))
            }
            _ => None,
        }
    }

    /// Refuses a source within the sandbox's reach. Nothing is run.
    pub(super) fn check(&self, workload: &Workload, sight: Sight<'_>) -> Result<()> {
        if let Self::Command { words, folder } = self {
            Helper::new(words, folder, workload)?;
        }
        let Some(file) = self.file() else { return Ok(()) };
        let path = trust::resolve(&file)?;
        let mounts = workload.mounts.iter().map(|mount| &mount.source);
        let mut shared = mounts.chain(&workload.home).chain([&workload.workspace]);
        if let Some(folder) = shared.find(|folder| path.starts_with(folder)) {
            anyhow::bail!(
                "the sandbox gets {folder:?}, and with it {self}; keep the key elsewhere"
            );
        }
        ensure!(
            !matches!(sight, Sight::Native(options) if native::shows(options, workload, &path)?),
            "the sandbox's view includes {self}; keep the key elsewhere, or add it to native.hide"
        );
        Ok(())
    }

    pub(super) async fn fetch(&self, workload: &Workload) -> Result<Vec<u8>> {
        let key = match self {
            Self::Variable(names) => first_set(names).unwrap_or_default(),
            Self::Command { words, folder } => Helper::new(words, folder, workload)?.run().await?,
            Self::File(_) | Self::Systemd(_) => {
                trust::read_unseen(&self.file().context("no file")?)?
            }
        };
        ensure!(key.len() <= MAX_KEY_BYTES, "{self} gives more than a key");
        Ok(key)
    }

    fn file(&self) -> Option<PathBuf> {
        match self {
            Self::File(path) => Some(path.clone()),
            Self::Systemd(name) => {
                Some(Path::new(&env::var_os("CREDENTIALS_DIRECTORY")?).join(name))
            }
            Self::Variable(_) | Self::Command { .. } => None,
        }
    }
}

fn first_set(names: &[String]) -> Option<Vec<u8>> {
    names.iter().filter_map(env::var_os).find(|value| !value.is_empty()).map(OsStringExt::into_vec)
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Variable(names) => write!(f, "the variable {}", names.join(" or ")),
            Self::File(path) => write!(f, "the file {path:?}"),
            // Its arguments may be secret.
            Self::Command { words, .. } => {
                write!(
                    f,
                    "the command {:?}",
                    words[0].split_whitespace().next().unwrap_or_default()
                )
            }
            Self::Systemd(name) => write!(f, "the systemd credential {name}"),
        }
    }
}
