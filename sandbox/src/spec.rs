//! The description of a sandbox.

use std::{fmt, path::PathBuf, time::Duration};

use agentbox_api::SandboxName;
use agentbox_broker::Broker;
use agentbox_policies::{Network, Rule};
use jiff::SignedDuration;

use crate::{
    caller::Caller, container::Container, git_options::GitOptions, native::Native, pod::Pod,
    workload::Workload,
};

/// All that a sandbox is made from.
#[derive(Clone, Debug)]
pub struct Spec {
    /// Made up by the daemon if not given.
    pub name: Option<SandboxName>,
    /// What runs, and which files it has.
    pub workload: Workload,
    /// How it has the repositories in its workspace.
    pub git: GitOptions,
    /// The back end.
    pub confinement: Confinement,
    /// The policy. Presets other than the built-in ones must be expanded.
    pub network: Network,
    /// Those of its allow rules that open public addresses only.
    pub public_only: Vec<Rule>,
    /// Where a denial says to allow the host, such as `the file hosts.txt`. Without it, a denial
    /// gives the command `agentboxctl allow`. A pod's always names its SandboxPolicy.
    pub policy_source: Option<String>,
    /// Keys that the sandbox may use and never sees.
    pub credentials: Option<Credentials>,
    /// How long it may run.
    pub time_limit: Option<TimeLimit>,
    /// Accept a workspace or a mount that lets the sandbox out, such as an engine's socket.
    pub force: bool,
    /// Whose secrets to hide.
    pub caller: Caller,
}

impl Spec {
    /// A native sandbox with no main command and no network, which can write to `workspace`.
    pub fn new(workspace: impl Into<PathBuf>) -> Self {
        Self {
            name: None,
            workload: Workload::new(workspace),
            git: GitOptions::default(),
            confinement: Confinement::Native(Native::default()),
            network: Network::default(),
            public_only: Vec::new(),
            policy_source: None,
            credentials: None,
            time_limit: None,
            force: false,
            caller: Caller::default(),
        }
    }
}

/// What confines a sandbox's files and processes.
#[derive(Clone, Debug)]
pub enum Confinement {
    /// The host's own programs, in the host's network namespace.
    Native(Native),
    /// An image, on Docker or Podman.
    Container(Container),
    /// An image, on a Kubernetes cluster.
    Pod(Pod),
}

/// A credential broker for one sandbox.
#[derive(Clone, Debug)]
pub struct Credentials {
    /// The services, with their keys.
    pub broker: Broker,
    /// Where in the main command the services' arguments go, if anywhere.
    pub args_at: Option<usize>,
}

/// When a sandbox is ended. The time counts from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeLimit {
    /// The time until the main command gets TERM.
    pub limit: Duration,
    /// The further time until all is killed.
    pub grace: Duration,
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.limit).unwrap_or(SignedDuration::MAX))
    }
}
