//! The standard streams of a native workload: ours, or stand-ins that threads copy to and from.

use std::{
    fs::File,
    io::{self, IsTerminal, PipeWriter},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    process::{Command, Stdio},
    thread::{self, JoinHandle},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::{Errno, retry_on_intr},
    net::{AddressFamily, SocketType, getpeername, sockopt},
    process::{getpgrp, test_kill_process_group},
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    stdio::{stderr, stdin, stdout},
    termios::{Winsize, tcgetpgrp, tcgetwinsize, tcsetpgrp, tcsetwinsize},
};

use crate::{pump, sys, terminal::InputMode};

/// The most that a pipe holds. More than that was written after the end.
const MAX_BACKLOG: usize = 1 << 20;
const END_OF_INPUT: &[u8] = b"\x04";
const DEFAULT_SIZE: Winsize = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };

#[derive(Clone, Copy, PartialEq)]
pub enum Wiring {
    /// No streams at all.
    Null,
    /// Our terminal, if we have one.
    Shared,
    /// A pipe in place of any terminal.
    NoTerminal,
    /// A terminal of its own.
    OwnTerminal,
}

#[derive(Default)]
pub struct Streams {
    /// Each thread ends once its pipe is closed and it has passed on what was waiting.
    outputs: Vec<(PipeWriter, JoinHandle<io::Result<()>>)>,
    terminal: Option<OwnedFd>,
    raw_input: Option<InputMode>,
    /// Our terminal, if we are in its foreground and share it.
    lent: Option<File>,
}

pub fn have_terminal() -> bool {
    stdin().is_terminal() && stdout().is_terminal()
}

impl Streams {
    pub fn wire(command: &mut Command, wiring: Wiring) -> io::Result<Self> {
        let mut streams = Self::default();
        match wiring {
            Wiring::Null => {
                command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            }
            Wiring::Shared => {
                streams.replace(command, is_open_socket)?;
                streams.lent =
                    File::open("/dev/tty").ok().filter(|tty| tcgetpgrp(tty) == Ok(getpgrp()));
            }
            Wiring::NoTerminal => {
                streams
                    .replace(command, |stream| is_open_socket(stream) || stream.is_terminal())?;
            }
            Wiring::OwnTerminal => streams.open_terminal(command)?,
        }
        Ok(streams)
    }

    /// Gives the workload's own terminal, if it has one, the size of ours.
    pub fn resize(&self) {
        if let Some(terminal) = &self.terminal {
            let _ = tcsetwinsize(terminal, tcgetwinsize(stdout()).unwrap_or(DEFAULT_SIZE));
        }
    }

    /// Passes on the output so far, without waiting for processes left in the background.
    pub async fn finish(self) {
        // A shell inside cannot give the terminal back, since it cannot name our process group.
        if let Some(terminal) = &self.lent
            && tcgetpgrp(terminal)
                .is_ok_and(|group| test_kill_process_group(group) == Err(Errno::SRCH))
        {
            sys::block_signal(libc::SIGTTOU);
            let _ = tcsetpgrp(terminal, getpgrp());
        }
        for (running, thread) in self.outputs {
            drop(running);
            let _ = tokio::task::spawn_blocking(|| thread.join()).await;
        }
    }

    fn replace(
        &mut self,
        command: &mut Command,
        is_kept_out: fn(BorrowedFd) -> bool,
    ) -> io::Result<()> {
        if is_kept_out(stdin()) {
            let (reader, writer) = io::pipe()?;
            command.stdin(reader);
            thread::spawn(|| pump::copy(stdin(), writer));
        }
        if is_kept_out(stdout()) {
            command.stdout(self.pipe_to(stdout())?);
        }
        if is_kept_out(stderr()) {
            command.stderr(self.pipe_to(stderr())?);
        }
        Ok(())
    }

    fn open_terminal(&mut self, command: &mut Command) -> io::Result<()> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let inside = ioctl_tiocgptpeer(&master, flags)?;
        command.stdin(inside.try_clone()?).stdout(inside.try_clone()?).stderr(inside);

        self.raw_input = stdin().is_terminal().then(InputMode::raw).transpose()?;
        self.carry(master.try_clone()?, stdout())?;
        let keyboard = master.try_clone()?;
        thread::spawn(move || {
            pump::copy(stdin(), &keyboard).and_then(|()| pump::write_all(&keyboard, END_OF_INPUT))
        });
        self.terminal = Some(master);
        self.resize();
        Ok(())
    }

    fn pipe_to(&mut self, stream: BorrowedFd<'static>) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        self.carry(reader.into(), stream)?;
        Ok(writer)
    }

    fn carry(&mut self, from: OwnedFd, to: BorrowedFd<'static>) -> io::Result<()> {
        let (ended, running) = io::pipe()?;
        let thread = thread::spawn(move || copy_until(from.as_fd(), to, ended.as_fd()));
        self.outputs.push((running, thread));
        Ok(())
    }
}

fn copy_until(from: BorrowedFd<'_>, to: BorrowedFd<'_>, ended: BorrowedFd<'_>) -> io::Result<()> {
    let mut buffer = vec![0; pump::CHUNK];
    let mut late = 0;
    while late <= MAX_BACKLOG {
        let mut ready = [PollFd::new(&ended, PollFlags::IN), PollFd::new(&from, PollFlags::IN)];
        retry_on_intr(|| poll(&mut ready, None))?;
        let [has_ended, has_output] = ready.map(|fd| !fd.revents().is_empty());
        let length =
            if has_output { retry_on_intr(|| rustix::io::read(from, &mut buffer[..]))? } else { 0 };
        if length == 0 {
            break;
        }
        pump::write_all(to, &buffer[..length])?;
        late += if has_ended { length } else { 0 };
    }
    Ok(())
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
        os::{
            fd::AsFd,
            unix::net::{UnixDatagram, UnixStream},
        },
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
}
