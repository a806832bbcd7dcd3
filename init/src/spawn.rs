//! Starts the init's children.

use std::{
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process,
};

use agentbox_init::{Command, Failure, Size, Terminal};
use rustix::{
    fs::{Access, Mode, access, open},
    process::{Pid, getpid, ioctl_tiocsctty, setpgid, setsid},
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, ptsname, unlockpt},
    stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdin},
    termios::{isatty, tcsetpgrp, tcsetwinsize},
};

use crate::{
    refusals,
    sys::{self, errno},
};

/// The libc crate lacks it for arm64.
const SYS_SENDFILE: u32 = if cfg!(target_arch = "aarch64") { 71 } else { 40 };

/// A process that has been forked. It is readable once it has started, or has failed to.
pub struct Child {
    pub pid: Pid,
    /// The master of its terminal, if that is new.
    pub terminal: Option<OwnedFd>,
    /// Closed by `exec`. Otherwise it carries the `errno`.
    outcome: PipeReader,
}

impl Child {
    /// Waits until it has started, and returns the master of its terminal.
    pub fn started(mut self) -> Result<Option<OwnedFd>, Failure> {
        let mut errno = [0; 4];
        match self.outcome.read_exact(&mut errno) {
            Ok(()) => Err(Failure::Program(i32::from_ne_bytes(errno))),
            Err(_) => Ok(self.terminal),
        }
    }
}

impl AsFd for Child {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.outcome.as_fd()
    }
}

/// Runs a program, with our own standard streams unless it is given three or gets a new terminal.
pub fn command(
    Command { words, variables, folder, terminal, may_splice }: Command,
    base_variables: &[(String, String)],
    mut streams: Vec<OwnedFd>,
) -> Result<Child, Failure> {
    let (program, arguments) = words.split_first().ok_or(Failure::Program(libc::ENOENT))?;
    let mut command = process::Command::new(program);
    command.args(arguments).envs(base_variables.iter().cloned()).envs(variables);
    if let Some(folder) = folder {
        // `exec` would not say which of the two is missing.
        let inside = Path::new(&folder).join(".");
        access(inside, Access::EXEC_OK).map_err(|error| Failure::Folder(error.raw_os_error()))?;
        command.current_dir(folder).env_remove("PWD");
    }
    // An interactive dash takes the terminal, and at its end fails to give it back to a group that has no
    // number in this namespace.
    let is_dash = arguments.iter().all(|it| it == "-i" || it == "-l")
        && ["sh", "dash"].iter().any(|it| Path::new(program).ends_with(it));
    let is_interactive =
        terminal == Terminal::Shared && is_dash && streams.first().is_some_and(isatty);
    let terminal = if is_interactive { Terminal::Foreground } else { terminal };
    let mut master = None;
    if let Terminal::New(size) = terminal {
        let failure = |error| Failure::Setup(format!("cannot make a terminal: {error}"));
        let (ours, theirs) = open_terminal(size).map_err(failure)?;
        (master, streams) = (Some(ours), theirs);
    }
    if streams.len() != 3 && terminal != Terminal::Foreground {
        return Err(out_of_descriptors());
    }
    let child = fork(|mut outcome| {
        let prepared = prepare(terminal, streams)
            .and_then(|()| if may_splice { Ok(()) } else { refuse_splicing() });
        let error = prepared.err().unwrap_or_else(|| command.exec());
        outcome.write_all(&errno(&error).to_ne_bytes()).and(Err(error))
    });
    Ok(Child { terminal: master, ..child? })
}

/// Calls `work` in a copy of the init that has only `streams`, and that exits with its `errno`.
pub fn function(
    streams: Vec<OwnedFd>,
    work: impl FnOnce() -> io::Result<()>,
) -> Result<Child, Failure> {
    if streams.len() != 3 {
        return Err(out_of_descriptors());
    }
    fork(|outcome| {
        drop(outcome);
        prepare(Terminal::None, streams)?;
        sys::close_from(3);
        work()
    })
}

fn fork(work: impl FnOnce(PipeWriter) -> io::Result<()>) -> Result<Child, Failure> {
    let (outcome, writer) = io::pipe().map_err(|_| out_of_descriptors())?;
    let pid = sys::fork(|| work(writer)).map_err(|error| Failure::Program(errno(&error)))?;
    Ok(Child { pid, terminal: None, outcome })
}

/// The kernel drops the descriptors of a request for which we have no room.
fn out_of_descriptors() -> Failure {
    Failure::Setup("the sandbox's init has too many open files; run fewer commands at once".into())
}

fn open_terminal(size: Size) -> io::Result<(OwnedFd, Vec<OwnedFd>)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let master = openpt(flags)?;
    unlockpt(&master)?;
    tcsetwinsize(&master, size.into())?;
    // gVisor lacks the call.
    let slave = ioctl_tiocgptpeer(&master, flags)
        .or_else(|_| open(ptsname(&master, Vec::new())?, flags.into(), Mode::empty()))?;
    Ok((master, vec![slave.try_clone()?, slave.try_clone()?, slave]))
}

/// In the child: takes its streams and its terminal.
fn prepare(terminal: Terminal, streams: Vec<OwnedFd>) -> io::Result<()> {
    if let [input, output, errors] = &streams[..] {
        dup2_stdin(input)?;
        dup2_stdout(output)?;
        dup2_stderr(errors)?;
    }
    match terminal {
        Terminal::Shared => {}
        Terminal::None => drop(setsid()?),
        Terminal::New(_) => setsid().and_then(|_| ioctl_tiocsctty(stdin()))?,
        Terminal::Foreground => {
            setpgid(None, None)?;
            // It fails where there is no terminal.
            let _ = tcsetpgrp(stdin(), getpid());
        }
    }
    sys::reset_signals();
    refusals::confine_child()
}

/// EINVAL is what a file that cannot be spliced gives, so programs go on to read and write.
fn refuse_splicing() -> io::Result<()> {
    rustix::thread::set_no_new_privs(true)?;
    sys::refuse_calls(&[libc::SYS_splice as u32, SYS_SENDFILE], libc::EINVAL)
}
