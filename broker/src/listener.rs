//! The listening sockets that the daemon hands over.

use std::{io, net::SocketAddr, os::fd::OwnedFd, time::Duration};

use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Listener(TcpListener);

impl Listener {
    pub fn new(socket: OwnedFd) -> io::Result<Self> {
        let listener = std::net::TcpListener::from(socket);
        listener.set_nonblocking(true)?;
        TcpListener::from_std(listener).map(Self)
    }

    /// Waits out errors, such as a lack of descriptors.
    pub async fn accept(&self) -> (TcpStream, SocketAddr) {
        loop {
            match self.0.accept().await {
                Ok(client) => return client,
                Err(_) => sleep(ACCEPT_RETRY).await,
            }
        }
    }
}
