//! What the daemon and an init under gVisor say to each other.
//!
//! gVisor cannot accept on a host's socket, and the host cannot see its processes. So at the gate such
//! an init gets a connection to the daemon, its link, in place of a listener. Each [`Order`] travels
//! with a number, which its [`Answer`] repeats.

use std::net::{Ipv4Addr, SocketAddrV4};

use serde::{Deserialize, Serialize};

/// As the first argument of a container's init: it runs under gVisor.
pub const UNDER_GVISOR: &str = "--under-gvisor";

/// What such an init sends at the gate. By it a restarted daemon tells the init from the workload.
pub type Token = [u8; 16];

/// What the daemon asks for.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    /// Serve the connection that comes with this.
    Serve,
    /// Find the one process that has such a socket. It is answered by [`Answer::Owner`].
    Identify(Socket),
    /// Write a line to this process's stderr, or else to that of an added command. It is answered by
    /// [`Answer::Told`].
    Tell(Option<i32>, String),
    /// Listen on these ports of gVisor's own loopback, and join each connection to the same port of
    /// this address.
    Forward(Ipv4Addr, Vec<u16>),
    /// Connect to this port of gVisor's own loopback and to this address, and join the two.
    Join(u16, SocketAddrV4),
}

/// What the host knows of a socket inside.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Socket {
    /// It is bound to this port.
    From(u16),
    /// It talks to this port.
    To(u16),
    /// It waits for the answer to a SYN.
    Connecting,
    /// It waits for that on loopback, where the hooks hold a denied connect.
    Held,
}

/// What the init replies.
#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The pid inside, and the program's name.
    Owner(Option<(i32, Vec<u8>)>),
    /// Whether the line was written.
    Told(bool),
}
