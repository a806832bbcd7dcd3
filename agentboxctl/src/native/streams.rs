//! Keeps network sockets out of the workload's standard streams. The hooks never saw such a
//! socket being made, so the workload could point it anywhere.

use std::{
    io,
    os::fd::BorrowedFd,
    process::Command,
    thread::{self, JoinHandle},
};

use rustix::{
    io::Errno,
    net::{AddressFamily, SocketType, getpeername, sockopt},
    stdio::{stderr, stdin, stdout},
};

use crate::pump;

/// The threads that carry output from pipes to the sockets that those stand in for.
#[derive(Default)]
pub struct Pumps(Vec<JoinHandle<io::Result<()>>>);

/// Puts a pipe in place of each standard stream that is not safe to inherit.
pub fn shield(command: &mut Command) -> io::Result<Pumps> {
    let mut pumps = Pumps::default();
    if needs_pipe(stdin()) {
        let (reader, writer) = io::pipe()?;
        command.stdin(reader);
        thread::spawn(|| pump::copy(stdin(), writer));
    }
    if needs_pipe(stdout()) {
        command.stdout(pumps.pipe_to(stdout())?);
    }
    if needs_pipe(stderr()) {
        command.stderr(pumps.pipe_to(stderr())?);
    }
    Ok(pumps)
}

impl Pumps {
    fn pipe_to(&mut self, stream: BorrowedFd<'static>) -> io::Result<io::PipeWriter> {
        let (reader, writer) = io::pipe()?;
        self.0.push(thread::spawn(move || pump::copy(reader, stream)));
        Ok(writer)
    }

    /// Waits until the last of the output has been passed on.
    pub async fn finish(self) {
        for pump in self.0 {
            let _ = tokio::task::spawn_blocking(|| pump.join()).await;
        }
    }
}

fn needs_pipe(stream: BorrowedFd<'_>) -> bool {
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
        assert!(!needs_pipe(io::pipe().unwrap().0.as_fd()));
        assert!(!needs_pipe(UnixStream::pair().unwrap().0.as_fd()));
        let unconnected = rustix::net::socket(AddressFamily::UNIX, SocketType::STREAM, None);
        assert!(needs_pipe(unconnected.unwrap().as_fd()));
        assert!(needs_pipe(UnixDatagram::pair().unwrap().0.as_fd()));
        assert!(needs_pipe(UdpSocket::bind("127.0.0.1:0").unwrap().as_fd()));
    }
}
