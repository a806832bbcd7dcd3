//! The native back end: bubblewrap, in the host's network namespace.

mod arguments;
mod process;
mod streams;

use std::{
    fs::File,
    io::{self, Seek, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::process::ExitStatusExt,
    },
    process::{Command, Stdio},
    time::Duration,
};

use agentbox_api::{Lease, paths};
use anyhow::{Context, Result, bail, ensure};
use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal},
};
use serde::Deserialize;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    process::Child,
};

use crate::{
    daemon::{self, Daemon},
    run::{Workload, signals},
    seccomp, sys,
};

const START_POLL: Duration = Duration::from_millis(10);

#[derive(Clone, Default, clap::Args)]
#[group(id = "native-options")]
pub struct Options {
    /// How much of the disk a native sandbox sees [default: whitelist]
    #[arg(long, value_enum, conflicts_with = "image")]
    pub view: Option<View>,
    /// Run natively even if this kernel cannot hide the host's abstract Unix sockets
    #[arg(long, conflicts_with = "image")]
    pub allow_abstract_sockets: bool,
    /// Absolute paths to hide, besides those that the view hides.
    #[arg(skip)]
    pub hide: Vec<std::path::PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum View {
    /// The system's programs, the command's own and the workspace
    #[default]
    Whitelist,
    /// Everything, read-only, except credentials, histories, sockets and devices
    Blacklist,
}

/// A line from bubblewrap's `--json-status-fd`.
#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Report {
    /// The sandbox's init.
    child_pid: Option<u32>,
    /// Sent only if the sandbox was set up and its command was executed.
    exit_code: Option<u8>,
}

/// Runs the workload to its end, and returns its exit status.
pub async fn run(
    options: &Options,
    workload: &Workload,
    daemon: &Daemon,
    lease: &Lease,
    started: impl FnOnce(),
) -> Result<u8> {
    let mut command = Command::new("bwrap");
    match scope() {
        Some(ruleset) => sys::restrict(&mut command, ruleset),
        None => ensure!(
            lease.closes_abstract_sockets || options.allow_abstract_sockets,
            "this kernel has neither Landlock scopes (Linux 6.12) nor BPF LSM, so a native sandbox \
             could reach the host's abstract Unix sockets; use --image, or accept that with \
             --allow-abstract-sockets"
        ),
    }
    let pumps = if workload.detached {
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        streams::Pumps::default()
    } else {
        streams::shield(&mut command)?
    };

    let (arguments_reader, arguments_writer) = io::pipe()?;
    let (reports, reports_writer) = io::pipe()?;
    let filter = filter_file()?;
    let arguments = arguments::encode(workload, lease, filter.as_fd(), reports_writer.as_fd());
    command.arg("--args").arg(arguments_reader.as_raw_fd().to_string());
    command.args(["--", paths::SANDBOX_GATE]).args(&workload.command);
    sys::inherit_only(&mut command, vec![arguments_reader.into(), reports_writer.into(), filter]);
    // The sandbox dies with bubblewrap, so signals to the process group must pass it by.
    sys::ignore_signals(&mut command, signals::FORWARDED);
    let bwrap = spawn(command)?;

    // bubblewrap does nothing until it has its arguments, so all that it starts is confined.
    let pid = bwrap.id().and_then(|pid| Pid::from_raw(pid.cast_signed()));
    let pidfd = pidfd_open(pid.context("bubblewrap ended at once")?, PidfdFlags::empty())?;
    daemon.place(lease.id.as_str(), (&pidfd).into()).await.map_err(daemon::explain)?;
    let signals = signals::catch()?;
    // If bubblewrap has ended, its status says more than this write's error does.
    let _ = pipe::Sender::from_owned_fd(arguments_writer.into())?.write_all(&arguments).await;

    let reports = pipe::Receiver::from_owned_fd(reports.into())?;
    let status = supervise(bwrap, reports, signals, workload.detached.then_some(started)).await;
    pumps.finish().await;
    status
}

/// A Landlock ruleset that hides abstract Unix sockets and processes outside the sandbox.
fn scope() -> Option<OwnedFd> {
    let ruleset = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    ruleset.scope(Scope::AbstractUnixSocket | Scope::Signal).ok()?.create().ok()?.into()
}

fn filter_file() -> Result<OwnedFd> {
    let mut file = File::from(memfd_create("seccomp", MemfdFlags::CLOEXEC)?);
    file.write_all(&seccomp::program()?)?;
    file.rewind()?;
    Ok(file.into())
}

/// Takes the command so that our copies of the child's descriptors close with it.
fn spawn(mut command: Command) -> Result<Child> {
    // The sandbox can read the environment of its init, which is a fork of bubblewrap.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    tokio::process::Command::from(command)
        .kill_on_drop(true)
        .spawn()
        .context("cannot run bwrap; install the package bubblewrap, or use --image")
}

async fn supervise(
    mut bwrap: Child,
    reports: pipe::Receiver,
    mut signals: tokio::sync::mpsc::Receiver<signals::Caught>,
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
                _ if caught.number == libc::SIGWINCH => {}
                Some(_) if caught.typed => {}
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
             allow those for bwrap or use --image"
        ),
    }
}
