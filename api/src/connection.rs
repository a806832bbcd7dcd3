//! Connecting to the daemon. Every call but the long polls has a timeout; the handshake's is left to
//! the caller.

use std::{os::unix::net::UnixStream, time::Duration};

use procfs_core::{FromRead, process::Stat};
use zbus::{
    connection::{AuthMechanism, Builder},
    proxy::CacheProperties,
};

use crate::{DaemonProxy, paths};

/// More than the daemon itself waits for systemd and then for a cgroup, so that its error, which
/// says more, comes first.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Connects to the daemon's control socket.
pub async fn connect() -> zbus::Result<DaemonProxy<'static>> {
    connect_over(UnixStream::connect(paths::CONTROL_SOCKET)?, CALL_TIMEOUT).await
}

/// Connects over a stream to the daemon's control socket.
pub async fn connect_over(
    stream: UnixStream,
    call_timeout: Duration,
) -> zbus::Result<DaemonProxy<'static>> {
    proxy(Builder::unix_stream(stream).method_timeout(call_timeout)).await
}

/// Connects over the socket that the daemon gives the relay of an adopted container as its stdin.
/// It serves `NextNotice`, `Dial` and the broker's calls for that sandbox, and nothing else.
pub async fn connect_relay(stream: UnixStream) -> zbus::Result<DaemonProxy<'static>> {
    let builder = Builder::unix_stream(stream).auth_mechanism(AuthMechanism::Anonymous);
    proxy(builder.method_timeout(CALL_TIMEOUT)).await
}

async fn proxy(builder: Builder<'_>) -> zbus::Result<DaemonProxy<'static>> {
    let connection = builder.p2p().build().await?;
    DaemonProxy::builder(&connection).cache_properties(CacheProperties::No).build().await
}

/// Whether a signal or a debugger has stopped a process, such as the other end of a connection.
pub fn is_stopped(pid: u32) -> bool {
    Stat::from_file(format!("/proc/{pid}/stat")).is_ok_and(|stat| matches!(stat.state, 'T' | 't'))
}
