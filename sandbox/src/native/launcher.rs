//! Starts the init of a native sandbox, and has the daemon move it into the sandbox's cgroup.

use std::{
    io::{self, ErrorKind},
    os::fd::AsFd,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use agentbox_api::Request;
use agentbox_init::{Command, Event, NATIVE, Setup};
use rustix::process::Pid;
use tokio::{
    sync::watch,
    task::{JoinHandle, spawn_blocking},
    time::timeout,
};

use super::{caches::Caches, options::Native, rehide::Rehider, setup::Plan, view};
use crate::{
    backend::{self, Backend, Launch},
    caller::Caller,
    child::Child,
    connection::{self, Connection, UNEXPECTED},
    control::Control,
    error::{Error, OLD_DAEMON, Result},
    lease::Lease,
    placement::Placement,
    process::Process,
    streams::{Sharing, Streams},
    workload::{Resources, Workload},
};

/// An init that has failed has already said why, so this is only for the runtime to notice.
const LAST_WORDS: Duration = Duration::from_millis(20);
/// A process can be stuck in the kernel, as on a file server that is down.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// An init that is making its namespaces, while the daemon makes its cgroup.
pub struct Launcher {
    options: Native,
    /// A task, so that the init is reaped even if the start is abandoned.
    forked: JoinHandle<Result<(Connection, Child)>>,
}

pub struct Running {
    init: Child,
    rehider: Rehider,
    _caches: Option<Caches>,
    control: watch::Sender<Arc<Control>>,
}

impl Launcher {
    pub fn spawn(options: Native) -> Result<Self> {
        let (connection, theirs) = Connection::pair()?;
        let parent = Child::spawn_init(NATIVE, theirs, |command| command);
        let parent = parent.map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::Daemon(OLD_DAEMON.into()),
            _ => Error::Setup(format!("cannot start {}: {error}", agentbox_api::paths::INIT)),
        })?;
        let forked = tokio::spawn(async move {
            let answer = connection.answer(NATIVE.as_ref()).await;
            let init = match answer?.0 {
                Event::Forked(pid @ 1..) => Child::adopt(Pid::from_raw(pid).ok_or(UNEXPECTED)?)?,
                _ => return Err(UNEXPECTED),
            };
            tokio::spawn(parent.wait());
            Ok((connection, init))
        });
        Ok(Self { options, forked })
    }
}

/// Tries the namespaces of a native sandbox, and runs nothing in them. It needs no running daemon,
/// but the init that one has installed.
pub async fn check_namespaces() -> Result<()> {
    let forked = Launcher::spawn(Native::default())?.forked.await;
    let (connection, _init) = forked.map_err(io::Error::from)??;
    connection.send(&Setup::default(), Vec::new()).await?;
    // An empty sandbox fails later in any case, for want of a workspace.
    match connection.answer(NATIVE.as_ref()).await {
        Err(error @ Error::Namespaces(_)) => Err(error),
        _ => Ok(()),
    }
}

impl Backend for Launcher {
    type Running = Running;

    fn request(&self, workload: &Workload) -> Request {
        let Resources { memory, cpus, pids } = workload.resources;
        Request { memory, cpus, pids, ..backend::plain_request(agentbox_api::Backend::Native) }
    }

    fn mount_point(&self, _: &Workload) -> Option<PathBuf> {
        self.options.mount_point.clone()
    }

    fn shared(
        &self,
        workload: &Workload,
        placement: &Placement,
        caller: &Caller,
    ) -> Result<Vec<(PathBuf, PathBuf)>> {
        view::shared_paths(workload, placement, caller).map_err(Error::invalid)
    }

    async fn start(
        self,
        Launch { lease, workload, placement, caller, streams, events }: Launch<'_>,
        ready: impl Future<Output = Result<()>> + Send,
    ) -> Result<Running> {
        let (connection, init) = self.forked.await.map_err(io::Error::from)??;
        let (words, console) = (workload.command.clone(), streams.shared_terminal());
        let plan = Plan {
            options: self.options,
            workload,
            placement,
            caller,
            lease: lease.terms(),
            console,
        };
        let program = words.first().cloned().unwrap_or_default();

        let sent = async {
            let place =
                async { Ok(lease.daemon().place(lease.id.as_str(), init.as_fd().into()).await?) };
            let set_up = async {
                let setup = spawn_blocking(|| plan.into_setup()).await.map_err(io::Error::from)?;
                let (setup, caches, covered) = setup?;
                connection.send(&setup, Vec::new()).await.map(|()| (caches, covered))
            };
            // The kernel takes many milliseconds over the move, in which the rest gets ready.
            let ((), (caches, covered), ()) = tokio::try_join!(biased; place, set_up, ready)?;
            let streams = if words.is_empty() { Streams::null() } else { streams };
            let (descriptors, wiring) = streams.wire(Sharing::DescriptorsAndTerminal)?;
            let terminal = wiring.terminal;
            let command =
                Command { words, variables: Vec::new(), folder: None, terminal, may_splice: true };
            let command = Some(command).filter(|command| !command.words.is_empty());
            connection.send(&command, descriptors).await.map(|()| (wiring, caches, covered))
        };
        let (wiring, _caches, covered) = match sent.await {
            Ok(sent) => sent,
            Err(error) => {
                return Err(match timeout(LAST_WORDS, connection.receive()).await {
                    Ok(Ok((Event::Failed(why), _))) => connection::explain(why, &program),
                    _ => error,
                });
            }
        };
        let main = Process::started(connection, &program, wiring).await?;
        let control = Control::new(main, Sharing::Descriptors);
        let rehider = Rehider::spawn(covered, init.pid, lease, events);
        Ok(Running { init, rehider, _caches, control: watch::Sender::new(control.into()) })
    }
}

impl backend::Running for Running {
    fn control(&self) -> watch::Receiver<Arc<Control>> {
        self.control.subscribe()
    }

    async fn wait(&mut self, _: &Lease) -> Result<u8> {
        let control = self.control.borrow().clone();
        control.main()?.wait().await
    }

    async fn remove(self) {
        self.rehider.stop().await;
        self.init.kill();
        let _ = timeout(EXIT_TIMEOUT, self.init.wait()).await;
    }
}
