//! What a back end does: it puts an init into the sandbox's cgroup, and later clears up after it.
//! Commands, signals and files then go through that init, whichever back end started it.

use std::{path::PathBuf, sync::Arc};

use agentbox_api::Request;
use tokio::sync::watch;

use crate::{
    caller::Caller, control::Control, error::Result, event::EventSender, lease::Lease,
    placement::Placement, streams::Streams, workload::Workload,
};

/// What a sandbox is started from.
pub struct Launch<'a> {
    pub lease: &'a Lease,
    pub workload: Workload,
    pub placement: Placement,
    pub caller: Caller,
    pub streams: Streams,
    pub events: EventSender,
}

pub trait Backend: Send {
    type Running: Running;

    /// What to ask of the daemon, apart from a name, a policy and a broker.
    fn request(&self, workload: &Workload) -> Request;

    /// Where the top of the workspace's tree goes, if not at its own path.
    fn mount_point(&self, workload: &Workload) -> Option<PathBuf>;

    /// The workspace, the kept home and the mounts, each as its path on the host and inside.
    fn shared(
        &self,
        workload: &Workload,
        placement: &Placement,
        caller: &Caller,
    ) -> Result<Vec<(PathBuf, PathBuf)>>;

    /// Starts the init, and once `ready` has succeeded the main command.
    fn start(
        self,
        launch: Launch<'_>,
        ready: impl Future<Output = Result<()>> + Send,
    ) -> impl Future<Output = Result<Self::Running>> + Send;
}

/// A started sandbox. If it is dropped, what the back end made goes in the background.
pub trait Running: Send + 'static {
    /// The way to the current init. A container has a new one after each restart.
    fn control(&self) -> watch::Receiver<Arc<Control>>;

    /// Waits for the sandbox's end and the last of its output, and returns its exit status.
    fn wait(&mut self, lease: &Lease) -> impl Future<Output = Result<u8>> + Send;

    /// Kills what still runs, and removes what the back end made.
    fn remove(self) -> impl Future<Output = ()> + Send;
}

/// A request for a sandbox with no limits, no name and an empty policy.
pub fn plain_request(backend: agentbox_api::Backend) -> Request {
    Request {
        name: None,
        policy: String::new(),
        backend,
        engine_resolver: None,
        memory: None,
        cpus: None,
        pids: None,
        broker: None,
        inspect: None,
        trusted_files: None,
        policy_source: None,
    }
}
