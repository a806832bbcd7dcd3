//! One more command in a running native sandbox.
//!
//! A copy of this program is placed in the sandbox's cgroup, joins its namespaces, confines itself
//! and starts the command. The copy keeps its place in the host's PID namespace, out of sight.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd, RawFd},
        unix::process::ExitStatusExt,
    },
    process::{Command, ExitStatus},
    time::{Duration, Instant},
};

use agentbox_api::{SandboxStatus, paths::SANDBOX_GATE};
use anyhow::{Context, Result, ensure};
use landlock::Scope;
use rustix::{
    process::{
        DumpableBehavior, Gid, PidfdFlags, PidfdGetfdFlags, Signal, Uid, getpid, getuid,
        kill_process_group, pidfd_getfd, pidfd_open, set_dumpable_behavior,
    },
    thread::{self, CapabilitySet, CapabilitySets, ThreadNameSpaceType as Namespace},
};
use serde::{Deserialize, Serialize};

use super::{
    process::{self, Status},
    record::Record,
    sockets,
    streams::{Streams, Wiring},
};
use crate::{daemon::Daemon, run::signals, sys};

const START_TIMEOUT: Duration = Duration::from_secs(10);
const START_POLL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Args {
    /// The pipe on which the order comes.
    order: RawFd,
    /// A pidfd for the sandbox's init.
    init: RawFd,
    #[arg(last = true)]
    command: Vec<OsString>,
}

/// Sent once the copy is in the cgroup.
#[derive(Serialize, Deserialize)]
struct Order {
    record: Record,
    owner: u32,
    holder: u32,
    has_terminal: bool,
}

/// Runs the command to its end, and returns its exit status.
pub async fn exec(
    daemon: &Daemon,
    sandbox: &SandboxStatus,
    words: &[OsString],
    has_terminal: bool,
) -> Result<u8> {
    let (mut record, init) = find(sandbox).await?;
    if has_terminal {
        record.environment.extend(std::env::var("TERM").map(|term| ("TERM".into(), term)));
    }
    let (order, mut order_writer) = io::pipe()?;
    let mut command = Command::new("/proc/self/exe");
    command
        .env_clear()
        .arg("enter")
        .args([order.as_raw_fd(), init.as_raw_fd()].map(|fd| fd.to_string()));
    command.arg("--").args(words);
    sys::inherit_only(&mut command, vec![order.into(), init]);

    // Never our terminal: what the command leaves behind could go on reading it after we return.
    let wiring = if has_terminal { Wiring::OwnTerminal } else { Wiring::NoTerminal };
    let streams = Streams::wire(&mut command, wiring)?;
    sys::new_session(&mut command, false);
    let mut child = super::spawn(command).context("cannot start a copy of agentboxctl")?;
    super::place(daemon, &sandbox.id, &child).await?;
    let mut signals = signals::catch()?;
    let order = Order { record, owner: sandbox.owner, holder: sandbox.holder, has_terminal };
    order_writer.write_all(&serde_json::to_vec(&order)?)?;
    drop(order_writer);

    let status = loop {
        let caught = tokio::select! {
            status = child.wait() => break exit_status(status?),
            Some(caught) = signals.recv() => caught.number,
        };
        match (Signal::from_named_raw(caught), child.id().and_then(process::group_below)) {
            (Some(Signal::WINCH), _) => streams.resize(),
            (Some(signal), Some(group)) => drop(kill_process_group(group, signal)),
            _ => break signals::exit_status(caught),
        }
    };

    streams.finish().await;
    Ok(status)
}

async fn find(sandbox: &SandboxStatus) -> Result<(Record, OwnedFd)> {
    let (name, deadline) = (&sandbox.name, Instant::now() + START_TIMEOUT);
    loop {
        let record = Record::of(sandbox.holder).with_context(|| {
            format!(
                "cannot inspect the process that holds {name}; run this as the same user and group"
            )
        })?;
        if let Some(found) = record.zip(process::init(sandbox.holder)) {
            return Ok(found);
        }
        ensure!(Instant::now() < deadline, "{name} has no workload; see `agentboxctl status`");
        tokio::time::sleep(START_POLL).await;
    }
}

/// The copy's part. It has one thread, so what it does to that holds for the process.
pub fn main(args: &Args) -> Result<u8> {
    let order = io::read_to_string(File::from(inherited(args.order)?))?;
    let Order { record, owner, holder, has_terminal } =
        serde_json::from_str(&order).context("the command was not started")?;
    let init = inherited(args.init)?;
    if getuid().as_raw() != owner {
        become_user(owner, holder).context("cannot become the sandbox's owner")?;
    }
    let namespaces = Namespace::USER
        | Namespace::MOUNT
        | Namespace::PROCESS_ID
        | Namespace::INTER_PROCESS_COMMUNICATION
        | Namespace::HOST_NAME_AND_NIS_DOMAIN_NAME
        | Namespace::CONTROL_GROUP;
    thread::move_into_thread_name_spaces(init.as_fd(), namespaces)
        .context("cannot enter the sandbox; `agentboxctl status` shows whether it still runs")?;
    confine(&record).context("cannot confine the command")?;

    let mut command = Command::new(SANDBOX_GATE);
    command.args(&args.command).envs(&record.environment).current_dir(&record.workspace);
    sys::inherit_only(&mut command, Vec::new());
    sys::new_session(&mut command, has_terminal);
    let status = command.status();
    Ok(exit_status(
        status.context("cannot start the command; the sandbox may be at its limit of processes")?,
    ))
}

fn become_user(owner: u32, holder: u32) -> Result<()> {
    let status = Status::of(holder).context("the sandbox has ended")?;
    let groups: Vec<_> = status.numbers("Groups:").into_iter().map(Gid::from_raw).collect();
    let gid = Gid::from_raw(*status.numbers("Gid:").first().context("it has no group")?);
    thread::set_thread_groups(&groups)?;
    thread::set_thread_gid(gid)?;
    Ok(thread::set_thread_uid(Uid::from_raw(owner))?)
}

fn confine(record: &Record) -> Result<()> {
    // Between fork and exec our child is in the sandbox's sight, with the host's program open.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    thread::set_no_new_privs(true)?;
    for bit in 0..u64::BITS {
        match thread::remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << bit))
        {
            Err(rustix::io::Errno::INVAL) => break,
            other => other?,
        }
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(
        None,
        CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    // Signals need no scope, since the command's process group holds nothing of the host's.
    if let Some(open) = &record.open_sockets {
        sockets::close_paths(open, Scope::AbstractUnixSocket)?;
    } else if let Some(ruleset) = sockets::scope(Scope::AbstractUnixSocket) {
        ruleset.restrict_self()?;
    }

    record.filter.apply()
}

/// An owned copy of a descriptor that we were started with.
fn inherited(number: RawFd) -> io::Result<OwnedFd> {
    let this = pidfd_open(getpid(), PidfdFlags::empty())?;
    Ok(pidfd_getfd(this, number, PidfdGetfdFlags::empty())?)
}

fn exit_status(status: ExitStatus) -> u8 {
    status.signal().map_or_else(|| status.code().unwrap_or_default() as u8, signals::exit_status)
}
