//! UDP sockets for asking resolvers, kept between queries. Making and closing one costs a tenth
//! of a lookup, and a thread as well in a container's namespace.

use std::{io, net::SocketAddr};

use parking_lot::Mutex;
use rustix::net::SocketType;
use tokio::net::UdpSocket;

use crate::host::netns::NetNs;

/// For each family.
const MAX_IDLE: usize = 128;

/// Those of one network namespace that are idle: IPv4's, and IPv6's.
#[derive(Default)]
pub struct QuerySockets(Mutex<[Vec<UdpSocket>; 2]>);

impl QuerySockets {
    /// One that is connected to `server` from a new random port, so that a forger must guess the
    /// port of each query as well as its id.
    pub fn take(&self, netns: &NetNs, server: SocketAddr) -> io::Result<UdpSocket> {
        let idle = self.0.lock()[usize::from(server.is_ipv6())].pop();
        let socket = match idle {
            Some(socket) => socket,
            None => UdpSocket::from_std(netns.socket(server, SocketType::DGRAM)?.into())?,
        };
        rustix::net::connect(&socket, &server)?;
        Ok(socket)
    }

    /// For a socket that has just had its answer from `server`.
    pub fn put_back(&self, socket: UdpSocket, server: SocketAddr) {
        // Disconnecting gives up the port. What came to it before must not pass for a later answer.
        let is_clean = rustix::net::connect_unspec(&socket).is_ok()
            && socket.try_recv(&mut []).is_err_and(|it| it.kind() == io::ErrorKind::WouldBlock);
        let idle = &mut self.0.lock()[usize::from(server.is_ipv6())];
        if is_clean && idle.len() < MAX_IDLE {
            idle.push(socket);
        }
    }

    /// Closes all but `most` of each family.
    pub fn trim(&self, most: usize) {
        self.0.lock().iter_mut().for_each(|idle| idle.truncate(most));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[tokio::test]
    async fn a_socket_that_is_used_again_has_a_new_port_and_nothing_left_over() {
        let server = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let (address, sockets) = (server.local_addr().unwrap(), QuerySockets::default());
        let mut ports = HashSet::new();
        for round in 0..20u8 {
            let socket = sockets.take(&NetNs::Host, address).unwrap();
            let client = socket.local_addr().unwrap();
            ports.insert(client.port());
            let has_extra = round % 5 == 4;
            for _ in 0..=u8::from(has_extra) {
                server.send_to(&[round], client).await.unwrap();
            }
            let mut answer = [0];
            socket.recv(&mut answer).await.unwrap();
            assert_eq!(answer, [round]);
            sockets.put_back(socket, address);
            assert_eq!(sockets.0.lock()[0].is_empty(), has_extra);
        }
        assert!(ports.len() > 15, "{ports:?}");
    }
}
