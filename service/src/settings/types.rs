//! What the settings are.

use std::{
    collections::{BTreeMap, HashMap},
    net::SocketAddr,
    path::PathBuf,
    time::Duration,
};

use regex::Regex;

use crate::{limits::Limits, owner::Owner};

/// All that `docs/serve.md` lists under "Settings".
#[derive(Clone, Default)]
pub struct Settings {
    /// Where gRPC listens.
    pub grpc: Option<SocketAddr>,
    /// Where REST listens.
    pub rest: Option<SocketAddr>,
    /// Whether a connection's other end is not the caller.
    pub behind_proxy: bool,
    /// For both ports.
    pub tls: Option<Tls>,
    /// The limits and the storage of sessions.
    pub sessions: SessionSettings,
    /// By the SHA-256 of the key, in hexadecimal.
    pub(crate) keys: HashMap<String, Owner>,
    pub(crate) origins: Vec<String>,
    pub(crate) executions: ExecutionSettings,
    pub(crate) history_url: Option<String>,
    pub(crate) retention: Duration,
}

impl Settings {
    pub(crate) fn has_database_server(&self) -> bool {
        self.history_url.as_ref().is_some_and(|it| it.starts_with("postgres"))
    }

    /// The files and folders that they name, and that hold keys or callers' data.
    pub fn private_paths(&self) -> Vec<PathBuf> {
        let database = self.history_url.as_ref().and_then(|url| url.strip_prefix("sqlite:"));
        let database = database
            .into_iter()
            .flat_map(|path| ["", "-wal"].map(|end| format!("{path}{end}").into()));
        database
            .chain(self.tls.clone().map(|it| it.key))
            .chain(self.sessions.storage.clone())
            .collect()
    }
}

/// Two files in PEM.
#[derive(Clone)]
pub struct Tls {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Default)]
pub struct SessionSettings {
    pub idle_timeout: Duration,
    pub storage: Option<PathBuf>,
    pub(crate) max: usize,
    pub(crate) pool: usize,
    /// The PersistentVolumeClaim that is mounted at `storage`, for pods.
    pub claim: Option<String>,
    /// Of a pod.
    pub(crate) lifetime: Duration,
    pub(crate) tenant_quota_mb: u64,
    pub(crate) limits: Limits,
}

#[derive(Clone, Default)]
pub struct ExecutionSettings {
    pub max_running: usize,
    pub max_waiting: usize,
    pub max_agents: usize,
    pub requests_per_second: u32,
    pub burst: u32,
    pub work_dir_roots: Vec<PathBuf>,
    pub screen: bool,
    pub languages: BTreeMap<String, Language>,
    pub code_patterns: BTreeMap<String, Pattern>,
    pub output_patterns: BTreeMap<String, Pattern>,
}

#[derive(Clone, Default)]
pub struct Language {
    /// What the code is called in `/workspace`, unless this is an agent.
    pub file: String,
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub image: Option<String>,
    pub is_agent: bool,
    pub timeout: Duration,
    pub max_timeout: Duration,
    pub limits: Limits,
}

#[derive(Clone)]
pub struct Pattern {
    pub regex: Regex,
    pub blocks: bool,
}
