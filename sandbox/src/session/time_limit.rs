//! The time limit. The holder enforces it, and the daemon does if the holder is stopped.

use std::{pin::pin, sync::Arc, time::Duration};

use tokio::{sync::watch, time::timeout};

use crate::{
    control::Control, daemon, error::Result, lease::Lease, process::KILLED, spec::TimeLimit,
};

/// How long a back end gets to notice that its workload was killed.
const CLEAN_UP: Duration = Duration::from_secs(15);
/// How long the end of a run waits to hear whether the daemon caused it.
const INQUIRY: Duration = Duration::from_secs(5);

/// How a sandbox ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The main command's exit code, or 128 plus the signal that ended it.
    pub status: u8,
    /// Whether its time ran out, and what then ended it.
    pub timeout: Option<Timeout>,
}

/// What ended a sandbox whose time ran out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// TERM did.
    Terminated,
    /// It outlasted the grace period, and was killed.
    Killed,
    /// The daemon did, since this process was stopped or late.
    ByDaemon,
}

/// Tells the daemon, before the sandbox starts.
pub async fn register(lease: &Lease, TimeLimit { limit, grace }: TimeLimit) -> Result<()> {
    let milliseconds = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
    let (limit, grace) = (milliseconds(limit), milliseconds(grace));
    Ok(lease.daemon().set_time_limit(lease.id.as_str(), limit, grace).await?)
}

/// Waits for the sandbox's `end`, and brings it about in time.
pub async fn enforce(
    limit: Option<TimeLimit>,
    end: impl Future<Output = Result<u8>>,
    lease: &Lease,
    control: watch::Receiver<Arc<Control>>,
) -> Result<Exit> {
    let Some(TimeLimit { limit, grace }) = limit else {
        return Ok(Exit { status: end.await?, timeout: None });
    };
    let timed_out =
        |status: Result<u8>, how| Ok(Exit { status: status.unwrap_or(KILLED), timeout: Some(how) });
    let mut end = pin!(end);
    let in_time = timeout(limit, &mut end).await;
    if let Ok(status) = in_time {
        return match was_ended_by_daemon(lease).await {
            true => timed_out(status, Timeout::ByDaemon),
            false => Ok(Exit { status: status?, timeout: None }),
        };
    }
    let terminated = async {
        let control = control.borrow().clone();
        let _ = control.signal(libc::SIGTERM).await;
        end.as_mut().await
    };
    if let Ok(status) = timeout(grace, terminated).await {
        return timed_out(status, Timeout::Terminated);
    }
    // The init ends with its main command, even if the daemon is down.
    let killed = async {
        let control = control.borrow().clone();
        let _ = control.signal(libc::SIGKILL).await;
        end.await
    };
    let _ = tokio::join!(lease.kill(), timeout(CLEAN_UP, killed));
    timed_out(Ok(KILLED), Timeout::Killed)
}

async fn was_ended_by_daemon(lease: &Lease) -> bool {
    // A new connection, since the run may have outlasted a restart of the daemon.
    let answer =
        async { daemon::connect().await.ok()?.has_timed_out(lease.id.as_str()).await.ok() };
    timeout(INQUIRY, answer).await == Ok(Some(true))
}
