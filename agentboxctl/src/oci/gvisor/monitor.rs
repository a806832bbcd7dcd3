//! On gVisor's own network stack, the process that the engine takes for the container's.
//!
//! An engine puts its interfaces in that process's network namespace, and runsc would send packets
//! straight to them, past both walls. So the monitor has that namespace, with the translator in it,
//! and gVisor's kernel has another. The monitor passes signals on, and ends as the kernel does.

use std::{
    ffi::OsString,
    fs::{self, File, Permissions},
    io::Write,
    os::{
        fd::{AsFd, AsRawFd},
        unix::{fs::PermissionsExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{self, Child, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rustix::{
    process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait},
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout},
    thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space},
};
use serde::Deserialize;
use serde_json::{Value, json};
use signal_hook::{
    consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::unix::pipe,
    process::Command,
    time::timeout,
};

use super::{
    cgroup,
    note::{Note, read_pid},
    translator,
};
use crate::{
    oci::{TIMEOUT, runc::RuncCall},
    sys,
};

const READY: &str = "ready";
/// A monitor that has ended has already said all, so this is only for the runtime to notice.
const LAST_WORDS: Duration = Duration::from_millis(100);
/// The network namespace of whoever opens it.
const OWN_NETWORK: &str = "/proc/self/ns/net";

#[derive(clap::Args)]
pub struct Args {
    /// Where to write one line: that the container is created, or why it is not.
    #[arg(long)]
    report: PathBuf,
    #[arg(long)]
    sentry_file: PathBuf,
    /// The network namespace to join, in place of a new one.
    #[arg(long)]
    network: Option<PathBuf>,
    /// The call of `runsc create`.
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// What was taken out of the spec, since it is meant for the monitor.
pub struct Plan {
    network: Option<PathBuf>,
    hooks: Vec<Hook>,
}

#[derive(Deserialize)]
struct Hook {
    path: PathBuf,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<String>,
}

/// Changes a spec so that gVisor's kernel gets an empty network namespace, and a `resolv.conf` of ours.
pub fn plan(spec: &mut Value, note: &Note) -> Result<Plan> {
    let namespaces = spec["linux"]["namespaces"].as_array_mut();
    let namespaces = namespaces.context("the container has no namespaces")?;
    let network = match namespaces.iter().position(|it| it["type"] == "network") {
        Some(at) => {
            namespaces.remove(at)["path"].as_str().filter(|it| !it.is_empty()).map(Into::into)
        }
        None => Some(OWN_NETWORK.into()),
    };
    namespaces.push(json!({ "type": "network" }));

    let mut hooks = Vec::new();
    for stage in ["prestart", "createRuntime"] {
        let taken = spec["hooks"].as_object_mut().and_then(|hooks| hooks.remove(stage));
        hooks
            .extend(serde_json::from_value::<Option<Vec<Hook>>>(taken.into())?.unwrap_or_default());
    }

    let copy = note.resolv_conf_copy();
    fs::write(&copy, "")?;
    fs::set_permissions(&copy, Permissions::from_mode(0o644))?;
    let mounts = spec["mounts"].as_array_mut().into_iter().flatten();
    for mount in mounts.filter(|it| it["destination"] == "/etc/resolv.conf") {
        mount["source"] = serde_json::to_value(&copy)?;
    }
    Ok(Plan { network, hooks })
}

/// Has a new monitor create the container, and gives the engine the monitor's pid.
pub async fn launch(create: &RuncCall, id: &str, note: &Note, plan: Plan) -> Result<()> {
    let ((writer, reader), runsc) = (pipe::pipe()?, create.command());
    let mut monitor = Command::new("/proc/self/exe");
    monitor.as_std_mut().arg0("agentboxctl").process_group(0);
    monitor.args(["oci-monitor", "--report"]);
    monitor.arg(format!("/proc/{}/fd/{}", process::id(), writer.as_raw_fd()));
    monitor.arg("--sentry-file").arg(note.sentry_file());
    monitor.args(plan.network.iter().flat_map(|path| [Path::new("--network"), path]));
    monitor.arg("--").arg(runsc.get_program()).args(runsc.get_args());
    let mut monitor = monitor.spawn().context("cannot start the container's monitor")?;
    let pid = monitor.id().context("the container's monitor has ended")?;

    let mut lines = BufReader::new(reader).lines();
    let report = tokio::select! {
        biased;
        line = lines.next_line() => line?.unwrap_or_default(),
        status = monitor.wait() => match timeout(LAST_WORDS, lines.next_line()).await {
            Ok(line) => line?.unwrap_or_default(),
            Err(_) => bail!("the container's monitor ended ({})", status?),
        },
    };
    ensure!(report == READY, report);
    let state = json!({ "ociVersion": "1.0.2", "id": id, "status": "creating", "pid": pid, "bundle": note.bundle });
    let finished = async {
        for hook in &plan.hooks {
            let outcome = timeout(TIMEOUT, hook.run(&state)).await.map_err(Into::into).flatten();
            outcome.with_context(|| format!("the hook {:?} failed", hook.path))?;
        }
        Ok(fs::write(&note.pid_file, pid.to_string())?)
    };
    finished.await.inspect_err(|_| {
        let _ = read_pid(&note.sentry_file()).map(|sentry| signal(sentry, Signal::KILL));
    })
}

impl Hook {
    async fn run(&self, state: &Value) -> Result<()> {
        let mut command = Command::new(&self.path);
        if let Some((name, arguments)) = self.args.split_first() {
            command.arg0(name).args(arguments);
        }
        command.env_clear().envs(self.env.iter().filter_map(|it| it.split_once('=')));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.kill_on_drop(true).spawn()?;
        if let Some(mut input) = child.stdin.take() {
            input.write_all(state.to_string().as_bytes()).await?;
        }
        let output = child.wait_with_output().await?;
        ensure!(output.status.success(), String::from_utf8_lossy(&output.stderr).trim().to_owned());
        Ok(())
    }
}

/// Returns the container's exit status.
pub fn main(args: &Args) -> Result<u8> {
    let mut report = File::options().write(true).open(&args.report)?;
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGTERM])?;
    let (program, arguments) = args.command.split_first().context("there is no command")?;
    let create = RuncCall::new(program.into(), arguments.into());
    let started = create_container(&create, args).and_then(|sentry| {
        let translator = connect(sentry, args).inspect_err(|_| signal(sentry, Signal::KILL))?;
        Ok((sentry, translator))
    });
    let line = started
        .as_ref()
        .map_or_else(|error| format!("{error:#}").replace('\n', " "), |_| READY.into());
    writeln!(report, "{line}")?;
    drop(report);
    let Ok((sentry, translator)) = started else { return Ok(1) };

    loop {
        while let Ok(Some((pid, ending))) = wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_pid().unsigned_abs();
            if pid == sentry {
                let status =
                    ending.terminating_signal().map(|it| 128 + it).or(ending.exit_status());
                return Ok(status.unwrap_or(1) as u8);
            } else if pid == translator.id() {
                // A container without its network should not pass for a healthy one.
                signal(sentry, Signal::KILL);
            }
        }
        let received = signals.wait().filter(|&number| number != SIGCHLD);
        received.filter_map(Signal::from_named_raw).for_each(|it| signal(sentry, it));
    }
}

/// Returns the pid of gVisor's kernel, which becomes our child when runsc has ended.
fn create_container(create: &RuncCall, args: &Args) -> Result<u32> {
    set_child_subreaper(Some(getpid()))?;
    create.finish()?;
    let sentry = read_pid(create.option("pid-file").context("there is no --pid-file")?)?;
    fs::write(&args.sentry_file, sentry.to_string())?;
    Ok(sentry)
}

fn connect(sentry: u32, args: &Args) -> Result<Child> {
    // The engine waits for the end of the container's streams.
    let null = File::options().read(true).write(true).open("/dev/null")?;
    dup2_stdin(&null).and(dup2_stdout(&null)).and(dup2_stderr(&null))?;
    cgroup::join_those_of(sentry)?;
    match &args.network {
        Some(path) => {
            move_into_link_name_space(File::open(path)?.as_fd(), Some(LinkNameSpaceType::Network))?
        }
        None => sys::unshare(UnshareFlags::NEWNET)?,
    }
    translator::spawn(sentry)
}

/// It may have ended.
fn signal(pid: u32, signal: Signal) {
    let _ = pid.try_into().ok().and_then(Pid::from_raw).map(|pid| kill_process(pid, signal));
}
