//! Joins ports on a container's loopback to the same ports on the host's.

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, Ipv6Addr},
    os::fd::OwnedFd,
    sync::Arc,
    time::Duration,
};

use rustix::net::sockopt::set_socket_linger;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    task::JoinSet,
};

/// At two descriptors each, this leaves room under the usual limit of 1024.
const MAX_CONNECTIONS: usize = 256;
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// The relayed ports of one sandbox.
pub struct HostPorts {
    acceptors: HashMap<u16, JoinSet<()>>,
    slots: Arc<Semaphore>,
}

impl Default for HostPorts {
    fn default() -> Self {
        Self { acceptors: HashMap::new(), slots: Arc::new(Semaphore::new(MAX_CONNECTIONS)) }
    }
}

impl HostPorts {
    /// Serves these listeners in place of the port's earlier ones, which belong to the network
    /// namespace that the container had before a restart.
    pub fn open(&mut self, port: u16, listeners: impl Iterator<Item = OwnedFd>) {
        let mut acceptors = JoinSet::new();
        for listener in listeners.map(std::net::TcpListener::from) {
            match listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)) {
                Ok(listener) => drop(acceptors.spawn(accept(listener, port, self.slots.clone()))),
                Err(error) => crate::terminal::say(format!("cannot relay host:{port}: {error}")),
            }
        }
        self.acceptors.insert(port, acceptors);
    }
}

async fn accept(listener: TcpListener, port: u16, slots: Arc<Semaphore>) {
    loop {
        let Ok((mut inside, _)) = listener.accept().await else {
            tokio::time::sleep(ACCEPT_RETRY).await;
            continue;
        };
        let Ok(slot) = slots.clone().acquire_owned().await else { return };
        tokio::spawn(async move {
            if join(&mut inside, port).await.is_err() {
                reset_on_close(&inside);
            }
            drop(slot);
        });
    }
}

async fn join(inside: &mut TcpStream, port: u16) -> io::Result<()> {
    let mut host = match TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await {
        Ok(host) => host,
        Err(_) => TcpStream::connect((Ipv6Addr::LOCALHOST, port)).await?,
    };
    inside.set_nodelay(true)?;
    host.set_nodelay(true)?;
    copy_bidirectional(inside, &mut host).await.map(drop).inspect_err(|_| reset_on_close(&host))
}

/// A plain close would pass a cut-off stream for a complete one.
fn reset_on_close(stream: &TcpStream) {
    let _ = set_socket_linger(stream, Some(Duration::ZERO));
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    async fn relayed_pair() -> (TcpStream, TcpStream) {
        let host = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let inside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = TcpStream::connect(inside.local_addr().unwrap()).await.unwrap();
        let mut ports = HostPorts::default();
        ports.open(host.local_addr().unwrap().port(), [inside.into()].into_iter());
        (client, host.accept().await.unwrap().0)
    }

    #[tokio::test]
    async fn a_reply_comes_back_after_the_client_has_finished_sending() {
        let (mut client, mut server) = relayed_pair().await;
        client.write_all(b"ping").await.unwrap();
        client.shutdown().await.unwrap();
        let mut seen = String::new();
        server.read_to_string(&mut seen).await.unwrap();
        server.write_all(b"pong").await.unwrap();
        drop(server);
        client.read_to_string(&mut seen).await.unwrap();
        assert_eq!(seen, "pingpong");
    }

    #[tokio::test]
    async fn a_reset_is_passed_on() {
        let (client, mut server) = relayed_pair().await;
        reset_on_close(&client);
        drop(client);
        let error = server.read(&mut [0]).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
}
