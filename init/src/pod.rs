//! The init in a pod. No descriptor gets in or out, so Kubernetes starts one more copy of this program
//! for each command, which runs that and carries its streams. The first process only reaps.

use std::{
    env, io,
    os::fd::{AsFd, OwnedFd},
    thread,
    time::Duration,
};

use agentbox_init::{
    Command, Event, Failure, MAX_PROCESSES, Request, Task, Terminal,
    tunnel::{Step, Tunnel},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, read},
    process::{
        DumpableBehavior, Pid, Resource, Rlimit, WaitOptions, set_dumpable_behavior, setrlimit,
        setsid, wait,
    },
    stdio::{stdin, stdout},
    termios::tcsetwinsize,
};

use crate::{
    account, files,
    oom::OomScore,
    server::{FAILURE, Server},
    spawn,
    sys::{self, Signals},
};

/// More than `execve` takes.
const MAX_REQUEST_BYTES: usize = 16 << 20;
/// Keeps a background process that writes without end from taking the pod's time twice.
const DISCARD_INTERVAL: Duration = Duration::from_millis(10);

pub fn first_process() -> u8 {
    Server::new(Vec::new()).map_or(FAILURE, |server| server.run())
}

pub fn tunnel() -> u8 {
    serve().map_or(FAILURE, |()| 0)
}

fn serve() -> io::Result<()> {
    let oom_score = OomScore::open();
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    // The kernel counts these by user, so each pod has its own.
    if let Some(most) = env::var(MAX_PROCESSES).ok().and_then(|it| it.parse().ok()) {
        setrlimit(Resource::Nproc, Rlimit { current: Some(most), maximum: Some(most) })?;
    }
    let signals = Signals::block()?;
    let (input, output) = (stdin().try_clone_to_owned()?, stdout().try_clone_to_owned()?);
    let mut tunnel = Tunnel::new(input, output, MAX_REQUEST_BYTES)?;
    let Some(Request::Start(task)) = next_request(&mut tunnel, &signals)? else { return Ok(()) };

    let last = match oom_score.raised(2, || start(task, &mut tunnel))? {
        Ok((pid, terminal)) => {
            let exited = follow(pid, terminal, &mut tunnel, &signals);
            // No one else could end it.
            exited.inspect_err(|_| sys::kill(-pid.as_raw_pid(), libc::SIGKILL))?
        }
        Err(failure) => Event::Failed(failure),
    };
    let in_background = tunnel.finish_sources();
    tunnel.send(&last)?;
    // If this end hung up first, a reset on the way could overtake the last bytes.
    while let Ok(Some(_)) = next_request(&mut tunnel, &signals) {}
    drop(tunnel);
    if matches!(last, Event::Exited { .. }) && !in_background.is_empty() {
        sys::fork(|| discard(in_background))?;
    }
    Ok(())
}

/// `None` once the client has hung up.
fn next_request(tunnel: &mut Tunnel, signals: &Signals) -> io::Result<Option<Request>> {
    while tunnel.is_open() {
        match tunnel.step(signals.as_fd())? {
            Step::Message(request) => return Ok(Some(request)),
            Step::Woken => drop(signals.next()),
            Step::Moved => {}
        }
    }
    Ok(None)
}

/// Returns the process, and the master of its terminal if it has one.
fn start(task: Task, tunnel: &mut Tunnel) -> io::Result<Result<(Pid, Option<OwnedFd>), Failure>> {
    let mut streams = Vec::new();
    if !matches!(task, Task::Run(Command { terminal: Terminal::New(_), .. })) {
        let (input, output, errors) = (io::pipe()?, io::pipe()?, io::pipe()?);
        tunnel.add_sink(0, input.1.into())?;
        tunnel.add_source(1, output.0.into())?;
        tunnel.add_source(2, errors.0.into())?;
        streams = vec![input.0.into(), output.1.into(), errors.1.into()];
    }
    let child = match task {
        Task::Run(command) => spawn::command(command, &account::variables(&[]), streams),
        Task::File(task) => spawn::function(streams, || files::serve(&task)),
    };
    let started = child.and_then(|child| Ok((child.pid, child.started()?)));
    if let Ok((_, Some(master))) = &started {
        tunnel.add_sink(0, master.try_clone()?)?;
        tunnel.add_source(1, master.try_clone()?)?;
    }
    Ok(started)
}

/// Serves the client until the process ends. It is an error if the client goes first.
fn follow(
    pid: Pid,
    terminal: Option<OwnedFd>,
    tunnel: &mut Tunnel,
    signals: &Signals,
) -> io::Result<Event> {
    tunnel.send(&Event::Started)?;
    while tunnel.is_open() {
        match tunnel.step(signals.as_fd())? {
            Step::Message(Request::Signal(number)) => sys::kill(-pid.as_raw_pid(), number),
            Step::Message(Request::Resize(size)) => {
                let _ = terminal.as_ref().map(|master| tcsetwinsize(master, size.into()));
            }
            Step::Woken => {
                signals.next();
                if let Some((_, ending)) = wait(WaitOptions::NOHANG)? {
                    let code = ending.exit_status().unwrap_or_default();
                    let status = ending.terminating_signal().map_or(code, |it| 128 + it) as u8;
                    let was_killed = ending.signaled();
                    return Ok(Event::Exited { status, was_stopped: false, was_killed });
                }
            }
            _ => {}
        }
    }
    Err(io::ErrorKind::UnexpectedEof.into())
}

/// A server that was left in the background would die of its first line in a closed pipe.
fn discard(mut pipes: Vec<OwnedFd>) -> io::Result<()> {
    // The runtime ends the call only once nothing has its streams.
    let null = std::fs::File::open("/dev/null")?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    rustix::stdio::dup2_stderr(&null)?;
    setsid()?;
    let mut bytes = vec![0; 64 << 10];
    while !pipes.is_empty() {
        poll(&mut Vec::from_iter(pipes.iter().map(|it| PollFd::new(it, PollFlags::IN))), None)?;
        pipes.retain(|pipe| matches!(read(pipe, &mut bytes[..]), Ok(1..) | Err(Errno::AGAIN)));
        thread::sleep(DISCARD_INTERVAL);
    }
    Ok(())
}
