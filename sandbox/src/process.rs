//! One process in a sandbox.

use std::{ffi::OsStr, os::fd::OwnedFd};

use agentbox_init::{Event, Failure, Request, Size};
use rustix::{process::Signal, termios::tcsetwinsize};
use tokio::sync::{Notify, OnceCell};

use crate::{
    connection::{Connection, UNEXPECTED, explain},
    error::{Error, Result},
    pump::Pumps,
    streams::Wiring,
};

/// The exit status of a process that went with its sandbox.
pub const KILLED: u8 = 128 + libc::SIGKILL as u8;

/// A running command. Dropping it leaves the command running, but hangs up its new terminal, and
/// closes the pipes that stand in for its streams.
pub struct Process {
    pub(crate) connection: Connection,
    pumps: Pumps,
    /// The master of its terminal, if the init made one.
    terminal: Option<OwnedFd>,
    ending: OnceCell<Option<Ending>>,
    /// Told, while its ending is awaited, when a signal has stopped it.
    pub(crate) stopped: Notify,
}

/// What the init said of a process's end.
#[derive(Clone, Copy)]
pub struct Ending {
    pub status: u8,
    pub was_stopped: bool,
    pub was_killed: bool,
}

impl Process {
    /// One whose streams are not the init's business.
    pub(crate) fn new(connection: Connection) -> Self {
        Self {
            connection,
            pumps: Pumps::default(),
            terminal: None,
            ending: OnceCell::new(),
            stopped: Notify::new(),
        }
    }

    /// Waits until the init has started the process that it was asked for.
    pub(crate) async fn started(
        connection: Connection,
        program: &OsStr,
        wiring: Wiring,
    ) -> Result<Self> {
        // A caller who stops waiting would have no way to end it.
        let guard = KillOnDrop(&connection);
        let (Event::Started, master) = connection.answer(program).await? else {
            return Err(UNEXPECTED);
        };
        let (pumps, terminal) = wiring.finish(master)?.ok_or(UNEXPECTED)?;
        std::mem::forget(guard);
        Ok(Self { pumps, terminal, ..Self::new(connection) })
    }

    /// Sends a signal, such as `libc::SIGTERM`, to its process group. False if it has ended.
    pub async fn signal(&self, number: i32) -> Result<bool> {
        if Signal::from_named_raw(number).is_none() {
            return Err(Error::Invalid(format!("{number} is not a standard signal")));
        }
        self.tell(Request::Signal(number)).await
    }

    /// Sends KILL to its process group without waiting, as a destructor must.
    pub fn kill(&self) {
        drop(KillOnDrop(&self.connection));
    }

    /// Once it has been waited for: the signal that ended it, if one did.
    pub fn killed_by(&self) -> Option<i32> {
        match self.ending.get()? {
            Some(it) => (it.was_killed && it.status > 128).then(|| i32::from(it.status) - 128),
            None => Some(libc::SIGKILL),
        }
    }

    /// Sets the size of its terminal, if it has a new one.
    pub fn resize(&self, size: Size) {
        // Under gVisor the init keeps the master.
        if self.terminal.as_ref().is_some_and(|it| tcsetwinsize(it, size.into()).is_err()) {
            self.connection.send_now(&Request::Resize(size));
        }
    }

    /// Waits for its end, and for its output so far to be passed on. The status is its exit code,
    /// or 128 plus the signal that ended it.
    pub async fn wait(&self) -> Result<u8> {
        let ending = self.ending().await?;
        self.pumps.finish().await;
        Ok(ending.map_or(KILLED, |ending| ending.status))
    }

    /// `None` if the init went without a word.
    pub(crate) async fn ending(&self) -> Result<Option<Ending>> {
        let receive = async {
            loop {
                match self.connection.receive().await {
                    Ok((Event::Exited { status, was_stopped, was_killed }, _)) => {
                        return Ok(Some(Ending { status, was_stopped, was_killed }));
                    }
                    Ok((Event::Stopped, _)) => self.stopped.notify_one(),
                    Ok((Event::Failed(Failure::Lost), _)) => {
                        return Err(explain(Failure::Lost, "".as_ref()));
                    }
                    // A client that joins a sandbox hears this first.
                    Ok((Event::Started | Event::Failed(_), _)) => {}
                    Ok(_) => return Err(UNEXPECTED),
                    Err(Error::Ended) => return Ok(None),
                    Err(error) => return Err(error),
                }
            }
        };
        self.ending.get_or_try_init(|| receive).await.copied()
    }

    pub(crate) async fn tell(&self, request: Request) -> Result<bool> {
        match self.connection.send(&request, Vec::new()).await {
            Err(Error::Ended) => Ok(false),
            sent => sent.map(|()| true),
        }
    }
}

/// The init closes the connection of a process that has ended, so then this does nothing.
pub struct KillOnDrop<'a>(pub &'a Connection);

impl Drop for KillOnDrop<'_> {
    fn drop(&mut self) {
        self.0.send_now(&Request::Signal(libc::SIGKILL));
    }
}
