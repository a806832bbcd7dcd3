//! One sandbox, from its making to its removal.

mod freezer;
mod start;
mod supervisor;
mod time_limit;

use std::{
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use agentbox_api::{Lease, SandboxId, SandboxName, Usage};
use agentbox_init::{Request, Size};
use agentbox_policies::{Network, Rule};
use k8s_openapi::api::core::v1;
use supervisor::Supervisor;
pub use time_limit::{Exit, Timeout};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{
    control::{Command, Control, Output},
    daemon::{self, Daemon},
    error::{Error, Result},
    event::Events,
    files::Files,
    pod,
    process::Process,
    spec::{Confinement, Spec},
    streams::Streams,
};

/// A running sandbox. It is removed when its main command ends, when this is dropped, and when the
/// process ends. A [pod](crate::Pod) outlasts the process, until its lifetime is over.
///
/// An idle native session holds four descriptors and no thread, unless it has redacted or
/// protected paths to watch.
pub struct Session(Place);

enum Place {
    Local(Box<Local>),
    Pod(Box<pod::Handle>),
}

struct Local {
    supervisor: Supervisor,
    events: Mutex<Events>,
    /// The rules of the policy in force that open no private address.
    public_only: Mutex<Vec<String>>,
}

impl Session {
    /// Makes a sandbox, and returns once its main command runs with these streams.
    pub async fn start(spec: Spec, streams: Streams) -> Result<Self> {
        if let Confinement::Pod(pod) = &spec.confinement {
            return Ok(Self(Place::Pod(start::start_pod(pod, &spec, &streams).await?.into())));
        }
        Self::start_with(daemon::connect().await?, spec, streams, |_| async { Ok(()) }).await
    }

    /// Like [`start`](Self::start), over a new connection of the caller's. `prepare` is called once
    /// the sandbox has its id, and nothing runs in it unless that succeeds.
    pub async fn start_with<F: Future<Output = Result<()>> + Send>(
        daemon: Daemon,
        spec: Spec,
        streams: Streams,
        prepare: impl FnOnce(Lease) -> F + Send,
    ) -> Result<Self> {
        let public_only = Vec::from_iter(spec.public_only.iter().map(Rule::to_string)).into();
        let (supervisor, events) = start::start(daemon, spec, streams, prepare).await?;
        Ok(Self(Place::Local(Local { supervisor, events: events.into(), public_only }.into())))
    }

    /// Joins a pod of the client's default namespace that any process has started as a sandbox.
    /// Dropping this session leaves the pod.
    pub fn attach(client: kube::Client, pod: &v1::Pod) -> Result<Self> {
        Ok(Self(Place::Pod(pod::Handle::attach(client, pod)?.into())))
    }

    /// Lets a pod run on when this is dropped. No other sandbox can.
    pub fn detach(&self) -> Result<()> {
        let Place::Pod(pod) = &self.0 else {
            return Err(Error::Invalid("only a pod can outlast its session".into()));
        };
        pod.detach();
        Ok(())
    }

    /// The sandbox's id.
    pub fn id(&self) -> &SandboxId {
        match &self.0 {
            Place::Local(it) => &it.supervisor.id,
            Place::Pod(pod) => &pod.id,
        }
    }

    /// The sandbox's name, or that of its pod.
    pub fn name(&self) -> &SandboxName {
        match &self.0 {
            Place::Local(it) => &it.supervisor.name,
            Place::Pod(pod) => &pod.name,
        }
    }

    /// See [`Control::exec`].
    pub async fn exec(&self, command: Command, streams: Streams) -> Result<Process> {
        self.control().exec(command, streams).await
    }

    /// See [`Control::output`].
    pub async fn output(&self, command: Command, limit: u64) -> Result<Output> {
        self.control().output(command, limit).await
    }

    /// See [`Files::read`].
    pub async fn read_file(
        &self,
        path: impl AsRef<Path>,
        into: impl AsyncWrite + Unpin,
        limit: u64,
    ) -> Result<()> {
        self.files().read(path, into, limit).await
    }

    /// See [`Files::write`].
    pub async fn write_file(
        &self,
        path: impl AsRef<Path>,
        from: impl AsyncRead + Unpin,
    ) -> Result<()> {
        self.files().write(path, from).await
    }

    /// The sandbox's files.
    pub fn files(&self) -> Files {
        Files::new(self.control())
    }

    /// Replaces the policy, and resets the connections that it denies. The arguments are as in a [`Spec`].
    /// Calls must not overlap.
    pub async fn set_policy(&self, network: &Network, public_only: &[Rule]) -> Result<()> {
        let Local { supervisor, public_only: in_force, .. } = match &self.0 {
            Place::Local(it) => &**it,
            Place::Pod(pod) => return pod.set_policy(network, public_only).await,
        };
        let (daemon, id) = (supervisor.daemon(), self.id().as_str());
        let only = Vec::from_iter(public_only.iter().map(Rule::to_string));
        // Each rule is restricted for as long as it is in force.
        let both = [&in_force.lock().unwrap_or_else(PoisonError::into_inner)[..], &only].concat();
        daemon.set_public_access(id, false, &both).await?;
        *in_force.lock().unwrap_or_else(PoisonError::into_inner) = both;
        daemon.set_policy(id, &network.to_yaml()).await?;
        *in_force.lock().unwrap_or_else(PoisonError::into_inner) = only;
        Ok(())
    }

    /// A pod's policy as the cluster has it, whichever process set it.
    pub async fn pod_policy(&self) -> Result<Network> {
        match &self.0 {
            Place::Local(_) => Err(Error::Invalid("this sandbox is no pod".into())),
            Place::Pod(pod) => pod.policy().await,
        }
    }

    /// What it has used so far.
    pub async fn usage(&self) -> Result<Usage> {
        Ok(self.supervisor("measured")?.daemon().usage(self.id().as_str()).await?)
    }

    /// Sends a signal, such as `libc::SIGTERM`, to the main command. If there is none, HUP, INT,
    /// QUIT, TERM and KILL go to every added command, and the sandbox ends with those. False if it has ended.
    pub async fn signal(&self, number: i32) -> Result<bool> {
        self.control().signal(number).await
    }

    /// Has the init end, whereupon the kernel kills all else, and waits until it says so. Unlike
    /// [`remove`](Self::remove), this waits for no engine, and for no process to be gone. For a pod it
    /// waits only until the cluster has taken the request.
    pub async fn kill(&self) -> Result<()> {
        if let Place::Pod(pod) = &self.0 {
            return pod.kill().await;
        }
        let control = self.control();
        control.signal(libc::SIGKILL).await?;
        control.main()?.ending().await.map(drop)
    }

    /// Sets the size of the main command's terminal, if it has a new one.
    pub async fn resize(&self, size: Size) -> Result<()> {
        let control = self.control();
        control.main()?.resize(size);
        control.main()?.tell(Request::Resize(size)).await.map(drop)
    }

    /// Waits until a signal has stopped the main command, as Ctrl-Z does. `libc::SIGCONT` resumes it.
    pub async fn stopped(&self) {
        match self.control().main() {
            Ok(main) => main.stopped.notified().await,
            Err(_) => std::future::pending().await,
        }
    }

    /// Calls `pause`, which may stop this process, with the sandbox frozen. It is thawed once what the host
    /// has changed meanwhile is redacted and protected again. If it cannot be frozen, `pause` is not called.
    pub async fn frozen(&self, pause: impl FnOnce()) -> Result<()> {
        self.supervisor("frozen")?.freezer.during(pause).await
    }

    /// The events since the start; for a later call, those from then on. A pod has only denials,
    /// some of them, and each call gives those since the start.
    pub fn events(&self) -> Events {
        let mut events = match &self.0 {
            Place::Local(it) => it.events.lock().unwrap_or_else(PoisonError::into_inner),
            Place::Pod(pod) => return pod.events(),
        };
        let later = events.resubscribe();
        std::mem::replace(&mut events, later)
    }

    /// Waits for the sandbox to end, and for the last of its main command's output.
    pub async fn wait(&self) -> Result<Exit> {
        match &self.0 {
            Place::Local(it) => it.supervisor.wait().await,
            Place::Pod(pod) => {
                let (status, is_late) = pod.wait().await;
                Ok(Exit { status, timeout: is_late.then_some(Timeout::Killed) })
            }
        }
    }

    /// Like dropping it, but waits until nothing of the sandbox is left, and its last commits are on the host.
    pub async fn remove(&self) -> Result<()> {
        match &self.0 {
            Place::Local(it) => it.supervisor.remove().await,
            Place::Pod(pod) => pod.remove().await,
        }
    }

    fn control(&self) -> Arc<Control> {
        match &self.0 {
            Place::Local(it) => it.supervisor.control.borrow().clone(),
            Place::Pod(pod) => pod.control.clone(),
        }
    }

    fn supervisor(&self, verb: &str) -> Result<&Supervisor> {
        match &self.0 {
            Place::Local(it) => Ok(&it.supervisor),
            Place::Pod(_) => Err(Error::Invalid(format!("a pod cannot be {verb}"))),
        }
    }
}
