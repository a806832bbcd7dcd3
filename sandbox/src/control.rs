//! Commands in a running sandbox, through its init. It is the same for every back end.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io::ErrorKind,
    os::fd::OwnedFd,
    path::PathBuf,
};

use agentbox_api::{Backend, SandboxStatus};
use agentbox_init::{FileTask, Request, Task};

use crate::{
    connection::Connection,
    daemon::Daemon,
    error::{Error, Result},
    process::{KillOnDrop, Process},
    streams::{Pipes, Sharing, Streams, Wiring},
    tunnel::Tunnels,
    workload::check_command,
};

/// A command to add to a sandbox.
#[derive(Clone, Debug)]
pub struct Command {
    /// The program, which is looked up in the sandbox's `PATH`, and its arguments.
    pub words: Vec<OsString>,
    /// Added to the sandbox's own variables.
    pub environment: BTreeMap<String, String>,
    /// Where it starts, if not in the workspace.
    pub folder: Option<PathBuf>,
    /// Whether it may use `splice` and `sendfile`. A process that waits in one of those holds its pipe's
    /// lock, and so blocks any thread of the caller's that reads, writes or closes that pipe.
    pub may_splice: bool,
}

impl Command {
    /// A program and its arguments.
    pub fn new(words: impl IntoIterator<Item: Into<OsString>>) -> Self {
        let words = words.into_iter().map(Into::into).collect();
        Self { words, environment: BTreeMap::new(), folder: None, may_splice: true }
    }
}

/// What a command wrote, and how it ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// Its exit code, or 128 plus the signal that ended it.
    pub status: u8,
    /// Any bytes at all, of the sandbox's choosing.
    pub stdout: Vec<u8>,
    /// Likewise.
    pub stderr: Vec<u8>,
}

/// A way into a running sandbox, which does not keep it alive.
pub struct Control {
    init: Init,
    sharing: Sharing,
}

enum Init {
    /// On this machine. The connection stands for the main command.
    Local(Process),
    InPod(Tunnels),
}

impl Control {
    pub(crate) fn new(main: Process, sharing: Sharing) -> Self {
        Self { init: Init::Local(main), sharing }
    }

    pub(crate) fn of_pod(tunnels: Tunnels) -> Self {
        Self { init: Init::InPod(tunnels), sharing: Sharing::NothingEitherWay }
    }

    pub(crate) fn main(&self) -> Result<&Process> {
        match &self.init {
            Init::Local(main) => Ok(main),
            Init::InPod(_) => {
                Err(Error::Invalid("a pod has no main command; use a command's `Process`".into()))
            }
        }
    }

    /// Signals the main command. False if it has ended.
    pub(crate) async fn signal(&self, number: i32) -> Result<bool> {
        self.main()?.signal(number).await
    }

    /// Connects to one of the user's sandboxes, whichever process holds it.
    pub async fn connect(daemon: &Daemon, sandbox: &SandboxStatus) -> Result<Self> {
        let socket = daemon.connect(sandbox.id.as_str()).await?;
        let sharing = match sandbox.backend {
            Backend::Native => Sharing::Descriptors,
            Backend::Container => Sharing::with_container(sandbox.gvisor.is_some()),
        };
        Ok(Self::new(Process::new(Connection::new(socket.into())?), sharing))
    }

    /// Starts a command, with the sandbox's user, files, policy and limits.
    pub async fn exec(&self, command: Command, streams: Streams) -> Result<Process> {
        let Command { words, environment, folder, may_splice } = command;
        check_command(&words, &environment).map_err(Error::invalid)?;
        let program = words.first().cloned();
        let program = program.ok_or_else(|| Error::Invalid("the command is empty".into()))?;
        let (descriptors, wiring) = streams.wire(self.sharing)?;
        let task = Task::Run(agentbox_init::Command {
            words,
            variables: environment.into_iter().collect(),
            folder: folder.map(Into::into),
            terminal: wiring.terminal,
            may_splice,
        });
        self.start(task, &program, descriptors, wiring).await
    }

    /// Runs a command with no input to its end. If it writes more than `limit` bytes to either
    /// stream, or this future is dropped, it is killed. What it leaves in the background is not waited for.
    pub async fn output(&self, command: Command, limit: u64) -> Result<Output> {
        let (streams, Pipes { stdout, stderr, .. }) = Streams::piped()?;
        let command = Command { may_splice: false, ..command };
        let process = &self.exec(command, streams).await?;
        let _guard = KillOnDrop(&process.connection);
        let read = async |pipe| {
            let mut bytes = Vec::new();
            read_until_end(pipe, &mut bytes, limit, process).await.map(|()| bytes)
        };
        let (status, stdout, stderr) =
            tokio::try_join!(process.wait(), read(stdout), read(stderr))?;
        Ok(Output { status, stdout, stderr })
    }

    /// Starts the init's own work on a file.
    pub(crate) async fn start_file(&self, task: FileTask) -> Result<(Process, Pipes)> {
        let (streams, pipes) = Streams::piped()?;
        let (descriptors, wiring) = streams.wire(self.sharing)?;
        Ok((self.start(Task::File(task), "the init".as_ref(), descriptors, wiring).await?, pipes))
    }

    async fn start(
        &self,
        task: Task,
        program: &OsStr,
        mut descriptors: Vec<OwnedFd>,
        wiring: Wiring,
    ) -> Result<Process> {
        let (connection, theirs) = Connection::pair()?;
        match &self.init {
            Init::Local(main) => {
                descriptors.insert(0, theirs);
                main.connection.send(&Request::Start(task), descriptors).await?;
            }
            Init::InPod(tunnels) => tunnels.open(task, theirs, descriptors).await?,
        }
        Process::started(connection, program, wiring).await
    }
}

/// Reads a pipe to its end, or until the process has ended and the pipe is empty.
async fn read_until_end(
    pipe: tokio::net::unix::pipe::Receiver,
    bytes: &mut Vec<u8>,
    limit: u64,
    process: &Process,
) -> Result<()> {
    let mut has_ended = false;
    while bytes.len() as u64 <= limit {
        bytes.reserve(crate::pump::CHUNK);
        // Not tokio's own read, which may not yet have heard of the last bytes.
        let read = |bytes: &mut Vec<u8>| {
            Ok(rustix::io::read(&pipe, rustix::buffer::spare_capacity(bytes))?)
        };
        match if has_ended { read(bytes) } else { pipe.try_io(|| read(bytes)) } {
            Ok(0) => return Ok(()),
            Ok(_) => {}
            Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error.into()),
            Err(_) if has_ended => return Ok(()),
            Err(_) => tokio::select! {
                ready = pipe.readable() => ready?,
                _ = process.ending() => has_ended = true,
            },
        }
    }
    Err(Error::TooLarge(limit))
}
