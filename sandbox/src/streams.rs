//! A process's standard streams: the caller's own descriptors, or pipes that stand in for them.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, IsTerminal},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStringExt, net::UnixStream},
    },
};

use agentbox_init::Size;
use rustix::{
    fs::{FileType, Mode, fchmod, fstat, major, minor},
    io::Errno,
    net::{AddressFamily, SocketType, getpeername, sockopt},
    termios::ttyname,
};
use tokio::net::unix::pipe;

use crate::pump::{self, Pumps};

pub(crate) const END_OF_INPUT: &[u8] = b"\x04";
/// Major and minor of `/dev/ptmx`, and so of every terminal's master.
pub const PTY_MASTER: (u32, u32) = (5, 2);

/// Where a process's stdin, stdout and stderr lead, and whether it has a terminal.
#[derive(Debug)]
pub struct Streams {
    pub(crate) descriptors: Option<[OwnedFd; 3]>,
    /// They are pipes that were made for this process, so any sandbox may have them.
    are_private: bool,
    pub(crate) terminal: Terminal,
}

/// A process's controlling terminal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Terminal {
    /// It has none, and gets a pipe in place of any stream that is a terminal.
    None,
    /// It has a new one inside the sandbox, which is copied from stdin and to stdout.
    New(Size),
    /// It shares the caller's terminal and process group. That is only for the main command of a
    /// native sandbox; anything else gets `None`.
    Shared,
}

/// The caller's ends of [`Streams::piped`].
#[derive(Debug)]
pub struct Pipes {
    /// Dropping it ends the process's input.
    pub stdin: pipe::Sender,
    /// With a new terminal, all of its output.
    pub stdout: pipe::Receiver,
    /// The process blocks if this is kept and not read.
    pub stderr: pipe::Receiver,
}

impl Streams {
    /// No input, and output is discarded.
    pub fn null() -> Self {
        Self { descriptors: None, are_private: true, terminal: Terminal::None }
    }

    /// These descriptors. A native sandbox is given them as they are, if that is safe.
    pub fn new(stdin: OwnedFd, stdout: OwnedFd, stderr: OwnedFd) -> Self {
        Self { descriptors: Some([stdin, stdout, stderr]), are_private: false, ..Self::null() }
    }

    /// Three new pipes.
    pub fn piped() -> io::Result<(Self, Pipes)> {
        let [input, output, errors] = [open_pipe()?, open_pipe()?, open_pipe()?];
        let pipes = Pipes {
            stdin: pipe::Sender::from_owned_fd(input.1)?,
            stdout: pipe::Receiver::from_owned_fd(output.0)?,
            stderr: pipe::Receiver::from_owned_fd(errors.0)?,
        };
        Ok((Self { descriptors: Some([input.0, output.1, errors.1]), ..Self::null() }, pipes))
    }

    /// The same streams, with this terminal.
    pub fn with_terminal(self, terminal: Terminal) -> Self {
        Self { terminal, ..self }
    }

    pub(crate) fn stderr(&self) -> io::Result<Option<OwnedFd>> {
        self.descriptors.as_ref().map(|[_, _, stderr]| stderr.try_clone()).transpose()
    }

    /// The path of the caller's terminal, if the process is to share it.
    pub(crate) fn shared_terminal(&self) -> Option<OsString> {
        let [_, stdout, _] =
            self.descriptors.as_ref().filter(|_| self.terminal == Terminal::Shared)?;
        let path = ttyname(stdout, Vec::new()).ok()?;
        Some(OsString::from_vec(path.into_bytes()))
    }

    /// Decides what the init is sent, and starts to copy the streams that it is not.
    pub(crate) fn wire(self, sharing: Sharing) -> io::Result<(Vec<OwnedFd>, Wiring)> {
        let null = || File::options().read(true).write(true).open("/dev/null").map(OwnedFd::from);
        let has_input = self.descriptors.is_some();
        let [stdin, stdout, stderr] =
            self.descriptors.map_or_else(|| io::Result::Ok([null()?, null()?, null()?]), Ok)?;
        let terminal = match (self.terminal, sharing) {
            (Terminal::New(size), _) => agentbox_init::Terminal::New(size),
            (Terminal::Shared, Sharing::DescriptorsAndTerminal) => agentbox_init::Terminal::Shared,
            _ => agentbox_init::Terminal::None,
        };
        let mut wiring = Wiring { terminal, ends: None, socket: None, pumps: Pumps::default() };
        if let Terminal::New(_) = self.terminal {
            wiring.ends = Some((has_input.then_some(stdin), stdout));
            let pair = (sharing == Sharing::NothingEitherWay).then(UnixStream::pair).transpose()?;
            let (ours, theirs) = pair.map(|(ours, theirs)| (ours.into(), theirs.into())).unzip();
            return Ok((Vec::from_iter(theirs), Wiring { socket: ours, ..wiring }));
        }

        let is_passed = |stream: &OwnedFd| {
            let is_foreign = stream.is_terminal() && terminal != agentbox_init::Terminal::Shared;
            let shares = matches!(sharing, Sharing::Descriptors | Sharing::DescriptorsAndTerminal);
            self.are_private || shares && !is_foreign && !is_open_socket(stream.as_fd())
        };
        let mut passed = Vec::new();
        for (number, stream) in [stdin, stdout, stderr].into_iter().enumerate() {
            if is_passed(&stream) {
                passed.push(stream);
                continue;
            }
            let (reader, writer) = open_pipe()?;
            if number == 0 {
                wiring.pumps.input(stream, writer, drop)?;
                passed.push(reader);
            } else {
                wiring.pumps.output(reader, stream)?;
                passed.push(writer);
            }
        }
        Ok((passed, wiring))
    }
}

