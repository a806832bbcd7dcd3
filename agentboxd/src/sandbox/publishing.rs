//! Letting the host reach a port on a container's loopback. The holder relays the bytes.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    os::fd::OwnedFd,
    time::Duration,
};

use agentbox_api::{Backend, Error};
use tokio::{net::TcpSocket, time::timeout};

use super::Sandbox;

/// On loopback, only a full backlog takes this long.
const PATIENCE: Duration = Duration::from_secs(10);

impl Sandbox {
    pub fn publish(&self, port: u16, listeners: Vec<OwnedFd>) -> Result<(), Error> {
        if self.backend == Backend::Native {
            return Err(Error::Invalid(
                "a native sandbox's ports are on the host's loopback already".into(),
            ));
        }
        if port == 0 || !(1..=2).contains(&listeners.len()) {
            return Err(Error::Invalid(
                "give a port, and one listener for each address family".into(),
            ));
        }
        self.relay.publish(port, listeners).map_err(Error::Failed)
    }

    pub async fn dial(&self, port: u16) -> Result<OwnedFd, Error> {
        let namespace = self.namespace().filter(|_| self.backend == Backend::Container);
        let namespace = namespace
            .ok_or_else(|| Error::Failed(format!("{} has no running container", self.name)))?;
        let connect = async |ip: IpAddr| {
            let socket = namespace.netns.enter(if ip.is_ipv4() {
                TcpSocket::new_v4
            } else {
                TcpSocket::new_v6
            })?;
            let stream = timeout(PATIENCE, socket.connect(SocketAddr::new(ip, port))).await??;
            io::Result::Ok(OwnedFd::from(stream.into_std()?))
        };
        match connect(Ipv4Addr::LOCALHOST.into()).await {
            Ok(stream) => Ok(stream),
            Err(error) => connect(Ipv6Addr::LOCALHOST.into()).await.map_err(|_| {
                Error::Failed(format!("port {port} of {} does not answer: {error}", self.name))
            }),
        }
    }
}
