//! Follows a started container to its end, through any restarts by the engine.

use std::{fs::File, future::pending, os::fd::OwnedFd, sync::Arc, time::Duration};

use agentbox_api::log::printable;
use agentbox_init::Event as InitEvent;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::attach::Attachment;
use crate::{
    backend,
    connection::Connection,
    control::Control,
    engine::{Engine, reaper::Reaper},
    error::{Error, Result},
    event::{Event, EventSender},
    lease::Lease,
    process::{Ending, KILLED, Process},
    streams::{Sharing, Terminal},
};

/// The init's exit status if it does not pass the gate.
pub const REFUSED: i64 = 125;
/// How long a container that was stopped from outside has to come back.
const RESTART_GRACE: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// An init that has ended has already said all, so this is only for the runtime to notice.
pub const LAST_WORDS: Duration = Duration::from_millis(100);

/// A container in the engine, and the streams of its main command.
pub struct Handle {
    pub engine: Engine,
    pub name: String,
    pub streams: Option<[OwnedFd; 3]>,
    pub terminal: Terminal,
    pub attachment: Option<Attachment>,
    /// `None` if the container is to be kept.
    pub reaper: Option<Reaper>,
    pub _profile: Option<File>,
}

impl Handle {
    pub async fn attach(&mut self) -> Result<()> {
        let Some(streams) = &self.streams else { return Ok(()) };
        let tty = matches!(self.terminal, Terminal::New(_));
        let attachment = Attachment::open(&self.engine, &self.name, streams, tty).await;
        self.attachment = Some(attachment.map_err(Error::engine)?);
        Ok(())
    }

    pub async fn remove(self) {
        if let Some(reaper) = self.reaper {
            reaper.finish().await;
        }
    }

    async fn wait(&self) -> Result<i64> {
        self.engine.wait(&self.name).await.map_err(Error::engine)
    }

    /// The exit status, once the container has stopped and is not being restarted.
    ///
    /// The engine's removal on exit would tell the two apart, but Docker's races with a restart
    /// and now and then removes the container that it has just started again.
    async fn wait_for_good(&self) -> Result<i64> {
        'run: loop {
            let mut status = self.wait().await?;
            let deadline = Instant::now() + RESTART_GRACE;
            while let Some(state) = self.engine.state(&self.name).await.map_err(Error::engine)? {
                if state.running {
                    continue 'run;
                }
                status = state.exit_code.unwrap_or(status);
                if Instant::now() > deadline {
                    break;
                }
                sleep(POLL_INTERVAL).await;
            }
            return Ok(status);
        }
    }
}

pub struct Running {
    handle: Handle,
    control: watch::Sender<Arc<Control>>,
    events: EventSender,
}

impl Running {
    pub fn new(handle: Handle, init: Connection, events: EventSender) -> Self {
        Self { control: watch::Sender::new(control(init, &handle.engine)), handle, events }
    }

    /// Waits for the end of the current init.
    async fn ending(&self) -> Result<Option<Ending>> {
        let control = self.control.borrow().clone();
        let broken_pipes = async {
            let Some(attachment) = &self.handle.attachment else { return pending().await };
            loop {
                attachment.reader_gone().await;
                control.signal(libc::SIGPIPE).await?;
            }
        };
        // Without the engine there is no output, so its loss ends the run.
        let stopped = async {
            self.handle.wait().await?;
            timeout(LAST_WORDS, control.main()?.ending()).await.unwrap_or(Ok(None))
        };
        tokio::select! {
            biased;
            ending = control.main()?.ending() => ending,
            ending = stopped => ending,
            failure = broken_pipes => failure,
        }
    }

    /// Nothing is attached to a restarted container that the gate refuses, so only its log says why.
    async fn report_refusal(&self) {
        let line = self.handle.engine.last_words(&self.handle.name).await.unwrap_or_default();
        line.strip_prefix("agentbox: ").inspect(|why| self.events.warn(printable(why)));
    }

    async fn follow_restart(&mut self, init: Connection) {
        self.control.send_replace(control(init, &self.handle.engine));
        // Attaching to a container that has ended would make Podman set it up again.
        let Handle { engine, name, .. } = &self.handle;
        if matches!(engine.state(name).await, Ok(Some(state)) if state.running)
            && let Err(error) = self.handle.attach().await
        {
            self.events.warn(error.to_string());
        }
        self.events.send(Event::Restarted);
    }
}

impl backend::Running for Running {
    fn control(&self) -> watch::Receiver<Arc<Control>> {
        self.control.subscribe()
    }

    async fn wait(&mut self, lease: &Lease) -> Result<u8> {
        let status = loop {
            let ending = self.ending().await?;
            if let Some(Ending { status, was_stopped: false, .. }) = ending {
                self.handle.wait().await?;
                break status;
            }
            tokio::select! {
                answer = first_event(lease, None) => match answer {
                    Ok((init, InitEvent::Started)) => self.follow_restart(init).await,
                    // The sandbox has been removed, or its command no longer starts.
                    _ => break exit_status(self.handle.wait().await?),
                },
                status = self.handle.wait_for_good() => {
                    let status = status?;
                    if status == REFUSED {
                        self.report_refusal().await;
                    }
                    break exit_status(status);
                }
            }
        };
        if let Some(attachment) = &self.handle.attachment {
            attachment.drained(&self.handle.engine).await.map_err(Error::engine)?;
        }
        Ok(status)
    }

    async fn remove(self) {
        self.handle.remove().await;
    }
}

/// Podman has no status if its monitor was killed with the rest of the sandbox.
fn exit_status(engines: i64) -> u8 {
    engines.try_into().unwrap_or(KILLED)
}

fn control(init: Connection, engine: &Engine) -> Arc<Control> {
    Control::new(Process::new(init), Sharing::with_container(engine.is_gvisor)).into()
}

/// A connection to the container's init, or to its next one.
pub async fn connect(lease: &Lease) -> Result<Connection> {
    Ok(Connection::new(lease.daemon().connect(lease.id.as_str()).await?.into())?)
}

/// Waits for an init that answers. A connection is lost if the daemon restarts before the init has
/// it, or if it went to an init that was just ending.
pub async fn first_event(
    lease: &Lease,
    mut early: Option<Connection>,
) -> Result<(Connection, InitEvent)> {
    loop {
        let init = match early.take() {
            Some(init) => Ok(init),
            None => connect(lease).await,
        };
        match init {
            Ok(init) => match init.receive().await {
                Ok((event, _)) => return Ok((init, event)),
                Err(Error::Ended) => {}
                Err(error) => return Err(error),
            },
            Err(Error::NotFound(_)) => return Err(Error::Ended),
            Err(_) => {}
        }
        sleep(POLL_INTERVAL).await;
    }
}
