//! What happens to a sandbox while it runs.

use std::path::PathBuf;

use tokio::sync::broadcast::{self, error::RecvError, error::TryRecvError};

/// A sandbox can cause events faster than they are read. Beyond this many, the oldest go.
const BACKLOG: usize = 32;

/// Something that happened to a sandbox.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// The firewall denied something, and gave the process this line. The deny log has them all.
    Denied(String),
    /// The engine has restarted the container, and the main command with it.
    Restarted,
    /// Something went wrong that does not end the sandbox.
    Warning(String),
    /// The sandbox has been removed, and had changed its workspace. This is the last event.
    Changed(Changes),
    /// This many events were dropped, since they were not read in time.
    Missed(u64),
}

/// What a run changed in its workspace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Changes {
    /// How many files, leaving out ignored ones. It is 0 without a record.
    pub files: usize,
    /// How many commits it added.
    pub commits: usize,
    /// Whether it has a [`Record`](crate::Record) with anything to show.
    pub is_recorded: bool,
    /// The changed files that tools on the host run by themselves, such as `.envrc`. They are relative
    /// to the workspace, or to the top of the repository above it.
    pub autorun: Vec<PathBuf>,
}

/// A sandbox's events, in order.
#[derive(Debug)]
pub struct Events(broadcast::Receiver<Event>);

impl Events {
    /// Waits for the next event. `None` once the sandbox has been removed.
    pub async fn next(&mut self) -> Option<Event> {
        match self.0.recv().await {
            Ok(event) => Some(event),
            Err(RecvError::Lagged(count)) => Some(Event::Missed(count)),
            Err(RecvError::Closed) => None,
        }
    }

    /// The next event, if one is waiting.
    pub fn try_next(&mut self) -> Option<Event> {
        match self.0.try_recv() {
            Ok(event) => Some(event),
            Err(TryRecvError::Lagged(count)) => Some(Event::Missed(count)),
            Err(TryRecvError::Empty | TryRecvError::Closed) => None,
        }
    }

    /// A second reader, of the events from now on.
    pub(crate) fn resubscribe(&self) -> Self {
        Self(self.0.resubscribe())
    }
}

#[derive(Clone)]
pub struct EventSender(broadcast::Sender<Event>);

impl EventSender {
    pub fn send(&self, event: Event) {
        let _ = self.0.send(event);
    }

    /// Waits until no one reads them.
    pub async fn closed(&self) {
        self.0.closed().await;
    }

    pub fn warn(&self, warning: impl Into<String>) {
        self.send(Event::Warning(warning.into()));
    }
}

pub fn channel() -> (EventSender, Events) {
    let (sender, receiver) = broadcast::channel(BACKLOG);
    (EventSender(sender), Events(receiver))
}
