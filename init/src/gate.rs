//! The gate: nothing runs until the daemon has checked the sandbox's cgroup and armed its network.

use std::{
    fs,
    io::{self, ErrorKind},
    os::fd::OwnedFd,
    time::Duration,
};

use agentbox_init::receive_packet;
use rustix::net::{
    AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType, connect, send, socket_with,
    sockopt::{Timeout, set_socket_timeout},
};

const SOCKET: &str = "/run/agentbox/gate.sock";
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Returns the listener for the init's clients, unless the sandbox already has an init. The error
/// is a sentence for the user.
pub fn pass() -> Result<Option<OwnedFd>, String> {
    pass_with(&[], TIMEOUT)
}

/// Like [`pass`], but sends a token first. Under gVisor the daemon then gives a link, not a listener.
pub fn pass_with(token: &[u8], timeout: Duration) -> Result<Option<OwnedFd>, String> {
    let (answer, descriptors) = ask(token, timeout).map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => {
            format!("agentboxd does not answer within {timeout:?}; is it stopped or stuck?")
        }
        ErrorKind::UnexpectedEof => "agentboxd stopped before it had armed the sandbox".into(),
        _ if token.is_empty() && is_on_another_kernel() => {
            "the container's runtime gives it a kernel or network stack of its own, as gVisor and \
             Kata do, which the firewall cannot see into; make runc or crun the engine's default, \
             and for gVisor add --runtime runsc"
                .into()
        }
        _ => format!("agentboxd does not answer ({error}); is it running?"),
    })?;
    match &*String::from_utf8_lossy(&answer) {
        "armed" => Ok(descriptors.into_iter().next()),
        refusal => Err(refusal.into()),
    }
}

fn ask(token: &[u8], timeout: Duration) -> io::Result<(Vec<u8>, Vec<OwnedFd>)> {
    let daemon = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // The first also bounds `connect`, which waits while the socket's queue is full.
    set_socket_timeout(&daemon, Timeout::Send, Some(timeout))?;
    set_socket_timeout(&daemon, Timeout::Recv, Some(timeout))?;
    connect(&daemon, &SocketAddrUnix::new(SOCKET)?)?;
    if !token.is_empty() {
        // The daemon may have answered already.
        let _ = send(&daemon, token, SendFlags::NOSIGNAL);
    }
    receive_packet(daemon)
}

/// Another kernel gets the host's files through a file server, which carries no socket.
fn is_on_another_kernel() -> bool {
    let mounts = fs::read_to_string("/proc/self/mounts").unwrap_or_default();
    [" /run/agentbox 9p ", " /run/agentbox virtiofs "].iter().any(|mount| mounts.contains(mount))
}
