//! Ports that cross between the loopback of gVisor's own network stack and the container's, where
//! the broker and the `host:` ports are.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream},
    os::fd::{AsFd, AsRawFd, OwnedFd, RawFd},
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{
        AddressFamily, SocketFlags, SocketType, connect, socket_with,
        sockopt::{set_socket_linger, set_tcp_nodelay},
    },
};

use super::pump::Pump;

/// As many as the holder relays.
const MAX_CONNECTIONS: usize = 256;
/// On loopback, only a full backlog takes this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// At the end, the connections are served until they have been quiet for a while, or for this long.
const MAX_DRAIN: Duration = Duration::from_secs(2);
const QUIET: Duration = Duration::from_millis(200);
const LOCALHOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

#[derive(Default)]
pub struct Loopback {
    listeners: Vec<(TcpListener, SocketAddrV4)>,
    connections: Vec<Pump>,
}

impl Loopback {
    /// A port that is taken, by us or by the workload, stays as it is.
    pub fn forward(&mut self, gateway: Ipv4Addr, ports: &[u16]) {
        for &port in ports {
            let bound = LOCALHOST.iter().map_while(|&ip| TcpListener::bind((ip, port)).ok());
            let bound = bound.filter(|listener| listener.set_nonblocking(true).is_ok());
            self.listeners.extend(bound.map(|it| (it, SocketAddrV4::new(gateway, port))));
        }
    }

    /// The other side sees a reset if nothing listens on the port.
    pub fn join(&mut self, port: u16, outside: SocketAddrV4) {
        let dial = |to: SocketAddr| TcpStream::connect_timeout(&to, CONNECT_TIMEOUT).ok();
        let inside = LOCALHOST.iter().find_map(|&ip| dial((ip, port).into()));
        match inside.filter(|_| self.has_room()) {
            Some(inside) => self.connect(inside, outside),
            None => dial(outside.into()).into_iter().for_each(|it| reset(&it.into())),
        }
    }

    pub fn awaited(&self) -> impl Iterator<Item = PollFd<'_>> {
        let listeners = self.listeners.iter().filter(|_| self.has_room());
        let listeners = listeners.map(|(listener, _)| PollFd::new(listener, PollFlags::IN));
        listeners.chain(self.connections.iter().flat_map(Pump::awaited))
    }

    pub fn serve(&mut self, ready: &[RawFd]) {
        self.connections.retain_mut(|pump| {
            if pump.is_among(ready) && pump.step(0).and(pump.step(1)).is_err() {
                pump.ends.iter().for_each(reset);
                return false;
            }
            pump.has_ended != [true; 2]
        });
        let waiting = self.listeners.iter().filter(|(it, _)| ready.contains(&it.as_raw_fd()));
        let accepted = waiting.filter_map(|(it, outside)| Some((it.accept().ok()?.0, *outside)));
        for (inside, outside) in Vec::from_iter(accepted) {
            self.connect(inside, outside);
        }
    }

    /// Passes on what the command wrote just before it ended, which would vanish with this stack.
    pub fn drain(&mut self) {
        let deadline = Instant::now() + MAX_DRAIN;
        while Instant::now() < deadline {
            let patience = if self.connections.is_empty() { Duration::ZERO } else { QUIET };
            let mut polled = Vec::from_iter(self.awaited());
            if !matches!(poll(&mut polled, patience.try_into().ok().as_ref()), Ok(1..)) {
                return;
            }
            let ready = polled.iter().filter(|it| !it.revents().is_empty());
            self.serve(&Vec::from_iter(ready.map(|it| it.as_fd().as_raw_fd())));
        }
    }

    fn has_room(&self) -> bool {
        self.connections.len() < MAX_CONNECTIONS
    }

    /// It does not wait: a refusal shows when the socket is first read.
    fn connect(&mut self, inside: TcpStream, outside: SocketAddrV4) {
        let join = || -> io::Result<Pump> {
            let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
            let socket = socket_with(AddressFamily::INET, SocketType::STREAM, flags, None)?;
            set_tcp_nodelay(&socket, true)?;
            inside.set_nodelay(true)?;
            match connect(&socket, &outside) {
                Ok(()) | Err(Errno::INPROGRESS) => Ok(Pump::new([inside.into(), socket])?),
                Err(error) => Err(error.into()),
            }
        };
        self.connections.extend(join());
    }
}

/// A plain close would pass a cut-off stream for a complete one.
fn reset(socket: &OwnedFd) {
    let _ = set_socket_linger(socket, Some(Duration::ZERO));
}