/// What of the caller's a process may be given.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    Nothing,
    /// Nor can it hand out a descriptor, as under gVisor.
    NothingEitherWay,
    Descriptors,
    /// Never for an added command: what that leaves behind could go on reading the terminal.
    DescriptorsAndTerminal,
}

impl Sharing {
    pub fn with_container(is_gvisor: bool) -> Self {
        if is_gvisor { Self::NothingEitherWay } else { Self::Nothing }
    }
}

/// What stays with the holder of a process's streams.
pub struct Wiring {
    pub terminal: agentbox_init::Terminal,
    /// The input and output for a new terminal.
    ends: Option<(Option<OwnedFd>, OwnedFd)>,
    /// Stands in for the master of that terminal, if the init cannot send it.
    socket: Option<OwnedFd>,
    pumps: Pumps,
}

impl Wiring {
    /// Joins the streams to the new terminal, if there is one. `None` if the init sent something
    /// other than its master.
    pub fn finish(self, master: Option<OwnedFd>) -> io::Result<Option<(Pumps, Option<OwnedFd>)>> {
        let Some((input, output)) = self.ends else { return Ok(Some((self.pumps, None))) };
        let master = self.socket.or(master.filter(|it| is_master(it.as_fd())));
        let Some(master) = master else { return Ok(None) };
        self.pumps.output(master.try_clone()?, output)?;
        if let Some(input) = input {
            let at_end = |master| drop(pump::write_all(master, END_OF_INPUT));
            self.pumps.input(input, master.try_clone()?, at_end)?;
        }
        Ok(Some((self.pumps, Some(master))))
    }
}

/// Programs open `/dev/stdout` anew, and the sandbox's user may not be the pipe's maker.
fn open_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    fchmod(&reader, Mode::from(0o666))?;
    Ok((reader.into(), writer.into()))
}

fn is_master(descriptor: BorrowedFd<'_>) -> bool {
    fstat(descriptor).is_ok_and(|stat| {
        FileType::from_raw_mode(stat.st_mode).is_char_device()
            && (major(stat.st_rdev), minor(stat.st_rdev)) == PTY_MASTER
    })
}

/// The hooks never saw such a socket being made, so the workload could point it anywhere.
fn is_open_socket(stream: BorrowedFd<'_>) -> bool {
    match sockopt::socket_domain(stream) {
        Err(Errno::NOTSOCK) => false,
        // A connected Unix stream cannot be connected anew, and process launchers often use one.
        Ok(AddressFamily::UNIX) => {
            sockopt::socket_type(stream) != Ok(SocketType::STREAM) || getpeername(stream).is_err()
        }
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use std::{
        net::UdpSocket,
        os::unix::net::{UnixDatagram, UnixStream},
    };

    use super::*;

    #[test]
    fn of_sockets_only_a_connected_unix_stream_is_inherited() {
        assert!(!is_open_socket(io::pipe().unwrap().0.as_fd()));
        assert!(!is_open_socket(UnixStream::pair().unwrap().0.as_fd()));
        let unconnected = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None);
        assert!(is_open_socket(unconnected.unwrap().as_fd()));
        assert!(is_open_socket(UnixDatagram::pair().unwrap().0.as_fd()));
        assert!(is_open_socket(UdpSocket::bind("127.0.0.1:0").unwrap().as_fd()));
    }

    #[test]
    fn only_a_terminals_master_is_taken_for_one() {
        let is_accepted = |path: &str| {
            let streams = Streams::null().with_terminal(Terminal::New(Size::default()));
            let sent = File::options().read(true).write(true).open(path).unwrap();
            let wiring = streams.wire(Sharing::Nothing).unwrap().1;
            wiring.finish(Some(sent.into())).unwrap().is_some()
        };
        assert!(is_accepted("/dev/ptmx") && !is_accepted("/dev/null"));
    }
}
