//! The work that the daemon hands to a sandbox's holder, so that root does not do it: writing
//! denials' lines, relaying ports, and serving the broker.

mod ports;
mod stderr;

use std::{
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::Arc,
};

use agentbox_api::{Error as ApiError, NoticeKind, SandboxId};
use agentbox_broker::{Broker, Inspector, Server};
use ports::Ports;
use stderr::LineWriter;
use tokio::sync::watch;

use crate::{
    caller::Caller,
    daemon::{self, Daemon},
    error::{Error, Result},
    event::{self, Event, EventSender},
};

/// Serves a labelled container, which has no holder, over a socket from the daemon until that
/// closes. A denial's line that its process cannot be given goes to `stderr`.
pub async fn serve_adopted(socket: UnixStream, sandbox: SandboxId, stderr: OwnedFd) -> Result<()> {
    let daemon = daemon::open_relay(socket).await;
    let daemon =
        daemon.map_err(|error| Error::Daemon(format!("cannot talk to agentboxd: {error}")));
    let (daemon, events) = (watch::Sender::new(daemon?), event::channel().0);
    Relay::new(daemon, sandbox, None, &Caller::default(), Some(stderr), events)
        .serve_until_lost()
        .await;
    Ok(())
}

pub(crate) struct Relay {
    daemon: watch::Sender<Daemon>,
    sandbox: SandboxId,
    broker: Option<Server>,
    inspector: Inspector,
    ports: Ports,
    lines: LineWriter,
    events: EventSender,
}

impl Relay {
    pub fn new(
        daemon: watch::Sender<Daemon>,
        sandbox: SandboxId,
        broker: Option<Broker>,
        caller: &Caller,
        stderr: Option<OwnedFd>,
        events: EventSender,
    ) -> Self {
        let inspector =
            Inspector::new(broker.as_ref(), caller.roots(), daemon.subscribe(), sandbox.clone());
        let broker = broker.map(|it| Server::new(it, daemon.subscribe(), sandbox.clone()));
        let lines = LineWriter::new(stderr.map(Arc::new));
        Self { daemon, sandbox, broker, inspector, ports: Ports::default(), lines, events }
    }

    /// Serves the sandbox until it ends, through restarts of the daemon.
    pub async fn serve(mut self) {
        while !matches!(self.serve_until_lost().await, ApiError::NotFound(_)) {
            self.daemon.send_replace(daemon::reconnect().await);
        }
    }

    async fn serve_until_lost(&mut self) -> ApiError {
        let daemon = self.daemon.borrow().clone();
        loop {
            let notice = match daemon.next_notice(self.sandbox.as_str()).await {
                Ok(notice) => notice,
                Err(error) => return error,
            };
            let (port, mut fds) = (notice.port, notice.fds.into_iter().map(OwnedFd::from));
            let served = match notice.kind {
                NoticeKind::Denial => {
                    self.events.send(Event::Denied(notice.line.trim_end().into()));
                    self.lines.write(fds.next(), notice.line).await;
                    Ok(())
                }
                NoticeKind::Explained => {
                    self.events.send(Event::Denied(notice.line.trim_end().into()));
                    Ok(())
                }
                NoticeKind::HostPort => self.ports.open_host(port, fds),
                NoticeKind::Publish => {
                    self.ports.publish(self.daemon.subscribe(), self.sandbox.clone(), port, fds)
                }
                NoticeKind::Inspect => self.inspector.listen(fds),
                NoticeKind::Broker => match self.broker.as_mut().zip(fds.next()) {
                    Some((broker, listener)) => broker.listen(listener, port),
                    None => Ok(()),
                },
            };
            if let Err(error) = served {
                self.events.warn(format!("cannot serve the sandbox's port {port}: {error}"));
            }
        }
    }
}
