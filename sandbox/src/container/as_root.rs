//! A command as root in a running container, as for installing a package. The init has no
//! privilege to give, so the engine starts it.

use std::{fs::File, os::fd::OwnedFd, time::Duration};

use agentbox_api::{Backend, SandboxStatus, gvisor::OWNER_LABEL, paths::SANDBOX_INIT};
use agentbox_engine::Limit;
use agentbox_init::{AS_ROOT, AS_ROOT_FLAG, Size};
use anyhow::Context;
use bollard::exec::{CreateExecOptions, ResizeExecOptions};
use tokio::time::sleep;

use super::{
    attach::{Attachment, DETACH_KEYS},
    text::utf8,
};
use crate::{
    control::{Command, Control},
    daemon::Daemon,
    engine::{Engine, container_name},
    error::{Error, Result},
    process::KILLED,
    streams::{Streams, Terminal},
    workload::{DEFAULT_PATH, check_command},
};

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// It has the sandbox's files, policy and limits, and the capabilities of a build. An engine passes no
/// signal on, so dropping this leaves the command running.
pub struct RootProcess {
    engine: Engine,
    id: String,
    attachment: Attachment,
}

impl RootProcess {
    /// It starts in `/`, with root's home and the system's `PATH`, since the workload can write to its own.
    pub async fn start(
        daemon: &Daemon,
        engine: Engine,
        sandbox: &SandboxStatus,
        command: Command,
        streams: Streams,
    ) -> Result<Self> {
        if sandbox.backend != Backend::Container {
            return Err(Error::Invalid("only a container has a root user".into()));
        }
        check_command(&command.words, &command.environment).map_err(Error::invalid)?;
        // This fails unless the first process is a resident init, and so can be trusted with privilege.
        Control::connect(daemon, sandbox).await?;
        let name = container_name(&sandbox.id);
        let start = async {
            let launcher = match sandbox.gvisor {
                None => &[AS_ROOT][..],
                // A workload that is root could replace the launcher, and has those rights anyway.
                Some(_) if is_root(&engine, &name).await? => &[],
                Some(_) => &[SANDBOX_INIT, AS_ROOT_FLAG],
            };
            Self::start_in(engine, &name, launcher, command, streams).await
        };
        start.await.context("cannot start a command as root").map_err(Error::engine)
    }

    async fn start_in(
        engine: Engine,
        name: &str,
        launcher: &[&str],
        command: Command,
        streams: Streams,
    ) -> anyhow::Result<Self> {
        let own =
            [("HOME", "/root"), ("PATH", DEFAULT_PATH), ("USER", "root"), ("LOGNAME", "root")];
        let mut variables = command.environment;
        for (name, value) in own {
            variables.entry(name.into()).or_insert(value.into());
        }
        let words = command.words.iter().map(|word| utf8(word));
        let tty = matches!(streams.terminal, Terminal::New(_));
        let options = CreateExecOptions::<String> {
            cmd: Some(
                launcher
                    .iter()
                    .map(|&it| Ok(it.into()))
                    .chain(words)
                    .collect::<anyhow::Result<_>>()?,
            ),
            env: Some(variables.iter().map(|(name, value)| format!("{name}={value}")).collect()),
            working_dir: Some(utf8(command.folder.unwrap_or("/".into()).as_os_str())?),
            user: Some("0:0".into()),
            privileged: Some(!launcher.is_empty()),
            tty: Some(tty),
            detach_keys: Some(DETACH_KEYS.into()),
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
        };
        let id = engine.client.call(Limit::Change, |it| it.create_exec(name, options)).await?.id;
        let null = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
        let descriptors = match streams.descriptors {
            Some(descriptors) => descriptors,
            None => [null()?, null()?, null()?],
        };
        let attachment = Attachment::start_exec(&engine, &id, &descriptors, tty).await?;
        let process = Self { engine, id, attachment };
        if let Terminal::New(size) = streams.terminal {
            process.resize(size).await;
        }
        Ok(process)
    }

    /// Sets the size of its terminal, if it has one.
    pub async fn resize(&self, size: Size) {
        let options = ResizeExecOptions { height: size.rows, width: size.columns };
        let _ = self.engine.client.call(Limit::Query, |it| it.resize_exec(&self.id, options)).await;
    }

    /// Waits for its end and the last of its output, and returns its exit status.
    pub async fn wait(&self) -> Result<u8> {
        self.attachment.drained(&self.engine).await.map_err(Error::engine)?;
        loop {
            let state = self.engine.client.call(Limit::Query, |it| it.inspect_exec(&self.id)).await;
            match agentbox_engine::found(state).map_err(|error| Error::engine(error.into()))? {
                Some(state) if state.running == Some(true) => sleep(POLL_INTERVAL).await,
                // Without a status, it went with its container.
                state => {
                    let status = state.and_then(|it| it.exit_code?.try_into().ok());
                    return Ok(status.unwrap_or(KILLED));
                }
            }
        }
    }
}

async fn is_root(engine: &Engine, name: &str) -> anyhow::Result<bool> {
    let found = engine.client.call(Limit::Change, |it| it.inspect_container(name, None)).await?;
    let labels = found.config.and_then(|config| config.labels).unwrap_or_default();
    Ok(labels.get(OWNER_LABEL).is_some_and(|owner| !owner.is_empty()))
}
