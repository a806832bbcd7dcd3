//! One session: its commands, its files, its policy, and when it was last used.

use std::{
    path::Path,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use agentbox_sandbox::{Command, Events, FileEntry, Session, Size};
use jiff::Timestamp;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::unix::pipe::Sender,
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout},
};

use crate::{
    command::Running,
    error::{Error, Result},
    hosts::Access,
    template::WORKSPACE,
};

pub const UNKNOWN: Error = Error::NotFound("Session not found");
pub const OUTPUTS: &str = "/mnt/user-data/outputs";
const WRITABLE: [&str; 2] = [WORKSPACE, OUTPUTS];
const READABLE: [&str; 2] = [WORKSPACE, "/mnt/user-data"];
const MAX_CALLS: usize = 64;
const MAX_BACKGROUND_PIPES: usize = 128;
/// In a cluster each costs the API server two watches.
const MAX_WATCHERS: usize = 8;
const FILE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_LISTING: u64 = 2 << 20;

#[derive(Clone)]
pub struct Info {
    pub id: String,
    /// The id of its sandbox, or the name of its pod.
    pub sandbox: String,
    pub tenant: Option<String>,
    pub created: Timestamp,
    pub last_used: Timestamp,
    pub access: Access,
}

pub struct Live {
    pub sandbox: Session,
    /// With the last use by a clock that cannot be set.
    info: Mutex<(Info, Instant)>,
    calls: Arc<Semaphore>,
    background: Arc<Semaphore>,
    watchers: Arc<Semaphore>,
    changing_policy: tokio::sync::Mutex<()>,
}

/// Keeps a session from being idle.
struct Call {
    session: Arc<Live>,
    _room: OwnedSemaphorePermit,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.session.touch();
    }
}

/// A line for `/bin/sh`. An empty `folder` is the workspace.
pub fn shell(line: &str, folder: &str) -> Command {
    let folder = Some(folder).filter(|it| !it.is_empty()).map(Into::into);
    Command { folder, ..Command::new(["/bin/sh", "-c", line]) }
}

impl Live {
    pub(super) fn new(sandbox: Session, info: Info) -> Self {
        Self {
            sandbox,
            info: (info, Instant::now()).into(),
            calls: Semaphore::new(MAX_CALLS).into(),
            background: Semaphore::new(MAX_BACKGROUND_PIPES).into(),
            watchers: Semaphore::new(MAX_WATCHERS).into(),
            changing_policy: ().into(),
        }
    }

    pub fn info(&self) -> Info {
        self.lock().0.clone()
    }

    pub(super) fn touch(&self) {
        let (info, used) = &mut *self.lock();
        (info.last_used, *used) = (Timestamp::now(), Instant::now());
    }

    pub(super) fn idle_time(&self) -> Duration {
        if self.is_busy() { Duration::ZERO } else { self.lock().1.elapsed() }
    }

    pub(super) fn is_busy(&self) -> bool {
        self.calls.available_permits() < MAX_CALLS
    }

    /// Takes what another replica may have changed.
    pub(super) fn refresh(&self, info: Info) {
        self.lock().0 = info;
    }

    /// Also returns its stdin.
    pub async fn start(
        self: &Arc<Self>,
        command: Command,
        terminal: Option<Size>,
    ) -> Result<(Running, Sender)> {
        let call = self.call()?;
        let (running, stdin) = Running::start(&self.sandbox, command, terminal).await?;
        Ok((running.holding(self.background.clone(), call), stdin))
    }

    pub async fn read(
        self: &Arc<Self>,
        path: &str,
        into: impl AsyncWrite + Unpin,
        limit: u64,
    ) -> Result<()> {
        let _call = self.call()?;
        Ok(self.sandbox.files().within(READABLE).read(checked(path)?, into, limit).await?)
    }

    pub async fn read_text(self: &Arc<Self>, path: &str, limit: u64) -> Result<String> {
        let mut bytes = Vec::new();
        promptly(self.read(path, &mut bytes, limit)).await?;
        String::from_utf8(bytes).map_err(|_| Error::Invalid("the file is not UTF-8 text".into()))
    }

    pub async fn write(
        self: &Arc<Self>,
        path: &str,
        from: impl AsyncRead + Unpin,
        appends: bool,
    ) -> Result<()> {
        let (_call, files, path) =
            (self.call()?, self.sandbox.files().within(WRITABLE), checked(path)?);
        Ok(if appends { files.append(path, from).await } else { files.write(path, from).await }?)
    }

    pub async fn write_text(self: &Arc<Self>, path: &str, text: &str, appends: bool) -> Result<()> {
        promptly(self.write(path, text.as_bytes(), appends)).await
    }

    /// An empty path is the workspace.
    pub async fn list(self: &Arc<Self>, folder: &str) -> Result<Vec<FileEntry>> {
        let (_call, folder) =
            (self.call()?, checked(if folder.is_empty() { WORKSPACE } else { folder })?);
        promptly(async {
            Ok(self.sandbox.files().within(READABLE).list(folder, MAX_LISTING).await?)
        })
        .await
    }

    /// Also returns what to hold while they are read. Unlike a call, it does not keep the session in use.
    pub fn events(self: &Arc<Self>) -> Result<(Events, impl Send + use<>)> {
        let busy = |_| Error::Busy(format!("the session has {MAX_WATCHERS} watchers"));
        let room = self.watchers.clone().try_acquire_owned().map_err(busy)?;
        Ok((self.sandbox.events(), (room, self.clone())))
    }

    pub async fn set_access(self: &Arc<Self>, access: Access) -> Result<()> {
        let call = self.call()?;
        // In a task, so that a caller who hangs up cannot leave it half done.
        let change = tokio::spawn(async move {
            let (session, _call) = (call.session.clone(), call);
            let _turn = session.changing_policy.lock().await;
            session.sandbox.set_policy(&access.network, &access.public_only).await?;
            session.lock().0.access = access;
            Ok(())
        });
        change.await?
    }

    fn call(self: &Arc<Self>) -> Result<Call> {
        let busy = |_| Error::Busy(format!("the session has {MAX_CALLS} calls under way"));
        Ok(Call {
            session: self.clone(),
            _room: self.calls.clone().try_acquire_owned().map_err(busy)?,
        })
    }

    fn lock(&self) -> MutexGuard<'_, (Info, Instant)> {
        self.info.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The workload can stop the process that copies.
async fn promptly<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    let late =
        |_| Error::Busy(format!("the sandbox has not finished with the file in {FILE_TIMEOUT:?}"));
    timeout(FILE_TIMEOUT, call).await.map_err(late)?
}

fn checked(path: &str) -> Result<&Path> {
    if path.is_empty() || path.len() >= libc::PATH_MAX as usize || path.contains('\0') {
        return Err(Error::Invalid("give a path of up to 4095 bytes, without a NUL".into()));
    }
    Ok(path.as_ref())
}
