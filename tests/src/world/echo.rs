//! The servers' end of connections that `dial stay` keeps open.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::wait::{PATIENCE, poll};

/// Where a [`Listener`] listens, on every IPv4 address of the servers.
pub const PORT: u16 = 7000;

/// Takes such connections.
pub struct Listener(TcpListener);

/// One of them.
pub struct Connection(TcpStream);

impl Listener {
    /// Starts to listen.
    pub fn start() -> Self {
        super::enter(|| Self::bind("0.0.0.0"))
    }

    /// Listens on the host's loopback instead.
    pub fn on_host() -> Self {
        Self::bind("127.0.0.1")
    }

    fn bind(address: &str) -> Self {
        let listener = TcpListener::bind((address, PORT)).expect("a free port");
        listener.set_nonblocking(true).expect("the socket is ours");
        Self(listener)
    }

    /// Asserts that no client is waiting.
    #[track_caller]
    pub fn is_unused(&self) {
        assert_eq!(self.0.accept().map(drop).map_err(|it| it.kind()), Err(ErrorKind::WouldBlock));
    }

    /// Waits for the next client.
    #[track_caller]
    pub fn accept(&self) -> Connection {
        let (stream, _) = poll(PATIENCE, || self.0.accept().ok()).expect("a client connects");
        stream.set_read_timeout(Some(PATIENCE)).expect("the socket is ours");
        let mut connection = Connection(stream);
        connection.echoes();
        connection
    }
}

impl Connection {
    /// Asserts that data flows both ways.
    #[track_caller]
    pub fn echoes(&mut self) {
        self.prompt();
        self.0.read_exact(&mut [0]).expect("the client echoes");
    }

    /// Sends a byte, and does not wait for its echo.
    #[track_caller]
    pub fn prompt(&mut self) {
        self.0.write_all(b"?").expect("the connection is open");
    }

    /// Asserts that a reset arrives.
    #[track_caller]
    pub fn is_reset(mut self) {
        assert_eq!(self.0.read(&mut [0]).map_err(|it| it.kind()), Err(ErrorKind::ConnectionReset));
    }
}
