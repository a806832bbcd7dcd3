//! How long what the daemon said of a policy still holds.

use std::{future::pending, sync::Arc, time::Duration};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::{
    net::unix::pipe,
    time::{Instant, sleep_until},
};

/// A timed change that is due ends within this, so asking again sooner would only spin.
const SHORTEST: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Validity {
    /// Readable once the policy has changed, or the daemon has gone.
    changed: Arc<pipe::Receiver>,
    until: Option<Instant>,
}

impl Validity {
    pub fn new(changed: pipe::Receiver) -> Self {
        Self { changed: Arc::new(changed), until: None }
    }

    pub fn for_at_most(self, milliseconds: Option<u64>) -> Self {
        let until = milliseconds.map(|it| Instant::now() + Duration::from_millis(it).max(SHORTEST));
        Self { until, ..self }
    }

    /// Asks the kernel and not the runtime, so that a request sent after `revoke` has returned is
    /// never judged by the old rules.
    pub fn is_current(&self) -> bool {
        let pipe = &mut [PollFd::new(&*self.changed, PollFlags::IN)];
        !self.has_lapsed() && poll(pipe, Some(&Timespec::default())) == Ok(0)
    }

    /// Whether a timed change has ended. Then the rules are void even if the daemon is down.
    pub fn has_lapsed(&self) -> bool {
        self.until.is_some_and(|until| until <= Instant::now())
    }

    pub async fn lapsed(&self) {
        match self.until {
            Some(until) => sleep_until(until).await,
            None => pending().await,
        }
    }

    pub async fn ended(&self) {
        tokio::select! {
            _ = self.changed.readable() => {}
            () = self.lapsed() => {}
        }
    }
}
