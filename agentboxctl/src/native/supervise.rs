//! Follows bubblewrap from its start to its end, and passes signals on to the workload.

use std::{os::unix::process::ExitStatusExt, time::Duration};

use anyhow::{Result, bail, ensure};
use rustix::process::{Signal, pidfd_send_signal};
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::unix::pipe,
    process::Child,
};

use super::{process, streams::Streams};
use crate::run::signals;

const START_POLL: Duration = Duration::from_millis(10);

/// A line from bubblewrap's `--json-status-fd`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Report {
    /// The sandbox's init.
    child_pid: Option<u32>,
    /// Sent only if the sandbox was set up and its command was executed.
    exit_code: Option<u8>,
}

/// Waits for the workload, and returns its exit status. `typed` signals have reached it already
/// if it `shares_terminal`.
pub async fn supervise(
    mut bwrap: Child,
    reports: pipe::Receiver,
    mut signals: tokio::sync::mpsc::Receiver<signals::Caught>,
    streams: &Streams,
    shares_terminal: bool,
    mut started: Option<impl FnOnce()>,
) -> Result<u8> {
    let mut reports = BufReader::new(reports).lines();
    let mut init = None;
    loop {
        tokio::select! {
            biased;
            line = reports.next_line() => {
                let Some(line) = line? else { break };
                let report: Report = serde_json::from_str(&line).unwrap_or_default();
                init = init.or(report.child_pid);
                if let Some(status) = report.exit_code {
                    bwrap.wait().await?;
                    // A short workload can end between two polls; these statuses are the gate's.
                    if let Some(started) = started {
                        ensure!(
                            !matches!(status, 125..=127),
                            "the command could not be started (status {status}); \
                             run it without -d to see why"
                        );
                        started();
                    }
                    return Ok(status);
                }
            }
            Some(caught) = signals.recv() => match init.and_then(process::workload) {
                _ if caught.number == libc::SIGWINCH => streams.resize(),
                Some(_) if caught.typed && shares_terminal => {}
                Some(workload) => {
                    if let Some(signal) = Signal::from_named_raw(caught.number) {
                        let _ = pidfd_send_signal(workload, signal);
                    }
                }
                None => {
                    bwrap.kill().await?;
                    return Ok(signals::exit_status(caught.number));
                }
            },
            () = tokio::time::sleep(START_POLL), if started.is_some() => {
                if let Some(started) = started.take_if(|_| init.and_then(process::workload).is_some()) {
                    started();
                }
            }
        }
    }
    match bwrap.wait().await?.signal() {
        Some(signal) => Ok(signals::exit_status(signal)),
        None if started.is_some() => {
            bail!("bubblewrap could not set up the sandbox; run it without -d to see why")
        }
        None => bail!(
            "bubblewrap could not set up the sandbox; if it was refused a user namespace, \
             `agentboxctl doctor` gives the fix, or use --image"
        ),
    }
}
