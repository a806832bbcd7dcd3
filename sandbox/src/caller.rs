//! The user who starts a sandbox, as their environment describes them.

use std::{
    collections::BTreeMap,
    env::split_paths,
    ffi::{OsStr, OsString},
    fmt,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    sync::Arc,
};

use agentbox_broker::LoadRoots;
use nix::unistd::{User, geteuid, getuid};
use rustls_native_certs::load_certs_from_paths;

use crate::error::{Error, Result};

/// The variables that say where the user's home, programs, secrets, certificates and container engine are.
/// None of them reaches a sandbox, except `PATH` a native one.
///
/// The default has no variables, and takes the home from the user database.
#[derive(Clone, Default)]
pub struct Caller(Arc<BTreeMap<OsString, OsString>>);

impl Caller {
    /// Usually `Caller::new(std::env::vars_os())`.
    pub fn new(variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        Self(Arc::new(variables.into_iter().collect()))
    }

    /// An empty value counts as none.
    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.variable(name)?.to_str()
    }

    /// Reads the certificates that the caller has named, when they are first needed.
    pub(crate) fn roots(&self) -> LoadRoots {
        let file = self.variable("SSL_CERT_FILE").map(PathBuf::from);
        let folders = self.variable("SSL_CERT_DIR").into_iter().flat_map(split_paths);
        let folders = Vec::from_iter(folders);
        Arc::new(move || {
            let in_folders = folders.iter().map(|it| load_certs_from_paths(None, Some(it)));
            let loaded = in_folders.chain([load_certs_from_paths(file.as_deref(), None)]);
            loaded.flat_map(|it| it.certs).collect()
        })
    }

    pub(crate) fn home(&self) -> Option<PathBuf> {
        self.variable("HOME").map(Into::into).or_else(|| Some(User::from_uid(getuid()).ok()??.dir))
    }

    /// agentbox's folder for the user's defaults and presets.
    pub fn config_folder(&self) -> Result<PathBuf> {
        self.folder("XDG_CONFIG_HOME", ".config")
    }

    /// agentbox's folder for what the user has trusted, and for the projects' homes.
    pub fn state_folder(&self) -> Result<PathBuf> {
        self.folder("XDG_STATE_HOME", ".local/state")
    }

    fn folder(&self, variable: &str, below_home: &str) -> Result<PathBuf> {
        let is_root = geteuid().is_root();
        // Under sudo the variables can still name another user's folders.
        let usable = |base: &PathBuf| {
            let is_roots = || {
                let nearest = base.ancestors().find_map(|folder| folder.metadata().ok());
                nearest.is_some_and(|folder| folder.uid() == 0)
            };
            base.is_absolute() && (!is_root || is_roots())
        };
        let home = || self.home().filter(usable).or_else(|| is_root.then(|| "/root".into()));
        let base = self.variable(variable).map(PathBuf::from).filter(usable);
        let base = base.or_else(|| Some(home()?.join(below_home)));
        let missing = || Error::Invalid(format!("you have no home folder; set {variable}"));
        Ok(base.ok_or_else(missing)?.join("agentbox"))
    }
}

/// The values may be secrets.
impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller").finish_non_exhaustive()
    }
}
