//! The time limit.

use std::time::Duration;

use jiff::SignedDuration;
use tokio::{sync::Notify, time::timeout};

use super::signals;
use crate::terminal::say;

/// The exit status when time ran out, as for timeout(1).
const EXPIRED: u8 = 124;
/// How long a back end gets to notice that its workload was killed.
const CLEAN_UP: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub struct Deadline {
    pub limit: Duration,
    pub grace: Duration,
}

impl Deadline {
    /// Waits for the workload. The time counts from `started`, so an image's build is not in it.
    pub async fn enforce(
        self,
        workload: impl Future<Output = anyhow::Result<u8>>,
        started: &Notify,
        kill: impl Future,
    ) -> anyhow::Result<u8> {
        let mut workload = Box::pin(workload);
        let expiry = async {
            started.notified().await;
            tokio::time::sleep(self.limit).await;
        };
        tokio::select! {
            biased;
            status = &mut workload => return status,
            () = expiry => signals::pass_on(libc::SIGTERM),
        }
        let obeyed = timeout(self.grace, &mut workload).await.is_ok();
        if !obeyed {
            let _ = tokio::join!(kill, timeout(CLEAN_UP, &mut workload));
        }
        // This gives the terminal back before we write to it.
        drop(workload);
        let fate = if obeyed { "was sent TERM" } else { "outlasted TERM, and was killed" };
        say(format_args!("the time limit of {self} ran out: the command {fate}"));
        Ok(EXPIRED)
    }
}

impl std::fmt::Display for Deadline {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", SignedDuration::try_from(self.limit).unwrap_or(SignedDuration::MAX))
    }
}
